//! Accounts for a hash table or a buffer that lives on the heap.

use spillring::{Error, Pool, Reservation};

use crate::Result;

/// The runtime hears only of changes that cross a multiple of this.
const STEP_BYTES: usize = 64 << 10;
/// The same within the floor, which may be shared by many small reservations.
const SMALL_STEP_BYTES: usize = 4 << 10;

/// Heap memory that takes only its owner's part of the pool's minimum, and the rest above the
/// minimum, which so stays free for pins.
#[derive(Debug)]
pub(crate) struct WorkingMemory {
    /// The part of the pool's minimum that belongs to this memory.
    floor_bytes: usize,
    within_floor: Reservation,
    above_floor: Reservation,
}

impl WorkingMemory {
    pub fn new(pool: &Pool, floor_bytes: usize) -> Self {
        Self {
            floor_bytes,
            within_floor: pool.empty_reservation(),
            above_floor: pool.reservation_above_minimum(),
        }
    }

    /// Changes the size if the pool can spare that much, waiting only for blocks to be evicted.
    pub fn try_resize(&mut self, bytes: usize) -> Result<bool> {
        let (within, above) = self.split(self.rounded(bytes));
        let old_above = self.above_floor.bytes();
        let resized = self.above_floor.resize_blocking(above).and_then(|()| {
            let resized = self.within_floor.resize_blocking(within);
            resized.inspect_err(|_| self.above_floor.force_resize(old_above))
        });
        match resized {
            Err(
                Error::OverShare { .. } | Error::OutOfMemory { .. } | Error::CapExceeded { .. },
            ) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    /// Changes the size to cover memory that its owner cannot do without, as a debt if need be.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        if !self.try_resize(bytes)? {
            let (within, above) = self.split(bytes);
            self.within_floor.force_resize(within);
            self.above_floor.force_resize(above);
        }
        Ok(())
    }

    fn split(&self, bytes: usize) -> (usize, usize) {
        (
            bytes.min(self.floor_bytes),
            bytes.saturating_sub(self.floor_bytes),
        )
    }

    /// Takes `bytes` or, failing that, as many as it can. Returns how many its owner may use.
    pub fn grow_toward(&mut self, mut bytes: usize) -> Result<usize> {
        while bytes > self.floor_bytes && !self.try_resize(bytes)? {
            bytes /= 2;
        }
        let bytes = bytes.max(self.floor_bytes);
        self.resize(bytes).map(|()| bytes)
    }

    fn rounded(&self, bytes: usize) -> usize {
        match bytes <= self.floor_bytes {
            true => bytes
                .next_multiple_of(SMALL_STEP_BYTES)
                .min(self.floor_bytes),
            false => bytes.next_multiple_of(STEP_BYTES),
        }
    }
}
