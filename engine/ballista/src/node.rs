//! Replaces the operators of a logical plan that hold rows with fragments, and notes for each which
//! rows must meet in one task.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Extension, Join, LogicalPlan, Sort, SortExpr,
    UserDefinedLogicalNodeCore, Window,
};

use crate::fragment::{Fragment, by_position, column_at, holds_floats, renumbered};
use crate::two_phase::TwoPhases;

/// Each task keeps this many rows at most for an `ORDER BY` with a `LIMIT` that stays DataFusion's.
const TOP_K_ROWS: usize = 1000;

/// A fragment in the logical plan. It is made after the last logical rewrite.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub fragment: Fragment,
    /// For each input: rows that differ in these may go to different tasks. `None` if any may.
    pub spread_by: Option<Vec<Vec<Expr>>>,
    pub inputs: Vec<Arc<LogicalPlan>>,
    pub schema: DFSchemaRef,
}

pub(crate) fn into_fragments(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let node = match &plan {
        LogicalPlan::Window(window) => Node::of_window(window)?,
        LogicalPlan::Sort(sort) if !is_small_top_k(sort) => Node::of_sort(sort)?,
        LogicalPlan::Aggregate(aggregate) => Node::of_aggregate(aggregate)?,
        LogicalPlan::Join(join) => Node::of_join(join)?,
        _ => return Ok(Transformed::no(plan)),
    };
    Ok(Transformed::yes(node.into_plan()))
}

impl Node {
    fn new(
        fragment: Fragment,
        input: &Arc<LogicalPlan>,
        keys: Vec<Expr>,
        schema: &DFSchemaRef,
    ) -> Self {
        let keys = keys.into_iter().filter(|key| is_hashable(key, input));
        Self {
            fragment,
            spread_by: Some(vec![keys.collect()]),
            inputs: vec![input.clone()],
            schema: schema.clone(),
        }
    }

    fn into_plan(self) -> LogicalPlan {
        let node = Arc::new(self);
        LogicalPlan::Extension(Extension { node })
    }

    fn of_window(window: &Window) -> Result<Self> {
        let (input, calls) = (&window.input, &window.window_expr);
        let mut keys = calls.first().map(partition_keys).unwrap_or_default();
        keys.retain(|key| calls.iter().all(|call| partition_keys(call).contains(key)));
        let calls = all_by_position(calls, input)?;
        Ok(Self::new(
            Fragment::Window { calls },
            input,
            keys,
            &window.schema,
        ))
    }

    fn of_sort(sort: &Sort) -> Result<Self> {
        let schema = sort.input.schema();
        let key = |key: &SortExpr| Ok(key.with_expr(by_position(&key.expr, schema)?));
        let fragment = Fragment::Sort {
            keys: sort.expr.iter().map(key).collect::<Result<_>>()?,
            fetch: sort.fetch,
        };
        Ok(Self::new(fragment, &sort.input, Vec::new(), schema))
    }

    fn of_aggregate(aggregate: &Aggregate) -> Result<Self> {
        let (input, keys, schema) = (&aggregate.input, &aggregate.group_expr, &aggregate.schema);
        let over_input = |calls: &[Expr]| -> Result<_> {
            Ok(Fragment::Aggregate {
                keys: all_by_position(keys, input)?,
                calls: all_by_position(calls, input)?,
                outputs: Vec::new(),
            })
        };
        let Some(phases) = TwoPhases::of(aggregate)? else {
            return Ok(Self::new(
                over_input(&aggregate.aggr_expr)?,
                input,
                keys.clone(),
                schema,
            ));
        };
        let columns = keys.iter().chain(&phases.partial_calls).enumerate();
        let fields = columns.map(|(index, expr)| {
            let (_, field) = expr.to_field(input.schema())?;
            Ok(field
                .as_ref()
                .clone()
                .with_name(column_at(index).to_string()))
        });
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let partial = Self {
            fragment: over_input(&phases.partial_calls)?,
            spread_by: None,
            inputs: vec![input.clone()],
            schema: Arc::new(DFSchema::from_unqualified_fields(
                fields.into(),
                Default::default(),
            )?),
        };
        let keys: Vec<_> = (0..keys.len()).map(column_at).collect();
        let fragment = Fragment::Aggregate {
            keys: keys.clone(),
            calls: phases.final_calls,
            outputs: phases.outputs,
        };
        Ok(Self::new(
            fragment,
            &Arc::new(partial.into_plan()),
            keys,
            schema,
        ))
    }

    fn of_join(join: &Join) -> Result<Self> {
        let (left, right) = (join.left.schema(), join.right.schema());
        let in_right = |column: &Column| Ok(left.fields().len() + right.index_of_column(column)?);
        let in_either =
            |column: &Column| left.index_of_column(column).or_else(|_| in_right(column));
        let key = |(a, b): &(Expr, Expr)| Ok((by_position(a, left)?, renumbered(b, in_right)?));
        let filter = join
            .filter
            .as_ref()
            .map(|filter| renumbered(filter, in_either));
        // NOT IN depends on a NULL in any task.
        let spreads = |(a, b): &&(Expr, Expr)| {
            !join.null_aware && is_hashable(a, &join.left) && is_hashable(b, &join.right)
        };
        let (lefts, rights) = join.on.iter().filter(spreads).cloned().unzip();
        Ok(Self {
            fragment: Fragment::Join {
                kind: join.join_type,
                keys: join.on.iter().map(key).collect::<Result<_>>()?,
                filter: filter.transpose()?,
                null_equality: join.null_equality,
                null_aware: join.null_aware,
            },
            spread_by: Some(vec![lefts, rights]),
            inputs: vec![join.left.clone(), join.right.clone()],
            schema: join.schema.clone(),
        })
    }
}

fn all_by_position(exprs: &[Expr], input: &LogicalPlan) -> Result<Vec<Expr>> {
    let each = exprs.iter().map(|expr| by_position(expr, input.schema()));
    each.collect()
}

/// Whether Ballista's shuffle sends rows to one task if our operators find them equal in `key`.
fn is_hashable(key: &Expr, input: &LogicalPlan) -> bool {
    let data_type = key.get_type(input.schema());
    !matches!(key, Expr::GroupingSet(_))
        && !key.is_volatile()
        && data_type.is_ok_and(|data_type| !holds_floats(&data_type))
}

fn is_small_top_k(sort: &Sort) -> bool {
    sort.fetch.is_some_and(|rows| rows <= TOP_K_ROWS)
        && sort
            .expr
            .iter()
            .all(|key| is_hashable(&key.expr, &sort.input))
}

fn partition_keys(call: &Expr) -> Vec<Expr> {
    match call {
        Expr::Alias(alias) => partition_keys(&alias.expr),
        Expr::WindowFunction(call) => call.params.partition_by.clone(),
        _ => Vec::new(),
    }
}

impl PartialOrd for Node {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Node {
    fn name(&self) -> &str {
        "SpillringFragment"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().map(AsRef::as_ref).collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SpillringFragment: {}", self.fragment)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self {
            inputs: inputs.into_iter().map(Arc::new).collect(),
            ..self.clone()
        })
    }
}
