//! How a pool gets memory without waiting, and gives it back.
//!
//! It tries its local cache, then the central cache if that has plenty, then its own blocks on
//! standby. So a pool that spills steadily reuses its own frames, and touches nothing shared.

use std::sync::atomic::Ordering::Relaxed;

use futures::channel::oneshot;

use super::{
    demand::Grant,
    shard::{BlockRef, ShardState},
    slot::Queue,
};
use crate::{
    arena::{Frame, Terms},
    error::{Error, Result},
    pages::{PAGE_BYTES, padded},
};

const LARGEST_CACHE_BYTES: usize = 4 << 20;
/// A pool checks whether write-behind is due at least each time that it has taken this much.
const LARGEST_CHECK_BYTES: usize = 1 << 20;
/// Writes of this size keep a device busy, however large the pool is.
const LARGEST_PIPELINE_BYTES: usize = 4 << 20;

impl ShardState {
    /// Makes a block, pinned for writing, if memory is at hand.
    pub(crate) fn try_allocate(&mut self, len: usize) -> Result<Option<BlockRef>> {
        let frame = self.take_frame(padded(len))?;
        frame.map(|frame| self.create_block(len, frame)).transpose()
    }

    /// Makes a block, pinned for writing, in the frame that a demand was granted.
    pub(crate) fn allocate_in(&mut self, len: usize, grant: &mut Grant) -> Result<BlockRef> {
        let frame = self.accept_frame(grant);
        self.create_block(len, frame)
    }

    fn create_block(&mut self, len: usize, frame: Frame) -> Result<BlockRef> {
        let pages = self.table.page_count();
        self.allocations = self.allocations.wrapping_add(1);
        let Some(id) = self.table.insert(len, self.clock, self.allocations) else {
            self.free_frame(frame);
            return Err(Error::system(
                "keep more blocks",
                std::io::ErrorKind::OutOfMemory,
            ));
        };
        if pages > 0 && self.table.page_count() > pages {
            // The records have grown, and may have taken room that was in use.
            self.wants_rebalance |= self.manager.central.debt_bytes() > 0;
        }
        self.table.header(id).put_frame(frame);
        if let Some(previous) = self.newest.replace(id) {
            self.table[previous].successor = Some(id);
        }
        self.note_work(padded(len));
        Ok(self.table.reference(id))
    }

    /// Grows the pool's reservations by `bytes`, if memory is at hand.
    pub(crate) fn try_reserve(&mut self, bytes: usize) -> bool {
        if !self.charge_cap(bytes) {
            return false;
        }
        while !self.cache.take_credit(bytes) {
            if !self.take_central_credit(bytes) && !self.free_for_credit(bytes) {
                self.account.query.uncharge(bytes);
                return false;
            }
        }
        self.add_reservation(bytes);
        true
    }

    /// Tops the local credit up to `bytes` or a little more.
    fn take_central_credit(&mut self, bytes: usize) -> bool {
        let (central, missing) = (&self.manager.central, bytes - self.cache.credit_bytes());
        let free = central.free_bytes();
        let batch = missing + self.batch_bytes().min(free.saturating_sub(missing) / 4);
        let is_granted = missing <= free
            && self.may_use_central(bytes)
            && central.take_credit(batch, Terms::WithinRoom, &mut self.effects.advice);
        if is_granted {
            self.cache.put_credit(batch);
        }
        is_granted
    }

    /// Gives frames to the central cache in exchange for room. Returns whether it had any.
    fn free_for_credit(&mut self, bytes: usize) -> bool {
        while self.cache.bytes() < bytes && self.reclaim_standby_block() {}
        let has_frames = self.cache.frame_bytes() > 0;
        if has_frames {
            self.cache.flush(&self.manager.central);
        }
        has_frames && self.may_use_central(bytes)
    }

    /// Grows the pool's reservations by the credit that a demand was granted.
    pub(crate) fn reserve_in(&mut self, grant: &mut Grant) {
        grant.charge.keep();
        self.add_reservation(std::mem::take(&mut grant.credit_bytes));
    }

