//! Selection vectors: the positions that are still of interest in a sequence of rows or values.

use std::ops::Range;

use datafusion::arrow::buffer::{BooleanBuffer, ScalarBuffer};

/// Positions in ascending order. Only those of a lookup in a dictionary may have any order.
#[derive(Clone, Debug)]
pub(super) enum Selection {
    Range(Range<usize>),
    /// Each position is `base + offset`, in wrapping arithmetic.
    List {
        base: usize,
        offsets: ScalarBuffer<u32>,
    },
}

impl Selection {
    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::List { offsets, .. } => offsets.len(),
        }
    }

    pub fn position(&self, index: usize) -> usize {
        match self {
            Self::Range(range) => range.start + index,
            Self::List { base, offsets } => base.wrapping_add(offsets[index] as usize),
        }
    }

    /// From the first position to the last.
    pub fn span(&self) -> Range<usize> {
        match self.len() {
            0 => 0..0,
            len => self.position(0)..self.position(len - 1) + 1,
        }
    }

    /// The result of `value_at` for each position.
    #[inline(always)]
    pub fn map<T>(&self, mut value_at: impl FnMut(usize) -> T) -> Vec<T> {
        match self {
            Self::Range(range) => range.clone().map(value_at).collect(),
            &Self::List { base, ref offsets } => (offsets.iter())
                .map(move |&offset| value_at(base.wrapping_add(offset as usize)))
                .collect(),
        }
    }

    /// The positions with these indexes.
    pub fn slice(&self, indexes: Range<usize>) -> Self {
        match self {
            Self::Range(range) => {
                Self::Range(range.start + indexes.start..range.start + indexes.end)
            }
            Self::List { base, offsets } => Self::List {
                base: *base,
                offsets: offsets.slice(indexes.start, indexes.len()),
            },
        }
    }

    /// The positions with these ascending indexes.
    pub fn take(&self, indexes: &ScalarBuffer<u32>) -> Self {
        match self {
            Self::Range(range) => Self::List {
                base: range.start,
                offsets: indexes.clone(),
            },
            Self::List { base, offsets } => Self::List {
                base: *base,
                offsets: indexes.iter().map(|&at| offsets[at as usize]).collect(),
            },
        }
    }

    /// The positions before the end of `range`, counted from its start. None lies before that.
    pub fn within(&self, range: Range<usize>) -> Self {
        match self {
            Self::Range(own) => {
                Self::Range(own.start - range.start..own.end.min(range.end) - range.start)
            }
            Self::List { base, offsets } => {
                let len = offsets.partition_point(|&at| base.wrapping_add(at as usize) < range.end);
                Self::List {
                    base: base.wrapping_sub(range.start),
                    offsets: offsets.slice(0, len),
                }
            }
        }
    }
}

/// For each byte, the positions of its set bits and their number.
static SET_BITS: [([u32; 8], usize); 256] = {
    let mut table = [([0; 8], 0); 256];
    let mut step = 0;
    while step < 256 * 8 {
        let (byte, bit) = (step / 8, step % 8);
        if byte >> bit & 1 == 1 {
            let (positions, count) = &mut table[byte];
            positions[*count] = bit as u32;
            *count += 1;
        }
        step += 1;
    }
    table
};

/// The indexes of the set bits. A table lookup for each byte avoids unpredictable branches.
pub(super) fn set_indexes(mask: &BooleanBuffer) -> ScalarBuffer<u32> {
    let (mut indexes, mut len) = (vec![0; mask.count_set_bits() + 8], 0);
    let words = (0..).step_by(64).zip(mask.bit_chunks().iter_padded());
    for (first, word) in words.filter(|(_, word)| *word != 0) {
        for (first, byte) in (first..).step_by(8).zip(word.to_le_bytes()) {
            let (bits, count) = &SET_BITS[usize::from(byte)];
            indexes[len..len + 8].copy_from_slice(&bits.map(|bit| first + bit));
            len += count;
        }
    }
    indexes.truncate(len);
    indexes.into()
}
