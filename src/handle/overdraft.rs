//! Permission to pin past what the budget has promised, for work that frees memory or cannot fail.

use std::sync::atomic::Ordering::SeqCst;

use super::pool::Pool;
use crate::error::{Error, Result};

/// While one lives, its pool is never refused for want of room: eviction repays the excess, and
/// the runtime's headroom covers it meanwhile. Its holder must pin little, and briefly.
pub(super) struct Overdraft(Pool);

impl Overdraft {
    pub(super) fn of(pool: &Pool) -> Self {
        pool.account().overdrafts.fetch_add(1, SeqCst);
        Self(pool.clone())
    }
}

impl Drop for Overdraft {
    fn drop(&mut self) {
        self.0.account().overdrafts.fetch_sub(1, SeqCst);
    }
}

/// Runs `attempt`, and again with an overdraft if the pool may not pin so much.
pub(crate) async fn with_overdraft<T, F: Future<Output = Result<T>>>(
    pool: &Pool,
    attempt: impl Fn() -> F,
) -> Result<T> {
    match attempt().await {
        Err(Error::OutOfMemory { .. } | Error::CapExceeded { .. }) => {}
        outcome => return outcome,
    }
    let _overdraft = Overdraft::of(pool);
    attempt().await
}