    /// Grows the pool's reservations by `bytes`, past the limit and the cap if need be.
    pub(crate) fn force_reserve(&mut self, bytes: usize) {
        if !self.try_reserve(bytes) {
            self.account.query.charge_up_to(bytes, usize::MAX);
            let central = &self.manager.central;
            central.take_credit(bytes, Terms::UpTo(usize::MAX), &mut self.effects.advice);
            self.add_reservation(bytes);
            self.wants_rebalance = true;
        }
    }

    /// Asks that blocks be kept out of `bytes` of memory.
    pub(crate) fn leave_room(&mut self, bytes: usize) {
        self.unreserved_bytes = self.unreserved_bytes.max(bytes);
    }

    /// Counts that room as overhead, which displaces blocks but yields to whatever was promised.
    pub(super) fn update_room_left(&mut self, is_over: bool) {
        let most_bytes = if is_over {
            0
        } else {
            self.account.share_bytes() / 4
        };
        let new = self.unreserved_bytes.min(most_bytes);
        let old = std::mem::replace(&mut self.left_bytes, new);
        if new > old {
            self.manager.central.add_overhead(new - old);
        } else if new < old {
            self.manager.central.remove_overhead(old - new);
        }
        self.wants_rebalance |= new != old;
    }

    fn add_reservation(&mut self, bytes: usize) {
        self.stats.reserved_bytes += bytes;
        self.note_taken(bytes);
    }

    pub(crate) fn unreserve(&mut self, bytes: usize) {
        self.stats.reserved_bytes -= bytes;
        self.stats.used_bytes -= bytes;
        self.account.query.uncharge(bytes);
        self.cache.put_credit(bytes);
    }

    /// A frame of `bytes`, if one is at hand.
    pub(super) fn take_frame(&mut self, bytes: usize) -> Result<Option<Frame>> {
        if !self.charge_cap(bytes) {
            return Ok(None);
        }
        let found = self.find_frame(bytes);
        match found {
            Ok(Some(_)) => self.note_frame(bytes),
            _ => self.account.query.uncharge(bytes),
        }
        found
    }

    pub(super) fn accept_frame(&mut self, grant: &mut Grant) -> Frame {
        let frame = grant.frame.take().expect("a frame was asked for");
        grant.charge.keep();
        self.note_frame(frame.len());
        frame
    }

    pub(super) fn free_frame(&mut self, frame: Frame) {
        self.stats.used_bytes -= frame.len();
        self.account.query.uncharge(frame.len());
        self.cache.put_frame(frame);
    }

    fn find_frame(&mut self, bytes: usize) -> Result<Option<Frame>> {
        loop {
            if let Some(frame) = self.cache.take_frame(bytes) {
                return Ok(Some(frame));
            }
            let central = &self.manager.central;
            let margin = central.margin_bytes();
            if central.free_bytes() >= bytes + margin
                && let Some(frame) = self.take_central_frame(bytes, Terms::Leaving(margin))?
            {
                return Ok(Some(frame));
            }
            if self.cache.bytes() >= 2 * bytes && self.may_use_central(bytes) {
                // The local frames are too short. In the central cache they can join others.
                self.cache.flush(&self.manager.central);
            } else if !self.reclaim_standby_block() {
                break;
            }
        }
        // The margin is kept for pools that cannot supply themselves, such as a new query's.
        let terms = if self.is_guaranteed(bytes) {
            Terms::Leaving(0)
        } else if self.has_write_pipeline(bytes) {
            return Ok(None);
        } else if self.manager.has_standby.load(Relaxed) {
            Terms::Leaving(self.manager.central.margin_bytes())
        } else {
            Terms::WithinRoom
        };
        self.cache.flush(&self.manager.central);
        self.take_central_frame(bytes, terms)
    }

