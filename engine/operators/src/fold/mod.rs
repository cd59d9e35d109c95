//! Aggregates with a small fixed state. Each is one [`Fold`], which the window and the
//! aggregation share.
//!
//! Nothing is ever subtracted from a state: that would be wrong for ever after a NaN, or after one
//! huge value.

mod bits;
mod count;
mod exact;
mod extreme;
mod float;
mod interval;
mod moments;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Schema};
use bytemuck::Pod;

use self::bits::{AND, Bits, OR, XOR};
pub(crate) use self::count::Count;
pub(crate) use self::exact::{ExactSum, NarrowSum, WideSum};
use self::extreme::Extreme;
pub(crate) use self::float::FloatSum;
use self::interval::IntervalSum;
use self::moments::{CoMoments, Moments, Pairing, Spread};
use crate::Result;
use crate::function::Function;
use crate::ordinal::{Wide, Width, value_type};

/// An associative way to reduce rows to a state.
pub(crate) trait Fold: Clone + Send + Sync + 'static {
    /// What is stored of each row.
    type Leaf: Pod + Send + Sync;
    type State: Pod + Send + Sync;

    /// The leaf of a row that is NULL or filtered out. It lifts to `EMPTY`.
    const ABSENT: Self::Leaf;
    const EMPTY: Self::State;

    fn result_type(&self) -> DataType;

    /// One leaf for each of `rows` rows. Those of NULLs are arbitrary.
    fn load(&self, arguments: &[ArrayRef], rows: usize) -> Result<Vec<Self::Leaf>>;

    fn lift(leaf: Self::Leaf) -> Self::State;

    fn combine(earlier: Self::State, later: Self::State) -> Self::State;

    /// One result for each state.
    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef>;

    /// The leaves of `rows` rows, of which only those in `present` count.
    fn leaves(
        &self,
        arguments: &[ArrayRef],
        rows: usize,
        present: Option<&NullBuffer>,
    ) -> Result<Vec<Self::Leaf>> {
        let mut leaves = self.load(arguments, rows)?;
        if let Some(present) = present {
            (!present.inner())
                .set_indices()
                .for_each(|row| leaves[row] = Self::ABSENT);
        }
        Ok(leaves)
    }

    #[inline]
    fn extend(state: Self::State, leaves: &[Self::Leaf]) -> Self::State {
        leaves
            .iter()
            .fold(state, |state, &leaf| Self::combine(state, Self::lift(leaf)))
    }
}

/// Code that is generic over the fold, for [`dispatch`] to call.
pub(crate) trait WithFold {
    type Output;

    fn with<F: Fold>(self, fold: F) -> Self::Output;
}

/// Whether a sum is divided by its count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Total {
    Sum,
    Average,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rank {
    Least,
    Greatest,
}

/// Calls `user` with the fold of a function, if it has one for the types of its arguments.
pub(crate) fn dispatch<W: WithFold>(
    function: &Function,
    schema: &Schema,
    user: W,
) -> Option<W::Output> {
    use Function as F;

    let types: Vec<_> = function
        .arguments()
        .iter()
        .map(|&column| value_type(schema.field(column).data_type()))
        .collect();
    let input = types.first().copied().unwrap_or(&DataType::Null);
    let numeric = types
        .iter()
        .all(|input| input.is_numeric() || input.is_null());
    let boolean = matches!(input, DataType::Boolean | DataType::Null);
    Some(match function {
        F::CountRows | F::Count(_) => user.with(Count),
        F::Sum(_) => return total(Total::Sum, input, user),
        F::Avg(_) => return total(Total::Average, input, user),
        F::Min(_) => return extreme(Rank::Least, input, user),
        F::Max(_) => return extreme(Rank::Greatest, input, user),
        F::BoolAnd(_) if boolean => return extreme(Rank::Least, &DataType::Boolean, user),
        F::BoolOr(_) if boolean => return extreme(Rank::Greatest, &DataType::Boolean, user),
        F::VarSamp(_) if numeric => user.with(Moments(Spread::SampleVariance)),
        F::VarPop(_) if numeric => user.with(Moments(Spread::Variance)),
        F::StddevSamp(_) if numeric => user.with(Moments(Spread::SampleDeviation)),
        F::StddevPop(_) if numeric => user.with(Moments(Spread::Deviation)),
        F::CovarSamp(..) if numeric => user.with(CoMoments(Pairing::SampleCovariance)),
        F::CovarPop(..) if numeric => user.with(CoMoments(Pairing::Covariance)),
        F::Corr(..) if numeric => user.with(CoMoments(Pairing::Correlation)),
        F::BitAnd(_) if input.is_integer() => user.with(Bits::<AND>(input.clone())),
        F::BitOr(_) if input.is_integer() => user.with(Bits::<OR>(input.clone())),
        F::BitXor(_) if input.is_integer() => user.with(Bits::<XOR>(input.clone())),
        _ => return None,
    })
}

/// The fold of a sum or an average.
pub(crate) enum Summation {
    Float(FloatSum),
    Narrow(NarrowSum),
    Wide(WideSum),
}

impl Summation {
    pub fn new(total: Total, input: &DataType) -> Option<Self> {
        let inexact = input.is_floating()
            || input.is_null()
            || (input.is_integer() && total == Total::Average);
        match input {
            _ if inexact => Some(Self::Float(FloatSum(total))),
            DataType::Decimal256(..) => ExactSum::new(total, input).map(Self::Wide),
            _ => ExactSum::new(total, input).map(Self::Narrow),
        }
    }
}

fn total<W: WithFold>(total: Total, input: &DataType, user: W) -> Option<W::Output> {
    if let (Total::Sum, DataType::Interval(unit)) = (total, input) {
        return Some(user.with(IntervalSum(*unit)));
    }
    Some(match Summation::new(total, input)? {
        Summation::Float(fold) => user.with(fold),
        Summation::Narrow(fold) => user.with(fold),
        Summation::Wide(fold) => user.with(fold),
    })
}

fn extreme<W: WithFold>(rank: Rank, input: &DataType, user: W) -> Option<W::Output> {
    Some(match Width::of(input)? {
        Width::Bits64 => user.with(Extreme::<i64>::new(rank, input)),
        Width::Bits128 => user.with(Extreme::<i128>::new(rank, input)),
        Width::Bits256 => user.with(Extreme::<Wide>::new(rank, input)),
    })
}
