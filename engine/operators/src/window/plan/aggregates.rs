//! Plans the aggregates: chooses the cheapest evaluator that suits the function and its frame.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

use super::call::{CallPlan, Folding, Planner};
use crate::fold::{self, Count, Fold, Rank, Summation, Total, WithFold};
use crate::foreign::Aggregate;
use crate::function::Function;
use crate::ordinal::{Ordinal, Wide, Width, value_type};
use crate::percentile::Percentile;
use crate::window::bounds::{FramePlan, Motion};
use crate::window::buffer::{SPOOL_PAGES, Workspace};
use crate::window::bytes::Codec;
use crate::window::evaluator::{Inputs, Strategy};
use crate::window::offline::{
    Distinct, DistinctCount, DistinctFold, InvertibleFold, Place, RangeFold, RowOffset,
    SlidingPercentile,
};
use crate::window::strategy::{
    Collecting, Collection, Combiner, ForeignAggregate, FrameSize, Refolding, Running, Sliding,
    SlidingExtreme,
};
use crate::{Result, SortKey};

/// `None` if the function is not implemented for its arguments' types.
pub(super) fn plan(planner: Planner) -> Result<Option<CallPlan>> {
    use Function as F;

    let call = planner.call;
    let (frame, encoded_type) = (planner.frame(&call.frame)?, planner.argument_type());
    let input = value_type(&encoded_type);
    if let Some(percentile) = Percentile::new(&call.function, input)? {
        return Ok(Some(plan_percentile(planner, frame, percentile)));
    }
    let distinct_total = |total| Summation::new(total, input).filter(|_| call.distinct);
    let is_text = input.is_string() || input.is_null();
    Ok(match call.function {
        F::CountRows if call.distinct => None,
        F::CountRows if call.filter.is_none() => {
            let outline = (DataType::Int64, unstored(&frame), 0);
            Some(planner.framed(frame, outline, |frames, _| Ok(FrameSize(frames))))
        }
        F::Count(_) if call.distinct => {
            Codec::supports(input).then(|| distinct_count(planner, frame))
        }
        F::Sum(_) if let Some(sum) = distinct_total(Total::Sum) => {
            Some(distinct_sum(planner, frame, sum))
        }
        F::Avg(_) if let Some(sum) = distinct_total(Total::Average) => {
            Some(distinct_sum(planner, frame, sum))
        }
        F::MinBy(_, key) => Some(first_by(planner, frame, key, Rank::Least)),
        F::MaxBy(_, key) => Some(first_by(planner, frame, key, Rank::Greatest)),
        F::Mode(_) => {
            // Once each value counts once, all are equally frequent.
            let place = if call.distinct { FIRST } else { Place::Mode };
            Some(planner.nth(
                frame,
                planner.inputs(),
                place,
                &[by_argument(planner)],
                None,
            ))
        }
        F::ArrayAgg(_) => Some(collecting(
            planner,
            frame,
            Combiner::List,
            planner.inputs_with_nulls(),
        )?),
        F::StringAgg { ref delimiter, .. } if is_text => {
            let delimiter = delimiter.clone();
            Some(collecting(
                planner,
                frame,
                Combiner::Text { delimiter },
                planner.inputs(),
            )?)
        }
        F::Foreign { ref arguments, .. } if arguments.is_empty() => None,
        F::Foreign { ref aggregate, .. } => Some(foreign(planner, frame, aggregate.clone())?),
        _ => fold::dispatch(
            &call.function,
            planner.schema,
            Folded(planner, frame.clone()),
        )
        .or_else(|| match call.function {
            F::Min(column) => extreme(planner, frame, column, Rank::Least),
            F::Max(column) => extreme(planner, frame, column, Rank::Greatest),
            _ => None,
        }),
    })
}

const FIRST: Place = Place::Nth(RowOffset::Constant(1));

