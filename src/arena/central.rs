//! The memory that no pool has taken, and the count of what they have.
//!
//! Pools take frames, and *credit* for memory that they allocate on the heap. Both are *committed*
//! until they are given back, even while they lie in a pool's local cache.
//!
//! 1. Committed bytes fit the [room](CentralCache::room_bytes), unless [`Terms::UpTo`] or a lower
//!    capacity has left a debt, which eviction then repays.
//! 2. Resident frames and credit fit the room too, as far as trimming cached pages can make them.

use std::sync::atomic::{AtomicUsize, Ordering::*};

use super::{
    frame::Frame,
    mappings::{Arena, PageSize, PendingAdvice},
};
use crate::{
    error::Result,
    sync::{LockTimer, TimedMutex},
};

/// A huge page is resident at the first touch, which only a cache of this size can overlook.
const SMALLEST_HUGE_CACHE_BYTES: usize = 8 << 20;

/// How far a request may go to be served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Terms {
    /// It reuses cached pages, or takes new ones while this many bytes of the room stay unused.
    ///
    /// Faulting pages in costs more than writing them to a fast disk. So a caller that is refused
    /// evicts a little more, until a cached run is long enough, before it tries other terms.
    Leaving(usize),
    /// It may use all the room, and trade short cached runs for new pages.
    WithinRoom,
    /// It may pass the room, until this many bytes are committed.
    UpTo(usize),
}

#[derive(Default)]
struct State {
    arena: Arena,
    credit_bytes: usize,
}

impl State {
    fn committed_bytes(&self) -> usize {
        self.arena.used_bytes() + self.credit_bytes
    }
}

pub(crate) struct CentralCache {
    state: TimedMutex<State>,
    capacity_bytes: AtomicUsize,
    /// Block records, codec contexts and what pools leave unused, which take their room without asking.
    overhead_bytes: AtomicUsize,
    /// IO buffers in the headroom. They are counted here only for the statistics.
    buffer_bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
    /// The cached pages that had to make way for credit since the arena was last empty.
    trimmed_bytes: AtomicUsize,
    // Copies from the state, to be read without the lock.
    committed_bytes: AtomicUsize,
    credit_bytes: AtomicUsize,
}

impl CentralCache {
    pub(crate) fn new(capacity_bytes: usize, timer: &LockTimer) -> Self {
        Self {
            state: TimedMutex::new(State::default(), timer),
            capacity_bytes: capacity_bytes.into(),
            overhead_bytes: 0.into(),
            buffer_bytes: 0.into(),
            peak_bytes: 0.into(),
            trimmed_bytes: 0.into(),
            committed_bytes: 0.into(),
            credit_bytes: 0.into(),
        }
    }

    pub(crate) fn capacity_bytes(&self) -> usize {
        self.capacity_bytes.load(SeqCst)
    }

    pub(crate) fn set_capacity(&self, bytes: usize) {
        self.capacity_bytes.store(bytes, SeqCst);
    }

    pub(crate) fn overhead_bytes(&self) -> usize {
        self.overhead_bytes.load(SeqCst)
    }

    pub(crate) fn add_overhead(&self, bytes: usize) {
        self.overhead_bytes.fetch_add(bytes, SeqCst);
    }

    pub(crate) fn remove_overhead(&self, bytes: usize) {
        self.overhead_bytes.fetch_sub(bytes, SeqCst);
    }

    pub(crate) fn add_buffer(&self, bytes: usize) {
        self.buffer_bytes.fetch_add(bytes, Relaxed);
        self.peak_bytes.fetch_max(self.used_bytes(), Relaxed);
    }

    pub(crate) fn remove_buffer(&self, bytes: usize) {
        self.buffer_bytes.fetch_sub(bytes, Relaxed);
    }

    /// What may be committed. Overhead takes at most half, or queries would be left to crawl.
    pub(crate) fn room_bytes(&self) -> usize {
        let capacity = self.capacity_bytes();
        capacity - self.overhead_bytes().min(capacity / 2)
    }

