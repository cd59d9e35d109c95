//! The thread that serves a pager's faults.
//!
//! Invariants:
//! 1. It alone moves chunks, one at a time, and looks for new faults between moves.
//! 2. It waits for the disk and for nothing that a faulting thread could hold.
//! 3. The chunks that are present or loading are paid for by its [`Room`].

use std::collections::VecDeque;
use std::io;
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::chunks::{ChunkId, Chunks, Place};
use super::command::{Command, Reply, Shared, report_failure};
use super::kernel::{Access, Fault};
use super::meter::Meter;
use super::room::{MOST_LOADS, Room};
use super::scans::Scans;
use crate::{Block, Error, ReadGuard, Result};

/// Chunks mapped ahead of a scan, at most. Twice as many are read ahead.
const WIDEST_WINDOW: usize = 16;
/// A failed read ends the process, so it is worth trying again.
const READ_ATTEMPTS: usize = 3;

/// A guard that is waiting for its chunks.
struct Hold {
    chunks: Vec<ChunkId>,
    access: Access,
    reply: Reply,
}

pub(super) struct Handler {
    shared: Arc<Shared>,
    waker: Waker,
    commands: mpsc::Receiver<Command>,
    room: Room,
    chunks: Chunks,
    scans: Scans,
    /// Chunks that somebody waits for. They go before those that are only `expected`.
    demanded: VecDeque<ChunkId>,
    expected: VecDeque<ChunkId>,
    loads: Vec<(ChunkId, BoxFuture<'static, Result<ReadGuard>>)>,
    /// Guards are granted one at a time, in order. The first has taken hold if `holding`.
    holds: VecDeque<Hold>,
    holding: bool,
}

impl Handler {
    pub(super) fn new(shared: Arc<Shared>, commands: mpsc::Receiver<Command>, room: Room) -> Self {
        Self {
            waker: Waker::from(Arc::clone(&shared)),
            shared,
            commands,
            chunks: Chunks::new(room.chunk_bytes()),
            room,
            scans: Scans::default(),
            demanded: VecDeque::new(),
            expected: VecDeque::new(),
            loads: Vec::new(),
            holds: VecDeque::new(),
            holding: false,
        }
    }

    pub(super) fn run(mut self) -> io::Result<()> {
        loop {
            // Faults are taken first, so that the command which opens their region is there.
            let faults = self.shared.faults.take()?;
            while let Ok(command) = self.commands.try_recv() {
                if self.obey(command)?.is_break() {
                    return Ok(());
                }
            }
            for fault in faults {
                self.serve(fault)?;
            }
            let moved = self.advance_hold()?
                || self.finish_load()?
                || (self.room.is_recalled(&self.waker) && self.free_one()?)
                || self.start_load()?;
            if !moved {
                self.shared.sleep()?;
            }
        }
    }

    fn meter(&self) -> &Meter {
        &self.shared.meter
    }

    fn obey(&mut self, command: Command) -> io::Result<ControlFlow<()>> {
        match command {
            Command::Open(mapping) => self.chunks.open(mapping),
            Command::Close(region, reply) => {
                self.close(region);
                let _ = reply.send(Ok(()));
            }
            Command::Prefetch(addresses) => self.prefetch(&addresses),
            Command::Hold(addresses, access, reply) => self.holds.push_back(Hold {
                chunks: self.chunks.under(&addresses).collect(),
                access,
                reply,
            }),
            Command::Unhold(addresses) => {
                for id in self.chunks.under(&addresses) {
                    self.chunks.get(id).holds -= 1;
                }
            }
            Command::PageOut(bytes, reply) => {
                let mut freed = 0;
                while freed < bytes && self.free_one()? {
                    freed += self.room.chunk_bytes();
                }
                let _ = reply.send(freed);
            }
            Command::Stop => return Ok(ControlFlow::Break(())),
        }
        Ok(ControlFlow::Continue(()))
    }

    fn close(&mut self, region: usize) {
        self.demanded.retain(|id| id.region != region);
        self.expected.retain(|id| id.region != region);
        self.loads.retain(|(id, _)| id.region != region);
        self.chunks.close(region);
        self.room.shrink_to(self.occupied());
    }

    fn occupied(&self) -> usize {
        self.chunks.present_count() + self.loads.len()
    }

