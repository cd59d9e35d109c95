//! Gathers the counters of all layers into one snapshot.

use crate::{
    buffer::Manager,
    stats::{DeviceStats, IoStats, MemoryStats, PagerStats, Stats},
};

/// The pools are read one after another, so sums over busy pools are approximate.
pub(super) fn gather(manager: &Manager, pager: PagerStats) -> Stats {
    let (shards, mut totals) = manager.shards_and_totals();
    let (mut pools, mut at_hand_bytes, mut frames_at_hand_bytes) = (Vec::new(), 0, 0);
    for shard in shards.iter() {
        let (all, frames) = shard.maintain(|state| {
            state.release_extents();
            state.cached_bytes()
        });
        at_hand_bytes += all;
        frames_at_hand_bytes += frames;
        let (stats, of_pool) = shard.stats();
        totals.add(&of_pool);
        pools.push(stats);
    }
    let (central, ledger, files) = (&manager.central, &manager.ledger, &manager.storage.files);
    let (open_pools, queued_queries) = ledger.counts();
    let (used_bytes, cached_bytes) = central.used_and_cached_bytes();
    let used_bytes = used_bytes.saturating_sub(at_hand_bytes);
    let devices = files.devices().into_iter();
    Stats {
        memory: MemoryStats {
            limit_bytes: ledger.budget().limit_bytes(),
            target_limit_bytes: ledger.target().limit_bytes(),
            peak_bytes: central.peak_bytes().max(used_bytes),
            used_bytes,
            reserved_bytes: pools.iter().map(|pool| pool.reserved_bytes).sum(),
            cached_bytes: cached_bytes + frames_at_hand_bytes,
            blocks: pools.iter().map(|pool| pool.blocks).sum(),
            pools: open_pools,
            queued_queries,
            discarded_blocks: totals.discarded_blocks,
            record_file_bytes: manager.records.file_bytes(),
        },
        io: IoStats {
            backend: files.backend.running().name().into(),
            fallback_reason: files.backend.fallback_reason().map(str::to_owned),
            wait_seconds: totals.waited.as_secs_f64(),
        },
        prefetch: totals.prefetch,
        tiers: manager.storage.stats(),
        pager,
        pools,
        devices: devices
            .map(|device| DeviceStats::of(&device.stats()))
            .collect(),
        shared_lock_seconds: manager.timer.total().map(|time| time.as_secs_f64()),
    }
}
