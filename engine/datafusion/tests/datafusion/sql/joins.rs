use super::Session;

async fn trades_and_quotes() -> Session {
    let session = Session::new();
    for table in [
        "trades(k, ts) as values (1, 5), (1, 10), (2, 7), (3, 7), (null, 7), (1, null)",
        "quotes(k, ts, price) as values (1, 4, 40), (1, 5, 50), (1, 9, 90), (2, 8, 80), (null, 1, 10)",
    ] {
        session.run(&format!("create view {table}")).await.unwrap();
    }
    session
}

#[tokio::test]
async fn an_as_of_join_gives_every_left_row_its_nearest_match() {
    let prices = |rest: &str| {
        format!("select q.price from trades t asof join quotes q {rest} order by t.k, t.ts")
    };
    let keyed = |condition: &str| prices(&format!("match_condition ({condition}) on t.k = q.k"));
    let cases = [
        (keyed("t.ts >= q.ts"), "50|90|NULL|NULL|NULL|NULL"),
        (keyed("q.ts <= t.ts"), "50|90|NULL|NULL|NULL|NULL"),
        (keyed("t.ts > q.ts"), "40|90|NULL|NULL|NULL|NULL"),
        (keyed("t.ts <= q.ts"), "50|NULL|NULL|80|NULL|NULL"),
        (keyed("t.ts < q.ts"), "90|NULL|NULL|80|NULL|NULL"),
        (keyed("t.ts - 0.5 >= q.ts"), "40|90|NULL|NULL|NULL|NULL"),
        (
            prices("match_condition (t.ts >= q.ts)"),
            "50|90|NULL|50|50|50",
        ),
        (
            prices("match_condition (t.ts >= q.ts) on t.k is not distinct from q.k"),
            "50|90|NULL|NULL|NULL|10",
        ),
        (
            "select k, t.ts, q.ts, price from trades t asof join quotes q
             match_condition (t.ts > q.ts) using (k) where t.ts = 10"
                .into(),
            "1 10 9 90",
        ),
    ];
    trades_and_quotes().await.gives(&cases).await;
}

#[tokio::test]
async fn a_filter_or_a_join_above_an_as_of_join_does_not_change_its_matches() {
    let joined = "trades t asof join quotes q match_condition (t.ts >= q.ts) on t.k = q.k";
    let cases = [
        format!("select t.ts from {joined} where q.price < 60"),
        format!("select ts from (select t.ts, q.price + 1 p from {joined}) where p < 60"),
        format!("select t.ts from ({joined}) join (values (40), (50)) v(p) on p = q.price"),
        format!("select t.ts from {joined} join quotes r on r.price = q.price where r.price < 60"),
    ];
    let cases = cases.map(|sql| (sql, "5"));
    trades_and_quotes().await.gives(&cases).await;
}

#[tokio::test]
async fn an_as_of_join_with_another_kind_of_condition_is_refused() {
    let join = |rest| format!("select 1 from trades t asof join quotes q match_condition {rest}");
    let cases = [
        (join("(t.ts = q.ts)"), "MATCH_CONDITION must compare"),
        (join("(t.ts > t.k)"), "MATCH_CONDITION must compare"),
        (
            join("(t.ts > q.ts and t.k > q.k)"),
            "MATCH_CONDITION must compare",
        ),
        (join("(t.ts > q.ts) on t.k < q.k"), "only equalities"),
    ];
    trades_and_quotes().await.refuses(&cases).await;
}

#[tokio::test]
async fn no_join_is_left_to_datafusion_whatever_its_settings() {
    let session = trades_and_quotes().await;
    for setting in [
        "prefer_hash_join = false",
        "enable_piecewise_merge_join = true",
    ] {
        let sql = format!("set datafusion.optimizer.{setting}");
        session.run(&sql).await.unwrap();
    }
    let on = |condition| format!("select * from trades t full join quotes q on {condition}");
    let cases = [
        (on("t.k = q.k"), "hash"),
        (on("t.ts < q.ts"), "order"),
        (on("t.k = q.k and t.ts between q.ts and q.price"), "order"),
        (on("abs(t.ts - q.ts) <= 1"), "order"),
        (on("t.k = q.k or t.ts = q.ts"), "nested_loop"),
        (
            "select * from trades t where ts > (select min(ts) from quotes where k = t.k)".into(),
            "hash",
        ),
        ("select * from trades, quotes".into(), "nested_loop"),
        (
            "select k from trades intersect select k from quotes".into(),
            "hash",
        ),
        (
            "select k from trades except all select k from quotes".into(),
            "hash",
        ),
    ];
    for (sql, method) in cases {
        let plan = session.run(&format!("explain {sql}")).await.unwrap();
        assert!(plan.contains(&format!("method={method}")), "{plan}");
        let [all, ours] = ["JoinExec", "SpillringJoinExec"].map(|name| plan.matches(name).count());
        assert_eq!(all, ours, "{plan}");
    }
}

#[tokio::test]
async fn a_condition_may_be_guarded_hold_a_lambda_or_make_large_values() {
    let session = Session::new();
    let dialect = "set datafusion.sql_parser.dialect = 'duckdb'";
    session.run(dialect).await.unwrap();
    let tables = "with a(k, n, l) as (values (1, 5, [1, -2]), (3, 0, [3, 4])),
        b(k, s) as (values (1, '7'), (2, 'red'))";
    let cases = [
        (
            "k from a where exists (select 1 from b where b.k = a.k and b.s::int > a.n)",
            "1",
        ),
        (
            "k from a where exists (select 1 from b where b.k = a.k and 5 / a.n <= b.k)",
            "1",
        ),
        (
            "a.k, a.n, b.s from a join b on cardinality(array_filter(a.l, x -> x > 0)) < b.k",
            "1 5 red",
        ),
        (
            "count(*) from a join b on md5(repeat(b.s, a.n * 100000)) <> md5('')",
            "2",
        ),
    ];
    let cases = cases.map(|(query, rows)| (format!("{tables} select {query}"), rows));
    session.gives(&cases).await;
}
