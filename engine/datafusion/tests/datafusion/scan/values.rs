use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::datatypes::{DataType, Field, Int32Type};
use datafusion::physical_plan::collect;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterVersion;

use super::{Files, batch, groups_of, integers, seeded};

/// Columns of many types, with NULLs alone and in runs.
pub(super) fn assorted(rng: &mut fastrand::Rng, rows: usize) -> RecordBatch {
    let mut text = |distinct: usize, nulls: bool| -> Vec<Option<String>> {
        let value = |row: usize| {
            let pick = rng.usize(..distinct);
            let null = nulls && (row / 300 % 4 == 1 || (row / 300 % 4 == 2 && rng.bool()));
            (!null).then(|| format!("{pick}é").repeat(pick % 13))
        };
        (0..rows).map(value).collect()
    };
    let (few, many, required) = (text(9, true), text(1 << 20, true), text(700, false));
    let lists = (0..rows as i32).map(|n| (n % 5 > 0).then(|| (0..n % 4).map(Some)));
    let member = Arc::new(Field::new("name", DataType::Utf8, true));
    let few_array: ArrayRef = Arc::new(StringArray::from(few.clone()));
    batch([
        ("id", integers(0..rows as i64)),
        ("few", few_array.clone()),
        (
            "bytes",
            Arc::new(many.iter().cloned().collect::<BinaryArray>()),
        ),
        ("many", Arc::new(StringArray::from(many))),
        ("required", Arc::new(StringArray::from(required))),
        ("same", Arc::new(StringArray::from(vec!["x"; rows]))),
        ("none", new_null_array(&DataType::Utf8, rows)),
        (
            "flag",
            Arc::new(
                few.iter()
                    .map(|s| s.as_ref().map(String::is_empty))
                    .collect::<BooleanArray>(),
            ),
        ),
        (
            "real",
            Arc::new(Float64Array::from_iter_values((0..rows).map(|_| rng.f64()))),
        ),
        (
            "money",
            Arc::new(Decimal128Array::from_iter_values(
                (0..rows).map(|_| rng.i64(..).into()),
            )),
        ),
        (
            "list",
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)),
        ),
        (
            "record",
            Arc::new(StructArray::from(vec![(member, few_array)])),
        ),
    ])
}

#[tokio::test]
async fn every_encoding_and_codec_gives_back_what_was_written() {
    let mut rng = seeded(1);
    let written = assorted(&mut rng, 5000);
    let zstd = Compression::ZSTD(ZstdLevel::default());
    for codec in [Compression::SNAPPY, Compression::UNCOMPRESSED, zstd] {
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            for dictionary in [true, false] {
                let properties = groups_of(rng.usize(900..6000))
                    .set_compression(codec)
                    .set_writer_version(version)
                    .set_dictionary_enabled(dictionary)
                    .set_dictionary_page_size_limit(20_000)
                    .set_write_batch_size(77)
                    .set_data_page_row_count_limit(rng.usize(100..2000));
                let read = Files::of(&written, properties)
                    .query(1, "select * from t")
                    .await;
                assert!(
                    read.unwrap().columns() == written.columns(),
                    "{codec} {version:?} {dictionary}"
                );
            }
        }
    }
}

#[tokio::test]
async fn threads_that_divide_the_columns_keep_the_rows_in_order() {
    let written = assorted(&mut seeded(2), 20_000);
    let files = Files::of(&written, groups_of(20_000));
    assert!(files.query(3, "select * from t").await.unwrap().columns() == written.columns());
}

#[tokio::test]
async fn partitions_read_each_row_once_each_time_a_plan_runs() {
    let files = Files::of(&batch([("id", integers(0..200_000))]), groups_of(7000));
    for shared_queue in [true, false] {
        let ctx = files.context(4).unwrap();
        let setting =
            format!("set datafusion.execution.enable_file_stream_work_stealing = {shared_queue}");
        ctx.sql(&setting).await.unwrap();
        let plan = ctx
            .table("t")
            .await
            .unwrap()
            .create_physical_plan()
            .await
            .unwrap();
        assert_eq!(plan.properties().partitioning.partition_count(), 4);
        for _ in 0..2 {
            let mut ids: Vec<i64> = Vec::new();
            for batch in collect(plan.clone(), ctx.task_ctx()).await.unwrap() {
                ids.extend(downcast_array::<Int64Array>(batch.column(0)).values());
            }
            ids.sort_unstable();
            assert!(ids.into_iter().eq(0..200_000));
        }
    }
}

#[tokio::test]
async fn files_unite_by_column_name() {
    let first = batch([
        ("n", Arc::new(Int32Array::from(vec![1]))),
        ("s", Arc::new(LargeStringArray::from(vec!["a"]))),
    ]);
    let second = batch([
        ("extra", integers([7])),
        (
            "s",
            Arc::new(DictionaryArray::<Int32Type>::from_iter(["b"])),
        ),
        ("n", integers([1 << 40])),
    ]);
    let files = Files::of(&first, groups_of(9)).and(&second, groups_of(9));
    let expected = batch([
        ("n", integers([1, 1 << 40])),
        ("s", Arc::new(StringArray::from(vec!["a", "b"]))),
        ("extra", integers([None, Some(7)])),
    ]);
    assert_eq!(files.query(1, "select * from t").await.unwrap(), expected);
    let lacking = files
        .query(1, "select n from t where extra is null")
        .await
        .unwrap();
    assert_eq!(lacking.columns(), [integers([1])]);
}

#[test]
fn a_clash_of_types_names_the_column_and_both_files() {
    let text = batch([("n", Arc::new(StringArray::from(vec!["1"])))]);
    let files = Files::of(&batch([("n", integers([1]))]), groups_of(9)).and(&text, groups_of(9));
    let message = files.context(1).err().unwrap().to_string();
    for part in ["\"n\"", "part-0.parquet", "part-1.parquet"] {
        assert!(message.contains(part), "{message}");
    }
}

#[tokio::test]
async fn a_scan_of_no_columns_or_no_rows_counts_rightly() {
    let files = Files::of(&batch([("id", integers(0..20_001))]), groups_of(9000));
    assert_eq!(
        files.query(2, "select 1 from t").await.unwrap().num_rows(),
        20_001
    );
    let empty = Files::of(&batch([("id", integers(0..0))]), groups_of(9));
    assert_eq!(
        empty.query(2, "select id from t").await.unwrap().num_rows(),
        0
    );
}

#[tokio::test]
async fn snappy_elements_of_every_kind_and_length_decompress() {
    let mut rng = seeded(6);
    let values = (0..4000).map(|_| {
        let longest = [3, 20, 70, 400][rng.usize(..4)];
        let pattern: Vec<u8> = (0..rng.usize(1..longest)).map(|_| rng.u8(..)).collect();
        let len = rng.usize(..3 * longest);
        pattern.into_iter().cycle().take(len).collect::<Vec<u8>>()
    });
    let written = batch([("bytes", Arc::new(BinaryArray::from_iter_values(values)))]);
    for page_rows in [1, 7, 1500] {
        let properties = groups_of(4000)
            .set_dictionary_enabled(false)
            .set_write_batch_size(page_rows)
            .set_data_page_row_count_limit(page_rows);
        let read = Files::of(&written, properties)
            .query(1, "select * from t")
            .await;
        assert!(read.unwrap() == written);
    }
}
