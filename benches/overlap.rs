//! How much of its IO a spilling pass hides behind computation.
//!
//! The pass makes blocks worth ten times the budget, then reads them back in order. In each half,
//! the computation on a block is tuned to last as long as its IO. Ideally the pass then takes no
//! longer than either alone; with write-behind and prefetch off it takes their sum or more.
//!
//! That speed-up has two factors. A pass that looks ahead keeps many requests in the disk's queue,
//! which alone would bring it to the sum of the computation and the IO. Overlap does the rest.

mod harness;

use std::{collections::VecDeque, hint::black_box, time::Instant};

use spillring::{Block, Need, Pool, Result, Runtime, Share};

const LIMIT_BYTES: usize = 64 << 20;
const BLOCK_BYTES: usize = 256 << 10;
const BLOCKS: usize = 10 * LIMIT_BYTES / BLOCK_BYTES;
const PREFETCH_BLOCKS: usize = 64;
const ROUNDS: usize = 5;

/// Steps of arithmetic for each block, on the way out and on the way back.
#[derive(Clone, Copy)]
struct Work([u64; 2]);

/// Seconds for each half of a pass.
type Halves = [f64; 2];

fn think(steps: u64) {
    black_box((0..steps).fold(black_box(1u64), |state, _| {
        state.wrapping_mul(state) ^ state >> 7
    }));
}

/// Fills a block with words that do not compress.
fn produce(block: &mut [u8], index: usize, steps: u64) {
    let mut word = index as u64 * BLOCK_BYTES as u64;
    for cell in bytemuck::cast_slice_mut::<_, u64>(block) {
        *cell = word;
        word = word.wrapping_add(0x9E37_79B9_7F4A_7C15);
    }
    think(steps);
}

fn consume(block: &[u8], steps: u64) -> u64 {
    think(steps);
    bytemuck::cast_slice::<_, u64>(block)
        .iter()
        .fold(0, |sum, &word| sum.wrapping_add(word))
}

/// The computation of a pass, on memory as large as the budget and with no runtime.
fn compute_alone(memory: &mut [u64], Work([out, back]): Work) -> (Halves, u64) {
    let mut frames: Vec<&mut [u8]> = bytemuck::cast_slice_mut(memory)
        .chunks_mut(BLOCK_BYTES)
        .collect();
    let count = frames.len();
    let start = Instant::now();
    (0..BLOCKS).for_each(|index| produce(frames[index % count], index, out));
    let middle = start.elapsed().as_secs_f64();
    let sum = (0..BLOCKS).fold(0u64, |sum, index| {
        sum.wrapping_add(consume(frames[index % count], back))
    });
    ([middle, start.elapsed().as_secs_f64() - middle], sum)
}

/// One pass. With no work, the blocks are not touched, and keep what earlier ones left in them.
fn pass(pool: &Pool, work: Option<Work>) -> Result<(Halves, u64)> {
    let start = Instant::now();
    let mut blocks = VecDeque::new();
    for index in 0..BLOCKS {
        let mut guard = pool.allocate_blocking(BLOCK_BYTES)?;
        work.inspect(|Work([out, _])| produce(&mut guard, index, *out));
        let block = guard.unpin();
        block.hint(Need::Later);
        blocks.push_back(block);
    }
    let middle = start.elapsed().as_secs_f64();

    let mut sum = 0u64;
    blocks
        .iter()
        .take(PREFETCH_BLOCKS)
        .for_each(Block::prefetch);
    while let Some(block) = blocks.pop_front() {
        blocks
            .get(PREFETCH_BLOCKS - 1)
            .inspect(|ahead| ahead.prefetch());
        let guard = block.pin_blocking()?;
        sum = sum.wrapping_add(work.map_or(0, |Work([_, back])| consume(&guard, back)));
    }
    Ok(([middle, start.elapsed().as_secs_f64() - middle], sum))
}

fn open(looks_ahead: bool) -> Result<(Runtime, Pool)> {
    let builder = harness::builder()?.with_memory_limit(LIMIT_BYTES);
    let runtime = builder
        .with_write_behind(looks_ahead)
        .with_prefetch(looks_ahead)
        .build()?;
    let [pool] = runtime.admit_blocking([Share::named("pass").at_least(BLOCK_BYTES)])?;
    Ok((runtime, pool))
}

/// The work that makes each half's computation as long as its IO.
fn tune(pool: &Pool, memory: &mut [u64]) -> Result<Work> {
    const PROBE_STEPS: u64 = 10_000_000;
    let start = Instant::now();
    think(PROBE_STEPS);
    let step_seconds = start.elapsed().as_secs_f64() / PROBE_STEPS as f64;
    let (touching, _) = compute_alone(memory, Work([0, 0]));
    let passes = (0..3)
        .map(|_| pass(pool, None))
        .collect::<Result<Vec<_>>>()?;
    Ok(Work([0, 1].map(|half| {
        let io_seconds = harness::median(passes.iter().map(|(halves, _)| halves[half]));
        ((io_seconds - touching[half]) / BLOCKS as f64 / step_seconds) as u64
    })))
}

fn main() -> Result<()> {
    let ((runtime, overlapped), (_, synchronous)) = (open(true)?, open(false)?);
    let mut memory = vec![1u64; LIMIT_BYTES / 8];
    let (_, expected_sum) = pass(&synchronous, Some(Work([0, 0])))?;
    pass(&overlapped, Some(Work([0, 0])))?;
    let work = tune(&overlapped, &mut memory)?;

    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        // A runtime that has been idle has given its file's space back, and writing to new space
        // is slower. So an untimed pass comes first, for every timed one to start alike.
        let computation = black_box(compute_alone(&mut memory, work));
        pass(&overlapped, None)?;
        let (io, wall) = (pass(&overlapped, None)?, pass(&overlapped, Some(work))?);
        pass(&synchronous, None)?;
        let both = [wall, pass(&synchronous, Some(work))?];
        assert!(
            both.iter().all(|&(_, sum)| sum == expected_sum),
            "a pass read wrong bytes"
        );
        rounds.push([computation.0, io.0, both[0].0, both[1].0]);
    }

    let stats = runtime.stats();
    // A few blocks that are not touched get new pages, which are all zeros.
    let barely_shrank = |tier: &spillring::TierStats| tier.bytes_saved <= tier.bytes_written / 100;
    assert!(
        stats.tiers.iter().all(barely_shrank),
        "the data must not compress"
    );
    println!(
        "{} MiB through {} MiB on {}, medians of {ROUNDS} rounds",
        (BLOCKS * BLOCK_BYTES) >> 20,
        LIMIT_BYTES >> 20,
        stats.io.backend
    );
    println!(
        "{:<20}{:>10}{:>10}{:>10}",
        "seconds", "out", "back", "total"
    );
    let names = ["computation alone", "IO alone", "overlapped", "synchronous"];
    let [computation, io, wall, synchronous] = std::array::from_fn(|row| {
        let median =
            |of: fn(Halves) -> f64| harness::median(rounds.iter().map(|round| of(round[row])));
        let total = median(|[out, back]| out + back);
        println!(
            "{:<20}{:>10.3}{:>10.3}{total:>10.3}",
            names[row],
            median(|[out, _]| out),
            median(|[_, back]| back)
        );
        total
    });
    let ratios = serde_json::json!({
        "wall_over_ideal": wall / f64::max(computation, io),
        "speedup_over_synchronous": synchronous / wall,
        "speedup_from_queue_depth": synchronous / (computation + io),
        "speedup_from_overlap": (computation + io) / wall,
        "computation_over_io": computation / io,
    });
    println!("{ratios}");
    Ok(())
}
