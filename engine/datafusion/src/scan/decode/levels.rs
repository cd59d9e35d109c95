//! The definition levels of a flat column, which tell the rows that have a value from the NULLs.
//!
//! A page stores only the values. A row's value is therefore found by its rank: the number of rows
//! before it that have one.

use bytes::Bytes;
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use parquet::errors::Result;

use super::rle::RleDecoder;
use super::selection::{Selection, set_indexes};

pub(super) struct Levels {
    bits: RleDecoder,
    /// The rank of the row at which `bits` stands.
    rank: usize,
}

impl Levels {
    /// `None` if the first run shows that all the page's `rows` have a value.
    pub fn new(data: Bytes, rows: usize) -> Result<Option<Self>> {
        let mut bits = RleDecoder::new(data, 1)?;
        let has_nulls = rows > 0 && !matches!(bits.peek()?, (1, run) if run >= rows);
        Ok(has_nulls.then_some(Self { bits, rank: 0 }))
    }

    /// The positions of the values of `rows`, and which of the rows have none. A later call may
    /// start at any of these rows.
    pub fn locate(&mut self, rows: &Selection) -> Result<(Selection, Option<NullBuffer>)> {
        let span = rows.span();
        self.rank += self.bits.count_ones_to(span.start)?;
        let present = self.bits.clone().read_bits_to(span.end)?;
        if rows.len() == span.len() {
            let nulls = NullBuffer::new(present);
            let values = self.rank..self.rank + nulls.len() - nulls.null_count();
            return Ok((Selection::Range(values), if_any(nulls)));
        }
        let words = present.bit_chunks().iter_padded();
        let words = words.scan(0, |ones, word| {
            let before = *ones;
            *ones += word.count_ones();
            Some((word, before))
        });
        let words: Vec<(u64, u32)> = words.collect();
        let mut offsets = vec![0; rows.len()];
        let mut found = 0;
        let valid = BooleanBuffer::collect_bool(rows.len(), |index| {
            let bit = rows.position(index) - span.start;
            let (word, before) = words[bit / 64];
            offsets[found] = before + (word & ((1 << (bit % 64)) - 1)).count_ones();
            let is_valid = word >> (bit % 64) & 1 == 1;
            found += usize::from(is_valid);
            is_valid
        });
        offsets.truncate(found);
        let values = Selection::List {
            base: self.rank,
            offsets: offsets.into(),
        };
        Ok((values, if_any(NullBuffer::new(valid))))
    }
}

fn if_any(nulls: NullBuffer) -> Option<NullBuffer> {
    (nulls.null_count() > 0).then_some(nulls)
}

/// One value for each row: those of `values` in their order, and the default for each NULL.
pub(super) fn pad_nulls<T: Copy + Default>(values: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    let Some(nulls) = nulls else {
        return values;
    };
    let mut padded = vec![T::default(); nulls.len()];
    for (&row, value) in set_indexes(nulls.inner()).iter().zip(values) {
        padded[row as usize] = value;
    }
    padded
}
