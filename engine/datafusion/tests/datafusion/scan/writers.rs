//! Files as other writers make them, and folders whose files differ.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionContext;
use futures::StreamExt;
use parquet::basic::Compression;
use parquet::data_type::{DataType, FixedLenByteArrayType, Int96, Int96Type};
use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::{Files, batch, groups_of, integers};

/// A file with no Arrow schema in it, and its writer.
fn start_file(columns: &str) -> (Files, SerializedFileWriter<File>) {
    let files = Files::of(&batch([("x", integers([0]))]), groups_of(1));
    let schema = parse_message_type(&format!("message m {{ {columns} }}")).unwrap();
    let file = File::create(&files.paths[0]).unwrap();
    let writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::default());
    (files, writer.unwrap())
}

fn raw<T: DataType>(column: &str, values: &[T::T]) -> Files {
    let (files, mut writer) = start_file(&format!("required {column};"));
    let mut group = writer.next_row_group().unwrap();
    let mut chunk = group.next_column().unwrap().unwrap();
    chunk.typed::<T>().write_batch(values, None, None).unwrap();
    chunk.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    files
}

async fn shown(files: &Files, sql: &str) -> Vec<String> {
    let rows = files.query(1, sql).await.unwrap();
    let show = |row| array_value_to_string(rows.column(0), row).unwrap();
    (0..rows.num_rows()).map(show).collect()
}

async fn row_of(select: &str) -> RecordBatch {
    let frame = SessionContext::new().sql(&format!("select {select}")).await;
    frame.unwrap().collect().await.unwrap().remove(0)
}

#[tokio::test]
async fn int96_reaches_from_the_year_1_to_9999() {
    let julian_days = [1_721_426, 5_373_484];
    let days = julian_days.map(|day| Int96::from(vec![1_000, 0, day]));
    assert_eq!(
        shown(&raw::<Int96Type>("int96 x", &days), "select x from t").await,
        ["0001-01-01T00:00:00.000001", "9999-12-31T00:00:00.000001"]
    );
}

#[tokio::test]
async fn an_interval_keeps_its_months() {
    let parts = [14_u32, 3, 1_500].map(u32::to_le_bytes).concat();
    let column = "fixed_len_byte_array(12) x (INTERVAL)";
    let files = raw::<FixedLenByteArrayType>(column, &[parts.into()]);
    let sql = "select timestamp '2025-01-01' + x from t";
    assert_eq!(shown(&files, sql).await, ["2026-03-04T00:00:01.500"]);
}

#[tokio::test]
async fn types_that_differ_between_files_widen() {
    let text = |layout| format!("arrow_cast('a', '{layout}')");
    let time = |unit| format!("arrow_cast(timestamp '2025-03-04', 'Timestamp({unit})')");
    let midnight = "2025-03-04T00:00:00";
    let cases = [
        ("1", "2.5", ["1.0", "2.5"]),
        ("1", "2.5::decimal(4, 1)", ["1.0", "2.5"]),
        ("null::int", "'a'", ["", "a"]),
        (&text("Binary"), &text("Utf8View"), ["a", "a"]),
        ("date '2025-03-04'", &time("ms"), [midnight, midnight]),
        (&time("s"), &time("ns"), [midnight, midnight]),
        (
            "[1::int]",
            "arrow_cast([2.5], 'LargeList(Float64)')",
            ["[1.0]", "[2.5]"],
        ),
        (
            "[{a: 1}]",
            "[{b: 'x', a: 2}]",
            ["[{a: 1, b: }]", "[{a: 2, b: x}]"],
        ),
        (
            "map {'k': 1::int}",
            "map {'k': 2.5}",
            ["{k: 1.0}", "{k: 2.5}"],
        ),
    ];
    for (first, second, expected) in cases {
        let files = Files::of(&row_of(&format!("{first} x")).await, groups_of(1));
        let files = files.and(&row_of(&format!("{second} x")).await, groups_of(1));
        assert_eq!(shown(&files, "select x from t").await, expected);
    }
}

#[tokio::test]
async fn an_integer_that_a_float_would_round_is_refused() {
    let files = Files::of(&row_of("9007199254740993 x").await, groups_of(1));
    let files = files.and(&row_of("0.5 x").await, groups_of(1));
    let message = files.query(1, "select x from t").await.unwrap_err();
    assert!(
        message.to_string().contains("9007199254740993"),
        "{message}"
    );
}

