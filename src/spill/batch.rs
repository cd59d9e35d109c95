//! Writes one batch of a pool's victims.
//!
//! A batch is placed as one run, so the device merges its writes into one operation. Its results go
//! to the pool together, when the last of them arrives. So every lock is taken once for the batch.

use std::{ops::Range, sync::Arc};

use parking_lot::Mutex;
use spillring_io::Ticket;

use super::{
    encode::{Encoded, Encoder},
    staging::Permit,
};
use crate::{
    buffer::{BlockId, Outgoing, Shard, Victim},
    error::{Error, Result},
    tier::{Extent, Stored},
};

/// The size of the largest operation on a device.
const LARGEST_BATCH_BYTES: usize = 512 << 10;

/// The writes of one batch. Dropping the last reference reports them.
struct Batch {
    shard: Arc<Shard>,
    permit: Permit,
    results: Mutex<Vec<(BlockId, Stored, spillring_io::Result<()>)>>,
    /// Where its tickets are filed in the shard.
    tickets: usize,
    _span: tracing::Span,
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.shard.tickets.lock().writes.remove(self.tickets);
        let results = std::mem::take(self.results.get_mut());
        self.shard.maintain(|state| {
            for (id, copy, result) in results {
                state.finish_write(id, copy, result);
            }
        });
    }
}

/// The bytes of one write.
enum Source {
    Frame(Outgoing<Shard>),
    Staged(Arc<Batch>, Range<usize>),
}

impl AsRef<[u8]> for Source {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Frame(block) => block.as_ref(),
            Self::Staged(batch, range) => &batch.permit.contents()[range.clone()],
        }
    }
}

/// Encodes and submits the pool's next victims. Returns the bytes of their frames.
pub(super) fn write_batch(shard: &Arc<Shard>, encoder: &mut Encoder, mut permit: Permit) -> usize {
    let storage = &shard.manager.storage;
    let largest_bytes = if storage.seal.encrypts() {
        permit.bytes()
    } else {
        usize::MAX
    };
    let most_bytes = permit.bytes().min(LARGEST_BATCH_BYTES);
    let victims = shard.maintain(|state| state.take_victims(most_bytes, largest_bytes));
    let (mut encoded, mut refused) = (Vec::new(), Vec::new());
    let (mut tiers, mut staged_bytes, mut frame_bytes) = ([None; 2], 0, 0);
    for victim in victims {
        let len = victim.bytes.as_ref().len();
        frame_bytes += len;
        let choose = || storage.choose(len as u64, victim.is_cold);
        let tier = *tiers[usize::from(victim.is_cold)].get_or_insert_with(choose);
        match encoder.encode(shard, &victim, tier, &mut permit, staged_bytes) {
            Ok(form) => {
                staged_bytes = form.staged.as_ref().map_or(staged_bytes, |range| range.end);
                encoded.push((victim, form));
            }
            Err(cause) => refused.push((victim.id, cause)),
        }
    }
    permit.shrink_to(staged_bytes);

    let mut run = place_run(shard, &encoded);
    let mut placed = Vec::new();
    for (victim, form) in encoded {
        let in_run = run.as_mut().map(|run| Ok(run.split_to(form.len as u64)));
        match in_run.unwrap_or_else(|| place(shard, &victim, &form)) {
            Ok(extent) => placed.push((victim, form, extent)),
            Err(cause) => refused.push((victim.id, cause)),
        }
    }
    if !refused.is_empty() {
        shard.maintain(|state| {
            refused
                .into_iter()
                .for_each(|(id, cause)| state.refuse_write(id, cause))
        });
    }
    if !placed.is_empty() {
        submit(shard, placed, permit);
    }
    frame_bytes
}

/// Room for the whole batch, if it goes to one tier and that has a run for it.
fn place_run(shard: &Shard, encoded: &[(Victim, Encoded)]) -> Option<Extent> {
    let tier = encoded.first()?.1.tier;
    let bytes = encoded.iter().map(|(_, form)| form.len as u64).sum();
    let query = &shard.account.query;
    (encoded.iter().all(|(_, form)| form.tier == tier) && query.try_charge_disk(bytes))
        .then_some(())?;
    let run = shard.manager.storage.place_run(tier, bytes);
    if run.is_none() {
        query.uncharge_disk(bytes);
    }
    run
}

/// Room for one block in any tier. Discardable blocks give up theirs for one that is not.
fn place(shard: &Shard, victim: &Victim, form: &Encoded) -> Result<Extent> {
    let (manager, query, bytes) = (&shard.manager, &shard.account.query, form.len as u64);
    let try_place = || {
        if !query.try_charge_disk(bytes) {
            return Err(query.quota_error());
        }
        let placed = manager.storage.place(form.tier, bytes);
        placed.inspect_err(|_| query.uncharge_disk(bytes))
    };
    let mut has_collected = false;
    loop {
        let cause = match try_place() {
            Ok(extent) => return Ok(extent),
            Err(cause) => cause,
        };
        let shards = manager.shards();
        let is_quota = matches!(cause, Error::QuotaExceeded { .. });
        let holders = shards
            .iter()
            .filter(|other| !is_quota || other.account.query.id == query.id);
        let discard = |other: &&Arc<Shard>| other.maintain(|state| state.discard_from_disk());
        if !std::mem::replace(&mut has_collected, true) {
            holders.for_each(|other| other.maintain(|state| state.release_extents()));
        } else if victim.is_discardable || holders.filter(discard).count() == 0 {
            return Err(cause);
        }
    }
}

fn submit(shard: &Arc<Shard>, placed: Vec<(Victim, Encoded, Extent)>, permit: Permit) {
    let (pool, blocks) = (shard.account.share.name(), placed.len());
    let bytes: u64 = placed.iter().map(|(.., extent)| extent.bytes()).sum();
    let batch = Arc::new(Batch {
        shard: Arc::clone(shard),
        permit,
        results: Mutex::new(Vec::with_capacity(blocks)),
        tickets: shard.tickets.lock().writes.insert(Vec::new()),
        _span: tracing::debug_span!(parent: None, "spill_write", pool, blocks, bytes),
    });
    let request = |(victim, form, extent): (Victim, Encoded, Extent)| {
        let Encoded {
            codec,
            digest,
            staged,
            ..
        } = form;
        let (id, copy) = (
            victim.id,
            Stored {
                extent,
                codec,
                digest,
            },
        );
        let source = match staged {
            Some(range) => Source::Staged(Arc::clone(&batch), range),
            None => Source::Frame(victim.bytes),
        };
        let batch = Arc::clone(&batch);
        let on_done = move |result, source| {
            drop(source);
            batch.results.lock().push((id, copy, result));
        };
        (shard.manager.storage.files.write(extent, source), on_done)
    };
    let tickets = shard
        .account
        .query
        .client
        .submit_all_with(placed.into_iter().map(request));
    let mut filed = shard.tickets.lock();
    // A cancellation that comes after this check finds the tickets.
    if shard.account.is_cancelled() {
        tickets.iter().map(Ticket::cancel).for_each(drop);
    }
    filed.writes[batch.tickets] = tickets;
}
