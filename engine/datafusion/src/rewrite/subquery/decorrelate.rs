//! Turns a correlated subquery into a plain query and the conditions that join it to the outer one.
//!
//! The filters of a [simple](super::shape) subquery become the conditions. Any other is unnested as
//! in Neumann and Kemper's "Unnesting Arbitrary Queries": it is evaluated once for all distinct values
//! of its outer columns, which are called its domain. The domain is joined in at the leaves, and its
//! columns join the keys of each aggregate, window and limit above them.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, not_impl_err};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, ExprFunctionExt, FetchType, Filter, Join, JoinType,
    Limit, LogicalPlan, LogicalPlanBuilder, Operator, Projection, SkipType, Window, WindowFrame,
    binary_expr, ident, lit, when,
};

use super::shape;
use crate::rewrite::names::map_keeping_names;

/// The expressions name the columns of `rows` without a qualifier. Those names are unique.
pub(super) struct Decorrelated {
    pub rows: LogicalPlan,
    /// The subquery's own columns.
    pub values: Vec<Expr>,
    /// The other columns of `rows`, which the conditions read.
    pub keys: Vec<Expr>,
    pub conditions: Vec<Expr>,
    /// Whether the conditions are `IS NOT DISTINCT FROM`. A join's keys are all that, or all `=`.
    pub nulls_match: bool,
}

pub(super) fn decorrelate(
    subquery: &LogicalPlan,
    outer: &LogicalPlan,
    names: &AliasGenerator,
) -> Result<Decorrelated> {
    let mut outer_columns = shape::outer_columns(subquery);
    outer_columns.retain(|column| outer.schema().has_column(column));
    let needs_domain = !outer_columns.is_empty() && !shape::is_simple(subquery, outer.schema());
    let mut unnester = Unnester {
        outer: needs_domain.then_some(outer),
        outer_columns,
        conditions: Vec::new(),
        names,
    };
    let Keyed { plan, keys } = unnester.unnest(subquery.clone())?;
    let keys: Vec<_> = keys.iter().map(ident).collect();
    if needs_domain {
        let columns = unnester.outer_columns.into_iter().map(Expr::Column);
        unnester.conditions = not_distinct(columns, keys.clone());
    }
    let (mut values, mut columns) = (Vec::new(), Vec::new());
    for column in subquery.schema().columns() {
        let name = names.next("__value");
        columns.push(Expr::Column(column).alias(&name));
        values.push(ident(name));
    }
    let rows = LogicalPlanBuilder::from(plan).project(columns.into_iter().chain(keys.clone()))?;
    Ok(Decorrelated {
        rows: rows.build()?,
        values,
        keys,
        conditions: unnester.conditions,
        nulls_match: needs_domain,
    })
}

/// A part of the subquery, with the extra columns that its parents must pass on.
struct Keyed {
    plan: LogicalPlan,
    keys: Vec<String>,
}

impl Keyed {
    fn key_columns(&self) -> Result<Vec<Expr>> {
        let schema = self.plan.schema();
        let column = |name: &String| schema.qualified_field_with_unqualified_name(name);
        self.keys
            .iter()
            .map(|name| Ok(column(name)?.into()))
            .collect()
    }
}

struct Unnester<'a> {
    /// The query that the domain is taken from. A simple subquery needs none.
    outer: Option<&'a LogicalPlan>,
    outer_columns: Vec<Column>,
    conditions: Vec<Expr>,
    names: &'a AliasGenerator,
}

