//! Whether a block is worth compressing.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::{Duration, Instant},
};

use spillring_io::AlignedBuf;

use super::{Codec, Compression, codec::Packer};
use crate::pages::PAGE_BYTES;

/// Shrinking by this factor is worth its time on any disk, for the space that it saves.
const ALWAYS_WORTHWHILE_RATIO: usize = 4;
const LONGEST_PAUSE_BLOCKS: u32 = 63;

/// Spaces out the tries of [`Compression::Auto`] on one pool's blocks while they do not pay.
///
/// Only the writer thread uses it.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    blocks_to_skip: AtomicU32,
    next_pause_blocks: AtomicU32,
}

impl Backoff {
    fn is_due(&self) -> bool {
        self.blocks_to_skip
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
            .is_err()
    }

    /// One failure costs no pause, since pages of keys and of payload often alternate.
    fn record(&self, paid: bool) {
        let pause = if paid {
            0
        } else {
            self.next_pause_blocks.load(Relaxed)
        };
        self.blocks_to_skip.store(pause, Relaxed);
        let next = if paid {
            0
        } else {
            (2 * pause + 1).min(LONGEST_PAUSE_BLOCKS)
        };
        self.next_pause_blocks.store(next, Relaxed);
    }
}

/// Applies a tier's [`Compression`] setting to blocks.
#[derive(Default)]
pub(crate) struct Compressor(Packer);

impl Compressor {
    /// The block packed into at most `limit_bytes`, or `None` if it should be written as it is.
    pub(crate) fn compress(
        &mut self,
        block: &[u8],
        limit_bytes: usize,
        setting: Compression,
        backoff: &Backoff,
        disk_bytes_per_second: impl FnOnce() -> u64,
    ) -> Option<(Codec, AlignedBuf)> {
        let limit_bytes = limit_bytes.min(block.len() - PAGE_BYTES);
        let codec = match setting {
            _ if limit_bytes < PAGE_BYTES => return None,
            Compression::None => return None,
            Compression::Auto if !backoff.is_due() => return None,
            Compression::Auto | Compression::Lz4 => Codec::Lz4,
            Compression::Zstd => Codec::Zstd,
        };
        let _span = tracing::debug_span!("compress", bytes = block.len()).entered();
        let start = Instant::now();
        let packed = self.0.pack(codec, block, limit_bytes);
        if setting == Compression::Auto {
            let took = start.elapsed();
            let paid = |packed: &AlignedBuf| {
                pays(block.len(), packed.len(), took, disk_bytes_per_second())
            };
            backoff.record(packed.as_ref().is_some_and(paid));
        }
        // Its cost is sunk, but a block that barely shrank is not worth unpacking.
        let is_kept = |packed: &AlignedBuf| {
            setting != Compression::Auto || packed.len() * 8 <= block.len() * 7
        };
        packed.filter(is_kept).map(|packed| (codec, packed))
    }
}

/// Whether packing took less time than the disk would have over the bytes that it saved.
fn pays(raw_bytes: usize, packed_bytes: usize, took: Duration, disk_bytes_per_second: u64) -> bool {
    let saved_seconds = (raw_bytes - packed_bytes) as f64 / disk_bytes_per_second as f64;
    packed_bytes <= (raw_bytes / ALWAYS_WORTHWHILE_RATIO).max(PAGE_BYTES)
        || took.as_secs_f64() < saved_seconds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halving_pays_on_a_slow_disk_alone_and_quartering_on_any() {
        let took = Duration::from_millis(2);
        assert!(pays(1 << 20, 512 << 10, took, 150 << 20));
        assert!(!pays(1 << 20, 512 << 10, took, 3 << 30));
        assert!(pays(1 << 20, 256 << 10, took, 3 << 30));
    }

    #[test]
    fn tries_that_never_pay_become_rare_and_one_that_pays_ends_the_pauses() {
        let backoff = Backoff::default();
        let tries = (0..6400)
            .filter(|_| backoff.is_due())
            .inspect(|_| backoff.record(false));
        assert!((100..110).contains(&tries.count()));
        backoff.record(true);
        backoff.record(false);
        assert!(backoff.is_due());
    }
}
