//! What a block's owner does to it, and which queue that leaves it in.

use std::sync::Arc;

use super::{
    Need,
    header::Header,
    state::State,
    table::{BlockId, Mark, Place, Queue},
};

impl State {
    /// Puts a block where it now belongs: in a queue, in none, or out of existence.
    pub(super) fn settle(&mut self, id: BlockId) {
        self.dequeue(id);
        let pinned = self.observe(id);
        let slot = &self.table[id];
        if pinned || matches!(slot.place, Place::Writing | Place::Reading) {
            return;
        }
        if slot.is(Mark::Abandoned) {
            return self.free(id);
        }
        if matches!(slot.place, Place::Disk | Place::Gone) {
            return;
        }
        let queue = match slot.need {
            _ if slot.is(Mark::Leaving) && slot.copy.is_some() => Queue::Standby,
            Some(Need::Later) => Queue::Later,
            _ if slot.is(Mark::Prefetched) => Queue::Prefetched,
            _ if slot.worth.is_some() && slot.copy.is_none() => Queue::Discardable,
            Some(Need::Soon) => Queue::Soon,
            _ if slot.is(Mark::Proven) => Queue::Main,
            _ => Queue::Probation,
        };
        // In these queues a pin changes nothing until eviction comes upon the block.
        if slot.need.is_none()
            && matches!(queue, Queue::Main | Queue::Probation | Queue::Discardable)
        {
            slot.header.latch.unwatch();
        }
        let is_hurried = slot.is(Mark::Hurried);
        self.enqueue(id, queue);
        if queue == Queue::Standby && is_hurried {
            self.reclaim(id);
        }
    }

    /// Takes note of any pin since the last look, which uses up the hint. Says if one remains.
    pub(super) fn observe(&mut self, id: BlockId) -> bool {
        let slot = &mut self.table[id];
        let sighting = slot.header.latch.watch();
        if sighting.touched {
            slot.need = (slot.need == Some(Need::Once)).then_some(Need::Later);
            for mark in [Mark::Leaving, Mark::Hurried, Mark::Declared] {
                slot.set(mark, false);
            }
        }
        sighting.pinned
    }

    pub(super) fn hint(&mut self, id: BlockId, need: Need) {
        self.observe(id);
        let slot = &mut self.table[id];
        slot.need = Some(need);
        if need == Need::Soon {
            slot.set(Mark::Leaving, false);
        }
        // A prefetch that has yet to start keeps its turn, unless the hint takes it back.
        if slot.queue != Some(Queue::Wanted) || need == Need::Later {
            self.settle(id);
        }
        self.rank_by_hint(id, need);
    }

    pub(super) fn truncate(&mut self, header: &Header, len: usize) {
        let tail = header.truncate(len);
        header.account.refund(tail.bytes().len());
        self.pool(header.account.id).stats.used_bytes -= tail.bytes().len();
        self.arena.give_back(tail);
    }

    pub(super) fn end_write(&mut self, header: &Header) {
        header.latch.unpin_writer();
        header.account.refund(header.frame_bytes());
        if matches!(self.table[header.id].place, Place::Memory | Place::Writing) {
            header.latch.open();
        }
        self.settle(header.id);
    }

    /// Notes that the block's last handle is gone.
    pub(super) fn abandon_block(&mut self, header: &Arc<Header>) {
        self.table[header.id].set(Mark::Abandoned, true);
        self.settle(header.id);
    }

    fn free(&mut self, id: BlockId) {
        let slot = &self.table[id];
        let pool = slot.pool();
        if matches!(slot.place, Place::Memory | Place::Arrived) {
            assert!(
                slot.header.latch.close(),
                "a block with no handle gets no pin"
            );
            self.drop_frame(id);
        }
        self.drop_copy(id);
        self.table.remove(id);
        let state = self.pool(pool);
        state.blocks -= 1;
        state.newest.take_if(|newest| *newest == id);
        self.close_if_unused(pool);
    }

    /// Frees the frame of a block whose latch is closed.
    pub(super) fn drop_frame(&mut self, id: BlockId) {
        if self.end_prefetch(id) {
            self.prefetch_stats.wasted += 1;
        }
        let slot = &mut self.table[id];
        slot.place = if slot.copy.is_some() {
            Place::Disk
        } else {
            Place::Gone
        };
        slot.set(Mark::Leaving, false);
        slot.set(Mark::Hurried, false);
        self.pools[slot.pool().0].stats.used_bytes -= slot.bytes();
        self.arena.give_back(slot.header.take_frame());
    }

    /// Frees the block's disk space, if it has any.
    pub(super) fn drop_copy(&mut self, id: BlockId) {
        self.unrank(id);
        if let Some(copy) = self.table[id].copy.take() {
            self.tiers.release(copy.extent);
        }
    }
}
