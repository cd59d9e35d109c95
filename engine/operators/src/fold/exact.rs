//! `sum` and `avg` of integers, decimals and durations.
//!
//! A state has 64 bits more than a value, so no part of a sum overflows: only a result can.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, i256};
use bytemuck::Pod;

use super::monoid::{Fold, Total};
use crate::ordinal::{self, Ordinal, Wide, decimal_digits, validity};
use crate::{Error, Result};

pub(crate) type NarrowSum = ExactSum<i128, 4>;
pub(crate) type WideSum = ExactSum<Wide, 6>;

/// Its state is `N` words: the sum in two's complement, least word first, and last the count.
#[derive(Clone)]
pub(crate) struct ExactSum<K, const N: usize> {
    total: Total,
    result_type: DataType,
    least: K,
    greatest: K,
    /// Ten to the number of decimal places that an average gains.
    rescale: u64,
}

pub(super) fn overflow(result_type: &DataType) -> Error {
    Error::Overflow(format!(
        "a sum or average overflows {result_type}: cast its argument to a wider type"
    ))
}

impl<K: Ordinal, const N: usize> ExactSum<K, N> {
    pub fn new(total: Total, input: &DataType) -> Option<Self> {
        let decimal = |make: fn(u8, i8) -> DataType, precision: u8, scale: i8, most: u8| match total
        {
            Total::Sum => make(most.min(precision.saturating_add(10)), scale),
            Total::Average => make(
                most.min(precision.saturating_add(4)),
                (most as i8).min(scale.saturating_add(4)),
            ),
        };
        let result_type = match *input {
            DataType::Decimal32(precision, scale) => {
                decimal(DataType::Decimal32, precision, scale, 9)
            }
            DataType::Decimal64(precision, scale) => {
                decimal(DataType::Decimal64, precision, scale, 18)
            }
            DataType::Decimal128(precision, scale) => {
                decimal(DataType::Decimal128, precision, scale, 38)
            }
            DataType::Decimal256(precision, scale) => {
                decimal(DataType::Decimal256, precision, scale, 76)
            }
            DataType::Duration(_) => input.clone(),
            _ if input.is_signed_integer() => DataType::Int64,
            _ if input.is_unsigned_integer() => DataType::UInt64,
            _ => return None,
        };
        let scale = |data_type| decimal_digits(data_type).map_or(0, |(_, scale)| scale);
        let (least, greatest) = match decimal_digits(&result_type) {
            Some((precision, _)) => {
                let greatest = i256::from(10).wrapping_pow(precision.into()) - i256::ONE;
                (-greatest, greatest)
            }
            None if input.is_unsigned_integer() => (i256::ZERO, i256::from_i128(u64::MAX.into())),
            None => (i64::MIN.into(), i64::MAX.into()),
        };
        Some(Self {
            total,
            rescale: 10_u64.pow(u32::try_from(scale(&result_type) - scale(input)).ok()?),
            result_type,
            least: K::narrow(least),
            greatest: K::narrow(greatest),
        })
    }

    /// The state that, combined with another, takes `state`'s rows out of it.
    pub fn inverse(state: [u64; N]) -> [u64; N] {
        let mut inverse = state;
        let mut carry = true;
        for word in &mut inverse[..N - 1] {
            (*word, carry) = (!*word).carrying_add(0, carry);
        }
        inverse[N - 1] = state[N - 1].wrapping_neg();
        inverse
    }

    /// The sum, if it fits a `K`.
    #[inline]
    fn sum(state: &[u64; N]) -> Option<K> {
        let pair = |index: usize| u128::from(state[index]) | u128::from(state[index + 1]) << 64;
        let high = if N > 4 { pair(2) as i128 } else { 0 };
        let fits = state[N - 2] == (state[N - 3] as i64 >> 63) as u64;
        fits.then(|| K::narrow(i256::from_parts(pair(0), high)))
    }

    /// Rounds halves away from zero.
    fn average(&self, state: &[u64; N]) -> Option<K> {
        let count = u128::from(state[N - 1].max(1));
        let negative = (state[N - 2] as i64) < 0;
        let mut words = if negative {
            Self::inverse(*state)
        } else {
            *state
        };
        let mut remainder = 0;
        for word in words[..N - 1]
            .iter_mut()
            .rev()
            .skip_while(|word| **word == 0)
        {
            let dividend = remainder << 64 | u128::from(*word);
            (*word, remainder) = ((dividend / count) as u64, dividend % count);
        }
        let places = (remainder * u128::from(self.rescale) + count / 2) / count;
        let magnitude = Self::sum(&words)?
            .widen()
            .checked_mul(i256::from_i128(self.rescale.into()))?;
        let magnitude = magnitude.checked_add(i256::from_parts(places, 0))?;
        let average = if negative { -magnitude } else { magnitude };
        (average == K::narrow(average).widen()).then(|| K::narrow(average))
    }
}

impl<K: Ordinal, const N: usize> Fold for ExactSum<K, N>
where
    [u64; N]: Pod,
{
    type Leaf = K;
    type State = [u64; N];

    const ABSENT: K = K::MIN;
    const EMPTY: [u64; N] = [0; N];

    fn result_type(&self) -> DataType {
        self.result_type.clone()
    }

    fn load(&self, arguments: &[ArrayRef], _rows: usize) -> Result<Vec<K>> {
        ordinal::load(&arguments[0])
    }

    #[inline]
    fn lift(leaf: K) -> [u64; N] {
        if leaf == K::MIN {
            return Self::EMPTY;
        }
        let (low, high) = leaf.widen().to_parts();
        let words = [
            low as u64,
            (low >> 64) as u64,
            high as u64,
            (high >> 64) as u64,
            (high >> 127) as u64,
        ];
        std::array::from_fn(|index| if index < N - 1 { words[index] } else { 1 })
    }

    #[inline]
    fn combine(mut sum: [u64; N], later: [u64; N]) -> [u64; N] {
        let mut carry = false;
        for index in 0..N - 1 {
            (sum[index], carry) = sum[index].carrying_add(later[index], carry);
        }
        sum[N - 1] = sum[N - 1].wrapping_add(later[N - 1]);
        sum
    }

    fn finish(&self, states: &[[u64; N]]) -> Result<ArrayRef> {
        let mut all_fit = true;
        let mut checked = |result: Option<K>| {
            all_fit &= result.is_some_and(|result| self.least <= result && result <= self.greatest);
            result.unwrap_or(K::MIN)
        };
        let nulls = validity(states, |state| state[N - 1] > 0);
        let (states, result_type) = (states.iter(), &self.result_type);
        let results = match self.total {
            Total::Sum => ordinal::store(
                states.map(|state| checked(Self::sum(state))),
                nulls,
                result_type,
            ),
            Total::Average => ordinal::store(
                states.map(|state| checked(self.average(state))),
                nulls,
                result_type,
            ),
        };
        if all_fit {
            results
        } else {
            Err(overflow(result_type))
        }
    }
}
