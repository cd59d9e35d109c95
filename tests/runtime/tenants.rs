//! Queries that share a runtime: priorities, caps, quotas, cancellation, and what each leaves alone.

use std::pin::pin;

use futures::{FutureExt, executor::block_on};
use spillring::{Block, Error, Pool, Result, Runtime, Share, Tenant, Tier, TierKind};

use crate::fixture::*;

const LEN: usize = 16 * KIB;

fn pool_of(runtime: &Runtime, tenant: Tenant, minimum_bytes: usize) -> Pool {
    pool(&runtime.for_tenant(tenant), minimum_bytes)
}

/// Adds blocks until the pool refuses one.
fn fill_until_refused(pool: &Pool) -> (Vec<Block>, Error) {
    let mut blocks = Vec::new();
    loop {
        match block_of(pool, &noise(blocks.len(), LEN)) {
            Ok(block) => blocks.push(block),
            Err(error) => return (blocks, error),
        }
        assert!(blocks.len() < 10_000, "the pool is never refused");
    }
}

#[test]
fn a_higher_priority_is_admitted_first_and_gets_a_larger_share() {
    let runtime = runtime(16 * MIB);
    let urgent = runtime.for_tenant(Tenant::named("urgent").with_priority(4));
    let running = pool(&runtime, 10 * MIB);
    let needing = || [Share::named("late").at_least(10 * MIB)];
    let (mut first, mut second) = (
        pin!(runtime.admit(needing())),
        pin!(urgent.admit(needing())),
    );
    assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
    drop(running);
    let admitted = block_on(second).unwrap();
    assert!((&mut first).now_or_never().is_none());
    drop(admitted);
    drop(block_on(first).unwrap());

    let (low, high) = (pool(&runtime, 0), pool(&urgent, 0));
    assert_eq!((low.share_bytes(), high.share_bytes()), (3 * MIB, 12 * MIB));
}

#[test]
fn a_grant_within_the_minimum_does_not_queue_behind_a_large_one() {
    let hardware = Hardware::new();
    let (runtime, disk) = on_stalled_disk(&hardware, 16 * MIB);
    let (large, small) = (pool(&runtime, 0), pool(&runtime, MIB));
    let _dirty = fill(&large, 48, 256 * KIB);
    let mut waiting = pin!(large.reserve(10 * MIB));
    assert!((&mut waiting).now_or_never().is_none());

    assert!(small.allocate(4 * KIB).now_or_never().unwrap().is_ok());
    assert!(small.reserve(512 * KIB).now_or_never().unwrap().is_ok());
    while (&mut waiting).now_or_never().is_none() {
        disk.step();
    }
}

#[test]
fn an_urgent_query_finds_memory_free_although_no_write_ends() {
    let hardware = Hardware::new();
    let (runtime, disk) = on_stalled_disk(&hardware, 64 * MIB);
    let urgent = pool_of(&runtime, Tenant::named("urgent").with_priority(10), MIB);
    let busy = pool(&runtime, 0);
    let allocate = || Some(busy.allocate(256 * KIB).now_or_never()?.unwrap().unpin());
    let blocks = Vec::from_iter(std::iter::from_fn(allocate));
    assert!(blocks.len() > 200);
    assert!(urgent.allocate(MIB).now_or_never().unwrap().is_ok());
    drop((blocks, busy, urgent));
    eventually(&runtime, |stats| !disk.step() && stats.memory.pools == 0);
}

#[test]
fn a_cap_covers_all_pools_of_a_query_although_the_runtime_has_room() {
    let runtime = runtime(64 * MIB);
    let capped = runtime.for_tenant(Tenant::named("capped").with_memory_cap(MIB));
    let too_much = capped.admit_blocking([Share::named("sort").at_least(2 * MIB)]);
    assert!(matches!(too_much, Err(Error::CapExceeded { .. })));

    let pools = capped
        .admit_blocking(["sort", "join"].map(Share::named))
        .unwrap();
    let _held = pools[0].reserve_blocking(512 * KIB).unwrap();
    let blocks = pools.each_ref().map(|pool| fill(pool, 200, LEN));
    blocks.iter().for_each(|blocks| check_all(blocks));
    assert!(pools[0].stats().peak_bytes <= MIB && pools[1].stats().peak_bytes <= 512 * KIB);

    let message = pools[1]
        .reserve_blocking(600 * KIB)
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("(join, sort) of tenant \"capped\""),
        "{message}"
    );
    drop(pool(&runtime, 0).reserve_blocking(50 * MIB).unwrap());
}

