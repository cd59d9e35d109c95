//! Leave to pin past what the budget has promised, for work that frees memory or cannot fail.

use std::sync::atomic::Ordering::SeqCst;

use super::Pool;

/// While one lives, its pool is never refused for want of room: eviction repays the excess, and
/// the runtime's headroom covers it meanwhile. Its holder must pin little, and briefly.
pub(crate) struct Overdraft(Pool);

impl Overdraft {
    pub(crate) fn of(pool: &Pool) -> Self {
        pool.account().overdrafts.fetch_add(1, SeqCst);
        Self(pool.clone())
    }
}

impl Drop for Overdraft {
    fn drop(&mut self) {
        self.0.account().overdrafts.fetch_sub(1, SeqCst);
    }
}
