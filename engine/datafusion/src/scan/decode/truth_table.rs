//! Evaluates a predicate once for each value of a dictionary, in place of once for each row.

use std::sync::Arc;

use datafusion::arrow::array::{Array, UInt32Array, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::error::Result;

use super::column::ColumnReader;
use super::dictionary::Dictionary;
use super::flat::Values;
use crate::scan::predicate::Predicate;

/// How many of the dictionary's values are decoded at once.
const STEP: usize = 4096;

pub(super) struct TruthTable {
    passes: Vec<bool>,
    null_passes: bool,
}

impl TruthTable {
    /// An error may come from a value that no selected row has, so it is no error of the query.
    pub fn new(
        predicate: &Predicate,
        column: &ColumnReader,
        dictionary: &Arc<Dictionary>,
    ) -> Result<Self> {
        let mut passes = Vec::with_capacity(dictionary.len() + 1);
        while passes.len() < dictionary.len() {
            let indexes = passes.len() as u32..dictionary.len().min(passes.len() + STEP) as u32;
            let values = column.materialize(&Values {
                array: Arc::new(UInt32Array::from_iter_values(indexes)),
                dictionary: Some(Arc::clone(dictionary)),
            })?;
            passes.extend(&predicate.evaluate(values.len(), vec![values])?);
        }
        // A NULL has the index 0, even in an empty dictionary.
        passes.push(false);
        let field = column.field();
        let null = vec![new_null_array(field.data_type(), 1)];
        Ok(Self {
            passes,
            null_passes: field.is_nullable() && predicate.evaluate(1, null)?.value(0),
        })
    }

    /// Which rows pass.
    pub fn look_up(&self, indexes: &UInt32Array) -> BooleanBuffer {
        let (groups, rest) = indexes.values().as_chunks::<8>();
        let mut bytes = Vec::with_capacity(groups.len() + 1);
        bytes.extend(groups.iter().map(|group| pack(&self.passes, group)));
        bytes.push(pack(&self.passes, rest));
        let passed = BooleanBuffer::new(bytes.into(), 0, indexes.len());
        match indexes.nulls() {
            Some(nulls) if self.null_passes => &passed | &!nulls.inner(),
            Some(nulls) => &passed & nulls.inner(),
            None => passed,
        }
    }
}

/// One bit for each of up to eight indexes.
#[inline(always)]
fn pack(passes: &[bool], indexes: &[u32]) -> u8 {
    let bits = indexes.iter().map(|&at| u8::from(passes[at as usize]));
    bits.rfold(0, |byte, bit| 2 * byte + bit)
}
