//! What the operating system sees: resident memory, open files, disk space.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use rustix::process::{Resource, Rlimit, setrlimit};
use spillring::{Block, Compression, Error, Runtime, Share, Tier};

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

#[test]
fn data_of_a_thousand_times_the_limit_keeps_the_bound() {
    if !is_alone("process::data_of_a_thousand_times_the_limit_keeps_the_bound") {
        return;
    }
    let runtime = runtime(256 * KIB);
    let pool = pool(&runtime, 4 * KIB);
    let mut blocks = Vec::with_capacity(64_000);
    check_all(&fill(&pool, 500, 4 * KIB));
    let base = resident_bytes();
    blocks.extend((0..64_000_u32).map(|tag| block_of(&pool, &tag.to_le_bytes()).unwrap()));

    // The records take 8 MB, and the handles here half of one.
    let grown = resident_bytes().saturating_sub(base);
    assert!(grown < 1536 * KIB, "{grown} bytes more are resident");
    assert!(runtime.stats().memory.record_file_bytes > 6 * MIB);
    for (tag, block) in (0_u32..).zip(&blocks).step_by(97) {
        assert_eq!(*block.pin_blocking().unwrap(), tag.to_le_bytes());
    }
    drop((blocks, pool));
    assert_drains(&runtime);
}

#[test]
fn the_default_limit_respects_the_limit_on_address_space() {
    if !is_alone("process::the_default_limit_respects_the_limit_on_address_space") {
        return;
    }
    let bytes = Runtime::builder().limit_bytes() as u64;
    let (current, maximum) = (Some(bytes), Some(bytes));
    setrlimit(Resource::As, Rlimit { current, maximum }).unwrap();
    assert_eq!(Runtime::builder().limit_bytes() as u64, bytes / 2);
}

#[test]
fn an_encrypted_file_shows_nothing_of_its_blocks() {
    const SECRET: &[u8] = b"a secret of 32 bytes, many times";
    for encrypts in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let tier = Tier::new("ssd", folder.path()).with_compression(Compression::None);
        let runtime = builder(MIB)
            .with_tier(tier)
            .with_encryption(encrypts)
            .build()
            .unwrap();
        let blocks = [block_of(&pool(&runtime, 0), &SECRET.repeat(512)).unwrap()];
        evict_all(&runtime, &blocks);
        let stored = fs::read(&files_in(folder.path())[0]).unwrap();
        assert_eq!(stored.chunks(32).any(|chunk| chunk == SECRET), !encrypts);
        assert_eq!(*blocks[0].pin_blocking().unwrap(), SECRET.repeat(512));
    }
}

#[test]
fn a_folder_in_memory_is_marked_and_any_size_has_a_reload_time() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let runtime = builder(MIB).with_spill_dir(folder.path()).build().unwrap();
    assert!(runtime.stats().tiers[0].is_in_memory);
    assert!(runtime.reload_time(u64::MAX) > Duration::from_secs(1 << 20));
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_gets_errors_and_leaves_the_parent_unharmed() {
    if !is_alone("process::a_forked_child_gets_errors_and_leaves_the_parent_unharmed") {
        return;
    }
    let runtime = runtime(MIB);
    let pool = pool(&runtime, 64 * KIB);
    let blocks = fill(&pool, 100, 64 * KIB);
    // SAFETY: the child uses only calls that are made for a forked child, and leaves by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let errors = [
            pool.allocate_blocking(1).err(),
            pool.reserve_blocking(1).err(),
            blocks[0].pin_blocking().err(),
            runtime.admit_blocking([Share::named("child")]).err(),
        ];
        drop((blocks, pool, runtime));
        let all_failed = errors
            .iter()
            .all(|error| matches!(error, Some(Error::Forked)));
        // SAFETY: the call takes no pointer.
        unsafe { libc::_exit(i32::from(!all_failed)) };
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert_eq!(status, 0);
    check_all(&blocks);
}
