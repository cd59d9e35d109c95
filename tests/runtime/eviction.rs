//! Who leaves memory, and who comes back ahead of need.

use spillring::{Block, Error, Need, Runtime, Share, Tier};

use crate::fixture::*;

const LEN: usize = 16 * KIB;

fn resident(blocks: &[Block]) -> usize {
    blocks.iter().filter(|block| block.is_resident()).count()
}

fn blocks_read(runtime: &Runtime) -> u64 {
    runtime.stats().tiers[0].blocks_read
}

#[test]
fn blocks_needed_later_make_way_for_all_others() {
    let runtime = runtime(MIB);
    let pool = pool(&runtime, LEN);
    let (soon, plain) = (fill(&pool, 10, LEN), fill(&pool, 10, LEN));
    soon.iter().for_each(|block| block.hint(Need::Soon));
    let make = |tag| {
        block_of(&pool, &noise(tag, LEN))
            .inspect(|block| block.hint(Need::Later))
            .unwrap()
    };
    let later: Vec<Block> = (0..200).map(make).collect();
    assert_eq!((resident(&soon), resident(&plain)), (10, 10));
    assert_eq!(resident(&later[..15]), 15, "the newest leave first");
}

#[test]
fn a_block_needed_once_leaves_first_after_its_pin() {
    let runtime = builder(MIB).with_write_behind(false).build().unwrap();
    let pool = pool(&runtime, LEN);
    let blocks = fill(&pool, 59, LEN);
    blocks[30].hint(Need::Once);
    check(&blocks[30], 30);
    let _more = pool.reserve_blocking(LEN + 1).unwrap();
    assert!(!blocks[30].is_resident() && resident(&blocks) == 58);
}

#[test]
fn a_pool_within_its_share_keeps_its_blocks_from_one_that_is_over() {
    let runtime = runtime(2 * MIB);
    let (quiet, busy) = (pool(&runtime, LEN), pool(&runtime, LEN));
    let kept = fill(&quiet, 30, LEN);
    let _churn = fill(&busy, 400, LEN);
    assert_eq!(resident(&kept), 30);
}

#[test]
fn lent_memory_is_taken_back() {
    let runtime = runtime(2 * MIB);
    let (borrower, owner) = (pool(&runtime, LEN), pool(&runtime, LEN));
    let borrowed = fill(&borrower, 95, LEN);
    assert_eq!(resident(&borrowed), 95);
    let owned = fill(&owner, 40, LEN);
    assert!(resident(&owned) == 40 && resident(&borrowed) <= 80);
}

#[test]
fn room_that_a_pool_leaves_displaces_blocks_but_no_promise() {
    let runtime = runtime(4 * MIB);
    let minimum_bytes = runtime.admissible_bytes();
    let pool = pool(&runtime, minimum_bytes);
    let blocks = fill(&pool, minimum_bytes / LEN, LEN);
    pool.leave_room(usize::MAX);
    eventually(&runtime, |_| resident(&blocks) <= blocks.len() / 4 * 3);

    let guards = Block::pin_all_blocking(&Vec::from_iter(&blocks)).unwrap();
    check_all(&blocks);
    drop((guards, blocks, pool));
    assert_drains(&runtime);
}

#[test]
fn a_repeated_scan_keeps_part_of_the_data_in_memory() {
    let runtime = builder(2 * MIB).with_prefetch(false).build().unwrap();
    let blocks = fill(&pool(&runtime, LEN), 200, LEN);
    (0..2).for_each(|_| check_all(&blocks));
    let before = blocks_read(&runtime);
    (0..3).for_each(|_| check_all(&blocks));
    let per_pass = (blocks_read(&runtime) - before) / 3;
    assert!(
        per_pass <= 140,
        "{per_pass} of 200 blocks are read in a pass, and 120 fit"
    );
}

#[test]
fn a_new_working_set_replaces_the_old() {
    let runtime = builder(2 * MIB).with_prefetch(false).build().unwrap();
    let blocks = fill(&pool(&runtime, LEN), 300, LEN);
    (0..4).for_each(|_| check_all(&blocks[..80]));
    let before = blocks_read(&runtime);
    check_all(&blocks[..80]);
    assert_eq!(blocks_read(&runtime), before);
}

#[test]
fn a_declared_order_is_read_ahead_as_memory_allows_and_none_of_it_twice() {
    let runtime = runtime(MIB);
    let blocks = fill(&pool(&runtime, LEN), 200, LEN);
    evict_all(&runtime, &blocks);
    let mut order: Vec<usize> = (0..200).collect();
    random(3).shuffle(&mut order);
    order.iter().for_each(|&tag| blocks[tag].prefetch());
    for &tag in &order {
        blocks[tag].hint(Need::Once);
        check(&blocks[tag], tag);
    }
    let stats = runtime.stats().prefetch;
    assert_eq!(
        (stats.hits + stats.late, stats.misses, stats.wasted),
        (200, 0, 0)
    );
}

#[test]
fn a_prefetch_takes_memory_from_dirty_blocks_that_are_needed_later() {
    let runtime = builder(MIB).with_write_behind(false).build().unwrap();
    let pool = pool(&runtime, LEN);
    let wanted = fill(&pool, 20, LEN);
    evict_all(&runtime, &wanted);
    let later = fill(&pool, 59, LEN);
    later.iter().for_each(|block| block.hint(Need::Later));
    wanted.iter().for_each(Block::prefetch);
    eventually(&runtime, |stats| stats.tiers[0].blocks_read == 20);
    check_all(&wanted);
    assert_eq!(runtime.stats().prefetch.hits, 20);
}

