//! Gives the timestamps that a statement writes a time zone and a unit that keep their values.

use std::borrow::Cow;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{DataType, Expr, TimezoneInfo, Value};

use super::build::{cast, name_of, take};
use super::pass::{self, EachExpr};
use crate::rewrite::is_beyond_nanoseconds;

/// Functions whose result is an instant, though it has no time zone unless the session has one.
const INSTANTS: [&str; 8] = [
    "now",
    "current_timestamp",
    "from_unixtime",
    "to_timestamp",
    "to_timestamp_seconds",
    "to_timestamp_millis",
    "to_timestamp_micros",
    "to_timestamp_nanos",
];

/// In a session without a time zone, DataFusion plans `TIMESTAMPTZ` as `TIMESTAMP`. `AT TIME ZONE`
/// then takes the instant for a local time, and moves it. So the planner is told that it is in UTC.
pub(super) fn with_time_zone(state: &SessionState) -> Cow<'_, SessionState> {
    let mut state = Cow::Borrowed(state);
    if state.config_options().execution.time_zone.is_none() {
        let options = state.to_mut().config_mut().options_mut();
        options.execution.time_zone = Some("+00:00".to_owned());
    }
    state
}

/// Marks the instants under `AT TIME ZONE` as such. If the statement names a date that nanoseconds
/// cannot reach, such as 9999-12-31, its `TIMESTAMP`s become microseconds, as in PostgreSQL.
pub(super) fn correct(statement: &mut Statement) -> Result<()> {
    let mut names_a_far_date = false;
    let mut survey = EachExpr(|expr: &mut Expr| {
        let value = match expr {
            Expr::AtTimeZone { timestamp, .. } => {
                mark_instant(timestamp);
                return Ok(());
            }
            Expr::Value(value) => &value.value,
            Expr::TypedString(typed) => &typed.value.value,
            _ => return Ok(()),
        };
        if let Value::SingleQuotedString(text) = value {
            names_a_far_date |= is_beyond_nanoseconds(text);
        }
        Ok(())
    });
    pass::run(statement, &mut survey)?;
    if !names_a_far_date {
        return Ok(());
    }
    let mut use_microseconds = EachExpr(|expr: &mut Expr| {
        let data_type = match expr {
            Expr::Cast { data_type, .. } => data_type,
            Expr::TypedString(typed) => &mut typed.data_type,
            _ => return Ok(()),
        };
        if let DataType::Timestamp(digits, _) = data_type {
            digits.get_or_insert(6);
        }
        Ok(())
    });
    pass::run(statement, &mut use_microseconds)
}

fn mark_instant(expr: &mut Expr) {
    match expr {
        Expr::Nested(inner) | Expr::BinaryOp { left: inner, .. } => mark_instant(inner),
        Expr::Function(function) if INSTANTS.contains(&name_of(function).as_str()) => {
            *expr = cast(take(expr), DataType::Timestamp(None, TimezoneInfo::Tz));
        }
        _ => {}
    }
}
