//! Workloads on a simulated disk whose clock the test moves, so that every run is the same.

use std::sync::mpsc;
use std::time::Duration;

use spillring_io::*;

use crate::rig::seed;

/// Sparse, so only what a test writes takes memory.
pub const FILE_BYTES: u64 = 4 << 30;

pub struct Bench {
    pub scheduler: Scheduler,
    pub disk: SimulatedDisk,
    pub file: File,
    pub rng: fastrand::Rng,
    done: mpsc::Sender<Answer>,
    answers: mpsc::Receiver<Answer>,
}

pub struct Answer {
    pub label: usize,
    pub offset: u64,
    pub latency: Duration,
    pub result: Result<()>,
}

/// A client that keeps `depth` requests at scattered offsets outstanding.
#[derive(Clone)]
pub struct Load {
    pub client: Client,
    pub class: Class,
    pub len: usize,
    pub depth: usize,
    /// Instead of the bench's own.
    pub file: Option<File>,
}

pub fn load(class: Class, len: usize, depth: usize) -> Load {
    Load {
        client: Client::new(),
        class,
        len,
        depth,
        file: None,
    }
}

impl Bench {
    pub fn new(options: DeviceOptions) -> Self {
        Self::with(options, Simulation::new(seed()))
    }

    pub fn with(options: DeviceOptions, simulation: Simulation) -> Self {
        let scheduler = Scheduler::new(Backend::Threads).unwrap();
        let disk = scheduler
            .add_simulated_device(options, simulation.with_pace(Pace::Stepped))
            .unwrap();
        let file = sparse_file(disk.device(), VolumeOptions::new("simulated"));
        let (done, answers) = mpsc::channel();
        Self {
            scheduler,
            disk,
            file,
            rng: fastrand::Rng::with_seed(seed()),
            done,
            answers,
        }
    }

    pub fn stats(&self) -> DeviceStats {
        self.disk.device().stats()
    }

    /// Submits one request of a load's kind: a write if it is a spill write, else a read.
    pub fn submit(&self, label: usize, load: &Load, offset: u64) -> Ticket {
        let (file, buffer) = (
            load.file.as_ref().unwrap_or(&self.file),
            AlignedBuf::zeroed(load.len),
        );
        let request = match load.class {
            Class::SpillWrite => Request::write(file, offset, buffer),
            class => Request::read(file, offset, buffer).with_class(class),
        };
        let (disk, done, start) = (self.disk.clone(), self.done.clone(), self.disk.now());
        load.client.submit_with(request, move |result, _| {
            let _ = done.send(Answer {
                label,
                offset,
                latency: disk.now() - start,
                result,
            });
        })
    }

    /// Steps until a request is answered, or nothing is left to do.
    pub fn next_answer(&self) -> Option<Answer> {
        loop {
            match self.answers.try_recv() {
                Ok(answer) => return Some(answer),
                Err(_) if self.disk.step() => {}
                Err(_) => return None,
            }
        }
    }

    pub fn drain(&self) -> Vec<Answer> {
        std::iter::from_fn(|| self.next_answer()).collect()
    }

    /// Runs the loads side by side for a time. Returns each one's latencies, sorted.
    pub fn run(&mut self, loads: &[Load], millis: u64) -> Vec<Vec<Duration>> {
        let end = self.disk.now() + Duration::from_millis(millis);
        for (label, load) in loads.iter().enumerate() {
            (0..load.depth).for_each(|_| self.scatter(label, load));
        }
        let mut latencies = vec![Vec::new(); loads.len()];
        while let Some(answer) = self.next_answer() {
            answer.result.unwrap();
            if self.disk.now() <= end {
                latencies[answer.label].push(answer.latency);
                self.scatter(answer.label, &loads[answer.label]);
            }
        }
        latencies.iter_mut().for_each(|latencies| latencies.sort());
        latencies
    }

    /// Leaves gaps, so that nothing merges, and keeps writes to a few places.
    fn scatter(&mut self, label: usize, load: &Load) {
        let places = if load.class == Class::SpillWrite {
            16
        } else {
            FILE_BYTES >> 20
        };
        let offset = self.rng.u64(..places) << 20;
        self.submit(label, load, offset);
    }
}

pub fn sparse_file(device: &Device, options: VolumeOptions) -> File {
    let file = device.open_volume(options).unwrap().create_file().unwrap();
    file.preallocate(0, FILE_BYTES).unwrap();
    file
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!(
        (found / expected - 1.0).abs() <= tolerance,
        "{found} is not within {tolerance} of {expected}"
    );
}
