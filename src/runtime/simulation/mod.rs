//! The whole runtime on one thread, under a seeded schedule, against a model of its contents.
//!
//! The seed picks the settings, the faults, what each [`actor`] does, and which actor, worker or
//! disk moves next. Only a task that was woken is polled, so a lost wake-up shows as a hang.
//!
//! `SPILLRING_SEEDS=1000..100000` runs other seeds than the first thousand.

mod actor;

use std::{
    cell::Cell,
    ops::Range,
    pin::Pin,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Wake, Waker},
};

use fastrand::Rng;
use spillring_io::{DeviceOptions, Fault, Pace, Scheduler, SimulatedDisk, Simulation};

use self::actor::World;
use crate::{
    Compression, IoBackend, Runtime, Stats, Tier, TierKind, buffer::Manager, spill::Worker,
};

const FAULTS: [Fault; 7] = [
    Fault::DiskFull,
    Fault::WriteError,
    Fault::ReadError,
    Fault::FlippedBit,
    Fault::MisdirectedRead,
    Fault::LostWrite,
    Fault::ShortTransfer,
];
const LONGEST_RUN_STEPS: usize = 1_000_000;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Task {
    future: Pin<Box<dyn Future<Output = ()>>>,
    woken: Arc<Woken>,
}

impl Task {
    fn new(future: impl Future<Output = ()> + 'static) -> Self {
        Self {
            future: Box::pin(future),
            woken: Arc::new(Woken(true.into())),
        }
    }

    /// Polls the task if it was woken. Returns whether it has ended.
    fn poll(&mut self) -> Option<bool> {
        let waker = self
            .woken
            .0
            .swap(false, Relaxed)
            .then(|| Waker::from(Arc::clone(&self.woken)))?;
        Some(
            self.future
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_ready(),
        )
    }
}

