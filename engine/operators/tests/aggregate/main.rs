//! The aggregation against a naive evaluator, on seeded random inputs.

mod limits;
mod naive;
#[path = "../sort/random.rs"]
mod random;
mod sweep;

use arrow::array::RecordBatch;
use spillring::Runtime;
use spillring_operators::{Aggregation, Result};

const MIB: usize = 1 << 20;

fn runtime(limit_bytes: usize) -> Runtime {
    let builder = Runtime::builder().with_memory_limit(limit_bytes);
    builder.build().unwrap()
}

/// Gives each of `threads` inputs consecutive batches, and reads the groups on as many threads.
fn aggregate_all(
    runtime: &Runtime,
    aggregation: &Aggregation,
    batches: &[RecordBatch],
    threads: usize,
) -> Result<Vec<RecordBatch>> {
    let aggregation = aggregation.clone().with_threads(threads);
    let [pool] = runtime.admit_blocking([aggregation.share()])?;
    let inputs = batches.chunks(batches.len().div_ceil(threads).max(1));
    let inputs = inputs.map(|input| input.iter().cloned().map(Ok));
    let groups = aggregation.run(&pool, inputs.collect())?;
    std::thread::scope(|scope| {
        let read = |_| scope.spawn(|| groups.split().collect::<Vec<_>>());
        let readers: Vec<_> = (0..threads).map(read).collect();
        let outputs = readers.into_iter().map(|reader| reader.join().unwrap());
        outputs.flatten().collect()
    })
}

fn in_batches(table: &RecordBatch, rows: usize) -> Vec<RecordBatch> {
    let starts = (0..table.num_rows()).step_by(rows);
    let slice = |start: usize| table.slice(start, rows.min(table.num_rows() - start));
    starts.map(slice).collect()
}
