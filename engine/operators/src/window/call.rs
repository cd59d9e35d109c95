//! Window function calls as the caller states them.

use std::sync::Arc;

use arrow::array::ArrayRef;

use super::{Aggregate, Frame};

/// A window function. Each `usize` is the index of an input column.
///
/// Result types are DataFusion's. Arguments are widened as needed, so `Sum` takes any integer and
/// `StddevSamp` any number. A dictionary counts as its values' type in aggregates.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Function {
    /// The row's position in its partition, from 1. `UInt64`.
    RowNumber,
    /// The position of the row's first peer. `UInt64`.
    Rank,
    /// The position of the row's peer group. `UInt64`.
    DenseRank,
    /// (rank − 1) / (rows − 1). `Float64`.
    PercentRank,
    /// The share of rows up to the row's last peer. `Float64`.
    CumeDist,
    /// The row's bucket among this many, from 1. `UInt64`.
    Ntile(u64),
    /// The value some rows earlier.
    Lag {
        /// The column to read.
        column: usize,
        /// How many rows earlier; later if negative.
        offset: i64,
        /// One value, for rows that have no such row. `None` is NULL.
        default: Option<ArrayRef>,
    },
    /// The value some rows later.
    Lead {
        /// The column to read.
        column: usize,
        /// How many rows later; earlier if negative.
        offset: i64,
        /// One value, for rows that have no such row. `None` is NULL.
        default: Option<ArrayRef>,
    },
    /// The frame's first value.
    FirstValue(usize),
    /// The frame's last value.
    LastValue(usize),
    /// The frame's `n`th value.
    NthValue {
        /// The column to read.
        column: usize,
        /// From 1 at the frame's start, or from −1 at its end.
        n: i64,
    },
    /// `count(*)`. `Int64`.
    CountRows,
    /// The values that are not NULL. `Int64`.
    Count(usize),
    /// `Int64`, `UInt64`, `Float64`, a decimal with ten more digits, a duration or an interval.
    Sum(usize),
    /// `Float64`, a decimal with four more places, or a duration.
    Avg(usize),
    /// The least value, of any orderable type.
    Min(usize),
    /// The greatest value, of any orderable type.
    Max(usize),
    /// Sample variance. `Float64`.
    VarSamp(usize),
    /// Population variance. `Float64`.
    VarPop(usize),
    /// Sample standard deviation. `Float64`.
    StddevSamp(usize),
    /// Population standard deviation. `Float64`.
    StddevPop(usize),
    /// Sample covariance. `Float64`.
    CovarSamp(usize, usize),
    /// Population covariance. `Float64`.
    CovarPop(usize, usize),
    /// Pearson's correlation. `Float64`.
    Corr(usize, usize),
    /// Whether every boolean is true.
    BoolAnd(usize),
    /// Whether any boolean is true.
    BoolOr(usize),
    /// Bitwise and of integers, in their type.
    BitAnd(usize),
    /// Bitwise or of integers, in their type.
    BitOr(usize),
    /// Bitwise exclusive or of integers, in their type.
    BitXor(usize),
    /// The exact median. Floats and decimals keep their type; integers give `Float64`.
    Median(usize),
    /// The exact percentile, interpolated. Floats keep their type; other numbers give `Float64`.
    PercentileCont {
        /// The column to read.
        column: usize,
        /// From 0, the least value, to 1, the greatest.
        fraction: f64,
    },
    /// An aggregate of the caller's.
    Foreign {
        /// Its implementation.
        aggregate: Arc<dyn Aggregate>,
        /// The columns that it takes, at least one.
        arguments: Vec<usize>,
    },
}

/// One function over one frame, which makes one output column.
#[derive(Clone, Debug)]
pub struct Call {
    pub(super) name: String,
    pub(super) function: Function,
    pub(super) frame: Frame,
    pub(super) filter: Option<usize>,
    pub(super) distinct: bool,
    pub(super) ignore_nulls: bool,
}

impl Call {
    /// A call over SQL's default frame, whose output column is `name`.
    pub fn new(name: impl Into<String>, function: Function) -> Self {
        Self {
            name: name.into(),
            function,
            frame: Frame::default(),
            filter: None,
            distinct: false,
            ignore_nulls: false,
        }
    }

    /// Sets the frame. Ranking functions, `Lag` and `Lead` take no notice of it.
    pub fn with_frame(mut self, frame: Frame) -> Self {
        self.frame = frame;
        self
    }

    /// `FILTER`: an aggregate sees only the rows where this boolean column is true.
    pub fn with_filter(mut self, column: usize) -> Self {
        self.filter = Some(column);
        self
    }

    /// `DISTINCT`: an aggregate sees each value of a frame once.
    ///
    /// It applies to `Count`, `Sum` and `Avg`, and to the aggregates that repeats do not affect.
    pub fn distinct(mut self) -> Self {
        self.distinct = true;
        self
    }

    /// `IGNORE NULLS`: `Lag`, `Lead` and the frame's values count only rows that have a value.
    pub fn ignore_nulls(mut self) -> Self {
        self.ignore_nulls = true;
        self
    }
}

impl Function {
    /// The columns that it reads.
    pub(super) fn arguments(&self) -> Vec<usize> {
        use Function::*;
        match *self {
            RowNumber | Rank | DenseRank | PercentRank | CumeDist | Ntile(_) | CountRows => vec![],
            Lag { column, .. }
            | Lead { column, .. }
            | NthValue { column, .. }
            | PercentileCont { column, .. } => vec![column],
            FirstValue(x) | LastValue(x) | Count(x) | Sum(x) | Avg(x) | Min(x) | Max(x)
            | VarSamp(x) | VarPop(x) | StddevSamp(x) | StddevPop(x) | BoolAnd(x) | BoolOr(x)
            | BitAnd(x) | BitOr(x) | BitXor(x) | Median(x) => vec![x],
            CovarSamp(x, y) | CovarPop(x, y) | Corr(x, y) => vec![x, y],
            Foreign { ref arguments, .. } => arguments.clone(),
        }
    }
}
