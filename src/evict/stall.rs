//! Settles the first demand when nothing that is under way could ever serve it.
//!
//! Every demand has been paid for, so only three things can keep it waiting once all evictable
//! blocks are gone. Block records and debts must not stop a pool from having what it was promised,
//! so the demand is granted in spite of them. Unwritable blocks mean that some query has to fail.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    scope::{Scope, by_query, signed},
    serve::grant_up_to,
};
use crate::{
    buffer::{Demand, Request, Shard},
    error::Error,
    sync::{AgingQueue, QueueKey},
};

/// Returns whether anything changed.
pub(super) fn break_stall(scope: &Scope<'_>) -> bool {
    let manager = scope.manager;
    if manager.demands.is_empty() {
        return false;
    }
    let first = manager.demands.update(|queue| {
        let (key, demand) = queue.front()?;
        let block = match &demand.request {
            Request::Load(block) => Some(block.clone()),
            _ => None,
        };
        Some((
            key,
            demand.shard.clone(),
            block,
            demand.reclaimed_before,
            demand.bytes,
        ))
    });
    let Some((key, shard, block, reclaimed_before, bytes)) = first else {
        return false;
    };
    let is_load = block.is_some();
    if block.is_some_and(|block| !block.owner().inspect(|state| state.needs_frame(block.id))) {
        // Another pin of the same block got its frame, and only one of them has paid.
        drop(manager.demands.update(|queue| queue.remove(key)));
        return true;
    }

    let is_stalled = scope.summaries().all(|(_, summary)| summary.is_exhausted());
    // Busy neighbours can keep writes under way for ever, so a long wait counts as well.
    let capacity = manager.central.capacity_bytes();
    let is_overdue = manager.reclaimed_bytes.load(Relaxed) - reclaimed_before > 2 * capacity as u64;
    if !is_stalled && !is_overdue {
        return false;
    }
    if grant_up_to(manager, key, capacity.max(manager.ledger.allowed_bytes())) {
        return true;
    }
    // Without a failure, the memory is on its way back from some thread, which will say so.
    let failure = write_failure(scope.shards).filter(|_| is_stalled);
    let (Some(shard), Some(failure)) = (shard, failure) else {
        return false;
    };
    let retry = |queue: &mut AgingQueue<Demand>| {
        let demand = queue.get_mut(key);
        demand.is_none_or(|demand| !std::mem::replace(&mut demand.has_retried, true))
    };
    if manager.demands.update(retry) {
        retry_writes(scope);
    } else if is_load && shard.account.is_paged() {
        // A thread that faults cannot be given an error.
        grant_up_to(manager, key, usize::MAX);
    } else {
        fail_a_query(scope, key, &shard, bytes, failure);
    }
    true
}

/// Why some blocks of `shards` cannot leave memory, if any cannot.
pub(super) fn write_failure(shards: &[Arc<Shard>]) -> Option<Error> {
    let mut failing = shards.iter().filter(|shard| shard.summary().unwritable > 0);
    failing.find_map(|shard| shard.inspect(|state| state.write_failure()))
}

/// Gives every folder and every unwritable block of the scope another try.
pub(super) fn retry_writes(scope: &Scope<'_>) {
    scope.manager.storage.forgive();
    for shard in scope.shards {
        shard.maintain(|state| state.retry_unwritable());
    }
}

/// Fails the demand, unless another query is to blame for the memory that cannot be freed. Then it
/// cancels that query, which frees its memory and its disk space.
fn fail_a_query(scope: &Scope<'_>, key: QueueKey, asker: &Shard, bytes: usize, failure: Error) {
    let own = &asker.account.query;
    let is_own = |shards: &[Arc<Shard>]| shards[0].account.query.id == own.id;
    // Memory within a guarantee is in nobody's way, so only what lies past it counts.
    let excess_bytes = |shard: &Arc<Shard>| {
        let asked_bytes = if std::ptr::eq(&**shard, asker) {
            bytes
        } else {
            0
        };
        signed(shard.summary().used + asked_bytes) - signed(shard.account.guarantee_bytes())
    };
    let mut failures = scope.shards.chunks(1).filter_map(write_failure);
    let of_tier = failures.find(|error| !matches!(error, Error::QuotaExceeded { .. }));
    // A grant that its waiter has yet to collect is in no summary. So if only quotas are in the way,
    // one of those queries has an excess even where none shows.
    let over_quota = by_query(scope.shards).filter_map(|shards| {
        let failure =
            write_failure(shards).filter(|error| matches!(error, Error::QuotaExceeded { .. }))?;
        let holders = shards.iter().filter(|shard| shard.summary().unwritable > 0);
        let excess = holders.map(excess_bytes).max()?;
        let is_suspect =
            (excess > 0 || of_tier.is_none()) && (is_own(shards) || can_be_cancelled(shards));
        is_suspect.then_some((excess, shards, failure))
    });
    let over_quota = over_quota.max_by_key(|&(excess, ..)| excess);
    let failure = of_tier.unwrap_or(failure);
    let (culprit, error) = match (over_quota, failure) {
        (Some((_, shards, error)), _) => (Some(shards), error),
        (None, full @ Error::TierFull { .. }) => {
            let culprit = largest_user_instead_of(scope, own.id);
            let query = culprit.map_or(own, |shards| &shards[0].account.query);
            (culprit, full.blaming(query.describe()))
        }
        (None, fault) => (None, fault),
    };
    tracing::warn!(%error, "a query is failed, because memory cannot be freed");
    match culprit.filter(|shards| !is_own(shards)) {
        Some(shards) => shards.iter().for_each(|shard| shard.cancel(error.clone())),
        None => {
            if let Some(demand) = scope.manager.demands.update(|queue| queue.remove(key)) {
                demand.fail(error);
            }
        }
    }
}

/// The query that holds most memory and disk space for its priority, if query `asker` holds well
/// under its fair share of them. In a near tie it is the asker that fails, which harms no other.
fn largest_user_instead_of<'a>(scope: &Scope<'a>, asker: u64) -> Option<&'a [Arc<Shard>]> {
    let users = by_query(scope.shards).filter_map(|shards| {
        let query = &shards[0].account.query;
        let held = |shard: &Arc<Shard>| {
            let (stats, _) = shard.stats();
            stats.disk_bytes + (stats.used_bytes - stats.reserved_bytes) as u64
        };
        let bytes = shards.iter().map(held).sum::<u64>() as f64;
        let is_party = query.id == asker || (bytes > 0.0 && can_be_cancelled(shards));
        is_party.then_some((shards, bytes, f64::from(query.tenant.priority())))
    });
    let users: Vec<_> = users.collect();
    let fair =
        users.iter().map(|user| user.1).sum::<f64>() / users.iter().map(|user| user.2).sum::<f64>();
    let (_, bytes, weight) = users
        .iter()
        .find(|user| user.0[0].account.query.id == asker)?;
    let largest = users
        .iter()
        .max_by(|a, b| (a.1 / a.2).total_cmp(&(b.1 / b.2)))?;
    (bytes / weight < 0.75 * fair).then_some(largest.0)
}

/// Pagers and caches serve others, so they are never failed for another query's sake.
fn can_be_cancelled(shards: &[Arc<Shard>]) -> bool {
    let serves_others =
        |shard: &Arc<Shard>| shard.account.is_paged() || shard.account.share.is_on_credit();
    !shards.iter().any(serves_others) && !shards.iter().all(|shard| shard.account.is_cancelled())
}