    fn serve(&mut self, Fault { address, access }: Fault) -> io::Result<()> {
        let since = Instant::now();
        let Some(id) = self.chunks.under(&(address..address + 1)).next() else {
            return Ok(());
        };
        self.meter().count(|stats| stats.faults += 1);
        let chunk = self.chunks.get(id);
        if chunk.is_present() {
            self.chunks.allow(id, access)?;
            self.meter().fault_took(since.elapsed());
        } else if !matches!(chunk.place, Place::Lost(_)) {
            chunk.faults.push(since);
            self.demand(id, access);
            self.read_ahead(id, access);
        }
        Ok(())
    }

    fn demand(&mut self, id: ChunkId, access: Access) {
        let chunk = self.chunks.get(id);
        chunk.for_writing |= access == Access::Write;
        if matches!(chunk.place, Place::Out | Place::Queued) {
            chunk.place = Place::Queued;
            // It cannot be pinned yet, but its read need not wait for that.
            if self.demanded.len() + self.loads.len() >= MOST_LOADS {
                chunk.copy.iter().for_each(Block::prefetch);
            }
            self.demanded.push_back(id);
        }
    }

    fn read_ahead(&mut self, from: ChunkId, access: Access) {
        let widest = (self.room.fair_chunks() / 8).clamp(1, WIDEST_WINDOW);
        let (scan, hits) = self.scans.fault(from.region, from.number, widest);
        self.meter()
            .count(|stats| stats.read_ahead_hits += hits as u64);
        for distance in 1..=2 * scan.window {
            let id = scan
                .ahead(distance)
                .map(|number| ChunkId { number, ..from });
            let Some(id) = id.filter(|&id| self.chunks.exists(id)) else {
                break;
            };
            let chunk = self.chunks.get(id);
            if !matches!(chunk.place, Place::Out) {
                continue;
            }
            chunk.copy.iter().for_each(Block::prefetch);
            if distance <= scan.window {
                // A stored chunk comes in clean whatever the scan does, so as not to be rewritten.
                chunk.for_writing = access == Access::Write && chunk.copy.is_none();
                chunk.place = Place::Queued;
                self.expected.push_back(id);
            }
        }
    }

    fn prefetch(&mut self, addresses: &Range<usize>) {
        let most = (self.room.fair_chunks() / 2).saturating_sub(self.expected.len());
        for id in self.chunks.under(addresses).take(most) {
            let chunk = self.chunks.get(id);
            if matches!(chunk.place, Place::Out) {
                chunk.copy.iter().for_each(Block::prefetch);
                chunk.place = Place::Queued;
                self.expected.push_back(id);
            }
        }
    }

    /// Starts or answers the first waiting guard, if either can be done.
    fn advance_hold(&mut self) -> io::Result<bool> {
        let Some(hold) = self.holds.front() else {
            return Ok(false);
        };
        let (ids, access) = (hold.chunks.clone(), hold.access);
        if !self.holding {
            let more = ids
                .iter()
                .filter(|&&id| self.chunks.get(id).holds == 0)
                .count();
            if let Err(error) = self.room.check_holdable(self.chunks.held_count() + more) {
                self.answer_hold(Err(error));
                return Ok(true);
            }
            self.holding = true;
            for &id in &ids {
                self.chunks.get(id).holds += 1;
                if self.chunks.get(id).is_present() {
                    self.chunks.allow(id, access)?;
                } else {
                    self.demand(id, access);
                }
            }
        }
        for &id in &ids {
            match &self.chunks.get(id).place {
                Place::Clean | Place::Dirty => {}
                Place::Lost(error) => {
                    let error = Error::clone(error);
                    self.answer_hold(Err(error));
                    return Ok(true);
                }
                _ => return Ok(false),
            }
        }
        self.answer_hold(Ok(()));
        Ok(true)
    }

    fn answer_hold(&mut self, answer: Result<()>) {
        let Some(hold) = self.holds.pop_front() else {
            return;
        };
        if std::mem::take(&mut self.holding) && answer.is_err() {
            hold.chunks
                .iter()
                .for_each(|&id| self.chunks.get(id).holds -= 1);
        }
        let _ = hold.reply.send(answer);
    }

