//! Bytes that are appended and then read by position. Past a small size they go to a nameless file.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;

const HELD_BYTES: usize = 256 << 10;

/// The first `file_bytes` are in `file`, and the rest in `tail`.
#[derive(Default)]
pub(super) struct Spool {
    file: Option<File>,
    file_bytes: u64,
    tail: Vec<u8>,
}

impl Spool {
    pub(super) fn len(&self) -> u64 {
        self.file_bytes + self.tail.len() as u64
    }

    pub(super) fn read_exact_at(&self, into: &mut [u8], offset: u64) -> io::Result<()> {
        let in_file = self
            .file_bytes
            .saturating_sub(offset)
            .min(into.len() as u64);
        let (front, back) = into.split_at_mut(in_file as usize);
        if let Some(file) = &self.file {
            file.read_exact_at(front, offset)?;
        }
        let start = offset.saturating_sub(self.file_bytes) as usize;
        self.tail.get(start..).unwrap_or_default().read_exact(back)
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.tail.len() == HELD_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            file.write_all(&self.tail)?;
            self.file_bytes += HELD_BYTES as u64;
            self.tail.clear();
        }
        let taken = bytes.len().min(HELD_BYTES - self.tail.len());
        self.tail.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
