//! Random queries over random tables, at random limits and thread counts.
//!
//! A query is a tree of operators over rows of one shape. Each operator writes its SQL, and computes
//! its own answer by plain loops. `SPILLRING_SEEDS=0..5000` runs other seeds than the usual few.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, StringArray,
};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::datasource::MemTable;
use fastrand::Rng;
use spillring_datafusion::plan_sql;

use super::{Engine, MIB, cells};

/// No operator is applied that would make more rows than this.
const MOST_ROWS: usize = 20_000;
/// `f` is one of these, which ascend. A row holds its position.
const FLOATS: [f64; 6] = [f64::NEG_INFINITY, -1.5, 0.0, 2.25, f64::INFINITY, f64::NAN];

/// `None` is NULL, and comes first in the order of the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    k: Option<i64>,
    v: Option<i64>,
    f: Option<usize>,
    s: Option<Arc<str>>,
    l: Option<Vec<i64>>,
}

const ORDER: &str = "k nulls first, v nulls first, f nulls first, s nulls first, l nulls first";

struct Query {
    sql: String,
    rows: Vec<Row>,
}

fn random_rows(rng: &mut Rng) -> Vec<Row> {
    let count = *rng.choice(&[0, 1, 40, 700, 6000]).unwrap();
    let (keys, skew) = (1 << rng.u32(..13), rng.u8(..10));
    let longest = *rng.choice(&[4, 40, 1500]).unwrap();
    let row = |_| {
        let key = if rng.u8(..10) < skew {
            0
        } else {
            rng.i64(0..keys)
        };
        let length = if rng.u16(..1000) == 0 {
            70_000
        } else {
            rng.usize(..longest)
        };
        let text = format!("{}{}", rng.u16(..500), "é".repeat(length / 2));
        let list = (0..rng.usize(..4)).map(|_| rng.i64(0..5)).collect();
        let (v, f) = (rng.i64(-50..50), rng.usize(..FLOATS.len()));
        let mut present = || rng.u8(..8) > 0;
        Row {
            k: present().then_some(key),
            v: present().then_some(v),
            f: present().then_some(f),
            s: present().then(|| text.into()),
            l: present().then_some(list),
        }
    };
    (0..count).map(row).collect()
}

fn batch_of(rows: &[Row]) -> RecordBatch {
    let integers = |field: fn(&Row) -> Option<i64>| Int64Array::from_iter(rows.iter().map(field));
    let floats = rows.iter().map(|row| Some(FLOATS[row.f?]));
    let lists = rows
        .iter()
        .map(|row| Some(row.l.as_ref()?.iter().copied().map(Some)));
    let columns: [(_, ArrayRef); 5] = [
        ("k", Arc::new(integers(|row| row.k))),
        ("v", Arc::new(integers(|row| row.v))),
        ("f", Arc::new(Float64Array::from_iter(floats))),
        (
            "s",
            Arc::new(StringArray::from_iter(
                rows.iter().map(|row| row.s.as_deref()),
            )),
        ),
        (
            "l",
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
        ),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .unwrap()
}

fn grouped<K: Ord>(rows: Vec<Row>, key: impl Fn(&Row) -> K) -> impl Iterator<Item = Vec<Row>> {
    let mut groups = BTreeMap::<K, Vec<Row>>::new();
    for row in rows {
        groups.entry(key(&row)).or_default().push(row);
    }
    groups.into_values()
}

fn sum(rows: &[Row]) -> Option<i64> {
    rows.iter().filter_map(|row| row.v).reduce(|a, b| a + b)
}

fn distinct<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort();
    values.dedup();
    values
}