/// The strategy of an aggregate that keeps no rows.
fn unstored(frame: &FramePlan) -> Strategy {
    if frame.is_whole_partition() {
        Strategy::Constant
    } else {
        Strategy::Streaming
    }
}

/// A NULL within a nested value counts as least, as it does for `min`.
fn direction(descending: bool) -> SortOptions {
    SortOptions::new(descending, !descending)
}

/// The order of a percentile or a mode.
fn by_argument(planner: Planner) -> SortKey {
    let descending = planner
        .call
        .order
        .first()
        .is_some_and(|key| key.options().descending);
    SortKey::new(planner.call.function.arguments()[0], direction(descending))
}

/// The first argument, in the row where `key` is least or greatest.
fn first_by(planner: Planner, frame: FramePlan, key: usize, rank: Rank) -> CallPlan {
    let key = SortKey::new(key, direction(rank == Rank::Greatest));
    let order = [&[key], planner.call.order.as_slice()].concat();
    planner.nth(frame, planner.inputs(), FIRST, &order, None)
}

/// `min` or `max` of a type that has no fixed width.
fn extreme(planner: Planner, frame: FramePlan, column: usize, rank: Rank) -> Option<CallPlan> {
    let (inputs, data_type) = (planner.inputs(), planner.argument_type());
    if !Codec::supports(&data_type) {
        return None;
    } else if !frame.slides() {
        return Some(first_by(planner, frame, column, rank));
    }
    let strategy = if frame.motion() == Motion::Cumulative {
        unstored(&frame)
    } else {
        Strategy::Sliding
    };
    let outline = (
        value_type(&data_type).clone(),
        strategy,
        SlidingExtreme::PAGES,
    );
    let open = move |frames, space: &Workspace| {
        SlidingExtreme::new(rank, inputs.clone(), &data_type, frames, space)
    };
    Some(CallPlan {
        spool_pages: SPOOL_PAGES,
        ..planner.framed(frame, outline, open)
    })
}

fn plan_percentile(planner: Planner, frame: FramePlan, percentile: Percentile) -> CallPlan {
    fn sliding<K: Ordinal>(planner: Planner, frame: FramePlan, percentile: Percentile) -> CallPlan {
        let outline = (percentile.result_type().clone(), Strategy::Partitioning);
        planner.offline(frame, planner.inputs(), outline, move |space| {
            Ok(SlidingPercentile::<K>::new(percentile.clone(), space))
        })
    }

    let key = by_argument(planner);
    let slides = frame.slides() && !planner.call.distinct && !key.options().descending;
    match Width::of(percentile.result_type()).filter(|_| slides) {
        Some(Width::Bits64) => sliding::<i64>(planner, frame, percentile),
        Some(Width::Bits128) => sliding::<i128>(planner, frame, percentile),
        Some(Width::Bits256) => sliding::<Wide>(planner, frame, percentile),
        None => planner.nth(
            frame,
            planner.inputs(),
            Place::Percentile(percentile),
            &[key],
            None,
        ),
    }
}

fn distinct(planner: Planner, frame: FramePlan, fold: impl InvertibleFold) -> CallPlan {
    let outline = (fold.result_type(), Strategy::Partitioning);
    planner.offline(frame, planner.inputs(), outline, move |space| {
        Distinct::new(fold.clone(), space)
    })
}

fn distinct_count(planner: Planner, frame: FramePlan) -> CallPlan {
    if frame.motion() != Motion::Arbitrary || frame.ranges() > 1 {
        return distinct(planner, frame, Count);
    }
    let (types, outline) = (
        [planner.argument_type()],
        (DataType::Int64, Strategy::Sorting),
    );
    planner.offline(frame, planner.inputs(), outline, move |space| {
        DistinctCount::new(&types, space)
    })
}

fn distinct_sum(planner: Planner, frame: FramePlan, sum: Summation) -> CallPlan {
    match sum {
        Summation::Float(fold) => distinct(planner, frame, fold),
        Summation::Narrow(fold) => distinct(planner, frame, fold),
        Summation::Wide(fold) => distinct(planner, frame, fold),
    }
}