    fn take_central_frame(&mut self, bytes: usize, terms: Terms) -> Result<Option<Frame>> {
        let central = &self.manager.central;
        let free = central.free_bytes();
        let spared = if self.is_guaranteed(bytes) {
            0
        } else {
            self.manager.spared_bytes(&self.account)
        };
        if bytes + spared > free || !self.may_use_central(bytes) {
            return Ok(None);
        }
        let spare = (free - bytes).saturating_sub(central.margin_bytes());
        let extra = self.batch_bytes().min(spare / 2) / bytes * bytes;
        let Some(mut rest) = central.take_frame(bytes, extra, terms, &mut self.effects.advice)?
        else {
            return Ok(None);
        };
        let frame = rest.split_to(bytes);
        self.cache.put_frame(rest);
        Ok(Some(frame))
    }

    /// While others wait, free memory is being gathered for them, and only a guarantee goes first.
    fn may_use_central(&self, bytes: usize) -> bool {
        self.manager.demands.is_empty() || self.is_guaranteed(bytes)
    }

    /// Whether all the pool's memory, with `bytes` more, would lie within its minimum and claims.
    pub(crate) fn is_guaranteed(&self, bytes: usize) -> bool {
        self.stats.used_bytes + bytes <= self.account.guarantee_bytes()
    }

    /// Counts `bytes` against the query's cap, taking blocks on standby to make room under it.
    fn charge_cap(&mut self, bytes: usize) -> bool {
        while !self.account.query.try_charge(bytes) {
            if !self.reclaim_standby_block() {
                return false;
            }
        }
        true
    }

    /// Whether the pool has about its share, and enough writes under way to supply itself.
    fn has_write_pipeline(&self, bytes: usize) -> bool {
        let share = self.account.share_bytes();
        self.writing_bytes >= bytes.max((share / 16).min(LARGEST_PIPELINE_BYTES))
            && self.stats.used_bytes + bytes > share - share / 4
    }

    /// If the pool should wait for its own writes rather than take from others, returns what to wait
    /// for. Then a query's pace follows its own share of the disk, not that of its neighbours.
    pub(crate) fn wait_for_own_write(
        &mut self,
        bytes: usize,
    ) -> Option<oneshot::Receiver<Result<()>>> {
        (self.has_write_pipeline(bytes) && !self.account.is_cancelled()).then(|| {
            let (wakeup, receiver) = oneshot::channel();
            if self.queue(Queue::Standby).bytes > 0 {
                self.effects.wakeups.push((wakeup, Ok(())));
            } else {
                self.write_waiters.push(wakeup);
                self.wants_rebalance |= self.taken_bytes > 0;
            }
            receiver
        })
    }

    pub(super) fn cache_limit_bytes(&self) -> usize {
        (self.account.share_bytes() / 16).min(LARGEST_CACHE_BYTES)
    }

    /// What the pool takes beyond its need. It grows with the pool, so a small one takes little.
    fn batch_bytes(&self) -> usize {
        (self.cache_limit_bytes() / 2).min(self.stats.used_bytes / 8) / PAGE_BYTES * PAGE_BYTES
    }

    /// All that the pool keeps at hand, and the frames among that.
    pub(crate) fn cached_bytes(&self) -> (usize, usize) {
        (self.cache.bytes(), self.cache.frame_bytes())
    }

    /// Returns the local cache to the central one.
    pub(crate) fn flush_cache(&mut self) {
        self.cache.flush(&self.manager.central);
    }

    fn note_frame(&mut self, bytes: usize) {
        self.clock = self.clock.wrapping_add(1);
        self.note_taken(bytes);
    }

    /// Counts new memory, and now and then asks for write-behind if memory is three quarters full.
    fn note_taken(&mut self, bytes: usize) {
        self.stats.used_bytes += bytes;
        self.stats.peak_bytes = self.stats.peak_bytes.max(self.stats.used_bytes);
        self.taken_bytes += bytes;
        let (central, query) = (&self.manager.central, &self.account.query);
        let cap = query.cap_bytes().unwrap_or(usize::MAX);
        let period = (central.capacity_bytes().min(cap) / 64).min(LARGEST_CHECK_BYTES);
        if self.taken_bytes >= period {
            self.taken_bytes = 0;
            self.wants_rebalance |= central.free_bytes() < central.frame_room_bytes() / 4
                || query.charged_bytes() > cap - cap / 4;
        }
    }
}
