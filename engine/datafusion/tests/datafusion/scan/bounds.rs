use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, ListArray, RecordBatch, StringArray, StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterPropertiesBuilder, WriterVersion};

use super::{Files, batch, groups_of, integers, seeded};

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
async fn the_members_of_a_wide_struct_are_not_all_open_at_once() {
    let nulls = |rows: usize, every: usize| Some((0..rows).map(|row| row % every > 0).collect());
    let record = |members: Vec<ArrayRef>, rows| -> ArrayRef {
        let field = |(at, member): (usize, &ArrayRef)| {
            Field::new(format!("m{at}"), member.data_type().clone(), true)
        };
        let fields = members.iter().enumerate().map(field).collect();
        Arc::new(StructArray::new(fields, members, nulls(rows, 50)))
    };
    let text = |rows: usize, member: usize| -> ArrayRef {
        let values = (0..rows).map(|row| format!("{member}:{row:400}"));
        Arc::new(StringArray::from_iter_values(values))
    };
    let lengths = OffsetBuffer::from_lengths((0..300).map(|row| row % 3));
    let items = record((0..100).map(|member| text(300, member)).collect(), 300);
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let lists: ArrayRef = Arc::new(ListArray::new(item, lengths, items, None));
    let members = (0..100).map(|member| text(300, member)).chain([lists]);
    let written = batch([
        ("id", integers(0..300)),
        ("r", record(members.collect(), 300)),
    ]);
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

fn one_page() -> WriterPropertiesBuilder {
    groups_of(1 << 20)
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::PLAIN)
        .set_data_page_size_limit(1 << 30)
        .set_data_page_row_count_limit(1 << 30)
}

#[tokio::test]
async fn a_huge_page_is_read_in_parts() {
    let mut rng = seeded(7);
    let mut present = |row: i64| row / 999 % 9 > 1 || (row / 999 % 9 == 1 && rng.bool());
    let numbers = integers((0..350_000).map(|row| present(row).then_some(row)));
    let text = (0..350_000).map(|row| present(row).then(|| format!("{row:0$}", row as usize % 30)));
    let written = batch([
        ("n", numbers),
        ("s", Arc::new(text.collect::<StringArray>())),
    ]);
    for (codec, version) in [
        (Compression::SNAPPY, WriterVersion::PARQUET_1_0),
        (
            Compression::ZSTD(ZstdLevel::default()),
            WriterVersion::PARQUET_2_0,
        ),
        (Compression::UNCOMPRESSED, WriterVersion::PARQUET_1_0),
    ] {
        let properties = one_page()
            .set_compression(codec)
            .set_writer_version(version);
        // Each of the two Zstandard streams has a window of 2 MiB.
        let max_mib = if let Compression::ZSTD(_) = codec {
            6
        } else {
            4
        };
        scans_within(&Files::of(&written, properties), &written, max_mib * MIB).await;
    }
}

#[tokio::test]
async fn a_huge_page_may_hold_a_literal_longer_than_the_window() {
    let mut rng = seeded(8);
    let noise = (0..30).map(|_| (0..100_000).map(|_| rng.u8(..)).collect::<Vec<_>>());
    let written = batch([("noise", Arc::new(BinaryArray::from_iter_values(noise)))]);
    let files = Files::of(&written, one_page());

    // Noise compresses to literals of 64 KiB, each after a header of three bytes. Ten of those
    // become five of one byte and a long one, whose headers of five bytes take the same room.
    const ELEMENT: usize = 3 + (64 << 10);
    let mut file = std::fs::read(&files.paths[0]).unwrap();
    let starts_literal = |at: usize| file[at..].starts_with(&[61 << 2, 0xff, 0xff]);
    let start = (MIB..)
        .find(|at| (0..10).all(|n| starts_literal(at + n * ELEMENT)))
        .unwrap();
    let old = &mut file[start..][..10 * ELEMENT];
    let bytes: Vec<u8> = old
        .chunks(ELEMENT)
        .flat_map(|element| &element[3..])
        .copied()
        .collect();
    let mut new = Vec::new();
    for literal in bytes[..5].chunks(1).chain([&bytes[5..]]) {
        new.push(63 << 2);
        new.extend((literal.len() as u32 - 1).to_le_bytes());
        new.extend(literal);
    }
    old.copy_from_slice(&new);
    std::fs::write(&files.paths[0], file).unwrap();
    assert!(files.query(1, "select * from t").await.unwrap() == written);
}
