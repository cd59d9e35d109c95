//! A pool's side of writing: from a dirty victim to a block with a copy on disk.
//!
//! A block whose write fails is placed again, elsewhere. If no tier takes it, it stays in memory as
//! *unwritable*, and the pool's write-behind pauses. The failure reaches a caller only when memory
//! cannot be found in any other way.

use std::sync::atomic::Ordering::Relaxed;

use super::{
    header::Outgoing,
    shard::{Shard, ShardState},
    slot::{BlockId, BlockState, Flag, Need, Queue},
};
use crate::{
    error::{Error, Result},
    tier::Stored,
};

/// A block for a worker to encode and write.
pub(crate) struct Victim {
    pub(crate) id: BlockId,
    pub(crate) bytes: Outgoing<Shard>,
    /// Whether it should leave a crowded tier's last room to other blocks.
    pub(crate) is_cold: bool,
    pub(crate) is_discardable: bool,
}

impl ShardState {
    pub(super) fn queue_write(&mut self, id: BlockId) {
        self.table[id].state = BlockState::Writing;
        self.writing_bytes += self.table.bytes(id);
        self.requeue_write(id);
    }

    fn requeue_write(&mut self, id: BlockId) {
        self.queued_bytes += self.table.bytes(id);
        self.write_queue.push_back(id);
    }

    /// The size of the next victim, or zero.
    pub(crate) fn next_write_bytes(&self) -> usize {
        self.write_queue
            .front()
            .map_or(0, |&id| self.table.bytes(id))
    }

    /// The next victims, in the order in which they were allocated and will likely be read. They
    /// take at most `most_bytes`, unless there is only one, which takes at most `largest_bytes`.
    pub(crate) fn take_victims(&mut self, most_bytes: usize, largest_bytes: usize) -> Vec<Victim> {
        let (mut ids, mut bytes) = (Vec::new(), 0);
        while let Some(&id) = self.write_queue.front()
            && bytes + self.table.bytes(id)
                <= if bytes == 0 {
                    largest_bytes
                } else {
                    most_bytes
                }
        {
            self.write_queue.pop_front();
            self.queued_bytes -= self.table.bytes(id);
            if self.is_worth_writing(id) {
                bytes += self.table.bytes(id);
                ids.push(id);
            } else {
                self.leave_writing(id);
            }
        }
        ids.sort_by_key(|&id| self.table[id].sequence);
        let victim = |id| Victim {
            id,
            bytes: Outgoing::new(self.table.reference(id)),
            is_cold: self.manager.policy.tiering && self.table[id].need == Some(Need::Later),
            is_discardable: self.table[id].worth.is_some(),
        };
        ids.into_iter().map(victim).collect()
    }

    /// A victim that was used again is spared, unless somebody waits: then progress comes first.
    fn is_worth_writing(&mut self, id: BlockId) -> bool {
        let pinned = self.observe(id);
        let is_awaited =
            !self.manager.demands.is_empty() || self.account.query.cap_changes.has_listeners();
        let slot = &self.table[id];
        !pinned && !slot.is(Flag::Abandoned) && (slot.is(Flag::Victim) || is_awaited)
    }

    pub(super) fn drop_queued_writes(&mut self) {
        self.queued_bytes = 0;
        while let Some(id) = self.write_queue.pop_front() {
            self.leave_writing(id);
        }
    }

    /// Keeps in memory a victim for which there is no room on disk.
    pub(crate) fn refuse_write(&mut self, id: BlockId, cause: Error) {
        let is_discardable = self.table[id].worth.is_some();
        if is_discardable {
            self.table[id].need = None;
        }
        self.leave_writing(id);
        if !is_discardable && self.table[id].queue.is_some() {
            self.dequeue(id);
            if !self.observe(id) {
                self.enqueue(id, Queue::Unwritable);
            }
            self.write_failure = Some(cause);
        }
    }

    pub(crate) fn finish_write(
        &mut self,
        id: BlockId,
        copy: Stored,
        result: spillring_io::Result<()>,
    ) {
        let (storage, stored_bytes) = (&self.manager.storage, copy.extent.bytes());
        if let Err(cause) = result {
            self.account.query.uncharge_disk(stored_bytes);
            match cause {
                spillring_io::Error::Cancelled => self.free_extent(copy.extent),
                cause => storage.fail(copy.extent, cause),
            }
            return match self.account.is_cancelled() {
                true => self.leave_writing(id),
                false => self.requeue_write(id),
            };
        }
        let counters = storage.counters_at(copy.extent);
        counters.bytes_written.fetch_add(stored_bytes, Relaxed);
        let saved_bytes = self.table.bytes(id) as u64 - stored_bytes;
        counters.bytes_saved.fetch_add(saved_bytes, Relaxed);
        self.stats.bytes_written += stored_bytes;
        self.stats.disk_bytes += stored_bytes;
        self.table[id].copy = Some(copy);
        self.rank_written(id);
        self.leave_writing(id);
        self.retry_unwritable();
        // The tier may now be full enough for its coldest blocks to move down.
        self.wants_rebalance |= self.manager.migrates();
    }

    fn leave_writing(&mut self, id: BlockId) {
        self.table[id].state = BlockState::Memory;
        self.writing_bytes -= self.table.bytes(id);
        self.wake_block_waiters(id, Ok(()));
        let waiters = self.write_waiters.drain(..);
        self.effects
            .wakeups
            .extend(waiters.map(|wakeup| (wakeup, Ok(()))));
        self.settle(id);
    }

    /// Why some of the pool's blocks cannot leave memory, if any cannot.
    pub(crate) fn write_failure(&self) -> Option<Error> {
        let has_unwritable = self.queue(Queue::Unwritable).bytes > 0;
        self.write_failure.clone().filter(|_| has_unwritable)
    }

    /// Lets the unwritable blocks be chosen again.
    pub(crate) fn retry_unwritable(&mut self) {
        if self.write_failure.take().is_some() {
            while let Some(id) = self.queue(Queue::Unwritable).list.front() {
                self.settle(id);
            }
        }
    }

    /// Fails a pool that has used up its quota and would grow past its share, before it displaces
    /// the blocks of other queries.
    pub(crate) fn check_quota(&mut self, bytes: usize) -> Result<()> {
        let Some(error @ Error::QuotaExceeded { .. }) = self.write_failure() else {
            return Ok(());
        };
        let front = self.queue(Queue::Unwritable).list.front();
        if front.is_some_and(|id| {
            self.account
                .query
                .has_quota_for(self.table.bytes(id) as u64)
        }) {
            self.retry_unwritable();
        } else if self.queue(Queue::Unwritable).bytes + bytes > self.account.share_bytes() {
            return Err(error);
        }
        Ok(())
    }
}