#[test]
fn a_quota_fails_its_own_query_alone_and_loses_nothing() {
    let runtime = runtime(2 * MIB);
    let bystander = pool(&runtime, LEN);
    let limited = pool_of(
        &runtime,
        Tenant::named("limited").with_spill_quota(1 << 20),
        LEN,
    );
    let (blocks, error) = fill_until_refused(&limited);
    assert!(matches!(error, Error::QuotaExceeded { .. }), "{error}");
    assert!(error.to_string().contains("\"limited\""), "{error}");
    assert!(limited.stats().disk_bytes <= 1 << 20 && blocks.len() >= 64);
    drop(blocks);
    check_all(&fill(&limited, 60, LEN));

    let _kept = fill_until_refused(&limited);
    check_all(&fill(&bystander, 400, LEN));
}

#[test]
fn a_query_within_its_minimum_survives_another_that_passes_its_quota() {
    let runtime = runtime(4 * MIB);
    let [modest, greedy] = [("modest", MIB), ("greedy", 0)].map(|(name, minimum_bytes)| {
        pool_of(
            &runtime,
            Tenant::named(name).with_spill_quota(0),
            minimum_bytes,
        )
    });
    let (kept, _lost) = (fill(&modest, 32, LEN), fill(&greedy, 60, LEN));
    kept.iter().for_each(Block::evict);
    drop(pool(&runtime, 0).reserve_blocking(2800 * KIB).unwrap());
    assert!(greedy.is_cancelled());
    check_all(&kept);
}

#[test]
fn a_full_tier_fails_the_query_that_filled_it_and_not_a_bystander() {
    let hardware = Hardware::new();
    let (tier, _disk) = hardware.tier("small", TierKind::Ssd);
    let runtime = builder(MIB)
        .with_tier(tier.with_capacity(4 << 20))
        .build()
        .unwrap();
    let hog = pool_of(&runtime, Tenant::named("hog"), LEN);
    let (blocks, _) = fill_until_refused(&hog);

    check_all(&fill(&pool(&runtime, LEN), 100, LEN));
    let error = blocks[0].pin_blocking().unwrap_err();
    assert!(matches!(error, Error::TierFull { .. }), "{error}");
    assert!(error.to_string().contains("tenant \"hog\""), "{error}");
}

#[test]
fn cancelling_drops_queued_writes_and_frees_memory_while_handles_live() {
    let hardware = Hardware::new();
    let (runtime, disk) = on_stalled_disk(&hardware, 64 * MIB);
    let [pool, sibling] = runtime
        .admit_blocking(["a", "b"].map(Share::named))
        .unwrap();
    let blocks = fill(&pool, 64, 256 * KIB);
    blocks.iter().for_each(Block::evict);
    eventually(&runtime, |stats| stats.devices[0].queued >= 32);

    sibling.cancel_query();
    eventually(&runtime, |stats| {
        !disk.step() && stats.pools[0].used_bytes == 0
    });
    assert!(pool.stats().bytes_written <= 2 << 20, "{:?}", pool.stats());
    assert_eq!(pool.stats().disk_bytes, 0);
    assert!(matches!(blocks[0].pin_blocking(), Err(Error::Cancelled)));
}

#[test]
fn a_table_above_the_minimum_leaves_the_minimum_and_the_limit_free() {
    let runtime = runtime(16 * MIB);
    let pool = pool(&runtime, MIB);
    let mut table = pool.reservation_above_minimum();
    table.resize_blocking(14 * MIB).unwrap();
    assert!(matches!(
        table.try_resize(14 * MIB + 1),
        Err(Error::OverShare { .. })
    ));
    check_all(&fill(&pool, 3, MIB));

    runtime.set_limit(8 * MIB).unwrap();
    assert_eq!(block_on(pool.share_changed(15 * MIB)).unwrap(), 7680 * KIB);
    check_all(&fill(&pool, 3, MIB));
    table.try_resize(4 * MIB).unwrap();
    eventually(&runtime, |stats| stats.memory.used_bytes <= 8 * MIB);
}

#[test]
fn a_target_limit_shrinks_shares_at_once_and_the_limit_as_promises_end() {
    let runtime = runtime(32 * MIB);
    let pool = pool(&runtime, MIB);
    let claim = pool.claim(20 * MIB);
    assert!(runtime.set_limit(8 * MIB).is_err());
    runtime.set_target_limit(8 * MIB).unwrap();
    assert_eq!(pool.share_bytes(), 7680 * KIB);
    drop(pool.reserve_blocking(MIB + claim.bytes()).unwrap());
    assert!(runtime.limit_bytes() > 21 * MIB);
    drop(claim);
    assert_eq!(runtime.limit_bytes(), 8 * MIB);
}