    pub(crate) fn committed_bytes(&self) -> usize {
        self.committed_bytes.load(SeqCst)
    }

    pub(crate) fn free_bytes(&self) -> usize {
        self.room_bytes().saturating_sub(self.committed_bytes())
    }

    pub(crate) fn debt_bytes(&self) -> usize {
        self.committed_bytes().saturating_sub(self.room_bytes())
    }

    /// The frames that pools have, in use or at hand.
    pub(crate) fn frame_bytes(&self) -> usize {
        self.state.lock().arena.used_bytes()
    }

    /// What frames may take.
    pub(crate) fn frame_room_bytes(&self) -> usize {
        let credit_bytes = self.credit_bytes.load(Relaxed);
        self.room_bytes().saturating_sub(credit_bytes)
    }

    /// The room that frames should leave unused, so that reservations can vary without pages being
    /// trimmed and faulted in again. It widens with what such trimming has cost so far.
    pub(crate) fn margin_bytes(&self) -> usize {
        let room = self.frame_room_bytes();
        self.trimmed_bytes.load(Relaxed).clamp(room / 32, room / 8)
    }

    /// All that is committed, the overhead that fits beside it, and the IO buffers.
    fn used_bytes(&self) -> usize {
        let (capacity, committed) = (self.capacity_bytes(), self.committed_bytes());
        let overhead = self
            .overhead_bytes()
            .min(capacity.saturating_sub(committed));
        committed + overhead + self.buffer_bytes.load(Relaxed)
    }

    pub(crate) fn peak_bytes(&self) -> usize {
        self.peak_bytes.load(Relaxed)
    }

    /// The frames that are in use, and the cached pages.
    pub(crate) fn resident_bytes(&self) -> usize {
        self.state.lock().arena.resident_bytes()
    }

    /// The used bytes and the cached pages, at one moment.
    pub(crate) fn used_and_cached_bytes(&self) -> (usize, usize) {
        let state = self.state.lock();
        (self.used_bytes(), state.arena.cached_bytes())
    }

    /// A frame of `len` bytes, or of `len + extra` if that many are at hand.
    pub(crate) fn take_frame(
        &self,
        len: usize,
        extra: usize,
        terms: Terms,
        advice: &mut PendingAdvice,
    ) -> Result<Option<Frame>> {
        self.update(|state| {
            let free = self.ceiling(terms).saturating_sub(state.committed_bytes());
            if len > free {
                return Ok(None);
            }
            let room = self.room_bytes().saturating_sub(state.credit_bytes);
            let arena = &mut state.arena;
            let batch = if len + extra <= free {
                len + extra
            } else {
                len
            };
            let take_cached = |arena: &mut Arena, size| {
                (arena.take_cached(size, batch)).or_else(|| arena.take_cached(size, len))
            };
            if let Some(frame) = take_cached(arena, PageSize::Huge) {
                return Ok(Some(frame));
            }
            let is_fragmented = arena.cached_bytes() > room / 3 + len;
            let (margin, may_trade) = match terms {
                Terms::Leaving(margin) => (margin, is_fragmented),
                Terms::WithinRoom | Terms::UpTo(_) => (0, true),
            };
            let kept_bytes = match may_trade {
                true => arena.used_bytes(),
                false => arena.resident_bytes() - arena.cached_small_bytes(),
            };
            if room >= SMALLEST_HUGE_CACHE_BYTES
                && kept_bytes + arena.huge_bytes(len) + margin <= room
                && let Some(frame) = arena.take_huge(len, room, advice)
            {
                return Ok(Some(frame));
            }
            if let Some(frame) = take_cached(arena, PageSize::Small) {
                return Ok(Some(frame));
            }
            if !may_trade && arena.resident_bytes() + len + margin > room {
                return Ok(None);
            }
            let spare = (room - room / 8).saturating_sub(arena.resident_bytes());
            let len = if batch <= spare { batch } else { len };
            arena.take_small(len, room, advice).map(Some)
        })
    }

