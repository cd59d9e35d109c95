//! A run-time filter: which values of one key may have a match on a join's build side.
//!
//! It is the key's range, narrowed by an exact bitmap if the range is short enough, and otherwise
//! by a blocked Bloom filter that sets four bits of one word for each value.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;

use super::bits::AtomicBits;
use super::codes::{CodeRange, KeyCoder};
use super::memory::{Grant, Memory};
use crate::flat::{Column, Columns, Layout};
use crate::hash::KeyHasher;
use crate::{Result, canonical};

const BLOOM_BITS_PER_ROW: usize = 16;
/// With fewer, a tenth of the absent values would pass.
const FEWEST_BLOOM_BITS_PER_ROW: usize = 6;
/// A bitmap that stays in a core's cache beats a Bloom filter, however sparse it is.
const CACHED_BITMAP_BYTES: usize = 512 << 10;

/// The values that one key of a join's build side may hold. It never rejects a value that is there.
#[derive(Debug)]
pub struct KeyFilter {
    range: Option<CodeRange>,
    members: Members,
    _grant: Option<Grant>,
}

#[derive(Debug)]
enum Members {
    WholeRange,
    /// A bit for each code in the range, and a clear one for all others.
    Bitmap(AtomicBits),
    Bloom(KeyHasher, AtomicBits),
}

impl KeyFilter {
    /// The least and the greatest value of a key of at most eight bytes, read as signed integers.
    /// If there is no value, the first is greater than the second.
    pub fn range(&self) -> Option<(i64, i64)> {
        self.range.map(|range| (range.min, range.max))
    }

    /// Tests values of the key's type. The result for a NULL means nothing.
    pub fn may_contain(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let batch = RecordBatch::try_from_iter([("key", canonical(values)?)])?;
        let mut passed = Vec::with_capacity(values.len());
        Layout::new(batch.schema())?.flatten(&batch, &mut |rows| {
            let start = passed.len();
            passed.resize(start + rows.row_count(), true);
            self.reject_absent(rows.column(0), &mut passed[start..]);
            Ok(())
        })?;
        Ok(BooleanBuffer::collect_bool(passed.len(), |row| passed[row]))
    }

    pub(super) fn of_range(range: Option<CodeRange>) -> Arc<Self> {
        Arc::new(Self {
            range,
            members: Members::WholeRange,
            _grant: None,
        })
    }

    pub(super) fn bitmap_bytes(range: CodeRange) -> usize {
        range.len() / 8 + size_of::<u64>()
    }

    /// An empty bitmap, in a grant of [`bitmap_bytes`](Self::bitmap_bytes).
    pub(super) fn bitmap(range: CodeRange, mut grant: Grant) -> Result<Arc<Self>> {
        grant.reserve(Self::bitmap_bytes(range))?;
        Ok(Arc::new(Self {
            range: Some(range),
            members: Members::Bitmap(AtomicBits::new(range.len() + 1)),
            _grant: Some(grant),
        }))
    }

    /// The best empty filter for `rows` values that fits in `limit_bytes`.
    pub(super) fn within(
        memory: &Memory,
        limit_bytes: usize,
        range: Option<CodeRange>,
        rows: usize,
    ) -> Result<Arc<Self>> {
        let bloom_bytes = (rows * BLOOM_BITS_PER_ROW / 8).min(limit_bytes);
        let bitmap_limit = (2 * bloom_bytes).max(CACHED_BITMAP_BYTES).min(limit_bytes);
        if let Some(range) = range
            && let Some(grant) = memory.try_grant(Self::bitmap_bytes(range), bitmap_limit)
        {
            return Self::bitmap(range, grant);
        }
        let mut grant = memory.grant(bloom_bytes);
        let bits = bloom_bytes.min(grant.bytes()) * 8;
        if bits < rows * FEWEST_BLOOM_BITS_PER_ROW {
            return Ok(Self::of_range(range));
        }
        grant.reserve(bits / 8)?;
        Ok(Arc::new(Self {
            range,
            members: Members::Bloom(KeyHasher::random(), AtomicBits::new(bits.max(1))),
            _grant: Some(grant),
        }))
    }

    /// Whether the build side's values have to be [inserted](Self::insert).
    pub(super) fn lists_members(&self) -> bool {
        !matches!(self.members, Members::WholeRange)
    }

    pub(super) fn insert(&self, key: Column, rows: usize) {
        let mut codes = Vec::new();
        match (&self.members, self.range) {
            (Members::Bitmap(bits), Some(range)) => {
                KeyCoder::Packed.encode(&[key], rows, &mut codes);
                let len = range.len();
                // A locked write stalls on its cache miss, whereas these reads overlap theirs.
                for codes in codes.chunks(64) {
                    let offsets = codes.iter().map(|&code| range.offset(code, len));
                    if !offsets.clone().fold(true, |all, at| all & bits.get(at)) {
                        offsets.for_each(|at| bits.set(at));
                    }
                }
            }
            (Members::Bloom(hasher, bits), _) => {
                hasher.hash([key], rows, &mut codes);
                for hashes in codes.chunks(64) {
                    let places = hashes.iter().map(|&hash| bloom_place(bits, hash));
                    let present = |all, (word, mask)| all & bits.has_all(word, mask);
                    if !places.clone().fold(true, present) {
                        places.for_each(|(word, mask)| bits.set_all(word, mask));
                    }
                }
            }
            _ => {}
        }
    }

    /// Clears `passed[row]` for each row whose value is known to be absent.
    pub(super) fn reject_absent(&self, key: Column, passed: &mut [bool]) {
        let mut codes = Vec::new();
        if let Members::Bloom(hasher, bits) = &self.members {
            hasher.hash([key], passed.len(), &mut codes);
            for (passed, hash) in passed.iter_mut().zip(codes) {
                let (word, mask) = bloom_place(bits, hash);
                *passed &= bits.has_all(word, mask);
            }
        } else if let Some(range) = self.range {
            KeyCoder::Packed.encode(&[key], passed.len(), &mut codes);
            let (rows, len) = (passed.iter_mut().zip(codes), range.len());
            match &self.members {
                Members::Bitmap(bits) => {
                    rows.for_each(|(passed, code)| *passed &= bits.get(range.offset(code, len)))
                }
                _ => rows.for_each(|(passed, code)| {
                    *passed &= (range.min <= code as i64) & (code as i64 <= range.max)
                }),
            }
        }
    }
}

/// The word of a hash, and its bits in that word.
#[inline]
fn bloom_place(bits: &AtomicBits, hash: u64) -> (usize, u64) {
    let word = ((hash >> 32) * bits.word_count() as u64) >> 32;
    let bit = |shift: u32| 1 << (hash >> shift & 63);
    (word as usize, bit(0) | bit(6) | bit(12) | bit(18))
}