#[test]
fn a_result_outlives_the_minimum_of_its_query() {
    let runtime = runtime(4 * MIB);
    let finished = pool(&runtime, 3 * MIB);
    let result = fill(&finished, 100, LEN);
    finished.release_minimum();
    let next = pool(&runtime, runtime.admissible_bytes());
    let _all = next.reserve_blocking(runtime.admissible_bytes()).unwrap();
    check_all(&result);
    assert!(
        finished.reserve_blocking(MIB).is_err() && finished.allocate_blocking(usize::MAX).is_err()
    );
}

#[test]
fn statistics_name_each_pool_and_time_each_device() {
    let runtime = builder(MIB)
        .with_tenant(Tenant::named("etl"))
        .build()
        .unwrap();
    assert!(
        runtime
            .tenant("elt")
            .unwrap_err()
            .to_string()
            .contains("\"etl\"")
    );
    let pool = pool(&runtime.tenant("etl").unwrap(), LEN);
    let blocks = fill(&pool, 10, LEN);
    evict_all(&runtime, &blocks);
    check(&blocks[5], 5);

    let stats = runtime.stats();
    let of_pool = &stats.pools[0];
    assert_eq!(
        (&*of_pool.name, &*of_pool.tenant, of_pool.blocks),
        ("test", "etl", 10)
    );
    let [reads, writes] = [0, 1].map(|class| &stats.devices[0].classes[class]);
    assert_eq!(
        (reads.in_device.histogram.count(), writes.completed),
        (1, 10)
    );
}

#[test]
fn a_new_block_shows_nothing_of_an_old_one_where_blocks_are_zeroed() {
    let runtime = builder(MIB).with_zeroing(true).build().unwrap();
    drop(fill(&pool(&runtime, LEN), 100, LEN));
    let pool = pool(&runtime, 0);
    let guards: Result<Vec<_>> = (0..50).map(|_| pool.allocate_blocking(LEN - 5)).collect();
    assert!(guards.unwrap().iter().all(|guard| **guard == [0; LEN - 5]));
}

#[test]
fn encrypted_blocks_of_any_size_come_back_and_migrate() {
    let folder = tempfile::tempdir().unwrap();
    let runtime = builder(4 * MIB)
        .with_encryption(true)
        .with_tier(Tier::new("hot", folder.path()).with_capacity(2 << 20))
        .with_tier(Tier::new("cold", folder.path()))
        .build()
        .unwrap();
    let pool = pool(&runtime, MIB);
    let blocks = [
        fill(&pool, 500, LEN),
        fill(&pool, 6, MIB),
        fill(&pool, 50, 100),
    ];
    // Blocks move between tiers only while reads repeat.
    eventually(&runtime, |stats| {
        check_all(&blocks[0]);
        stats.tiers[0].blocks_demoted > 0
    });
    blocks.iter().for_each(|blocks| check_all(blocks));
}

#[test]
fn shutting_down_fails_waits_and_frees_all_but_pinned_blocks() {
    let runtime = runtime(MIB);
    let pool = pool(&runtime, 512 * KIB);
    let blocks = fill(&pool, 200, LEN);
    let guard = blocks[7].pin_blocking().unwrap();
    let mut queued = pin!(runtime.admit([Share::named("late").at_least(512 * KIB)]));
    assert!((&mut queued).now_or_never().is_none());

    runtime.shutdown().unwrap();
    assert!(matches!(block_on(queued), Err(Error::ShutDown)));
    assert!(matches!(blocks[0].pin_blocking(), Err(Error::ShutDown)));
    assert_eq!(*guard, noise(7, LEN));
    assert_eq!(pool.stats().used_bytes, LEN);
    assert!(runtime.stats().tiers[0].used_bytes <= LEN as u64);
}

#[test]
fn a_debt_above_the_minimum_leaves_the_minimum_for_pins() {
    let runtime = runtime(16 * MIB);
    let pool = pool(&runtime, MIB);
    let mut table = pool.reservation_above_minimum();
    table.force_resize(17 * MIB);
    check_all(&fill(&pool, 3, MIB));
    drop(table);
    assert_eq!(pool.claim(16 * MIB).bytes(), 14 * MIB);
}
