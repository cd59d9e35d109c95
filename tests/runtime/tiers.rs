//! Placement, migration, compression, and disks that fill up or fail.

use spillring::{Block, Compression, Error, Need, Runtime, Tier, TierKind};
use spillring_io::{Fault, SimulatedDisk};

use crate::fixture::*;

const LEN: usize = 16 * KIB;
const REPEATS: u64 = 20;

/// A runtime of 1 MiB on an SSD of 1 MiB and an HDD without a bound.
fn two_tiers(hardware: &Hardware) -> (Runtime, [SimulatedDisk; 2]) {
    let (ssd, hdd) = (
        hardware.tier("ssd", TierKind::Ssd),
        hardware.tier("hdd", TierKind::Hdd),
    );
    let builder = builder(MIB)
        .with_tier(ssd.0.with_capacity(1 << 20))
        .with_tier(hdd.0);
    (
        builder.with_prefetch(false).build().unwrap(),
        [ssd.1, hdd.1],
    )
}

fn blocks_read(runtime: &Runtime) -> [u64; 2] {
    let tiers = runtime.stats().tiers;
    [tiers[0].blocks_read, tiers[1].blocks_read]
}

/// Shows the runtime that blocks are read repeatedly, which makes it keep room on the SSD.
fn read_repeatedly(runtime: &Runtime) {
    let blocks = fill(&pool(runtime, LEN), 1, LEN);
    for _ in 0..REPEATS {
        evict_all(runtime, &blocks);
        check_all(&blocks);
    }
    drop(blocks);
    eventually(runtime, |stats| stats.tiers[0].used_bytes == 0);
}

#[test]
fn blocks_that_are_read_once_fill_the_hot_tier_and_stay_there() {
    let hardware = Hardware::new();
    let (runtime, _) = two_tiers(&hardware);
    let pool = pool(&runtime, LEN);
    let blocks = [(); 2].map(|()| {
        let blocks = fill(&pool, 40, LEN);
        blocks.iter().for_each(|block| block.hint(Need::Later));
        evict_all(&runtime, &blocks);
        blocks
    });
    assert_eq!(runtime.stats().tiers[0].used_bytes, 1 << 20);
    blocks.iter().for_each(|blocks| check_all(blocks));
    assert_eq!(blocks_read(&runtime), [64, 16]);
    assert_eq!(runtime.stats().tiers[0].blocks_demoted, 0);
}

#[test]
fn the_hot_tier_keeps_its_last_room_for_blocks_that_are_not_needed_later() {
    let hardware = Hardware::new();
    let (runtime, _) = two_tiers(&hardware);
    read_repeatedly(&runtime);
    let pool = pool(&runtime, LEN);
    let spill = |count, need| {
        let blocks = fill(&pool, count, LEN);
        blocks.iter().for_each(|block| block.hint(need));
        evict_all(&runtime, &blocks);
        blocks
    };
    let _later = [spill(40, Need::Later), spill(40, Need::Later)];
    assert_eq!(runtime.stats().tiers[0].used_bytes, 864 << 10);
    check_all(&spill(3, Need::Soon));
    assert_eq!(blocks_read(&runtime), [REPEATS + 3, 0]);
}

#[test]
fn cold_blocks_move_down_and_those_that_keep_being_read_move_up() {
    let hardware = Hardware::new();
    let (runtime, _) = two_tiers(&hardware);
    read_repeatedly(&runtime);
    let pool = pool(&runtime, LEN);
    let hot = fill(&pool, 20, LEN);
    evict_all(&runtime, &hot);
    let settle = || {
        eventually(&runtime, |stats| {
            stats.tiers[0].used_bytes <= (1 << 20) * 9 / 10
        })
    };
    let spill_one = |tag| {
        let block = block_of(&pool, &noise(tag, LEN)).unwrap();
        evict_all(&runtime, std::slice::from_ref(&block));
        settle();
        block
    };
    let others: Vec<Block> = (0..100).map(spill_one).collect();
    let read_hot = || {
        for (tag, block) in hot.iter().enumerate() {
            check(block, tag);
            evict_all(&runtime, std::slice::from_ref(block));
            settle();
        }
        blocks_read(&runtime)
    };
    assert_eq!(
        [read_hot(), read_hot(), read_hot()],
        [[REPEATS, 20], [REPEATS, 40], [REPEATS + 20, 40]]
    );
    assert_eq!(runtime.stats().tiers[1].blocks_promoted, 20);
    check_all(&others);
}

#[test]
fn a_full_or_failing_tier_passes_its_writes_to_the_next() {
    for fault in [Fault::DiskFull, Fault::WriteError] {
        let hardware = Hardware::new();
        let (runtime, [ssd, _]) = two_tiers(&hardware);
        ssd.set_fault_rate(fault, 1.0);
        check_all(&fill(&pool(&runtime, LEN), 200, LEN));
        let tiers = runtime.stats().tiers;
        assert!(
            tiers[0].failed_writes > 0 && tiers[0].bytes_written == 0 && tiers[1].bytes_written > 0
        );
    }
}

