//! Hosts that refuse things, and what the scheduler costs a host. Each test has a process to itself.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Uid, setrlimit};
use spillring_io::*;
use tracing::span;

use crate::kernel::*;
use crate::rig::*;

#[test]
fn a_ring_refused_with_eperm_falls_back_to_threads() {
    in_child(|| {
        check_fallback(libc::SYS_io_uring_setup, libc::EPERM);
    });
}

#[test]
fn a_ring_refused_with_enosys_falls_back_to_threads() {
    in_child(|| {
        check_fallback(libc::SYS_io_uring_setup, libc::ENOSYS);
    });
}

#[test]
fn a_ring_that_cannot_be_entered_falls_back_to_threads() {
    in_child(|| {
        if Host::Real(Backend::Uring).is_available() {
            check_fallback(libc::SYS_io_uring_enter, libc::EPERM);
        }
    });
}

#[test]
fn a_ring_that_may_register_nothing_works() {
    in_child(|| {
        refuse(libc::SYS_io_uring_register, None, libc::EPERM);
        real_hosts().for_each(|host| Rig::new(host).check_round_trip());
    });
}

#[test]
fn an_unprivileged_process_with_64_kib_of_locked_memory_works() {
    in_child(|| {
        set_limit(Resource::Memlock, 64 << 10);
        if rustix::process::geteuid().is_root() {
            // Threads inherit the credentials of the one that starts them.
            rustix::thread::set_thread_uid(Uid::from_raw(65_534)).unwrap();
        }
        let rig = Rig::new(Host::Real(Backend::Auto));
        rig.check_round_trip();
        rig.check_registered_buffers();
    });
}

#[test]
fn registered_buffers_are_pinned_until_the_last_is_dropped() {
    in_child(|| {
        if !Host::Real(Backend::Uring).is_available() || !rustix::process::geteuid().is_root() {
            return eprintln!("skipped: the locked-memory limit may be in the way");
        }
        let scheduler = Scheduler::new(Backend::Uring).unwrap();
        let buffers = scheduler.allocate_buffers(4, 1 << 20);
        scheduler.add_device(ssd()).unwrap();
        let region = format!("{:p}/{}", buffers[0].as_ptr(), 4 << 20);
        eventually("they were pinned", || a_descriptor_mentions(&region));
        drop(buffers);
        eventually("they were unpinned", || !a_descriptor_mentions(&region));
    });
}

#[test]
fn direct_io_refused_at_open_gives_way_to_buffered() {
    in_child(|| {
        refuse(libc::SYS_openat, Some((2, libc::O_DIRECT)), libc::EINVAL);
        #[cfg(target_arch = "x86_64")]
        refuse(libc::SYS_open, Some((1, libc::O_DIRECT)), libc::EINVAL);
        check_buffered();
    });
}

#[test]
fn direct_io_refused_at_the_first_transfer_gives_way_to_buffered() {
    in_child(|| {
        // The probe is the only caller of this one.
        refuse(libc::SYS_pwrite64, None, libc::EINVAL);
        check_buffered();
    });
}

#[test]
fn files_are_nameless_and_private_with_or_without_o_tmpfile() {
    in_child(|| {
        check_anonymous();
        let flag = libc::O_TMPFILE & !libc::O_DIRECTORY;
        refuse(libc::SYS_openat, Some((2, flag)), libc::EOPNOTSUPP);
        #[cfg(target_arch = "x86_64")]
        refuse(libc::SYS_open, Some((1, flag)), libc::EOPNOTSUPP);
        check_anonymous();
    });
}

#[test]
fn a_write_cut_short_by_the_kernel_reports_a_full_disk() {
    in_child(|| {
        ignore_signal(libc::SIGXFSZ);
        set_limit(Resource::Fsize, 2 * PAGE as u64);
        for rig in real_hosts().map(Rig::new) {
            assert!(rig.write(0, &[1; 4 * PAGE]).unwrap_err().is_disk_full());
            assert!(rig.file.preallocate(0, 1 << 20).unwrap_err().is_disk_full());
            assert_eq!(rig.read(0, 2 * PAGE).unwrap(), [1; 2 * PAGE]);
        }
    });
}

#[test]
fn a_dropped_file_is_let_go_while_the_scheduler_runs() {
    in_child(|| {
        for rig in real_hosts().map(Rig::new) {
            rig.write(0, &[1; PAGE]).unwrap();
            assert!(holds_files_in(rig.folder.path()));
            drop(rig.file);
            eventually("the file was closed", || !holds_files_in(rig.folder.path()));
        }
    });
}

