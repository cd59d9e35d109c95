//! The life of a block and of its pool: what their owner does, and which queue that leads to.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use super::{
    demand::Request,
    shard::{Demand, QueueState, Shard, ShardState},
    slot::{BlockId, BlockState, Flag, Need, Queue},
    summary::Summary,
};
use crate::{
    error::Error,
    stats::{PoolStats, Totals},
    sync::Work,
    tier::Extent,
};

/// The most runs of freed disk space that a pool keeps before it releases them.
const MOST_FREED_EXTENTS: usize = 32;

impl Shard {
    /// Fails the pool's waits and later calls with `reason`, withdraws its IO, and frees all of its
    /// blocks that are not pinned. A pager's pool is left alone.
    pub(crate) fn cancel(&self, reason: Error) {
        if !self.maintain(|state| state.cancel(&reason)) {
            return;
        }
        let tickets = self.tickets.lock();
        let writes = tickets.writes.iter().flat_map(|(_, batch)| batch);
        for ticket in writes.chain(tickets.prefetches.values()) {
            ticket.cancel();
        }
        drop(tickets);
        self.fail_demands(&reason);
        self.account.cancellation.notify_all();
        self.account.query.cap_changes.notify_all();
        self.manager.ledger.share_changes.notify_all();
    }

    pub(super) fn fail_demands(&self, reason: &Error) {
        let is_ours = |demand: &Demand| {
            demand
                .shard
                .as_deref()
                .is_some_and(|shard| std::ptr::eq(shard, self))
        };
        let failed = self
            .manager
            .demands
            .update(|queue| queue.remove_if(is_ours));
        if !failed.is_empty() {
            self.manager.signal.raise(Work::Rebalance);
        }
        for demand in failed {
            demand.fail(reason.clone());
        }
    }

    /// The pool's counters, and its part in those of the runtime.
    pub(crate) fn stats(&self) -> (PoolStats, Totals) {
        let (account, waited) = (
            &self.account,
            Duration::from_nanos(self.wait_nanos.load(Relaxed)),
        );
        self.inspect(|state| {
            let stats = PoolStats {
                name: account.share.name().into(),
                query: account.query.id,
                tenant: account.query.tenant.name().into(),
                minimum_bytes: account.minimum_bytes(),
                share_bytes: account.share_bytes(),
                blocks: state.table.len(),
                wait_seconds: waited.as_secs_f64(),
                ..state.stats.clone()
            };
            (
                stats,
                Totals {
                    waited,
                    ..state.totals.clone()
                },
            )
        })
    }
}

impl Demand {
    /// Gives the waiter an error. The demand must be out of the queue.
    pub(crate) fn fail(self, error: Error) {
        match self.request {
            Request::Frame(reply) | Request::Credit(reply) => drop(reply.send(Err(error))),
            Request::Load(block) => {
                block
                    .owner()
                    .maintain(|state| state.wake_block_waiters(block.id, Err(error)));
            }
            Request::Shrink(_) => {}
        }
    }
}

impl ShardState {
    /// Puts a block where it now belongs: in a queue, in none, or out of existence.
    pub(super) fn settle(&mut self, id: BlockId) {
        self.dequeue(id);
        let pinned = self.observe(id);
        let slot = &self.table[id];
        if pinned || matches!(slot.state, BlockState::Writing | BlockState::Reading) {
            return;
        }
        if slot.is(Flag::Abandoned) {
            return self.free(id);
        }
        if self.account.is_cancelled() {
            return self.drop_contents(id);
        }
        if matches!(slot.state, BlockState::Disk | BlockState::Discarded) {
            return;
        }
        let queue = match slot.need {
            _ if slot.is(Flag::Victim) && slot.copy.is_some() => Queue::Standby,
            Some(Need::Later) => Queue::Later,
            _ if slot.is(Flag::Prefetched) => Queue::Prefetched,
            _ if slot.worth.is_some() && slot.copy.is_none() => Queue::Discardable,
            Some(Need::Soon) => Queue::Soon,
            _ if slot.is(Flag::Reused) => Queue::Main,
            _ => Queue::Probation,
        };
        // In these queues a pin changes nothing until eviction comes upon the block.
        if slot.need.is_none()
            && matches!(queue, Queue::Main | Queue::Probation | Queue::Discardable)
        {
            self.table.header(id).latch.unwatch();
        }
        let is_forced = slot.is(Flag::Forced);
        self.enqueue(id, queue);
        if queue == Queue::Standby && is_forced {
            self.reclaim(id);
        }
    }

