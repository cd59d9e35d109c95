//! The blocks of a byte stream, which its writers and readers share.
//!
//! 1. Written bytes never change, and are readable as soon as the write returns.
//! 2. Nobody waits while holding the lock, and the writer never waits for a reader, whose task may be
//!    queued behind the writer's own thread. If the last block is being read, or is not ready in
//!    memory, the writer goes on in a copy of it.
//! 3. Every segment but the last is full.

use std::sync::Arc;
use std::sync::atomic::{self, Ordering};
use std::task::Waker;

use futures::FutureExt;
use parking_lot::{Mutex, MutexGuard};

use crate::handle::with_overdraft;
use crate::{Block, Error, Need, Pool, Result, WriteGuard};

/// Blocks start at this size and double, so that thousands of short streams cost little.
const FIRST_BLOCK_BYTES: usize = 8 << 10;

#[derive(Debug)]
pub(super) struct Segments {
    pub(super) pool: Pool,
    pub(super) block_bytes: usize,
    pub(super) contents: Mutex<Contents>,
}

#[derive(Debug, Default)]
pub(super) struct Contents {
    pub(super) segments: Vec<Segment>,
    pub(super) finished: bool,
    /// Why the last write failed, so that no reader takes a stream that broke off for complete.
    pub(super) failure: Option<Error>,
    /// Readers that have reached the end, and wait for more.
    pub(super) followers: Vec<Waker>,
    pub(super) bytes: u64,
    pub(super) need: Option<Need>,
}

#[derive(Clone, Debug)]
pub(super) struct Segment {
    /// A reader holds a clone for as long as it pins the block or is about to.
    pub(super) block: Arc<Block>,
    pub(super) filled: usize,
}

impl Segment {
    pub(super) fn is_full(&self) -> bool {
        self.filled == self.block.len()
    }

    /// Pins the block for writing, if no reader is in it and that needs no wait.
    fn try_open(&self, pool: &Pool) -> Option<WriteGuard> {
        if Arc::strong_count(&self.block) > 1 || !self.block.is_resident() {
            return None;
        }
        atomic::fence(Ordering::Acquire);
        with_overdraft(pool, || self.block.pin_mut())
            .now_or_never()?
            .ok()
    }
}

impl Contents {
    fn tail(&self) -> Option<&Segment> {
        self.segments.last().filter(|tail| !tail.is_full())
    }

    fn check_unfinished(&self) -> Result<()> {
        match &self.failure {
            _ if !self.finished => Ok(()),
            Some(aborted @ Error::Aborted(_)) => Err(aborted.clone()),
            _ => Err(Error::Config(
                "cannot write to a finished byte stream".into(),
            )),
        }
    }
}

impl Segments {
    pub(super) fn new(pool: &Pool, block_bytes: usize) -> Self {
        Self {
            pool: pool.clone(),
            block_bytes,
            contents: Mutex::default(),
        }
    }

    /// Writes as much as one block takes, which is at least a byte.
    pub(super) async fn write_some(&self, bytes: &[u8]) -> Result<usize> {
        loop {
            let (tail, written_bytes) = {
                let contents = self.contents.lock();
                contents.check_unfinished()?;
                if let Some(guard) = contents.tail().and_then(|tail| tail.try_open(&self.pool)) {
                    return Ok(commit(contents, guard, bytes));
                }
                (contents.tail().cloned(), contents.bytes)
            };
            let wanted_bytes = (written_bytes as usize).max(bytes.len());
            let opened =
                with_overdraft(&self.pool, || self.new_tail(tail.as_ref(), wanted_bytes)).await;

            let mut contents = self.contents.lock();
            contents.check_unfinished()?;
            let guard = opened.inspect_err(|error| contents.failure = Some(error.clone()))?;
            // Otherwise another handle has written meanwhile, and the copy is out of date.
            if contents.bytes == written_bytes {
                return Ok(commit(contents, guard, bytes));
            }
        }
    }

    /// A copy of the last segment if that has room, or else an empty block.
    async fn new_tail(&self, tail: Option<&Segment>, wanted_bytes: usize) -> Result<WriteGuard> {
        let Some(Segment { block, filled }) = tail else {
            let bytes = wanted_bytes.max(FIRST_BLOCK_BYTES).next_power_of_two();
            return self.pool.allocate(bytes.min(self.block_bytes)).await;
        };
        let mut copy = self.pool.allocate(block.len()).await?;
        copy[..*filled].copy_from_slice(&block.pin().await?[..*filled]);
        Ok(copy)
    }

    /// Ends the stream, unless it has ended already.
    pub(super) fn finish(&self, failure: Option<Error>) {
        let mut contents = self.contents.lock();
        if !std::mem::replace(&mut contents.finished, true) && failure.is_some() {
            contents.failure = failure;
        }
        wake_followers(contents);
    }
}

/// Appends to `guard`, which holds what the last segment does unless that is full. Returns how many
/// of `bytes` it took.
fn commit(mut contents: MutexGuard<'_, Contents>, mut guard: WriteGuard, bytes: &[u8]) -> usize {
    let tail = contents.segments.pop_if(|tail| !tail.is_full());
    let filled = tail.map_or(0, |tail| tail.filled);
    let count = bytes.len().min(guard.len() - filled);
    guard[filled..filled + count].copy_from_slice(&bytes[..count]);

    let segment = Segment {
        block: Arc::new(guard.unpin()),
        filled: filled + count,
    };
    if let Some(need) = contents.need.filter(|_| segment.is_full()) {
        segment.block.hint(need);
    }
    contents.segments.push(segment);
    contents.bytes += count as u64;
    contents.failure = None;
    wake_followers(contents);
    count
}

fn wake_followers(mut contents: MutexGuard<'_, Contents>) {
    let followers = std::mem::take(&mut contents.followers);
    drop(contents);
    followers.into_iter().for_each(Waker::wake);
}
