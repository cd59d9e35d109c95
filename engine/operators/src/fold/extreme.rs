//! `min` and `max` of fixed-width values, and so `bool_and` and `bool_or`.

use std::marker::PhantomData;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::monoid::{Fold, Rank};
use crate::Result;
use crate::ordinal::{self, Ordinal, validity};

/// The greatest ordinal. The least is the greatest of the negated ones.
#[derive(Clone)]
pub(super) struct Extreme<K> {
    rank: Rank,
    data_type: DataType,
    ordinal: PhantomData<K>,
}

impl<K: Ordinal> Extreme<K> {
    pub fn new(rank: Rank, data_type: &DataType) -> Self {
        Self {
            rank,
            data_type: data_type.clone(),
            ordinal: PhantomData,
        }
    }
}

impl<K: Ordinal> Fold for Extreme<K> {
    type Leaf = K;
    type State = K;

    const ABSENT: K = K::MIN;
    const EMPTY: K = K::MIN;

    fn result_type(&self) -> DataType {
        self.data_type.clone()
    }

    fn load(&self, arguments: &[ArrayRef], _rows: usize) -> Result<Vec<K>> {
        let mut leaves = ordinal::load::<K>(&arguments[0])?;
        if self.rank == Rank::Least {
            leaves.iter_mut().for_each(|leaf| *leaf = leaf.negated());
        }
        Ok(leaves)
    }

    #[inline]
    fn lift(leaf: K) -> K {
        leaf
    }

    #[inline]
    fn combine(earlier: K, later: K) -> K {
        earlier.max(later)
    }

    fn finish(&self, states: &[K]) -> Result<ArrayRef> {
        let nulls = validity(states, |&state| state != K::MIN);
        let states = states.iter().copied();
        match self.rank {
            Rank::Least => ordinal::store(states.map(K::negated), nulls, &self.data_type),
            Rank::Greatest => ordinal::store(states, nulls, &self.data_type),
        }
    }
}
