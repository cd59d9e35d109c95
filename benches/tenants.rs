//! What queries that share a runtime cost each other, and what encryption costs.
//!
//! 1. A short query of high priority is admitted, allocates 1 MiB and reads back one spilled block.
//!    It runs alone, and beside eight queries that spill and read back as fast as they can. Those
//!    also run without it. A hypervisor that enforces a CPU quota stops the whole machine many times
//!    a second, so the latency is also given without the queries from which it stole time.
//! 2. Two queries of priorities 1 and 4 spill as fast as they can, and should write in that ratio.
//! 3. One query spills five times the budget and reads it back, with and without encryption.

mod harness;
mod noise;

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use harness::median;
use noise::{noise_block, read_back};
use spillring::{Block, Need, Pool, Result, Runtime, Share, Tenant};

const LIMIT_BYTES: usize = 64 << 20;
const BLOCK_BYTES: usize = 256 << 10;
const BUSY_QUERIES: usize = 8;
const TURN: Duration = Duration::from_millis(1000);
/// Lets the busy queries fill the memory before a turn is timed.
const WARM_UP: Duration = Duration::from_millis(200);
const SHORT_PAUSE: Duration = Duration::from_millis(4);
const ROUNDS: usize = 7;
/// A disk's speed drifts within seconds, so many short passes compare better than a few long ones.
const PASSES: usize = 31;

fn admit(runtime: &Runtime, name: &str, minimum_bytes: usize) -> Result<Pool> {
    let [pool] = runtime.admit_blocking([Share::named(name).at_least(minimum_bytes)])?;
    Ok(pool)
}

fn with_priority(runtime: &Runtime, priority: u32) -> Runtime {
    runtime.for_tenant(Tenant::named(format!("priority {priority}")).with_priority(priority))
}

/// Spills `bytes` and reads them back.
fn pass(pool: &Pool, bytes: usize) -> Result<()> {
    let blocks = (0..bytes / BLOCK_BYTES).map(|index| noise_block(pool, BLOCK_BYTES, index));
    read_back(blocks.collect::<Result<_>>()?)
}

/// Writes without end, and drops each block once twice the budget has followed it.
///
/// One thread fills blocks no faster than a fast disk writes them, and must not set the pace. So once
/// all memory holds noise, a new block keeps what its frame held.
fn write_only(pool: &Pool) -> Result<()> {
    let mut blocks = VecDeque::new();
    loop {
        let block = match blocks.len() < 2 * LIMIT_BYTES / BLOCK_BYTES {
            true => noise_block(pool, BLOCK_BYTES, 1)?,
            false => {
                blocks.pop_front();
                pool.allocate_blocking(BLOCK_BYTES)?.unpin()
            }
        };
        block.hint(Need::Later);
        blocks.push_back(block);
    }
}

/// Repeats `work` in each pool, on a thread of its own, for as long as `meanwhile` takes. Returns
/// the bytes that each pool moved in a second.
fn busy(
    pools: &[Pool],
    work: fn(&Pool) -> Result<()>,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<Vec<f64>> {
    let is_over = AtomicBool::new(false);
    let moved = || {
        pools
            .iter()
            .map(Pool::stats)
            .map(|stats| stats.bytes_written + stats.bytes_read)
    };
    thread::scope(|scope| {
        for pool in pools {
            scope.spawn(|| {
                let error = std::iter::repeat_with(|| work(pool)).find_map(Result::err);
                assert!(is_over.load(Relaxed), "a busy query failed: {error:?}");
            });
        }
        thread::sleep(WARM_UP);
        let (before, start) = (Vec::from_iter(moved()), Instant::now());
        let outcome = meanwhile();
        let rate =
            |(after, before): (u64, u64)| (after - before) as f64 / start.elapsed().as_secs_f64();
        let rates = moved().zip(before).map(rate).collect();
        is_over.store(true, Relaxed);
        pools.iter().for_each(Pool::cancel);
        outcome.map(|()| rates)
    })
}

fn wait_a_turn() -> Result<()> {
    thread::sleep(TURN);
    Ok(())
}

/// The clock ticks for which a hypervisor has kept this machine from running.
fn stolen_ticks() -> u64 {
    let counters = std::fs::read_to_string("/proc/stat").unwrap_or_default();
    let steal = counters.split_whitespace().nth(8);
    steal.and_then(|ticks| ticks.parse().ok()).unwrap_or(0)
}

/// One run of the short query.
struct Sample {
    seconds: f64,
    /// Whether the kernel reported stolen time for it, or for the pause that followed.
    is_stolen_from: bool,
}

/// Runs short queries for a turn.
fn short_queries(runtime: &Runtime, spilled: &Block, samples: &mut Vec<Sample>) -> Result<()> {
    let evict = || {
        while spilled.is_resident() {
            spilled.evict();
            thread::sleep(SHORT_PAUSE);
        }
        stolen_ticks()
    };
    let query = || {
        let start = Instant::now();
        let pool = admit(runtime, "short", 1 << 20)?;
        let mut output = pool.allocate_blocking(1 << 20)?;
        let input = spilled.pin_blocking()?;
        output
            .chunks_mut(BLOCK_BYTES)
            .for_each(|chunk| chunk.copy_from_slice(&input));
        Ok::<_, spillring::Error>(start.elapsed().as_secs_f64())
    };
    let (turn, mut stolen) = (Instant::now(), evict());
    while turn.elapsed() < TURN {
        let seconds = query()?;
        let before = std::mem::replace(&mut stolen, evict());
        samples.push(Sample {
            seconds,
            is_stolen_from: stolen > before,
        });
    }
    Ok(())
}

/// Prints a line of the table of latencies, and returns the p99.
fn report<'a>(name: &str, samples: impl Iterator<Item = &'a Sample>) -> f64 {
    let mut millis = Vec::from_iter(samples.map(|sample| sample.seconds * 1e3));
    millis.sort_by(f64::total_cmp);
    let at = |percent: usize| millis.get(millis.len() * percent / 100).copied();
    let [p50, p99] = [50, 99].map(|percent| at(percent).unwrap_or(f64::NAN));
    println!("{name:<28}{:>8}{p50:>8.2}{p99:>8.2}", millis.len());
    p99
}

