//! Random queries over ordinary data, against stock DataFusion. They test the planning: which
//! columns go where, which sorts are shared, reversed or left out.

use datafusion::prelude::SessionContext;

use super::{Engine, assert_same_rows, rows};

const TABLE: &str = "select value id, value * 7 % 5 k, nullif(value * 11 % 23, 3) n, \
    (value * 37 % 101) / 4.0 f, 's' || (value * 13 % 17) s from range(300)";

/// Calls whose results are fixed by an order with ties, and those that need an order without.
const CALLS: [&str; 12] = [
    "sum(n)",
    "count(*)",
    "min(s)",
    "max(f * 2)",
    "avg(n + k)",
    "var_pop(f)",
    "max(n)",
    "count(s) filter (where n > k)",
    "sum(length(s))",
    "regr_count(f, n)",
    "rank()",
    "cume_dist()",
];
const POSITIONAL: [&str; 7] = [
    "row_number()",
    "ntile(7)",
    "lag(s, 2)",
    "lead(n, 1, -1)",
    "first_value(f)",
    "last_value(s)",
    "nth_value(n, 2)",
];
const FRAMES: [&str; 6] = [
    "between 3 preceding and 1 following",
    "between current row and unbounded following",
    "between 2 preceding and unbounded following",
    "between unbounded preceding and 1 preceding",
    "between unbounded preceding and unbounded following",
    "2 preceding",
];

fn pick<'a>(rng: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn window(rng: &mut fastrand::Rng) -> String {
    let partition = pick(
        rng,
        &[
            "",
            "",
            "partition by k",
            "partition by id % 3, s",
            "partition by k, n",
        ],
    );
    let direction = pick(rng, &["", "desc", "nulls first"]);
    let frame = pick(rng, &FRAMES);
    let (call, order) = match rng.u8(..4) {
        0 => (pick(rng, &CALLS[..9]), String::new()),
        1 => (
            pick(rng, &CALLS),
            format!(
                "order by {} {direction}",
                pick(rng, &["n", "f", "s, k", "-k"])
            ),
        ),
        2 => (
            pick(rng, &CALLS[..9]),
            format!(
                "order by n {direction} {} {frame}",
                pick(rng, &["range", "groups"])
            ),
        ),
        _ => (
            pick(rng, &POSITIONAL),
            format!(
                "order by {} {direction} rows {frame}",
                pick(rng, &["id", "f, id"])
            ),
        ),
    };
    format!("{call} over ({partition} {order})")
}

fn query(rng: &mut fastrand::Rng, table: &str) -> String {
    let calls: Vec<_> = (0..rng.usize(1..4))
        .map(|i| format!("{} c{i}", window(rng)))
        .collect();
    let payload = pick(rng, &["", "s,", "f + 1, k,"]);
    let filter = pick(rng, &["", "", "where n <> 7"]);
    let order = pick(rng, &["id", "id desc", "k, id", "k desc, f, id", "n, id"]);
    format!(
        "select id, {payload} {} from {table} {filter} order by {order}",
        calls.join(", ")
    )
}

#[tokio::test]
async fn random_windows_give_the_rows_of_stock_datafusion() {
    let seed = 1;
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let (engine, stock) = (Engine::new(), SessionContext::new());
    let file = engine.folder.path().join("t.parquet").display().to_string();
    let setup = [
        "set datafusion.execution.batch_size = 64".to_owned(),
        format!("create table plain as {TABLE}"),
        format!("copy ({TABLE}) to '{file}'"),
        format!(
            "create external table ordered stored as parquet location '{file}' with order (id)"
        ),
    ];
    for statement in &setup {
        engine.rows(statement).await;
        rows(&stock, statement).await.unwrap();
    }
    for _ in 0..120 {
        let table = pick(
            &mut rng,
            &[
                "plain",
                "ordered",
                "(select * from plain order by id limit 250)",
            ],
        );
        let sql = query(&mut rng, table);
        // Stock DataFusion can apply a limit before a window, so it is given none.
        let limit = [20, 100_000, 100_000][rng.usize(..3)];
        let mut want = rows(&stock, &sql).await.expect(&sql);
        want.truncate(limit);
        let sql = if rng.bool() || limit == 20 {
            format!("{sql} limit {limit}")
        } else {
            sql
        };
        assert_same_rows(&engine.rows(&sql).await, &want, &sql);
    }
}

#[tokio::test]
async fn sorts_and_windows_work_inside_other_constructs() {
    let (engine, stock) = (Engine::new(), SessionContext::new());
    for sql in [
        &format!("create table t as {TABLE}"),
        "set datafusion.optimizer.prefer_hash_join = false",
        "select a.id, b.id from t a join t b on a.n = b.id * 7 % 40 order by 1, 2",
        "select a.id, b.id from t a full join t b on a.f = b.f and a.k < b.k order by 1, 2",
        "select id from t where n > (select max(r) from (select rank() over (order by k) / 20 r from t)) order by 1",
        "select id, sum(n - (select min(f) from t)) over (order by id) from t order by id",
        "select k, sum(sum(n)) over (order by k) from t group by k order by k",
        "select count(*) from (select row_number() over (order by s) r from t) where r % 2 = 0",
        "select row_number() over (), s from (select distinct s from t order by s desc limit 5000) order by 1",
        "select id from t qualify row_number() over (partition by k order by f, id) <= 2 order by 1",
        "select id, n from t union all select id, rank() over (order by s) from t order by 1, 2",
        "select count(*) over () from t where id < 3",
        "select rank() over (order by id) from t where id < 0",
        "create view v as select id, lag(s) over (order by id) p from t",
        "select p, rank() over (order by p, id) from v order by id",
        "with recursive r(n) as (select 1::bigint union all \
         (select max(n) over (order by n) + 1 from r where n < 6 limit 1)) select * from r order by n",
    ] {
        assert_eq!(
            engine.rows(sql).await,
            rows(&stock, sql).await.expect(sql),
            "{sql}"
        );
    }
}
