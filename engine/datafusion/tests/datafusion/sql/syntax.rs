use super::Session;

async fn session() -> Session {
    let session = Session::new();
    let table = "create table t(n int, g text) as values (1, 'a'), (2, 'a'), (4, 'b'), (8, 'b')";
    session.run(table).await.unwrap();
    session
}

#[tokio::test]
async fn a_named_window_keeps_its_clauses_wherever_it_is_used() {
    let session = session().await;
    let with = |select: &str, rest: &str| {
        format!("select {select} from t window w as (partition by g), v as (w order by n) {rest}")
    };
    session
        .gives(&[
            (with("sum(n) over (W)", "order by n"), "3|3|12|12"),
            (
                with("sum(n) over (w order by n desc)", "order by n"),
                "3|2|12|8",
            ),
            (
                with("sum(n) over (v rows 0 preceding)", "order by n"),
                "1|2|4|8",
            ),
            (with("n", "qualify rank() over v = 2 order by n"), "2|8"),
            (with("n", "order by rank() over v, n"), "1|4|2|8"),
        ])
        .await;
    session
        .refuses(&[
            (with("rank() over (u order by n)", ""), "window u is not"),
            (with("rank() over (v order by g)", ""), "its ORDER BY"),
            (
                with("rank() over (w partition by n)", ""),
                "its PARTITION BY",
            ),
            (with("(select rank() over v)", ""), "window v is not"),
            (with("1", ", u as (order by rank() over u)"), "may not call"),
        ])
        .await;
}

#[tokio::test]
async fn is_distinct_from_binds_as_in_postgresql() {
    let pairs = [
        ("a is distinct from b and c", "(a is distinct from b) and c"),
        (
            "not a is distinct from b or c",
            "(not (a is distinct from b)) or c",
        ),
        (
            "c and a is not distinct from b or a",
            "(c and (a is not distinct from b)) or a",
        ),
        (
            "a is distinct from b and b is distinct from c or not c and a",
            "((a is distinct from b) and (b is distinct from c)) or ((not c) and a)",
        ),
        (
            "a is distinct from b is null",
            "(a is distinct from b) is null",
        ),
        ("a is distinct from b = c", "a is distinct from (b = c)"),
    ];
    let cases = pairs.map(|(bare, bracketed)| {
        let sql = format!(
            "with v(x) as (values (true), (false), (null)) select count(*) \
             from v as p(a), v as q(b), v as r(c) where ({bare}) is not distinct from ({bracketed})"
        );
        (sql, "27")
    });
    Session::new().gives(&cases).await;
}

#[tokio::test]
async fn except_all_and_intersect_all_count_copies() {
    let session = Session::new();
    let left = "values (1, 'x'), (1, 'x'), (1, 'x'), (null, 'y'), (null, 'y'), (2, 'z')";
    let right = "values (1, 'x'), (1, 'x'), (null, 'y'), (3, 'z')";
    let view = format!("create view spare as {left} except all {right}");
    session.run(&view).await.unwrap();
    let of = |operator: &str| format!("select * from ({left} {operator} {right}) order by 1");
    session
        .gives(&[
            (of("except all"), "1 x|2 z|NULL y"),
            (of("intersect all"), "1 x|1 x|NULL y"),
            (of("except"), "2 z"),
            (of("intersect"), "1 x|NULL y"),
            (of(&format!("except all {right} except all")), "2 z"),
            ("select count(*) from spare".into(), "3"),
        ])
        .await;
}

#[tokio::test]
async fn clauses_that_datafusion_drops_take_effect() {
    session()
        .await
        .gives(&[
            ("from t order by n desc limit 1", "8 b"),
            ("select count(*) from (from t)", "4"),
            ("select n from t order by n offset 1 fetch first 2 rows only", "2|4"),
            ("select n from t order by n fetch first row only", "1"),
            ("select sum(n) from t group by g with rollup order by 1", "3|12|15"),
            ("select count(t.n) from t tablesample (3 rows)", "3"),
            ("select count(u.n) from t u tablesample system (0)", "0"),
            (
                "select count(*) between 4000 and 6000 from range(20000) tablesample bernoulli (25)",
                "true",
            ),
            (
                "with recursive r(n) as (select 1 union all select 2 order by 1 desc limit 1) from r",
                "2",
            ),
            ("select (1, null) = (1, null), (1, null) <> (2, null)", "NULL true"),
            ("select n from t where (n, g) not in ((1, 'a'), (null, 'b'))", "2"),
        ])
        .await;
}

#[tokio::test]
async fn other_clauses_are_refused_by_name() {
    session()
        .await
        .refuses(&[
            ("select n from t prewhere n > 1", "PREWHERE"),
            ("select n from t for update", "FOR UPDATE"),
            ("select n from t settings a = 1", "SETTINGS"),
            (
                "select n from t start with n = 1 connect by n = prior n",
                "CONNECT BY",
            ),
            ("select * ilike '%n%' from t", "ILIKE"),
            ("select count(*) from t group by g with totals", "TOTALS"),
            (
                "select n from t order by n fetch first 1 row with ties",
                "WITH TIES",
            ),
            (
                "select * from t tablesample bernoulli (5) repeatable (1)",
                "REPEATABLE",
            ),
            ("select * from t tablesample bernoulli (101)", "0 to 100"),
            ("select * from range(3) with ordinality", "WITH ORDINALITY"),
            ("select * from t as u(a text, b text)", "a type"),
            ("select abs(n) filter (where n > 1) from t", "no FILTER"),
            ("select abs(n) over () from t", "no OVER"),
            (
                "select lag(distinct n) over (order by n) from t",
                "no DISTINCT",
            ),
            ("select array(select n from t)", "array(SELECT"),
            ("select g collate \"de\" from t", "COLLATE"),
            ("select * from t pivot (sum(n) for g in ('a'))", "PIVOT"),
            ("select * from t cross apply (select 1)", "CROSS APPLY"),
            ("select now() at time zone g from t", "AT TIME ZONE"),
            (
                "with recursive r(n) as (select 1 union all select n + 1 from r limit 3) from r",
                "LIMIT",
            ),
        ])
        .await;
}
