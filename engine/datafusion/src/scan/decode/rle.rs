//! Parquet's hybrid of run-length encoding and bit-packing, which stores levels and dictionary
//! indexes.

use bytes::Bytes;
use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::util::bit_chunk_iterator::UnalignedBitChunk;
use parquet::errors::Result;

use super::selection::Selection;
use crate::scan::error::corrupt;

/// Where fewer than one value in this many is wanted, unpacking them all costs more than it saves.
const SPARSE: usize = 12;
/// A group of eight values takes up to 32 bytes, and each value is loaded as a word of 8.
const GROUP_WINDOW_BYTES: usize = 40;

/// Only moves forward.
#[derive(Clone)]
pub(super) struct RleDecoder {
    data: Bytes,
    width_bits: usize,
    /// How many values have been passed.
    position: usize,
    /// The offset of the next run's header.
    next_run: usize,
    /// How many values are left in the current run.
    left: usize,
    run: Run,
}

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    Packed { next_bit: usize },
}

impl RleDecoder {
    pub fn new(data: Bytes, width_bits: u8) -> Result<Self> {
        if width_bits > 32 {
            return Err(corrupt("dictionary indexes are wider than 32 bits"));
        }
        Ok(Self {
            data,
            width_bits: width_bits.into(),
            position: 0,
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
            Run::Packed { next_bit } => (value_at(&self.data, next_bit, self.width_bits), 1),
        })
    }

    /// Passes values of the current run.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        self.left -= count;
        self.position += count;
        if let Run::Packed { next_bit } = &mut self.run {
            *next_bit += count * self.width_bits;
        }
    }

    /// The values at these positions.
    pub fn read(&mut self, wanted: &Selection) -> Result<Vec<u32>> {
        let span = wanted.span();
        if wanted.len() * SPARSE < span.len() {
            let mut values = wanted.map(|position| position as u32);
            for value in &mut values {
                self.pass_to(*value as usize, |_, _, _| {})?;
                *value = self.peek()?.0;
            }
            return Ok(values);
        }
        let (mut values, mut done) = (vec![0; span.len()], 0);
        let width_bits = self.width_bits;
        self.pass_to(span.start, |_, _, _| {})?;
        self.pass_to(span.end, |data, run, count| {
            let values = &mut values[done..done + count];
            match run {
                Run::Repeated(value) => values.fill(value),
                Run::Packed { next_bit } => unpack(data, next_bit, width_bits, values),
            }
            done += count;
        })?;
        if wanted.len() == span.len() {
            return Ok(values);
        }
        let values = &values[..];
        Ok(wanted.map(move |position| values[position - span.start]))
    }

    /// Passes the values before `end`, which are one bit wide, and counts the ones.
    pub fn count_ones_to(&mut self, end: usize) -> Result<usize> {
        let mut ones = 0;
        self.pass_to(end, |data, run, count| {
            ones += match run {
                Run::Repeated(value) => value as usize * count,
                Run::Packed { next_bit } => {
                    UnalignedBitChunk::new(data, next_bit, count).count_ones()
                }
            }
        })?;
        Ok(ones)
    }

    /// Reads the values before `end`, which are one bit wide.
    pub fn read_bits_to(&mut self, end: usize) -> Result<BooleanBuffer> {
        let mut bits = BooleanBufferBuilder::new(end - self.position);
        self.pass_to(end, |data, run, count| match run {
            Run::Repeated(value) => bits.append_n(count, value == 1),
            Run::Packed { next_bit } => {
                for done in (0..count).step_by(32) {
                    let word = value_at(data, next_bit + done, 32);
                    bits.append_word(word.into(), (count - done).min(32));
                }
            }
        })?;
        Ok(bits.finish())
    }

    /// Passes the values before `end`, and shows `visit` each run and how many of its values those are.
    #[inline(always)]
    fn pass_to(&mut self, end: usize, mut visit: impl FnMut(&[u8], Run, usize)) -> Result<()> {
        while self.position < end {
            if self.left == 0 {
                self.start_run()?;
            }
            let count = self.left.min(end - self.position);
            visit(&self.data, self.run, count);
            self.advance(count);
        }
        Ok(())
    }

    #[inline]
    fn start_run(&mut self) -> Result<()> {
        let too_short = || corrupt("a page ends before its last value");
        let rest = self.data.get(self.next_run..).unwrap_or_default();
        let (header, body) = split_varint(rest).ok_or_else(too_short)?;
        let (start, available) = (self.data.len() - body.len(), body.len());
        let count = header >> 1;
        if header & 1 == 1 {
            self.left = count * 8;
            // Some writers leave out the padding of the last group of eight.
            if count * self.width_bits > available {
                self.left = available * 8 / self.width_bits;
            }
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
            self.run = Run::Repeated(value_at(&self.data, start * 8, self.width_bits));
            self.next_run = start + value_bytes;
        }
        Ok(())
    }
}

#[inline(always)]
fn value_at(data: &[u8], bit: usize, width_bits: usize) -> u32 {
    let rest = &data[bit / 8..];
    let word = rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 8];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    });
    ((u64::from_le_bytes(word) >> (bit % 8)) & ((1 << width_bits) - 1)) as u32
}

/// Fills `values` with the packed values that start at `bit`.
fn unpack(data: &[u8], mut bit: usize, width_bits: usize, values: &mut [u32]) {
    let mut done = 0;
    while done < values.len() {
        if bit.is_multiple_of(8) && values.len() - done >= 8 {
            let (data, groups) = (&data[bit / 8..], values[done..].as_chunks_mut().0);
            macro_rules! of_width {
                ($($width:literal)*) => {
                    match width_bits {
                        $($width => unpack_groups::<$width>(data, groups),)*
                        _ => 0,
                    }
                };
            }
            let unpacked =
                8 * of_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24);
            done += unpacked;
            bit += unpacked * width_bits;
        }
        if let Some(value) = values.get_mut(done) {
            *value = value_at(data, bit, width_bits);
            done += 1;
            bit += width_bits;
        }
    }
}

/// Unpacks groups of eight values until the end of `data` is near, and returns how many.
/// With a constant width, every offset and shift is a constant too.
fn unpack_groups<const WIDTH_BITS: usize>(data: &[u8], groups: &mut [[u32; 8]]) -> usize {
    let windows = data.windows(GROUP_WINDOW_BYTES).step_by(WIDTH_BITS);
    let pairs = groups.iter_mut().zip(windows);
    let count = pairs.len();
    for (group, window) in pairs {
        for (index, value) in group.iter_mut().enumerate() {
            *value = value_at(window, index * WIDTH_BITS, WIDTH_BITS);
        }
    }
    count
}

/// A number of up to 35 bits, stored seven to a byte, and the bytes after it.
#[inline]
pub(super) fn split_varint(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let mut number = 0;
    for (index, &byte) in bytes.iter().take(5).enumerate() {
        number |= usize::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Some((number, &bytes[index + 1..]));
        }
    }
    None
}
