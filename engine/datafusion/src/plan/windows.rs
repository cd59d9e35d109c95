//! Gives each window its operator, and the sort that it needs.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec as HostSortExec;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use spillring::Runtime;

use super::defaults::{self, RowDefault};
use super::late::Stack;
use super::order::{self, Order, Wanted};
use super::{disclose, fallback, rescan};
use crate::exec::{
    AdmitExec, Expression, Plan, SortExec, SortScope, WindowExec, WindowInput, WindowSpec,
    canonical, column, without_canonical,
};

#[derive(Debug)]
pub(super) struct PlanWindows(pub(super) Runtime);

impl PhysicalOptimizerRule for PlanWindows {
    fn name(&self) -> &str {
        "SpillringWindows"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let threads = config.execution.target_partitions;
        // A plan whose minimum is too large is tried again on fewer threads, so one thread must not
        // ask for the memory of another operator.
        let late_from_bytes = (threads > 1).then(|| self.0.limit_bytes());
        let planner = WindowPlanner {
            threads,
            late_from_bytes,
        };
        planner.rewrite(plan, &Wanted::default())
    }
}

#[derive(Clone, Copy)]
struct WindowPlanner {
    threads: usize,
    /// The columns of a larger input may be materialized late.
    late_from_bytes: Option<usize>,
}

impl WindowPlanner {
    fn rewrite(self, plan: Plan, wanted: &Wanted) -> Result<Plan> {
        // A table that plans a query of its own returns it with an admission, which becomes ours.
        if plan.is::<AdmitExec>() {
            return self.rewrite(plan.children()[0].clone(), wanted);
        }
        if let Some(sort) = plan.downcast_ref::<HostSortExec>() {
            let input = self.rewrite(sort.input().clone(), &wanted.and(&[], sort.expr()))?;
            return canonical_sort(sort, input);
        }
        if let Some(window) = plan.downcast_ref::<WindowAggExec>()
            && let Some(mut specs) = specs(window)?
        {
            if let Some(late) = self.materialize_late(&plan, wanted)? {
                return Ok(late);
            }
            let below = wanted.and(&specs[0].partition_by, &specs[0].order_by);
            let input = self.rewrite(window.input().clone(), &below)?;
            let defaults: Vec<_> = specs.iter_mut().flat_map(defaults::extract).collect();
            let stack = |input, spec| place(input, spec, wanted, self.threads);
            return with_columns_of(&plan, specs.into_iter().try_fold(input, stack)?, &defaults);
        }
        let wanted = &plan
            .fetch()
            .map_or_else(|| wanted.clone(), |_| wanted.limited());
        let children = plan.children().into_iter();
        let children = children.map(|child| self.rewrite(child.clone(), wanted));
        let children = children.collect::<Result<_>>()?;
        replace_children_if_necessary(plan, children)
    }

    fn materialize_late(mut self, windows: &Plan, wanted: &Wanted) -> Result<Option<Plan>> {
        let Some(bytes) = self.late_from_bytes.take() else {
            return Ok(None);
        };
        Stack::of(windows, wanted, specs)?
            .materialize_late(bytes, |narrow| self.rewrite(narrow, &Wanted::default()))
    }
}

fn canonical_keys(keys: &[PhysicalSortExpr], input: &Plan) -> Result<Vec<PhysicalSortExpr>> {
    let schema = input.schema();
    let key = |key: &PhysicalSortExpr| {
        Ok(PhysicalSortExpr::new(
            canonical(&key.expr, &schema)?,
            key.options,
        ))
    };
    keys.iter().map(key).collect()
}

/// An `ORDER BY` that gives our order of floats, whoever ends up running it.
fn canonical_sort(sort: &HostSortExec, input: Plan) -> Result<Plan> {
    let keys = LexOrdering::new(canonical_keys(sort.expr(), &input)?);
    let rebuilt = HostSortExec::new(keys.unwrap_or_else(|| sort.expr().clone()), input)
        .with_preserve_partitioning(sort.preserve_partitioning());
    Ok(Arc::new(rebuilt.with_fetch(sort.fetch())))
}

/// The node's calls, grouped by their keys. `None` if it was not planned from stand-ins.
fn specs(window: &WindowAggExec) -> Result<Option<Vec<WindowSpec>>> {
    let (mut specs, schema) = (Vec::<WindowSpec>::new(), window.input().schema());
    for expression in window.window_expr() {
        let Some(call) = disclose::read(expression.as_ref()) else {
            return Ok(None);
        };
        let partition_by = expression.partition_by().iter();
        let partition_by = partition_by.map(|key| canonical(key, &schema));
        let partition_by = partition_by.collect::<Result<Vec<_>>>()?;
        let order_by = canonical_keys(expression.order_by(), window.input())?;
        let same = |s: &&mut WindowSpec| s.partition_by == partition_by && s.order_by == order_by;
        match specs.iter_mut().find(same) {
            Some(spec) => spec.calls.push(call),
            None => specs.push(WindowSpec {
                partition_by,
                order_by,
                calls: vec![call],
            }),
        }
    }
    Ok(Some(specs))
}

