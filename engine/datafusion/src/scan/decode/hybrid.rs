//! Parquet's mix of run-length encoding and bit-packing, which stores levels and dictionary indexes.

use bytes::Bytes;
use parquet::errors::Result;

use crate::scan::error::corrupt;

pub(super) struct Hybrid {
    data: Bytes,
    width_bits: usize,
    /// The offset of the next run's header.
    next_run: usize,
    /// How many values are left in the current run.
    left: usize,
    run: Run,
}

enum Run {
    Repeated(u32),
    Packed { next_bit: usize },
}

impl Hybrid {
    pub fn new(data: Bytes, width_bits: u8) -> Result<Self> {
        if width_bits > 32 {
            return Err(corrupt("dictionary indexes are wider than 32 bits"));
        }
        Ok(Self {
            data,
            width_bits: width_bits.into(),
            next_run: 0,
            left: 0,
            run: Run::Repeated(0),
        })
    }

    /// The next value, and a number of times (at least one) that it surely occurs in a row.
    #[inline]
    pub fn peek(&mut self) -> Result<(u32, usize)> {
        while self.left == 0 {
            self.start_run()?;
        }
        Ok(match self.run {
            Run::Repeated(value) => (value, self.left),
            Run::Packed { next_bit } => (self.value_at(next_bit), 1),
        })
    }

    /// Passes at most as many values as `peek` has promised.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        self.left -= count;
        if let Run::Packed { next_bit } = &mut self.run {
            *next_bit += count * self.width_bits;
        }
    }

    #[inline]
    fn value_at(&self, bit: usize) -> u32 {
        let rest = &self.data[bit / 8..];
        let word = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 8];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        ((u64::from_le_bytes(word) >> (bit % 8)) & ((1 << self.width_bits) - 1)) as u32
    }

    fn start_run(&mut self) -> Result<()> {
        let too_short = || corrupt("a page ends before its last value");
        let rest = self.data.get(self.next_run..).unwrap_or_default();
        let (header, body) = split_varint(rest).ok_or_else(too_short)?;
        let (start, available) = (self.data.len() - body.len(), body.len());
        let count = header >> 1;
        if header & 1 == 1 {
            // Some writers leave out the padding of the last group of eight.
            let stored = (available * 8).checked_div(self.width_bits);
            self.left = (count * 8).min(stored.unwrap_or(usize::MAX));
            self.run = Run::Packed {
                next_bit: start * 8,
            };
            self.next_run = start + count * self.width_bits;
        } else {
            let value_bytes = self.width_bits.div_ceil(8);
            if available < value_bytes {
                return Err(too_short());
            }
            self.left = count;
            self.run = Run::Repeated(self.value_at(start * 8));
            self.next_run = start + value_bytes;
        }
        Ok(())
    }
}

/// A number of up to 35 bits, stored seven to a byte, and the bytes after it.
pub(super) fn split_varint(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)?;
    let (digits, rest) = bytes.split_at(last + 1);
    let number = digits
        .iter()
        .rfold(0, |number, digit| number << 7 | usize::from(digit & 0x7f));
    Some((number, rest))
}
