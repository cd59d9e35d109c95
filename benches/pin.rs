//! What it costs to pin and unpin a block that is in memory, and whether other blocks add to that.

mod harness;

use std::{hint::black_box, sync::Arc, time::Instant};

use spillring::{Block, Result, Share};

const CYCLED: usize = 64;
const CYCLES: usize = 20_000;
const ROUNDS: usize = 21;

/// Makes `CYCLED * factor` blocks in a runtime of their own.
fn register(factor: usize) -> Result<Vec<Block>> {
    let runtime = harness::builder()?.with_memory_limit(256 << 20).build()?;
    let [pool] = runtime.admit_blocking([Share::named("pin").at_least(4096)])?;
    (0..CYCLED * factor)
        .map(|_| Ok(pool.allocate_blocking(4096)?.unpin()))
        .collect()
}

/// Nanoseconds to take and drop a guard, cycling over items that are spread through `items`.
fn time<T, G>(items: &[T], guard: impl Fn(&T) -> G) -> f64 {
    let cycled: Vec<&T> = items.iter().step_by(items.len() / CYCLED).collect();
    let start = Instant::now();
    for _ in 0..CYCLES {
        for item in &cycled {
            black_box(&guard(item));
        }
    }
    start.elapsed().as_nanos() as f64 / (CYCLES * CYCLED) as f64
}

fn main() -> Result<()> {
    let arcs: Vec<Arc<[u8; 40]>> = (0..CYCLED).map(|_| Arc::new([0; 40])).collect();
    let (few, many) = (register(1)?, register(100)?);
    let pin = |block: &Block| block.pin_blocking().expect("the block is in memory");
    let rounds: Vec<[f64; 3]> = (0..ROUNDS)
        .map(|_| [time(&arcs, Arc::clone), time(&few, pin), time(&many, pin)])
        .collect();

    let [arc, few, many] =
        std::array::from_fn(|row| harness::median(rounds.iter().map(|round| round[row])));
    println!("nanoseconds, medians of {ROUNDS} rounds");
    println!("{:<36}{arc:>8.1}", "Arc clone and drop");
    println!(
        "{:<36}{few:>8.1}",
        format!("pin and unpin, {CYCLED} blocks")
    );
    println!(
        "{:<36}{many:>8.1}",
        format!("pin and unpin, {} blocks", CYCLED * 100)
    );
    println!(
        "{}",
        serde_json::json!({ "pin_over_arc_clone": few / arc, "cost_growth": many / few })
    );
    Ok(())
}