    /// A frame for a cache that holds nothing but IO buffers, unless pages would have to be trimmed.
    ///
    /// Buffers take huge pages even in a small cache, and trimming would split those.
    pub(crate) fn take_buffer(&self, len: usize) -> Result<Option<Frame>> {
        let mut advice = PendingAdvice::default();
        let frame = self.update(|State { arena, .. }| {
            let room = self.capacity_bytes();
            let growth = room.saturating_sub(arena.resident_bytes());
            let mut sizes = [PageSize::Huge, PageSize::Small].into_iter();
            match sizes.find_map(|size| arena.take_cached(size, len)) {
                None if arena.huge_bytes(len) <= growth => {
                    Ok(arena.take_huge(len, room, &mut advice))
                }
                None if len <= growth => arena.take_small(len, room, &mut advice).map(Some),
                cached => Ok(cached),
            }
        });
        self.carry_out(advice);
        frame
    }

    /// Commits `bytes` for the heap, and returns whether there was room.
    pub(crate) fn take_credit(
        &self,
        bytes: usize,
        terms: Terms,
        advice: &mut PendingAdvice,
    ) -> bool {
        self.update(|state| {
            let fits = bytes <= self.ceiling(terms).saturating_sub(state.committed_bytes());
            if fits {
                state.credit_bytes += bytes;
                self.trim_to_room(state, advice);
            }
            fits
        })
    }

    pub(crate) fn give_back(&self, frames: impl IntoIterator<Item = Frame>, credit_bytes: usize) {
        self.update(|state| {
            state.credit_bytes -= credit_bytes;
            for frame in frames {
                state.arena.give_back(frame);
            }
            if state.committed_bytes() == 0 {
                self.trimmed_bytes.store(0, Relaxed);
            }
        });
    }

    /// Returns to the operating system the cached pages that no longer fit the room.
    pub(crate) fn trim(&self) {
        let mut advice = PendingAdvice::default();
        self.trim_to_room(&mut self.state.lock(), &mut advice);
        self.carry_out(advice);
    }

    /// Returns cached pages to the operating system until at most `resident_bytes` are resident.
    /// Returns how many are.
    pub(crate) fn trim_to(&self, resident_bytes: usize) -> usize {
        let mut advice = PendingAdvice::default();
        let mut state = self.state.lock();
        state.arena.trim(resident_bytes, &mut advice);
        let left = state.arena.resident_bytes();
        drop(state);
        self.carry_out(advice);
        left
    }

    /// Makes the system calls that a request left to do. Call it with no lock held, before the
    /// memory that was granted is touched.
    pub(crate) fn carry_out(&self, advice: PendingAdvice) {
        let vacated = advice.carry_out();
        if !vacated.is_empty() {
            let mut state = self.state.lock();
            for pages in vacated {
                state.arena.vacate(pages);
            }
        }
    }

    fn ceiling(&self, terms: Terms) -> usize {
        match terms {
            Terms::Leaving(_) | Terms::WithinRoom => self.room_bytes(),
            Terms::UpTo(bytes) => bytes,
        }
    }

    /// Trims a little more than it must, so that it is needed less often.
    fn trim_to_room(&self, state: &mut State, advice: &mut PendingAdvice) {
        let room = self.room_bytes().saturating_sub(state.credit_bytes);
        let resident = state.arena.resident_bytes();
        if resident > room {
            state.arena.trim(room - room / 64, advice);
            let trimmed = resident - state.arena.resident_bytes();
            self.trimmed_bytes.fetch_add(trimmed, Relaxed);
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let answer = change(&mut state);
        self.credit_bytes.store(state.credit_bytes, Relaxed);
        self.committed_bytes.store(state.committed_bytes(), SeqCst);
        self.peak_bytes.fetch_max(self.used_bytes(), Relaxed);
        answer
    }
}
