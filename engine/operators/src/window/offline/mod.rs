//! Offline algorithms, for calls that have no small sliding state.
//!
//! Frames are collected into a [`batch`] and answered together by a [`Solver`], in passes that read
//! and write in order. So a frame that has spilled costs bandwidth, and not a seek for each row.
//!
//! | solver | computes | by |
//! | --- | --- | --- |
//! | [`distinct`] | `count`, `sum` and `avg` with `DISTINCT` | a hashed [`multiset`] |
//! | [`percentile`] | percentiles of sliding frames | [`select`] |
//! | [`range_fold`] | aggregates of frames with offsets from columns | a [`segment_tree`] |
//! | [`distinct_fold`] | other aggregates with `DISTINCT` | [`ranks`] and [`rank_totals`] |
//! | [`nth`] | whatever picks a value by its place in some order | [`ranks`], [`wavelet`] and [`gather`] |

mod batch;
mod distinct;
mod distinct_fold;
mod driver;
mod gather;
mod multiset;
mod nth;
mod percentile;
mod range_fold;
mod rank_totals;
mod ranks;
mod scratch;
mod segment_tree;
mod select;
mod superaccumulator;
mod wavelet;

pub(super) use self::distinct::{Distinct, InvertibleFold};
pub(super) use self::distinct_fold::{DistinctCount, DistinctFold};
pub(super) use self::driver::{Offline, RowOffset, Solver};
pub(super) use self::nth::{Nth, NthCall, Place};
pub(super) use self::percentile::SlidingPercentile;
pub(super) use self::range_fold::RangeFold;
pub(super) use self::scratch::SCRATCH_PAGES;
