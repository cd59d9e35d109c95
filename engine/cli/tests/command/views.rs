//! Materialized views in a script, and files that change between its statements.

use crate::sandbox::Sandbox;

const SALES: &str = "shop,item,price\n1,10,5\n1,20,\n2,10,7\n";

#[test]
fn a_view_answers_a_rollup_and_is_listed() {
    let script = "create materialized view v as select shop, item, sum(price) from t group by 1, 2;
        select avg(price) as a from t where shop = 1;
        refresh materialized view v;
        show materialized views;
        drop materialized view v";
    let sandbox = Sandbox::with("t.csv", SALES);
    let output = sandbox.sql("-t t.csv --format jsonl", script).ok();
    let rows: Vec<serde_json::Value> = output.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(rows[0]["a"], 5.0);
    assert_eq!(
        (&rows[1]["state"], &rows[1]["hits"]),
        (&"memory".into(), &1.into())
    );
}

#[test]
fn a_view_follows_files_that_are_added_and_changed() {
    let script = "create materialized view v as select sum(price) as s from t;
        copy (select 3 as shop, 10 as item, 100 as price) to 'b.csv';
        select * from v;
        refresh materialized view v;
        copy (select 3 as shop, 10 as item, 200 as price) to 'b.csv';
        select * from v";
    let ran = Sandbox::with("a.csv", SALES).sql("-t t=*.csv --format csv", script);
    assert_eq!(ran.ok(), "s\n112\ns\n212\n");
}

#[test]
fn the_automatic_mode_is_a_setting() {
    let script = "set spillring.automatic_views = true; set spillring.automatic_view_millis = 0;
        select sum(price) from t; select sum(price) from t; explain select sum(price) from t";
    let output = Sandbox::with("t.csv", SALES).sql("-t t.csv", script).ok();
    assert!(output.contains("SpillringViewExec"), "{output}");
}

#[test]
fn a_view_that_cannot_be_kept_is_a_failed_query() {
    let ran = Sandbox::new().sql("", "create materialized view v as select now()");
    ran.fails(1, &["now()", "CREATE VIEW"]);
}
