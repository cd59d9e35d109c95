//! Plans `IN`, `ANY`, `ALL` and `EXISTS` as joins, with SQL's three-valued logic.
//!
//! `x IN (subquery)` is TRUE if some row equals `x`. Otherwise it is NULL if some row's comparison
//! with `x` is NULL, and otherwise FALSE. One join finds the equal rows. The NULL comparisons are found
//! by further joins whose right sides are reduced to their patterns of NULLs, so that all of them
//! are equi-joins or have a few rows on one side.

use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::count::count_all;
use datafusion::functions_aggregate::expr_fn::bool_or;
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Projection,
    binary_expr, case, ident, lit, scalar_subquery, when,
};

use super::decorrelate::Decorrelated;
use super::joins::Joins;
use super::shape;

/// Rows with up to this many nullable columns get a join for each subset of those columns.
const SUBSET_COLUMNS: usize = 4;

/// `needles op ANY (subquery)`, or its negation. `EXISTS` has no needles.
pub(super) struct Membership {
    pub needles: Vec<Expr>,
    op: Operator,
    subquery: LogicalPlan,
    is_negated: bool,
}

impl Membership {
    pub fn of(expr: &Expr) -> Option<Self> {
        let (needle, op, subquery, is_negated) = match expr {
            Expr::Not(inner) => {
                let test = Self::of(inner)?;
                let is_negated = !test.is_negated;
                return Some(Self { is_negated, ..test });
            }
            Expr::Exists(test) => {
                return Some(Self {
                    needles: Vec::new(),
                    op: Operator::Eq,
                    subquery: shape::without_limit(&test.subquery.subquery).clone(),
                    is_negated: test.negated,
                });
            }
            Expr::InSubquery(test) => (&test.expr, Operator::Eq, &test.subquery, test.negated),
            Expr::SetComparison(test) => match test.quantifier {
                SetQuantifier::Any => (&test.expr, test.op, &test.subquery, false),
                SetQuantifier::All => (&test.expr, test.op.negate()?, &test.subquery, true),
            },
            _ => return None,
        };
        let (needles, subquery) = unpack_rows(needle, &subquery.subquery)
            .filter(|_| op == Operator::Eq)
            .unwrap_or_else(|| (vec![*needle.clone()], subquery.subquery.as_ref().clone()));
        Some(Self {
            needles,
            op,
            subquery,
            is_negated,
        })
    }

    /// Removes from `joins` the rows for which the test is not TRUE, but for those that the returned
    /// predicate must remove.
    pub fn filter(&self, joins: &mut Joins) -> Result<Option<Expr>> {
        let subquery = joins.decorrelate(&self.subquery)?;
        let on = self.matches(&subquery, 0..self.needles.len());
        if !self.is_negated {
            joins.join(subquery.rows, JoinType::LeftSemi, on)?;
            return Ok(None);
        }
        joins.join(subquery.rows.clone(), JoinType::LeftAnti, on)?;
        Ok(self.any_unknown(&subquery, joins)?.map(|unknown| !unknown))
    }

    pub fn value(&self, joins: &mut Joins) -> Result<Expr> {
        let subquery = joins.decorrelate(&self.subquery)?;
        let on = self.matches(&subquery, 0..self.needles.len());
        let found = if on.is_empty() && !shape::is_correlated(&subquery.rows) {
            let first = LogicalPlanBuilder::from(subquery.rows.clone()).limit(0, Some(1))?;
            aggregate_of(first, count_all())?.gt(lit(0i64))
        } else {
            joins.mark(subquery.rows.clone(), on)?
        };
        let value = match self.any_unknown(&subquery, joins)? {
            Some(unknown) => when(found, lit(true))
                .when(unknown, lit(ScalarValue::Boolean(None)))
                .otherwise(lit(false))?,
            None => found,
        };
        Ok(if self.is_negated { !value } else { value })
    }

    /// The conditions under which a row of the subquery matches in `columns`.
    fn matches(&self, subquery: &Decorrelated, columns: impl Iterator<Item = usize>) -> Vec<Expr> {
        let comparisons = columns.map(|index| {
            let (needle, value) = (self.needles[index].clone(), subquery.values[index].clone());
            match self.op {
                Operator::Eq => equal(subquery, needle, value),
                op => binary_expr(needle, op, value),
            }
        });
        comparisons.chain(subquery.conditions.clone()).collect()
    }

