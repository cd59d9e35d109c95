//! `count`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;

use super::monoid::Fold;
use crate::Result;

#[derive(Clone)]
pub(crate) struct Count;

impl Fold for Count {
    type Leaf = u8;
    type State = i64;

    const ABSENT: u8 = 0;
    const EMPTY: i64 = 0;

    fn result_type(&self) -> DataType {
        DataType::Int64
    }

    fn load(&self, _arguments: &[ArrayRef], rows: usize) -> Result<Vec<u8>> {
        Ok(vec![1; rows])
    }

    #[inline]
    fn lift(leaf: u8) -> i64 {
        leaf.into()
    }

    #[inline]
    fn combine(earlier: i64, later: i64) -> i64 {
        earlier + later
    }

    fn finish(&self, states: &[i64]) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(states.to_vec())))
    }
}