fn unary(rng: &mut Rng, Query { sql: t, mut rows }: Query) -> Query {
    let n = rng.i64(1..9);
    let (sql, rows) = match rng.u8(..11) {
        0 => {
            rows.retain(|row| row.v.is_none_or(|v| v % n == 0));
            (
                format!("select * from {t} where v % {n} = 0 or v is null"),
                rows,
            )
        }
        1 => (format!("select distinct * from {t}"), distinct(rows)),
        2 => {
            let limit = 1 << rng.u32(..13);
            rows.sort();
            rows.truncate(limit);
            (
                format!("select * from {t} order by {ORDER} limit {limit}"),
                rows,
            )
        }
        3 => {
            let group = |rows: Vec<Row>| Row {
                k: rows[0].k,
                v: sum(&rows),
                f: rows.iter().filter_map(|row| row.f).max(),
                s: rows.iter().filter_map(|row| row.s.clone()).min(),
                l: rows.iter().filter_map(|row| row.l.clone()).max(),
            };
            let sql =
                format!("select k, sum(v) v, max(f) f, min(s) s, max(l) l from {t} group by k");
            (sql, grouped(rows, |row| row.k).map(group).collect())
        }
        4 => {
            let group = |rows: Vec<Row>| {
                let keys = distinct(rows.iter().filter_map(|row| row.k).collect());
                let mut values: Vec<_> = rows.iter().filter_map(|row| row.v).collect();
                values.sort();
                Row {
                    k: Some(keys.len() as i64),
                    v: values.get(values.len().saturating_sub(1) / 2).copied(),
                    l: (!values.is_empty()).then_some(values),
                    ..rows[0].clone()
                }
            };
            let sql = format!(
                "select count(distinct k) k, percentile_disc(0.5) within group (order by v) v, f, s, \
                array_agg(v order by v) filter (where v is not null) l from {t} group by f, s"
            );
            (
                sql,
                grouped(rows, |row| (row.f, row.s.clone()))
                    .map(group)
                    .collect(),
            )
        }
        5 => {
            let ranked = |mut rows: Vec<Row>| {
                rows.sort_by_key(|row| row.f);
                let rank = |row: &Row| rows.partition_point(|other| other.f < row.f) as i64 + 1;
                let ranked = rows.iter().map(|row| Row {
                    v: Some(rank(row)),
                    ..row.clone()
                });
                ranked.collect::<Vec<_>>()
            };
            let rank = "rank() over (partition by k order by f nulls first)::bigint";
            let sql = format!("select k, {rank} v, f, s, l from {t}");
            (sql, grouped(rows, |row| row.k).flat_map(ranked).collect())
        }
        6 => {
            let totalled = |rows: Vec<Row>| {
                let k = sum(&rows).map(|total| total % 100);
                rows.into_iter().map(move |row| Row { k, ..row })
            };
            let sql = format!("select sum(v) over (partition by s) % 100 k, v, f, s, l from {t}");
            (
                sql,
                grouped(rows, |row| row.s.clone())
                    .flat_map(totalled)
                    .collect(),
            )
        }
        7 if rows
            .iter()
            .flat_map(|row| &row.l)
            .map(|l| l.len().pow(2))
            .sum::<usize>()
            < MOST_ROWS =>
        {
            let unnested = |row: Row| {
                let items = row.l.clone().into_iter().flatten();
                items.map(move |item| Row {
                    v: Some(item),
                    ..row.clone()
                })
            };
            let sql = format!("select k, unnest(l) v, f, s, l from {t}");
            (sql, rows.into_iter().flat_map(unnested).collect())
        }
        8 if rows.len() < MOST_ROWS / 8 => {
            let halved = |row: &Row| {
                Some(Row {
                    v: Some(row.v? / 8),
                    ..row.clone()
                })
            };
            let chain = |row| std::iter::successors(Some(row), halved).take(12);
            let name = format!("r{}", rng.u32(..));
            let step = format!("select k, v / 8, f, s, l from {name} where v is not null");
            let sql = format!(
                "with recursive {name} as (select * from {t} union {step}) select * from {name}"
            );
            (sql, distinct(rows.into_iter().flat_map(chain).collect()))
        }
        9 => {
            let first = |rows: Vec<Row>| rows.into_iter().min().unwrap();
            let sql = format!("select distinct on (k) * from {t} order by {ORDER}");
            (sql, grouped(rows, |row| row.k).map(first).collect())
        }
        _ => {
            let swapped = |row: Row| Row {
                k: row.v.map(|v| v % n),
                v: row.k,
                ..row
            };
            let sql = format!("select v % {n} k, k v, f, s, l from {t}");
            (sql, rows.into_iter().map(swapped).collect())
        }
    };
    let sql = format!("({sql})");
    Query { sql, rows }
}

