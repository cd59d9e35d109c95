//! Blocks keep their bytes, whatever happens to their memory.

use spillring::{Block, Error, IoBackend, Need};

use crate::fixture::*;

#[test]
fn blocks_of_any_length_come_back_from_ten_times_the_limit() {
    for backend in [IoBackend::Auto, IoBackend::Threads] {
        let runtime = builder(MIB).with_io_backend(backend).build().unwrap();
        let pool = pool(&runtime, 700 * KIB);
        let mut random = random(1);
        let lengths = [0, 1, 4096, 4097, 700 * KIB]
            .into_iter()
            .chain((0..150).map(|_| random.usize(..128 * KIB)));
        let make = |(tag, len)| block_of(&pool, &noise(tag, len)).unwrap();
        let blocks: Vec<Block> = lengths.enumerate().map(make).collect();
        check_all(&blocks);

        let stats = runtime.stats();
        assert!(
            stats.memory.peak_bytes <= MIB && stats.tiers[0].bytes_read > 8 << 20,
            "{stats:#?}"
        );
        drop((blocks, pool));
        assert_drains(&runtime);
    }
}

#[test]
fn nothing_is_written_while_the_data_fits_comfortably() {
    let runtime = runtime(4 * MIB);
    let blocks = fill(&pool(&runtime, 64 * KIB), 40, 64 * KIB);
    blocks.iter().for_each(|block| block.hint(Need::Later));
    check_all(&blocks);
    assert_eq!(runtime.stats().tiers[0].file_bytes, 0);
}

#[test]
fn a_clean_block_is_written_once_and_a_changed_one_again() {
    let runtime = runtime(MIB);
    let block = block_of(&pool(&runtime, 64 * KIB), &noise(0, 64 * KIB)).unwrap();
    let written_after_eviction = || {
        block.evict();
        eventually(&runtime, |_| !block.is_resident());
        runtime.stats().tiers[0].bytes_written
    };
    assert_eq!(written_after_eviction(), 64 << 10);
    check(&block, 0);
    assert_eq!(written_after_eviction(), 64 << 10);
    block
        .pin_mut_blocking()
        .unwrap()
        .copy_from_slice(&noise(1, 64 * KIB));
    assert_eq!(written_after_eviction(), 128 << 10);
    check(&block, 1);
}

#[test]
fn a_write_guard_excludes_every_other_guard() {
    let block = block_of(&pool(&runtime(MIB), 4096), b"abc").unwrap();
    let reader = block.pin_blocking().unwrap();
    assert!(matches!(block.pin_mut_blocking(), Err(Error::Pinned)));
    drop(reader);
    let _writer = block.pin_mut_blocking().unwrap();
    assert!(matches!(block.pin_blocking(), Err(Error::Pinned)));
    assert!(matches!(block.pin_mut_blocking(), Err(Error::Pinned)));
}

#[test]
fn a_guard_outlives_its_block_pool_and_runtime() {
    let guard = block_of(&pool(&runtime(MIB), 4096), b"abc")
        .unwrap()
        .pin_blocking()
        .unwrap();
    assert_eq!(&*guard, b"abc");
}

#[test]
fn truncation_frees_whole_pages_and_keeps_the_rest() {
    let runtime = runtime(MIB);
    let mut guard = pool(&runtime, 0).allocate_blocking(100 * KIB).unwrap();
    assert_eq!(guard.as_ptr().addr() % 4096, 0);
    guard[..5000].copy_from_slice(&noise(0, 5000));
    guard.truncate(5000);
    guard.truncate(6000);
    let block = guard.unpin();
    assert_eq!(
        (block.len(), runtime.stats().memory.used_bytes),
        (5000, 8192)
    );
    runtime.reclaim_blocking(MIB);
    check(&block, 0);
}

#[test]
fn a_batch_is_pinned_whole_or_not_at_all() {
    let runtime = runtime(MIB);
    let pool = pool(&runtime, 512 * KIB);
    let blocks = fill(&pool, 100, 16 * KIB);
    let all: Vec<&Block> = blocks.iter().collect();
    assert!(matches!(
        Block::pin_all_blocking(&all),
        Err(Error::OutOfMemory { .. })
    ));
    let guards = Block::pin_all_blocking(&all[..50]).unwrap();
    assert!(
        guards
            .iter()
            .enumerate()
            .all(|(tag, guard)| **guard == noise(tag, 16 * KIB))
    );
}

#[test]
fn threads_share_blocks_while_those_come_and_go() {
    let runtime = runtime(512 * KIB);
    let pool = pool(&runtime, 128 * KIB);
    let blocks = fill(&pool, 100, 8 * KIB);
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (blocks, pool) = (&blocks, &pool);
            scope.spawn(move || {
                let mut random = random(seed);
                for _ in 0..1500 {
                    let tag = random.usize(..blocks.len());
                    match random.u8(..8) {
                        0 => blocks[tag].prefetch(),
                        1 => blocks[tag].hint(
                            random
                                .choice([Need::Soon, Need::Later, Need::Once])
                                .unwrap(),
                        ),
                        2 => drop(pool.reserve_blocking(24 * KIB).unwrap()),
                        3 => drop(block_of(pool, &[0; 20 * KIB]).unwrap()),
                        _ => check(&blocks[tag], tag),
                    }
                }
            });
        }
    });
    assert!(runtime.stats().memory.peak_bytes <= 512 * KIB);
    drop((blocks, pool));
    assert_drains(&runtime);
}

#[tokio::test]
async fn the_futures_can_be_sent_to_another_thread() {
    let runtime = runtime(MIB);
    let task = tokio::spawn(async move {
        let [pool] = runtime.admit([spillring::Share::named("task")]).await?;
        let _reservation = pool.reserve(KIB).await?;
        let block = pool.allocate(1).await?.unpin();
        block.pin_mut().await?[0] = 9;
        runtime.reclaim(MIB).await;
        Ok::<_, Error>(Block::pin_all(&[&block]).await?[0][0])
    });
    assert_eq!(task.await.unwrap().unwrap(), 9);
}
