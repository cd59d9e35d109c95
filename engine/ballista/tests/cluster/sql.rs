//! Statements mean the same on a cluster, or are refused.

use std::fs::{self, File};
use std::process::{Command, Output};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use datafusion::parquet::arrow::ArrowWriter;

use crate::cluster::Cluster;
use crate::{COMMAND, folder, single_process};

fn stdout(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn windows_and_sorts_mean_the_same_across_the_wire() {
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
    let mut writer =
        ArrowWriter::try_new(File::create(&table).unwrap(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();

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
    statements.extend([
        "select id from t order by x desc, id + k, id limit 70",
        "select a.id, b.id as other from t a join t b on a.v = b.id order by 1",
    ]);
    let found = stdout(
        Cluster::start(&[])
            .sql(&table, &statements.join(";"))
            .output()
            .unwrap(),
    );
    let lines = |text: &str| {
        text.lines()
            .filter(|line| !line.is_empty())
            .map(String::from)
            .collect::<Vec<_>>()
    };
    assert_eq!(lines(&found), lines(&single_process(&table, &statements)));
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