    /// For an outer row without a match, whether some comparison is NULL. `None` if none can be.
    fn any_unknown(&self, subquery: &Decorrelated, joins: &mut Joins) -> Result<Option<Expr>> {
        let mut nullable = Vec::new();
        for (index, (needle, value)) in self.needles.iter().zip(&subquery.values).enumerate() {
            if needle.nullable(joins.schema())? || value.nullable(subquery.rows.schema())? {
                nullable.push(index);
            }
        }
        let is_correlated = !subquery.conditions.is_empty() || shape::is_correlated(&subquery.rows);
        match self.needles.as_slice() {
            _ if nullable.is_empty() => Ok(None),
            [needle] if !is_correlated => {
                let rows = LogicalPlanBuilder::from(subquery.rows.clone());
                // This is NULL if the subquery is empty.
                let has_null = aggregate_of(rows, bool_or(subquery.values[0].clone().is_null()))?;
                let mut unknown = case(has_null);
                unknown.when(lit(true), lit(true));
                unknown.when(lit(false), needle.clone().is_null());
                unknown.otherwise(lit(false)).map(Some)
            }
            [_, _, ..] if nullable.len() <= SUBSET_COLUMNS => {
                let marks = (1..1 << nullable.len()).map(|bits: usize| {
                    let chosen = (0..nullable.len()).filter(|bit| bits >> bit & 1 == 1);
                    let unknown: Vec<_> = chosen.map(|bit| nullable[bit]).collect();
                    self.unknown_in(&unknown, subquery, joins)
                });
                Ok(disjunction(marks.collect::<Result<Vec<_>>>()?))
            }
            _ => self.unknown_anywhere(subquery, joins).map(Some),
        }
    }

    /// Whether a row compares as NULL in the columns `unknown`, and as equal in the others.
    fn unknown_in(
        &self,
        unknown: &[usize],
        subquery: &Decorrelated,
        joins: &mut Joins,
    ) -> Result<Expr> {
        let known = (0..self.needles.len()).filter(|index| !unknown.contains(index));
        let mut columns: Vec<_> = known.clone().map(|i| subquery.values[i].clone()).collect();
        let mut on = self.matches(subquery, known);
        for &index in unknown {
            let name = joins.names.next("__is_null");
            columns.push(subquery.values[index].clone().is_null().alias(&name));
            on.push(ident(name).or(self.needles[index].clone().is_null()));
        }
        joins.mark(distinct(subquery, columns)?, on)
    }

    /// Compares the rows that have a NULL, on either side, with all rows of the other side.
    fn unknown_anywhere(&self, subquery: &Decorrelated, joins: &mut Joins) -> Result<Expr> {
        let any_null = |row: &[Expr]| {
            disjunction(row.iter().cloned().map(Expr::is_null)).unwrap_or(lit(false))
        };
        let name = joins.names.next("__is_whole");
        let mut columns = vec![(!any_null(&subquery.values)).alias(&name)];
        let mut on = subquery.conditions.clone();
        if self.needles.len() > 1 {
            columns.extend(subquery.values.clone());
            let pairs = self.needles.iter().zip(&subquery.values);
            on.extend(pairs.map(|(needle, value)| needle.clone().eq(value.clone()).is_not_false()));
        }
        let rows = distinct(subquery, columns)?;
        let inner_null = !ident(&name);
        // As an equality this is a key of the join, so outer rows without a NULL cost little.
        let outer_null = equal(subquery, any_null(&self.needles), ident(name));
        let first = joins.mark(rows.clone(), [on.clone(), vec![inner_null]].concat())?;
        Ok(first.or(joins.mark(rows, [on, vec![outer_null]].concat())?))
    }
}

/// `outer = inner`, in the form that lets it be a key beside the conditions of `subquery`.
fn equal(subquery: &Decorrelated, outer: Expr, inner: Expr) -> Expr {
    match subquery.nulls_match {
        true => {
            binary_expr(outer, Operator::IsNotDistinctFrom, inner.clone()).and(inner.is_not_null())
        }
        false => outer.eq(inner),
    }
}

fn distinct(subquery: &Decorrelated, columns: Vec<Expr>) -> Result<LogicalPlan> {
    let columns = columns.into_iter().chain(subquery.keys.clone());
    let rows = LogicalPlanBuilder::from(subquery.rows.clone());
    rows.project(columns)?.distinct()?.build()
}

fn aggregate_of(rows: LogicalPlanBuilder, call: Expr) -> Result<Expr> {
    let plan = rows.aggregate(Vec::<Expr>::new(), [call])?.build()?;
    Ok(scalar_subquery(Arc::new(plan)))
}

/// The columns of both sides of `struct(a, b) IN (SELECT struct(x, y) ...)`.
fn unpack_rows(needle: &Expr, subquery: &LogicalPlan) -> Option<(Vec<Expr>, LogicalPlan)> {
    let fields = |expr: &Expr| match expr.clone().unalias() {
        Expr::ScalarFunction(call) if call.name() == "struct" => Some(call.args),
        _ => None,
    };
    let LogicalPlan::Projection(projection) = subquery else {
        return None;
    };
    let (needles, values) = (fields(needle)?, fields(projection.expr.first()?)?);
    let is_same_width = needles.len() == values.len();
    let values = values.into_iter().enumerate();
    let values = values.map(|(index, value)| value.alias(format!("__field_{index}")));
    let unpacked = Projection::try_new(values.collect(), projection.input.clone()).ok()?;
    is_same_width.then_some((needles, LogicalPlan::Projection(unpacked)))
}
