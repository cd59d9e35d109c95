//! Restricts and inspects the test's own process.
#![allow(unsafe_code)]

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mm::{MapFlags, ProtFlags};
use seccompiler::*;

/// Runs `body` in a child process that has only the calling test in it.
pub fn in_child<F: FnOnce()>(body: F) {
    const MARK: &str = "SPILLRING_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    // A closure's type is named for its function: `crate::module::test::{{closure}}`.
    let (_, path) = std::any::type_name::<F>().split_once("::").unwrap();
    let (name, _) = path.rsplit_once("::").unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child
        .args(["--exact", name, "--nocapture"])
        .env(MARK, "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && report.contains("1 passed"),
        "{}\n{report}",
        output.status
    );
}

/// Makes a system call fail in every thread: always, or when an argument has a flag set.
pub fn refuse(call: libc::c_long, argument_has: Option<(u8, i32)>, errno: i32) {
    filter(call, argument_has, SeccompAction::Errno(errno as u32));
}

/// Makes a system call end the process, as a systemd unit's filter does.
pub fn kill_for(call: libc::c_long) {
    filter(call, None, SeccompAction::KillProcess);
}

fn filter(call: libc::c_long, argument_has: Option<(u8, i32)>, action: SeccompAction) {
    let rule = argument_has.map(|(index, flag)| {
        let flag = flag as u64;
        let condition = SeccompCondition::new(
            index,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(flag),
            flag,
        );
        SeccompRule::new(vec![condition.unwrap()]).unwrap()
    });
    let (rules, arch) = (
        [(call, Vec::from_iter(rule))].into(),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, arch);
    apply_filter_all_threads(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

pub fn ignore_signal(signal: i32) {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// The `/proc` folders of this process's threads whose names start with `prefix`.
pub fn threads_named(prefix: &str) -> Vec<PathBuf> {
    let is_named = |task: &PathBuf| {
        std::fs::read_to_string(task.join("comm")).is_ok_and(|name| name.starts_with(prefix))
    };
    entries("/proc/self/task").filter(is_named).collect()
}

/// The `/proc` links of the descriptors that are open on files in `folder`.
pub fn open_files_in(folder: &Path) -> Vec<PathBuf> {
    let folder = folder.canonicalize().unwrap();
    entries("/proc/self/fd")
        .filter(|link| link.read_link().is_ok_and(|path| path.starts_with(&folder)))
        .collect()
}

/// Whether a descriptor, or a ring's table of files, still refers to something in `folder`.
pub fn holds_files_in(folder: &Path) -> bool {
    let name = folder.file_name().unwrap().to_str().unwrap();
    !open_files_in(folder).is_empty() || a_descriptor_mentions(name)
}

/// Whether the kernel's report on any descriptor has this text. A ring's lists what it has registered.
pub fn a_descriptor_mentions(text: &str) -> bool {
    entries("/proc/self/fdinfo")
        .flat_map(std::fs::read_to_string)
        .any(|report| report.contains(text))
}

/// How much of a file is in the page cache.
pub fn cached_bytes(path: &Path) -> usize {
    let file = std::fs::File::open(path).unwrap();
    let (len, page) = (
        file.metadata().unwrap().len() as usize,
        rustix::param::page_size(),
    );
    let mut pages = vec![0; len.div_ceil(page)];
    // SAFETY: the mapping is new and never read, and `pages` has a byte for each of its pages.
    unsafe {
        let map = rustix::mm::mmap(
            std::ptr::null_mut(),
            len,
            ProtFlags::READ,
            MapFlags::SHARED,
            &file,
            0,
        )
        .unwrap();
        assert_eq!(libc::mincore(map, len, pages.as_mut_ptr()), 0);
        rustix::mm::munmap(map, len).unwrap();
    }
    pages.iter().filter(|&&state| state & 1 == 1).count() * page
}

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder)
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
}
