//! Filters inside the scan, against the `parquet` crate's reader below DataFusion's own filter.

use std::fs::{self, File};
use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::compute::{cast, concat_batches, nullif};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::physical_plan::displayable;
use datafusion::prelude::{SessionConfig, SessionContext};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterVersion};
use spillring::Runtime;

use super::values::assorted;
use super::{Files, batch, groups_of, integers, seeded};

fn installed(files: &Files, threads: usize, batch_rows: usize) -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(threads);
    let ctx = SessionContext::new_with_config(config.with_batch_size(batch_rows));
    let runtime = Runtime::builder().with_memory_limit(32 << 20).build();
    spillring_datafusion::install(&ctx, &runtime.unwrap()).unwrap();
    files.register(ctx).unwrap()
}

fn reference(files: &Files) -> SessionContext {
    let reader = ParquetRecordBatchReader::try_new(File::open(&files.paths[0]).unwrap(), 1 << 20);
    let batches: Vec<_> = reader.unwrap().map(Result::unwrap).collect();
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    let table = MemTable::try_new(batches[0].schema(), vec![batches]).unwrap();
    ctx.register_table("t", Arc::new(table)).unwrap();
    ctx
}

async fn rows(ctx: &SessionContext, sql: &str) -> Result<RecordBatch> {
    let frame = ctx.sql(sql).await?;
    let schema = Arc::clone(frame.schema().inner());
    Ok(concat_batches(&schema, &frame.collect().await?)?)
}

async fn agree(ours: &SessionContext, reference: &SessionContext, sql: &str) {
    let (found, expected) = (rows(ours, sql).await, rows(reference, sql).await);
    let found = found.unwrap_or_else(|error| panic!("{sql}: {error}"));
    assert!(found.columns() == expected.unwrap().columns(), "{sql}");
}

async fn plan(ctx: &SessionContext, sql: &str) -> String {
    let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await;
    let plan = plan.unwrap();
    displayable(plan.as_ref()).indent(false).to_string()
}

/// Numbers from -100 to 100 in every stored form, with few or many NULLs, beside assorted columns.
fn table(rng: &mut fastrand::Rng, rows: usize) -> RecordBatch {
    let base = assorted(rng, rows);
    let names = base.schema_ref().fields().iter().map(|f| f.name().as_str());
    let mut columns: Vec<_> = names.zip(base.columns().iter().cloned()).collect();
    for (name, data_type) in [
        ("i8", DataType::Int8),
        ("u16", DataType::UInt16),
        ("i32", DataType::Int32),
        ("u64", DataType::UInt64),
        ("f32", DataType::Float32),
        ("day", DataType::Date32),
        ("moment", DataType::Timestamp(TimeUnit::Microsecond, None)),
        ("d7", DataType::Decimal128(7, 2)),
        ("d15", DataType::Decimal128(15, 2)),
        ("d25", DataType::Decimal128(25, 20)),
    ] {
        let (run, nulls) = ([1, 1, 40][rng.usize(..3)], [0, 3, 50, 99][rng.usize(..4)]);
        let values = std::iter::repeat_with(|| std::iter::repeat_n(rng.i64(-100..=100), run));
        let values = cast(&integers(values.flatten().take(rows)), &data_type).unwrap();
        let is_null: BooleanArray = (0..rows).map(|_| Some(rng.u8(..100) < nulls)).collect();
        columns.push((name, nullif(&values, &is_null).unwrap()));
    }
    RecordBatch::try_from_iter(columns).unwrap()
}

fn conjunct(rng: &mut fastrand::Rng, rows: usize) -> String {
    let number = ["i8", "u16", "i32", "u64", "f32", "d7", "d15", "d25"][rng.usize(..8)];
    let text = ["few", "many", "required", "none"][rng.usize(..4)];
    let (n, id) = (rng.i32(-100..100), rng.usize(..rows));
    match rng.u8(..14) {
        0 => format!("{number} < {n}"),
        1 => format!("{number} between {n} and {}", n + 60),
        2 => format!("{number} in ({n}, {}, 7, 50)", n / 2),
        3 => format!("({number} is null or {number} > {n})"),
        4 => format!("({number} <> {n} or {text} is null)"),
        5 => format!("{text} like '%{}é%'", n.abs() % 9),
        6 => format!("{text} in ('1é', '2é2é', '')"),
        7 => format!("coalesce(length({text}), 0) % 3 = 0"),
        8 => format!("id between {id} and {}", id + rows / 3),
        9 => format!("id % {} = 1", n.abs() + 2),
        10 => format!("day >= date '1970-01-01' and {number} is not null"),
        11 => "flag is not true".to_owned(),
        12 => format!(
            "{text} not like '{}%é{}%1%é'",
            ["", "1"][id % 2],
            n.abs() % 3
        ),
        _ => format!("cardinality(list) > 1 and record.name < '{}'", n.abs()),
    }
}

