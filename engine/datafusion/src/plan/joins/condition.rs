//! Divides a join's conjuncts into keys, inequalities to sort by, and a filter.
//!
//! A join sorts if it has an inequality and no key, or if hashing could meet far more pairs than it
//! yields: under two inequalities, or under one where only the existence of a match matters. An input
//! that is grouped by the keys rules that out.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_expr::{ScalarFunctionExpr, conjunction_opt};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::projection::ProjectionExec;
use spillring_operators::join::{Inequality, JoinKind, Side};

use super::band;
use crate::exec::{
    Expression, JoinCondition, JoinKey, Plan, SIDES, column, columns_read, paired_schema,
};

/// `expression` with each column replaced by what `source` gives for its index.
pub(super) fn substitute(
    expression: &Expression,
    source: impl Fn(usize) -> Expression,
) -> Result<Expression> {
    let replaced = expression.clone().transform_up(|node| {
        Ok(match node.downcast_ref::<Column>() {
            Some(column) => Transformed::yes(source(column.index())),
            None => Transformed::no(node),
        })
    });
    Ok(replaced?.data)
}

/// An inequality that the join could sort by.
struct Candidate {
    operands: [Expression; 2],
    inequality: Inequality,
    /// The conjunct that it is equivalent to. `None` if it only follows from one.
    conjunct: Option<usize>,
}

impl Candidate {
    fn bounds_left_from_above(&self) -> bool {
        matches!(self.inequality, Inequality::Less | Inequality::LessOrEqual)
    }
}

/// `conjuncts` read the left columns and then the right ones.
pub(super) fn analyze(
    kind: JoinKind,
    conjuncts: Vec<Expression>,
    inputs: [&Plan; 2],
) -> Result<JoinCondition> {
    let [left, right] = inputs.map(|input| input.schema());
    let schemas = [left.as_ref(), right.as_ref()];
    let paired = paired_schema(schemas[0], schemas[1]);
    let (mut keys, mut others, mut candidates) = (Vec::new(), Vec::new(), Vec::new());
    for conjunct in conjuncts {
        match comparison(&conjunct, schemas)? {
            Some((operands, operator @ (Operator::Eq | Operator::IsNotDistinctFrom))) => {
                let nulls_equal = operator != Operator::Eq;
                keys.push(JoinKey {
                    operands,
                    nulls_equal,
                });
                continue;
            }
            direct => candidates.extend(candidate(direct, Some(others.len()))),
        }
        for implied in band::implied(&conjunct, &paired)? {
            candidates.extend(candidate(comparison(&implied, schemas)?, None));
        }
        others.push(Some(conjunct));
    }

    let yields_pairs = matches!(kind, JoinKind::Inner | JoinKind::Outer(_) | JoinKind::Full);
    let has_unique_keys = |side: Side| {
        let operands = keys.iter().map(|key| &key.operands[side]);
        is_unique_on(inputs[side], operands.filter_map(index_of).collect())
    };
    let prefers_hashing = match kind {
        JoinKind::AsOf(_) => false,
        _ => yields_pairs && candidates.len() < 2 || SIDES.into_iter().any(has_unique_keys),
    };
    if prefers_hashing && !keys.is_empty() {
        candidates.clear();
    }
    // Operands are computed for every row, even one that a key would rule out.
    if !keys.is_empty() && !matches!(kind, JoinKind::AsOf(_)) {
        candidates.retain(|each| {
            !SIDES
                .iter()
                .any(|&at| may_refuse(&each.operands[at], schemas[at]))
        });
    }
    let mut inequalities = Vec::new();
    for chosen in choose(&candidates) {
        inequalities.push((chosen.operands.clone(), chosen.inequality));
        if let Some(conjunct) = chosen.conjunct {
            others[conjunct] = None;
        }
    }
    Ok(JoinCondition {
        keys,
        inequalities,
        filter: conjunction_opt(others.into_iter().flatten()),
    })
}

pub(super) fn index_of(expression: &Expression) -> Option<usize> {
    expression.downcast_ref().map(Column::index)
}

