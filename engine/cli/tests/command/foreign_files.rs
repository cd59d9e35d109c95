//! Parquet and Arrow files that pass between the command and other programs.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, DictionaryArray, FixedSizeBinaryArray, Float64Array, Int8Array, Int32Array,
    Int64Array, RecordBatch, StringArray, StructArray, UnionArray,
};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, UnionFields};
use parquet::basic::{ConvertedType, LogicalType};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::schema::types::ColumnDescPtr;

use crate::arrow_input::file_bytes;
use crate::sandbox::Sandbox;

fn arrow_file<const N: usize>(columns: [(&str, ArrayRef); N]) -> Vec<u8> {
    file_bytes(&RecordBatch::try_from_iter(columns).unwrap(), None)
}

fn parquet_columns(sandbox: &Sandbox, name: &str) -> Vec<ColumnDescPtr> {
    let file = File::open(sandbox.path(name)).unwrap();
    let footer = ParquetMetaDataReader::new()
        .parse_and_finish(&file)
        .unwrap();
    footer.file_metadata().schema_descr().columns().to_vec()
}

#[test]
fn times_and_intervals_reach_parquet_in_its_own_types() {
    let sandbox = Sandbox::new();
    let sql = "select from_unixtime(86401) a, [from_unixtime(1)] b,
        arrow_cast(time '01:02:03', 'Time32(Second)') c, arrow_cast(date '2025-03-04', 'Date64') d,
        interval '14 months 3 days 1.5 seconds' e";
    sandbox.sql("-o t.parquet", sql).ok();
    let columns = parquet_columns(&sandbox, "t.parquet");
    let types: Vec<_> = columns.iter().map(|c| c.converted_type()).collect();
    use ConvertedType::{DATE, INTERVAL, TIME_MILLIS, TIMESTAMP_MILLIS};
    let expected = [
        TIMESTAMP_MILLIS,
        TIMESTAMP_MILLIS,
        TIME_MILLIS,
        DATE,
        INTERVAL,
    ];
    assert_eq!(types, expected);
    let read = sandbox.sql(
        "-t t.parquet --format csv",
        "select a, c, d, a + e f from t",
    );
    assert_eq!(
        read.ok(),
        "a,c,d,f\n1970-01-02T00:00:01,01:02:03,2025-03-04,1971-03-05T00:00:02.500\n"
    );
}

#[test]
fn a_uuid_stays_one_in_parquet_and_has_its_dashes_in_text() {
    let marker = HashMap::from([("ARROW:extension:name".into(), "arrow.uuid".into())]);
    let field = Field::new("u", DataType::FixedSizeBinary(16), true).with_metadata(marker);
    let bytes = FixedSizeBinaryArray::try_from_iter([Vec::from_iter(0..16_u8)].iter()).unwrap();
    let batch = RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![Arc::new(bytes)]);
    let sandbox = Sandbox::with("t.arrow", file_bytes(&batch.unwrap(), None));
    sandbox
        .sql("-t t.arrow -o u.parquet", "select * from t")
        .ok();
    let columns = parquet_columns(&sandbox, "u.parquet");
    assert_eq!(columns[0].logical_type_ref(), Some(&LogicalType::Uuid));
    for format in ["csv", "jsonl", "table"] {
        let text = sandbox.sql(
            &format!("-t u.parquet --format {format}"),
            "select u from u",
        );
        assert!(text.ok().contains("00010203-0405-0607-0809-0a0b0c0d0e0f"));
    }
}

#[test]
fn a_repeated_name_gets_a_number_in_every_file() {
    let sandbox = Sandbox::new();
    let sql = "select * from (select 1 v, 2 v_1) a cross join (select 3 v) b";
    for name in ["t.parquet", "t.arrow", "t.jsonl", "t.csv"] {
        sandbox.sql(&format!("-o {name}"), sql).ok();
        let read = sandbox.sql(&format!("-t {name} --format csv"), "select * from t");
        assert_eq!(read.ok(), "v,v_1,v_2\n1,2,3\n", "{name}");
    }
}

#[test]
fn a_union_is_refused_for_parquet_by_its_name() {
    let fields = UnionFields::try_new([0], [Field::new("n", DataType::Int64, true)]).unwrap();
    let children: Vec<ArrayRef> = vec![Arc::new(Int64Array::from(vec![1]))];
    let union = UnionArray::try_new(fields, vec![0].into(), None, children).unwrap();
    let sandbox = Sandbox::with("t.arrow", arrow_file([("either", Arc::new(union))]));
    let ran = sandbox.sql("-t t.arrow -o t.parquet", "select * from t");
    ran.fails(1, &["\"either\"", "union"]);
}

