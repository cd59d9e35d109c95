//! The part of the headroom in which blocks are compressed or encrypted on their way to disk.
//!
//! A worker takes a [`Permit`] for a fixed part of it before it takes any victims, so encoding never
//! waits for memory. The permit then shrinks to what the batch used, and ends with its writes.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use crate::{
    arena::{CentralCache, Frame, PendingAdvice, Terms},
    buffer::Manager,
    error::Result,
    pages::{PAGE_BYTES, padded},
    sync::Work,
    tier::workspace_bytes,
};

/// Enough for any batch of small blocks, and small enough for every worker to have one.
const LARGEST_PERMIT_BYTES: usize = 512 << 10;

pub(super) struct Staging {
    manager: Arc<Manager>,
    frames: CentralCache,
    permitted_bytes: AtomicUsize,
}

impl Staging {
    pub(super) fn new(manager: &Arc<Manager>) -> Self {
        Self {
            manager: Arc::clone(manager),
            frames: CentralCache::new(0, &manager.timer),
            permitted_bytes: 0.into(),
        }
    }

    /// Where blocks migrate, their buffers have the other half of the headroom.
    fn capacity_bytes(&self) -> usize {
        let headroom = self.manager.ledger.budget().headroom_bytes();
        let bytes = headroom >> u32::from(self.manager.migrates());
        (bytes / PAGE_BYTES).max(1) * PAGE_BYTES
    }

    /// What it takes to pack blocks of `len` bytes, into at most a quarter of the area.
    fn packing_bytes(&self, len: usize) -> usize {
        let capacity = self.capacity_bytes();
        (padded(len.min(capacity / 4)) + workspace_bytes(len)).min(capacity)
    }

    /// Returns what others hold. A sole holder always succeeds, even past the capacity.
    fn try_take(&self, bytes: usize) -> Option<usize> {
        let capacity = self.capacity_bytes();
        let add = |sum: usize| (sum == 0 || sum + bytes <= capacity).then_some(sum + bytes);
        self.permitted_bytes.fetch_update(SeqCst, SeqCst, add).ok()
    }

    /// A frame that leaves the area's huge pages whole, if there is one.
    fn take_buffer(&self, bytes: usize) -> Result<Option<Frame>> {
        self.frames.set_capacity(self.capacity_bytes());
        self.frames.take_buffer(bytes)
    }

    /// A permit for a batch, and for at least `least_bytes`. `None` if the area is in use.
    pub(super) fn try_permit(self: &Arc<Self>, least_bytes: usize) -> Option<Permit> {
        let bytes = self.packing_bytes(LARGEST_PERMIT_BYTES).max(least_bytes);
        let is_shared = self.try_take(bytes)? > 0;
        let mut permit = Permit {
            staging: Arc::clone(self),
            bytes,
            frame: None,
        };
        // Every encrypted batch needs a frame, so it waits for other writes to free a long enough run.
        if is_shared && self.manager.storage.seal.encrypts() {
            let Ok(Some(frame)) = self.take_buffer(bytes) else {
                permit.withdraw();
                return None;
            };
            permit.keep(frame);
        }
        Some(permit)
    }

    /// Returns the pages to the operating system: while the area is in use, those past its capacity.
    pub(super) fn trim(&self) {
        let is_idle = self.permitted_bytes.load(SeqCst) == 0;
        let kept_bytes = if is_idle { 0 } else { self.capacity_bytes() };
        self.frames.trim_to(kept_bytes);
    }
}

/// Permission to use `bytes` of the staging area, and the frame once it is needed.
pub(super) struct Permit {
    staging: Arc<Staging>,
    bytes: usize,
    frame: Option<Frame>,
}

impl Permit {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Grows to pack a large block of `len` bytes, if the area has room.
    pub(super) fn grow_to_pack(&mut self, len: usize) {
        let growth = self.staging.packing_bytes(len).saturating_sub(self.bytes);
        if growth > 0 && self.frame.is_none() && self.staging.try_take(growth).is_some() {
            self.bytes += growth;
        }
    }

    pub(super) fn buffer(&mut self) -> Result<&mut [u8]> {
        if self.frame.is_none() {
            let mut frame = self.staging.take_buffer(self.bytes)?;
            if frame.is_none() {
                let (frames, mut advice) = (&self.staging.frames, PendingAdvice::default());
                let taken = frames.take_frame(self.bytes, 0, Terms::UpTo(usize::MAX), &mut advice);
                frames.carry_out(advice);
                frame = taken?;
            }
            frame.into_iter().for_each(|frame| self.keep(frame));
        }
        Ok(self.frame.as_mut().map_or(&mut [], Frame::bytes_mut))
    }

    fn keep(&mut self, frame: Frame) {
        self.staging.manager.central.add_buffer(frame.len());
        self.frame = Some(frame);
    }

    /// Ends an unused permit. It calls a worker only if no other permit is left to do so.
    fn withdraw(mut self) {
        let bytes = std::mem::take(&mut self.bytes);
        if self.staging.permitted_bytes.fetch_sub(bytes, SeqCst) == bytes {
            self.staging.manager.signal.raise(Work::Write);
        }
    }

    pub(super) fn contents(&self) -> &[u8] {
        self.frame.as_ref().map_or(&[], Frame::bytes)
    }

    /// Gives back all but the first `bytes`.
    pub(super) fn shrink_to(&mut self, bytes: usize) {
        let (staging, freed_bytes) = (&self.staging, self.bytes - bytes);
        if freed_bytes == 0 {
            return;
        }
        if let Some(mut rest) = self.frame.take() {
            self.frame = (bytes > 0).then(|| rest.split_to(bytes));
            staging.frames.give_back([rest], 0);
            staging.manager.central.remove_buffer(freed_bytes);
        }
        staging.permitted_bytes.fetch_sub(freed_bytes, SeqCst);
        self.bytes = bytes;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.shrink_to(0);
            self.staging.manager.signal.raise(Work::Write);
        }
    }
}
