//! Chooses the fold of a function from the types of its arguments.

use arrow::datatypes::{DataType, Schema};

use super::bits::{AND, Bits, OR, XOR};
use super::count::Count;
use super::exact::{ExactSum, NarrowSum, WideSum};
use super::extreme::Extreme;
use super::float::FloatSum;
use super::interval::IntervalSum;
use super::moments::{CoMoments, Moments, Pairing, Spread};
use super::monoid::{Fold, Rank, Total};
use crate::function::Function;
use crate::ordinal::{Wide, Width, value_type};

/// Code that is generic over the fold, for [`dispatch`] to call.
pub(crate) trait WithFold {
    type Output;

    fn with<F: Fold>(self, fold: F) -> Self::Output;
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
