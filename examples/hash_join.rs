//! A partitioned hash join with no spill code, beside a second operator on the same runtime, in a
//! tenth of their data's size.
//!
//!     cargo run --release --example hash_join

use std::collections::HashMap;
use std::thread;
use std::time::Instant;

use spillring::collections::{PagedVec, RowContainer, RowId};
use spillring::{Need, Pool, Result, Runtime, Share};

const PARTITIONS: usize = 32;
const ROW_BYTES: usize = 128;
const BATCH_ROWS: usize = 2048;
/// A key and an id, with the slack of a hash table.
const ENTRY_BYTES: usize = 40;

/// A key, a value and padding.
type Row = [u8; ROW_BYTES];

fn row(key: u64, value: u64) -> Row {
    let mut row = [0; ROW_BYTES];
    row[..8].copy_from_slice(&key.to_le_bytes());
    row[8..16].copy_from_slice(&value.to_le_bytes());
    row
}

fn field(row: &[u8], index: usize) -> u64 {
    bytemuck::pod_read_unaligned::<u64>(&row[8 * index..][..8]).to_le()
}

/// Splits rows by key. The containers hold any amount, so this needs no check for memory.
fn partition(pool: &Pool, rows: impl Iterator<Item = Row>) -> Result<Vec<RowContainer>> {
    // Every partition has a block that is filling, and those should all stay in memory.
    let block_bytes = (pool.share_bytes() / (4 * PARTITIONS)).clamp(4 << 10, 256 << 10);
    let mut partitions: Vec<_> = (0..PARTITIONS)
        .map(|_| RowContainer::with_block_bytes(pool, block_bytes.next_power_of_two()))
        .collect();
    partitions
        .iter_mut()
        .for_each(|rows| rows.hint(Need::Later));
    for row in rows {
        let hash = field(&row, 0).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        partitions[hash as usize % PARTITIONS].append(&row)?;
    }
    Ok(partitions)
}

/// Joins `probe` to `build`, whose keys are unique, and calls `emit` with the values of each pair.
fn hash_join(
    pool: &Pool,
    build: impl Iterator<Item = Row>,
    probe: impl Iterator<Item = Row>,
    mut emit: impl FnMut(u64, u64),
) -> Result<()> {
    let (build, probe) = (partition(pool, build)?, partition(pool, probe)?);
    for (build, probe) in build.into_iter().zip(probe) {
        // The table is on the heap, so the budget has to be told of it. The rows stay in blocks.
        let _budget = pool.reserve_blocking(build.len() * ENTRY_BYTES)?;
        let mut table = HashMap::<u64, RowId>::with_capacity(build.len());
        let mut reader = build.reader();
        while let Some((id, row)) = reader.next_row()? {
            table.insert(field(row, 0), id);
        }
        drop(reader);

        let mut reader = probe.reader();
        let (mut matches, mut values) = (Vec::new(), Vec::new());
        loop {
            let next = reader.next_row()?;
            if let Some((_, row)) = next
                && let Some(&id) = table.get(&field(row, 0))
            {
                matches.push(id);
                values.push(field(row, 1));
            }
            if matches.len() == BATCH_ROWS || next.is_none() {
                build.visit(&matches, |position, row| -> Result<()> {
                    emit(field(row, 1), values[position]);
                    Ok(())
                })?;
                matches.clear();
                values.clear();
            }
            if next.is_none() {
                break;
            }
        }
    }
    Ok(())
}

/// The second operator: counts the values that are above all later ones, by reading backwards.
fn count_peaks(pool: &Pool, values: impl Iterator<Item = u64>) -> Result<u64> {
    let mut stored = PagedVec::with_block_bytes(pool, 64 << 10);
    stored.extend(values)?;
    let (mut cursor, mut highest, mut peaks) = (stored.cursor(), None, 0);
    for index in (0..stored.len()).rev() {
        let value = Some(cursor.get(index)?);
        peaks += u64::from(value > highest);
        highest = highest.max(value);
    }
    Ok(peaks)
}

fn run(limit_bytes: usize) -> Result<()> {
    // Twice the limit in customers, six times in orders, twice in readings.
    let customers = (2 * limit_bytes / ROW_BYTES) as u64;
    let (orders, readings) = (3 * customers, (2 * limit_bytes / 8) as u64);

    let runtime = Runtime::builder().with_memory_limit(limit_bytes).build()?;
    let table_bytes = 2 * customers as usize / PARTITIONS * ENTRY_BYTES;
    let [join_pool, peaks_pool] = runtime.admit_blocking([
        Share::named("join")
            .at_least(table_bytes + (1 << 20))
            .expecting(8 * limit_bytes),
        Share::named("peaks")
            .at_least(64 << 10)
            .expecting(2 * limit_bytes),
    ])?;

    let started = Instant::now();
    let sawtooth = (0..readings).map(move |index| (readings - index) * (index % 2));
    let peaks = thread::spawn(move || count_peaks(&peaks_pool, sawtooth));
    let (mut pairs, mut wrong) = (0, 0);
    hash_join(
        &join_pool,
        (0..customers).map(|key| row(key, !key)),
        (0..orders).map(|order| row(order % customers, order)),
        |customer, order| {
            pairs += 1;
            wrong += u64::from(!customer != order % customers);
        },
    )?;
    let peaks = peaks.join().expect("the second operator panicked")?;
    assert_eq!((pairs, wrong, peaks), (orders, 0, readings / 2));

    let stats = runtime.stats();
    assert!(stats.memory.peak_bytes <= limit_bytes);
    println!(
        "{pairs} pairs and {peaks} peaks in {:.2?}",
        started.elapsed()
    );
    println!("data: {} MiB", (10 * limit_bytes) >> 20);
    println!("peak memory: {} MiB", stats.memory.peak_bytes >> 20);
    println!(
        "written, after compression: {} MiB",
        stats.tiers[0].bytes_written >> 20
    );
    Ok(())
}

fn main() -> Result<()> {
    run(32 << 20)
}

#[test]
fn both_operators_are_right_in_a_tenth_of_their_data() -> Result<()> {
    run(2 << 20)
}
