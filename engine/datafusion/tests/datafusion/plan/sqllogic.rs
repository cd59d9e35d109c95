//! DataFusion's own SQL tests of windows and sorts, read from Cargo's copy of their crate.
//!
//! Plan texts are skipped, and so are the tables whose data the crate does not ship. A query
//! without an `ORDER BY` of its own may give its rows in any order. Every other difference is in
//! [`DIFFERENCES`], and one that goes away fails the test too.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use async_trait::async_trait;
use datafusion::error::DataFusionError;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Normalizer, Record, Runner};

use super::{Engine, MIB, cells, same_row};

/// The file, the reason, and the lines of the records that differ for that reason.
const DIFFERENCES: &[(&str, &str, &[u32])] = &[
    (
        "window.slt",
        "nth_value at the least integer is NULL, where DataFusion refuses it",
        &[1218],
    ),
    (
        "window.slt",
        "sliding sum(DISTINCT) takes every number, where DataFusion takes only BIGINT",
        &[5992, 5997, 6002],
    ),
    (
        "window.slt",
        "nth_value takes its position from a column, where DataFusion refuses that",
        &[5066],
    ),
    (
        "order.slt",
        "a sum of bytes that overflows is an error, where DataFusion wraps it",
        &[1870],
    ),
];

static CRATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo
        .args(["metadata", "--format-version=1", "--locked"])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let package = packages
        .find(|package| package["name"] == "datafusion-sqllogictest")
        .unwrap();
    Path::new(package["manifest_path"].as_str().unwrap())
        .parent()
        .unwrap()
        .to_owned()
});

struct Connection {
    ctx: SessionContext,
    scratch: PathBuf,
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = std::io::Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Self::Error> {
        let sql = sql
            .replace(
                "'test_files/scratch/",
                &format!("'{}/", self.scratch.display()),
            )
            .replace("'data/", &format!("'{}/data/", CRATE.display()));
        let batches = async { self.ctx.sql(&sql).await?.collect().await }.await;
        let spelled = |error: DataFusionError| format!("DataFusion error: {error}");
        let batches = batches.map_err(spelled).map_err(std::io::Error::other)?;
        let mut rows: Vec<_> = batches.iter().flat_map(cells).collect();
        for cell in rows.iter_mut().flatten().filter(|cell| cell.is_empty()) {
            *cell = "(empty)".into();
        }
        Ok(match rows.first() {
            None => DBOutput::StatementComplete(0),
            Some(row) => DBOutput::Rows {
                types: vec![DefaultColumnType::Any; row.len()],
                rows,
            },
        })
    }

    async fn shutdown(&mut self) {}
}

fn in_order(_: Normalizer, got: &[Vec<String>], want: &[String]) -> bool {
    let same = |(got, want): (&Vec<String>, &String)| same_row(&got.join(" "), want);
    got.len() == want.len() && got.iter().zip(want).all(same)
}

fn in_any_order(_: Normalizer, got: &[Vec<String>], want: &[String]) -> bool {
    let mut left: Vec<_> = got.iter().map(|row| row.join(" ")).collect();
    let mut take = |want: &String| {
        let found = left.iter().position(|got| same_row(got, want));
        found.map(|index| left.swap_remove(index)).is_some()
    };
    got.len() == want.len() && want.iter().all(&mut take)
}

fn is_unordered(sql: &str) -> bool {
    let statements = Parser::parse_sql(&GenericDialect, sql).unwrap_or_default();
    matches!(statements.as_slice(), [Statement::Query(query)] if query.order_by.is_none())
}

/// The tables that cannot be made here.
#[derive(Default)]
struct Absent(HashSet<String>);

impl Absent {
    /// Whether `sql` needs one of them. A table that it would create is then absent too.
    fn needed_by(&mut self, sql: &str) -> bool {
        let sql = sql.to_lowercase();
        let words: Vec<_> = sql
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|w| !w.is_empty())
            .collect();
        let subject = words
            .windows(2)
            .rfind(|pair| ["table", "view", "exists"].contains(&pair[0]));
        let subject = subject.map(|pair| pair[1].to_owned());
        let needed = sql.contains("'../") || words.iter().any(|word| self.0.contains(*word));
        match (words.first().copied(), subject) {
            (Some("create"), Some(table)) if needed => self.0.insert(table),
            (Some("drop"), Some(table)) => self.0.remove(&table),
            _ => false,
        };
        needed
    }
}

async fn run(file: &str, at_least: usize) {
    let engine = Engine::with(256 * MIB, 4);
    let mut runner = Runner::new(|| async {
        let (ctx, scratch) = (engine.ctx.clone(), engine.folder.path().to_owned());
        Ok(Connection { ctx, scratch })
    });
    let listed = DIFFERENCES.iter().filter(|(name, ..)| *name == file);
    let listed: HashSet<_> = listed.flat_map(|(.., lines)| *lines).collect();
    let (mut absent, mut passed, mut skipped, mut faults) = (Absent::default(), 0, 0, Vec::new());
    for record in sqllogictest::parse_file(CRATE.join("test_files").join(file)).unwrap() {
        let (Record::Query { sql, loc, .. } | Record::Statement { sql, loc, .. }) = &record else {
            continue;
        };
        if sql.trim_start().to_lowercase().starts_with("explain") || absent.needed_by(sql) {
            skipped += 1;
            continue;
        }
        runner.with_validator(if is_unordered(sql) {
            in_any_order
        } else {
            in_order
        });
        let line = loc.line();
        match (runner.run_async(record).await, listed.contains(&line)) {
            (Ok(_), false) => passed += 1,
            (Ok(_), true) => faults.push(format!("{file}:{line} is listed, but does not differ")),
            (Err(error), false) => faults.push(format!("{file}:{line}: {error}")),
            (Err(_), true) => {}
        }
    }
    println!(
        "{file}: {passed} passed, {skipped} skipped, {} differ",
        listed.len()
    );
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(passed >= at_least, "only {passed} records of {file} ran");
}

#[tokio::test]
async fn window() {
    run("window.slt", 200).await;
}

#[tokio::test]
async fn windows_under_limits() {
    run("window_limits.slt", 1).await;
    run("window_topk_pushdown.slt", 1).await;
    run("window_topn.slt", 1).await;
}

#[tokio::test]
async fn order() {
    run("order.slt", 100).await;
}