#[test]
fn a_ring_that_breaks_in_flight_answers_every_waiter() {
    in_child(|| {
        if Host::Real(Backend::Uring).is_available() {
            let rig = Rig::new(Host::Real(Backend::Uring));
            check_death(&rig, || refuse(libc::SYS_io_uring_enter, None, libc::EPERM));
        }
    });
}

#[test]
fn an_io_thread_that_panics_answers_every_waiter() {
    in_child(|| {
        let observer = Observer::install();
        for rig in real_hosts().chain([Host::Simulated]).map(Rig::new) {
            check_death(&rig, || observer.panics.store(true, Ordering::SeqCst));
        }
    });
}

#[test]
fn a_request_is_a_span() {
    in_child(|| {
        let observer = Observer::install();
        Rig::new(Host::Simulated).write(PAGE, &[0; PAGE]).unwrap();
        let fields = observer.fields.lock().unwrap();
        let expected =
            r#"device="ssd" class="spill_write" direction="write" offset=4096 len=4096 queued_us="#;
        assert!(fields.starts_with(expected), "{fields}");
    });
}

#[test]
fn an_idle_scheduler_makes_no_wake_ups() {
    in_child(|| {
        for host in real_hosts().chain([Host::Simulated]) {
            let rig = Rig::with(host, ssd(), |volume| volume.with_iops_cap(100_000));
            rig.check_round_trip();
            // A thread that spins shows in its CPU time, and one that ticks in its switches.
            let activity = || {
                Vec::from_iter(threads_named("spillring-io").iter().map(|task| {
                    ["stat", "status"].map(|report| {
                        activity_in(&std::fs::read_to_string(task.join(report)).unwrap())
                    })
                }))
            };
            eventually("the IO threads slept through 1.1 s", || {
                let before = activity();
                std::thread::sleep(Duration::from_millis(1_100));
                !before.is_empty() && before == activity()
            });
        }
    });
}

#[test]
fn calibration_stays_within_the_limit_on_file_size() {
    in_child(|| {
        let calibrate = || {
            calibrate(
                Backend::Auto,
                &std::env::temp_dir(),
                Duration::from_millis(200),
            )
        };
        set_limit(Resource::Fsize, 3 << 20);
        assert!(calibrate().unwrap().bandwidth(Direction::Write) > 0);
        set_limit(Resource::Fsize, 64 << 10);
        assert!(calibrate().unwrap_err().to_string().contains("ulimit -f"));
    });
}

#[test]
fn a_filter_that_kills_for_sched_setattr_does_no_harm() {
    in_child(|| {
        kill_for(libc::SYS_sched_setattr);
        real_hosts().for_each(|host| Rig::new(host).check_round_trip());
    });
}

#[test]
fn buffered_io_works_where_the_kernel_can_start_no_worker() {
    in_child(|| {
        if !Host::Real(Backend::Uring).is_available() {
            return;
        }
        if rustix::process::geteuid().is_root() {
            rustix::thread::set_thread_uid(Uid::from_raw(65_534)).unwrap();
        }
        let rig = Rig::with(Host::Real(Backend::Uring), ssd(), |volume| {
            volume.with_direct_io(false)
        });
        set_limit(Resource::Nproc, 1);
        rig.check_round_trip();
    });
}

#[test]
fn the_kernels_workers_stay_under_a_cap() {
    in_child(|| {
        if !Host::Real(Backend::Uring).is_available() {
            return;
        }
        // Every flush and eviction of buffered IO needs a worker, and the goal lets all in at once.
        let options = ssd().with_latency_goal(Duration::from_secs(1));
        let rig = Rig::with(Host::Real(Backend::Uring), options, |volume| {
            volume.with_direct_io(false)
        });
        let most = std::thread::scope(|scope| {
            let load = scope.spawn(|| rig.check_round_trip());
            let samples = std::iter::from_fn(|| {
                (!load.is_finished()).then(|| threads_named("iou-wrk").len())
            });
            samples
                .max()
                .unwrap_or(0)
                .max(threads_named("iou-wrk").len())
        });
        assert!((1..=8).contains(&most), "{most} workers");
    });
}

