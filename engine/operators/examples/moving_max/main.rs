//! A moving maximum over ten times more data than the memory limit, without DataFusion.
//!
//! ```text
//! cargo run --release -p spillring-operators --example moving_max [FILE.parquet [ORDER [VALUE]]]
//! ```
//!
//! It computes `max(VALUE) over (order by ORDER rows 1000 preceding)` and carries every column
//! along. `ORDER` and `VALUE` are the first and the second column unless they are named.

mod input;

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use arrow::datatypes::Schema;
use spillring::{Runtime, Stats};
use spillring_operators::window::{Bound, Call, Frame, Function};
use spillring_operators::{Sort, SortKey, Window};

const THREADS: usize = 2;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let input = match arguments.first() {
        Some(path) => input::parquet(path, THREADS).map_err(|error| format!("{path}: {error}"))?,
        None => input::sample(THREADS),
    };
    let order = column(&input.schema, arguments.get(1), 0)?;
    let value = column(&input.schema, arguments.get(2), 1)?;
    let limit_bytes = (input.bytes / 10).clamp(8 << 20, 64 << 20);
    let runtime = Runtime::builder().with_memory_limit(limit_bytes).build()?;
    println!(
        "max({}) over (order by {} rows 1000 preceding): {} of data in {} of memory",
        input.schema.field(value).name(),
        input.schema.field(order).name(),
        mib(input.bytes as u64),
        mib(limit_bytes as u64),
    );

    let order_by = vec![SortKey::new(order, Default::default())];
    let sort = Sort::new(input.schema.clone(), order_by.clone())?;
    let sort = sort.with_threads(THREADS).with_expected_rows(input.rows);
    let frame = Frame::rows(Bound::preceding(1000), Bound::CurrentRow);
    let call = Call::new("moving_max", Function::Max(value)).with_frame(frame);
    let window = Window::new(input.schema, Vec::new(), order_by, vec![call])?;
    let [sort_pool, window_pool] = runtime.admit_blocking([sort.share(), window.share()])?;

    let start = Instant::now();
    let mut rows = 0;
    for batch in window.run(&window_pool, sort.run(&sort_pool, input.parts)?) {
        rows += batch?.num_rows();
    }
    println!("rows            {rows}");
    println!("time            {:.2} s", start.elapsed().as_secs_f64());
    summarise(&runtime.stats());
    Ok(())
}

fn column(schema: &Schema, name: Option<&String>, default: usize) -> Result<usize, Box<dyn Error>> {
    match name {
        Some(name) => Ok(schema.index_of(name)?),
        None => Ok(default.min(
            schema
                .fields()
                .len()
                .checked_sub(1)
                .ok_or("there are no columns")?,
        )),
    }
}

fn summarise(stats: &Stats) {
    println!("peak memory     {}", mib(stats.memory.peak_bytes as u64));
    for tier in &stats.tiers {
        let (written, read) = (mib(tier.bytes_written), mib(tier.bytes_read));
        println!(
            "spilled         {written} to {}, {read} read back",
            tier.name
        );
    }
    let prefetch = &stats.prefetch;
    println!(
        "prefetch        {} hits, {} late, {} misses",
        prefetch.hits, prefetch.late, prefetch.misses
    );
    println!(
        "waiting for IO  {:.2} s on {}",
        stats.io.wait_seconds, stats.io.backend
    );
}

fn mib(bytes: u64) -> String {
    format!("{:.0} MiB", bytes as f64 / f64::from(1 << 20))
}
