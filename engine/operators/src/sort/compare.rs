//! How the flat values of a key compare.
//!
//! A number is one or more lanes, most significant first, each of which maps to an unsigned word
//! that ascends with it. Everything else compares as bytes.

use std::cmp::Ordering;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, IntervalUnit};

use crate::flat::Layout;
use crate::{Error, Result, SortKey};

#[derive(Debug, Clone, Copy)]
pub(super) enum Number {
    Unsigned,
    Signed,
    /// With the bits of its infinity.
    Float(u64),
}

/// Up to eight little-endian bytes of a value.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lane {
    at: usize,
    pub width: usize,
    number: Number,
}

impl Lane {
    /// The word for the lane's raw bits.
    #[inline]
    pub fn normalise(&self, bits: u64) -> u64 {
        let sign = 1 << (self.width * 8 - 1);
        match self.number {
            Number::Unsigned => bits,
            Number::Signed => bits ^ sign,
            Number::Float(infinity) => match bits & !sign {
                nan if nan > infinity => sign + infinity + 1,
                magnitude if bits & sign == 0 => sign + magnitude,
                magnitude => sign - magnitude,
            },
        }
    }

    #[inline]
    pub fn word(&self, value: &[u8]) -> u64 {
        let bytes = &value[self.at..self.at + self.width];
        self.normalise(match *bytes {
            [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            _ => bytes
                .iter()
                .rfold(0, |bits, &byte| bits << 8 | u64::from(byte)),
        })
    }
}

/// A sort key on a flat column.
#[derive(Debug)]
pub(super) struct FlatKey {
    pub column: usize,
    pub options: SortOptions,
    /// Empty for a key that compares as bytes.
    pub lanes: Vec<Lane>,
}

impl FlatKey {
    /// Adds a column to the layout if the key's own flat bytes do not tell its order.
    pub fn new(key: SortKey, layout: &mut Layout) -> Result<Self> {
        let fields = layout.input().fields();
        let Some(field) = fields.get(key.column()) else {
            return Err(Error::Invalid(format!(
                "cannot sort by column {}: the input has {} columns",
                key.column(),
                fields.len()
            )));
        };
        Ok(match lanes_of(field.data_type()) {
            Some(lanes) => Self {
                column: layout.store(key.column())?,
                options: key.options(),
                lanes,
            },
            None => Self {
                column: layout.derive_key(key)?,
                options: SortOptions::default(),
                lanes: Vec::new(),
            },
        })
    }

    /// For a key of one lane, a function to words that never contradicts [`Self::compare`].
    pub fn as_word(&self) -> Option<impl Fn(Option<&[u8]>) -> u64> {
        let &[lane] = self.lanes.as_slice() else {
            return None;
        };
        let null = if self.options.nulls_first {
            0
        } else {
            u64::MAX
        };
        let flip = if self.options.descending { u64::MAX } else { 0 };
        Some(move |value: Option<&[u8]>| value.map_or(null, |value| lane.word(value) ^ flip))
    }

    #[inline]
    pub fn compare(&self, left: Option<&[u8]>, right: Option<&[u8]>) -> Ordering {
        let (Some(left), Some(right)) = (left, right) else {
            let nulls_first = left.is_some().cmp(&right.is_some());
            return if self.options.nulls_first {
                nulls_first
            } else {
                nulls_first.reverse()
            };
        };
        let ascending = if self.lanes.is_empty() {
            left.cmp(right)
        } else {
            first_difference(
                self.lanes
                    .iter()
                    .map(|lane| lane.word(left).cmp(&lane.word(right))),
            )
        };
        if self.options.descending {
            ascending.reverse()
        } else {
            ascending
        }
    }
}

#[inline]
pub(super) fn first_difference(mut orderings: impl Iterator<Item = Ordering>) -> Ordering {
    orderings
        .find(|ordering| ordering.is_ne())
        .unwrap_or(Ordering::Equal)
}

fn lanes_of(data_type: &DataType) -> Option<Vec<Lane>> {
    use DataType::*;
    let lane = |at, width, number| Lane { at, width, number };
    let signed = |at, width| lane(at, width, Number::Signed);
    Some(match data_type {
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            Vec::new()
        }
        Dictionary(_, values) => return lanes_of(values),
        Boolean => vec![lane(0, 1, Number::Unsigned)],
        UInt8 | UInt16 | UInt32 | UInt64 => {
            vec![lane(0, data_type.primitive_width()?, Number::Unsigned)]
        }
        Float16 => vec![lane(0, 2, Number::Float(0x7c00))],
        Float32 => vec![lane(0, 4, Number::Float(f32::INFINITY.to_bits().into()))],
        Float64 => vec![lane(0, 8, Number::Float(f64::INFINITY.to_bits()))],
        Interval(IntervalUnit::DayTime) => vec![signed(0, 4), signed(4, 4)],
        Interval(IntervalUnit::MonthDayNano) => vec![signed(0, 4), signed(4, 4), signed(8, 8)],
        // What remains of the fixed-width types are two's complement integers of up to 32 bytes.
        other => {
            let width = other.primitive_width()?;
            let top = width.saturating_sub(8);
            let lower = (0..top / 8)
                .rev()
                .map(|word| lane(word * 8, 8, Number::Unsigned));
            [signed(top, width - top)]
                .into_iter()
                .chain(lower)
                .collect()
        }
    })
}
