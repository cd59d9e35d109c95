//! The window syntax that DataFusion lacks. The operator's own tests cover its frames at random.

use super::Session;

async fn session() -> Session {
    let session = Session::new();
    let table = "create table t(i int, k int, v int, s text, n int) as values \
        (1, 1, 10, 'c', 0), (2, 1, 20, 'a', 1), (3, 2, 40, null, 2), (4, 2, 80, 'b', 1), (5, 4, 20, 'a', 3)";
    session.run(table).await.unwrap();
    session
}

fn query(call: &str) -> String {
    format!("select {call} from t order by i")
}

async fn check(cases: &[(&str, &str)]) {
    let cases: Vec<_> = cases
        .iter()
        .map(|(call, want)| (query(call), want))
        .collect();
    session().await.gives(&cases).await;
}

#[tokio::test]
async fn exclude_leaves_rows_out_of_every_kind_of_frame() {
    check(&[
        ("sum(v) over (order by i rows between 1 preceding and 1 following exclude current row)", "20|50|100|60|80"),
        ("sum(v) over (order by k range between 1 preceding and current row exclude group)", "NULL|NULL|30|30|NULL"),
        ("sum(v) over (order by k groups 1 preceding exclude ties)", "10|20|70|110|140"),
        ("sum(v) over (order by i rows 1 preceding exclude no others)", "10|30|60|120|100"),
        ("sum(v) over (rows between unbounded preceding and unbounded following exclude current row)", "160|150|130|90|150"),
        ("count(*) over (partition by k range unbounded preceding EXCLUDE /* peers */ TIES)", "1|1|1|1|1"),
        ("count(*) over (order by s range between current row and unbounded following exclude group)", "1|3|0|2|3"),
        ("max(s) over (order by i rows 2 preceding exclude current row)", "NULL|c|c|a|b"),
        ("first_value(v) over (order by i rows between current row and 2 following exclude current row)", "20|40|80|20|NULL"),
        ("rank() over (order by k rows current row exclude group)", "1|1|3|3|5"),
    ])
    .await;
}

#[tokio::test]
async fn exclude_survives_named_windows_views_and_subqueries() {
    let (session, frame) = (
        session().await,
        "rows between 1 preceding and 1 following exclude current row",
    );
    let call = format!("sum(v) over (order by i {frame})");
    session
        .run(&format!("create view w as select i, {call} a from t"))
        .await
        .unwrap();
    let queries = [
        "select a from w order by i".to_owned(),
        format!("select sum(v) over w from t window w as (order by i {frame}) order by i"),
        format!("select sum(v) over (w) from t window w as (order by i {frame}) order by i"),
        format!(
            "select sum(v) over (\"W\" {frame}) from t window \"W\" as (order by i) order by i"
        ),
        format!(
            "select (select max(a) from (select i, {call} a from t u where u.i < t.i + 2) x where x.i = t.i) from t order by i"
        ),
    ];
    session
        .gives(&queries.map(|sql| (sql, "20|50|100|60|80")))
        .await;

    let both = query(&format!(
        "{call}, avg(v) over (order by i {frame}), sum(v) over (order by i rows 1 preceding)"
    ));
    let want = "20 20.0 10|50 25.0 30|100 50.0 60|60 30.0 120|80 80.0 100";
    session.gives(&[(&both, want)]).await;
    let plan = session.run(&format!("explain {both}")).await.unwrap();
    assert_eq!(plan.matches("SpillringWindowExec").count(), 1, "{plan}");
}