#[tokio::test]
async fn random_filters_on_random_files_keep_the_right_rows_in_order() {
    for seed in 0..12 {
        let mut rng = seeded(seed);
        let written = table(&mut rng, 2500);
        let version = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][rng.usize(..2)];
        let codecs = [Compression::SNAPPY, Compression::LZ4_RAW];
        let mut properties = groups_of(rng.usize(700..3000))
            .set_compression(codecs[rng.usize(..2)])
            .set_writer_version(version)
            .set_dictionary_enabled(seed % 4 > 0)
            .set_dictionary_page_size_limit([300, 20_000][rng.usize(..2)])
            .set_bloom_filter_enabled(seed % 3 == 0)
            .set_write_batch_size(rng.usize(5..80))
            .set_data_page_row_count_limit(rng.usize(20..900));
        if seed % 8 < 4 {
            properties = properties.set_encoding(Encoding::PLAIN);
        }
        let files = Files::of(&written, properties);
        let (ours, reference) = (installed(&files, 1, rng.usize(50..1500)), reference(&files));
        agree(&ours, &reference, "select * from t").await;
        for _ in 0..12 {
            let conjuncts = (0..rng.usize(1..4)).map(|_| conjunct(&mut rng, 2500));
            let filter = conjuncts.collect::<Vec<_>>().join(" and ");
            let columns = ["*", "*", "many, d15, id", "count(*)"][rng.usize(..4)];
            let sql = format!("select {columns} from t where {filter}");
            agree(&ours, &reference, &sql).await;
        }
    }
}

#[tokio::test]
async fn threads_that_divide_the_rows_or_the_columns_keep_the_same_rows() {
    let written = table(&mut seeded(20), 12_000);
    for group_rows in [12_000, 2500] {
        let files = Files::of(&written, groups_of(group_rows));
        let (ours, reference) = (installed(&files, 3, 1000), reference(&files));
        for sql in [
            "select * from t where required > '3' and id % 3 = 0",
            "select many from t where few is null and bytes is null",
            "select * from t where required like '%7%' order by id",
        ] {
            agree(&ours, &reference, sql).await;
        }
    }
}

#[tokio::test]
async fn long_values_split_a_batch_at_any_step() {
    let mut rng = seeded(21);
    let mut text = |distinct: u32| -> ArrayRef {
        let values = (0..1500).map(|row| {
            let len = if row / 100 % 5 == 2 { 20_000 } else { 1 };
            (rng.u8(..8) > 0).then(|| rng.u32(..distinct).to_string() + &"x".repeat(len))
        });
        Arc::new(values.collect::<StringArray>())
    };
    let id = integers(0..1500);
    let written = batch([("id", id), ("a", text(9)), ("b", text(900)), ("c", text(4))]);
    let files = Files::of(&written, groups_of(1500).set_write_batch_size(16));
    let (ours, reference) = (installed(&files, 1, 8192), reference(&files));
    for filter in ["id % 7 > 0", "a > '1' and b > '2'", "a < b or c is null"] {
        let sql = format!("select * from t where {filter}");
        agree(&ours, &reference, &sql).await;
    }
}

#[tokio::test]
async fn a_filter_applies_to_columns_that_are_read_in_bands() {
    let column = |n: i64| {
        let text = (0..300).map(|row| format!("{row:400}:{n}"));
        let text: ArrayRef = Arc::new(StringArray::from_iter_values(text));
        (format!("c{n}"), text)
    };
    let written = RecordBatch::try_from_iter((0..120).map(column)).unwrap();
    let files = Files::of(&written, groups_of(300).set_dictionary_enabled(false));
    let (ours, reference) = (installed(&files, 1, 8192), reference(&files));
    for filter in ["c7 like '%5:7'", "c7 like '%x%'"] {
        let sql = format!("select * from t where {filter}");
        agree(&ours, &reference, &sql).await;
    }
}

