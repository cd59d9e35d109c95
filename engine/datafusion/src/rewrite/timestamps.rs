//! Keeps dates outside the years 1677 to 2262 from being cast to nanoseconds, which cannot hold them.
//!
//! DataFusion makes nanoseconds of text, of `now()` and of `TIMESTAMP` constants, and casts whatever
//! meets them to nanoseconds too. A column that holds 9999-12-31 then fails. Here the constants become
//! microseconds instead. Where a comparison really involves nanoseconds, its other operands saturate.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::DataType::{self, Date32, Date64, Timestamp};
use datafusion::arrow::datatypes::TimeUnit::{Microsecond, Nanosecond};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, Operator, cast, lit, try_cast};

type Zone = Option<Arc<str>>;

/// Whether `text` is a date or a timestamp that nanoseconds cannot hold.
pub(crate) fn is_beyond_nanoseconds(text: &str) -> bool {
    read_text(text) == Some(Kind::FarText)
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Null,
    /// A timestamp in quotes that both units hold exactly.
    Text,
    /// One that only microseconds hold.
    FarText,
    /// One that only nanoseconds hold.
    PreciseText,
    Date,
    /// A timestamp whose unit is larger than a nanosecond.
    Coarse(Zone),
    /// A cast of a date or a coarse timestamp to nanoseconds.
    Widened(Zone),
    /// Nanoseconds by DataFusion's default, which microseconds hold as well.
    Convertible(Zone),
    Nanoseconds(Zone),
}

/// Casts the operands that `expr` compares, or chooses among. Says whether it changed any.
pub(super) fn align_operands(expr: &mut Expr, schema: &DFSchema) -> bool {
    use Operator::*;
    let (mut operands, is_comparison): (Vec<&mut Expr>, _) = match expr {
        Expr::BinaryExpr(binary) => match binary.op {
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom | Minus => {
                // The right operand is the shallow one of a chain, so it is looked at first.
                (
                    vec![&mut binary.right, &mut binary.left],
                    binary.op != Minus,
                )
            }
            _ => return false,
        },
        Expr::Between(range) => (vec![&mut range.expr, &mut range.low, &mut range.high], true),
        Expr::InList(test) => (
            [&mut *test.expr]
                .into_iter()
                .chain(&mut test.list)
                .collect(),
            true,
        ),
        Expr::Case(case) => {
            let results = case.when_then_expr.iter_mut().map(|(_, result)| result);
            let results = results.chain(&mut case.else_expr);
            (results.map(|result| &mut **result).collect(), false)
        }
        Expr::ScalarFunction(call)
            if matches!(
                call.name(),
                "coalesce" | "nvl" | "nullif" | "greatest" | "least"
            ) =>
        {
            (call.args.iter_mut().collect(), false)
        }
        _ => return false,
    };
    let kinds = operands.iter().map(|operand| classify(operand, schema));
    let Some(kinds) = kinds.collect::<Option<Vec<_>>>() else {
        return false;
    };
    let Some(zone) = kinds.iter().find_map(|kind| match kind {
        Kind::Coarse(zone)
        | Kind::Widened(zone)
        | Kind::Convertible(zone)
        | Kind::Nanoseconds(zone) => Some(zone),
        _ => None,
    }) else {
        return false;
    };
    let may_be_far = |kind: &Kind| {
        matches!(
            kind,
            Kind::FarText | Kind::Date | Kind::Coarse(_) | Kind::Widened(_)
        )
    };
    let is_far_constant = |(operand, kind): (&&mut Expr, &Kind)| {
        *kind == Kind::FarText
            || matches!(operand, Expr::Cast(cast) if text_kind(&cast.expr) == Some(Kind::FarText))
    };
    let has_nanoseconds = kinds
        .iter()
        .any(|kind| matches!(kind, Kind::Nanoseconds(_) | Kind::PreciseText));
    let saturates = has_nanoseconds && is_comparison;
    if !kinds.iter().any(may_be_far)
        || (has_nanoseconds && !saturates && !operands.iter().zip(&kinds).any(is_far_constant))
    {
        return false;
    }
    for (operand, kind) in operands.iter_mut().zip(&kinds) {
        let old = std::mem::take(*operand);
        **operand = match kind {
            Kind::Coarse(own) | Kind::Widened(own) if saturates => {
                saturated(microseconds(old, own), own)
            }
            Kind::FarText | Kind::Date if saturates => {
                saturated(from_text_or_date(old, kind, zone), zone)
            }
            Kind::Null | Kind::Coarse(_) => old,
            _ if saturates => old,
            Kind::Widened(own) | Kind::Convertible(own) | Kind::Nanoseconds(own) => {
                microseconds(old, own)
            }
            Kind::Text | Kind::FarText | Kind::PreciseText | Kind::Date => {
                from_text_or_date(old, kind, zone)
            }
        };
    }
    true
}