#[tokio::test]
async fn offsets_may_be_expressions_and_columns() {
    let by_day = "order by date '2024-01-30' + interval '1 day' * k range";
    check(&[
        (
            "sum(v) over (order by i rows n preceding)",
            "10|30|70|120|160",
        ),
        (
            "sum(v) over (order by i rows between 1 + 1 preceding and n - n following)",
            "10|30|70|140|140",
        ),
        (
            "sum(v) over (order by k range between n preceding and 0.5 following)",
            "30|30|150|150|170",
        ),
        (
            "sum(v) over (order by k groups between current row and n following)",
            "30|150|140|140|20",
        ),
        (
            &format!("count(*) over ({by_day} '1 day'::interval preceding)"),
            "2|2|4|4|1",
        ),
        (
            &format!("count(*) over ({by_day} n * interval '1 day' preceding)"),
            "2|2|4|4|5",
        ),
        (
            &format!("count(*) over ({by_day} '1 day' preceding exclude ties)"),
            "1|1|3|3|1",
        ),
        ("lag(v, n) over (order by i)", "10|10|10|40|20"),
        (
            "lead(v, nullif(n, 1), -1) over (order by i)",
            "10|NULL|20|NULL|-1",
        ),
        ("nth_value(v, n) over (order by i)", "NULL|10|20|10|40"),
        ("ntile(nullif(n, 0)) over (order by i)", "NULL|1|1|1|3"),
    ])
    .await;
}

#[tokio::test]
async fn a_call_may_have_an_order_of_its_own() {
    check(&[
        (
            "first_value(s order by v desc) over (order by i rows 1 preceding)",
            "c|a|NULL|b|b",
        ),
        (
            "nth_value(i, 2 order by s nulls first, i) over ()",
            "2|2|2|2|2",
        ),
        ("lead(i order by v desc, i) over ()", "NULL|5|2|3|1"),
        (
            "array_agg(v order by v desc) over (order by i rows 1 preceding)",
            "[10]|[20, 10]|[40, 20]|[80, 40]|[80, 20]",
        ),
        (
            "string_agg(distinct s, '' order by s desc) over (order by i)",
            "c|ca|ca|cba|cba",
        ),
        ("sum(v order by s) over (order by i)", "10|30|70|150|170"),
        (
            "percentile_disc(0.25) within group (order by v desc) over ()",
            "40|40|40|40|40",
        ),
    ])
    .await;
}

#[tokio::test]
async fn the_added_aggregates_and_names_work_over_frames() {
    check(&[
        ("mode(v) over (order by i)", "10|10|10|10|20"),
        (
            "min_by(s, v) over (order by i rows 1 preceding)",
            "c|c|a|b|a",
        ),
        (
            "max_by(i, s) over (order by i rows 2 preceding)",
            "1|1|1|4|4",
        ),
        (
            "median(distinct v) over (partition by 1)",
            "30.0|30.0|30.0|30.0|30.0",
        ),
        (
            "regr_count(distinct v, k / 9) over (order by i)",
            "1|2|3|4|4",
        ),
        (
            "variance(v) over (order by i rows 1 preceding)",
            "NULL|50.0|200.0|800.0|1800.0",
        ),
        (
            "quantile_cont(v, 0.5) over (partition by k)",
            "15.0|15.0|60.0|60.0|20.0",
        ),
        (
            "group_concat(s) over (order by i rows 1 preceding)",
            "c|c,a|a|b|b,a",
        ),
        (
            "list(s) over (order by i rows between 1 following and 1 following)",
            "[a]|[NULL]|[b]|[a]|NULL",
        ),
    ])
    .await;
}

#[tokio::test]
async fn wrong_clauses_are_refused_with_their_cause() {
    let cases = [
        ("sum(v) over (order by i rows -1 preceding)", "negative"),
        ("sum(v) over (order by i rows n - 1 preceding)", "negative"),
        ("sum(v) over (order by i rows null preceding)", "NULL"),
        (
            "sum(v) over (order by i range nullif(n, 2) preceding)",
            "NULL",
        ),
        (
            "sum(v) over (order by i rows s preceding)",
            "must be an integer",
        ),
        (
            "sum(v) over (order by i, k range n preceding)",
            "exactly one ORDER BY",
        ),
        (
            "sum(v) over (groups 1 preceding exclude ties)",
            "requires an ORDER BY",
        ),
        (
            "sum(v) over (order by i rows 1 preceding exclude nothing)",
            "exclude",
        ),
        ("lag(v, s) over (order by i)", "must be an integer"),
        ("ntile(n) over (order by i)", "at least one bucket"),
        (
            "array_agg(distinct v order by i) over ()",
            "among its arguments",
        ),
    ];
    session()
        .await
        .refuses(&cases.map(|(call, words)| (query(call), words)))
        .await;
}
