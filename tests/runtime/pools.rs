//! Admission, shares, claims and reservations: who is promised what.

use std::pin::pin;

use futures::{FutureExt, executor::block_on};
use spillring::{Block, Error, Share};

use crate::fixture::*;

fn needing(bytes: usize) -> [Share; 1] {
    [Share::named("late").at_least(bytes)]
}

#[test]
fn a_query_that_can_never_fit_is_told_a_limit_that_would_do() {
    let shares = [
        Share::named("sort").at_least(MIB),
        Share::named("window").at_least(2 * MIB),
    ];
    let error = runtime(2 * MIB).admit_blocking(shares.clone()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the memory limit of 2.0 MiB is too small for this query (sort, window): raise it to at least 3.2 MiB"
    );
    let Error::LimitTooSmall { needed_bytes, .. } = error else {
        panic!("{error}")
    };
    runtime(needed_bytes).admit_blocking(shares).unwrap();
    assert!(matches!(
        builder(0).build(),
        Err(Error::LimitTooSmall { .. })
    ));
}

#[test]
fn absurd_sizes_are_errors() {
    let runtime = runtime(MIB);
    let pool = pool(&runtime, 0);
    assert!(matches!(
        pool.allocate_blocking(usize::MAX),
        Err(Error::OutOfMemory { .. })
    ));
    assert!(matches!(
        pool.reserve_blocking(usize::MAX),
        Err(Error::OutOfMemory { .. })
    ));
    let huge = Share::named("huge").at_least(usize::MAX);
    assert!(matches!(
        runtime.admit_blocking([huge.clone(), huge]),
        Err(Error::LimitTooSmall { .. })
    ));
    assert_eq!(pool.claim(usize::MAX).bytes(), runtime.admissible_bytes());
    assert_eq!(runtime.reclaim_blocking(usize::MAX), 0);
    runtime.set_limit(usize::MAX).unwrap();
    check_all(&fill(&pool, 2, KIB));
}

#[test]
fn queries_are_admitted_in_turn_as_others_end() {
    let runtime = runtime(4 * MIB);
    let first = pool(&runtime, 3 * MIB);
    let mut second = pin!(runtime.admit(needing(3 * MIB)));
    let mut third = pin!(runtime.admit(needing(KIB)));
    assert!((&mut second).now_or_never().is_none() && (&mut third).now_or_never().is_none());
    assert_eq!(runtime.stats().memory.queued_queries, 2);
    assert!(
        runtime.try_admit(&needing(KIB)).is_some() && runtime.try_admit(&needing(MIB)).is_none()
    );
    drop(first);
    assert!(block_on(second).is_ok() && block_on(third).is_ok());
}

#[test]
fn an_admission_waits_for_claims_and_for_pins_past_a_minimum() {
    let runtime = runtime(4 * MIB);
    let pool = pool(&runtime, 0);
    let block = block_of(&pool, &noise(0, MIB)).unwrap();
    let claim = pool.claim(2 * MIB);
    let mut late = pin!(runtime.admit(needing(3 * MIB)));
    assert!((&mut late).now_or_never().is_none());
    assert_eq!(
        pool.claim(MIB).bytes(),
        0,
        "claims do not starve the admission"
    );
    let guard = block.pin_blocking().unwrap();
    drop(claim);
    assert!((&mut late).now_or_never().is_none());
    drop(guard);
    assert!(late.now_or_never().is_some());
}

#[test]
fn nothing_eats_into_another_pools_minimum() {
    let runtime = runtime(MIB);
    let (modest, greedy) = (pool(&runtime, 256 * KIB), pool(&runtime, 0));
    let pins: Vec<_> = std::iter::from_fn(|| greedy.allocate_blocking(64 * KIB).ok()).collect();
    assert_eq!(
        pins.len() * 64 * KIB,
        runtime.admissible_bytes() - 256 * KIB
    );
    assert!(matches!(
        greedy.reserve_blocking(1),
        Err(Error::OutOfMemory { .. })
    ));
    check_all(&fill(&modest, 8, 256 * KIB));
    assert_eq!(modest.try_reserve(256 * KIB).unwrap().bytes(), 256 * KIB);
    assert!(runtime.stats().memory.peak_bytes <= MIB);
}

#[test]
fn shares_follow_pools_as_they_open_and_close() {
    let runtime = runtime(16 * MIB);
    let [first] = runtime
        .admit_blocking([Share::named("a").at_least(MIB).expecting(100)])
        .unwrap();
    assert_eq!(first.share_bytes(), 15 * MIB);
    let mut change = pin!(first.share_changed(15 * MIB));
    assert!((&mut change).now_or_never().is_none());

    let shares = [
        Share::named("b").expecting(300),
        Share::named("c").at_most(2 * MIB),
    ];
    let others = runtime.admit_blocking(shares).unwrap();
    assert_eq!(block_on(change).unwrap(), 4 * MIB);
    assert_eq!(
        others.each_ref().map(|pool| pool.share_bytes()),
        [9 * MIB, 2 * MIB]
    );
    drop(others);
    assert_eq!(first.share_bytes(), 15 * MIB);
}

