use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use parquet::basic::Compression;
use parquet::file::properties::EnabledStatistics;

use super::{Files, batch, groups_of, integers};

const MIB: usize = 1 << 20;

fn limited(files: &Files, threads: usize) -> SessionContext {
    let env = RuntimeEnvBuilder::new().with_memory_limit(16 * MIB, 1.0);
    let config = SessionConfig::new().with_target_partitions(threads);
    let ctx = SessionContext::new_with_config_rt(config, env.build_arc().unwrap());
    files.register(ctx).unwrap()
}

/// Checks the rows, the size of each batch, and that the scan reserves no more than `max_bytes`.
async fn scans_within(files: &Files, written: &RecordBatch, max_bytes: usize) {
    let ctx = limited(files, 1);
    let pool = Arc::clone(&ctx.runtime_env().memory_pool);
    let mut batches = ctx
        .table("t")
        .await
        .unwrap()
        .execute_stream()
        .await
        .unwrap();
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await.unwrap() {
        assert!(batch.columns() == written.slice(rows, batch.num_rows()).columns());
        rows += batch.num_rows();
        let columns = batch.columns().iter();
        let bytes: usize = columns
            .map(|c| c.to_data().get_slice_memory_size().unwrap())
            .sum();
        assert!(bytes <= 2 * MIB, "a batch of {bytes} bytes");
        assert!((1..=max_bytes).contains(&pool.reserved()), "{pool}");
    }
    assert_eq!(rows, written.num_rows());
    drop(batches);
    assert_eq!(pool.reserved(), 0);
}

#[tokio::test]
async fn a_stretch_of_huge_values_among_small_ones_comes_in_small_batches() {
    let len = |row| {
        if (9000..9080).contains(&row) {
            256 << 10
        } else {
            3
        }
    };
    let text = StringArray::from_iter_values((0..30_000).map(|row| "x".repeat(len(row))));
    let written = batch([("id", integers(0..30_000)), ("s", Arc::new(text))]);
    let properties = groups_of(30_000)
        .set_dictionary_enabled(false)
        .set_write_batch_size(4);
    scans_within(&Files::of(&written, properties), &written, 7 * MIB).await;
}

#[tokio::test]
async fn long_values_in_a_dictionary_come_in_small_batches() {
    let text = (0..3000).map(|row| (row % 10).to_string().repeat(4000));
    let text: ArrayRef = Arc::new(StringArray::from_iter_values(text));
    let member = Arc::new(Field::new("s", DataType::Utf8, false));
    for column in [
        text.clone(),
        Arc::new(StructArray::from(vec![(member, text)])),
    ] {
        let written = batch([("c", column)]);
        let properties = groups_of(3000).set_statistics_enabled(EnabledStatistics::None);
        scans_within(&Files::of(&written, properties), &written, 2 * MIB).await;
    }
}

#[tokio::test]
async fn hundreds_of_columns_are_not_all_open_at_once() {
    let column = |n: i64| {
        let text = (0..300).map(|row| format!("{n}:{row:400}"));
        (
            format!("c{n}"),
            Arc::new(StringArray::from_iter_values(text)) as ArrayRef,
        )
    };
    let written = RecordBatch::try_from_iter((0..300).map(column)).unwrap();
    let properties = groups_of(300)
        .set_compression(Compression::UNCOMPRESSED)
        .set_dictionary_enabled(false);
    scans_within(&Files::of(&written, properties), &written, 15 * MIB).await;
}

#[tokio::test]
async fn readers_are_as_few_as_the_memory_demands() {
    let written = batch([("id", integers(0..1_280_000))]);
    let files = Files::of(&written, groups_of(20_000));
    let ctx = limited(&files, 64);
    let pool = Arc::clone(&ctx.runtime_env().memory_pool);
    let mut partitions = ctx
        .table("t")
        .await
        .unwrap()
        .execute_stream_partitioned()
        .await
        .unwrap();
    let other = datafusion::execution::memory_pool::MemoryConsumer::new("other").register(&pool);
    other.grow(14 * MIB);
    let (mut rows, mut open) = (0, 0);
    for partition in &mut partitions {
        if let Some(batch) = partition.try_next().await.unwrap() {
            rows += batch.num_rows();
            open += 1;
        }
    }
    assert!((2..8).contains(&open), "{open} readers");
    for mut partition in partitions {
        while let Some(batch) = partition.try_next().await.unwrap() {
            rows += batch.num_rows();
        }
    }
    assert_eq!(rows, written.num_rows());
}
