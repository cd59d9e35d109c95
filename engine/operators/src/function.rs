//! The functions that windows and aggregations compute.

use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::foreign::Aggregate;

/// A window function or an aggregate. Each `usize` is the index of an input column.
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
    /// The first value, in order, that has at least this fraction of the values at or before it.
    PercentileDisc {
        /// The column to read, of any orderable type.
        column: usize,
        /// From 0, the least value, to 1, the greatest.
        fraction: f64,
    },
    /// The most frequent value. Of several, the least.
    Mode(usize),
    /// The first column's value in the row where the second is least. Rows where either is NULL do
    /// not count.
    MinBy(usize, usize),
    /// The first column's value in the row where the second is greatest. Rows where either is NULL
    /// do not count.
    MaxBy(usize, usize),
    /// A list of the values, NULLs included.
    ArrayAgg(usize),
    /// The strings that are not NULL, joined. `LargeUtf8`.
    StringAgg {
        /// The column to read.
        column: usize,
        /// What goes between two strings.
        delimiter: String,
    },
    /// An aggregate of the caller's.
    Foreign {
        /// Its implementation.
        aggregate: Arc<dyn Aggregate>,
        /// The columns that it takes, at least one.
        arguments: Vec<usize>,
    },
}

impl Function {
    /// The columns that it reads.
    pub(crate) fn arguments(&self) -> Vec<usize> {
        use Function::*;
        match *self {
            RowNumber | Rank | DenseRank | PercentRank | CumeDist | Ntile(_) | CountRows => vec![],
            Lag { column, .. }
            | Lead { column, .. }
            | NthValue { column, .. }
            | PercentileCont { column, .. }
            | PercentileDisc { column, .. }
            | StringAgg { column, .. } => vec![column],
            FirstValue(x) | LastValue(x) | Count(x) | Sum(x) | Avg(x) | Min(x) | Max(x)
            | VarSamp(x) | VarPop(x) | StddevSamp(x) | StddevPop(x) | BoolAnd(x) | BoolOr(x)
            | BitAnd(x) | BitOr(x) | BitXor(x) | Median(x) | Mode(x) | ArrayAgg(x) => vec![x],
            CovarSamp(x, y) | CovarPop(x, y) | Corr(x, y) | MinBy(x, y) | MaxBy(x, y) => vec![x, y],
            Foreign { ref arguments, .. } => arguments.clone(),
        }
    }
}
