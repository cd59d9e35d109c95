//! The ways to evaluate a call. Each takes rows as they arrive and gives results in row order, as
//! soon as no later row can change them.

mod borrowed;
mod champion;
mod contenders;
mod lookup;
mod ranking;
mod running;
mod sliding;
mod tree;

use std::fmt;

use arrow::array::ArrayRef;

pub(super) use self::borrowed::Borrowed;
pub(super) use self::champion::Champion;
pub(super) use self::lookup::{Lookup, Pick};
pub(super) use self::ranking::{FrameSize, Ranker, Ranking};
pub(super) use self::running::{Refolding, Running};
pub(super) use self::sliding::Sliding;
use super::arrival::Arrival;
use crate::Result;

/// How a call is evaluated. The window chooses; this is for explaining a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// From the row's position, or from one running state.
    Streaming,
    /// One value for each partition.
    Constant,
    /// By reading one other row.
    Lookup,
    /// In constant time a row as the frame slides, with a segment tree for the middle of a wide one.
    Sliding,
    /// From a segment tree of a foreign aggregate's states.
    SegmentTree,
    /// For many frames at once, by splitting their values into parts that fit in memory.
    Partitioning,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Streaming => "streaming",
            Self::Constant => "constant",
            Self::Lookup => "lookup",
            Self::Sliding => "sliding",
            Self::SegmentTree => "segment tree",
            Self::Partitioning => "partitioning",
        })
    }
}

pub(super) trait Evaluator: Send {
    fn append(&mut self, arrival: &Arrival) -> Result<()>;

    /// The results of the next rows, about a step of them, or `None` if they need more input.
    fn evaluate(&mut self) -> Result<Option<ArrayRef>>;

    /// How many frames were so far computed with the help of a segment tree.
    fn tree_frames(&self) -> u64 {
        0
    }
}

/// The columns that an aggregate reads.
#[derive(Clone, Debug)]
pub(super) struct Inputs {
    pub arguments: Vec<usize>,
    pub filter: Option<usize>,
}
