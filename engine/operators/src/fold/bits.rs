//! `bit_and`, `bit_or` and `bit_xor`.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::monoid::Fold;
use crate::Result;
use crate::ordinal::{self, validity};

pub(super) const AND: u8 = 0;
pub(super) const OR: u8 = 1;
pub(super) const XOR: u8 = 2;

#[derive(Clone)]
pub(super) struct Bits<const OPERATION: u8>(pub DataType);

impl<const OPERATION: u8> Fold for Bits<OPERATION> {
    /// The bits, and 1 if any row gave them.
    type Leaf = [i64; 2];
    type State = [i64; 2];

    const ABSENT: [i64; 2] = Self::EMPTY;
    const EMPTY: [i64; 2] = [if OPERATION == AND { -1 } else { 0 }, 0];

    fn result_type(&self) -> DataType {
        self.0.clone()
    }

    fn load(&self, arguments: &[ArrayRef], _rows: usize) -> Result<Vec<[i64; 2]>> {
        let values = ordinal::load::<i128>(&arguments[0])?;
        Ok(values.into_iter().map(|value| [value as i64, 1]).collect())
    }

    #[inline]
    fn lift(leaf: [i64; 2]) -> [i64; 2] {
        leaf
    }

    #[inline]
    fn combine(earlier: [i64; 2], later: [i64; 2]) -> [i64; 2] {
        let bits = match OPERATION {
            AND => earlier[0] & later[0],
            OR => earlier[0] | later[0],
            _ => earlier[0] ^ later[0],
        };
        [bits, earlier[1] | later[1]]
    }

    fn finish(&self, states: &[[i64; 2]]) -> Result<ArrayRef> {
        let nulls = validity(states, |[_, seen]| *seen != 0);
        ordinal::store(states.iter().map(|[bits, _]| *bits), nulls, &self.0)
    }
}
