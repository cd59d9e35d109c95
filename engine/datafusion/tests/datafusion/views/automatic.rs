//! The automatic mode, and its suggestions.

use super::{Fixture, TOTALS, staff};

async fn automatic() -> Fixture {
    let db = Fixture::new().await;
    db.run("set spillring.automatic_views = true").await;
    db.run("set spillring.automatic_view_millis = 0").await;
    db
}

#[tokio::test]
async fn it_is_off_by_default() {
    let db = Fixture::new().await;
    db.unanswered(&[TOTALS; 4]).await;
    assert!(db.views.list().await.is_empty() && db.views.suggest().await.is_empty());
}

#[tokio::test]
async fn an_aggregate_is_kept_when_it_recurs_and_until_its_table_changes() {
    let db = automatic().await;
    db.unanswered(&[TOTALS]).await;
    assert!(db.views.list().await.is_empty());
    db.unanswered(&[TOTALS]).await;
    db.answered(&[TOTALS, "select region, avg(pay) from staff group by region"])
        .await;
    db.run(&format!("insert into staff {}", staff(500, 1)))
        .await;
    db.unanswered(&[TOTALS, TOTALS]).await;
    db.answered(&[TOTALS]).await;

    db.table("staff", &staff(3, 30)).await;
    assert!(db.views.list().await.is_empty());
    assert_eq!(db.runtime.stats().memory.blocks, 0);
}

#[tokio::test]
async fn a_window_is_kept_whatever_is_done_with_it() {
    let db = automatic().await;
    let top = |n| {
        format!(
            "select id from (select id, rank() over (order by pay) as r from staff) where r < {n}"
        )
    };
    db.unanswered(&[&top(5), &top(9)]).await;
    db.answered(&[&top(50)]).await;
}

#[tokio::test]
async fn what_is_cheap_or_changes_is_not_kept() {
    let db = automatic().await;
    db.unanswered(&["select count(*) from staff where day < now()"; 4])
        .await;
    db.unanswered(&["select count(*) from staff where random() < 2"; 4])
        .await;
    db.unanswered(&["select sum(value) from range(9)"; 4]).await;
    db.run("set spillring.automatic_view_millis = 3600000")
        .await;
    db.unanswered(&[TOTALS; 4]).await;
}

#[tokio::test]
async fn a_subplan_that_fails_on_its_own_does_not_fail_its_query() {
    let db = automatic().await;
    let sql =
        "select * from (select dept, sum(100 / dept) from staff group by dept) where dept > 0";
    db.unanswered(&[sql; 4]).await;
}

#[tokio::test]
async fn suggested_views_answer_the_queries_that_were_seen() {
    let db = Fixture::new().await;
    db.views.set_automatic(true);
    db.run("set spillring.automatic_view_millis = 3600000")
        .await;
    let ranks = "select id, rank() over (partition by dept order by pay) from staff";
    let seen = [
        "select dept, avg(pay) from staff where region = 'north' and id > 3 group by dept",
        "select dept, count(*) from staff where region = 'west' and id > 3 group by dept",
        "select max(bonus), sum(pay) from staff where id > 3",
        ranks,
        ranks,
    ];
    db.unanswered(&seen).await;
    db.run("select min(id) over () from staff").await;

    let suggestions = db.views.suggest().await;
    let counts: Vec<_> = suggestions.iter().map(|one| one.queries).collect();
    assert_eq!(counts, [3, 2], "{suggestions:?}");
    let shown = db.run("show materialized view suggestions").await;
    assert_eq!(shown[0], format!("3|{}", suggestions[0].query));
    for (index, one) in suggestions.iter().enumerate() {
        db.run(&format!(
            "create materialized view v{index} as {}",
            one.query
        ))
        .await;
    }
    db.answered(&seen).await;
    assert!(db.views.suggest().await.is_empty());
}

#[tokio::test]
async fn switching_the_mode_leaves_views_fresh() {
    let db = Fixture::new().await;
    db.view(TOTALS).await;
    db.run("set spillring.automatic_views = true").await;
    db.answered(&[TOTALS]).await;
    let error = db.error("set spillring.automatic = true").await;
    assert!(error.contains("automatic_views"), "{error}");
}
