//! The two kinds of Snappy decompression that the `snap` crate cannot do: a huge page as a stream,
//! and two pages at once. A single page goes to the crate, which is as fast on it.
//!
//! A page is a sequence of elements: literals, and copies of earlier output. Their kinds are
//! unpredictable, so the usual step takes a literal and a copy without branching on them. Each
//! element's place depends on the one before. With two pages in turns, the processor works on one
//! while it waits for the other.

use std::hint::select_unpredictable;
use std::io::{self, Read};

use super::rle::split_varint;
use crate::scan::source::Extent;

/// How far back the copies of nearly all Snappy compressors reach.
const WINDOW_BYTES: usize = 64 << 10;
const STEP_BYTES: usize = 128 << 10;
/// The densest element makes 64 bytes from 3.
const MAX_EXPANSION: usize = 22;
/// The usual step moves this many bytes, of which later elements overwrite the excess.
const LITERAL_BYTES: usize = 32;
const COPY_BYTES: usize = 16;

/// Fills the output of each of two pages from its input. `None` means corrupt.
pub(super) fn decompress_pair(pages: [(&[u8], &mut [u8]); 2]) -> Option<()> {
    let [one, other] = pages.map(|(packed, output)| {
        let (len, elements) = split_varint(packed)?;
        (len == output.len()).then(|| Decoder::new(elements, output, 0))
    });
    let (mut one, mut other) = (one?, other?);
    while one.advance()? && other.advance()? {}
    while one.advance()? {}
    while other.advance()? {}
    (one.written == one.output.len() && other.written == other.output.len()).then_some(())
}

/// Decompresses Snappy through a sliding window.
pub(super) struct SnappyReader {
    whole: Extent,
    rest: Extent,
    /// Read from the file, and not yet decoded.
    input: Vec<u8>,
    /// The window, and after it from `served` on what is not yet read.
    output: Vec<u8>,
    served: usize,
    undecoded_bytes: usize,
}

impl SnappyReader {
    pub fn new(whole: Extent) -> io::Result<Self> {
        let (mut rest, mut input) = (whole.clone(), Vec::new());
        (&mut rest)
            .take(STEP_BYTES as u64)
            .read_to_end(&mut input)?;
        let (undecoded_bytes, elements) = match input[..] {
            [] => (0, &[][..]),
            _ => split_varint(&input).ok_or_else(invalid)?,
        };
        let input = elements.to_vec();
        Ok(Self {
            whole,
            rest,
            input,
            output: Vec::new(),
            served: 0,
            undecoded_bytes,
        })
    }

    fn slide(&mut self) -> io::Result<()> {
        let missing = STEP_BYTES.saturating_sub(self.input.len());
        (&mut self.rest)
            .take(missing as u64)
            .read_to_end(&mut self.input)?;
        self.output
            .drain(..self.output.len().saturating_sub(WINDOW_BYTES));
        self.served = self.output.len();
        self.output
            .resize(self.served + self.undecoded_bytes.min(STEP_BYTES), 0);
        let (read, written) = Decoder::resume(&self.input, &mut self.output, self.served);
        if read == 0 {
            return self.decode_whole();
        }
        self.input.drain(..read);
        self.output.truncate(written);
        self.undecoded_bytes -= written - self.served;
        Ok(())
    }

    /// The format allows a literal longer than a step, and a copy from before the window.
    fn decode_whole(&mut self) -> io::Result<()> {
        let mut packed = Vec::new();
        self.whole.read_to_end(&mut packed)?;
        let len = snap::raw::decompress_len(&packed).map_err(|_| invalid())?;
        if len > packed.len() * MAX_EXPANSION {
            return Err(invalid());
        }
        let output = snap::raw::Decoder::new().decompress_vec(&packed);
        self.output = output.map_err(|_| invalid())?;
        self.served = len
            .checked_sub(std::mem::take(&mut self.undecoded_bytes))
            .ok_or_else(invalid)?;
        Ok(())
    }
}

impl Read for SnappyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.served == self.output.len() && self.undecoded_bytes > 0 {
            self.slide()?;
        }
        let len = (&self.output[self.served..]).read(buffer)?;
        self.served += len;
        Ok(len)
    }
}

fn invalid() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a page is not valid Snappy")
}

/// The position in a part of a page. `None` means corrupt, here and below.
struct Decoder<'a> {
    input: &'a [u8],
    output: &'a mut [u8],
    read: usize,
    written: usize,
}

/// What a tag says of a copy that the usual step can make. Other tags have the greatest length,
/// which no offset reaches.
#[derive(Clone, Copy)]
struct ShortCopy {
    len: u32,
    offset_high: u16,
    offset_mask: u16,
}

