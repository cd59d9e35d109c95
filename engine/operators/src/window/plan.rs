//! Checks a call, and chooses its strategy.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, SchemaRef};

use super::bounds::{FramePlan, Frames, Motion};
use super::bytes::Codec;
use super::offline::{Distinct, Offline, Percentile, Solver, Tally};
use super::strategy::{
    Borrowed, Champion, Evaluator, FrameSize, Inputs, Lookup, Pick, Ranker, Ranking, Refolding,
    Running, Sliding,
};
use super::tape::{SPOOL_PAGES, Space};
use super::{Aggregate, Bound, Call, Frame, Function, Strategy};
use crate::fold::{self, Count, Fold, Rank, Summation, Total, WithFold};
use crate::ordinal::{Ordinal, Wide, decimal_digits, value_type};
use crate::{Error, Result, SortKey};

type Open = dyn Fn(&Space) -> Result<Box<dyn Evaluator>> + Send + Sync;

/// How one call will run.
#[derive(Clone)]
pub(super) struct Plan {
    pub field: Field,
    pub strategy: Strategy,
    pub needs_peers: bool,
    /// The most heap memory that its evaluator takes.
    pub heap_pages: usize,
    /// What its spools reserve for themselves.
    pub spool_pages: usize,
    pub open: Arc<Open>,
}

/// Whether folds use the strategy that suits their frame, or the baseline of the benchmark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Folding {
    Incremental,
    Afresh,
}

#[derive(Clone, Copy)]
pub(super) struct Planner<'a> {
    pub schema: &'a SchemaRef,
    pub order_by: &'a [SortKey],
    pub call: &'a Call,
    pub folding: Folding,
}

