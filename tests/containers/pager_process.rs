//! Pager tests that measure, change or end their process, and so run in one of their own.

use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};
use std::{env, fs, thread};

use rustix::process::{self, Resource, Rlimit, Uid};
use spillring::collections::PagedVec;
use spillring::{Error, pager};

use crate::pager::{PAGE_LEN, assert_numbered, numbered, pager_on};
use crate::rig::{KIB, MIB, Rig, seeded};

const IN_CHILD: &str = "SPILLRING_TEST_CHILD";

/// Runs the current test again in a child, which does `work`. Returns `None` in that child.
fn in_child(work: impl FnOnce()) -> Option<Output> {
    if env::var_os(IN_CHILD).is_some() || pager::probe().is_err() {
        work();
        return None;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    Some(command.env(IN_CHILD, "1").output().unwrap())
}

fn passes_in_child(work: impl FnOnce()) {
    if let Some(output) = in_child(work) {
        let said =
            String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && said.contains("1 passed"),
            "{said}"
        );
    }
}

fn anonymous_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("RssAnon:"))
        .unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<usize>()
        .unwrap()
        * KIB
}

/// Adds to counters in order and at random, and checks them against a model.
fn write_and_verify(mut pages: Vec<&mut [u64]>, mut rng: fastrand::Rng) {
    let mut model = vec![0; pages.len()];
    let scattered: Vec<_> = (0..150).map(|_| rng.usize(..pages.len())).collect();
    for index in (0..pages.len()).rev().chain(scattered) {
        let page = &mut pages[index];
        assert_eq!((page[0], page[PAGE_LEN - 1]), (model[index], model[index]));
        model[index] += rng.u64(..1 << 40);
        (page[0], page[PAGE_LEN - 1]) = (model[index], model[index]);
    }
    assert!(pages.iter().map(|page| page[0]).eq(model));
}

#[test]
fn threads_share_a_region_of_twenty_budgets_beside_an_operator_that_pins() {
    const LIMIT: usize = 4 * MIB;
    passes_in_child(|| {
        let (rig, mut rng, baseline) = (Rig::new(LIMIT), seeded(), anonymous_bytes());
        let Some(pager) = pager_on(&rig) else { return };
        let mut region = pager.region::<u64>(20 * LIMIT / 8).unwrap();
        // Pages are dealt round in halves of a chunk, so two threads write to each.
        let mut hands: [Vec<_>; 4] = Default::default();
        for (index, page) in region.chunks_mut(PAGE_LEN).enumerate() {
            hands[index / 8 % 4].push(page);
        }
        let mut pinned = PagedVec::<u8>::new(&rig.pool(MIB));
        let mut peak = 0;
        thread::scope(|scope| {
            let writers = hands.map(|pages| {
                let rng = rng.fork();
                scope.spawn(|| write_and_verify(pages, rng))
            });
            let block_len = pinned.block_len();
            while writers.iter().any(|writer| !writer.is_finished()) {
                pinned.clear();
                (0..24).for_each(|block| pinned.resize(pinned.len() + block_len, block).unwrap());
                for block in 0..24 {
                    assert_eq!(pinned.get(block * block_len + 5).unwrap(), block as u8);
                    peak = peak.max(anonymous_bytes());
                }
            }
        });
        pager.status().unwrap();
        assert!(rig.runtime.stats().memory.peak_bytes <= LIMIT);
        assert!(
            peak - baseline <= LIMIT + 3 * MIB,
            "RSS grew by {}",
            peak - baseline
        );
    });
}

#[test]
fn paging_needs_no_privilege() {
    passes_in_child(|| {
        let rig = Rig::new(2 * MIB);
        thread::scope(|scope| {
            scope.spawn(|| {
                if process::geteuid().is_root() {
                    // It binds this thread and those that it starts, the pager's among them.
                    let nobody = Uid::from_raw(65534);
                    let _ = rustix::thread::set_thread_res_uid(nobody, nobody, nobody);
                }
                let Some(pager) = pager_on(&rig) else { return };
                assert_numbered(&numbered(&pager, 8 * MIB));
            });
        });
    });
}

/// Zeroes the rig's spill file, which has no name but the descriptor that this process holds.
fn wipe_spill_file(rig: &Rig) {
    let folder = rig.folder.path().canonicalize().unwrap();
    for entry in fs::read_dir("/proc/self/fd").unwrap() {
        let link = entry.unwrap().path();
        if fs::read_link(&link).is_ok_and(|target| target.starts_with(&folder)) {
            let file = fs::File::options().write(true).open(link).unwrap();
            file.write_all_at(&vec![0; file.metadata().unwrap().len() as usize], 0)
                .unwrap();
            file.sync_all().unwrap();
        }
    }
}

#[test]
fn a_chunk_that_cannot_be_read_back_is_an_error_to_keep_and_sigbus_to_touch() {
    let Some(output) = in_child(|| {
        let rig = Rig::new(2 * MIB);
        let Some(pager) = pager_on(&rig) else { return };
        let region = numbered(&pager, 4 * MIB);
        rig.evict_all();
        wipe_spill_file(&rig);
        rig.folder.close().unwrap();
        assert!(matches!(
            pager.keep(&region[..1]),
            Err(Error::Corrupt { .. })
        ));

        let no_core = Rlimit {
            current: Some(0),
            maximum: Some(0),
        };
        process::setrlimit(Resource::Core, no_core).unwrap();
        println!("read {}", region[0]);
    }) else {
        return;
    };
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.signal(), Some(libc::SIGBUS), "{said}");
    assert!(
        said.contains("cannot be brought back") && said.contains("checksum"),
        "{said}"
    );
}