#[test]
fn with_no_tier_left_the_asker_fails_and_the_next_query_works() {
    for fault in [None, Some(Fault::DiskFull), Some(Fault::WriteError)] {
        let hardware = Hardware::new();
        let (tier, disk) = hardware.tier("only", TierKind::Ssd);
        let runtime = builder(MIB)
            .with_tier(tier.with_capacity(2 << 20))
            .build()
            .unwrap();
        let bystander = fill(&pool(&runtime, LEN), 20, LEN);
        evict_all(&runtime, &bystander);

        fault.inspect(|&fault| disk.set_fault_rate(fault, 1.0));
        let asker = pool(&runtime, LEN);
        let blocks: Result<Vec<_>, _> = (0..400)
            .map(|tag| block_of(&asker, &noise(tag, LEN)))
            .collect();
        let error = blocks.unwrap_err();
        assert!(error.to_string().contains("/mnt/only"), "{error}");
        assert_eq!(
            matches!(error, Error::TierFull { .. }),
            fault != Some(Fault::WriteError)
        );

        check_all(&bystander);
        drop((asker, bystander));
        assert_drains(&runtime);
        fault.inspect(|&fault| disk.set_fault_rate(fault, 0.0));
        check_all(&fill(&pool(&runtime, LEN), 100, LEN));
    }
}

#[test]
fn a_bad_read_is_an_error_and_a_passing_fault_loses_nothing() {
    let hardware = Hardware::new();
    let (runtime, [ssd, _]) = two_tiers(&hardware);
    let blocks = fill(&pool(&runtime, LEN), 3, LEN);
    evict_all(&runtime, &blocks);
    for (tag, fault) in [Fault::ReadError, Fault::MisdirectedRead, Fault::FlippedBit]
        .into_iter()
        .enumerate()
    {
        ssd.inject(fault, 1);
        let error = blocks[tag].pin_blocking().unwrap_err();
        assert_eq!(
            matches!(error, Error::Corrupt { .. }),
            fault != Fault::ReadError
        );
        assert!(error.to_string().contains("/mnt/ssd"), "{error}");
    }
    check_all(&blocks[..2]);
}

#[test]
fn a_tier_spreads_its_writes_over_its_folders() {
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let tier = Tier::new("ssd", folders[0].path()).with_folder(folders[1].path().join("new"));
    let runtime = builder(MIB)
        .with_tier(tier.with_capacity(4 << 20))
        .build()
        .unwrap();
    // Each folder has half of the capacity, and more than that is on disk.
    check_all(&fill(&pool(&runtime, LEN), 240, LEN));
    assert!((3 << 20..=4 << 20).contains(&runtime.stats().tiers[0].file_bytes));
}

#[test]
fn a_tier_fills_to_its_capacity_however_its_free_space_is_cut_up() {
    let hardware = Hardware::new();
    let tier = hardware
        .tier("ssd", TierKind::Ssd)
        .0
        .with_capacity(256 << 10);
    let runtime = builder(MIB).with_tier(tier).build().unwrap();
    let pool = pool(&runtime, 0);
    let small = fill(&pool, 64, 4 * KIB);
    evict_all(&runtime, &small);
    let _kept: Vec<Block> = small.into_iter().step_by(2).collect();
    let large = fill(&pool, 1, 128 * KIB);
    evict_all(&runtime, &large);
    check_all(&large);
    assert_eq!(runtime.stats().tiers[0].file_bytes, 256 << 10);
}

#[test]
fn every_codec_restores_its_blocks_and_stores_noise_as_it_is() {
    let repeated = noise(0, KIB).repeat(600);
    for compression in [
        Compression::None,
        Compression::Auto,
        Compression::Lz4,
        Compression::Zstd,
    ] {
        let folder = tempfile::tempdir().unwrap();
        let tier = Tier::new("ssd", folder.path()).with_compression(compression);
        let runtime = builder(4 * MIB).with_tier(tier).build().unwrap();
        let pool = pool(&runtime, 0);
        let mut blocks = vec![block_of(&pool, &repeated).unwrap()];
        blocks.extend(fill(&pool, 4, 64 * KIB));
        evict_all(&runtime, &blocks);
        assert!(*blocks[0].pin_blocking().unwrap() == repeated);
        check_all(&blocks[1..]);

        let stats = &runtime.stats().tiers[0];
        assert_eq!(stats.bytes_written + stats.bytes_saved, (600 + 256) << 10);
        let saved_kib = if compression == Compression::None {
            0..1
        } else {
            580..600
        };
        assert!(
            saved_kib.contains(&(stats.bytes_saved >> 10)),
            "{compression:?}: {stats:?}"
        );
    }
}

#[test]
fn wrong_tiers_are_refused_by_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for folder in [file.path().to_owned(), file.path().join("below")] {
        let error = builder(MIB).with_spill_dir(&folder).build().unwrap_err();
        assert!(
            matches!(&error, Error::Config(text) if text.contains(folder.to_str().unwrap())),
            "{error}"
        );
    }
    let twins = builder(MIB)
        .with_tier(Tier::new("a", "x"))
        .with_tier(Tier::new("a", "y"));
    assert!(
        twins
            .build()
            .unwrap_err()
            .to_string()
            .contains("two tiers are named \"a\"")
    );
}