/// Whether no two rows of `plan` agree in `columns`, because it groups by some of those.
fn is_unique_on(plan: &Plan, columns: Vec<usize>) -> bool {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let source = |at: usize| index_of(&projection.expr()[at].expr);
        return is_unique_on(
            projection.input(),
            columns.into_iter().filter_map(source).collect(),
        );
    }
    plan.downcast_ref::<AggregateExec>()
        .is_some_and(|aggregate| {
            let keys = aggregate.group_expr();
            keys.is_single() && (0..keys.expr().len()).all(|key| columns.contains(&key))
        })
}

/// Whether `operand` fails on ordinary values: it parses text, or divides by a column.
fn may_refuse(operand: &Expression, schema: &Schema) -> bool {
    let is_text = |value: &Expression| value.data_type(schema).is_ok_and(|of| of.is_string());
    let parses = || !is_text(operand) && operand.children().into_iter().any(is_text);
    let refuses = match operand.downcast_ref::<BinaryExpr>() {
        Some(binary) => {
            matches!(binary.op(), Operator::Divide | Operator::Modulo)
                && !binary.right().is::<Literal>()
        }
        None => match operand.downcast_ref::<ScalarFunctionExpr>() {
            Some(call) => call.name().starts_with("to_") && parses(),
            None => operand.is::<CastExpr>() && parses(),
        },
    };
    refuses
        || operand
            .children()
            .into_iter()
            .any(|child| may_refuse(child, schema))
}

/// The two that promise the fewest pairs: bounds in opposite directions, best of all on one value.
fn choose(candidates: &[Candidate]) -> Vec<&Candidate> {
    let pairs =
        (0..candidates.len()).flat_map(|b| (0..b).map(move |a| [&candidates[a], &candidates[b]]));
    let best = pairs.min_by_key(|[a, b]| {
        let is_band = a.operands.iter().zip(&b.operands).any(|(a, b)| a == b);
        (
            a.bounds_left_from_above() == b.bounds_left_from_above(),
            !is_band,
        )
    });
    best.map_or_else(|| candidates.iter().collect(), Vec::from)
}

fn candidate(
    comparison: Option<([Expression; 2], Operator)>,
    conjunct: Option<usize>,
) -> Option<Candidate> {
    let (operands, operator) = comparison?;
    let inequality = match operator {
        Operator::Lt => Inequality::Less,
        Operator::LtEq => Inequality::LessOrEqual,
        Operator::Gt => Inequality::Greater,
        Operator::GtEq => Inequality::GreaterOrEqual,
        _ => return None,
    };
    Some(Candidate {
        operands,
        inequality,
        conjunct,
    })
}

/// Reads a conjunct as `left OPERATOR right`, with each operand over its own input.
fn comparison(
    conjunct: &Expression,
    schemas: [&Schema; 2],
) -> Result<Option<([Expression; 2], Operator)>> {
    let Some(binary) = conjunct
        .downcast_ref::<BinaryExpr>()
        .filter(|_| !is_volatile(conjunct))
    else {
        return Ok(None);
    };
    let width = schemas[0].fields().len();
    let side_of = |operand: &Expression| {
        let reads = columns_read([operand]);
        match (*reads.first()? < width, *reads.last()? < width) {
            (true, true) => Some(Side::Left),
            (false, false) => Some(Side::Right),
            _ => None,
        }
    };
    let (a, b) = (binary.left(), binary.right());
    let (left, right, operator) = match (side_of(a), side_of(b), binary.op().swap()) {
        (Some(Side::Left), Some(Side::Right), _) => (a, b, *binary.op()),
        (Some(Side::Right), Some(Side::Left), Some(swapped)) => (b, a, swapped),
        _ => return Ok(None),
    };
    let right = substitute(right, |at| column(schemas[1], at - width))?;
    let is_comparable = left
        .data_type(schemas[0])?
        .equals_datatype(&right.data_type(schemas[1])?);
    Ok(is_comparable.then(|| ([left.clone(), right], operator)))
}
