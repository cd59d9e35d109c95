//! A numbered sequence of equal blocks that grows at the back, shrinks at either end, and reads
//! ahead of whoever walks it.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::read_ahead::{Arrival, ReadAhead};
use crate::{Block, Need, Pool, ReadGuard, Result, WriteGuard};

/// Large enough for a device's full bandwidth, small enough for a minimum of a few MiB.
pub(super) const DEFAULT_BLOCK_BYTES: usize = 256 << 10;
/// Beyond this much in flight, no device gets faster.
const MOST_BYTES_AHEAD: usize = 16 << 20;

/// How many blocks one container may fetch ahead. An operator has several containers, and
/// fetching more than its share holds would evict one prefetch for the next.
pub(super) fn allowance(pool: &Pool, block_bytes: usize) -> usize {
    ((pool.share_bytes() / 8).min(MOST_BYTES_AHEAD) / block_bytes).max(1)
}

pub(super) fn arrival_at(block: &Block) -> Arrival {
    if block.is_resident() {
        Arrival::InTime
    } else {
        Arrival::Late
    }
}

#[derive(Debug)]
pub(super) struct BlockList {
    pool: Pool,
    block_bytes: usize,
    /// The number of `blocks[0]`; those before it were released.
    first: usize,
    blocks: VecDeque<Block>,
    need: Option<Need>,
    read_ahead: Mutex<ReadAhead>,
}

impl BlockList {
    pub(super) fn new(pool: &Pool, block_bytes: usize) -> Self {
        Self {
            pool: pool.clone(),
            block_bytes,
            first: 0,
            blocks: VecDeque::new(),
            need: None,
            read_ahead: Mutex::default(),
        }
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The number that the next new block gets.
    fn end(&self) -> usize {
        self.first + self.blocks.len()
    }

    pub(super) fn get(&self, number: usize) -> Option<&Block> {
        self.blocks.get(number.checked_sub(self.first)?)
    }

    pub(super) async fn pin(&self, number: usize) -> Result<ReadGuard> {
        self.visit(number).pin().await
    }

    /// Pins a block for writing. The number after the last one's makes a new block.
    pub(super) async fn pin_mut(&mut self, number: usize) -> Result<WriteGuard> {
        if number + 1 < self.end() {
            return self.visit(number).pin_mut().await;
        }
        if number == self.end() {
            // A pin ends a hint, so a block gets it once it is full.
            if let Some((full, need)) = self.blocks.back().zip(self.need) {
                full.hint(need);
            }
            let guard = self.pool.allocate(self.block_bytes).await?;
            self.blocks.push_back(guard.block().clone());
            return Ok(guard);
        }
        // Appending is no scan: there is nothing beyond the last block to fetch.
        self.blocks[number - self.first].pin_mut().await
    }

    fn visit(&self, number: usize) -> &Block {
        let block = &self.blocks[number - self.first];
        let allowance = allowance(&self.pool, self.block_bytes);
        let arrival = arrival_at(block);
        let wanted = self.read_ahead.lock().visit(number, arrival, allowance);
        wanted
            .map_while(|number| self.get(number))
            .for_each(Block::prefetch);
        block
    }

    pub(super) fn hint(&mut self, need: Need) {
        self.need = Some(need);
        self.blocks.iter().for_each(|block| block.hint(need));
    }

    pub(super) fn release_before(&mut self, number: usize) {
        let count = number.saturating_sub(self.first).min(self.blocks.len());
        self.blocks.drain(..count);
        self.first += count;
    }

    pub(super) fn truncate(&mut self, end: usize) {
        self.blocks.truncate(end.saturating_sub(self.first));
    }

    pub(super) fn clear(&mut self) {
        self.blocks.clear();
        self.first = 0;
        *self.read_ahead.get_mut() = ReadAhead::default();
    }
}