fn collecting(
    planner: Planner,
    frame: FramePlan,
    combiner: Combiner,
    inputs: Inputs,
) -> Result<CallPlan> {
    let call = Arc::new(Collection::new(
        combiner,
        inputs,
        &planner.call.order,
        planner.call.distinct,
        planner.schema,
    )?);
    let outline = (call.result_type()?, Strategy::Collecting, Collecting::PAGES);
    Ok(planner.framed(frame, outline, move |frames, space| {
        Collecting::new(call.clone(), frames, space)
    }))
}

fn foreign(planner: Planner, frame: FramePlan, aggregate: Arc<dyn Aggregate>) -> Result<CallPlan> {
    let (inputs, schema) = (
        Inputs {
            required: Vec::new(),
            ..planner.inputs()
        },
        planner.schema.clone(),
    );
    if planner.call.distinct || !planner.call.order.is_empty() {
        return collecting(planner, frame, Combiner::Foreign(aggregate), inputs);
    }
    let outline = (
        aggregate.result_type(),
        Strategy::SegmentTree,
        ForeignAggregate::PAGES,
    );
    let open = move |frames, space: &Workspace| {
        ForeignAggregate::new(aggregate.clone(), inputs.clone(), &schema, frames, space)
    };
    Ok(CallPlan {
        spool_pages: SPOOL_PAGES
            + SPOOL_PAGES * ForeignAggregate::LEVELS / ForeignAggregate::PAGE_DIVISOR,
        ..planner.framed(frame, outline, open)
    })
}

struct Folded<'a>(Planner<'a>, FramePlan);

impl WithFold for Folded<'_> {
    type Output = CallPlan;

    fn with<F: Fold>(self, fold: F) -> CallPlan {
        use Function::{BitAnd, BitOr, BoolAnd, BoolOr, Max, Min};

        let Self(planner, frame) = self;
        let (mut inputs, data_type, ranges) =
            (planner.inputs(), fold.result_type(), frame.ranges());
        let ignores_repeats = matches!(
            planner.call.function,
            Min(_) | Max(_) | BoolAnd(_) | BoolOr(_) | BitAnd(_) | BitOr(_)
        );
        if planner.call.distinct && !ignores_repeats {
            let types = planner.types(&inputs.arguments);
            let solver = move |space: &Workspace| DistinctFold::new(fold.clone(), &types, space);
            return planner.offline(frame, inputs, (data_type, Strategy::Sorting), solver);
        } else if frame.motion() == Motion::Arbitrary {
            // A solver learns the number of rows from its first argument, and `count(*)` has none.
            if inputs.arguments.is_empty() {
                inputs.arguments.extend(inputs.filter);
            }
            let solver = move |space: &Workspace| Ok(RangeFold::new(fold.clone(), space));
            return planner.offline(frame, inputs, (data_type, Strategy::SegmentTree), solver);
        }
        let refolds = planner.folding == Folding::Afresh && frame.slides();
        if !refolds && frame.motion() != Motion::Cumulative {
            let open = move |frames, space: &Workspace| {
                Ok(Sliding::new(
                    fold.clone(),
                    inputs.clone(),
                    frames,
                    ranges,
                    space,
                ))
            };
            return planner.framed(
                frame,
                (data_type, Strategy::Sliding, ranges * Sliding::<F>::PAGES),
                open,
            );
        }
        let outline = (data_type, unstored(&frame), Running::<F>::PAGES);
        let running = move |frames, space: &Workspace| {
            Running::new(fold.clone(), inputs.clone(), frames, space)
        };
        match refolds {
            false => planner.framed(frame, outline, move |frames, space| {
                Ok(running(frames, space))
            }),
            true => planner.framed(frame, outline, move |frames, space| {
                Ok(Refolding(running(frames, space)))
            }),
        }
    }
}
