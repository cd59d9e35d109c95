use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use spillring::pager::{self, Arena, Pager, Region};
use spillring::{Error, Share};

use crate::rig::{KIB, MIB, Rig, eventually, random_bytes, seeded};

pub const CHUNK: usize = 64 * KIB;
/// Values a page, and values a chunk.
pub const PAGE_LEN: usize = 4 * KIB / 8;
const CHUNK_LEN: usize = CHUNK / 8;

/// `None` on a host that refuses userfaultfd, where all there is to check is the refusal.
pub fn pager_on(rig: &Rig) -> Option<Pager> {
    let started = Pager::with_chunk_bytes(rig.pool(16 * CHUNK), CHUNK);
    if let Err(refusal) = pager::probe() {
        assert_eq!(started.unwrap_err().to_string(), refusal.to_string());
        assert!(
            std::env::var("CI").as_deref() != Ok("true"),
            "CI must allow userfaultfd: {refusal}"
        );
        eprintln!("skipped: {refusal}");
        return None;
    }
    Some(started.unwrap())
}

/// A region with the number of each page, plus one, at its start.
pub fn numbered(pager: &Pager, bytes: usize) -> Region<u64> {
    let mut region = pager.region(bytes / 8).unwrap();
    (1..)
        .zip(region.chunks_mut(PAGE_LEN))
        .for_each(|(number, page)| page[0] = number);
    region
}

pub fn assert_numbered(region: &[u64]) {
    for (number, page) in (1..).zip(region.chunks(PAGE_LEN)) {
        assert_eq!((page[0], page[PAGE_LEN - 1]), (number, 0));
    }
}

#[test]
fn a_region_behaves_like_a_vec_under_random_copies_and_is_freed_whole() {
    let (rig, mut rng) = (Rig::new(2 * MIB), seeded());
    let Some(pager) = pager_on(&rig) else { return };
    let len = 12 * MIB + 123;
    let (mut region, mut model) = (pager.region::<u8>(len).unwrap(), vec![0; len]);
    let data = random_bytes(&mut rng, 3 * CHUNK);
    for _ in 0..250 {
        let count = rng.usize(..data.len());
        let (from, to) = (rng.usize(..=len - count), rng.usize(..=len - count));
        for bytes in [&mut *region, &mut *model] {
            match count % 2 {
                0 => bytes[to..to + count].copy_from_slice(&data[..count]),
                _ => bytes.copy_within(from..from + count, to),
            }
        }
    }
    assert!(*region == *model);
    pager.status().unwrap();
    assert!(rig.runtime.stats().memory.peak_bytes <= 2 * MIB);

    drop(region);
    assert_eq!(rig.runtime.stats().memory.reserved_bytes, 0);
    drop(pager);
    eventually("everything is freed", || {
        let stats = rig.runtime.stats();
        stats.memory.pools == 0 && stats.tiers[0].used_bytes == 0
    });
}

#[test]
fn no_write_is_lost_to_an_eviction_that_races_with_it() {
    // A large chunk takes long to copy, which gives a write time to fall into the gap.
    let rig = Rig::new(20 * MIB);
    let Ok(pager) = Pager::with_chunk_bytes(rig.pool(16 * MIB), MIB) else {
        return assert!(pager::probe().is_err());
    };
    let (mut counters, done) = (
        pager.region::<u64>(MIB / 8).unwrap(),
        AtomicBool::new(false),
    );
    let rounds = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut rounds = 0;
            while !done.load(Relaxed) {
                counters.chunks_mut(PAGE_LEN).for_each(|page| page[0] += 1);
                std::hint::black_box(&mut *counters);
                rounds += 1;
            }
            rounds
        });
        while rig.runtime.stats().pager.dirty_evictions < 100 {
            rig.evict_all();
        }
        done.store(true, Relaxed);
        writer.join().unwrap()
    });
    assert!(counters.chunks(PAGE_LEN).all(|page| page[0] == rounds));
}