struct Run {
    random: Rng,
    world: Rc<World>,
    manager: Arc<Manager>,
    worker: Worker,
    tasks: Vec<Task>,
    disks: Vec<SimulatedDisk>,
    /// The most that pools may have. After a debt or a lower limit, it comes down as they do.
    ceiling_bytes: usize,
    _scheduler: Scheduler,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let scheduler = Scheduler::new(IoBackend::Threads).unwrap();
        let (is_faulty, is_cramped) = (random.u8(..3) == 0, random.u8(..5) == 0);
        let mut builder = Runtime::builder()
            .with_memory_limit(actor::limit_bytes(&mut random))
            .with_io_backend(IoBackend::Threads)
            .with_encryption(random.u8(..4) == 0)
            .with_write_behind(random.u8(..8) > 0);
        let mut disks = Vec::new();
        for colder_tiers in (0..random.u8(1..=3)).rev() {
            let (name, kind) = (
                format!("tier{colder_tiers}"),
                [TierKind::Ssd, TierKind::Hdd][random.usize(..2)],
            );
            let simulation = Simulation::new(random.u64(..)).with_pace(Pace::Stepped);
            let disk = scheduler
                .add_simulated_device(DeviceOptions::new(&name, kind), simulation)
                .unwrap();
            for fault in FAULTS.into_iter().filter(|_| is_faulty) {
                disk.set_fault_rate(fault, random.choice([0.0, 0.0, 0.0, 0.03, 0.5]).unwrap());
            }
            // `Auto` is left out, as it times the codec.
            let codecs = [
                Compression::None,
                Compression::None,
                Compression::Lz4,
                Compression::Zstd,
            ];
            let mut tier = Tier::new(&name, &name)
                .with_device(disk.device().clone())
                .with_compression(random.choice(codecs).unwrap());
            if random.u8(..4) == 0 {
                tier = tier.with_folder("second");
            }
            if colder_tiers > 0 || is_cramped {
                tier = tier.with_capacity(random.u64(16..128) << 10);
            }
            builder = builder.with_tier(tier);
            disks.push(disk);
        }
        let runtime = Runtime::without_workers(builder).unwrap();
        let manager = Arc::clone(&runtime.shared.manager);
        let worker = Worker::new(&runtime.shared.spiller);
        let ceiling_bytes = runtime.admissible_bytes();
        let world = Rc::new(World {
            runtime,
            is_faulty,
            is_cramped,
            debt_bytes: Cell::new(0),
        });
        let mut tasks = vec![Task::new(actor::host(Rc::clone(&world), random.fork()))];
        for _ in 0..random.u8(1..=3) {
            tasks.push(Task::new(actor::session(Rc::clone(&world), random.fork())));
        }
        Self {
            random,
            world,
            manager,
            worker,
            tasks,
            disks,
            ceiling_bytes,
            _scheduler: scheduler,
        }
    }

    /// Moves one of those that can move, with the given odds of trying the tasks first.
    fn step(&mut self, task_odds: f64) -> bool {
        let movers = self.tasks.len() + self.disks.len() + 1;
        let first = if self.random.f64() < task_odds && !self.tasks.is_empty() {
            self.random.usize(..self.tasks.len())
        } else {
            self.random.usize(self.tasks.len()..movers)
        };
        (0..movers).any(|turn| self.try_move((first + turn) % movers))
    }

    fn try_move(&mut self, mover: usize) -> bool {
        if let Some(task) = self.tasks.get_mut(mover) {
            let has_ended = task.poll();
            if has_ended == Some(true) {
                self.tasks.remove(mover);
            }
            has_ended.is_some()
        } else if let Some(disk) = self.disks.get(mover - self.tasks.len()) {
            disk.step()
        } else {
            if self.random.u8(..32) == 0 {
                self.upkeep();
            }
            self.worker.step()
        }
    }

    fn upkeep(&mut self) {
        self.worker.rest();
        self.world.runtime.shared.spiller.upkeep();
    }

    fn check_limit(&mut self) {
        let (central, ledger) = (&self.manager.central, &self.manager.ledger);
        let admissible = ledger.budget().admissible_bytes();
        let credit = central.committed_bytes() - central.frame_bytes();
        let resident = central.resident_bytes() + credit;
        let debt_bytes = self.world.debt_bytes.take();
        self.ceiling_bytes = self.ceiling_bytes.max(admissible) + debt_bytes;
        assert!(
            resident <= self.ceiling_bytes,
            "{resident} bytes are granted past the limit"
        );
        if resident <= admissible && ledger.allowed_bytes() <= admissible {
            self.ceiling_bytes = admissible;
        }
        let shards = self.manager.shards();
        for pools in shards.chunk_by(|a, b| a.account.query.id == b.account.query.id) {
            let used: usize = pools.iter().map(|pool| pool.summary().used).sum();
            let cap = pools[0].account.query.cap_bytes().unwrap_or(usize::MAX);
            assert!(used <= cap, "{used} bytes are granted past a cap of {cap}");
        }
    }

    fn finish(mut self) -> Stats {
        let task_odds = self.random.choice([0.2, 0.6, 0.95]).unwrap();
        let mut steps = 0;
        while self.step(task_odds) {
            self.check_limit();
            steps += 1;
            assert!(steps < LONGEST_RUN_STEPS, "the run goes round in circles");
        }
        assert!(
            self.tasks.is_empty(),
            "the run hangs: {:#?}",
            self.world.runtime.stats()
        );

        self.upkeep();
        self.upkeep();
        let mut stats = self.world.runtime.stats();
        let memory = &stats.memory;
        let on_disk: u64 = stats.tiers.iter().map(|tier| tier.file_bytes).sum();
        let waiters = self.manager.demands.update(|queue| queue.len());
        let left = memory.used_bytes + memory.blocks + memory.pools + waiters + on_disk as usize;
        assert_eq!(left, 0, "the run leaks: {stats:#?}");
        stats.io.wait_seconds = 0.0;
        stats
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SPILLRING_SEEDS") else {
        return 0..1000;
    };
    let bounds = text
        .split_once("..")
        .and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    bounds.expect("SPILLRING_SEEDS is a range such as 0..5000")
}

#[test]
fn no_seed_finds_a_wrong_byte_a_leak_a_hang_or_a_grant_past_the_limit() {
    let mut counts = [0; 7];
    for seed in seeds() {
        let run = std::panic::catch_unwind(|| Run::new(seed).finish());
        let stats =
            run.unwrap_or_else(|_| panic!("replay with SPILLRING_SEEDS={seed}..{}", seed + 1));
        for tier in &stats.tiers {
            let (hits, discarded) = (stats.prefetch.hits, stats.memory.discarded_blocks);
            let events = [
                tier.blocks_read,
                tier.bytes_saved,
                tier.blocks_demoted,
                tier.blocks_promoted,
                tier.failed_writes,
                hits,
                discarded,
            ];
            counts
                .iter_mut()
                .zip(events)
                .for_each(|(count, event)| *count += event);
        }
    }
    println!(
        "seeds {:?}; reads, saved, demoted, promoted, failed, hits, discarded: {counts:?}",
        seeds()
    );
    assert!(
        seeds().count() < 1000 || !counts.contains(&0),
        "some path was never taken"
    );
}

#[test]
fn a_seed_replays_its_run() {
    for seed in 0..10 {
        let [first, second] = [(); 2].map(|()| format!("{:?}", Run::new(seed).finish()));
        assert_eq!(first, second, "seed {seed}");
    }
}
