//! What every way of evaluating a call has in common.

use std::fmt;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;

use super::chunk::Chunk;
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
    /// From a segment tree of the aggregate's states.
    SegmentTree,
    /// For many frames at once, by splitting their values into parts that fit in memory.
    Partitioning,
    /// For many frames at once, by sorting their values and searching among the ranks.
    Sorting,
    /// By collecting the values of each frame, as a list needs.
    Collecting,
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
            Self::Sorting => "sorting",
            Self::Collecting => "collecting",
        })
    }
}

/// Takes rows as they arrive, and gives one call's results in row order.
pub(super) trait Evaluator: Send {
    fn append(&mut self, chunk: &Chunk) -> Result<()>;

    /// The results of the next rows, about a step of them, or `None` if they need more input.
    fn evaluate(&mut self) -> Result<Option<ArrayRef>>;

    /// How many frames were so far computed with the help of a segment tree.
    fn tree_frames(&self) -> u64 {
        0
    }
}

/// The columns that a call reads.
#[derive(Clone, Debug)]
pub(super) struct Inputs {
    pub arguments: Vec<usize>,
    /// A row counts only if none of these columns is NULL.
    pub required: Vec<usize>,
    pub filter: Option<usize>,
}

impl Inputs {
    /// The rows of `chunk` that count. `None` means all.
    pub fn present(&self, chunk: &Chunk) -> Result<Option<NullBuffer>> {
        chunk.present(&self.required, self.filter)
    }
}