fn binary(rng: &mut Rng, left: Query, right: Query) -> Query {
    let ((a, mut rows), (b, mut others)) = ((left.sql, left.rows), (right.sql, right.rows));
    others.sort();
    let with_key = |row: &Row| {
        let end = |side| others.partition_point(|other| other.k.cmp(&row.k) < side);
        &others[end(Ordering::Equal)..end(Ordering::Greater)][..]
    };
    let matches = |row: &Row| if row.k.is_some() { with_key(row) } else { &[] };
    let pairs: usize = rows.iter().map(|row| matches(row).len()).sum();
    let sql = match rng.u8(..7) {
        kind @ (0 | 1) if pairs < MOST_ROWS => {
            let joined = |row: &Row| {
                let mut values: Vec<_> = matches(row).iter().map(|other| other.v).collect();
                if values.is_empty() && kind == 1 {
                    values.push(None);
                }
                let rows = values.into_iter().map(|v| Row { v, ..row.clone() });
                rows.collect::<Vec<_>>()
            };
            rows = rows.iter().flat_map(joined).collect();
            let join = ["inner", "left"][usize::from(kind)];
            format!("select a.k, b.v, a.f, a.s, a.l from {a} a {join} join {b} b on a.k = b.k")
        }
        2 if pairs < 50 * MOST_ROWS => {
            let is_above = |row: &Row, other: &Row| row.v.zip(other.v).is_some_and(|(a, b)| a > b);
            rows.retain(|row| !matches(row).iter().any(|other| is_above(row, other)));
            format!(
                "select * from {a} a where not exists (select 1 from {b} b where a.k = b.k and a.v > b.v)"
            )
        }
        3 => {
            rows.retain(|row| !matches(row).is_empty());
            format!("select * from {a} a where k in (select k from {b} b)")
        }
        4 => {
            rows = distinct(rows);
            rows.retain(|row| others.binary_search(row).is_err());
            format!("select * from {a} a except select * from {b} b")
        }
        _ => {
            rows.extend(others);
            format!("select * from {a} a union all select * from {b} b")
        }
    };
    let sql = format!("({sql})");
    Query { sql, rows }
}

fn random_query(rng: &mut Rng, tables: &[Vec<Row>], depth: u32) -> Query {
    if depth == 0 {
        let table = rng.usize(..tables.len());
        let (sql, rows) = (format!("t{table}"), tables[table].clone());
        return Query { sql, rows };
    }
    let input = random_query(rng, tables, depth - 1);
    if rng.u8(..3) > 0 {
        return unary(rng, input);
    }
    let other_depth = rng.u32(..depth);
    let other = random_query(rng, tables, other_depth);
    binary(rng, input, other)
}

async fn check(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let (limit_mib, threads) = (
        *rng.choice(&[12, 16, 24, 64, 512]).unwrap(),
        rng.usize(1..9),
    );
    let engine = Engine::with(limit_mib * MIB, threads);
    let tables = [random_rows(rng), random_rows(rng)];
    for (index, rows) in tables.iter().enumerate() {
        let mut partitions = vec![Vec::new(); rng.usize(1..4)];
        for rows in rows.chunks(rng.usize(50..1000)) {
            let partition = rng.usize(..partitions.len());
            partitions[partition].push(batch_of(rows));
        }
        let table = MemTable::try_new(batch_of(&[]).schema(), partitions).unwrap();
        (engine
            .ctx
            .register_table(format!("t{index}"), Arc::new(table)))
        .unwrap();
    }
    let depth = rng.u32(1..5);
    let Query { sql, rows } = random_query(rng, &tables, depth);
    let sql = format!("select * from {sql}");
    let case = format!("seed {seed}, {limit_mib} MiB, {threads} threads: {sql}");
    let run = async {
        let plan = plan_sql(&engine.ctx.state(), &sql).await?;
        engine.ctx.execute_logical_plan(plan).await?.collect().await
    };
    let batches = tokio::time::timeout(Duration::from_secs(300), run).await;
    let batches = batches.unwrap_or_else(|_| panic!("it hangs with {case}"));
    let batches = batches.unwrap_or_else(|error| panic!("{error} with {case}"));
    let mut got: Vec<_> = batches.iter().flat_map(cells).collect();
    let mut want = cells(&batch_of(&rows));
    got.sort();
    want.sort();
    assert!(
        got == want,
        "{} rows for {} with {case}",
        got.len(),
        want.len()
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_queries_give_the_rows_of_plain_loops() {
    let seeds = std::env::var("SPILLRING_SEEDS").unwrap_or("0..40".into());
    let (first, end) = seeds.split_once("..").expect("a range, such as 0..5000");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        check(seed).await;
    }
}
