//! Whether the runtime gets faster with more cores.
//!
//! First, each of three hot calls runs on one thread and on two, with a pool for each thread. A
//! loop of plain arithmetic runs beside them, to show what a second core gives on this machine.
//!
//! Then 16 threads spill ten times the budget in 16 KiB blocks and read it back. The serial
//! fraction is the processor time for which locks that all pools share were held, over that of all
//! threads. By Amdahl's law it bounds the speed-up on any number of cores.

mod harness;
mod noise;

use std::{
    fs,
    hint::black_box,
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};
use spillring::{Block, Pool, Result, Runtime, Share};

const LIMIT_BYTES: usize = 64 << 20;
const BLOCK_BYTES: usize = 16 << 10;
const SPILLING_THREADS: usize = 16;
const TURN: Duration = Duration::from_millis(100);
const ROUNDS: usize = 15;
const SPILL_ROUNDS: usize = 5;

type Call = fn(&Pool, &Block) -> Result<()>;

const CALLS: [(&str, Call); 4] = [
    ("allocate", |pool, _| {
        pool.allocate_blocking(BLOCK_BYTES).map(drop)
    }),
    ("write_pin", |_, block| block.pin_mut_blocking().map(drop)),
    ("reserve", |pool, _| {
        pool.reserve_blocking(BLOCK_BYTES).map(drop)
    }),
    ("arithmetic", |_, _| {
        black_box((0..64).fold(black_box(3u64), |state, _| {
            state.wrapping_mul(state) ^ state >> 7
        }));
        Ok(())
    }),
];

/// Runs `work` on `threads` threads at once, each with a pool of its own.
fn on_threads<T: Send>(
    runtime: &Runtime,
    threads: usize,
    work: impl Fn(&Pool) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let start = Barrier::new(threads);
    let run = || {
        let admitted = runtime.admit_blocking([Share::named("thread").at_least(4 * BLOCK_BYTES)]);
        start.wait();
        work(&admitted?[0])
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a thread panicked"))
            .collect()
    })
}

fn calls_per_second(runtime: &Runtime, threads: usize, call: Call) -> Result<f64> {
    let rates = on_threads(runtime, threads, |pool| {
        let block = pool.allocate_blocking(BLOCK_BYTES)?.unpin();
        let (start, mut calls) = (Instant::now(), 0);
        while start.elapsed() < TURN {
            (0..1000).try_for_each(|_| call(pool, &block))?;
            calls += 1000;
        }
        Ok(f64::from(calls) / start.elapsed().as_secs_f64())
    })?;
    Ok(rates.iter().sum())
}

fn seconds(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The processor time of the threads that serve the devices, without the kernel's own workers.
fn io_thread_seconds() -> f64 {
    let of_task = |task: fs::DirEntry| {
        let read = |file| fs::read_to_string(task.path().join(file)).ok();
        read("comm").filter(|name| name.starts_with("spillring-io"))?;
        read("schedstat")?.split(' ').next()?.parse::<f64>().ok()
    };
    let tasks = fs::read_dir("/proc/self/task").expect("/proc is mounted");
    tasks.flatten().filter_map(of_task).sum::<f64>() / 1e9
}

/// Seconds under shared locks, of the IO threads and of all threads, for each GiB that moved.
fn spill(runtime: &Runtime) -> Result<[f64; 3]> {
    let counters = || {
        let stats = runtime.stats();
        let moved: u64 = stats
            .tiers
            .iter()
            .map(|tier| tier.bytes_written + tier.bytes_read)
            .sum();
        let locked = stats.shared_lock_seconds.unwrap_or(0.0);
        [
            locked,
            io_thread_seconds(),
            seconds(ClockId::ProcessCPUTime),
            moved as f64,
        ]
    };
    let before = counters();
    let all_written = Barrier::new(SPILLING_THREADS);
    on_threads(runtime, SPILLING_THREADS, |pool| {
        let count = 10 * LIMIT_BYTES / BLOCK_BYTES / SPILLING_THREADS;
        let blocks: Result<Vec<_>> = (0..count)
            .map(|index| noise::noise_block(pool, BLOCK_BYTES, index))
            .collect();
        all_written.wait();
        noise::read_back(blocks?)
    })?;
    let after = counters();
    let gibibytes = (after[3] - before[3]) / f64::from(1 << 30);
    Ok(std::array::from_fn(|at| {
        (after[at] - before[at]) / gibibytes
    }))
}

fn main() -> Result<()> {
    let builder = harness::builder()?.with_memory_limit(LIMIT_BYTES);
    let runtime = builder.clone().build()?;
    let mut ratios = serde_json::Map::new();
    println!("millions of calls a second, medians of {ROUNDS} rounds");
    println!("{:<12}{:>12}{:>12}{:>8}", "", "one thread", "two", "ratio");
    for (name, call) in CALLS {
        let round = |_| {
            Ok([
                calls_per_second(&runtime, 1, call)?,
                calls_per_second(&runtime, 2, call)?,
            ])
        };
        let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
        let [one, two] =
            [0, 1].map(|at| harness::median(rounds.iter().map(|round| round[at])) / 1e6);
        let ratio = harness::median(rounds.iter().map(|[one, two]| two / one));
        println!("{name:<12}{one:>12.1}{two:>12.1}{ratio:>8.2}");
        ratios.insert(format!("{name}_two_over_one"), ratio.into());
    }

    // Timing the locks costs processor time, so all other times come from a run without it.
    let timed = builder.with_lock_timing(true).build()?;
    let round = |_| {
        let ([locked, ..], [_, io, all]) = (spill(&timed)?, spill(&runtime)?);
        Ok([locked, io, all])
    };
    let rounds = (0..SPILL_ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    let [locked, io, all] =
        [0, 1, 2].map(|at| harness::median(rounds.iter().map(|round| round[at])));
    println!(
        "\n{SPILLING_THREADS} threads spill and read back; processor ms for each GiB moved, medians of {SPILL_ROUNDS} rounds"
    );
    for (name, seconds) in [
        ("all threads", all),
        ("IO threads", io),
        ("under shared locks", locked),
    ] {
        println!("{name:<24}{:>8.1}", seconds * 1e3);
    }
    ratios.insert("serial_fraction".into(), (locked / all).into());
    ratios.insert("io_thread_ms_per_gib".into(), (io * 1e3).into());
    println!("{}", serde_json::Value::from(ratios));
    Ok(())
}
