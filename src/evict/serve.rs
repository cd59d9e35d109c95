//! Grants memory to the queue of demands, in the order of priority and age.
//!
//! While the first demand waits, free memory gathers for it. A later one may still go ahead:
//!
//! - always, if all its pool's memory lies within the pool's guarantee, and
//! - otherwise as long as those who went ahead have taken no more than is left for the first.
//!
//! So a small request never waits for a large one, and the large one gets at least half of all that
//! is freed.

use super::scope::Scope;
use crate::{
    arena::{PendingAdvice, Terms},
    buffer::{Demand, Grant, Manager, Request},
    error::Result,
    sync::QueueKey,
};

/// Serves the demands for which memory is free, or can be freed without a write.
pub(super) fn serve_demands(scope: &Scope<'_>) {
    let (manager, central) = (scope.manager, &scope.manager.central);
    while !manager.demands.is_empty() {
        let margin = central.margin_bytes();
        let Some(bytes) = grant_in_order(manager, Terms::Leaving(margin)) else {
            return;
        };
        // A little more is freed than is needed, so that the next allocations need no pass.
        let lacking = (bytes + margin).saturating_sub(central.free_bytes());
        if !scope.reclaim_standby(lacking + scope.step_bytes())
            && (grant_in_order(manager, Terms::WithinRoom).is_none() || !scope.free_some(bytes))
        {
            return;
        }
    }
}

/// The memory that all waiters together lack.
pub(super) fn demanded_bytes(manager: &Manager) -> usize {
    if manager.demands.is_empty() {
        return 0;
    }
    manager.demands.update(|queue| {
        let demands = || queue.iter().map(|(_, demand)| demand);
        let spared_bytes = demands().map(|demand| demand.spared_bytes).max();
        let bytes = demands().map(|demand| needed_bytes(manager, demand) - demand.spared_bytes);
        bytes.fold(spared_bytes.unwrap_or(0), usize::saturating_add)
    })
}

/// How much of the room must be free for the demand.
fn needed_bytes(manager: &Manager, demand: &Demand) -> usize {
    match demand.request {
        Request::Shrink(_) => manager
            .central
            .frame_room_bytes()
            .saturating_sub(demand.bytes),
        _ => demand.bytes + demand.spared_bytes,
    }
}

/// Grants all that may be granted on `terms`. Returns the size of the first demand that is left.
fn grant_in_order(manager: &Manager, terms: Terms) -> Option<usize> {
    let mut advice = PendingAdvice::default();
    let (served, first_bytes) = manager.demands.update(|queue| {
        let (mut grants, mut first) = (Vec::new(), None::<(QueueKey, usize)>);
        let mut overtaken_bytes = 0;
        for (key, demand) in queue.iter() {
            let bytes = needed_bytes(manager, demand);
            let counted_bytes = if demand.is_guaranteed { 0 } else { bytes };
            let leaves_enough = || overtaken_bytes + 2 * bytes <= manager.central.free_bytes();
            if first.is_some() && !demand.is_guaranteed && !leaves_enough() {
                continue;
            }
            match try_grant(manager, demand, terms, &mut advice) {
                Some(grant) => {
                    overtaken_bytes += first.map_or(0, |_| counted_bytes);
                    grants.push((key, grant));
                }
                None if first.is_none() => {
                    first = Some((key, bytes));
                    overtaken_bytes = demand.overtaken_bytes;
                }
                None => {}
            }
        }
        if let Some(demand) = first.and_then(|(key, _)| queue.get_mut(key)) {
            demand.overtaken_bytes = overtaken_bytes;
        }
        let remove = |(key, grant)| Some((queue.remove(key)?, grant));
        let served: Vec<_> = grants.into_iter().filter_map(remove).collect();
        (served, first.map(|(_, bytes)| bytes))
    });
    manager.central.carry_out(advice);
    for (demand, grant) in served {
        deliver(manager, demand, grant);
    }
    first_bytes
}

/// Serves one demand if `ceiling_bytes` allow it. Returns whether it has left the queue.
pub(super) fn grant_up_to(manager: &Manager, key: QueueKey, ceiling_bytes: usize) -> bool {
    let mut advice = PendingAdvice::default();
    let served = manager.demands.update(|queue| {
        let Some(demand) = queue.get_mut(key) else {
            return Some(None);
        };
        let grant = try_grant(manager, demand, Terms::UpTo(ceiling_bytes), &mut advice)?;
        Some(queue.remove(key).map(|demand| (demand, grant)))
    });
    manager.central.carry_out(advice);
    let deliver = |(demand, grant)| deliver(manager, demand, grant);
    served.map(|served| served.map(deliver)).is_some()
}

fn try_grant(
    manager: &Manager,
    demand: &Demand,
    terms: Terms,
    advice: &mut PendingAdvice,
) -> Option<Result<Grant>> {
    let (central, bytes) = (&manager.central, demand.bytes);
    match demand.request {
        Request::Frame(_) | Request::Load(_) => {
            if !matches!(terms, Terms::UpTo(_))
                && needed_bytes(manager, demand) > central.free_bytes()
            {
                return None;
            }
            let frame = central.take_frame(bytes, 0, terms, advice).transpose()?;
            Some(frame.map(|frame| manager.grant(Some(frame), 0)))
        }
        Request::Credit(_) => {
            let is_granted = central.take_credit(bytes, terms, advice);
            is_granted.then(|| Ok(manager.grant(None, bytes)))
        }
        Request::Shrink(_) => {
            let is_done = matches!(terms, Terms::UpTo(_)) || central.frame_bytes() <= bytes;
            is_done.then(|| Ok(manager.grant(None, 0)))
        }
    }
}

/// Hands a grant to its waiter. If that is gone, the grant is dropped and the memory goes back.
fn deliver(manager: &Manager, demand: Demand, grant: Result<Grant>) {
    let mut grant = match grant {
        Ok(grant) => grant,
        Err(error) => return demand.fail(error),
    };
    grant.charge = demand.charge;
    match demand.request {
        Request::Frame(reply) | Request::Credit(reply) => drop(reply.send(Ok(grant))),
        Request::Load(block) => block
            .owner()
            .maintain(|state| state.load_in(block.id, &mut grant)),
        Request::Shrink(reply) => drop(reply.send(manager.central.trim_to(demand.bytes))),
    }
}