    /// Takes note of any pin since the last look, which uses up the hint. Says if one remains.
    pub(super) fn observe(&mut self, id: BlockId) -> bool {
        let snapshot = self.table.header(id).latch.watch();
        let slot = &mut self.table[id];
        if snapshot.touched {
            slot.need = (slot.need == Some(Need::Once)).then_some(Need::Later);
            for flag in [Flag::Victim, Flag::Forced, Flag::Declared] {
                slot.set(flag, false);
            }
        }
        snapshot.pinned
    }

    pub(crate) fn hint(&mut self, id: BlockId, need: Need) {
        self.observe(id);
        let slot = &mut self.table[id];
        slot.need = Some(need);
        if need == Need::Soon {
            slot.set(Flag::Victim, false);
        }
        // A prefetch that has yet to start keeps its turn, unless the hint takes it back.
        if slot.queue != Some(Queue::Wanted) || need == Need::Later {
            self.settle(id);
        }
        self.rank_by_hint(id, need);
    }

    /// Shortens a block that is pinned for writing. Returns the bytes freed.
    pub(crate) fn truncate(&mut self, id: BlockId, len: usize) -> usize {
        let tail = self.table.header(id).truncate(len);
        let freed_bytes = tail.len();
        self.free_frame(tail);
        freed_bytes
    }

    pub(crate) fn end_write_pin(&mut self, id: BlockId) {
        let latch = &self.table.header(id).latch;
        latch.unpin_writer();
        if matches!(
            self.table[id].state,
            BlockState::Memory | BlockState::Writing
        ) {
            latch.open();
        }
        self.settle(id);
    }

    /// Follows the last unpin of a watched block, which may have been freed since.
    pub(crate) fn end_read_pins(&mut self, id: BlockId) {
        if self.table[id].state != BlockState::Vacant {
            self.settle(id);
        }
    }

    /// Notes that the block's last handle is gone.
    pub(crate) fn abandon_block(&mut self, id: BlockId) {
        self.table[id].set(Flag::Abandoned, true);
        self.settle(id);
    }

    /// Notes that the pool's last handle is gone.
    pub(crate) fn abandon_pool(&mut self) {
        self.is_abandoned = true;
    }

    /// Returns whether the pool was cancelled by this call.
    fn cancel(&mut self, reason: &Error) -> bool {
        if self.account.is_paged() || self.account.is_cancelled() {
            return false;
        }
        self.account.cancel(reason.clone());
        let block_waiters = std::mem::take(&mut self.block_waiters)
            .into_values()
            .flatten();
        for wakeup in block_waiters.chain(self.write_waiters.drain(..)) {
            self.effects.wakeups.push((wakeup, Err(reason.clone())));
        }
        self.drop_queued_writes();
        for id in self.table.ids() {
            self.end_read_pins(id);
        }
        true
    }

    fn free(&mut self, id: BlockId) {
        self.drop_contents(id);
        let state = self.table[id].state;
        assert_eq!(
            state,
            BlockState::Discarded,
            "a block with no handle gets no pin"
        );
        self.block_waiters.remove(&id);
        self.table.remove(id);
        self.newest.take_if(|newest| *newest == id);
    }

    /// Frees the memory and disk space of a block that has no queue, unless a pin has just come.
    fn drop_contents(&mut self, id: BlockId) {
        if matches!(
            self.table[id].state,
            BlockState::Memory | BlockState::Arrived
        ) {
            if !self.table.header(id).latch.close() {
                // The latch is watched, so that pin's end settles the block again.
                return;
            }
            self.drop_frame(id);
        }
        self.drop_copy(id);
        self.table[id].state = BlockState::Discarded;
    }

