//! `sum` and `avg` in floating point, and the leaf that every floating-point fold stores.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array};
use arrow::datatypes::DataType;
use bytemuck::{Pod, Zeroable};

use super::monoid::{Fold, Total};
use crate::Result;
use crate::ordinal::{floats, validity};

/// A float or nothing, in eight bytes: one NaN stands for nothing, and another for every real NaN.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct MaybeFloat(u64);

impl MaybeFloat {
    pub(super) const NONE: Self = Self(u64::MAX);

    pub(super) fn load(array: &dyn Array) -> Result<Vec<Self>> {
        let leaf = |&value: &f64| Self(if value.is_nan() { f64::NAN } else { value }.to_bits());
        Ok(floats(array)?.values().iter().map(leaf).collect())
    }

    #[inline]
    pub(super) fn get(self) -> Option<f64> {
        (self.0 != Self::NONE.0).then_some(f64::from_bits(self.0))
    }
}

/// One float for each state, or NULL where `is_valid` is false.
#[inline]
pub(super) fn results<S>(
    states: &[S],
    is_valid: impl Fn(&S) -> bool,
    result: impl Fn(&S) -> f64,
) -> ArrayRef {
    let values: Vec<f64> = states.iter().map(result).collect();
    Arc::new(Float64Array::new(values.into(), validity(states, is_valid)))
}

#[derive(Clone)]
pub(crate) struct FloatSum(pub Total);

impl Fold for FloatSum {
    type Leaf = MaybeFloat;
    /// The sum and the count.
    type State = [f64; 2];

    const ABSENT: MaybeFloat = MaybeFloat::NONE;
    const EMPTY: [f64; 2] = [-0.0, 0.0];

    fn result_type(&self) -> DataType {
        DataType::Float64
    }

    fn load(&self, arguments: &[ArrayRef], _rows: usize) -> Result<Vec<MaybeFloat>> {
        MaybeFloat::load(&arguments[0])
    }

    #[inline]
    fn lift(leaf: MaybeFloat) -> [f64; 2] {
        leaf.get().map_or(Self::EMPTY, |value| [value, 1.0])
    }

    #[inline]
    fn combine(earlier: [f64; 2], later: [f64; 2]) -> [f64; 2] {
        [earlier[0] + later[0], earlier[1] + later[1]]
    }

    fn finish(&self, states: &[[f64; 2]]) -> Result<ArrayRef> {
        let is_valid = |[_, count]: &[f64; 2]| *count > 0.0;
        Ok(match self.0 {
            Total::Sum => results(states, is_valid, |[sum, _]| *sum),
            Total::Average => results(states, is_valid, |[sum, count]| sum / count),
        })
    }
}