/// `input` with a column for each call of `spec`, and perhaps with intermediate ones.
fn place(input: Plan, spec: WindowSpec, wanted: &Wanted, threads: usize) -> Result<Plan> {
    let mut spec = order::cheaper_direction(&input, spec, wanted)?;
    let order = order::of(&input, &spec)?;
    // Partitions that are in order, or will have to be, are better served one after the other.
    let in_order = matches!(order, Order::Given(_)) || wanted.has_partitions_of(&spec);
    if (spec.partition_by.is_empty() || !in_order)
        && let Some(totals) = rescan::totals(&input, &spec, threads)?
    {
        return Ok(totals);
    }
    let (mut plan, ordering) = match order {
        Order::Given(ordering) => (input, ordering),
        // An endless input cannot be sorted, but DataFusion can keep its partitions apart by hash.
        Order::Missing if input.boundedness().is_unbounded() => return fallback::plan(input, spec),
        Order::Missing => {
            if !in_order
                && supports_all(&spec, &input)?
                && let Some(hashed) = order::by_hash(&input, &spec)?
            {
                return Ok(Arc::new(WindowExec::try_new(input, spec, hashed, threads)?));
            }
            let mut input = compute_before_sort(input, &mut spec)?;
            let ordering = order::to_sort_by(&spec, &input.schema(), wanted);
            if let Some(keys) = ordering.clone() {
                input = Arc::new(SortExec::try_new(input, keys, SortScope::All { threads })?);
            }
            (input, ordering)
        }
    };
    let (mut ours, mut theirs) = (spec.clone(), spec);
    ours.calls.clear();
    for call in std::mem::take(&mut theirs.calls) {
        let supported = call.is_supported(&plan.schema())?;
        (if supported { &mut ours } else { &mut theirs })
            .calls
            .push(call);
    }
    if !ours.calls.is_empty() {
        plan = Arc::new(WindowExec::try_new(
            plan,
            ours,
            WindowInput::Sorted(ordering),
            threads,
        )?);
    }
    if !theirs.calls.is_empty() {
        plan = fallback::plan(plan, theirs)?;
    }
    Ok(plan)
}

fn supports_all(spec: &WindowSpec, input: &Plan) -> Result<bool> {
    (spec.calls.iter()).try_fold(true, |all, call| {
        Ok(all && call.is_supported(&input.schema())?)
    })
}

/// Appends columns for the expressions of `spec` that are better computed before the sort, which
/// then carries their results and not their sources. `spec` is changed to read those columns.
fn compute_before_sort(input: Plan, spec: &mut WindowSpec) -> Result<Plan> {
    let source = input.schema();
    let mut columns: Vec<_> = (0..source.fields().len())
        .map(|index| (column(&source, index), source.field(index).name().clone()))
        .collect();
    let mut computed = |expression: &Expression| -> Expression {
        if expression.is::<Column>() || expression.is::<Literal>() {
            return expression.clone();
        }
        let name = format!("__spillring_{}", columns.len());
        let reference = Arc::new(Column::new(&name, columns.len()));
        columns.push((expression.clone(), name));
        reference
    };
    let order_by = spec.order_by.iter_mut().map(|key| &mut key.expr);
    let mut keys: Vec<_> = spec.partition_by.iter_mut().chain(order_by).collect();
    for key in &mut keys {
        **key = computed(without_canonical(key));
    }
    let calls = spec.calls.iter_mut();
    for argument in calls.flat_map(|call| call.arguments.iter_mut().chain(&mut call.filter)) {
        let is_small = |e: &Expression| {
            let data_type = e.data_type(&source);
            data_type.is_ok_and(|t| t.is_primitive() || t == DataType::Boolean)
        };
        let sources: Vec<_> = collect_columns(argument).into_iter().collect();
        let reads_little =
            sources.len() <= 1 && sources.into_iter().all(|c| is_small(&(Arc::new(c) as _)));
        if is_small(argument) && !reads_little {
            *argument = computed(argument);
        }
    }
    let output: Plan = if columns.len() > source.fields().len() {
        Arc::new(ProjectionExec::try_new(columns, input)?)
    } else {
        input
    };
    for key in keys {
        *key = canonical(key, &output.schema())?;
    }
    Ok(output)
}

/// The columns of `replacement` that `original` had, in their order.
///
/// The projection is there even if it changes nothing, until DataFusion's later rules drop it. Its
/// sort pushdown hands a `LIMIT` down through every operator that requires an order, to a sort that
/// would then hide rows from the window. It stops below an operator that requires none.
fn with_columns_of(original: &Plan, replacement: Plan, defaults: &[RowDefault]) -> Result<Plan> {
    let (wanted, schema) = (original.schema(), replacement.schema());
    // The input's columns have kept their places. Their names can repeat; those of calls cannot.
    let inputs = original.children()[0].schema().fields().len();
    let columns = wanted.fields().iter().enumerate().map(|(index, field)| {
        let name = field.name().clone();
        let found = schema.fields().iter().rposition(|f| *f.name() == name);
        let value = column(&schema, found.filter(|_| index >= inputs).unwrap_or(index));
        Ok(match defaults.iter().find(|default| default.of == name) {
            Some(default) => (default.apply(value, &schema)?, name),
            None => (value, name),
        })
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let projection = ProjectionExec::try_new_with_schema_metadata(columns, replacement, &wanted)?;
    Ok(Arc::new(projection))
}