    /// Frees the frame of a block whose latch is closed.
    pub(super) fn drop_frame(&mut self, id: BlockId) {
        self.totals.prefetch.wasted += u64::from(self.end_prefetch(id));
        let slot = &mut self.table[id];
        slot.state = match slot.copy {
            Some(_) => BlockState::Disk,
            None => BlockState::Discarded,
        };
        slot.set(Flag::Victim, false);
        slot.set(Flag::Forced, false);
        self.free_frame(self.table.header(id).take_frame());
    }

    /// Frees the block's disk space, if it has any.
    pub(super) fn drop_copy(&mut self, id: BlockId) {
        self.unrank(id);
        if let Some(copy) = self.table[id].copy.take() {
            self.stats.disk_bytes -= copy.extent.bytes();
            self.account.query.uncharge_disk(copy.extent.bytes());
            self.free_extent(copy.extent);
        }
    }

    pub(super) fn free_extent(&mut self, extent: Extent) {
        let freed = &mut self.freed_extents;
        match freed
            .last_mut()
            .and_then(|last| last.join(extent).map(|joined| (last, joined)))
        {
            Some((last, joined)) => *last = joined,
            None => freed.push(extent),
        }
        let bytes: u64 = freed.iter().map(|extent| extent.bytes()).sum();
        if bytes > self.manager.storage.release_batch_bytes || freed.len() >= MOST_FREED_EXTENTS {
            self.release_extents();
        }
    }

    /// Gives the disk space that the pool has freed back to the tiers.
    pub(crate) fn release_extents(&mut self) {
        self.effects.released.append(&mut self.freed_extents);
    }

    /// Gives back what an idle pool has no use for.
    pub(crate) fn shrink(&mut self) {
        self.release_extents();
        self.table.shrink();
    }

    pub(super) fn queue(&self, queue: Queue) -> &QueueState {
        &self.queues[queue as usize]
    }

    /// Puts a block that is in no queue at the back of one.
    pub(super) fn enqueue(&mut self, id: BlockId, queue: Queue) {
        assert_eq!(self.table[id].queue.replace(queue), None);
        let state = &mut self.queues[queue as usize];
        state.bytes += self.table.bytes(id);
        match (queue, self.table[id].worth) {
            (Queue::Discardable, Some(worth)) => drop(self.discardable.insert((worth, id))),
            _ => state.list.push_back(&mut self.table, id),
        }
    }

    /// Takes a block out of the queue that it is in, if any.
    pub(super) fn dequeue(&mut self, id: BlockId) {
        let Some(queue) = self.table[id].queue.take() else {
            return;
        };
        let state = &mut self.queues[queue as usize];
        state.bytes -= self.table.bytes(id);
        match (queue, self.table[id].worth) {
            (Queue::Discardable, Some(worth)) => drop(self.discardable.remove(&(worth, id))),
            _ => state.list.remove(&mut self.table, id),
        }
    }

    /// Ends every change: bounds the local cache, and closes the pool if nothing is left of it.
    pub(super) fn tidy(&mut self) {
        let is_over = self.is_abandoned && self.table.len() == 0;
        if is_over || self.account.is_cancelled() {
            self.flush_cache();
            self.release_extents();
        } else if self.cache.bytes() > 0 {
            self.cache
                .enforce(self.cache_limit_bytes(), &self.manager.central);
        }
        if self.unreserved_bytes > 0 {
            self.update_room_left(is_over || self.account.is_cancelled());
        }
        if is_over {
            self.effects.lease = self.lease.take();
        }
    }

    pub(super) fn summarize(&self) -> Summary {
        Summary {
            used: self.stats.used_bytes,
            cached: self.cache.bytes(),
            standby: self.queue(Queue::Standby).bytes,
            writing: self.writing_bytes,
            queued: self.queued_bytes,
            reading: self.reading_bytes,
            unwritable: self.queue(Queue::Unwritable).bytes,
            prefetch: self.next_prefetch().map_or(0, |id| self.table.bytes(id)),
            rank: self.next_victim().map(|(rank, _)| rank),
            least_worth: self.discardable.first().map(|(worth, _)| worth.get()),
        }
    }
}
