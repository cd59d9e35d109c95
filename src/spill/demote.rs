//! Moves the coldest blocks of a tier that is nearly full to a colder one.
//!
//! A block is read into the headroom, checked, written lower down, and switched over only once that
//! copy is whole, so it is readable throughout. The coldest block of a tier is the oldest among the
//! fronts of the pools' LRU lists for it.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use parking_lot::Mutex;
use spillring_io::{AlignedBuf, Class, Client};

use crate::{
    buffer::{BlockRef, Manager},
    sync::Work,
    tier::{Extent, Stored, TierId},
};

#[derive(Clone, Default)]
struct TierState {
    /// What is on its way down.
    leaving_bytes: u64,
    is_demoting: bool,
    /// What had been written to the tier when a demotion failed. None is tried until that changes.
    paused_at: Option<u64>,
}

struct State {
    tiers: Vec<TierState>,
    /// Demotions that have been read, for a worker to check and pass on.
    fetched: Vec<(Demotion, AlignedBuf)>,
    /// The buffers of all demotions. They get half of the headroom.
    buffer_bytes: u64,
}

/// The move of one stored block to a colder tier.
struct Demotion {
    block: BlockRef,
    from: Stored,
}

pub(super) struct Demoter {
    manager: Arc<Manager>,
    state: Mutex<State>,
    /// Demotions are nobody's work, so no query is charged for them.
    client: Client,
}

impl Demoter {
    pub(super) fn new(manager: &Arc<Manager>) -> Self {
        let state = State {
            tiers: vec![TierState::default(); manager.storage.tier_count()],
            fetched: Vec::new(),
            buffer_bytes: 0,
        };
        Self {
            manager: Arc::clone(manager),
            state: Mutex::new(state),
            client: Client::new(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.state.lock().buffer_bytes == 0
    }

    /// Passes on the blocks that have been read, and starts to read more.
    pub(super) fn step(self: &Arc<Self>) {
        if !self.manager.migrates() {
            return;
        }
        let fetched = std::mem::take(&mut self.state.lock().fetched);
        for (demotion, buffer) in fetched {
            self.pass_down(demotion, buffer);
        }
        for tier in (0..self.manager.storage.tier_count() - 1).map(TierId) {
            while self.start_next(tier).is_some() {}
        }
    }

    /// Returns `None` if the tier has no block that should and can move now.
    fn start_next(self: &Arc<Self>, tier: TierId) -> Option<()> {
        let (manager, storage) = (&self.manager, &self.manager.storage);
        let most_bytes = manager.ledger.budget().headroom_bytes() as u64 / 2;
        let is_due = |state: &State, bytes: u64| {
            let TierState {
                leaving_bytes,
                is_demoting,
                paused_at,
            } = state.tiers[tier.0];
            paused_at != Some(storage.counters(tier).bytes_written.load(Relaxed))
                && storage.excess_bytes(tier, is_demoting) > leaving_bytes
                && (state.buffer_bytes == 0 || state.buffer_bytes + bytes <= most_bytes)
        };
        is_due(&self.state.lock(), 0).then_some(())?;
        let shards = manager.shards();
        let offers = shards
            .iter()
            .filter_map(|shard| Some((shard.inspect(|state| state.coldest_on(tier))?, shard)));
        let ((_, bytes), shard) = offers.max_by_key(|&((age, _), _)| age)?;
        storage.has_room_below(tier, bytes).then_some(())?;
        if bytes > most_bytes {
            // It is too large to move, and so stays out of the list for good.
            return shard
                .maintain(|state| state.begin_demotion(tier, bytes))
                .map(drop);
        }

        let mut state = self.state.lock();
        is_due(&state, bytes).then_some(())?;
        state.buffer_bytes += bytes;
        let of_tier = &mut state.tiers[tier.0];
        of_tier.leaving_bytes += bytes;
        of_tier.is_demoting = storage.excess_bytes(tier, true) > of_tier.leaving_bytes;
        drop(state);
        manager.central.add_buffer(bytes as usize);
        match shard.maintain(|state| state.begin_demotion(tier, bytes)) {
            Some((block, from)) => self.fetch(Demotion { block, from }),
            None => self.release_buffer(tier, bytes, false),
        }
        Some(())
    }

    fn fetch(self: &Arc<Self>, demotion: Demotion) {
        let (extent, this) = (demotion.from.extent, Arc::clone(self));
        let buffer = AlignedBuf::zeroed(extent.bytes() as usize);
        let request = self.manager.storage.files.read(extent, buffer);
        self.client.submit_with(
            request.with_class(Class::Migration),
            move |result, buffer| {
                if result.is_err() {
                    return this.end(&demotion, None);
                }
                let counters = this.manager.storage.counters_at(extent);
                counters.bytes_read.fetch_add(extent.bytes(), Relaxed);
                this.state.lock().fetched.push((demotion, buffer));
                this.manager.signal.raise(Work::Rebalance);
            },
        );
    }

    fn pass_down(self: &Arc<Self>, demotion: Demotion, mut buffer: AlignedBuf) {
        let (storage, Demotion { block, from }) = (&self.manager.storage, &demotion);
        let is_wanted = storage.seal.verify(&mut buffer, from.digest)
            && block
                .owner()
                .inspect(|state| state.is_demoting(block.id, *from));
        let mut colder = (storage.tier_of(from.extent).0 + 1..storage.tier_count()).map(TierId);
        let place = || colder.find_map(|tier| storage.place_in(tier, from.extent.bytes()));
        let Some(to) = is_wanted.then(place).flatten() else {
            return self.end(&demotion, None);
        };
        let pool = block.owner().account.share.name();
        let span = tracing::debug_span!(parent: None, "demotion", pool, bytes = buffer.len());
        let (request, this) = (storage.files.write(to, buffer), Arc::clone(self));
        self.client.submit_with(
            request.with_class(Class::Migration),
            move |result, buffer| {
                drop((span, buffer));
                let (storage, written) = (&this.manager.storage, result.is_ok().then_some(to));
                match result {
                    Ok(()) => drop(
                        storage
                            .counters_at(to)
                            .bytes_written
                            .fetch_add(to.bytes(), Relaxed),
                    ),
                    Err(cause) => storage.fail(to, cause),
                }
                this.end(&demotion, written);
            },
        );
    }

    fn end(&self, Demotion { block, from }: &Demotion, to: Option<Extent>) {
        let was_wanted = block
            .owner()
            .maintain(|state| state.end_demotion(block.id, *from, to));
        let tier = self.manager.storage.tier_of(from.extent);
        self.release_buffer(tier, from.extent.bytes(), was_wanted && to.is_none());
    }

    fn release_buffer(&self, tier: TierId, bytes: u64, has_failed: bool) {
        self.manager.central.remove_buffer(bytes as usize);
        let mut state = self.state.lock();
        state.buffer_bytes -= bytes;
        state.tiers[tier.0].leaving_bytes -= bytes;
        if has_failed {
            let written = self
                .manager
                .storage
                .counters(tier)
                .bytes_written
                .load(Relaxed);
            state.tiers[tier.0].paused_at = Some(written);
        }
        drop(state);
        self.manager.signal.raise(Work::Rebalance);
    }
}