/// What the short query and the busy ones achieve together, over what each achieves alone.
struct Isolation {
    p99: f64,
    p99_without_steal: f64,
    throughput: f64,
}

fn isolation(runtime: &Runtime) -> Result<Isolation> {
    let urgent = with_priority(runtime, 10);
    let spilled = noise_block(&admit(&urgent, "table", BLOCK_BYTES)?, BLOCK_BYTES, 0)?;
    let eight = |meanwhile: &mut dyn FnMut() -> Result<()>| {
        let pools = (0..BUSY_QUERIES).map(|_| admit(runtime, "busy", BLOCK_BYTES));
        let rates = busy(
            &pools.collect::<Result<Vec<_>>>()?,
            |pool| pass(pool, LIMIT_BYTES),
            meanwhile,
        )?;
        Ok::<f64, spillring::Error>(rates.iter().sum())
    };
    let (mut alone, mut beside, mut rates) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        short_queries(&urgent, &spilled, &mut alone)?;
        rates.push([
            eight(&mut wait_a_turn)?,
            eight(&mut || short_queries(&urgent, &spilled, &mut beside))?,
        ]);
    }
    println!(
        "{:<28}{:>8}{:>8}{:>8}",
        "a short query", "count", "p50 ms", "p99 ms"
    );
    let [alone, beside] =
        [("alone", alone), ("beside eight busy ones", beside)].map(|(name, samples)| {
            let unharmed = samples.iter().filter(|sample| !sample.is_stolen_from);
            [
                report(name, samples.iter()),
                report("  without stolen time", unharmed),
            ]
        });
    let [without, with] =
        [0, 1].map(|at| median(rates.iter().map(|rates| rates[at])) / f64::from(1 << 20));
    println!("the eight move {without:.0} MiB/s without it, and {with:.0} MiB/s beside it");
    Ok(Isolation {
        p99: beside[0] / alone[0],
        p99_without_steal: beside[1] / alone[1],
        throughput: median(rates.iter().map(|[without, with]| with / without)),
    })
}

/// How far the worse off of two queries is from its due part of the writes.
fn share_error(runtime: &Runtime) -> Result<f64> {
    let round = |_| {
        let [low, high] =
            [1, 4].map(|priority| admit(&with_priority(runtime, priority), "writer", BLOCK_BYTES));
        let rates = busy(&[low?, high?], write_only, wait_a_turn)?;
        Ok(rates[0] / (rates[0] + rates[1]))
    };
    let part = median((0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?);
    println!(
        "of two queries weighted 1:4, the first does {:.1}% of the writes",
        part * 100.0
    );
    Ok((part / 0.2 - 1.0).abs())
}

fn encrypted_over_plain(plain: &Runtime, encrypted: &Runtime) -> Result<f64> {
    let time = |runtime| {
        let pool = admit(runtime, "pass", BLOCK_BYTES)?;
        let start = Instant::now();
        pass(&pool, 5 * LIMIT_BYTES).map(|()| start.elapsed().as_secs_f64())
    };
    let rounds = (0..PASSES).map(|_| Ok([time(plain)?, time(encrypted)?]));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    let [plain, encrypted] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at])));
    println!("a pass takes {plain:.3} s plain, and {encrypted:.3} s encrypted");
    Ok(median(
        rounds.iter().map(|[plain, encrypted]| encrypted / plain),
    ))
}

fn main() -> Result<()> {
    let builder = harness::builder()?.with_memory_limit(LIMIT_BYTES);
    let build = |encrypts| builder.clone().with_encryption(encrypts).build();
    let runtime = build(false)?;
    let isolation = isolation(&runtime)?;
    let share_error = share_error(&runtime)?;
    runtime.shutdown()?;
    let ratios = serde_json::json!({
        "short_p99_over_alone": isolation.p99,
        "short_p99_over_alone_without_steal": isolation.p99_without_steal,
        "throughput_over_alone": isolation.throughput,
        "share_error": share_error,
        "encrypted_over_plain": encrypted_over_plain(&build(false)?, &build(true)?)?,
    });
    println!("{ratios}");
    Ok(())
}