#[test]
fn scans_are_read_ahead_of_and_clean_chunks_are_not_rewritten() {
    let rig = Rig::new(8 * MIB);
    let Some(pager) = pager_on(&rig) else { return };
    let region = numbered(&pager, 32 * MIB);
    rig.evict_all();
    let before = rig.runtime.stats();
    assert_eq!(before.tiers[0].bytes_written, 32 * MIB as u64);

    assert_numbered(&region);
    for (index, chunk) in region.chunks(CHUNK_LEN).enumerate().rev() {
        assert_eq!(chunk[0], 16 * index as u64 + 1);
        // A reader that works on each chunk leaves the pager time to get ahead.
        thread::sleep(Duration::from_micros(500));
    }
    rig.evict_all();
    let after = rig.runtime.stats();
    assert_eq!(after.tiers[0].bytes_written, before.tiers[0].bytes_written);
    assert!(after.prefetch.hits + after.prefetch.late > 700, "{after:?}");
    assert!(
        after.pager.read_ahead_hits > before.pager.read_ahead_hits,
        "{after:?}"
    );
    assert!(after.pager.faults > before.pager.faults && after.pager.clean_evictions > 512);
    assert!(0.0 < after.pager.fault_p50_seconds);
    assert!(after.pager.fault_p50_seconds <= after.pager.fault_p99_seconds);
}

#[test]
fn a_prefetched_range_is_read_without_a_fault() {
    let rig = Rig::new(4 * MIB);
    let Some(pager) = pager_on(&rig) else { return };
    let region = numbered(&pager, 8 * MIB);
    rig.evict_all();
    let faults = rig.runtime.stats().pager.faults;

    let wanted = &region[..4 * CHUNK_LEN];
    pager.prefetch(wanted);
    pager.prefetch(&[0; 16]);
    eventually("it is read", || {
        rig.runtime.stats().tiers[0].blocks_read >= 4
    });
    drop(pager.keep(wanted).unwrap());
    assert_numbered(wanted);
    assert_eq!(rig.runtime.stats().pager.faults, faults);
}

#[test]
fn a_kept_range_works_in_system_calls_while_the_rest_is_evicted() {
    let rig = Rig::new(2 * MIB);
    let Some(pager) = pager_on(&rig) else { return };
    let data = random_bytes(&mut seeded(), 2 * CHUNK);
    let file: File = tempfile::tempfile().unwrap();
    file.write_all_at(&data, 0).unwrap();
    let mut region = pager.region::<u8>(4 * MIB).unwrap();
    let range = 1000..1000 + data.len();
    let unkept = file
        .read_exact_at(&mut region[range.clone()], 0)
        .unwrap_err();
    assert_eq!(unkept.raw_os_error(), Some(libc::EFAULT));

    // One chunk is present but write-protected, and the others are absent.
    assert_eq!(region[0], 0);
    let mut kept = pager.keep_mut(&mut region[range.clone()]).unwrap();
    rig.evict_all();
    file.read_exact_at(&mut kept, 0).unwrap();
    drop(kept);
    rig.evict_all();

    let kept = pager.keep(&region[range]).unwrap();
    rig.evict_all();
    file.write_all_at(&kept, 7).unwrap();
    let mut copy = vec![0; data.len()];
    file.read_exact_at(&mut copy, 7).unwrap();
    assert!(copy == data);

    let too_much = pager.keep(&region[MIB..2 * MIB]).unwrap_err().to_string();
    assert!(too_much.contains("at least 1.9 MiB"), "{too_much}");
}

#[test]
fn an_idle_region_gives_its_memory_to_admissions_a_lower_limit_and_the_host() {
    let rig = Rig::new(16 * MIB);
    let Some(pager) = pager_on(&rig) else { return };
    let region = numbered(&pager, 10 * MIB);
    let resident = || rig.runtime.stats().memory.reserved_bytes;
    assert_eq!((resident(), rig.bytes_written()), (10 * MIB, 0));

    let other = rig.pool(12 * MIB);
    drop(other.reserve_blocking(12 * MIB).unwrap());
    drop(other);
    assert_numbered(&region);
    assert!(resident() > 8 * MIB);

    rig.runtime.set_limit(4 * MIB).unwrap();
    eventually("it fits the new limit", || {
        rig.runtime.stats().memory.used_bytes <= 4 * MIB
    });
    assert!(rig.runtime.reclaim_blocking(usize::MAX) >= MIB);
    assert!(rig.runtime.stats().memory.used_bytes < 128 * KIB);
    assert_numbered(&region);
}

