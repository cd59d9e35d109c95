use super::Session;

async fn session() -> Session {
    let session = Session::new();
    let table = "create table t(n int, l int[]) as values (1, [10, 20, 10]), (2, []), (3, null), \
                 (4, [null, 40])";
    session.run(table).await.unwrap();
    session
}

#[tokio::test]
async fn unnest_in_from_reads_the_tables_before_it() {
    let all = "1 10|1 10|1 20|4 40|4 NULL";
    let cases = [
        ("select n, x from t, unnest(t.l) u(x) order by 1, 2", all),
        (
            "select n, x from t cross join unnest(l) x order by 1, 2",
            all,
        ),
        ("select n, unnest from t, unnest(t.l) order by 1, 2", all),
        ("select t.n, u.n from t, unnest(l) u(n) order by 1, 2", all),
        (
            "select n, x from t, lateral (select unnest(l) x) order by 1, 2",
            all,
        ),
        (
            "select n, x from t join unnest(l) x on x > 10 * n order by 1",
            "1 20",
        ),
        (
            "select count(*) from t, unnest(l) a, unnest(l) b where a < b",
            "2",
        ),
        (
            "select x, y from t, unnest(l, [n]) u(x, y) where n = 4",
            "NULL 4|40 NULL",
        ),
        ("select sum(s.v) from t, unnest([{v: n}, {v: 1}]) s", "14"),
        (
            "select o.v, i.w from (select {v: n} o, [{w: n * 2}] l from t) u, unnest(l) i where i.w = 4 and o.v > 0",
            "2 4",
        ),
        (
            "select n, x, i from t, unnest(l) with ordinality u(x, i) order by n, i",
            "1 10 1|1 20 2|1 10 3|4 NULL 1|4 40 2",
        ),
    ];
    session().await.gives(&cases).await;
}

#[tokio::test]
async fn a_left_join_keeps_the_rows_without_elements() {
    let cases = [
        (
            "select n, x from t left join unnest(l) x on true order by 1, 2",
            "1 10|1 10|1 20|2 NULL|3 NULL|4 40|4 NULL",
        ),
        (
            "select n, x from t left join unnest(l) x on x > 15 order by 1, 2",
            "1 20|2 NULL|3 NULL|4 40",
        ),
        (
            "select n, count(c) from t left join lateral (select unnest(l), 0 c) u on true \
             group by n order by n",
            "1 3|2 0|3 0|4 2",
        ),
    ];
    session().await.gives(&cases).await;
}

#[tokio::test]
async fn a_subquery_may_unnest_a_column_of_the_outer_row() {
    let cases = [
        (
            "select n from t where exists (select 1 from unnest(t.l) x where x > 30)",
            "4",
        ),
        (
            "select (select sum(x) from unnest(t.l) x) from t order by n",
            "40|NULL|NULL|40",
        ),
    ];
    session().await.gives(&cases).await;
}
