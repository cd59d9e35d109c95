//! Turns a row's keys into one word, its code.
//!
//! Narrow keys are packed into the word, so equal codes mean equal keys. Others are hashed, and
//! rows with equal codes must still be compared.

use arrow::datatypes::DataType;

use crate::flat::Column;
use crate::hash::KeyHasher;

#[derive(Clone, Debug)]
pub(super) enum KeyCoder {
    Packed,
    Hashed(KeyHasher),
}

impl KeyCoder {
    /// The coder of keys with these types, none of which needs to tell NULL from a value.
    pub fn for_types<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Self {
        let width: Option<usize> = types.into_iter().map(packed_width).sum();
        match width {
            Some(..=8) => Self::Packed,
            _ => Self::Hashed(KeyHasher::random()),
        }
    }

    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Packed)
    }

    /// Replaces `codes` with those of `rows` rows. A lone integer's code is its value.
    pub fn encode(&self, keys: &[Column], rows: usize, codes: &mut Vec<u64>) {
        if let Self::Hashed(hasher) = self {
            return hasher.hash(keys.iter().copied(), rows, codes);
        }
        codes.clear();
        codes.resize(rows, 0);
        for (index, key) in keys.iter().enumerate() {
            let (bytes, first) = (key.bytes, index == 0);
            match key.width() {
                Some(1) => pack(bytes, first, codes, |v| i8::from_ne_bytes(v).into()),
                Some(2) => pack(bytes, first, codes, |v| i16::from_ne_bytes(v).into()),
                Some(4) => pack(bytes, first, codes, |v| i32::from_ne_bytes(v).into()),
                _ => pack(bytes, first, codes, i64::from_ne_bytes),
            }
        }
    }
}

fn pack<const WIDTH: usize>(
    bytes: &[u8],
    is_first: bool,
    codes: &mut [u64],
    read: impl Fn([u8; WIDTH]) -> i64,
) {
    let values = bytes.as_chunks().0.iter().map(|&value| read(value) as u64);
    let (rows, bits) = (codes.iter_mut().zip(values), WIDTH as u32 * 8);
    match is_first {
        true => rows.for_each(|(code, value)| *code = value),
        false => rows.for_each(|(code, value)| {
            *code = code.unbounded_shl(bits) | value & (u64::MAX >> (64 - bits));
        }),
    }
}

fn packed_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Dictionary(_, values) => packed_width(values),
        other => other.primitive_width(),
    }
}

/// The least and the greatest of some packed codes, read as signed numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CodeRange {
    pub min: i64,
    pub max: i64,
}

impl CodeRange {
    pub const EMPTY: Self = Self {
        min: i64::MAX,
        max: i64::MIN,
    };

    pub fn of(codes: impl Iterator<Item = u64>) -> Self {
        codes.fold(Self::EMPTY, |range, code| Self {
            min: range.min.min(code as i64),
            max: range.max.max(code as i64),
        })
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            min: self.min.min(other.min),
            max: self.max.max(other.max),
        }
    }

    /// How many codes lie in the range. One that is far too wide for an array is understated.
    pub fn len(self) -> usize {
        match self.min <= self.max {
            true => self.max.abs_diff(self.min).min(1 << 48) as usize + 1,
            false => 0,
        }
    }

    /// The place of a code in a range of `len` codes, or `len` if it lies outside.
    #[inline]
    pub fn offset(self, code: u64, len: usize) -> usize {
        code.wrapping_sub(self.min as u64).min(len as u64) as usize
    }
}
