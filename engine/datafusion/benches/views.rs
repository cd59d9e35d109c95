//! What views save a dashboard, and what they cost a heavy query that needs their memory.
//!
//! The table is a Parquet file that is ten times the budget, on disk and in memory. An argument
//! gives another budget, in MiB.

use std::error::Error;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch};
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use spillring::{Runtime, RuntimeBuilder};
use spillring_datafusion::{ParquetTable, ViewOptions, ViewState, Views};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

static LIMIT_BYTES: LazyLock<usize> = LazyLock::new(|| {
    let mib = std::env::args().find_map(|argument| argument.parse().ok());
    mib.unwrap_or(64_usize) << 20
});
const ROW_BYTES: usize = 32;
const BATCH_ROWS: usize = 1 << 16;
const DASHBOARD_ROUNDS: usize = 7;
const HEAVY_ROUNDS: usize = 15;

const TOTALS: &str = "select dept, region, day, count(*), sum(amount) from sales group by 1, 2, 3";
const DASHBOARD: [&str; 4] = [
    "select dept, sum(amount) from sales group by dept order by 2 desc",
    "select dept, avg(amount) from sales where region = 3 group by dept",
    "select region, day / 7, count(*), sum(amount) from sales group by 1, 2",
    "select count(*), avg(amount) from sales where day >= 60",
];
const HEAVY: &str = "select sum(peak) from
    (select max(amount) over (order by ts rows 1000 preceding) as peak from sales)";

/// The views that fill the cache, each a sixteenth of the budget in rows of sixteen bytes.
const FILLERS: usize = 14;

fn write_sales(path: &Path, rows: usize) -> Result<()> {
    let (mut rng, mut writer) = (fastrand::Rng::with_seed(9), None);
    for first in (0..rows).step_by(BATCH_ROWS) {
        let mut below = |end| -> ArrayRef {
            Arc::new(Int32Array::from_iter_values(
                (0..BATCH_ROWS).map(|_| rng.i32(0..end)),
            ))
        };
        let (dept, region, day) = (below(20), below(8), below(90));
        let ids = Int32Array::from_iter_values((first..first + BATCH_ROWS).map(|id| id as i32));
        let times = Int64Array::from_iter_values((0..BATCH_ROWS).map(|_| rng.i64(..)));
        let amounts = Float64Array::from_iter_values((0..BATCH_ROWS).map(|_| rng.f64() * 100.0));
        let batch = RecordBatch::try_from_iter([
            ("id", Arc::new(ids) as ArrayRef),
            ("ts", Arc::new(times)),
            ("amount", Arc::new(amounts)),
            ("dept", dept),
            ("region", region),
            ("day", day),
        ])?;
        let writer = match &mut writer {
            Some(writer) => writer,
            None => {
                let plain = WriterProperties::builder().set_dictionary_enabled(false);
                let plain = plain
                    .set_max_row_group_row_count(Some(4 * BATCH_ROWS))
                    .build();
                writer.insert(ArrowWriter::try_new(
                    File::create(path)?,
                    batch.schema(),
                    Some(plain),
                )?)
            }
        };
        writer.write(&batch)?;
    }
    writer.ok_or("no rows")?.close()?;
    Ok(File::open(path)?.sync_all()?)
}

struct Engine {
    runtime: Runtime,
    ctx: SessionContext,
    views: Views,
}

impl Engine {
    fn new(sales: &Path) -> Result<Self> {
        let builder = match std::env::var_os("SPILLRING_CONFIG") {
            Some(file) => RuntimeBuilder::from_config_file(file)?,
            None => Runtime::builder(),
        };
        let (runtime, ctx) = (
            builder.with_memory_limit(*LIMIT_BYTES).build()?,
            SessionContext::new(),
        );
        spillring_datafusion::install(&ctx, &runtime)?;
        ctx.register_table("sales", Arc::new(ParquetTable::open(vec![sales.into()])?))?;
        let views = Views::of(&ctx)?;
        Ok(Self {
            runtime,
            ctx,
            views,
        })
    }

    /// In seconds, planning included.
    async fn time(&self, queries: &[&str]) -> Result<f64> {
        let start = Instant::now();
        for sql in queries {
            let mut batches = self.ctx.sql(sql).await?.execute_stream().await?;
            while batches.try_next().await?.is_some() {}
        }
        Ok(start.elapsed().as_secs_f64())
    }