fn real_hosts() -> impl Iterator<Item = Host> {
    let tokio = cfg!(feature = "tokio-uring").then_some(Backend::TokioUring);
    let backends = [Backend::Uring, Backend::Threads].into_iter().chain(tokio);
    backends.map(Host::Real).filter(|host| host.is_available())
}

fn set_limit(resource: Resource, limit: u64) {
    setrlimit(
        resource,
        Rlimit {
            current: Some(limit),
            maximum: Some(limit),
        },
    )
    .unwrap();
}

/// The CPU times of a thread's `stat`, or the context switches of its `status`.
fn activity_in(report: &str) -> String {
    match report.contains("ctxt_switches") {
        true => report
            .lines()
            .filter(|line| line.contains("ctxt_switches"))
            .collect(),
        false => report.split(' ').skip(13).take(2).collect(),
    }
}

fn check_fallback(call: libc::c_long, errno: i32) {
    refuse(call, None, errno);
    assert_eq!(probe_ring().unwrap_err().raw_os_error(), Some(errno));
    for backend in [Backend::Uring, Backend::TokioUring] {
        let message = Scheduler::new(backend).unwrap_err().to_string();
        assert!(
            message.contains(backend.name()) && message.contains("\"threads\""),
            "{message}"
        );
    }
    let rig = Rig::new(Host::Real(Backend::Auto));
    let status = rig.scheduler.backend();
    assert_eq!(status.running(), Backend::Threads);
    assert!(
        status
            .fallback_reason()
            .unwrap()
            .contains(&format!("os error {errno}")),
        "{status}"
    );
    rig.check_round_trip();
}

fn check_buffered() {
    for rig in real_hosts().map(Rig::new) {
        let volume = rig
            .device
            .open_volume(VolumeOptions::new(rig.folder.path()))
            .unwrap();
        assert!(volume.buffered_reason().is_some() && !rig.file.is_direct());
        rig.check_round_trip();
        // Where the page cache is all that there is, nothing can leave it.
        if rustix::fs::statfs(rig.folder.path()).unwrap().f_type != libc::TMPFS_MAGIC {
            let cached = cached_bytes(&open_files_in(rig.folder.path())[0]);
            assert!(
                cached <= 1 << 20,
                "{cached} bytes of 8 MiB are cached on {}",
                rig.scheduler.backend()
            );
        }
    }
}

fn check_anonymous() {
    let rig = Rig::new(Host::Real(Backend::Threads));
    rig.check_round_trip();
    let metadata = open_files_in(rig.folder.path())[0].metadata().unwrap();
    assert_eq!((metadata.nlink(), metadata.mode() & 0o777), (0, 0o600));
    assert_eq!(rig.folder.path().read_dir().unwrap().count(), 0);
}

/// Kills the IO thread amid many writes. Each must end, and soon they must end in an error.
fn check_death(rig: &Rig, kill: impl FnOnce()) {
    let write = |index: u64| {
        rig.start(Request::write(
            &rig.file,
            index << 17,
            AlignedBuf::zeroed(64 << 10),
        ))
    };
    let mut writes = Vec::from_iter((0..100).map(write));
    kill();
    writes.extend((100..200).map(write));
    for (result, _) in writes.into_iter().map(Transfer::wait) {
        assert!(matches!(result, Ok(()) | Err(Error::Stopped)), "{result:?}");
    }
    eventually("requests failed", || {
        matches!(write(0).wait().0, Err(Error::Stopped))
    });
}

/// Notes the fields of spans. On demand it panics once on an IO thread, as a host's subscriber might.
#[derive(Default)]
struct Observer {
    fields: Mutex<String>,
    panics: AtomicBool,
}

impl Observer {
    fn install() -> Arc<Self> {
        let observer = Arc::<Self>::default();
        tracing::subscriber::set_global_default(Arc::clone(&observer)).unwrap();
        observer
    }

    fn note(&self) -> impl tracing::field::Visit {
        |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            *self.fields.lock().unwrap() += &format!("{field}={value:?} ")
        }
    }
}

impl tracing::Subscriber for Observer {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &span::Attributes<'_>) -> span::Id {
        span.record(&mut self.note());
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, values: &span::Record<'_>) {
        assert!(
            !self.panics.swap(false, Ordering::SeqCst),
            "this subscriber is meant to panic"
        );
        values.record(&mut self.note());
    }

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn event(&self, _: &tracing::Event<'_>) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
