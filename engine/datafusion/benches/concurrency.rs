//! Whether many queries at once keep the memory bound.
//!
//! 64 contexts on one runtime of 64 MiB each sort their rows for a window, all at the same time.
//! Data memory is sampled from the kernel every millisecond. An argument sets the rows of a query.

use std::error::Error;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::prelude::SessionContext;
use futures::future::try_join_all;
use spillring::Runtime;

const LIMIT_MIB: usize = 64;
const BOUND_MIB: usize = LIMIT_MIB + 32;
const QUERIES: usize = 64;

static PEAK_KIB: AtomicU64 = AtomicU64::new(0);

fn data_memory_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let kib = |key| {
        let line = status.lines().find_map(|line| line.strip_prefix(key))?;
        line.split_whitespace().next()?.parse::<u64>().ok()
    };
    ["RssAnon:", "RssShmem:"].into_iter().filter_map(kib).sum()
}

async fn query(runtime: Runtime, rows: i64) -> datafusion::error::Result<()> {
    let ctx = SessionContext::new();
    spillring_datafusion::install(&ctx, &runtime)?;
    let sql = format!(
        "select sum(x::bigint), max(s) from (select s, row_number() over (order by k, s) x from \
         (select value * 7919 % 1000003 k, lpad(value::text, 24, '0') s from range({rows})))"
    );
    let batches = ctx.sql(&sql).await?.collect().await?;
    let sum = batches[0].column(0).as_primitive::<Int64Type>().value(0);
    assert_eq!(sum, rows * (rows + 1) / 2);
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    spillring::tune_allocator();
    let rows = env::args()
        .find_map(|word| word.parse().ok())
        .unwrap_or(500_000);
    let builder = match env::var_os("SPILLRING_CONFIG") {
        Some(file) => spillring::RuntimeBuilder::from_config_file(file)?,
        None => Runtime::builder(),
    };
    let runtime = builder.with_memory_limit(LIMIT_MIB << 20).build()?;
    thread::spawn(|| {
        loop {
            PEAK_KIB.fetch_max(data_memory_kib(), Relaxed);
            thread::sleep(Duration::from_millis(1));
        }
    });

    let (tokio, start) = (tokio::runtime::Runtime::new()?, Instant::now());
    let queries = (0..QUERIES).map(|_| tokio.spawn(query(runtime.clone(), rows)));
    for outcome in tokio.block_on(try_join_all(queries))? {
        outcome?;
    }
    let peak_mib = PEAK_KIB.load(Relaxed) as f64 / 1024.0;
    let spilled_mib = runtime
        .stats()
        .tiers
        .iter()
        .map(|tier| tier.bytes_written >> 20)
        .sum::<u64>();
    println!(
        "{QUERIES} queries of {rows} rows in {LIMIT_MIB} MiB: {:.1} s, {spilled_mib} MiB spilled, \
         {peak_mib:.1} MiB of data memory at the peak",
        start.elapsed().as_secs_f64()
    );
    println!("{{\"peak_over_bound\":{}}}", peak_mib / BOUND_MIB as f64);
    Ok(())
}