static SHORT_COPIES: [ShortCopy; 256] = {
    let mut copies = [ShortCopy {
        len: u32::MAX,
        offset_high: 0,
        offset_mask: 0,
    }; 256];
    let mut tag = 0;
    while tag < 256 {
        let copy = &mut copies[tag as usize];
        if tag & 3 == 1 {
            *copy = ShortCopy {
                len: 4 + (tag >> 2 & 7),
                offset_high: (tag as u16 >> 5) << 8,
                offset_mask: 0xff,
            };
        } else if tag & 3 == 2 && tag >> 2 < COPY_BYTES as u32 {
            *copy = ShortCopy {
                len: 1 + (tag >> 2),
                offset_high: 0,
                offset_mask: 0xffff,
            };
        }
        tag += 1;
    }
    copies
};

impl<'a> Decoder<'a> {
    fn new(elements: &'a [u8], output: &'a mut [u8], written: usize) -> Self {
        Self {
            input: elements,
            output,
            read: 0,
            written,
        }
    }

    /// Decodes after the first `written` bytes of the output for as long as the next element is
    /// whole, valid and has room. Returns how far it got in the elements and in the output.
    fn resume(elements: &'a [u8], output: &'a mut [u8], written: usize) -> (usize, usize) {
        let mut page = Self::new(elements, output, written);
        while page.advance() == Some(true) {}
        (page.read, page.written)
    }

    /// Returns whether there was any input left.
    #[inline(always)]
    fn advance(&mut self) -> Option<bool> {
        if self.usual_step().is_none() {
            if self.read == self.input.len() {
                return Some(false);
            }
            (self.read, self.written) =
                any_element(self.input, self.output, self.read, self.written)?;
        }
        Some(true)
    }

    /// Takes a short literal, if one is next, and then a short copy that does not overlap its
    /// source. Gives up, between two elements, at anything else and near either end.
    #[inline(always)]
    fn usual_step(&mut self) -> Option<()> {
        let input = self
            .input
            .get(self.read..)?
            .first_chunk::<{ LITERAL_BYTES + 8 }>()?;
        let output = self.output.get_mut(self.written..)?;
        let output = output.first_chunk_mut::<{ LITERAL_BYTES + COPY_BYTES }>()?;
        let is_literal = input[0] & 3 == 0;
        let taken = select_unpredictable(is_literal, usize::from(input[0] >> 2) + 2, 0);
        if taken > LITERAL_BYTES + 1 {
            return None;
        }
        output[..LITERAL_BYTES].copy_from_slice(&input[1..=LITERAL_BYTES]);
        self.read += taken;
        self.written += taken - usize::from(is_literal);

        let word = u32::from_le_bytes(*input[taken..].first_chunk()?) as usize;
        let copy = SHORT_COPIES[word & 0xff];
        let offset = usize::from(copy.offset_high) | (word >> 8 & usize::from(copy.offset_mask));
        if offset < copy.len as usize || offset > self.written {
            return None;
        }
        let from = self.written - offset;
        self.output
            .copy_within(from..from + COPY_BYTES, self.written);
        self.read += 1 + (word & 3);
        self.written += copy.len as usize;
        Some(())
    }
}

/// Decodes one element, and returns the places in the input and the output that follow it.
#[inline(never)]
fn any_element(
    input: &[u8],
    output: &mut [u8],
    read: usize,
    written: usize,
) -> Option<(usize, usize)> {
    let (&tag, rest) = input.get(read..)?.split_first()?;
    let (tag, short_len) = (usize::from(tag), usize::from(tag >> 2) + 1);
    let number = |bytes: usize| {
        let digits = rest.get(..bytes)?.iter().rev();
        Some(digits.fold(0, |number, &digit| number << 8 | usize::from(digit)))
    };
    let (extra, len, offset) = match tag & 3 {
        0 => {
            let extra = short_len.saturating_sub(60);
            let len = if extra == 0 {
                short_len
            } else {
                number(extra)? + 1
            };
            output
                .get_mut(written..written + len)?
                .copy_from_slice(rest.get(extra..extra + len)?);
            return Some((read + 1 + extra + len, written + len));
        }
        1 => (1, 4 + (tag >> 2 & 7), (tag >> 5) << 8 | number(1)?),
        2 => (2, short_len, number(2)?),
        _ => (4, short_len, number(4)?),
    };
    let span = output.get_mut(written.checked_sub(offset)?..written + len)?;
    match offset {
        0 => return None,
        1 => {
            let byte = span[0];
            span.fill(byte);
        }
        // A copy that overlaps its source repeats it, and each round doubles what there is to copy.
        _ => {
            let mut done = offset;
            while done < span.len() {
                let more = done.min(span.len() - done);
                span.copy_within(..more, done);
                done += more;
            }
        }
    }
    Some((read + 1 + extra, written + len))
}
