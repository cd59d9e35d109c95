//! What the operating system sees: resident memory, open files, disk space.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use spillring::{Block, Compression, Tier};

use crate::fixture::*;

/// This process's open files that were made in `folder`.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let descriptors = fs::read_dir("/proc/self/fd")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    descriptors
        .filter(|path| fs::read_link(path).is_ok_and(|file| file.starts_with(folder)))
        .collect()
}

#[test]
fn spill_files_are_few_private_nameless_and_give_their_space_back() {
    let folder = tempfile::tempdir().unwrap();
    let runtimes = [(); 2].map(|()| builder(MIB).with_spill_dir(folder.path()).build().unwrap());
    let blocks = runtimes
        .each_ref()
        .map(|runtime| fill(&pool(runtime, 64 * KIB), 100, 64 * KIB));
    blocks.iter().for_each(|blocks| check_all(blocks));

    let files = files_in(folder.path());
    let metadata = || files.iter().map(|file| fs::metadata(file).unwrap());
    assert_eq!(
        (files.len(), fs::read_dir(folder.path()).unwrap().count()),
        (2, 0)
    );
    // With no link to it, a file cannot outlive the process, however that ends.
    assert!(metadata().all(|file| file.mode() & 0o777 == 0o600 && file.nlink() == 0));
    assert!(metadata().all(|file| file.blocks() * 512 > 5 << 20));

    drop(blocks);
    eventually(&runtimes[0], |_| {
        metadata().all(|file| file.blocks() * 512 <= 64 << 10)
    });
    drop(runtimes);
    eventually(&runtime(MIB), |_| files_in(folder.path()).is_empty());
}

fn resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"))
        .unwrap();
    line.trim()
        .trim_end_matches(" kB")
        .parse::<usize>()
        .unwrap()
        * KIB
}

/// Whether the test has its process to itself. If not, runs it again in one that it has.
fn is_alone(test: &str) -> bool {
    const MARK: &str = "SPILLRING_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command
        .args(["--exact", test])
        .env(MARK, "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && report.contains("1 passed"),
        "{report}"
    );
    false
}

#[test]
fn resident_memory_follows_the_limit_and_falls_on_request() {
    if !is_alone("process::resident_memory_follows_the_limit_and_falls_on_request") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let tier = Tier::new("ssd", folder.path()).with_compression(Compression::None);
    let runtime = builder(32 * MIB).with_tier(tier).build().unwrap();
    let pool = pool(&runtime, MIB);
    let base = resident_bytes();
    let assert_within = |bytes: usize| {
        let grown = resident_bytes().saturating_sub(base);
        assert!(
            grown <= bytes + MIB,
            "{grown} bytes are resident, not {bytes}"
        );
    };

    let mut random = random(5);
    let make = |tag: usize| {
        let mut guard = pool
            .allocate_blocking(random.usize(16 * KIB..256 * KIB))
            .unwrap();
        guard.fill(tag as u8);
        assert_within(30 * MIB);
        guard.unpin()
    };
    let blocks: Vec<Block> = (0..700).map(make).collect();
    assert!(resident_bytes() > base + 24 * MIB);

    let _reservation = pool.reserve_blocking(12 * MIB).unwrap();
    assert_within(18 * MIB);
    let before = runtime.stats().memory;
    assert!(runtime.reclaim_blocking(10 * MIB) >= 10 * MIB, "{before:?}");
    assert_within(8 * MIB);
    for (tag, block) in blocks.iter().enumerate() {
        assert_eq!(block.pin_blocking().unwrap().last(), Some(&(tag as u8)));
        assert_within(18 * MIB);
    }
}