impl Unnester<'_> {
    fn is_correlated(&self, plan: &LogicalPlan) -> bool {
        let columns = shape::outer_columns(plan);
        columns
            .iter()
            .any(|column| self.outer_columns.contains(column))
    }

    fn domain(&self, outer: &LogicalPlan) -> Result<Keyed> {
        let columns = self.outer_columns.iter().cloned().map(Expr::Column);
        let keys: Vec<_> = columns.clone().map(|_| self.names.next("__key")).collect();
        let columns = columns.zip(&keys).map(|(column, name)| column.alias(name));
        let plan = LogicalPlanBuilder::from(outer.clone()).project(columns)?;
        let plan = plan.distinct()?.build()?;
        Ok(Keyed { plan, keys })
    }

    fn unnest(&mut self, node: LogicalPlan) -> Result<Keyed> {
        if !self.is_correlated(&node) {
            let Some(outer) = self.outer else {
                let (plan, keys) = (node, Vec::new());
                return Ok(Keyed { plan, keys });
            };
            let Keyed { plan, keys } = self.domain(outer)?;
            let plan = LogicalPlanBuilder::from(node).cross_join(plan)?.build()?;
            return Ok(Keyed { plan, keys });
        }
        let input = match &node {
            LogicalPlan::Join(join) => return self.unnest_join(join.clone()),
            LogicalPlan::Union(union) => return self.unnest_union(&union.inputs),
            LogicalPlan::Limit(limit) => return self.unnest(self.limit_as_window(limit)?),
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                return self.unnest(sort.input.as_ref().clone());
            }
            // `unnest` as the first table of a subquery.
            LogicalPlan::Subquery(lateral)
                if (shape::outer_columns(&node).iter()).all(|c| self.outer_columns.contains(c)) =>
            {
                return self.unnest(lateral.subquery.as_ref().clone());
            }
            LogicalPlan::Filter(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::Projection(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Distinct(_)
            | LogicalPlan::Aggregate(_)
            | LogicalPlan::Window(_) => self.unnest(node.inputs()[0].clone())?,
            _ => return refuse("VALUES, LATERAL or a recursive query"),
        };
        if let (LogicalPlan::Filter(filter), None) = (&node, self.outer) {
            return self.take_conditions(filter.predicate.clone(), input);
        }
        let columns = input.key_columns()?;
        let node = self.bind(node, &columns)?;
        let (keys, input) = (input.keys, Arc::new(input.plan));
        let plan = match node {
            LogicalPlan::Projection(Projection { mut expr, .. }) => {
                expr.extend(columns);
                LogicalPlan::Projection(Projection::try_new(expr, input)?)
            }
            LogicalPlan::Aggregate(aggregate) => {
                return self.unnest_aggregate(aggregate, input, columns, keys);
            }
            LogicalPlan::Window(_) => {
                let calls = map_keeping_names(node, |call| partition_also_by(call, &columns))?;
                LogicalPlan::Window(Window::try_new(calls.data.expressions(), input)?)
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                let order = distinct.sort_expr.map(|order| {
                    let keys = columns.iter().map(|key| key.clone().sort(true, true));
                    keys.chain(order).collect()
                });
                let on = [columns.clone(), distinct.on_expr].concat();
                let select = [distinct.select_expr, columns].concat();
                LogicalPlan::Distinct(Distinct::On(DistinctOn::try_new(on, select, order, input)?))
            }
            other => {
                let input = |_| Ok(Transformed::yes(input.as_ref().clone()));
                other.map_children(input)?.data.recompute_schema()?
            }
        };
        Ok(Keyed { plan, keys })
    }

    /// Replaces the outer columns in the expressions of `node` with those of the domain.
    fn bind(&self, node: LogicalPlan, domain: &[Expr]) -> Result<LogicalPlan> {
        let bind = |expr: Expr| match &expr {
            Expr::OuterReferenceColumn(_, column)
                if let Some(index) = self.outer_columns.iter().position(|c| c == column) =>
            {
                Ok(Transformed::yes(domain[index].clone()))
            }
            _ => Ok(Transformed::no(expr)),
        };
        map_keeping_names(node, |expr| expr.transform_up(bind)).data()
    }

    /// Keeps the conjuncts without outer columns as a filter. The others become conditions, and the
    /// inner columns that they read become keys.
    fn take_conditions(&mut self, predicate: Expr, input: Keyed) -> Result<Keyed> {
        let Keyed { mut plan, mut keys } = input;
        let conjuncts = split_conjunction_owned(predicate).into_iter();
        let (correlated, local): (Vec<_>, Vec<_>) = conjuncts.partition(Expr::contains_outer);
        if let Some(local) = conjunction(local) {
            plan = LogicalPlan::Filter(Filter::try_new(local, Arc::new(plan))?);
        }
        let mut columns: Vec<_> = plan
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .collect();
        for conjunct in correlated {
            let condition = conjunct.transform_up(|expr| match expr {
                Expr::OuterReferenceColumn(_, column) => Ok(Transformed::yes(column.into())),
                Expr::Column(_) => {
                    let name = self.names.next("__key");
                    columns.push(expr.alias(&name));
                    keys.push(name.clone());
                    Ok(Transformed::yes(ident(name)))
                }
                _ => Ok(Transformed::no(expr)),
            });
            self.conditions.push(condition?.data);
        }
        let plan = LogicalPlan::Projection(Projection::try_new(columns, Arc::new(plan))?);
        Ok(Keyed { plan, keys })
    }

    fn unnest_aggregate(
        &self,
        aggregate: Aggregate,
        input: Arc<LogicalPlan>,
        columns: Vec<Expr>,
        keys: Vec<String>,
    ) -> Result<Keyed> {
        if matches!(aggregate.group_expr.first(), Some(Expr::GroupingSet(_))) {
            return refuse("ROLLUP, CUBE or GROUPING SETS");
        }
        let groups = [aggregate.group_expr.clone(), columns.clone()].concat();
        let plan = Aggregate::try_new(input, groups, aggregate.aggr_expr.clone())?;
        let plan = LogicalPlan::Aggregate(plan);
        let Some(outer) = self.outer.filter(|_| aggregate.group_expr.is_empty()) else {
            return Ok(Keyed { plan, keys });
        };
        // Without GROUP BY, each value of the domain has a row, even if nothing was aggregated.
        let domain = self.domain(outer)?;
        let mut results = domain.key_columns()?;
        let on = not_distinct(results.clone(), columns);
        for (call, (table, field)) in aggregate.aggr_expr.iter().zip(aggregate.schema.iter()) {
            let mut result = Expr::from((table, field));
            if let Expr::AggregateFunction(call) = call.clone().unalias_nested().data
                && let Ok(empty) = call.func.default_value(field.data_type())
                && !empty.is_null()
            {
                let filled = when(result.clone().is_null(), lit(empty)).otherwise(result)?;
                result = filled.alias_qualified(table.cloned(), field.name());
            }
            results.push(result);
        }
        let joined = LogicalPlanBuilder::from(domain.plan).join_on(plan, JoinType::Left, on)?;
        let (plan, keys) = (joined.project(results)?.build()?, domain.keys);
        Ok(Keyed { plan, keys })
    }

    fn unnest_join(&mut self, mut join: Join) -> Result<Keyed> {
        use JoinType::*;
        if !matches!(
            join.join_type,
            Inner | Left | LeftSemi | LeftAnti | LeftMark
        ) {
            return refuse("a RIGHT or FULL join");
        }
        let left = self.unnest(join.left.as_ref().clone())?;
        let columns = left.key_columns()?;
        if self.is_correlated(&join.right) {
            let right = self.unnest(join.right.as_ref().clone())?;
            let same_domain = not_distinct(columns.clone(), right.key_columns()?);
            join.filter = conjunction(join.filter.into_iter().chain(same_domain));
            join.right = Arc::new(right.plan);
        }
        join.left = Arc::new(left.plan);
        let plan = self.bind(LogicalPlan::Join(join), &columns)?;
        let (plan, keys) = (plan.recompute_schema()?, left.keys);
        Ok(Keyed { plan, keys })
    }

    fn unnest_union(&mut self, inputs: &[Arc<LogicalPlan>]) -> Result<Keyed> {
        let mut all: Option<Keyed> = None;
        for input in inputs {
            let part = self.unnest(input.as_ref().clone())?;
            let columns = input.schema().columns().into_iter().map(Expr::Column);
            let columns = columns.chain(part.key_columns()?);
            let plan = LogicalPlanBuilder::from(part.plan)
                .project(columns)?
                .build()?;
            all = Some(match all {
                Some(all) => Keyed {
                    plan: LogicalPlanBuilder::from(all.plan).union(plan)?.build()?,
                    keys: all.keys,
                },
                None => Keyed { plan, ..part },
            });
        }
        all.map_or_else(|| refuse("an empty UNION"), Ok)
    }

    /// The same rows, chosen by their numbers in the order of the sort below the limit.
    fn limit_as_window(&self, limit: &Limit) -> Result<LogicalPlan> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return refuse("a LIMIT that is not a number");
        };
        let (mut input, mut order) = (&limit.input, Vec::new());
        let mut columns: Vec<_> = input
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .collect();
        if let LogicalPlan::Projection(projection) = input.as_ref()
            && matches!(*projection.input, LogicalPlan::Sort(_))
        {
            (input, columns) = (&projection.input, projection.expr.clone());
        }
        if let LogicalPlan::Sort(sort) = input.as_ref() {
            (input, order) = (&sort.input, sort.expr.clone());
        }
        let name = self.names.next("__row");
        let number = row_number()
            .order_by(order)
            .window_frame(WindowFrame::new(None));
        let number = number.build()?.alias(&name);
        let last = fetch.map_or(u64::MAX, |fetch| skip.saturating_add(fetch) as u64);
        LogicalPlanBuilder::from(input.clone())
            .window([number])?
            .filter(
                ident(&name)
                    .gt(lit(skip as u64))
                    .and(ident(name).lt_eq(lit(last))),
            )?
            .project(columns)?
            .build()
    }
}

fn partition_also_by(call: Expr, keys: &[Expr]) -> Result<Transformed<Expr>> {
    call.transform_up(|expr| match expr {
        Expr::WindowFunction(mut call) => {
            call.params.partition_by.splice(..0, keys.iter().cloned());
            Ok(Transformed::yes(Expr::WindowFunction(call)))
        }
        other => Ok(Transformed::no(other)),
    })
}

fn not_distinct(left: impl IntoIterator<Item = Expr>, right: Vec<Expr>) -> Vec<Expr> {
    let pairs = left.into_iter().zip(right);
    let conditions = pairs.map(|(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b));
    conditions.collect()
}

fn refuse<T>(what: &str) -> Result<T> {
    not_impl_err!("a column of the outer query is not supported in or below {what} in a subquery")
}
