//! What it costs to pin and unpin a block that is in memory, and how that grows with the blocks in use.
//!
//! The larger set no longer fits the processor's first cache, so an `Arc` is timed on both sets too.

mod harness;

use std::{hint::black_box, sync::Arc, time::Instant};

use spillring::{Block, Result, Share};

const SETS: [usize; 2] = [64, 6400];
/// For each timing. Both sets divide it.
const GUARDS: usize = 1_280_000;
const ROUNDS: usize = 21;

/// Makes blocks in a runtime of their own.
fn allocate(count: usize) -> Result<Vec<Block>> {
    let runtime = harness::builder()?.with_memory_limit(256 << 20).build()?;
    let [pool] = runtime.admit_blocking([Share::named("pin").at_least(4096)])?;
    (0..count)
        .map(|_| Ok(pool.allocate_blocking(4096)?.unpin()))
        .collect()
}

/// Nanoseconds to take and drop a guard, cycling over all the items.
fn time<T, G>(items: &[T], guard: impl Fn(&T) -> G) -> f64 {
    let start = Instant::now();
    for _ in 0..GUARDS / items.len() {
        for item in items {
            black_box(&guard(item));
        }
    }
    start.elapsed().as_nanos() as f64 / GUARDS as f64
}

fn main() -> Result<()> {
    let arcs = SETS.map(|count| Vec::from_iter((0..count).map(|_| Arc::new([0_u8; 40]))));
    let blocks = [allocate(SETS[0])?, allocate(SETS[1])?];
    let pin = |block: &Block| block.pin_blocking().expect("the block is in memory");
    let round = |_| [0, 1].map(|set| [time(&arcs[set], Arc::clone), time(&blocks[set], pin)]);
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();

    println!("nanoseconds, medians of {ROUNDS} rounds");
    println!(
        "{:<8}{:>20}{:>16}",
        "in use", "Arc clone and drop", "pin and unpin"
    );
    let [[arc, few], [many_arcs, many]] = [0, 1].map(|set| {
        let [arc, pin] =
            [0, 1].map(|of| harness::median(rounds.iter().map(|round| round[set][of])));
        println!("{:<8}{arc:>20.1}{pin:>16.1}", SETS[set]);
        [arc, pin]
    });
    let ratios = serde_json::json!({
        "pin_over_arc_clone": few / arc,
        "cost_growth": many / few,
        "arc_cost_growth": many_arcs / arc,
    });
    println!("{ratios}");
    Ok(())
}
