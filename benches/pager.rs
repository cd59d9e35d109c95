//! One moving-window computation through pins, through the pager, and over a plain `Vec`.
//!
//! A pass stores random values, then takes their moving maximum segment by segment. The spilling
//! passes hold ten times the budget, and visit the segments in order or shuffled.

use std::collections::VecDeque;
use std::time::Instant;

use serde_json::json;
use spillring::collections::PagedVec;
use spillring::pager::Pager;
use spillring::{Pool, Result, Runtime, RuntimeBuilder};

const LIMIT_BYTES: usize = 32 << 20;
const SPILLED_SEGMENTS: usize = 10 * LIMIT_BYTES / SEGMENT_BYTES;
const RESIDENT_SEGMENTS: usize = 256;
const SEGMENT_BYTES: usize = 256 << 10;
const SEGMENT_LEN: usize = SEGMENT_BYTES / 8;
const FRAME_ROWS: usize = 1000;
const ROUNDS: usize = 3;

/// The sum of each row's maximum over the last `FRAME_ROWS` rows.
#[derive(Default)]
struct MovingMax {
    falling: VecDeque<(usize, u64)>,
    rows: usize,
    sum: u64,
}

impl MovingMax {
    /// Never inlined, so that every kind of storage runs the very same code.
    #[inline(never)]
    fn feed(&mut self, values: &[u64]) {
        for &value in values {
            while self.falling.pop_back_if(|last| last.1 <= value).is_some() {}
            self.falling.push_back((self.rows, value));
            self.falling
                .pop_front_if(|first| first.0 + FRAME_ROWS <= self.rows);
            self.sum = self.sum.wrapping_add(self.falling[0].1);
            self.rows += 1;
        }
    }
}

/// Makes each segment's values in turn.
fn produce(segments: usize, mut store: impl FnMut(usize, &[u64]) -> Result<()>) -> Result<()> {
    let (mut rng, mut values) = (fastrand::Rng::with_seed(1), vec![0; SEGMENT_LEN]);
    (0..segments).try_for_each(|segment| {
        values.fill_with(|| rng.u64(..));
        store(segment * SEGMENT_LEN, &values)
    })
}

/// What a pass computed, and how long storing and reading took.
struct Pass {
    sum: u64,
    store_seconds: f64,
    read_seconds: f64,
}

fn read(
    started: Instant,
    order: &[usize],
    mut feed: impl FnMut(&mut MovingMax, usize) -> Result<()>,
) -> Result<Pass> {
    let (store_seconds, mut window) = (started.elapsed().as_secs_f64(), MovingMax::default());
    for segment in order {
        feed(&mut window, segment * SEGMENT_LEN)?;
    }
    let read_seconds = started.elapsed().as_secs_f64() - store_seconds;
    Ok(Pass {
        sum: window.sum,
        store_seconds,
        read_seconds,
    })
}

fn over_slice(storage: &mut [u64], order: &[usize]) -> Result<Pass> {
    let started = Instant::now();
    produce(order.len(), |start, values| {
        storage[start..][..SEGMENT_LEN].copy_from_slice(values);
        Ok(())
    })?;
    read(started, order, |window, start| {
        window.feed(&storage[start..][..SEGMENT_LEN]);
        Ok(())
    })
}

fn through_pins(pool: Pool, order: &[usize]) -> Result<Pass> {
    let (started, mut storage) = (
        Instant::now(),
        PagedVec::with_block_bytes(&pool, SEGMENT_BYTES),
    );
    produce(order.len(), |_, values| storage.extend_from_slice(values))?;
    read(started, order, |window, start| {
        window.feed(&storage.slice_from(start)?);
        Ok(())
    })
}

fn through_pager(pool: Pool, order: &[usize]) -> Result<Pass> {
    let pager = Pager::new(pool)?;
    let pass = over_slice(&mut pager.region(order.len() * SEGMENT_LEN)?, order)?;
    pager.status().map(|()| pass)
}

fn over_vec(_: Pool, order: &[usize]) -> Result<Pass> {
    over_slice(&mut vec![0; order.len() * SEGMENT_LEN], order)
}

/// Alternates `baseline` with the pager, prints their median passes, and returns the ratio.
fn compare(
    title: &str,
    runtime: &Runtime,
    baseline: fn(Pool, &[usize]) -> Result<Pass>,
    order: &[usize],
) -> Result<f64> {
    let mut passes = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (side, run) in passes.iter_mut().zip([baseline, through_pager]) {
            let [pool] = runtime.admit_blocking([Pager::share(title)])?;
            side.push(run(pool, order)?);
        }
    }
    assert!(
        passes
            .iter()
            .flatten()
            .all(|pass| pass.sum == passes[0][0].sum)
    );
    let total = |pass: &Pass| pass.store_seconds + pass.read_seconds;
    let [baseline, paged] = passes.map(|mut side| {
        side.sort_by(|a, b| total(a).total_cmp(&total(b)));
        side.swap_remove(ROUNDS / 2)
    });
    let ratio = total(&paged) / total(&baseline);
    let cell = |pass: &Pass| format!("{:.3} + {:.3}", pass.store_seconds, pass.read_seconds);
    println!(
        "{title:<18} {:>16} {:>16} {ratio:>6.2}",
        cell(&baseline),
        cell(&paged)
    );
    Ok(ratio)
}

fn main() -> Result<()> {
    let builder = match std::env::var_os("SPILLRING_CONFIG") {
        Some(file) => RuntimeBuilder::from_config_file(file)?,
        None => Runtime::builder(),
    };
    let tight = builder.clone().with_memory_limit(LIMIT_BYTES).build()?;
    let roomy = builder
        .with_memory_limit(4 * RESIDENT_SEGMENTS * SEGMENT_BYTES)
        .build()?;
    let mut order: Vec<usize> = (0..SPILLED_SEGMENTS).collect();

    println!(
        "{:<18} {:>16} {:>16} {:>6}",
        "store + read, s", "baseline", "pager", "ratio"
    );
    let resident = compare(
        "resident, vs Vec",
        &roomy,
        over_vec,
        &order[..RESIDENT_SEGMENTS],
    )?;
    assert_eq!(roomy.stats().pager.dirty_evictions, 0);
    let sequential = compare("in order, vs pins", &tight, through_pins, &order)?;
    fastrand::Rng::with_seed(2).shuffle(&mut order);
    let random = compare("shuffled, vs pins", &tight, through_pins, &order)?;

    let report = json!({
        "sequential_over_pins": sequential,
        "random_over_pins": random,
        "resident_over_vec": resident,
        "pager": tight.stats().pager,
    });
    println!("{report}");
    Ok(())
}