impl Planner<'_> {
    /// `None` if the function is not implemented for its arguments' types, or with `DISTINCT`.
    pub fn plan(self) -> Result<Option<Plan>> {
        use Function as F;

        self.check_columns()?;
        let plan = match self.call.function {
            F::RowNumber => self.ranking(Ranking::RowNumber),
            F::Rank => self.ranking(Ranking::Rank),
            F::DenseRank => self.ranking(Ranking::DenseRank),
            F::PercentRank => self.ranking(Ranking::PercentRank),
            F::CumeDist => self.ranking(Ranking::CumeDist),
            F::Ntile(0) => return Err(self.invalid("ntile needs at least one bucket")),
            F::Ntile(buckets) => self.ranking(Ranking::Ntile(buckets)),
            F::Lag {
                offset,
                ref default,
                ..
            } => self.neighbour(offset.saturating_neg(), default)?,
            F::Lead {
                offset,
                ref default,
                ..
            } => self.neighbour(offset, default)?,
            F::FirstValue(_) => self.nth_value(1)?,
            F::LastValue(_) => self.nth_value(-1)?,
            F::NthValue { n: 0, .. } => return Err(self.invalid("nth_value counts from 1, not 0")),
            F::NthValue { n, .. } => self.nth_value(n)?,
            _ => return self.aggregate(self.frame(&self.call.frame)?),
        };
        if self.call.filter.is_some() || self.call.distinct {
            return Err(self.invalid("FILTER and DISTINCT apply only to aggregates"));
        }
        Ok(Some(plan))
    }

    fn check_columns(self) -> Result<()> {
        let arguments = self.call.function.arguments();
        super::check_columns(self.schema, arguments.into_iter().chain(self.call.filter))?;
        match self
            .call
            .filter
            .map(|column| value_type(self.schema.field(column).data_type()))
        {
            None | Some(DataType::Boolean | DataType::Null) => Ok(()),
            Some(other) => {
                Err(self.invalid(&format!("FILTER needs a boolean column, not {other}")))
            }
        }
    }

    fn invalid(self, problem: &str) -> Error {
        Error::Invalid(format!("{problem}, in the window call {}", self.call.name))
    }

    fn frame(self, frame: &Frame) -> Result<FramePlan> {
        FramePlan::new(frame, self.schema, self.order_by)
    }

    fn inputs(self) -> Inputs {
        Inputs {
            arguments: self.call.function.arguments(),
            filter: self.call.filter,
        }
    }

    /// The type of the first argument, as it is encoded.
    fn argument_type(self) -> DataType {
        let first = self.call.function.arguments().first().copied();
        first.map_or(DataType::Null, |column| {
            self.schema.field(column).data_type().clone()
        })
    }

    fn ranking(self, ranking: Ranking) -> Plan {
        let data_type = match ranking {
            Ranking::PercentRank | Ranking::CumeDist => DataType::Float64,
            _ => DataType::UInt64,
        };
        Plan {
            field: Field::new(&self.call.name, data_type, false),
            strategy: Strategy::Streaming,
            needs_peers: ranking.needs_peers(),
            heap_pages: Ranker::PAGES,
            spool_pages: 0,
            open: Arc::new(move |space| Ok(Box::new(Ranker::new(ranking, space)))),
        }
    }

    /// A plan for an evaluator that takes `pages` beside its frames.
    fn framed<E: Evaluator + 'static>(
        self,
        frame: FramePlan,
        (data_type, strategy, pages): (DataType, Strategy, usize),
        open: impl Fn(Frames, &Space) -> Result<E> + Send + Sync + 'static,
    ) -> Plan {
        let counts = matches!(self.call.function, Function::CountRows | Function::Count(_));
        Plan {
            field: Field::new(&self.call.name, data_type, !counts),
            strategy,
            needs_peers: frame.needs_peers(),
            heap_pages: pages + frame.pages(),
            spool_pages: 0,
            open: Arc::new(move |space| Ok(Box::new(open(frame.open(space), space)?))),
        }
    }

    /// `lag` and `lead`, as the nth value of a frame.
    fn neighbour(self, offset: i64, default: &Option<ArrayRef>) -> Result<Plan> {
        let ignore_nulls = self.call.ignore_nulls && offset != 0;
        let (start, end, n) = match (ignore_nulls, offset < 0) {
            (true, true) => (Bound::Unbounded, Bound::preceding(1), offset),
            (true, false) => (Bound::following(1), Bound::Unbounded, offset),
            (false, true) => (
                Bound::preceding(offset.unsigned_abs()),
                Bound::preceding(offset.unsigned_abs()),
                1,
            ),
            (false, false) => (
                Bound::following(offset as u64),
                Bound::following(offset as u64),
                1,
            ),
        };
        let exact = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        let default = match default {
            Some(value) if value.len() != 1 => {
                return Err(self.invalid("a default must be one value"));
            }
            Some(value) if value.logical_null_count() == 0 => {
                Some(cast_with_options(value, &self.argument_type(), &exact)?)
            }
            _ => None,
        };
        let column = self.call.function.arguments()[0];
        self.lookup(
            &Frame::rows(start, end),
            Pick {
                column,
                n,
                ignore_nulls,
                default,
            },
        )
    }

    fn nth_value(self, n: i64) -> Result<Plan> {
        let (column, ignore_nulls) = (self.call.function.arguments()[0], self.call.ignore_nulls);
        self.lookup(
            &self.call.frame,
            Pick {
                column,
                n,
                ignore_nulls,
                default: None,
            },
        )
    }

    fn lookup(self, frame: &Frame, pick: Pick) -> Result<Plan> {
        let data_type = self.argument_type();
        let outline = (data_type.clone(), Strategy::Lookup, Lookup::PAGES);
        let open =
            move |frames, space: &Space| Lookup::new(pick.clone(), &data_type, frames, space);
        Ok(Plan {
            spool_pages: SPOOL_PAGES,
            ..self.framed(self.frame(frame)?, outline, open)
        })
    }

    fn aggregate(self, frame: FramePlan) -> Result<Option<Plan>> {
        use Function as F;

        let encoded_type = self.argument_type();
        let input = value_type(&encoded_type);
        let (function, distinct) = (&self.call.function, self.call.distinct);
        let ignores_repeats = matches!(
            function,
            F::Min(_) | F::Max(_) | F::BoolAnd(_) | F::BoolOr(_) | F::BitAnd(_) | F::BitOr(_)
        );
        Ok(match *function {
            F::Count(_) if distinct => Codec::supports(input).then(|| self.distinct(frame, Count)),
            F::Sum(_) if distinct => self.distinct_total(frame, Total::Sum, input),
            F::Avg(_) if distinct => self.distinct_total(frame, Total::Average, input),
            _ if distinct && !ignores_repeats => None,
            F::CountRows if self.call.filter.is_none() => {
                let outline = (DataType::Int64, unstored(&frame), 0);
                Some(self.framed(frame, outline, |frames, _| Ok(FrameSize(frames))))
            }
            F::Median(_) if decimal_digits(input).is_some() => Some(match input {
                DataType::Decimal256(..) => self.percentile::<Wide>(frame, 0.5, input),
                _ => self.percentile::<i128>(frame, 0.5, input),
            }),
            F::Median(_) => self.float_percentile(frame, 0.5, input),
            F::PercentileCont { fraction, .. } if (0.0..=1.0).contains(&fraction) => {
                self.float_percentile(frame, fraction, input)
            }
            F::PercentileCont { fraction, .. } => {
                return Err(
                    self.invalid(&format!("a percentile must be from 0 to 1, not {fraction}"))
                );
            }
            F::Foreign { ref arguments, .. } if arguments.is_empty() => None,
            F::Foreign { ref aggregate, .. } => Some(self.borrowed(frame, aggregate.clone())),
            _ => fold::dispatch(function, self.schema, Folded(self, frame.clone())).or_else(|| {
                match function {
                    F::Min(_) => self.champion(frame, Rank::Least),
                    F::Max(_) => self.champion(frame, Rank::Greatest),
                    _ => None,
                }
            }),
        })
    }

    fn champion(self, frame: FramePlan, rank: Rank) -> Option<Plan> {
        let (inputs, data_type) = (self.inputs(), self.argument_type());
        let strategy = if frame.motion() == Motion::Anchored {
            unstored(&frame)
        } else {
            Strategy::Sliding
        };
        let outline = (value_type(&data_type).clone(), strategy, Champion::PAGES);
        Codec::supports(&data_type).then(|| {
            let open = move |frames, space: &Space| {
                Champion::new(rank, inputs.clone(), &data_type, frames, space)
            };
            Plan {
                spool_pages: SPOOL_PAGES,
                ..self.framed(frame, outline, open)
            }
        })
    }

    fn borrowed(self, frame: FramePlan, aggregate: Arc<dyn Aggregate>) -> Plan {
        let (inputs, schema) = (self.inputs(), self.schema.clone());
        let outline = (
            aggregate.result_type(),
            Strategy::SegmentTree,
            Borrowed::PAGES,
        );
        let open = move |frames, space: &Space| {
            Borrowed::new(aggregate.clone(), inputs.clone(), &schema, frames, space)
        };
        Plan {
            spool_pages: SPOOL_PAGES + SPOOL_PAGES * Borrowed::LEVELS / Borrowed::PAGE_DIVISOR,
            ..self.framed(frame, outline, open)
        }
    }

    fn offline<S: Solver>(
        self,
        frame: FramePlan,
        data_type: DataType,
        solver: impl Fn(&Space) -> Result<S> + Send + Sync + 'static,
    ) -> Plan {
        let inputs = self.inputs();
        let outline = (data_type, Strategy::Partitioning, Offline::<S>::PAGES);
        self.framed(frame, outline, move |frames, space| {
            Ok(Offline::new(solver(space)?, inputs.clone(), frames, space))
        })
    }

    fn distinct(self, frame: FramePlan, tally: impl Tally) -> Plan {
        self.offline(frame, tally.result_type(), move |space| {
            Distinct::new(tally.clone(), space)
        })
    }

    fn distinct_total(self, frame: FramePlan, total: Total, input: &DataType) -> Option<Plan> {
        Some(match Summation::new(total, input)? {
            Summation::Float(tally) => self.distinct(frame, tally),
            Summation::Narrow(tally) => self.distinct(frame, tally),
            Summation::Wide(tally) => self.distinct(frame, tally),
        })
    }

    fn percentile<K: Ordinal>(self, frame: FramePlan, fraction: f64, data_type: &DataType) -> Plan {
        let data_type = data_type.clone();
        self.offline(frame, data_type.clone(), move |space| {
            Ok(Percentile::<K>::new(fraction, data_type.clone(), space))
        })
    }

    fn float_percentile(self, frame: FramePlan, fraction: f64, input: &DataType) -> Option<Plan> {
        let data_type = if input.is_floating() {
            input
        } else {
            &DataType::Float64
        };
        (input.is_numeric() || input.is_null())
            .then(|| self.percentile::<i64>(frame, fraction, data_type))
    }
}

