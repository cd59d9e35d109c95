//! A pin: one count in a block's latch, which its pool pays for.

use super::acquire::{Wait, load, report_refusal};
use crate::{
    buffer::{
        BlockRef, PinStep,
        latch::{Access, Attempt, Entry, Release},
    },
    error::{Error, Result},
};

/// It becomes a guard once the bytes are in memory and checked.
pub(super) struct Pin {
    pub(super) block: BlockRef,
    access: Access,
}

impl Pin {
    /// Pins for reading without a lock, if the block is ready and its pool's allowance covers it.
    #[inline]
    pub(super) fn resident(block: &BlockRef) -> Option<Self> {
        // In a forked child the header may lie in a page that the parent has reused.
        if block.is_inherited() {
            return None;
        }
        let (shard, bytes) = (block.owner(), block.frame_bytes());
        let account = &*shard.account;
        if account.is_cancelled() {
            return None;
        }
        let attempt = block
            .latch
            .pin(Entry::Unlocked, shard.now(), || account.try_spend(bytes));
        let surplus_bytes = match attempt {
            // A writer may have shortened the block between the charge and the pin.
            Attempt::First => bytes - block.frame_bytes(),
            Attempt::Joined { paid } | Attempt::Refused { paid } => usize::from(paid) * bytes,
        };
        if surplus_bytes > 0 {
            shard.manager.ledger.refund(account, surplus_bytes);
        }
        let pinned = !matches!(attempt, Attempt::Refused { .. });
        pinned.then(|| Self::adopt(block.clone(), Access::Read))
    }

    /// Takes charge of a pin that is already counted.
    #[inline]
    pub(super) fn adopt(block: BlockRef, access: Access) -> Self {
        Self { block, access }
    }

    /// Pins the block wherever it is, then follows it until it is ready for `access`.
    pub(super) async fn acquire(block: &BlockRef, access: Access) -> Result<Self> {
        if block.is_inherited() {
            return Err(Error::Forked);
        }
        let (shard, id, mut refund_bytes) = (block.owner(), block.id, 0);
        let begun = shard.update(|state| {
            state.begin_pin(id, access, &mut refund_bytes)?;
            Ok(state.continue_pin(id, access))
        });
        if refund_bytes > 0 {
            shard.manager.ledger.refund(&shard.account, refund_bytes);
        }
        if let Err(error @ (Error::OutOfMemory { .. } | Error::CapExceeded { .. })) = &begun {
            report_refusal(shard, error);
        }
        let mut step = begun?;
        let pin = Self::adopt(block.clone(), access);
        loop {
            step = match step? {
                PinStep::Ready => return Ok(pin),
                PinStep::NeedsFrame => {
                    let _wait = Wait::for_read(shard);
                    Box::pin(load(block)).await?;
                    shard.update(|state| state.continue_pin(id, access))
                }
                PinStep::Wait(news) => {
                    let _wait = Wait::for_read(shard);
                    news.await.unwrap_or(Ok(()))?;
                    shard.update(|state| state.continue_pin(id, access))
                }
                PinStep::Unpack(mut arrival) => {
                    let is_intact = arrival.unpack(&shard.manager.storage.seal);
                    shard.update(|state| {
                        state.finish_unpack(id, arrival, is_intact)?;
                        state.continue_pin(id, access)
                    })
                }
            };
        }
    }

    /// Tells the shard that the block has no pin now. The pool pays until it is queued again.
    #[cold]
    fn report_end(&self) {
        let id = self.block.id;
        self.block.owner().update(|state| match self.access {
            Access::Read => state.end_read_pins(id),
            Access::Write => state.end_write_pin(id),
        });
    }
}

impl Drop for Pin {
    #[inline]
    fn drop(&mut self) {
        let (block, bytes) = (&self.block, self.block.frame_bytes());
        if block.is_inherited() {
            return;
        }
        let release = match self.access {
            Access::Read => block.latch.unpin_reader(),
            Access::Write => Release::ReportAndRefund,
        };
        if release == Release::ReportAndRefund {
            self.report_end();
        }
        if release != Release::Nothing {
            let shard = block.owner();
            shard.manager.ledger.refund(&shard.account, bytes);
        }
    }
}
