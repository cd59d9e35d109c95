//! Reads DataFusion's join operators into one form.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, LambdaVariable, lit};
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use spillring_operators::join::{JoinColumn, JoinKind, Side};

use super::condition::substitute;
use crate::exec::{Expression, Plan, column, paired_schema};
use crate::rewrite::asof;

pub(super) struct StockJoin {
    pub kind: JoinKind,
    pub inputs: [Plan; 2],
    /// Over the left input's columns and then the right one's.
    pub conjuncts: Vec<Expression>,
    pub columns: Vec<JoinColumn>,
}

impl StockJoin {
    /// `None` if `plan` is no join, or has an input that never ends.
    pub fn of(plan: &Plan) -> Result<Option<Self>> {
        if plan.boundedness().is_unbounded() {
            return Ok(None);
        }
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            let projection = join.projection.as_deref();
            let mut stock = Self::new(plan, join.join_type, join.filter(), projection)?;
            stock.add_keys(join)?;
            return Ok(Some(stock));
        }
        if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            let projection = join.projection().as_deref();
            return Self::new(plan, *join.join_type(), join.filter(), projection).map(Some);
        }
        let is_cross = plan.is::<CrossJoinExec>();
        is_cross
            .then(|| Self::new(plan, JoinType::Inner, None, None))
            .transpose()
    }

    fn new(
        plan: &Plan,
        join_type: JoinType,
        filter: Option<&JoinFilter>,
        projection: Option<&[usize]>,
    ) -> Result<Self> {
        let inputs = [0, 1].map(|at| plan.children()[at].clone());
        let [left, right] = inputs.each_ref().map(|input| input.schema());
        let all = build_join_schema(&left, &right, &join_type).1;
        let source = |column: &ColumnIndex| match column.side {
            JoinSide::Left => JoinColumn::Of(Side::Left, column.index),
            JoinSide::Right => JoinColumn::Of(Side::Right, column.index),
            JoinSide::None => JoinColumn::Mark,
        };
        let columns = match projection {
            Some(projection) => projection.iter().map(|&at| source(&all[at])).collect(),
            None => all.iter().map(source).collect(),
        };

        let (paired, mut kind, mut conjuncts) =
            (paired_schema(&left, &right), kind_of(join_type), Vec::new());
        if let Some(filter) = filter {
            let whole = substitute(&past_all_columns(filter.expression())?, |at| {
                let read = &filter.column_indices()[at];
                let is_right = read.side == JoinSide::Right;
                column(
                    &paired,
                    read.index + usize::from(is_right) * left.fields().len(),
                )
            })?;
            for conjunct in split_conjunction(&whole) {
                let nearest =
                    asof::match_condition(conjunct).filter(|_| join_type == JoinType::Left);
                if nearest.is_some() {
                    kind = JoinKind::AsOf(Side::Left);
                }
                conjuncts.push(nearest.unwrap_or_else(|| conjunct.clone()));
            }
        }
        Ok(Self {
            kind,
            inputs,
            conjuncts,
            columns,
        })
    }

    fn add_keys(&mut self, join: &HashJoinExec) -> Result<()> {
        let [left, right] = self.inputs.each_ref().map(|input| input.schema());
        let (paired, width) = (paired_schema(&left, &right), left.fields().len());
        let operator = match join.null_equality {
            NullEquality::NullEqualsNothing => Operator::Eq,
            NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
        };
        let is_filtered = !self.conjuncts.is_empty();
        for (left, right) in join.on() {
            let right = substitute(&past_all_columns(right)?, |at| column(&paired, width + at))?;
            let mut key: Expression =
                Arc::new(BinaryExpr::new(past_all_columns(left)?, operator, right));
            match (join.null_aware, is_filtered) {
                (true, true) => {
                    key = Arc::new(BinaryExpr::new(key, Operator::IsDistinctFrom, lit(false)))
                }
                (true, false) => self.kind = JoinKind::NotIn(Side::Left),
                (false, _) => {}
            }
            self.conjuncts.push(key);
        }
        Ok(())
    }

    /// Whether the join gives the same rows wherever it stands among other inner joins.
    pub fn can_move(&self) -> bool {
        self.kind == JoinKind::Inner && !self.conjuncts.iter().any(is_volatile)
    }
}

/// A lambda's variables are numbered after the columns that it was planned over, and the conditions
/// of our joins are evaluated over other columns. This numbers them after those of any batch.
fn past_all_columns(expression: &Expression) -> Result<Expression> {
    const MOST_COLUMNS: usize = 1 << 24;
    let moved = expression.clone().transform_up(|node| {
        Ok(match node.downcast_ref::<LambdaVariable>() {
            Some(old) => {
                let new = LambdaVariable::new(MOST_COLUMNS + old.index(), old.field().clone());
                Transformed::yes(Arc::new(new) as Expression)
            }
            None => Transformed::no(node),
        })
    });
    moved.data()
}

fn kind_of(join_type: JoinType) -> JoinKind {
    match join_type {
        JoinType::Inner => JoinKind::Inner,
        JoinType::Left => JoinKind::Outer(Side::Left),
        JoinType::Right => JoinKind::Outer(Side::Right),
        JoinType::Full => JoinKind::Full,
        JoinType::LeftSemi => JoinKind::Semi(Side::Left),
        JoinType::RightSemi => JoinKind::Semi(Side::Right),
        JoinType::LeftAnti => JoinKind::Anti(Side::Left),
        JoinType::RightAnti => JoinKind::Anti(Side::Right),
        JoinType::LeftMark => JoinKind::Mark(Side::Left),
        JoinType::RightMark => JoinKind::Mark(Side::Right),
    }
}
