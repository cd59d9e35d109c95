//! Arrow files and streams, compared with what Arrow's own reader makes of them.

use std::fs::File;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::ipc::CompressionType;
use datafusion::arrow::ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::sandbox::Sandbox;

/// One batch with a column of each layout, and NULLs at every level.
fn batch(rows: usize) -> RecordBatch {
    let sql = format!(
        "select value id, arrow_cast(s, 'Utf8View') v, nullif(value % 3, 0) = 1 b, s,
                arrow_cast(s, 'LargeUtf8') wide, null nothing, cast(value as decimal(30, 2)) d,
                case when value % 11 > 0 then array_repeat(value % 2 = 0, value % 5) end l,
                case when value % 13 > 0 then named_struct('x', value, 'y', [s]) end p,
                arrow_cast([value, -value], 'FixedSizeList(2, Int64)') pair,
                arrow_cast(cast(value % 4 as varchar), 'Dictionary(Int8, Utf8)') tag
         from (select value, arrow_cast(case when value % 7 > 0 then repeat('é', value % 90) end, 'Utf8') s
               from range({rows}))"
    );
    let config = SessionConfig::new()
        .with_target_partitions(1)
        .with_batch_size(rows);
    let executor = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let batches = executor
        .block_on(async {
            SessionContext::new_with_config(config)
                .sql(&sql)
                .await?
                .collect()
                .await
        })
        .unwrap();
    concat_batches(&batches[0].schema(), &batches).unwrap()
}

pub fn file_bytes(batch: &RecordBatch, codec: Option<CompressionType>) -> Vec<u8> {
    let options = IpcWriteOptions::default()
        .try_with_compression(codec)
        .unwrap();
    let mut writer =
        FileWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn json_lines(batch: &RecordBatch) -> String {
    use datafusion::arrow::json::writer::{LineDelimited, WriterBuilder};
    let mut writer = WriterBuilder::new()
        .with_explicit_nulls(true)
        .build::<_, LineDelimited>(Vec::new());
    writer.write(batch).unwrap();
    String::from_utf8(writer.into_inner()).unwrap()
}

#[test]
fn a_large_batch_is_read_in_pieces_with_every_layout_and_codec() {
    let batch = batch(9_001);
    let without_views = json_lines(&batch.project(&[0, 2, 3, 4, 5, 6, 7, 8, 9, 10]).unwrap());
    for codec in [
        None,
        Some(CompressionType::LZ4_FRAME),
        Some(CompressionType::ZSTD),
    ] {
        let sandbox = Sandbox::with("t.arrow", file_bytes(&batch, codec));
        let rows = sandbox
            .sql("-t t.arrow --format jsonl", "select * except (v) from t")
            .ok();
        assert!(rows == without_views, "the rows differ with {codec:?}");
    }
}

#[test]
fn a_stream_is_read_with_any_choice_of_columns() {
    let (batch, sandbox) = (batch(100), Sandbox::new());
    let mut writer =
        StreamWriter::try_new(File::create(sandbox.path("t")).unwrap(), &batch.schema()).unwrap();
    for part in [batch.slice(0, 33), batch.slice(33, 0), batch.slice(33, 67)] {
        writer.write(&part).unwrap();
    }
    writer.finish().unwrap();
    let select = |what| {
        sandbox
            .sql("-t t --format jsonl", &format!("select {what} from t"))
            .ok()
    };
    assert_eq!(select("*"), json_lines(&batch));
    assert_eq!(
        select("tag, id"),
        json_lines(&batch.project(&[10, 0]).unwrap())
    );
    assert_eq!(select("count(*) n"), "{\"n\":100}\n");
}

#[test]
fn damage_anywhere_is_an_error_that_names_the_file_or_changes_only_values() {
    let whole = file_bytes(&batch(20).project(&[0, 3, 7, 8, 10]).unwrap(), None);
    let read = |bytes: &[u8]| {
        Sandbox::with("bad.arrow", bytes).sql("-t t=bad.arrow --format none", "select * from t")
    };
    read(&whole[..whole.len() / 2]).fails(1, &["bad.arrow", "cut short"]);

    let seed = 7;
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    for _ in 0..30 {
        let mut bytes = whole.clone();
        for _ in 0..4 {
            bytes[rng.usize(8..whole.len())] = rng.u8(..);
        }
        match read(&bytes) {
            ran if ran.status == Some(0) => assert_eq!(ran.ok(), ""),
            ran => ran.fails(1, &["bad.arrow"]),
        }
    }
}