#[test]
fn a_hundred_idle_pools_cost_an_active_one_only_their_minimums() {
    let runtime = runtime(8 * MIB);
    let _idle: Vec<_> = (0..100).map(|_| pool(&runtime, 16 * KIB)).collect();
    let active = pool(&runtime, 0);
    let blocks = fill(&active, 80, 64 * KIB);
    assert_eq!(runtime.stats().tiers[0].file_bytes, 0);
    drop(
        active
            .reserve_blocking(runtime.admissible_bytes() - 1600 * KIB)
            .unwrap(),
    );
    check_all(&blocks);
}

#[test]
fn twenty_pools_of_four_blocks_each_finish_in_five_mebibytes() {
    let runtime = runtime(5 * MIB);
    let pools: Vec<_> = (0..20).map(|_| pool(&runtime, 4 * 32 * KIB)).collect();
    std::thread::scope(|scope| {
        for pool in pools {
            scope.spawn(move || {
                let blocks = fill(&pool, 32, 32 * KIB);
                for first in 0..8 {
                    let tags = [0, 8, 16, 24].map(|tag| tag + first);
                    let guards = Block::pin_all_blocking(&tags.map(|tag| &blocks[tag])).unwrap();
                    assert!(
                        tags.iter()
                            .zip(guards)
                            .all(|(&tag, guard)| *guard == noise(tag, 32 * KIB))
                    );
                }
            });
        }
    });
    assert!(runtime.stats().memory.peak_bytes <= 5 * MIB);
    assert_drains(&runtime);
}

#[test]
fn a_reservation_that_will_not_wait_is_refused_while_blocks_are_dirty() {
    let hardware = Hardware::new();
    let (runtime, disk) = on_stalled_disk(&hardware, MIB);
    let pool = pool(&runtime, 0);
    let blocks = fill(&pool, 12, 64 * KIB);
    assert!(matches!(
        pool.try_reserve(512 * KIB),
        Err(Error::WouldWait { .. })
    ));
    eventually(&runtime, |_| {
        disk.step();
        pool.try_reserve(512 * KIB).is_ok()
    });
    drop((blocks, pool));
    eventually(&runtime, |stats| !disk.step() && stats.memory.pools == 0);
}

#[test]
fn eviction_repays_a_debt_and_minimums_hold_meanwhile() {
    let runtime = runtime(MIB);
    let (operator, host) = (pool(&runtime, 64 * KIB), pool(&runtime, 0));
    let blocks = fill(&operator, 10, 64 * KIB);
    let mut debt = host.empty_reservation();
    debt.force_resize(2 * MIB);
    eventually(&runtime, |_| !blocks.iter().any(Block::is_resident));
    check_all(&blocks);
    debt.force_resize(0);
    assert!(matches!(
        debt.resize_blocking(MIB),
        Err(Error::OutOfMemory { .. })
    ));
}

#[test]
fn a_lower_limit_evicts_but_never_breaks_a_promise() {
    let runtime = runtime(4 * MIB);
    let pool = pool(&runtime, 512 * KIB);
    let blocks = fill(&pool, 40, 64 * KIB);
    assert!(matches!(
        runtime.set_limit(512 * KIB),
        Err(Error::LimitTooSmall { .. })
    ));
    runtime.set_limit(MIB).unwrap();
    assert_eq!(pool.share_bytes(), 960 * KIB);
    eventually(&runtime, |stats| {
        stats.memory.used_bytes + stats.memory.cached_bytes <= MIB
    });
    check_all(&blocks);
}

#[test]
fn cancelling_ends_waits_and_later_calls_but_not_guards() {
    let runtime = runtime(MIB);
    let pool = pool(&runtime, 0);
    let block = block_of(&pool, b"kept").unwrap();
    let guard = block.pin_blocking().unwrap();
    let mut wait = pin!(pool.share_changed(pool.share_bytes()));
    assert!((&mut wait).now_or_never().is_none());
    pool.cancel();
    assert!(matches!(block_on(wait), Err(Error::Cancelled)));
    assert!(matches!(block.pin_blocking(), Err(Error::Cancelled)));
    assert!(matches!(pool.allocate_blocking(1), Err(Error::Cancelled)));
    assert_eq!(&*guard, b"kept");
}

#[test]
fn the_records_of_many_blocks_are_charged_but_fail_nobody() {
    let runtime = runtime(256 * KIB);
    let pool = pool(&runtime, runtime.admissible_bytes());
    let blocks = fill(&pool, 3000, 8);
    runtime.reclaim_blocking(MIB);
    // The records take a sixteenth, in whole pages.
    eventually(&runtime, |stats| stats.memory.used_bytes == 16 * KIB);
    assert!(runtime.stats().memory.record_file_bytes > 300 * KIB);
    drop(pool.allocate_blocking(runtime.admissible_bytes()).unwrap());
    check_all(&blocks);
    assert!(runtime.stats().memory.peak_bytes <= 256 * KIB);
}

#[test]
fn a_pool_counts_its_own_memory_and_traffic() {
    let runtime = runtime(4 * MIB);
    let (busy, idle) = (pool(&runtime, MIB), pool(&runtime, MIB));
    let blocks = fill(&busy, 4, 64 * KIB);
    drop(busy.reserve_blocking(100 * KIB).unwrap());
    evict_all(&runtime, &blocks);
    check(&blocks[0], 0);
    let stats = busy.stats();
    assert_eq!((stats.used_bytes, stats.peak_bytes), (64 * KIB, 356 * KIB));
    assert_eq!(stats.bytes_written, 256 << 10);
    assert_eq!(stats.bytes_read, 64 << 10);
    assert_eq!(idle.stats().peak_bytes, 0);
}
