//! Statements mean the same on a cluster, or are refused.

use std::fs::{self, File};
use std::process::{Command, Output};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;

use crate::cluster::Cluster;
use crate::{COMMAND, folder, single_process};

/// Makes several tasks of even a small file.
const SPLIT_FILES: &str = "set datafusion.optimizer.repartition_file_min_size = 1";

fn stdout(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Asserts that a cluster and one process give the same rows for a small table `t`.
fn agree(settings: &str, statements: &[&str]) {
    let mut rng = fastrand::Rng::with_seed(3);
    let floats = [0.0, -0.0, f64::NAN, -f64::NAN, 1.5, -2.0];
    let columns: [(&str, ArrayRef); 4] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..300))),
        (
            "k",
            Arc::new(Int64Array::from_iter_values(
                (0..300).map(|_| rng.i64(0..7)),
            )),
        ),
        (
            "v",
            Arc::new(Int64Array::from_iter(
                (0..300).map(|_| rng.bool().then(|| rng.i64(0..50))),
            )),
        ),
        (
            "x",
            Arc::new(Float64Array::from_iter_values(
                (0..300).map(|_| floats[rng.usize(..6)]),
            )),
        ),
    ];
    let (batch, folder) = (RecordBatch::try_from_iter(columns).unwrap(), folder());
    let table = folder.path().join("t.parquet");
    let groups = WriterProperties::builder().set_max_row_group_row_count(Some(50));
    let file = File::create(&table).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(groups.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();

    let script = format!("{SPLIT_FILES}; {settings} {}", statements.join(";"));
    let found = stdout(Cluster::start(&[]).sql(&table, &script).output().unwrap());
    let lines = |text: &str| {
        let filled = text.lines().filter(|line| !line.is_empty());
        filled.map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(lines(&found), lines(&single_process(&table, statements)));
}

#[test]
fn windows_and_sorts_mean_the_same_across_the_wire() {
    let calls = [
        "sum(v) filter (where id % 3 = 0) over (partition by k order by id rows 4 preceding)",
        "sum(v) over (partition by k order by id / 9 groups 2 preceding exclude ties)",
        "min_by(id, v) over (order by id range between k preceding and 1 + 1 following)",
        "first_value(id order by v desc, id) over (partition by k) + lag(id, k) over (order by id)",
        "lag(v, 2) ignore nulls over (partition by k order by id)",
        "first_value(v) ignore nulls over (partition by id % 5 order by id desc rows between 1 following and 9 following)",
        "min(v) over (order by id rows between current row and unbounded following) + lead(v) over (order by id desc)",
        "count(distinct v) over (partition by k order by id rows 20 preceding)",
        "count(*) over (partition by x, k) + 1000 * rank() over (order by x)",
        "count(*) over (order by v range between 1.5 preceding and 99999999999999999999 following)",
        "sum(v) over ()",
    ];
    let windows = calls.map(|call| format!("select id, {call} as a from t order by id"));
    let mut statements: Vec<_> = windows.iter().map(String::as_str).collect();
    statements.push("select id from t order by x desc, id + k, id limit 70");
    agree("", &statements);
}

#[test]
fn aggregates_mean_the_same_across_the_wire() {
    let merged = "count(*) a, count(v) filter (where k > 2) b, sum(v) c, avg(v) d, max(x) e,
        avg(k::decimal(9, 2)) f, sum(k::decimal(9, 2)) g, bool_or(v > 48) h";
    let whole = "median(v) a, count(distinct v) b, max_by(k, id) c, sum(v) d";
    let statements = [
        format!("select {merged} from t"),
        format!("select {merged} from t where id < 0"),
        format!("select k, {merged} from t group by k order by k"),
        format!("select k, {whole} from t group by k order by k"),
        format!("select {whole} from t"),
        "select count(*) n from t group by x order by n".into(),
        "select k, v % 2 p, grouping(k) g, count(*) from t group by cube (k, v % 2) order by 1, 2, 3, 4".into(),
        "select sum((150 - id) * 60000000000000000) s from t where id > 0".into(),
    ];
    agree("", &statements.each_ref().map(String::as_str));
}

#[test]
fn joins_mean_the_same_whether_an_input_is_shuffled_or_broadcast() {
    let totals = "select count(*), sum(a.id), sum(b.id) from t a";
    let statements = [
        format!("{totals} join t b on a.v = b.id + 3"),
        format!("{totals} right join t b on a.x = b.x and a.v = b.k"),
        format!("{totals} full join (values (1), (99)) b(id) on a.v = b.id"),
        format!("{totals} left join t b on b.id between a.v and a.k"),
        format!("{totals} full join t b on a.v > b.id + 40"),
        format!("{totals} asof join t b match_condition (a.id > b.id) on a.k = b.k"),
        "select count(*) from t where id not in (select v from t)".into(),
        "select count(*) from t where k = 0 or id in (select v from t)".into(),
        "select count(*) from (select v from t except all select k from t)".into(),
    ];
    for bytes in [0, 1 << 20] {
        let setting = format!("set ballista.optimizer.broadcast_join_threshold_bytes = {bytes};");
        agree(&setting, &statements.each_ref().map(String::as_str));
    }
}

#[test]
fn a_local_cluster_reads_a_spreadsheet_and_leaves_nothing() {
    let (folder, spill) = (folder(), folder());
    fs::write(folder.path().join("sales.csv"), "day;price\n1;2,5\n2;1,5\n").unwrap();
    let mut command = Command::new(COMMAND);
    command.current_dir(&folder).args([
        "local",
        "--executors",
        "2",
        "-m",
        "64MiB",
        "-t",
        "sales.csv",
    ]);
    command
        .arg("--spill-dir")
        .arg(spill.path())
        .args(["--format", "csv"]);
    command.arg("select day, sum(price) over (order by day) as total from sales order by day");
    assert_eq!(
        stdout(command.output().unwrap()),
        "day,total\n1,2.5\n2,4.0\n"
    );
    assert_eq!(fs::read_dir(spill.path()).unwrap().count(), 0);
}

#[test]
fn too_many_slots_for_the_memory_are_refused_with_the_size() {
    let sql = "select rank() over (order by a) from (values (1), (2)) t(a)";
    let flags = [
        "local",
        "--executors",
        "1",
        "--slots",
        "8",
        "-m",
        "16MiB",
        sql,
    ];
    let output = Command::new(COMMAND).args(flags).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(message.contains("need 32 MiB"), "{message}");
}

#[tokio::test]
async fn a_window_that_cannot_be_carried_is_refused_before_it_is_sent() {
    let context =
        spillring_ballista::connect("http://127.0.0.1:9", spillring_ballista::session_config())
            .unwrap();
    let sql = "select sum(a) over (order by a) from (values (1), (2)) t(a)";
    let (mut state, plan) = context.sql(sql).await.unwrap().into_parts();
    datafusion::execution::FunctionRegistry::deregister_udaf(&mut state, "sum").unwrap();
    let error = state.create_physical_plan(&plan).await.unwrap_err();
    assert!(
        error.to_string().contains("cannot run on a cluster"),
        "{error}"
    );
}
