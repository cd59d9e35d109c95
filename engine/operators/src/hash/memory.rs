//! Accounts for a hash table or a buffer that lives on the heap.

use spillring::{Claim, Pool, Reservation};

use crate::Result;

/// The runtime hears only of changes that cross a multiple of this.
const STEP_BYTES: usize = 64 << 10;
/// The same within the floor, which may be shared by many small reservations.
const SMALL_STEP_BYTES: usize = 4 << 10;

/// A reservation that grows past its owner's part of the pool's minimum only under claims, so
/// that the rest of the minimum stays free for pins.
#[derive(Debug)]
pub(crate) struct WorkingMemory {
    pool: Pool,
    /// The part of the pool's minimum that belongs to this reservation.
    floor_bytes: usize,
    reservation: Reservation,
    claims: Vec<Claim>,
    claimed_bytes: usize,
}

impl WorkingMemory {
    pub fn new(pool: &Pool, floor_bytes: usize) -> Self {
        Self {
            pool: pool.clone(),
            floor_bytes,
            reservation: pool.empty_reservation(),
            claims: Vec::new(),
            claimed_bytes: 0,
        }
    }

    /// Changes the size if the pool can spare that much, waiting only for blocks to be evicted.
    pub fn try_resize(&mut self, bytes: usize) -> Result<bool> {
        let bytes = self.rounded(bytes);
        let missing_bytes = bytes.saturating_sub(self.floor_bytes + self.claimed_bytes);
        if missing_bytes > 0 {
            let claim = self.pool.claim(missing_bytes);
            if claim.bytes() < missing_bytes {
                return Ok(false);
            }
            self.claimed_bytes += missing_bytes;
            self.claims.push(claim);
        }
        match self.reservation.resize_blocking(bytes) {
            Err(spillring::Error::OutOfMemory { .. }) => return Ok(false),
            outcome => outcome?,
        }
        while let Some(claim) = self
            .claims
            .pop_if(|last| self.floor_bytes + self.claimed_bytes - last.bytes() >= bytes)
        {
            self.claimed_bytes -= claim.bytes();
        }
        Ok(true)
    }

    /// Changes the size to cover memory that its owner cannot do without, as a debt if need be.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        if !self.try_resize(bytes)? {
            self.reservation.force_resize(bytes);
        }
        Ok(())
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
