//! The sort against Arrow's in-memory comparators, on seeded random inputs.

mod distribution;
mod failures;
mod limit;
mod order;
mod random;

use arrow::array::RecordBatch;
use spillring::Runtime;
use spillring_operators::{Result, Sort};

fn runtime(limit_bytes: usize) -> Runtime {
    Runtime::builder()
        .with_memory_limit(limit_bytes)
        .build()
        .unwrap()
}

/// Deals the batches out to `inputs` inputs and sorts them.
fn sort_all(
    runtime: &Runtime,
    sort: &Sort,
    batches: &[RecordBatch],
    inputs: usize,
) -> Result<Vec<RecordBatch>> {
    let [pool] = runtime.admit_blocking([sort.share()])?;
    let input = |first| batches.iter().skip(first).step_by(inputs).cloned().map(Ok);
    sort.run(&pool, (0..inputs).map(input).collect())?.collect()
}

fn assert_empty(runtime: &Runtime) {
    let memory = runtime.stats().memory;
    assert_eq!(memory.reserved_bytes, 0);
    // A block that was being written when it was dropped lasts until its write ends.
    let start = std::time::Instant::now();
    while runtime.stats().memory.blocks > 0 {
        assert!(start.elapsed().as_secs() < 30, "blocks are left");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}
