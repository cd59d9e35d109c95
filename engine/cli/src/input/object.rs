//! Reads an object of a store in bounded ranges, with a small read-ahead cache.
//!
//! A read that continues an earlier range fetches twice as much, so a sequential reader soon makes
//! few and large requests. Each column of an Arrow file is such a reader.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use spillring_datafusion::remote::Object;

const FIRST_RANGE_BYTES: usize = 128 << 10;
const CACHE_BYTES: usize = 4 << 20;

pub(super) struct ObjectReader {
    object: Arc<Object>,
    /// Fetched ranges with their offsets, the oldest first.
    cache: Mutex<VecDeque<(u64, Bytes)>>,
}

impl ObjectReader {
    pub(super) fn new(object: Arc<Object>) -> Self {
        Self {
            object,
            cache: Mutex::default(),
        }
    }

    pub(super) fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let size = self.object.meta().size;
        if offset >= size || buffer.is_empty() {
            return Ok(0);
        }
        let mut cache = self.cache.lock();
        let end_of = |(start, bytes): &(u64, Bytes)| start + bytes.len() as u64;
        let bytes = match cache.iter().find(|r| (r.0..end_of(r)).contains(&offset)) {
            Some((start, bytes)) => bytes.slice((offset - start) as usize..),
            None => {
                let continued = cache.iter().position(|range| end_of(range) == offset);
                let before = continued.and_then(|index| cache.remove(index));
                let ahead = before.map_or(0, |(_, bytes)| 2 * bytes.len());
                let ahead = ahead.min(CACHE_BYTES / (cache.len() + 2));
                let len = (ahead.max(buffer.len())).clamp(FIRST_RANGE_BYTES, CACHE_BYTES / 2);
                while len + cache.iter().map(|r| r.1.len()).sum::<usize>() > CACHE_BYTES {
                    cache.pop_front();
                }
                let range = offset..size.min(offset + len as u64);
                let bytes = self.object.read(range)?;
                cache.push_back((offset, bytes.clone()));
                bytes
            }
        };
        let len = bytes.len().min(buffer.len());
        buffer[..len].copy_from_slice(&bytes[..len]);
        Ok(len)
    }
}
