//! A scheduler with one file, on any of the four back ends.

use std::time::Duration;

use spillring_io::*;
use tempfile::TempDir;

pub const PAGE: usize = 4096;
/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    Real(Backend),
    Simulated,
}

impl Host {
    /// False, with a note, where the machine that runs the tests refuses rings. Under `CI=true`
    /// that is a failure.
    pub fn is_available(self) -> bool {
        let needs_ring = matches!(self, Self::Real(Backend::Uring | Backend::TokioUring));
        let refusal = probe_ring().err().filter(|_| needs_ring);
        refusal
            .inspect(|refusal| {
                assert!(
                    std::env::var("CI").as_deref() != Ok("true"),
                    "CI must allow rings: {refusal}"
                );
                eprintln!("skipped {self:?}: {refusal}");
            })
            .is_none()
    }
}

/// Makes a test of each named `fn(Host)` on each back end.
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {
        $crate::rig::on_every_backend!(@ uring, Real(spillring_io::Backend::Uring), $($test)*);
        #[cfg(feature = "tokio-uring")]
        $crate::rig::on_every_backend!(@ tokio_uring, Real(spillring_io::Backend::TokioUring), $($test)*);
        $crate::rig::on_every_backend!(@ threads, Real(spillring_io::Backend::Threads), $($test)*);
        $crate::rig::on_every_backend!(@ simulated, Simulated, $($test)*);
    };
    (@ $module:ident, $host:expr, $($test:ident)*) => {
        mod $module {
            use $crate::rig::Host::*;
            $(#[test]
            fn $test() {
                if $host.is_available() {
                    super::$test($host);
                }
            })*
        }
    };
}
pub(crate) use on_every_backend;

pub struct Rig {
    pub scheduler: Scheduler,
    pub device: Device,
    pub disk: Option<SimulatedDisk>,
    pub file: File,
    pub client: Client,
    pub folder: TempDir,
}

impl Rig {
    pub fn new(host: Host) -> Self {
        Self::with(host, ssd(), |volume| volume)
    }

    pub fn with(
        host: Host,
        options: DeviceOptions,
        volume: impl FnOnce(VolumeOptions) -> VolumeOptions,
    ) -> Self {
        let (scheduler, disk) = match host {
            Host::Real(backend) => (Scheduler::new(backend).unwrap(), None),
            Host::Simulated => {
                let scheduler = Scheduler::new(Backend::Threads).unwrap();
                let simulation = Simulation::new(seed()).with_pace(Pace::RealTime);
                let disk = scheduler
                    .add_simulated_device(options.clone(), simulation)
                    .unwrap();
                (scheduler, Some(disk))
            }
        };
        let device = match &disk {
            Some(disk) => disk.device().clone(),
            None => scheduler.add_device(options).unwrap(),
        };
        // The second place is for a test that has given up its privileges.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))
            .or_else(|_| tempfile::tempdir())
            .unwrap();
        let volume = device
            .open_volume(volume(VolumeOptions::new(folder.path())))
            .unwrap();
        Self {
            scheduler,
            device,
            disk,
            file: volume.create_file().unwrap(),
            client: Client::new(),
            folder,
        }
    }

    pub fn start<B: Send + 'static>(&self, request: Request<B>) -> Transfer<B> {
        futures::executor::block_on(self.client.submit(request))
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.start(Request::write(&self.file, offset as u64, aligned(bytes)))
            .wait()
            .0
    }

    pub fn read(&self, offset: usize, len: usize) -> Result<Vec<u8>> {
        let (result, buffer) = self
            .start(Request::read(
                &self.file,
                offset as u64,
                AlignedBuf::zeroed(len),
            ))
            .wait();
        result.map(|()| buffer.to_vec())
    }

    /// Each generation is likely to reuse the last one's addresses, but must not get its pages.
    pub fn check_registered_buffers(&self) {
        const LEN: usize = 16 * PAGE;
        let run = |request: fn(&File, u64, RegisteredBuf) -> Request<RegisteredBuf>,
                   buffers: Vec<_>| {
            let started = (0..)
                .step_by(LEN)
                .zip(buffers)
                .map(|(offset, buffer)| self.start(request(&self.file, offset, buffer)));
            let done = Vec::from_iter(started).into_iter().map(Transfer::wait);
            Vec::from_iter(done.map(|(result, buffer)| result.map(|()| buffer).unwrap()))
        };
        let mut rng = fastrand::Rng::with_seed(seed());
        for _ in 0..20 {
            let model = noise(&mut rng, 8 * LEN);
            let mut buffers = self.scheduler.allocate_buffers(8, LEN);
            buffers
                .iter_mut()
                .zip(model.chunks(LEN))
                .for_each(|(buffer, bytes)| buffer.copy_from_slice(bytes));
            let mut buffers = run(Request::write, buffers);
            assert!(self.read(0, model.len()).unwrap() == model);
            buffers.reverse();
            assert!(
                run(Request::read, buffers)
                    .iter()
                    .map(|buffer| &**buffer)
                    .eq(model.chunks(LEN))
            );
        }
    }

    /// Writes 8 MiB and reads it back, each in shuffled pieces of any size and class, all at once.
    pub fn check_round_trip(&self) {
        let mut rng = fastrand::Rng::with_seed(seed());
        let model = noise(&mut rng, 8 << 20);
        let writes = Vec::from_iter(pieces(&mut rng, model.len()).into_iter().map(
            |(piece, class)| {
                self.start(
                    Request::write(&self.file, piece.start as u64, aligned(&model[piece]))
                        .with_class(class),
                )
            },
        ));
        writes.into_iter().for_each(|write| write.wait().0.unwrap());
        let reads = Vec::from_iter(pieces(&mut rng, model.len()).into_iter().map(
            |(piece, class)| {
                let read = Request::read(
                    &self.file,
                    piece.start as u64,
                    AlignedBuf::zeroed(piece.len()),
                );
                (piece, self.start(read.with_class(class)))
            },
        ));
        for (piece, read) in reads {
            read.ticket().promote();
            let (result, buffer) = read.wait();
            result.unwrap();
            assert!(*buffer == model[piece.clone()], "wrong bytes in {piece:?}");
        }
    }
}

fn pieces(rng: &mut fastrand::Rng, len: usize) -> Vec<(std::ops::Range<usize>, Class)> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    while start < len {
        let most_pages = if rng.u8(..32) == 0 { 400 } else { 8 };
        let end = len.min(start + PAGE * rng.usize(1..=most_pages));
        pieces.push((start..end, *rng.choice(Class::ALL).unwrap()));
        start = end;
    }
    rng.shuffle(&mut pieces);
    pieces
}

pub fn ssd() -> DeviceOptions {
    DeviceOptions::new("ssd", DeviceKind::Ssd)
}

/// The value of `SPILLRING_SEED`, or 1.
pub fn seed() -> u64 {
    let seed = std::env::var("SPILLRING_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("SPILLRING_SEED={seed}");
    seed
}

pub fn noise(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

pub fn aligned(bytes: &[u8]) -> AlignedBuf {
    let mut buffer = AlignedBuf::zeroed(bytes.len());
    buffer.copy_from_slice(bytes);
    buffer
}

pub fn kind_of<T>(result: Result<T>) -> std::io::ErrorKind {
    match result.map(drop) {
        Err(Error::Io { source, .. }) => source.kind(),
        other => panic!("expected an IO error, not {other:?}"),
    }
}

/// Waits for something that another thread is about to make true.
pub fn eventually(what: &str, mut is_true: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !is_true() {
        assert!(start.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
