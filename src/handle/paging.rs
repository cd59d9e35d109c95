//! What is different about a pager's pool. A thread that faults cannot be given an error, so:
//!
//! 1. The pool cannot be cancelled.
//! 2. Its blocks are read back even when that takes the budget into debt.
//! 3. Its claims last, but are given back when the share shrinks or an admission waits for them.

use std::sync::atomic::Ordering::SeqCst;

use super::{overdraft::Overdraft, pool::Pool};
use crate::error::{Error, Result};

/// A pool that serves a pager for as long as this lives.
pub(crate) struct PagedPool {
    pool: Pool,
    _overdraft: Overdraft,
}

impl PagedPool {
    pub(crate) fn new(pool: Pool) -> Result<Self> {
        let account = pool.account();
        // Under the lock, so that no cancellation comes between the check and the mark.
        let was_paged = pool.shard()?.inspect(|_| {
            account.check_live()?;
            Ok(account.paged.swap(true, SeqCst))
        })?;
        if was_paged {
            return Err(Error::Config(format!(
                "the pool {:?} has a pager already: clone that, or admit another pool",
                pool.name()
            )));
        }
        let _overdraft = Overdraft::of(&pool);
        Ok(Self { pool, _overdraft })
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Waits until the share changes, or an admission waits for the pool's claims. Returns whether
    /// one does.
    pub(crate) fn recall(&self) -> impl Future<Output = Result<bool>> + Send + use<> {
        let (pool, seen_bytes) = (self.pool.clone(), self.pool.share_bytes());
        async move {
            let (account, ledger) = (pool.account(), &pool.shard()?.manager.ledger);
            loop {
                let change = ledger.share_changes.listen();
                if account.share_bytes() != seen_bytes {
                    return Ok(false);
                }
                if account.guarantee_bytes() > account.minimum_bytes()
                    && ledger.is_admission_imminent()
                {
                    return Ok(true);
                }
                let _ = change.await;
            }
        }
    }
}

impl Drop for PagedPool {
    fn drop(&mut self) {
        self.pool.account().paged.store(false, SeqCst);
    }
}
