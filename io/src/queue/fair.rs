//! Whose turn it is: start-time fair queueing among ranks, and among the clients in a rank.
//!
//! Each contender has a tag, the device time that it has had over its weight, and the lowest tag
//! goes next. One that was idle starts from the present, so idleness earns no credit, except that
//! a client may make up the few turns that it missed while it refilled its queue.

use std::collections::BTreeMap;
use std::time::Duration;

use super::entry::{FlowId, RequestId};
use super::rank::{Lane, Rank};

/// The device time that a client may make up.
const GRACE: Duration = Duration::from_millis(4);

struct Flow {
    id: FlowId,
    weight: f64,
    tag: f64,
    /// Slots by serial number, so oldest first.
    requests: BTreeMap<u64, usize>,
}

impl Flow {
    /// The lowest tag that the flow may have when others have come as far as `present`.
    fn earliest_tag(&self, present: f64) -> f64 {
        present - GRACE.as_secs_f64() / self.weight
    }

    fn oldest(&self) -> Option<RequestId> {
        self.requests
            .first_key_value()
            .map(|(&serial, &slot)| RequestId { serial, slot })
    }
}

#[derive(Default)]
struct RankState {
    tag: f64,
    /// The highest tag with which a flow has had its turn.
    present: f64,
    queued: usize,
    /// An empty flow stays until the present has passed its tag by the grace.
    flows: Vec<Flow>,
}

#[derive(Default)]
pub(super) struct FairShare {
    ranks: [RankState; 5],
    /// The tag of the background rank that last had its turn.
    present: f64,
}

impl FairShare {
    pub(super) fn len(&self, id: FlowId) -> usize {
        let flows = &self.ranks[id.rank as usize].flows;
        flows
            .iter()
            .find(|flow| flow.id == id)
            .map_or(0, |flow| flow.requests.len())
    }

    pub(super) fn total_len(&self) -> usize {
        self.ranks.iter().map(|rank| rank.queued).sum()
    }

    pub(super) fn insert(&mut self, id: FlowId, weight: u32, request: RequestId) {
        let rank = &mut self.ranks[id.rank as usize];
        if rank.queued == 0 {
            rank.tag = rank.tag.max(self.present);
        }
        rank.queued += 1;
        match rank.flows.iter_mut().find(|flow| flow.id == id) {
            Some(flow) => drop(flow.requests.insert(request.serial, request.slot)),
            None => rank.flows.push(Flow {
                id,
                weight: weight.into(),
                tag: rank.present,
                requests: BTreeMap::from([(request.serial, request.slot)]),
            }),
        }
    }

    /// Takes a request out of its flow, and returns how many are left there.
    pub(super) fn remove(&mut self, id: FlowId, request: RequestId) -> usize {
        let flow = self.flow_mut(id);
        flow.requests.remove(&request.serial);
        let left = flow.requests.len();
        let rank = &mut self.ranks[id.rank as usize];
        rank.queued -= 1;
        if rank.queued == 0 {
            rank.flows.clear();
            rank.present = 0.0;
        }
        left
    }

    pub(super) fn charge(&mut self, id: FlowId, cost: Duration) {
        let flow = self.flow_mut(id);
        flow.tag += cost.as_secs_f64() / flow.weight;
        self.ranks[id.rank as usize].tag += cost.as_secs_f64() / id.rank.weight();
    }

    /// The oldest request of the flow whose turn it is, among those that `is_open` lets through.
    pub(super) fn next(
        &mut self,
        lane: Lane,
        is_open: impl Fn(FlowId) -> bool,
    ) -> Option<RequestId> {
        let is_ready = |flow: &Flow| !flow.requests.is_empty() && is_open(flow.id);
        let rank = match lane {
            Lane::Demand => &mut self.ranks[Rank::Demand as usize],
            Lane::Background => {
                let contenders = self.ranks[Rank::BACKGROUND[0] as usize..].iter_mut();
                let rank = contenders
                    .filter(|rank| rank.flows.iter().any(is_ready))
                    .min_by(|a, b| a.tag.total_cmp(&b.tag))?;
                // Time spent behind a cap earns no more credit than idleness does.
                rank.tag = rank.tag.max(self.present);
                self.present = rank.tag;
                rank
            }
        };
        let flow = rank
            .flows
            .iter_mut()
            .filter(|flow| is_ready(flow))
            .min_by(|a, b| a.tag.total_cmp(&b.tag))?;
        flow.tag = flow.tag.max(flow.earliest_tag(rank.present));
        let (present, request) = (flow.tag.max(rank.present), flow.oldest());
        rank.present = present;
        rank.flows
            .retain(|flow| !flow.requests.is_empty() || flow.tag > flow.earliest_tag(present));
        request
    }

    /// Each flow that has requests, with its oldest.
    pub(super) fn heads(&self) -> impl Iterator<Item = (FlowId, RequestId)> {
        let flows = self.ranks.iter().flat_map(|rank| &rank.flows);
        flows.filter_map(|flow| Some((flow.id, flow.oldest()?)))
    }

    fn flow_mut(&mut self, id: FlowId) -> &mut Flow {
        let flows = &mut self.ranks[id.rank as usize].flows;
        flows
            .iter_mut()
            .find(|flow| flow.id == id)
            .expect("a queued request has a flow")
    }
}
