//! Plans the ranking functions and the value functions.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field};

use super::call::{CallPlan, Planner};
use crate::Result;
use crate::function::Function;
use crate::window::bounds::FramePlan;
use crate::window::buffer::{SPOOL_PAGES, Workspace};
use crate::window::evaluator::Strategy;
use crate::window::frame::{Bound, Frame};
use crate::window::offline::{Place, RowOffset};
use crate::window::strategy::{Lookup, Pick, Ranker, Ranking};

/// `None` if the function is an aggregate.
pub(super) fn plan(planner: Planner) -> Result<Option<CallPlan>> {
    use Function as F;

    let column = planner.call.offset_column;
    let offset = |constant| column.map_or(RowOffset::Constant(constant), RowOffset::Column);
    let plan = match (&planner.call.function, column) {
        (F::RowNumber, _) => ranking(planner, Ranking::RowNumber),
        (F::Rank, _) => ranking(planner, Ranking::Rank),
        (F::DenseRank, _) => ranking(planner, Ranking::DenseRank),
        (F::PercentRank, _) => ranking(planner, Ranking::PercentRank),
        (F::CumeDist, _) => ranking(planner, Ranking::CumeDist),
        (F::Ntile(_), Some(column)) => ranking(planner, Ranking::NtileOf(column)),
        (F::Ntile(0), _) => Err(planner.invalid("ntile needs at least one bucket")),
        (F::Ntile(buckets), _) => ranking(planner, Ranking::Ntile(*buckets)),
        (
            F::Lag {
                offset: rows,
                default,
                ..
            },
            _,
        ) => neighbour(planner, Place::Lag(offset(*rows)), default),
        (
            F::Lead {
                offset: rows,
                default,
                ..
            },
            _,
        ) => neighbour(planner, Place::Lead(offset(*rows)), default),
        (F::FirstValue(_), _) => nth_value(planner, offset(1)),
        (F::LastValue(_), _) => nth_value(planner, offset(-1)),
        (F::NthValue { n: 0, .. }, None) => Err(planner.invalid("nth_value counts from 1, not 0")),
        (F::NthValue { n, .. }, _) => nth_value(planner, offset(*n)),
        _ => return Ok(None),
    };
    plan.map(Some)
}

fn ranking(planner: Planner, ranking: Ranking) -> Result<CallPlan> {
    if !planner.call.order.is_empty() {
        return Err(planner
            .invalid("a ranking takes its order from the window, and has no ORDER BY of its own"));
    }
    let data_type = match ranking {
        Ranking::PercentRank | Ranking::CumeDist => DataType::Float64,
        _ => DataType::UInt64,
    };
    Ok(CallPlan {
        field: Field::new(
            &planner.call.name,
            data_type,
            matches!(ranking, Ranking::NtileOf(_)),
        ),
        strategy: Strategy::Streaming,
        columns: planner.call.columns().collect(),
        frame: None,
        needs_peers: ranking.needs_peers(),
        is_offline: false,
        heap_pages: Ranker::PAGES,
        spool_pages: 0,
        open: Arc::new(move |space| Ok(Box::new(Ranker::new(ranking, space)))),
    })
}

/// `lag` and `lead`. With a constant offset in the window's order, each is the nth value of a frame.
fn neighbour(planner: Planner, place: Place, default: &Option<ArrayRef>) -> Result<CallPlan> {
    let call = planner.call;
    let exact = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let default = match default {
        Some(value) if value.len() != 1 => {
            return Err(planner.invalid("a default must be one value"));
        }
        Some(value) if value.logical_null_count() == 0 => {
            Some(cast_with_options(value, &planner.argument_type(), &exact)?)
        }
        _ => None,
    };
    let ahead = match (&place, call.order.is_empty()) {
        (Place::Lag(RowOffset::Constant(rows)), true) => rows.saturating_neg(),
        (Place::Lead(RowOffset::Constant(rows)), true) => *rows,
        (_, false) if call.ignore_nulls => {
            return Err(planner.invalid(
                "lag and lead take IGNORE NULLS or an ORDER BY of their own, but not both",
            ));
        }
        (_, is_unordered) => {
            let partition = Frame::rows(Bound::Unbounded, Bound::Unbounded);
            let frame = planner.frame(if is_unordered {
                &partition
            } else {
                &call.frame
            })?;
            return Ok(planner.nth(
                frame,
                planner.inputs_with_nulls(),
                place,
                &call.order,
                default,
            ));
        }
    };
    let ignore_nulls = call.ignore_nulls && ahead != 0;
    let bound = if ahead < 0 {
        Bound::preceding
    } else {
        Bound::following
    };
    let (start, end, n) = match ignore_nulls {
        true if ahead < 0 => (Bound::Unbounded, bound(1), ahead),
        true => (bound(1), Bound::Unbounded, ahead),
        false => (bound(ahead.unsigned_abs()), bound(ahead.unsigned_abs()), 1),
    };
    let column = call.function.arguments()[0];
    Ok(lookup(
        planner,
        planner.frame(&Frame::rows(start, end))?,
        Pick {
            column,
            n,
            ignore_nulls,
            default,
        },
    ))
}

fn nth_value(planner: Planner, n: RowOffset) -> Result<CallPlan> {
    let (call, frame) = (planner.call, planner.frame(&planner.call.frame)?);
    Ok(match n {
        RowOffset::Constant(n) if frame.slides() && call.order.is_empty() => {
            let (column, ignore_nulls) = (call.function.arguments()[0], call.ignore_nulls);
            lookup(
                planner,
                frame,
                Pick {
                    column,
                    n,
                    ignore_nulls,
                    default: None,
                },
            )
        }
        _ => planner.nth(
            frame,
            planner.inputs_with_nulls(),
            Place::Nth(n),
            &call.order,
            None,
        ),
    })
}

fn lookup(planner: Planner, frame: FramePlan, pick: Pick) -> CallPlan {
    let data_type = planner.argument_type();
    let outline = (data_type.clone(), Strategy::Lookup, Lookup::PAGES);
    let open =
        move |frames, space: &Workspace| Lookup::new(pick.clone(), &data_type, frames, space);
    CallPlan {
        spool_pages: SPOOL_PAGES,
        ..planner.framed(frame, outline, open)
    }
}