#[test]
fn a_plain_scan_keeps_the_order_of_its_files() {
    let sandbox = Sandbox::new();
    for (name, range) in [("a", "0, 150000"), ("b", "150000, 300000")] {
        let target = format!("'t/{name}.parquet' options (max_row_group_size 10000)");
        let sql = format!("copy (select value i, -value j from range({range})) to {target}");
        sandbox.sql("", &sql).ok();
    }
    let query = "select i, j * 2 k from t where i % 7 > 0";
    let flags = "--threads 4 -t t=t";
    sandbox.sql(&format!("{flags} -o x.parquet"), query).ok();
    sandbox
        .sql(flags, &format!("copy ({query}) to 'y.parquet'"))
        .ok();
    for name in ["x.parquet", "y.parquet"] {
        let rows = sandbox.parquet(name);
        let ids = rows.column(0).as_primitive::<Int64Type>().values();
        assert!(ids.iter().copied().eq((0..300_000).filter(|i| i % 7 > 0)));
    }
}

#[test]
fn arrow_files_of_different_types_make_one_table() {
    let tags = |prefix: &str| -> ArrayRef {
        let values = StringArray::from_iter_values((0..100).map(|n| format!("{prefix}{n}")));
        let keys = Int8Array::from_iter_values(0..100);
        Arc::new(DictionaryArray::new(keys, Arc::new(values)))
    };
    let ones = || Arc::new(Int32Array::from(vec![1; 100])) as ArrayRef;
    let halves = Arc::new(Float64Array::from(vec![0.5; 100]));
    let sandbox = Sandbox::with("t/a.arrow", arrow_file([("k", tags("a")), ("x", ones())]));
    let later = arrow_file([("x", halves), ("k", tags("b")), ("new", ones())]);
    sandbox.write("t/b.arrow", later);
    let sql = "select count(*) g, sum(x) x, sum(n) n
               from (select k, sum(x) x, count(new) n from t group by k)";
    let ran = sandbox.sql("--threads 1 -t t=t --format csv", sql);
    assert_eq!(ran.ok(), "g,x,n\n200,150.0,100\n");
}

#[test]
fn an_arrow_column_of_an_unknown_type_fails_only_the_queries_that_use_it() {
    let with =
        |odd: ArrayRef| arrow_file([("odd", odd), ("id", Arc::new(Int64Array::from(vec![7])))]);
    let narrow = with(Arc::new(Int8Array::from(vec![5])));
    let wide = with(Arc::new(Int32Array::from(vec![5])));
    // The two files differ in the width that they state for the type.
    let widen = |pair: (u8, u8)| if pair == (8, 32) { 128 } else { pair.1 };
    let bytes: Vec<u8> = narrow.into_iter().zip(wide).map(widen).collect();
    let sandbox = Sandbox::with("t.arrow", bytes);
    let select = |what| sandbox.sql("-t t.arrow --format csv", &format!("select {what} from t"));
    assert_eq!(select("id").ok(), "id\n7\n");
    select("*").fails(1, &["\"odd\"", "128 bits"]);
}

#[test]
fn an_arrow_column_nested_past_the_limit_is_refused() {
    let mut column: ArrayRef = Arc::new(Int64Array::from(vec![1]));
    for _ in 0..70 {
        column = Arc::new(StructArray::try_from(vec![("a", column)]).unwrap());
    }
    let sandbox = Sandbox::with("t.arrow", arrow_file([("a", column)]));
    sandbox
        .sql("-t t.arrow", "select 1 from t")
        .fails(1, &["limit of 60"]);
}

#[test]
fn csv_on_a_terminal_shows_control_characters_as_escapes() {
    let sandbox = Sandbox::with("q.sql", "select 'a' || chr(27) || '[2J' s");
    let shown = sandbox.shell("script -qec '\"$SPILLRING\" sql --format csv -f q.sql' /dev/null");
    assert!(shown.stdout.contains("a\\u{1b}[2J"), "{shown:?}");
    let piped = sandbox.run("sql --format csv -f q.sql");
    assert_eq!(piped.ok(), "s\na\u{1b}[2J\n");
}