#[tokio::test]
async fn a_function_sees_only_the_values_of_rows_that_reach_it() {
    let text = (0..1000).map(|row| if row % 2 == 0 { "12" } else { "twelve" });
    let text = Arc::new(StringArray::from_iter_values(text));
    let odd = integers((0..1000).map(|row| row % 2));
    let files = Files::of(&batch([("odd", odd), ("s", text)]), groups_of(1000));
    let ours = installed(&files, 1, 100);
    let guarded = rows(&ours, "select s from t where odd = 0 and s::int % 2 = 0").await;
    assert_eq!(guarded.unwrap().num_rows(), 500);
    let unguarded = rows(&ours, "select s from t where s::int % 2 = 0").await;
    assert!(unguarded.unwrap_err().to_string().contains("twelve"));
}

#[tokio::test]
async fn conjuncts_move_into_the_scan_which_then_yields_only_the_columns_needed_above() {
    let files = Files::of(&assorted(&mut seeded(22), 100), groups_of(100));
    let ours = installed(&files, 1, 100);
    let sql = "select sum(real * 2) from t where id > 3 and length(few) = 2 and id < 90";
    let all = plan(&ours, sql).await;
    assert!(
        all.contains("columns=[real]") && !all.contains("FilterExec"),
        "{all}"
    );
    let some = plan(&ours, "select id from t where record.name = 'a' and id > 3").await;
    assert!(
        some.contains("filters=[id > 3]") && some.contains("FilterExec"),
        "{some}"
    );
}

#[tokio::test]
async fn a_volatile_conjunct_stays_above_the_scan() {
    let files = Files::of(&batch([("k", integers(vec![1; 1000]))]), groups_of(1000));
    let ours = installed(&files, 1, 1000);
    let sql = "select k from t where k > 0 and k * random() < 0.5";
    assert!(plan(&ours, sql).await.contains("filters=[k > 0]"));
    assert!((300..700).contains(&rows(&ours, sql).await.unwrap().num_rows()));
}

/// Zeroes the bytes of the file from `start`, so that a query fails if it reads them.
fn erase(files: &Files, start: i64, len: usize) {
    let mut bytes = fs::read(&files.paths[0]).unwrap();
    bytes[start as usize..][..len].fill(0);
    fs::write(&files.paths[0], bytes).unwrap();
}

#[tokio::test]
async fn pages_without_a_row_that_may_pass_are_not_decompressed() {
    let written = batch([("id", integers(0..5000)), ("v", integers(0..5000))]);
    let properties = groups_of(5000)
        .set_dictionary_enabled(false)
        .set_write_batch_size(1000)
        .set_data_page_row_count_limit(1000);
    let files = Files::of(&written, properties);
    let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Required);
    let footer = reader.parse_and_finish(&File::open(&files.paths[0]).unwrap());
    for column in &footer.unwrap().offset_index().unwrap()[0] {
        erase(&files, column.page_locations()[0].offset + 200, 500);
    }
    let ours = installed(&files, 1, 8192);
    assert!(rows(&ours, "select id from t").await.is_err());
    let found = rows(&ours, "select v from t where id in (1000, 2000, 4999)").await;
    assert_eq!(found.unwrap().columns(), [integers([1000, 2000, 4999])]);
}

#[tokio::test]
async fn a_bloom_filter_rules_out_a_row_group() {
    let even = integers((-500..500).map(|n| 2 * n));
    for data_type in [
        DataType::Int32,
        DataType::Int64,
        DataType::Utf8,
        DataType::Decimal128(9, 0),
        DataType::Decimal128(30, 0),
    ] {
        let properties = groups_of(1000)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_bloom_filter_fpp(0.0001);
        let written = batch([("k", cast(&even, &data_type).unwrap())]);
        let files = Files::of(&written, properties);
        let sql =
            |value: i64| format!("select k from t where k = arrow_cast({value}, '{data_type}')");
        let found = rows(&installed(&files, 1, 8192), &sql(-8)).await;
        assert_eq!(found.unwrap().num_rows(), 1, "{data_type}");

        let file = ParquetRecordBatchReaderBuilder::try_new(File::open(&files.paths[0]).unwrap());
        let (start, len) = file.unwrap().metadata().row_group(0).column(0).byte_range();
        erase(&files, start as i64, len as usize);
        let ours = installed(&files, 1, 8192);
        assert!(rows(&ours, &sql(-8)).await.is_err());
        assert_eq!(rows(&ours, &sql(-7)).await.unwrap().num_rows(), 0);
    }
}