fn classify(expr: &Expr, schema: &DFSchema) -> Option<Kind> {
    if let Some(kind) = text_kind(expr) {
        return Some(kind);
    }
    Some(match expr.get_type(schema).ok()? {
        DataType::Null => Kind::Null,
        Date32 | Date64 => Kind::Date,
        Timestamp(Nanosecond, zone) => match expr {
            Expr::Cast(cast)
                if matches!(
                    classify(&cast.expr, schema),
                    Some(Kind::Date | Kind::Coarse(_))
                ) =>
            {
                Kind::Widened(zone)
            }
            _ if is_convertible(expr) => Kind::Convertible(zone),
            _ => Kind::Nanoseconds(zone),
        },
        Timestamp(_, zone) => Kind::Coarse(zone),
        _ => return None,
    })
}

fn is_convertible(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_convertible(&alias.expr),
        Expr::Cast(cast) => {
            matches!(text_kind(&cast.expr), Some(Kind::Text | Kind::FarText))
                || is_convertible(&cast.expr)
        }
        Expr::ScalarFunction(call) => call.name() == "now",
        Expr::BinaryExpr(sum) => {
            let is_whole = matches!(&*sum.right, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(step)), _) if step.nanoseconds % 1000 == 0);
            is_whole && is_convertible(&sum.left)
        }
        _ => false,
    }
}

fn text_kind(expr: &Expr) -> Option<Kind> {
    read_text(expr.as_literal()?.try_as_str()??)
}

fn read_text(text: &str) -> Option<Kind> {
    let utc: Tz = "+00:00".parse().ok()?;
    let instant = string_to_datetime(&utc, text).ok()?;
    match instant.timestamp_nanos_opt() {
        None => Some(Kind::FarText),
        Some(nanoseconds) if nanoseconds % 1000 == 0 => Some(Kind::Text),
        Some(_) => Some(Kind::PreciseText),
    }
}

/// A cast to nanoseconds is replaced, because it would fail first.
fn microseconds(expr: Expr, zone: &Zone) -> Expr {
    let value = match expr {
        Expr::Cast(cast) if *cast.field.data_type() == Timestamp(Nanosecond, zone.clone()) => {
            *cast.expr
        }
        other => other,
    };
    cast(value, Timestamp(Microsecond, zone.clone()))
}

/// Text is a local time in `zone`, but a date starts at midnight in UTC, as DataFusion has it.
fn from_text_or_date(mut expr: Expr, kind: &Kind, zone: &Zone) -> Expr {
    if *kind == Kind::Date && zone.is_some() {
        expr = cast(expr, Timestamp(Microsecond, Some("+00:00".into())));
    }
    cast(expr, Timestamp(Microsecond, zone.clone()))
}

/// `micros` as nanoseconds, or else the least or the greatest of those.
fn saturated(micros: Expr, zone: &Zone) -> Expr {
    let bound = |nanos: i64| {
        lit(ScalarValue::TimestampMicrosecond(
            Some(nanos / 1000),
            zone.clone(),
        ))
    };
    let edge = |nanos| {
        Box::new(lit(ScalarValue::TimestampNanosecond(
            Some(nanos),
            zone.clone(),
        )))
    };
    let cases = vec![
        (Box::new(micros.clone().gt(bound(i64::MAX))), edge(i64::MAX)),
        (Box::new(micros.clone().lt(bound(i64::MIN))), edge(i64::MIN)),
    ];
    let within = try_cast(micros, Timestamp(Nanosecond, zone.clone()));
    Expr::Case(Case::new(None, cases, Some(Box::new(within))))
}
