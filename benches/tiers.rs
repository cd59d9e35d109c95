//! What moving blocks between tiers gains over filling the SSD first and leaving them there.
//!
//! Nine reads in ten go to a scattered tenth of the blocks, and half way through that tenth is
//! drawn again. Memory is 2% of the data and the SSD 25%. There are no hints.
//!
//! Both disks are simulated, in virtual time. A run's time is the sum of their clocks, so migration
//! counts in full, as if none of it were done in the background.

use std::time::Duration;

use spillring::{Block, IoBackend, Runtime, Share, Tier, TierKind};
use spillring_io::{DeviceOptions, Scheduler, SimulatedDisk, Simulation};

const BLOCK_BYTES: usize = 32 << 10;
const BLOCKS: usize = 3200;
const DATA_BYTES: usize = BLOCKS * BLOCK_BYTES;
const READS_PER_HOT_SET: usize = 25_000;
const SEED: u64 = 1;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Outcome {
    /// Of the reads that reached a disk.
    ssd_hit_rate: f64,
    disk_seconds: f64,
}

fn run(name: &str, tiering: bool) -> Result<Outcome> {
    let scheduler = Scheduler::new(IoBackend::Threads)?;
    let disk = |name, kind| {
        scheduler.add_simulated_device(DeviceOptions::new(name, kind), Simulation::new(SEED))
    };
    let disks = [disk("ssd", TierKind::Ssd)?, disk("hdd", TierKind::Hdd)?];
    let tier = |disk: &SimulatedDisk| {
        Tier::new(disk.device().name(), "simulated").with_device(disk.device().clone())
    };
    let runtime = Runtime::builder()
        .with_memory_limit(DATA_BYTES / 50)
        .with_tier(tier(&disks[0]).with_capacity(DATA_BYTES as u64 / 4))
        .with_tier(tier(&disks[1]))
        .with_tiering(tiering)
        .build()?;
    let [pool] = runtime.admit_blocking([Share::named("reader").at_least(BLOCK_BYTES)])?;

    let mut random = fastrand::Rng::with_seed(SEED);
    let mut blocks: Vec<(Block, u8)> = Vec::new();
    for _ in 0..BLOCKS {
        let mut guard = pool.allocate_blocking(BLOCK_BYTES)?;
        random.fill(&mut guard);
        let first_byte = guard[0];
        blocks.push((guard.unpin(), first_byte));
    }

    let clock = || {
        disks
            .iter()
            .map(SimulatedDisk::now)
            .sum::<Duration>()
            .as_secs_f64()
    };
    let start = clock();
    for _ in 0..2 {
        random.shuffle(&mut blocks);
        let (hot, cold) = blocks.split_at(BLOCKS / 10);
        for _ in 0..READS_PER_HOT_SET {
            let set = if random.u8(..10) < 9 { hot } else { cold };
            let (block, first_byte) = &set[random.usize(..set.len())];
            assert_eq!(block.pin_blocking()?[0], *first_byte);
        }
    }
    let disk_seconds = clock() - start;

    let tiers = runtime.stats().tiers;
    let (ssd, hdd) = (&tiers[0], &tiers[1]);
    let ssd_hit_rate = ssd.blocks_read as f64 / (ssd.blocks_read + hdd.blocks_read) as f64;
    println!(
        "{name:<12}{ssd_hit_rate:>14.3}{disk_seconds:>14.1}{:>10}{:>10}",
        hdd.blocks_promoted, ssd.blocks_demoted
    );
    Ok(Outcome {
        ssd_hit_rate,
        disk_seconds,
    })
}

fn main() -> Result<()> {
    println!(
        "{} reads of {BLOCKS} blocks on a simulated SSD and HDD, seed {SEED}",
        2 * READS_PER_HOT_SET
    );
    println!(
        "{:<12}{:>14}{:>14}{:>10}{:>10}",
        "", "SSD hit rate", "disk seconds", "promoted", "demoted"
    );
    let (overflow, tiered) = (run("overflow", false)?, run("tiered", true)?);
    let ratios = serde_json::json!({
        "ssd_hit_rate": tiered.ssd_hit_rate,
        "speedup_over_overflow": overflow.disk_seconds / tiered.disk_seconds,
        "simulated": true,
    });
    println!("{ratios}");
    Ok(())
}
