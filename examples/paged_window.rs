//! One streaming window build that keeps pointers to its rows, run unchanged over a `Vec` and over
//! a paged region of ten times the memory limit.
//!
//!     cargo run --release --example paged_window

use std::collections::VecDeque;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use spillring::pager::Pager;
use spillring::{Result, Runtime};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Row {
    value: u64,
    payload: [u64; 127],
}

/// Stores each arriving row, and digests the payloads of the first and of the greatest row among
/// the last `width`. It holds pointers into `storage` throughout, and knows nothing of spilling.
fn moving_window(storage: &mut [Row], input: impl Iterator<Item = Row>, width: usize) -> u64 {
    let mut frame = VecDeque::<&Row>::new();
    let mut falling = VecDeque::<&Row>::new();
    let mut digest = 0_u64;
    for (slot, arriving) in storage.iter_mut().zip(input) {
        *slot = arriving;
        let row = &*slot;
        frame.push_back(row);
        while falling
            .pop_back_if(|last| last.value <= row.value)
            .is_some()
        {}
        falling.push_back(row);
        if frame.len() > width
            && let Some(departing) = frame.pop_front()
        {
            falling.pop_front_if(|first| std::ptr::eq(*first, departing));
        }
        digest = (digest ^ frame[0].payload[0]).rotate_left(7) ^ falling[0].payload[126];
    }
    digest
}

fn input() -> impl Iterator<Item = Row> {
    let mut rng = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(move || Row {
        value: rng.u64(..),
        payload: std::array::from_fn(|_| rng.u64(..)),
    })
}

fn run(limit_bytes: usize) -> Result<()> {
    let rows = 10 * limit_bytes / size_of::<Row>();
    // The frame alone is twice the limit, so its first row always has to be paged back in.
    let width = rows / 5;

    let runtime = Runtime::builder().with_memory_limit(limit_bytes).build()?;
    let [pool] = runtime.admit_blocking([Pager::share("window")])?;
    let pager = Pager::new(pool)?;

    let started = Instant::now();
    let paged = moving_window(&mut pager.region(rows)?, input(), width);
    pager.status()?;
    println!("region: {paged:016x} in {:.2?}", started.elapsed());

    let started = Instant::now();
    let plain = moving_window(&mut bytemuck::zeroed_vec(rows), input(), width);
    println!("vec:    {plain:016x} in {:.2?}", started.elapsed());
    assert_eq!(paged, plain);

    let stats = runtime.stats();
    println!(
        "{} MiB of rows in {} MiB of memory: {} faults, {} chunks mapped ahead in time",
        (10 * limit_bytes) >> 20,
        stats.memory.peak_bytes >> 20,
        stats.pager.faults,
        stats.pager.read_ahead_hits,
    );
    Ok(())
}

fn main() -> Result<()> {
    run(32 << 20)
}

#[test]
fn the_region_gives_what_the_vec_gives() -> Result<()> {
    match spillring::pager::probe() {
        Ok(()) => run(5 << 20)?,
        Err(refusal) => assert_eq!(run(5 << 20).unwrap_err().to_string(), refusal.to_string()),
    }
    Ok(())
}
