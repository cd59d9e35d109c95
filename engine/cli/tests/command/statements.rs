//! Where statements come from, how they are split, and how large they may be.

use crate::sandbox::Sandbox;

const SCRIPT: &str = "-- it's a comment; still one
create view v as select 'é;' \"a;b\"; /* ; */ ;
select * from v;
select 2 n -- the end";
const RESULTS: &str = "\"a;b\"\n\"é;\"\nn\n2\n";

#[test]
fn a_script_comes_from_an_argument_a_file_or_standard_input() {
    let sandbox = Sandbox::with("q.sql", format!("\u{feff}{}", SCRIPT.replace('\n', "\r\n")));
    assert_eq!(sandbox.sql("--format csv", SCRIPT).ok(), RESULTS);
    assert_eq!(sandbox.run("sql --format csv -f q.sql").ok(), RESULTS);
    assert_eq!(
        sandbox
            .shell("\"$SPILLRING\" sql --format csv < q.sql")
            .ok(),
        RESULTS
    );
}

#[test]
fn a_statement_that_only_acts_prints_nothing() {
    let sql = "create table t (a int); insert into t values (4); set datafusion.execution.batch_size = 9; select * from t";
    assert_eq!(Sandbox::new().sql("--format csv", sql).ok(), "a\n4\n");
}

#[test]
fn a_script_stops_at_its_first_failure_and_names_the_line() {
    let ran = Sandbox::new().sql("--format csv", "select 1 a;\n\nselect nope;\nselect 3 c");
    assert_eq!(ran.stdout, "a\n1\n");
    ran.fails(1, &["line 3", "nope"]);
}

#[test]
fn a_column_may_be_spelled_as_its_file_spells_it() {
    let sandbox = Sandbox::with("t.csv", "Unit Price,ID\n3,4\n");
    let ran = sandbox.sql(
        "-t t.csv --format csv",
        "select \"Unit Price\" * t.\"ID\" + unit_price n from t",
    );
    assert_eq!(ran.ok(), "n\n15\n");

    sandbox.write("u.jsonl", "{\"UserId\":7,\"Count\":1}");
    let ran = sandbox.sql(
        "-t u.jsonl --format csv",
        "select UserId, count(count) n from u group by userid",
    );
    assert_eq!(ran.ok(), "UserId,n\n7,1\n");
}

#[test]
fn explain_shows_its_plan_line_by_line() {
    let plan = Sandbox::new()
        .sql(
            "",
            "explain select rank() over (order by value) from range(9)",
        )
        .ok();
    assert!(
        plan.contains("Spillring") && plan.lines().count() > 4 && !plan.contains("\\n"),
        "{plan}"
    );
}

fn nested(depth: usize) -> [String; 3] {
    [
        format!("select {}1{} n", "(".repeat(depth), ")".repeat(depth)),
        format!(
            "{}select 1 n{}",
            "select * from (".repeat(depth),
            ")".repeat(depth)
        ),
        format!(
            "select {}1{} n",
            "case when true then ".repeat(depth),
            " end".repeat(depth)
        ),
    ]
}

#[test]
fn sql_runs_up_to_its_stated_limits() {
    let list = format!("select 1 n where 1 in ({}1)", "-2 + 0, ".repeat(1_500));
    let chain = format!("select 1{} n", " * 1".repeat(1_000));
    for sql in nested(100).into_iter().chain([list, chain]) {
        assert_eq!(Sandbox::new().sql("--format csv", &sql).ok(), "n\n1\n");
    }
}

#[test]
fn sql_past_its_limits_is_refused() {
    let sandbox = Sandbox::new();
    for sql in nested(101) {
        sandbox.sql("", &sql).fails(1, &["limit of 100 levels"]);
    }
    for link in [" + 1", " or true", "::int", " union all select 1"] {
        sandbox
            .sql("", &format!("select 1{}", link.repeat(5_000)))
            .fails(1, &["limit of 1000 chained"]);
    }
}
