//! Creating, listing, refreshing and dropping views.

use datafusion::prelude::SessionContext;
use spillring_datafusion::{ViewOptions, ViewState, Views};

use super::{Fixture, TOTALS};

#[tokio::test]
async fn a_view_is_listed_with_its_size_and_hits_until_it_is_dropped() {
    let db = Fixture::new().await;
    db.views
        .create("totals", TOTALS, ViewOptions::default())
        .await
        .unwrap();
    db.run("select * from totals").await;
    db.run("REFRESH MATERIALIZED VIEW Totals;").await;
    db.run("select * from public.totals").await;
    let info = db.info("totals").await;
    assert_eq!(
        (info.state, info.rows, info.hits),
        (ViewState::InMemory, 20, 2)
    );
    let listing = db.run("show materialized views").await;
    let start = format!("totals|memory|{}|20|2|", info.size_bytes);
    assert!(
        listing[0].starts_with(&start) && listing[0].ends_with(TOTALS),
        "{listing:?}"
    );

    for drop in ["drop materialized view totals", "drop view totals"] {
        db.run(&format!(
            "create materialized view if not exists totals as {TOTALS}"
        ))
        .await;
        db.run(drop).await;
        assert!(db.run("show materialized views").await.is_empty());
        assert_eq!(db.runtime.stats().memory.blocks, 0);
    }
    db.run("drop materialized view if exists totals").await;
}

#[tokio::test]
async fn the_query_is_taken_as_it_is_written() {
    let db = Fixture::new().await;
    db.run("/* é */ create materialized view \"Vü\"\r\n with (expected_reads = 9, PAGEABLE = false)\n  /* ö */ as(select 'a;' as s);").await;
    assert_eq!(db.info("Vü").await.query.unwrap(), "(select 'a;' as s)");
    assert_eq!(
        db.run("select s, 'materialized' from \"Vü\"").await,
        ["a;|materialized"]
    );
}

#[tokio::test]
async fn views_feed_other_views_and_writes() {
    let db = Fixture::new().await;
    db.view(TOTALS).await;
    db.run("create materialized view w as select max(n) as most from v")
        .await;
    db.run("create table copy as select * from w").await;
    db.run("insert into copy select count(*) from staff").await;
    assert_eq!(db.run("select * from copy order by 1").await, ["57", "500"]);
    assert_eq!([db.info("v").await.hits, db.info("w").await.hits], [1, 1]);

    let circle = db
        .error("create or replace materialized view v as select * from w")
        .await;
    assert!(circle.contains("defined by itself"), "{circle}");
    db.answered(&["select * from v"]).await;
}

#[tokio::test]
async fn a_wrong_statement_names_its_cause_and_changes_nothing() {
    let db = Fixture::new().await;
    db.view(TOTALS).await;
    for (sql, cause) in [
        ("create materialized view v as select 1", "named v already"),
        (
            "create or replace materialized view staff as select 1",
            "named staff already",
        ),
        (
            "create or replace materialized view v as select 1 / (id - 9) from staff",
            "by zero",
        ),
        (
            "create or replace materialized view if not exists v as select 1",
            "exclude",
        ),
        (
            "create materialized view w as select nope from staff",
            "nope",
        ),
        (
            "create materialized view w as select a.id, b.id from staff a, staff b",
            "two columns named id",
        ),
        (
            "create materialized view w as delete from staff",
            "defined by a query",
        ),
        (
            "create materialized view w as select * into x from staff",
            "may not write",
        ),
        ("create materialized view w as", "no SQL"),
        ("create materialized view w select 1", "AS"),
        (
            "create materialized view w with (size = 1) as select 1",
            "`size = 1` is not an option",
        ),
        (
            "create materialized view w with (expected_reads = 1.5) as select 1",
            "not an option",
        ),
        (
            "create materialized view w with (discardable = false, pageable = false) as select 1",
            "neither",
        ),
        (
            "drop materialized view staff",
            "no materialized view named staff",
        ),
        ("drop materialized view v, w", "end of the statement"),
        (
            "refresh materialized view w",
            "no materialized view named w",
        ),
    ] {
        let error = db.error(sql).await;
        assert!(error.contains(cause), "{sql}: {error}");
    }
    assert_eq!(db.views.list().await.len(), 1);
    db.answered(&["select * from v"]).await;
    let error = Views::of(&SessionContext::new()).unwrap_err();
    assert!(error.to_string().contains("install"));
}
