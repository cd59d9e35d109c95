//! Views give way to queries, and are never lost halfway.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use futures::TryStreamExt;
use spillring::{Block, Share, Tier};
use spillring_datafusion::ViewState;

use super::{Fixture, MIB, text};

const ROWS_PER_MIB: usize = MIB / 8;
const BLOCK_BYTES: usize = 64 << 10;

/// Has `mib` of numbers that do not compress, and `slow(x)`, which costs far more than a disk.
async fn with_numbers(limit_bytes: usize, disk_bytes: usize, mib: usize) -> Fixture {
    let db = Fixture::on(|builder, folder| {
        let tier = Tier::new("disk", folder).with_capacity(disk_bytes as u64);
        builder.with_memory_limit(limit_bytes).with_tier(tier)
    });
    let numbers = format!(
        "select value * 2654435761 % 4294967296 * 2147483647 + value * 7919 % 1000003 as x from range({})",
        mib * ROWS_PER_MIB
    );
    db.table("t", &numbers).await;
    let slow = |arguments: &[ColumnarValue]| {
        std::thread::sleep(Duration::from_millis(3));
        Ok(arguments[0].clone())
    };
    let slow = create_udf(
        "slow",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(slow),
    );
    db.ctx.register_udf(slow.clone());
    db.plain.register_udf(slow);
    db
}

/// What a running query would hold.
async fn occupy(db: &Fixture, bytes: usize) -> Vec<Block> {
    let share = Share::named("query").at_least(BLOCK_BYTES);
    let [pool] = db.runtime.admit([share]).await.unwrap();
    let mut blocks = Vec::new();
    for _ in 0..bytes / BLOCK_BYTES {
        let mut block = pool.allocate(BLOCK_BYTES).await.unwrap();
        fastrand::Rng::with_seed(1).fill(&mut block);
        blocks.push(block.unpin());
    }
    blocks
}

async fn create(db: &Fixture, name: &str, options: &str, column: &str) {
    db.run(&format!(
        "create materialized view {name} with ({options}) as select {column} as x from t"
    ))
    .await;
}

const DIGEST: &str = "select count(*), bit_xor(x) from (select slow(x) as x from t)";

#[tokio::test]
async fn the_views_of_least_worth_make_room_and_nothing_is_spilled() {
    let db = with_numbers(16 * MIB, 64 * MIB, 4).await;
    create(
        &db,
        "popular",
        "pageable = false, expected_reads = 1000000",
        "x + 1",
    )
    .await;
    create(&db, "idle", "pageable = false, expected_reads = 0", "x + 2").await;
    create(
        &db,
        "costly",
        "pageable = false, expected_reads = 1000000",
        "slow(x)",
    )
    .await;
    let blocks = occupy(&db, 5 * MIB).await;
    let states: Vec<_> = db
        .views
        .list()
        .await
        .iter()
        .map(|view| view.state)
        .collect();
    assert_eq!(
        states,
        [
            ViewState::InMemory,
            ViewState::Discarded,
            ViewState::InMemory
        ]
    );
    assert!(blocks.iter().all(Block::is_resident));
    assert_eq!(db.runtime.stats().tiers[0].bytes_written, 0);
    assert_eq!(
        db.run("select count(x) from idle").await,
        [(4 * ROWS_PER_MIB).to_string()]
    );
}

#[tokio::test]
async fn a_costly_view_moves_to_disk_unless_it_may_not() {
    let db = with_numbers(16 * MIB, 64 * MIB, 2).await;
    for (options, state) in [
        ("pageable = true", ViewState::OnDisk),
        ("discardable = false", ViewState::OnDisk),
        ("pageable = false", ViewState::Discarded),
    ] {
        create(&db, "v", options, "slow(x)").await;
        db.reclaim_all().await;
        assert_eq!(db.info("v").await.state, state, "{options}");
        assert_eq!(db.check(DIGEST).await, state == ViewState::OnDisk);
        db.run("drop materialized view v").await;
    }
}

#[tokio::test]
async fn a_view_may_be_larger_than_memory() {
    let db = with_numbers(4 * MIB, 64 * MIB, 12).await;
    create(&db, "v", "pageable = true", "slow(x)").await;
    assert_eq!(db.info("v").await.state, ViewState::OnDisk);
    db.answered(&[DIGEST]).await;
    assert!(db.runtime.stats().memory.peak_bytes <= 4 * MIB);

    create(&db, "w", "pageable = false", "x + 1").await;
    assert_eq!(db.info("w").await.state, ViewState::Discarded);
    assert_eq!(
        db.run("select count(x) from w").await,
        [(12 * ROWS_PER_MIB).to_string()]
    );
}

#[tokio::test]
async fn a_view_on_disk_yields_the_disk_too() {
    let db = with_numbers(4 * MIB, 8 * MIB, 6).await;
    create(&db, "v", "pageable = true", "slow(x)").await;
    assert_eq!(db.info("v").await.state, ViewState::OnDisk);
    drop(occupy(&db, 9 * MIB).await);
    assert_eq!(db.info("v").await.state, ViewState::Discarded);
    db.unanswered(&[DIGEST]).await;
}

#[tokio::test]
async fn a_view_that_is_being_read_survives_pressure_and_its_drop() {
    let db = with_numbers(8 * MIB, 64 * MIB, 4).await;
    create(&db, "v", "pageable = false", "x + 1").await;
    let frame = db.ctx.sql("select x from v").await.unwrap();
    let mut stream = frame.execute_stream().await.unwrap();
    let mut batches = vec![stream.try_next().await.unwrap().unwrap()];
    assert_eq!(db.hits().await, 1);

    let blocks = occupy(&db, 5 * MIB).await;
    db.reclaim_all().await;
    assert!(
        db.runtime.stats().memory.used_bytes < MIB,
        "a waiting reader pins nothing"
    );
    db.run("drop materialized view v").await;
    batches.extend(stream.try_collect::<Vec<_>>().await.unwrap());
    drop(blocks);

    let (mut read, mut expected) = (
        text(&batches),
        super::rows(&db.plain, "select x + 1 from t").await.unwrap(),
    );
    read.sort();
    expected.sort();
    assert!(read == expected);
}

#[tokio::test]
async fn a_sort_that_spills_can_read_a_view() {
    let db = with_numbers(6 * MIB, 256 * MIB, 4).await;
    db.run("create materialized view v with (discardable = false) as select x from t")
        .await;
    db.answered(&["select bit_xor(y) from (select lag(x) over (order by x) - x as y from t)"])
        .await;
    assert!(db.runtime.stats().tiers[0].bytes_written > 0);
}