    /// Takes one step towards bringing in the next queued chunk.
    fn start_load(&mut self) -> io::Result<bool> {
        // One load is kept for demands, so that they never wait behind reading ahead.
        let (queue, most_loads) = if self.demanded.is_empty() {
            (&mut self.expected, MOST_LOADS - 1)
        } else {
            (&mut self.demanded, MOST_LOADS)
        };
        let Some(id) = queue.pop_front_if(|_| self.loads.len() < most_loads) else {
            return Ok(false);
        };
        if !matches!(self.chunks.get(id).place, Place::Queued) {
            return Ok(true);
        }
        if self.occupied() >= self.room.chunks() && !self.room.try_grow() && !self.evict()? {
            if !self.chunks.get(id).is_demanded() {
                self.put_back(id);
                return Ok(true);
            }
            self.room.overdraw();
        }
        let chunk = self.chunks.get(id);
        match chunk.copy.clone() {
            Some(block) => {
                chunk.place = Place::Loading;
                self.loads.push((id, read(block).boxed()));
            }
            None => self.bring_in(id, None)?,
        }
        Ok(true)
    }

    fn finish_load(&mut self) -> io::Result<bool> {
        let mut cx = Context::from_waker(&self.waker);
        let mut polls = self.loads.iter_mut().enumerate();
        let ready = polls.find_map(|(index, (_, load))| match load.poll_unpin(&mut cx) {
            Poll::Ready(outcome) => Some((index, outcome)),
            Poll::Pending => None,
        });
        let Some((index, outcome)) = ready else {
            return Ok(false);
        };
        let (id, _) = self.loads.remove(index);
        match outcome {
            Ok(guard) => {
                self.bring_in(id, Some(&guard))?;
                drop(guard);
                // The region has the bytes now, so the block need not keep them in memory too.
                self.chunks.get(id).copy.iter().for_each(Block::evict);
            }
            Err(error) => self.fail_load(id, error)?,
        }
        Ok(true)
    }

    fn bring_in(&mut self, id: ChunkId, contents: Option<&[u8]>) -> io::Result<()> {
        self.chunks.bring_in(id, contents)?;
        for since in std::mem::take(&mut self.chunks.get(id).faults) {
            self.meter().fault_took(since.elapsed());
        }
        Ok(())
    }

    fn fail_load(&mut self, id: ChunkId, error: Error) -> io::Result<()> {
        if !self.chunks.get(id).faults.is_empty() {
            report_failure(&format!("paged memory cannot be brought back: {error}"));
            return self.chunks.lose(id, error);
        }
        if self.chunks.get(id).holds > 0 {
            self.answer_hold(Err(error));
        }
        self.put_back(id);
        Ok(())
    }

    fn put_back(&mut self, id: ChunkId) {
        let chunk = self.chunks.get(id);
        (chunk.place, chunk.for_writing) = (Place::Out, false);
    }

    /// Gives one chunk's memory back to the budget, if it can.
    fn free_one(&mut self) -> io::Result<bool> {
        let freed = self.occupied() < self.room.chunks() || self.evict()?;
        if freed {
            self.room.shrink_to(self.room.chunks() - 1);
        }
        Ok(freed)
    }

    /// Takes the oldest chunk out of memory, or the oldest clean one if none can be saved.
    fn evict(&mut self) -> io::Result<bool> {
        let Some(mut id) = self.chunks.oldest(|_| true) else {
            return Ok(false);
        };
        if matches!(self.chunks.get(id).place, Place::Dirty) {
            match self.room.pool().allocate_blocking(self.room.chunk_bytes()) {
                Ok(block) => {
                    self.meter().count(|stats| stats.dirty_evictions += 1);
                    self.chunks.save(id, block)?;
                    return self.chunks.release(id).map(|()| true);
                }
                Err(error) => drop(self.shared.failure.set(error)),
            }
            match self
                .chunks
                .oldest(|chunk| matches!(chunk.place, Place::Clean))
            {
                Some(clean) => id = clean,
                None => return Ok(false),
            }
        }
        self.meter().count(|stats| stats.clean_evictions += 1);
        self.chunks.release(id).map(|()| true)
    }
}

async fn read(block: Block) -> Result<ReadGuard> {
    for _ in 1..READ_ATTEMPTS {
        if let Ok(guard) = block.pin().await {
            return Ok(guard);
        }
    }
    block.pin().await
}