#[test]
fn a_full_disk_is_reported_and_loses_nothing() {
    let rig = Rig::with_capacity(2 * MIB, 2 * MIB);
    let Some(pager) = pager_on(&rig) else { return };
    let region = numbered(&pager, 8 * MIB);
    assert!(matches!(pager.status(), Err(Error::TierFull { .. })));
    assert!(matches!(
        Arena::new(&pager).alloc(1),
        Err(Error::TierFull { .. })
    ));
    assert_numbered(&region);

    drop((region, pager));
    let Some(pager) = pager_on(&rig) else { return };
    assert_numbered(&numbered(&pager, 2 * MIB));
    pager.status().unwrap();
}

#[test]
fn rows_of_an_arena_point_at_each_other_across_evictions() {
    #[derive(Clone, Copy)]
    #[repr(align(64))]
    struct Node<'a> {
        bytes: &'a [u8],
        previous: Option<&'a Node<'a>>,
    }
    let (rig, mut rng) = (Rig::new(2 * MIB), seeded());
    let Some(pager) = pager_on(&rig) else { return };
    let data = random_bytes(&mut rng, 3 * CHUNK);
    let lengths: Vec<_> = (0..4000)
        .map(|n| {
            if n % 500 == 0 {
                data.len()
            } else {
                rng.usize(..4000)
            }
        })
        .collect();

    let mut arena = Arena::new(&pager);
    let mut last = None;
    for &length in &lengths {
        let bytes = arena.alloc_slice(&data[..length]).unwrap();
        last = Some(
            &*arena
                .alloc(Node {
                    bytes,
                    previous: last,
                })
                .unwrap(),
        );
    }
    let nodes = std::iter::successors(last, |node| node.previous);
    assert!(
        nodes
            .map(|node| node.bytes)
            .eq(lengths.iter().rev().map(|&length| &data[..length]))
    );
    assert!(rig.bytes_written() > 4 * MIB);

    arena.clear();
    assert_eq!(rig.runtime.stats().memory.reserved_bytes, 0);
    assert_eq!(*arena.alloc(7).unwrap(), 7);
}

#[test]
fn cancelling_its_pool_does_not_strand_a_region() {
    let rig = Rig::new(5 * MIB);
    let [pool] = rig.runtime.admit_blocking([Pager::share("paged")]).unwrap();
    let Ok(pager) = Pager::new(pool.clone()) else {
        return assert!(pager::probe().is_err());
    };
    let region = numbered(&pager, 12 * MIB);
    pool.cancel();
    assert!(
        Pager::new(pool)
            .unwrap_err()
            .to_string()
            .contains("has a pager already")
    );
    drop(pager);
    assert_numbered(&region);
}

#[test]
fn wrong_sizes_are_refused_with_a_reason() {
    let rig = Rig::new(8 * MIB);
    let Some(pager) = pager_on(&rig) else { return };
    let [small] = rig.runtime.admit_blocking([Share::named("small")]).unwrap();
    assert!(
        Pager::new(small.clone())
            .unwrap_err()
            .to_string()
            .contains("at least 4.0 MiB")
    );
    assert!(
        Pager::with_chunk_bytes(small, 1000)
            .unwrap_err()
            .to_string()
            .contains("pages")
    );
    for len in [usize::MAX, usize::MAX / 16] {
        assert!(
            pager
                .region::<u64>(len)
                .unwrap_err()
                .to_string()
                .contains("address space")
        );
    }
    assert!(pager.region::<u64>(0).unwrap().is_empty());
}