#[test]
fn a_prefetch_does_not_evict_what_is_needed_soon() {
    let runtime = runtime(MIB);
    let pool = pool(&runtime, LEN);
    let wanted = fill(&pool, 30, LEN);
    evict_all(&runtime, &wanted);
    let make = |_| {
        block_of(&pool, &[0; LEN])
            .inspect(|block| block.hint(Need::Soon))
            .unwrap()
    };
    let soon: Vec<Block> = (0..48).map(make).collect();
    wanted.iter().for_each(Block::prefetch);
    eventually(&runtime, |stats| stats.tiers[0].blocks_read >= 10);
    assert_eq!(resident(&soon), 48);
    drop(soon);
    eventually(&runtime, |stats| stats.tiers[0].blocks_read == 30);
}

#[test]
fn an_abandoned_order_stops_holding_up_later_prefetches() {
    let runtime = runtime(MIB);
    let pool = pool(&runtime, LEN);
    let (abandoned, wanted) = (fill(&pool, 300, LEN), fill(&pool, 300, LEN));
    evict_all(&runtime, &abandoned);
    evict_all(&runtime, &wanted);
    abandoned.iter().for_each(Block::prefetch);
    eventually(&runtime, |stats| stats.tiers[0].blocks_read >= 35);
    for tag in 0..240 {
        wanted[tag + 4].prefetch();
        check(&wanted[tag], tag);
    }
    let before = blocks_read(&runtime);
    wanted[280..].iter().for_each(Block::prefetch);
    eventually(&runtime, |stats| stats.tiers[0].blocks_read >= before + 20);
    assert!(runtime.stats().prefetch.wasted < 100);
    check_all(&abandoned);
}

#[test]
fn interleaved_scans_are_detected_and_random_reads_are_not() {
    let runtime = runtime(2 * MIB);
    let blocks = fill(&pool(&runtime, LEN), 400, LEN);
    evict_all(&runtime, &blocks);
    (0..200).for_each(|step| check(&blocks[step * 37 % 400], step * 37 % 400));
    assert_eq!(blocks_read(&runtime), 200);

    evict_all(&runtime, &blocks);
    (0..200)
        .flat_map(|tag| [tag, 200 + tag])
        .for_each(|tag| check(&blocks[tag], tag));
    let stats = runtime.stats().prefetch;
    assert!(stats.misses <= 200 + 20, "{stats:?}");
}

#[test]
fn discardable_blocks_go_by_benefit_per_byte_before_anything_is_written() {
    let runtime = runtime(MIB);
    let pool = pool(&runtime, LEN);
    let cached = [(100.0, 256), (90.0, 128), (10.0, 128)].map(|(benefit, kib)| {
        let block = block_of(&pool, &noise(0, kib * KIB)).unwrap();
        block.make_discardable(benefit);
        block
    });
    let _plain = fill(&pool, 40, LEN);
    assert!(matches!(cached[2].pin_blocking(), Err(Error::Discarded)));
    assert!(matches!(cached[0].pin_blocking(), Err(Error::Discarded)));
    check(&cached[1], 0);
    let stats = runtime.stats();
    assert_eq!(
        (stats.memory.discarded_blocks, stats.tiers[0].file_bytes),
        (2, 0)
    );
}

#[test]
fn a_discardable_block_that_is_needed_later_is_paged_instead() {
    let runtime = runtime(MIB);
    let block = block_of(&pool(&runtime, LEN), &noise(0, LEN)).unwrap();
    block.make_discardable(1.0);
    block.hint(Need::Later);
    assert_eq!(runtime.reclaim_blocking(MIB), LEN);
    check(&block, 0);
}

#[test]
fn a_discardable_block_can_be_kept_until_it_is_dropped() {
    let runtime = runtime(MIB);
    let pool = pool(&runtime, LEN);
    let [kept, dropped] = [0, 1].map(|tag| block_of(&pool, &noise(tag, LEN)).unwrap());
    kept.make_discardable(1.0);
    dropped.make_discardable(2.0);
    assert!(kept.keep());
    runtime.reclaim_blocking(MIB);
    assert!(dropped.is_discarded() && !dropped.keep());
    assert!(!kept.is_discarded());
    check(&kept, 0);
}

#[test]
fn discardable_blocks_give_up_a_full_disk_to_other_blocks() {
    let folder = tempfile::tempdir().unwrap();
    let tier = Tier::new("small", folder.path()).with_capacity(4 * MIB as u64);
    let builder = Runtime::builder().with_memory_limit(MIB).with_tier(tier);
    let runtime = builder.build().unwrap();
    let pool = pool(&runtime, LEN);
    let cached = fill(&pool, 3 * MIB / LEN, LEN);
    runtime.reclaim_blocking(MIB);
    for (index, block) in cached.iter().enumerate() {
        block.make_discardable(1.0 + index as f64);
    }
    let plain = fill(&pool, 3 * MIB / LEN, LEN);
    (0..plain.len()).for_each(|tag| check(&plain[tag], tag));
    assert!(cached[0].is_discarded());
}

#[test]
fn a_pool_on_credit_pins_although_all_memory_is_promised() {
    let runtime = runtime(MIB);
    let _query = pool(&runtime, runtime.admissible_bytes());
    let shares = [Share::named("plain"), Share::named("cache").on_credit()];
    let [plain, cache] = runtime.admit_blocking(shares).unwrap();
    assert!(plain.allocate_blocking(LEN).is_err());
    check(&block_of(&cache, &noise(0, LEN)).unwrap(), 0);
}