    /// Half of the views may be paged out. Returns the part of the budget that is then in use.
    async fn fill_cache(&self) -> Result<f64> {
        let rows = *LIMIT_BYTES / 16 / 16;
        for index in 0..FILLERS {
            let (first, end) = (index * rows, (index + 1) * rows);
            let query = format!("select ts, amount from sales where id >= {first} and id < {end}");
            let options = ViewOptions::default().with_pageable(index >= FILLERS / 2);
            self.views
                .create(format!("part_{index}"), &query, options)
                .await?;
        }
        let views = self.views.list().await.into_iter();
        let resident = views.filter(|view| view.state == ViewState::InMemory);
        Ok(resident.map(|view| view.size_bytes as f64).sum::<f64>() / *LIMIT_BYTES as f64)
    }

    async fn empty_cache(&self) -> Result<()> {
        for view in self.views.list().await {
            self.views.remove(view.name).await?;
        }
        Ok(())
    }

    fn written_bytes(&self) -> u64 {
        self.runtime
            .stats()
            .tiers
            .iter()
            .map(|tier| tier.bytes_written)
            .sum()
    }
}

/// Prints the samples in milliseconds, and returns their median.
fn report(name: &str, mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    let [least, median, most] =
        [0, seconds.len() / 2, seconds.len() - 1].map(|index| seconds[index] * 1e3);
    println!("{name:<34}{median:>10.1}{least:>10.1}{most:>10.1}");
    median
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let sales = folder.path().join("sales.parquet");
    let rows = 10 * *LIMIT_BYTES / ROW_BYTES;
    write_sales(&sales, rows)?;
    let (plain, viewed, automatic) = (
        Engine::new(&sales)?,
        Engine::new(&sales)?,
        Engine::new(&sales)?,
    );
    println!("{rows} rows, {} MiB of budget", *LIMIT_BYTES >> 20);
    println!(
        "{:<34}{:>10}{:>10}{:>10}",
        "milliseconds", "median", "least", "most"
    );

    let start = Instant::now();
    viewed
        .views
        .create("totals", TOTALS, ViewOptions::default())
        .await?;
    report("creating the view", vec![start.elapsed().as_secs_f64()]);
    automatic.views.set_automatic(true);
    for pass in ["first", "second"] {
        report(
            &format!("dashboard, automatic, {pass} time"),
            vec![automatic.time(&DASHBOARD).await?],
        );
    }
    let mut samples = [const { Vec::new() }; 3];
    for _ in 0..DASHBOARD_ROUNDS {
        for (engine, samples) in [&plain, &viewed, &automatic].iter().zip(&mut samples) {
            samples.push(engine.time(&DASHBOARD).await?);
        }
    }
    let [scanned, from_view, from_automatic] = samples;
    let scanned = report("dashboard, no views", scanned);
    let from_view = report("dashboard, one view", from_view);
    let from_automatic = report("dashboard, automatic", from_automatic);

    let (mut empty, mut full, mut fill) = (Vec::new(), Vec::new(), 1.0_f64);
    plain.time(&[HEAVY]).await?;
    let spilled_bytes = plain.written_bytes();
    for _ in 0..HEAVY_ROUNDS {
        empty.push(plain.time(&[HEAVY]).await?);
        fill = fill.min(plain.fill_cache().await?);
        full.push(plain.time(&[HEAVY]).await?);
        plain.empty_cache().await?;
    }
    // A host's speed drifts, so each round is compared with the one beside it.
    let mut slowdowns: Vec<f64> = full.iter().zip(&empty).map(|(a, b)| a / b).collect();
    slowdowns.sort_by(f64::total_cmp);
    report("window, cache empty", empty);
    report("window, cache full", full);
    println!(
        "the window spills {} MiB; views held {:.0}% of the budget",
        spilled_bytes >> 20,
        fill * 100.0
    );
    let ratios = serde_json::json!({
        "repeat_speedup": scanned / from_view,
        "automatic_speedup": scanned / from_automatic,
        "heavy_query_slowdown": slowdowns[HEAVY_ROUNDS / 2],
        "cache_fill": fill,
    });
    println!("{ratios}");
    Ok(())
}
