//! A growing sequence of bytes in blocks: what a spill file is to its user. This is the writing side.

use std::io::{self, Write};
use std::sync::Arc;

use super::block_list::DEFAULT_BLOCK_BYTES;
use super::byte_reader::{AtEnd, ByteReader};
use super::segments::Segments;
use crate::sync::block_on;
use crate::{Error, Need, Pool, Result};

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
struct FinishOnDrop(Arc<Segments>);

impl ByteStream {
    /// An empty stream with blocks of up to 256 KiB.
    pub fn new(pool: &Pool) -> Self {
        Self::with_block_bytes(pool, DEFAULT_BLOCK_BYTES)
    }

    /// An empty stream with blocks of up to `block_bytes`, and never more than 256 KiB.
    pub fn with_block_bytes(pool: &Pool, block_bytes: usize) -> Self {
        let segments = Segments::new(pool, block_bytes.clamp(1, DEFAULT_BLOCK_BYTES));
        Self(Arc::new(FinishOnDrop(Arc::new(segments))))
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
    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        block_on(self.append_async(bytes))
    }

    /// [`append`](Self::append), without blocking the thread.
    pub async fn append_async(&self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.shared().write_some(bytes).await?..];
        }
        Ok(())
    }

    /// Tells the [followers](Self::follow) that no more is coming. Dropping the last handle does too.
    ///
    /// If the last write failed, readers get its error in place of the end.
    pub fn finish(&self) {
        self.shared().finish(None);
    }

    /// Ends an unfinished stream as failed. Readers get [`Error::Aborted`] in place of the end, and
    /// so do later writes. Dropping the last handle during a panic does the same.
    pub fn abort(&self, reason: impl Into<String>) {
        self.shared().finish(Some(Error::Aborted(reason.into())));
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
    /// [finished](Self::finish) or [aborted](Self::abort), or its pool is cancelled.
    pub fn follow(&self) -> ByteReader {
        ByteReader::new(self.shared(), AtEnd::Wait)
    }

    fn shared(&self) -> &Arc<Segments> {
        &self.0.0
    }
}

impl Write for ByteStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match bytes {
            [] => Ok(0),
            _ => block_on(self.shared().write_some(bytes)).map_err(io::Error::other),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for FinishOnDrop {
    fn drop(&mut self) {
        let reason = || Error::Aborted("its writer panicked".into());
        self.0.finish(std::thread::panicking().then(reason));
    }
}