/// The strategy of an aggregate that keeps no rows.
fn unstored(frame: &FramePlan) -> Strategy {
    if frame.is_whole_partition() {
        Strategy::Constant
    } else {
        Strategy::Streaming
    }
}

struct Folded<'a>(Planner<'a>, FramePlan);

impl WithFold for Folded<'_> {
    type Output = Plan;

    fn with<F: Fold>(self, fold: F) -> Plan {
        let Self(planner, frame) = self;
        let (inputs, data_type) = (planner.inputs(), fold.result_type());
        if planner.folding == Folding::Incremental && frame.motion() != Motion::Anchored {
            let open = move |frames, space: &Space| {
                Ok(Sliding::new(fold.clone(), inputs.clone(), frames, space))
            };
            return planner.framed(
                frame,
                (data_type, Strategy::Sliding, Sliding::<F>::PAGES),
                open,
            );
        }
        let outline = (data_type, unstored(&frame), Running::<F>::PAGES);
        let running =
            move |frames, space: &Space| Running::new(fold.clone(), inputs.clone(), frames, space);
        match planner.folding {
            Folding::Incremental => planner.framed(frame, outline, move |frames, space| {
                Ok(running(frames, space))
            }),
            Folding::Afresh => planner.framed(frame, outline, move |frames, space| {
                Ok(Refolding(running(frames, space)))
            }),
        }
    }
}