#[tokio::test]
async fn a_part_without_rows_does_not_decide_a_type() {
    let files = Files::of(&row_of("[1] x").await.slice(0, 0), groups_of(1));
    let files = files.and(&row_of("'a' x").await, groups_of(1));
    assert_eq!(shown(&files, "select x from t").await, ["a"]);
}

/// Puts a checksum in the header of the only page of a file, which the `parquet` crate cannot.
fn add_checksum(files: &Files) {
    let whole = Bytes::from(fs::read(&files.paths[0]).unwrap());
    let footer = ParquetMetaDataReader::new()
        .parse_and_finish(&whole)
        .unwrap();
    let (group, chunk) = (footer.row_group(0), footer.row_group(0).column(0));
    let end = 4 + chunk.compressed_size() as usize;
    let data = &whole[end - 8 * group.num_rows() as usize..end];
    // The header starts with three numbers, each after a byte that names its field.
    let mut at = 4;
    for _ in 0..3 {
        at += 2 + whole[at + 1..].iter().position(|byte| *byte < 128).unwrap();
    }
    let checksum = crc32fast::hash(data) as i32;
    let zigzag = ((checksum << 1) ^ (checksum >> 31)) as u32;
    let digits = (0..5).map(|n| (zigzag >> (7 * n)) as u8 & 127 | if n < 4 { 128 } else { 0 });
    let mut bytes = whole[..at].to_vec();
    bytes.push(0x15);
    bytes.extend(digits);
    bytes.push(0x1c);
    bytes.extend(&whole[at + 1..end]);
    let chunk = chunk.clone().into_builder();
    let chunk = chunk
        .set_total_compressed_size(bytes.len() as i64 - 4)
        .build();
    let group = group.clone().into_builder();
    let group = group.set_column_metadata(vec![chunk.unwrap()]).build();
    let footer = footer
        .into_builder()
        .set_row_groups(vec![group.unwrap()])
        .build();
    ParquetMetaDataWriter::new(&mut bytes, &footer)
        .finish()
        .unwrap();
    fs::write(&files.paths[0], bytes).unwrap();
}

#[tokio::test]
async fn a_checksum_is_verified_in_small_and_huge_pages() {
    for rows in [100, 300_000] {
        let one_page = groups_of(rows)
            .set_compression(Compression::UNCOMPRESSED)
            .set_dictionary_enabled(false)
            .set_data_page_size_limit(usize::MAX)
            .set_data_page_row_count_limit(usize::MAX);
        let written = batch([("x", integers(0..rows as i64))]);
        let files = Files::of(&written, one_page);
        add_checksum(&files);
        assert!(files.query(1, "select x from t").await.unwrap() == written);

        let file = File::options().write(true).open(&files.paths[0]).unwrap();
        file.write_all_at(&[0xff], 500).unwrap();
        let message = files.query(1, "select x from t").await.unwrap_err();
        assert!(message.to_string().contains("checksum"), "{message}");
    }
}

#[tokio::test]
async fn a_file_that_is_overwritten_within_a_row_group_is_refused() {
    let files = Files::of(&batch([("x", integers(0..100_000))]), groups_of(100_000));
    let file = File::options().write(true).open(&files.paths[0]).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let table = files.context(1).unwrap().table("t").await.unwrap();
    let mut batches = table.execute_stream().await.unwrap();
    batches.next().await.unwrap().unwrap();
    file.write_all_at(b"PAR1", 0).unwrap();
    let error = loop {
        if let Err(error) = batches.next().await.expect("the scan fails") {
            break error;
        }
    };
    assert!(error.to_string().contains("it has changed"), "{error}");
}

#[tokio::test]
async fn a_column_nested_past_the_limit_is_refused() {
    let nested = |depth| {
        let (open, close) = ("optional group a { ".repeat(depth), "}".repeat(depth));
        let (files, writer) = start_file(&format!("{open} required int32 x; {close}"));
        writer.close().unwrap();
        files
    };
    assert!(nested(64).context(1).is_ok());
    let message = nested(65).context(1).err().unwrap().to_string();
    assert!(message.contains("limit of 64"), "{message}");
}
