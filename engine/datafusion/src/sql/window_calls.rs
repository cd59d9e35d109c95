//! Moves the parts of a window call that DataFusion refuses into [`crate::window_clause`] keys.

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    CaseWhen, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentClause, FunctionArgumentList, FunctionArguments, Interval, OrderByExpr,
    OrderByOptions, Value, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};
use spillring_operators::window::Exclusion;

use super::build::{self, name_of};
use super::frame_tokens;
use super::pass::Pass;
use crate::window_clause::{self, Clause};

/// Runs once named windows are written out.
pub(super) struct CarryClauses;

impl Pass for CarryClauses {
    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        let Expr::Function(call) = expr else {
            return Ok(());
        };
        if call.over.is_none() {
            return Ok(());
        }
        let order = take_order(call)?;
        if let Some(WindowType::WindowSpec(window)) = &mut call.over {
            carry(window, order)?;
        }
        allow_null_buckets(expr)
    }
}

fn unnamed(argument: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))
}

/// Takes out the call's own `ORDER BY`, or its `WITHIN GROUP`, whose key becomes the first argument.
fn take_order(call: &mut Function) -> Result<Vec<OrderByExpr>> {
    let name = name_of(call);
    let FunctionArguments::List(FunctionArgumentList {
        duplicate_treatment,
        args,
        clauses,
    }) = &mut call.args
    else {
        return Ok(Vec::new());
    };
    let mut order = Vec::new();
    clauses.retain_mut(|clause| match clause {
        FunctionArgumentClause::OrderBy(keys) => {
            order.append(keys);
            false
        }
        _ => true,
    });
    match (std::mem::take(&mut call.within_group), name.as_str()) {
        (keys, _) if keys.is_empty() => {}
        (_, _) if !order.is_empty() => {
            return plan_err!("{name} takes ORDER BY or WITHIN GROUP, but not both");
        }
        (keys, "string_agg" | "array_agg") => order = keys,
        (
            keys,
            "percentile_cont" | "percentile_disc" | "quantile_cont" | "quantile_disc" | "mode",
        ) if keys.len() == 1 => {
            args.insert(0, unnamed(keys[0].expr.clone()));
            order = keys;
        }
        _ => return not_impl_err!("{name} with this WITHIN GROUP is not supported over a window"),
    }
    let is_argument = |key: &OrderByExpr| args.contains(&unnamed(key.expr.clone()));
    if *duplicate_treatment == Some(DuplicateTreatment::Distinct) && !order.iter().all(is_argument)
    {
        return plan_err!("with DISTINCT, the ORDER BY keys of {name} must be among its arguments");
    }
    Ok(order)
}

/// Appends a key to the window's `ORDER BY` for each clause that needs one.
fn carry(window: &mut WindowSpec, order: Vec<OrderByExpr>) -> Result<()> {
    let exclusion = window
        .window_name
        .take()
        .as_ref()
        .and_then(frame_tokens::exclusion);
    let exclusion = exclusion.filter(|&clause| clause != Clause::Exclude(Exclusion::NoOthers));
    let mut keys: Vec<_> = exclusion
        .map(|clause| key(clause, None, OrderByOptions::default()))
        .into_iter()
        .collect();
    keys.extend(
        order
            .into_iter()
            .map(|by| key(Clause::OrderBy, Some(by.expr), by.options)),
    );
    if let Some(frame) = &mut window.window_frame {
        let has_keys = !keys.is_empty();
        keys.extend(take_offsets(frame, has_keys));
        if frame.units == WindowFrameUnits::Groups && window.order_by.is_empty() {
            return plan_err!("GROUPS requires an ORDER BY clause");
        }
    }
    window
        .order_by
        .extend(keys.into_iter().collect::<Result<Vec<_>>>()?);
    Ok(())
}

/// Replaces the offsets that DataFusion would refuse with `CURRENT ROW`, and returns their keys.
fn take_offsets(frame: &mut WindowFrame, has_keys: bool) -> Vec<Result<OrderByExpr>> {
    let is_range = frame.units == WindowFrameUnits::Range;
    let bounds = [Some(&mut frame.start_bound), frame.end_bound.as_mut()];
    let mut offsets: Vec<_> = (bounds.into_iter().flatten().enumerate())
        .filter_map(|(side, bound)| match bound.clone() {
            WindowFrameBound::Preceding(Some(offset)) => {
                Some((bound, Clause::Preceding(side), *offset))
            }
            WindowFrameBound::Following(Some(offset)) => {
                Some((bound, Clause::Following(side), *offset))
            }
            _ => None,
        })
        .collect();
    // DataFusion allows a RANGE offset only beside a single key, so a key for one clause moves them all.
    let is_literal = |offset: &Expr| {
        text_of(offset).is_some()
            || matches!(offset, Expr::Interval(interval) if text_of(&interval.value).is_some())
    };
    if !is_range || !has_keys && offsets.iter().all(|(_, _, offset)| is_literal(offset)) {
        offsets.retain(|(_, _, offset)| !is_literal(offset));
    }
    let units = (is_range && !offsets.is_empty())
        .then(|| key(Clause::Range, None, OrderByOptions::default()));
    let offsets = offsets.into_iter().map(|(bound, clause, offset)| {
        *bound = WindowFrameBound::CurrentRow;
        let text =
            text_of(&offset).map(|text| Expr::value(Value::SingleQuotedString(text.to_owned())));
        key(
            clause,
            Some(text.unwrap_or(offset)),
            OrderByOptions::default(),
        )
    });
    offsets.chain(units).collect()
}

/// The text of a number or a string, whose type depends on that of the window's key. The parser has
/// made an interval of a string.
fn text_of(offset: &Expr) -> Option<&str> {
    match offset {
        Expr::Value(value)
            if let Value::Number(text, _) | Value::SingleQuotedString(text) = &value.value =>
        {
            Some(text)
        }
        Expr::Interval(Interval {
            value,
            leading_field: None,
            ..
        }) => text_of(value),
        _ => None,
    }
}

fn key(clause: Clause, operand: Option<Expr>, options: OrderByOptions) -> Result<OrderByExpr> {
    let expr = build::call(
        &format!("{}('{}')", window_clause::FUNCTION, clause.tag()),
        operand,
    )?;
    Ok(OrderByExpr {
        expr,
        options,
        with_fill: None,
    })
}

/// DataFusion declares that `ntile` is never NULL, but it is where its argument is.
fn allow_null_buckets(expr: &mut Expr) -> Result<()> {
    if let Expr::Function(call) = expr
        && name_of(call) == "ntile"
        && let FunctionArguments::List(list) = &mut call.args
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(buckets))] = list.args.as_mut_slice()
        && text_of(buckets).is_none()
    {
        let condition = Expr::IsNotNull(Box::new(Expr::Nested(Box::new(buckets.clone()))));
        *buckets = build::call("coalesce()", [build::take(buckets), build::expr("1")?])?;
        let result = std::mem::replace(expr, build::expr("CASE WHEN true THEN 1 END")?);
        if let Expr::Case { conditions, .. } = expr {
            *conditions = vec![CaseWhen { condition, result }];
        }
    }
    Ok(())
}
