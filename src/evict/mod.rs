//! Moves memory between pools: which pool loses blocks, and which waiter gets their frames.
//!
//! A *pass* reads every pool's summary, and then locks one pool at a time. The workers run one for
//! each batch of allocations, and a caller runs one when it would otherwise have to wait. Passes
//! may overlap, and may act on stale summaries: that can evict a little too much, but only the
//! central cache grants memory, so it cannot pass the limit.
//!
//! The order of a pool's own blocks is in `buffer/replacement.rs`.

mod cap;
mod scope;
mod serve;
mod stall;

use std::sync::atomic::Ordering::Relaxed;

pub(crate) use cap::{CapRoom, make_room_under_cap};
use scope::Scope;

use crate::{
    buffer::{Manager, Shortage},
    sync::Work,
};

/// A pass that is not done after this many rounds leaves the rest to a worker.
const MOST_ROUNDS: usize = 8;

/// Serves the waiters, repays debts, starts prefetches and chooses victims, as far as it can now.
pub(crate) fn rebalance(manager: &Manager) {
    let shards = manager.shards();
    let scope = Scope::whole(manager, &shards);
    for _ in 0..MOST_ROUNDS {
        serve::serve_demands(&scope);
        let mut shortage = Shortage::Nothing;
        let mut has_new_standby = false;
        for (scope, demanded_bytes) in Scope::capped(manager, &shards)
            .map(|scope| (scope, 0))
            .chain([(scope, serve::demanded_bytes(manager))])
        {
            scope.repay_debt();
            scope.feed_prefetches();
            let outcome = scope.choose_victims(demanded_bytes);
            shortage = shortage.max(outcome.shortage);
            has_new_standby |= outcome.has_new_standby;
        }
        let has_grown = manager.set_shortage(shortage);
        if !has_new_standby && !has_grown && !stall::break_stall(&scope) {
            let has_standby = shards.iter().any(|shard| shard.summary().standby > 0);
            manager.has_standby.store(has_standby, Relaxed);
            return manager.central.trim();
        }
    }
    manager.signal.raise(Work::Rebalance);
}
