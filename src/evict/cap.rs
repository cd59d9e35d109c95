//! Makes room under a query's memory cap, by evicting the blocks of that query's pools.
//!
//! The caller does this for itself, before it asks for the memory. It listens to the query's
//! `cap_changes` first, so that it can wait if writes have to come between.

use super::{
    scope::{Scope, signed},
    stall::{retry_writes, write_failure},
};
use crate::{
    budget::CapCharge,
    buffer::{Shard, Summary},
    error::{Error, Result},
};

/// How an attempt to make room ended.
pub(crate) enum CapRoom {
    Charged(CapCharge),
    /// Memory is on its way out.
    Pending,
}

/// Counts `bytes`, which the pool has paid for, against its query's cap.
///
/// # Errors
///
/// If the blocks in the way cannot be written, and have had their second try as `has_retried` says.
pub(crate) fn make_room_under_cap(
    shard: &Shard,
    bytes: usize,
    has_retried: &mut bool,
) -> Result<CapRoom> {
    let (manager, query) = (&*shard.manager, &shard.account.query);
    let charged = || Ok(CapRoom::Charged(CapCharge::adopt(query, bytes)));
    if query.try_charge(bytes) {
        return charged();
    }
    let shards = manager.shards();
    let mut scopes = Scope::capped(manager, &shards);
    let Some(scope) = scopes.find(|scope| scope.shards[0].account.query.id == query.id) else {
        return Err(Error::Cancelled);
    };
    while !query.try_charge(bytes) {
        let lacking = (signed(bytes) - scope.free_bytes()).max(0).unsigned_abs();
        if scope.free_some(lacking + scope.step_bytes())
            || scope.choose_victims(bytes).has_new_standby
        {
            continue;
        }
        // The local caches do not count against a cap.
        let is_exhausted = |summary| {
            Summary {
                cached: 0,
                ..summary
            }
            .is_exhausted()
        };
        if !scope.summaries().all(|(_, summary)| is_exhausted(summary)) {
            return Ok(CapRoom::Pending);
        }
        // A debt must not stop a pool from having what it was promised.
        if query.charge_up_to(bytes, query.allowed_bytes()) {
            break;
        }
        match write_failure(scope.shards) {
            None => return Ok(CapRoom::Pending),
            Some(_) if shard.account.is_paged() => {
                query.charge_up_to(bytes, usize::MAX);
                break;
            }
            Some(failure) if *has_retried => return Err(failure.blaming(query.describe())),
            Some(_) => {
                *has_retried = true;
                retry_writes(&scope);
            }
        }
    }
    charged()
}
