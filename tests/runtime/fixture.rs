//! Runtimes to test, and blocks whose contents follow from a number.

use std::time::{Duration, Instant};

use spillring::{Block, IoBackend, Pool, Runtime, RuntimeBuilder, Share, Stats, Tier, TierKind};
use spillring_io::{DeviceOptions, Pace, Scheduler, SimulatedDisk, Simulation};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

pub fn builder(limit_bytes: usize) -> RuntimeBuilder {
    Runtime::builder().with_memory_limit(limit_bytes)
}

pub fn runtime(limit_bytes: usize) -> Runtime {
    builder(limit_bytes).build().unwrap()
}

pub fn pool(runtime: &Runtime, minimum_bytes: usize) -> Pool {
    let [pool] = runtime
        .admit_blocking([Share::named("test").at_least(minimum_bytes)])
        .unwrap();
    pool
}

pub fn random(seed: u64) -> fastrand::Rng {
    println!("seed {seed}");
    fastrand::Rng::with_seed(seed)
}

/// Bytes that do not compress.
pub fn noise(tag: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(tag as u64).fill(&mut bytes);
    bytes
}

pub fn block_of(pool: &Pool, bytes: &[u8]) -> spillring::Result<Block> {
    let mut guard = pool.allocate_blocking(bytes.len())?;
    guard.copy_from_slice(bytes);
    Ok(guard.unpin())
}

/// Blocks of noise, each tagged with its index.
pub fn fill(pool: &Pool, count: usize, len: usize) -> Vec<Block> {
    (0..count)
        .map(|tag| block_of(pool, &noise(tag, len)).unwrap())
        .collect()
}

pub fn check(block: &Block, tag: usize) {
    assert!(
        *block.pin_blocking().unwrap() == noise(tag, block.len()),
        "block {tag} differs"
    );
}

pub fn check_all(blocks: &[Block]) {
    blocks
        .iter()
        .enumerate()
        .for_each(|(tag, block)| check(block, tag));
}

/// Waits for something that the runtime's threads are bound to bring about.
#[track_caller]
pub fn eventually(runtime: &Runtime, holds: impl Fn(&Stats) -> bool) {
    let start = Instant::now();
    while !holds(&runtime.stats()) {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "never came about: {:#?}",
            runtime.stats()
        );
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[track_caller]
pub fn assert_drains(runtime: &Runtime) {
    eventually(runtime, |stats| {
        let memory = &stats.memory;
        memory.used_bytes + memory.blocks + memory.pools == 0
            && stats.tiers.iter().all(|tier| tier.used_bytes == 0)
    });
}

/// Moves the blocks to disk, one after the other.
pub fn evict_all(runtime: &Runtime, blocks: &[Block]) {
    for block in blocks {
        block.evict();
        eventually(runtime, |_| !block.is_resident());
    }
}

/// Makes tiers on simulated disks. It must outlive their runtime.
pub struct Hardware(Scheduler);

impl Hardware {
    pub fn new() -> Self {
        Self(Scheduler::new(IoBackend::Threads).unwrap())
    }

    pub fn tier(&self, name: &str, kind: TierKind) -> (Tier, SimulatedDisk) {
        self.paced_tier(name, kind, Pace::default())
    }

    pub fn paced_tier(&self, name: &str, kind: TierKind, pace: Pace) -> (Tier, SimulatedDisk) {
        let disk = self
            .0
            .add_simulated_device(
                DeviceOptions::new(name, kind),
                Simulation::new(1).with_pace(pace),
            )
            .unwrap();
        (
            Tier::new(name, format!("/mnt/{name}")).with_device(disk.device().clone()),
            disk,
        )
    }
}

/// A runtime whose disk does nothing until it is stepped.
pub fn on_stalled_disk(hardware: &Hardware, limit_bytes: usize) -> (Runtime, SimulatedDisk) {
    let (tier, disk) = hardware.paced_tier("stalled", TierKind::Ssd, Pace::Stepped);
    (builder(limit_bytes).with_tier(tier).build().unwrap(), disk)
}
