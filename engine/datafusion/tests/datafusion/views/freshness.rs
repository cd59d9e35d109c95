//! No change to a source or a setting leaves a stale answer.

use std::fs::{self, File};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::catalog::empty::EmptyTable;
use datafusion::prelude::SessionContext;
use spillring_datafusion::{ParquetTable, ViewState};

use super::{Fixture, TOTALS, context, rows, staff};

const BY_DEPT: &str = "select dept, count(*), sum(pay) from staff group by dept";

/// The tables answer after a change, then the view is computed again, and then it answers.
async fn recovers(db: &Fixture) {
    assert_eq!(db.info("v").await.state, ViewState::Stale);
    db.unanswered(&[BY_DEPT, BY_DEPT]).await;
    db.answered(&[BY_DEPT]).await;
}

#[tokio::test]
async fn writes_to_a_table_in_memory_invalidate() {
    let db = Fixture::new().await;
    db.view(TOTALS).await;
    for change in [
        &format!("insert into staff {}", staff(500, 3)),
        "update staff set pay = pay + 1 where id = 1",
        "delete from staff where dept = 2",
    ] {
        db.run(change).await;
        recovers(&db).await;
    }
}

#[tokio::test]
async fn a_view_follows_a_replaced_table() {
    let db = Fixture::new().await;
    db.view(TOTALS).await;
    db.table("staff", &staff(7, 100)).await;
    assert_eq!(db.run("select sum(n) from v").await, ["100"]);
    db.table("staff", &staff(9, 50)).await;
    db.unanswered(&[BY_DEPT, BY_DEPT]).await;
    db.answered(&[BY_DEPT]).await;

    db.table("staff", "select 'x' as dept, 1 as region, 2.5 as pay")
        .await;
    assert!(
        db.error("select * from v")
            .await
            .contains("REFRESH MATERIALIZED VIEW v")
    );
    db.run("refresh materialized view v").await;
    assert_eq!(db.run("select * from v").await, ["x|1|1|2.5"]);

    let table = Arc::downgrade(&db.ctx.deregister_table("staff").unwrap().unwrap());
    for name in ["staff", "v"] {
        db.plain.deregister_table(name).unwrap();
    }
    assert_eq!(
        table.strong_count(),
        0,
        "a view does not keep its tables alive"
    );
    assert!(db.error("select * from v").await.contains("staff"));
}

#[tokio::test]
async fn changed_added_and_removed_files_invalidate() {
    let db = Fixture::new().await;
    let folder = db.folder.path().join("numbers");
    fs::create_dir(&folder).unwrap();
    let [a, b] = ["a.csv", "b.csv"].map(|name| folder.join(name));
    fs::write(&a, "x\n1\n").unwrap();
    db.run(&format!(
        "create external table t stored as csv location '{}/'",
        folder.display()
    ))
    .await;
    db.run("create materialized view v as select sum(x) from t")
        .await;

    let expect = async |sum: &str| {
        assert_eq!(db.run("select * from v").await, [sum]);
        db.run("refresh materialized view v").await;
        let hits = db.hits().await;
        assert_eq!(db.run("select sum(x) from t").await, [sum]);
        assert_eq!(db.hits().await, hits + 1);
    };
    fs::write(&b, "x\n20\n").unwrap();
    expect("21").await;
    let modified = b.metadata().unwrap().modified().unwrap();
    fs::write(&b, "x\n30\n").unwrap();
    File::options()
        .write(true)
        .open(&b)
        .unwrap()
        .set_modified(modified)
        .unwrap();
    expect("31").await;
    fs::remove_file(&a).unwrap();
    expect("30").await;
    db.run("insert into t values (400)").await;
    expect("430").await;
}

#[tokio::test]
async fn a_rewritten_parquet_file_is_not_answered_for() {
    let db = Fixture::new().await;
    let file = db.write("staff.parquet", &staff(0, 99)).await;
    let open = || Arc::new(ParquetTable::open(vec![file.clone()]).unwrap());
    db.register("staff", open());
    db.view(TOTALS).await;
    db.answered(&[BY_DEPT]).await;

    db.write("staff.parquet", &staff(0, 200)).await;
    assert!(db.error(BY_DEPT).await.contains("staff.parquet"));
    db.register("staff", open());
    assert_eq!(db.run("select sum(n) from v").await, ["200"]);
}

#[tokio::test]
async fn a_table_of_an_unknown_kind_needs_to_be_watched() {
    let db = Fixture::new().await;
    let schema = db.ctx.table_provider("staff").await.unwrap().schema();
    let table: Arc<dyn TableProvider> = Arc::new(EmptyTable::new(schema));
    db.register("staff", table.clone());
    let refusal = db
        .error(&format!("create materialized view v as {TOTALS}"))
        .await;
    assert!(
        refusal.contains("changes to staff cannot be seen"),
        "{refusal}"
    );

    let file = db.folder.path().join("log");
    fs::write(&file, "1").unwrap();
    db.views.watch(&table, vec![file.clone()]);
    db.view(TOTALS).await;
    db.answered(&[BY_DEPT]).await;
    fs::write(&file, "2").unwrap();
    recovers(&db).await;
}

#[tokio::test]
async fn functions_that_change_are_never_kept() {
    let db = Fixture::new().await;
    db.run("create view lucky as select id from staff where random() < 0.5")
        .await;
    for (query, function) in [
        ("select id, now() from staff", "now()"),
        (
            "select count(*) from staff where day < current_date",
            "current_date()",
        ),
        ("select count(*) from lucky", "random()"),
        (
            "select id from staff where id in (select id from lucky)",
            "random()",
        ),
    ] {
        let refusal = db
            .error(&format!("create materialized view v as {query}"))
            .await;
        assert!(refusal.contains(function), "{refusal}");
    }
}

#[tokio::test]
async fn plans_made_earlier_see_the_data_as_it_is_when_they_run() {
    let db = Fixture::new().await;
    db.view(TOTALS).await;
    let count = db.ctx.sql("select count(*) from staff").await.unwrap();
    let optimised = count.into_optimized_plan().unwrap();
    db.run("prepare of_dept(int) as select sum(n) from v where dept = $1")
        .await;
    assert_eq!(db.run("execute of_dept(1)").await, ["100"]);
    assert_eq!(db.hits().await, 1);

    db.run(&format!("insert into staff {}", staff(501, 1)))
        .await;
    assert_eq!(db.run("execute of_dept(1)").await, ["101"]);
    let frame = db.ctx.execute_logical_plan(optimised).await.unwrap();
    let nested = frame.limit(0, Some(1)).unwrap().collect().await.unwrap();
    assert_eq!(super::text(&nested), ["501"]);
}

#[tokio::test]
async fn contexts_share_a_view_only_with_the_same_tables_and_settings() {
    let db = Fixture::new().await;
    db.view(TOTALS).await;
    let sibling = SessionContext::new_with_state(db.ctx.state());
    rows(&sibling, BY_DEPT).await.unwrap();
    assert_eq!(db.hits().await, 1);

    let stranger = context(&db.runtime);
    rows(&stranger, &format!("create table staff as {}", staff(0, 7)))
        .await
        .unwrap();
    assert_eq!(
        rows(&stranger, "select count(*) from staff").await.unwrap(),
        ["7"]
    );
    rows(&sibling, "set datafusion.execution.time_zone = '+05:00'")
        .await
        .unwrap();
    rows(&sibling, BY_DEPT).await.unwrap();
    assert_eq!(db.hits().await, 1);
}
