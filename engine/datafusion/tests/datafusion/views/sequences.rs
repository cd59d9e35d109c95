//! Random queries, changes and memory pressure give the same results with views on and off.

use std::fs;

use fastrand::Rng;

use super::{Fixture, MIB, rows, staff};

const KEYS: [&str; 5] = [
    "dept",
    "region",
    "day",
    "dept % 2",
    "date_trunc('month', day)",
];
const CALLS: [&str; 12] = [
    "count(*)",
    "count(pay)",
    "sum(pay)",
    "avg(pay)",
    "min(pay)",
    "sum(score)",
    "avg(score)",
    "max(score)",
    "avg(bonus)",
    "sum(bonus)",
    "count(distinct region)",
    "median(pay)",
];
const WINDOWS: [&str; 3] = [
    "rank() over (partition by dept order by pay)",
    "sum(pay) over (order by id rows 3 preceding)",
    "max(score) over (partition by region)",
];

struct Script {
    rng: Rng,
    next_id: usize,
    asked: Vec<String>,
}

impl Script {
    fn some(&mut self, all: &[&'static str], least: usize, most: usize) -> Vec<&'static str> {
        let count = self.rng.usize(least..=most);
        let mut all = all.to_vec();
        self.rng.shuffle(&mut all);
        all[..count].to_vec()
    }

    fn filter(&mut self) -> String {
        let operator = self.some(&["<", "<=", "=", "<>", ">=", ">"], 1, 1)[0];
        match self.rng.u8(..10) {
            0 | 1 => format!("where dept {operator} {}", self.rng.u8(..5)),
            2 => format!(
                "where region {operator} '{}'",
                self.some(&["north", "south", "up"], 1, 1)[0]
            ),
            3 => format!(
                "where pay > {} and dept in (0, 1, 3)",
                self.rng.u8(..3) * 30
            ),
            4 => "where region is null".to_owned(),
            _ => String::new(),
        }
    }

    /// A view has more columns than a query, so that it often has those that one needs.
    fn query(&mut self, is_view: bool) -> String {
        let (table, filter) = (self.some(&["staff", "files"], 1, 1)[0], self.filter());
        let named = |columns: Vec<&str>| {
            let named = columns
                .iter()
                .enumerate()
                .map(|(index, column)| format!("{column} as c{index}"));
            named.collect::<Vec<_>>().join(", ")
        };
        let extra = if is_view { 2 } else { 0 };
        match self.rng.u8(..6) {
            0 => {
                let columns = self.some(
                    &["id", "dept", "region", "pay", "score", "day"],
                    1 + 2 * extra,
                    3 + extra,
                );
                format!("select {} from {table} {filter}", named(columns))
            }
            1 => {
                let columns = [vec!["id"], self.some(&WINDOWS, 1 + extra, 3)].concat();
                format!("select {} from {table} {filter}", named(columns))
            }
            _ => {
                let keys = self.some(&KEYS[..5 - extra], extra, 1 + extra);
                let columns = named(
                    [
                        keys.clone(),
                        self.some(&CALLS, 1 + 3 * extra, 2 + 5 * extra),
                    ]
                    .concat(),
                );
                let groups = if keys.is_empty() {
                    String::new()
                } else {
                    format!("group by {}", keys.join(", "))
                };
                let having = if self.rng.u8(..8) == 0 {
                    "having count(*) > 4"
                } else {
                    ""
                };
                format!("select {columns} from {table} {filter} {groups} {having}")
            }
        }
    }

    fn new_rows(&mut self, most: usize) -> String {
        let count = self.rng.usize(1..most);
        self.next_id += count;
        staff(self.next_id - count, count)
    }

    async fn change(&mut self, db: &Fixture) {
        let file = format!("files/{}.parquet", self.rng.u8(1..4));
        match self.rng.u8(..6) {
            0 => drop(
                db.run(&format!("insert into staff {}", self.new_rows(9)))
                    .await,
            ),
            1 => drop(
                db.run(&format!(
                    "delete from staff where id % 17 = {}",
                    self.rng.u8(..17)
                ))
                .await,
            ),
            2 => db.table("staff", &self.new_rows(200)).await,
            3 => drop(fs::remove_file(db.folder.path().join(file))),
            _ => drop(db.write(&file, &self.new_rows(99)).await),
        }
        // DataFusion would go on using the first listing.
        let caches = &db.plain.runtime_env().cache_manager;
        caches
            .get_list_files_cache()
            .inspect(|listings| listings.clear());
        let caches = &db.ctx.runtime_env().cache_manager;
        caches
            .get_list_files_cache()
            .inspect(|listings| listings.clear());
    }
}

async fn play(seed: u64, steps: usize) -> usize {
    println!("seed {seed}");
    let mut script = Script {
        rng: Rng::with_seed(seed),
        next_id: 0,
        asked: Vec::new(),
    };
    let db =
        Fixture::on(|builder, folder| builder.with_memory_limit(16 * MIB).with_spill_dir(folder));
    db.table("staff", &script.new_rows(200)).await;
    let first = db.write("files/0.parquet", &script.new_rows(99)).await;
    let location = first.parent().unwrap().display();
    rows(
        &db.plain,
        &format!("create external table files stored as parquet location '{location}/'"),
    )
    .await
    .unwrap();
    db.register("files", db.plain.table_provider("files").await.unwrap());
    db.views.set_automatic(seed % 2 == 1);
    db.run("set spillring.automatic_view_millis = 0").await;

    let (mut defined, mut answered) = (Vec::new(), 0);
    for _ in 0..steps {
        match script.rng.u8(..20) {
            action if action == 0 || defined.len() < 6 => {
                let index = if defined.len() < 6 {
                    defined.len()
                } else {
                    script.rng.usize(..6)
                };
                let options = script.some(
                    &["pageable = false", "pageable = true", "discardable = false"],
                    1,
                    1,
                )[0];
                let query = script.query(true);
                db.run(&format!(
                    "create or replace materialized view v{index} with ({options}) as {query}"
                ))
                .await;
                defined.resize(defined.len().max(index + 1), String::new());
                defined[index] = query;
            }
            1 => script.change(&db).await,
            2 => drop(db.runtime.reclaim(script.rng.usize(..64 << 10)).await),
            3 => drop(
                db.run(&format!(
                    "refresh materialized view v{}",
                    script.rng.u8(..6)
                ))
                .await,
            ),
            4 | 5 => {
                let index = script.rng.usize(..6);
                rows(
                    &db.plain,
                    &format!("create or replace view v{index} as {}", defined[index]),
                )
                .await
                .unwrap();
                answered += usize::from(
                    db.check(&format!("select * from v{index} where c1 is not null"))
                        .await,
                );
            }
            action => {
                if action < 14 || script.asked.is_empty() {
                    let query = script.query(false);
                    script.asked.push(query);
                }
                let back = if action < 14 {
                    0
                } else {
                    script.rng.usize(..script.asked.len().min(4))
                };
                answered +=
                    usize::from(db.check(&script.asked[script.asked.len() - 1 - back]).await);
            }
        }
    }
    answered
}

/// `SPILLRING_SEEDS=4..100` plays other sequences.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn results_are_the_same_with_views_on_and_off() {
    let seeds = std::env::var("SPILLRING_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").expect("a range, such as 0..100");
    let (first, end): (u64, u64) = (first.parse().unwrap(), end.parse().unwrap());
    let mut answered = 0;
    for seed in first..end {
        answered += play(seed, 70).await;
    }
    println!("views answered {answered} queries");
    assert!(answered as u64 >= 10 * (end - first));
}
