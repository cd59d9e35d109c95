//! Reads a range of a file, as it is or decompressed, without holding all of it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::snappy::{Decoder, split_header};

/// How far back the copies of nearly all Snappy compressors reach.
const WINDOW_BYTES: usize = 64 << 10;
const STEP_BYTES: usize = 128 << 10;

/// A range of a file. It is read by position, so all columns share one descriptor.
#[derive(Clone)]
pub(super) struct Extent {
    pub file: Arc<File>,
    pub offset: u64,
    pub len: u64,
}

impl Read for Extent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = self.len.min(buffer.len() as u64) as usize;
        let len = self.file.read_at(&mut buffer[..most], self.offset)?;
        self.offset += len as u64;
        self.len -= len as u64;
        Ok(len)
    }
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
    /// How much is still to be decoded.
    owed: usize,
}

impl SnappyReader {
    pub fn new(whole: Extent) -> io::Result<Self> {
        let (mut rest, mut input) = (whole.clone(), Vec::new());
        (&mut rest)
            .take(STEP_BYTES as u64)
            .read_to_end(&mut input)?;
        let (owed, elements) = match input[..] {
            [] => (0, &[][..]),
            _ => super::hybrid::split_varint(&input).ok_or_else(invalid)?,
        };
        let input = elements.to_vec();
        Ok(Self {
            whole,
            rest,
            input,
            output: Vec::new(),
            served: 0,
            owed,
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
            .resize(self.served + self.owed.min(STEP_BYTES), 0);
        let (read, written) = Decoder::resume(&self.input, &mut self.output, self.served);
        if read == 0 {
            return self.decode_whole();
        }
        self.input.drain(..read);
        self.output.truncate(written);
        self.owed -= written - self.served;
        Ok(())
    }

    /// The format allows a literal longer than a step, and a copy from before the window.
    fn decode_whole(&mut self) -> io::Result<()> {
        let mut packed = Vec::new();
        self.whole.read_to_end(&mut packed)?;
        let (len, elements) = split_header(&packed).ok_or_else(invalid)?;
        self.output = vec![0; len];
        Decoder::new(elements, &mut self.output)
            .finish()
            .ok_or_else(invalid)?;
        self.served = len
            .checked_sub(std::mem::take(&mut self.owed))
            .ok_or_else(invalid)?;
        Ok(())
    }
}

impl Read for SnappyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.served == self.output.len() && self.owed > 0 {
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
