//! `spillring doctor`: what this host allows, and how to fix what it does not.
//!
//! Every finding comes from trying the thing, since a setting can be overruled by another.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use clap::Args;
use indicatif::BinaryBytes;
use rustix::process::{Resource, getrlimit};
use spillring::{RuntimeBuilder, Tier};
use spillring_io::{Backend, DeviceKind, DeviceOptions, Scheduler, Volume, VolumeOptions};

use crate::terminal::print;
use crate::{Error, Result, RuntimeArgs};

/// What the process may hold above the limit.
const SLACK_BYTES: u64 = 32 << 20;
const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58f6;

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spillring doctor
  spillring doctor --config tiers.toml

Exit status: 0 if queries can run with these settings, else 2.")]
pub(crate) struct DoctorArgs {
    #[command(flatten)]
    runtime: RuntimeArgs,
}

struct Finding {
    subject: String,
    state: String,
    /// What to do, if something is wrong.
    fix: Option<&'static str>,
}

impl Finding {
    fn new(subject: &str, state: String, fix: Option<&'static str>) -> Self {
        Self {
            subject: subject.to_owned(),
            state,
            fix,
        }
    }
}

pub(crate) fn run(args: &DoctorArgs) -> Result<()> {
    let builder = args.runtime.builder()?;
    // Starting comes first, since it creates the folders that are missing.
    let started = builder.clone().build();
    let mut findings = vec![ring(), memory(&builder), locked_memory(), pager()];
    for tier in builder.tiers() {
        findings.extend(tier.folders().map(|folder| spill_folder(&tier, folder)));
    }
    if let Ok(runtime) = &started {
        let state = format!("starts, on the {} back end", runtime.stats().io.backend);
        findings.push(Finding::new("runtime", state, None));
    }

    let mut report = String::new();
    for Finding {
        subject,
        state,
        fix,
    } in findings
    {
        let level = if fix.is_some() { "warn" } else { "ok" };
        let _ = writeln!(report, "{level:<5} {subject:<14} {state}");
        if let Some(fix) = fix {
            let _ = writeln!(report, "{:<20} fix: {fix}", "");
        }
    }
    print(&report)?;
    started.map(drop).map_err(Error::usage)
}

fn ring() -> Finding {
    let kernel = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let Err(refusal) = spillring_io::probe_ring() else {
        return Finding::new("io_uring", format!("allowed, on Linux {kernel}"), None);
    };
    let switch = fs::read_to_string("/proc/sys/kernel/io_uring_disabled").unwrap_or_default();
    let is_filtered = fs::read_to_string("/proc/self/status").is_ok_and(|status| {
        status
            .lines()
            .any(|line| line.split_whitespace().eq(["Seccomp:", "2"]))
    });
    let fix = match switch.trim() {
        "1" | "2" => "run `sysctl kernel.io_uring_disabled=0` on the host",
        _ if is_filtered => {
            "allow io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile"
        }
        _ => "use a recent kernel that is built with io_uring",
    };
    let state = format!("refused on Linux {kernel}: {refusal}; spills go through threads");
    Finding::new("io_uring", state, Some(fix))
}

fn memory(builder: &RuntimeBuilder) -> Finding {
    let limit = builder.limit_bytes() as u64;
    let available = spillring::parse_size("100%").unwrap_or(u64::MAX);
    let state = format!(
        "the limit is {}, of {} that the cgroup and the host allow",
        BinaryBytes(limit),
        BinaryBytes(available)
    );
    let fix = "lower --memory-limit: the process takes up to 32 MiB more, and its code besides";
    Finding::new(
        "memory",
        state,
        (limit.saturating_add(SLACK_BYTES) > available).then_some(fix),
    )
}

fn locked_memory() -> Finding {
    let state = match getrlimit(Resource::Memlock).current {
        Some(bytes) => format!("up to {}", BinaryBytes(bytes)),
        None => "no limit".to_owned(),
    };
    Finding::new("locked memory", state, None)
}

fn pager() -> Finding {
    let state = match spillring::pager::probe() {
        Ok(()) => "allowed".to_owned(),
        Err(refusal) => format!("not needed by this command; for the library's pager: {refusal}"),
    };
    Finding::new("userfaultfd", state, None)
}

fn spill_folder(tier: &Tier, folder: &Path) -> Finding {
    let subject = format!("tier {}", tier.name());
    let (volume, disk) = match (open_volume(folder), rustix::fs::statfs(folder)) {
        (Ok(volume), Ok(disk)) => (volume, disk),
        (Err(cause), _) => return unusable(&subject, folder, &cause),
        (_, Err(cause)) => return unusable(&subject, folder, &cause),
    };
    let free = disk.f_bavail.saturating_mul(disk.f_bsize.unsigned_abs());
    let place = format!("{}, {} free", folder.display(), BinaryBytes(free));
    let (state, fix) = match volume.buffered_reason() {
        _ if matches!(disk.f_type as u32, TMPFS_MAGIC | RAMFS_MAGIC) => (
            "held in memory, so spilling frees nothing".to_owned(),
            Some("spill to a folder on a disk; in a container, mount a volume"),
        ),
        Some(reason) => (
            format!("no direct IO: {reason}"),
            Some("spill to ext4 or XFS, or spills will fill the page cache"),
        ),
        None => (
            format!("direct IO aligned to {} bytes", volume.alignment()),
            tier.capacity_bytes()
                .is_some_and(|capacity| capacity > free)
                .then_some(
                    "the tier's capacity is more than is free: lower it, or free some space",
                ),
        ),
    };
    Finding::new(&subject, format!("{place}, {state}"), fix)
}

fn unusable(subject: &str, folder: &Path, cause: &dyn std::error::Error) -> Finding {
    let state = format!("{} cannot be used: {cause}", folder.display());
    Finding::new(
        subject,
        state,
        Some("name a folder that this user may write in"),
    )
}

fn open_volume(folder: &Path) -> spillring_io::Result<Volume> {
    let scheduler = Scheduler::new(Backend::Threads)?;
    let device = scheduler.add_device(DeviceOptions::new("probe", DeviceKind::Ssd))?;
    device.open_volume(VolumeOptions::new(folder))
}
