//! The input of a node, with the joins that its subqueries add.

use datafusion::common::alias::AliasGenerator;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::normalize_col;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, lit};

use super::decorrelate::{Decorrelated, decorrelate};

pub(super) struct Joins<'a> {
    input: LogicalPlan,
    joined: LogicalPlan,
    pub names: &'a AliasGenerator,
}

impl<'a> Joins<'a> {
    pub fn new(input: LogicalPlan, names: &'a AliasGenerator) -> Self {
        let joined = input.clone();
        Self {
            input,
            joined,
            names,
        }
    }

    pub fn schema(&self) -> &DFSchema {
        self.joined.schema()
    }

    pub fn into_plan(self) -> LogicalPlan {
        self.joined
    }

    pub fn decorrelate(&self, subquery: &LogicalPlan) -> Result<Decorrelated> {
        decorrelate(subquery, &self.input, self.names)
    }

    /// Qualifies the columns of a subquery that has been joined.
    pub fn resolve(&self, expr: Expr) -> Result<Expr> {
        normalize_col(expr, &self.joined)
    }

    /// Returns the alias that `right` has in the join.
    pub fn join(
        &mut self,
        right: LogicalPlan,
        kind: JoinType,
        mut on: Vec<Expr>,
    ) -> Result<String> {
        let alias = self.names.next("__subquery");
        let right = LogicalPlanBuilder::from(right)
            .alias(alias.as_str())?
            .build()?;
        if on.is_empty() {
            on.push(lit(true));
        }
        let left = LogicalPlanBuilder::from(std::mem::take(&mut self.joined));
        self.joined = left.join_on(right, kind, on)?.build()?;
        Ok(alias)
    }

    /// Adds a column that says whether any row of `right` satisfies `on`.
    pub fn mark(&mut self, right: LogicalPlan, on: Vec<Expr>) -> Result<Expr> {
        let alias = self.join(right, JoinType::LeftMark, on)?;
        Ok(Expr::Column(Column::new(Some(alias), "mark")))
    }
}
