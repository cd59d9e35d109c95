//! A growing sequence of bytes in blocks: what a spill file is to its user. This is the writing side.
//!
//! Invariants:
//! 1. Written bytes never change, and are readable as soon as the write returns.
//! 2. The writer never waits for a reader, whose task may be queued behind the writer's own thread.
//!    If a reader is inside the last block, the writer goes on in a copy of it.
//! 3. Every segment but the last is full.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{self, Ordering};
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};

use super::{ByteReader, DEFAULT_BLOCK_BYTES};
use crate::memory::Overdraft;
use crate::{Block, Error, Need, Pool, Result, WriteGuard};

/// Blocks start at this size and double, so that thousands of short streams cost little.
const FIRST_BLOCK_BYTES: usize = 8 << 10;

/// Bytes that are written at one end and read by any number of readers, even meanwhile.
///
/// Flushing is free, since written bytes are readable at once and small writes share a block.
/// A read or write pins one block for the length of a copy, and is never refused that: it makes
/// progress even when the whole budget is reserved, which is just when a host's operators spill.
///
/// Clones are handles of the same stream. Its memory and disk are freed with the last handle or
/// reader.
///
/// ```
/// use std::io::{Read, Write};
///
/// use spillring::collections::ByteStream;
/// use spillring::{Runtime, Share};
///
/// let runtime = Runtime::builder().with_memory_limit(8 << 20).build()?;
/// let [pool] = runtime.admit_blocking([Share::named("spill").at_least(1 << 20)])?;
///
/// let mut stream = ByteStream::new(&pool);
/// write!(stream, "{} rows", 3)?;
///
/// let mut text = String::new();
/// stream.reader().read_to_string(&mut text)?;
/// assert_eq!(text, "3 rows");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ByteStream(Arc<FinishOnDrop>);

#[derive(Debug)]
struct FinishOnDrop(Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) pool: Pool,
    pub(super) block_bytes: usize,
    pub(super) contents: Mutex<Contents>,
}

#[derive(Debug, Default)]
pub(super) struct Contents {
    pub(super) segments: Vec<Segment>,
    pub(super) finished: bool,
    /// Why the last write failed, so that no reader takes a stream that broke off for complete.
    pub(super) failure: Option<Error>,
    /// Readers that have reached the end, and wait for more.
    pub(super) followers: Vec<Waker>,
    bytes: u64,
    need: Option<Need>,
}

#[derive(Clone, Debug)]
pub(super) struct Segment {
    /// A reader holds a clone for as long as it pins the block or is about to.
    pub(super) block: Arc<Block>,
    pub(super) filled: usize,
}

impl Segment {
    pub(super) fn is_full(&self) -> bool {
        self.filled == self.block.len()
    }
}

impl ByteStream {
    /// An empty stream with blocks of up to 256 KiB.
    pub fn new(pool: &Pool) -> Self {
        Self::with_block_bytes(pool, DEFAULT_BLOCK_BYTES)
    }

    /// An empty stream with blocks of up to `block_bytes`, and never more than 256 KiB.
    pub fn with_block_bytes(pool: &Pool, block_bytes: usize) -> Self {
        Self(Arc::new(FinishOnDrop(Arc::new(Shared {
            pool: pool.clone(),
            block_bytes: block_bytes.clamp(1, DEFAULT_BLOCK_BYTES),
            contents: Mutex::default(),
        }))))
    }

    /// The number of bytes written.
    pub fn len(&self) -> u64 {
        self.shared().contents.lock().bytes
    }

    /// Whether nothing was written.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Appends `bytes`, like `write_all` but with the runtime's own error. Part of them may have
    /// been written by then.
    pub fn append(&self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.shared().write_some(bytes)?..];
        }
        Ok(())
    }

    /// Tells the [followers](Self::follow) that no more is coming. Dropping the last handle does too.
    ///
    /// If the last write failed, readers get its error in place of the end.
    pub fn finish(&self) {
        self.shared().finish();
    }

    /// Says when the bytes will be read, both those written and those to come.
    pub fn hint(&self, need: Need) {
        let mut contents = self.shared().contents.lock();
        contents.need = Some(need);
        for segment in &contents.segments {
            segment.block.hint(need);
        }
    }

    /// A reader from the start that, like a file's, reports the end when it has read everything
    /// written so far, and can go on after later writes.
    pub fn reader(&self) -> ByteReader {
        ByteReader::new(self.shared(), AtEnd::Stop)
    }

    /// A reader from the start that, like a pipe's, waits for more until the stream is
    /// [finished](Self::finish).
    pub fn follow(&self) -> ByteReader {
        ByteReader::new(self.shared(), AtEnd::Wait)
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }
}

/// What a reader does once it has read everything written so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AtEnd {
    Stop,
    Wait,
}

impl Write for ByteStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match bytes {
            [] => Ok(0),
            _ => self.shared().write_some(bytes).map_err(io::Error::other),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for FinishOnDrop {
    fn drop(&mut self) {
        self.0.finish();
    }
}

impl Shared {
    /// Writes as much as one block takes, which is at least a byte.
    fn write_some(&self, bytes: &[u8]) -> Result<usize> {
        let mut contents = self.contents.lock();
        if contents.finished {
            return Err(Error::Config(
                "cannot write to a finished byte stream".into(),
            ));
        }
        let open_tail = || self.open_tail(&contents, bytes.len());
        let opened = match open_tail() {
            Err(Error::OutOfMemory { .. }) => {
                let _overdraft = Overdraft::of(&self.pool);
                open_tail()
            }
            opened => opened,
        };
        contents.failure = opened.as_ref().err().cloned();
        let (mut guard, filled) = opened?;
        let count = bytes.len().min(guard.len() - filled);
        guard[filled..filled + count].copy_from_slice(&bytes[..count]);

        let segment = Segment {
            block: Arc::new(guard.unpin()),
            filled: filled + count,
        };
        if let Some(need) = contents.need.filter(|_| segment.is_full()) {
            segment.block.hint(need);
        }
        contents.segments.pop_if(|tail| !tail.is_full());
        contents.segments.push(segment);
        contents.bytes += count as u64;
        wake_followers(contents);
        Ok(count)
    }

    /// The block that takes the next bytes, and how much of it is written already.
    fn open_tail(&self, contents: &Contents, incoming: usize) -> Result<(WriteGuard, usize)> {
        let Some(tail) = contents.segments.last().filter(|tail| !tail.is_full()) else {
            let wanted = (contents.bytes as usize)
                .max(incoming)
                .max(FIRST_BLOCK_BYTES);
            let bytes = wanted.next_power_of_two().min(self.block_bytes);
            return Ok((self.pool.allocate_blocking(bytes)?, 0));
        };
        if Arc::strong_count(&tail.block) == 1 {
            atomic::fence(Ordering::Acquire);
            return Ok((tail.block.pin_mut_blocking()?, tail.filled));
        }
        let mut copy = self.pool.allocate_blocking(tail.block.len())?;
        copy[..tail.filled].copy_from_slice(&tail.block.pin_blocking()?[..tail.filled]);
        Ok((copy, tail.filled))
    }

    fn finish(&self) {
        let mut contents = self.contents.lock();
        contents.finished = true;
        wake_followers(contents);
    }
}

fn wake_followers(mut contents: MutexGuard<'_, Contents>) {
    let followers = std::mem::take(&mut contents.followers);
    drop(contents);
    followers.into_iter().for_each(Waker::wake);
}
