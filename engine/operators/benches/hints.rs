//! What the operators' hints gain on real queries, when the SSD holds only part of the spill.
//!
//! The baseline fills the SSD first whatever the hints, and never moves a block. Both disks are
//! simulated, in virtual time, and a run's time is the sum of their clocks.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray, Float64Array, Int64Array, RecordBatch};
use spillring::{IoBackend, Runtime, Tier, TierKind};
use spillring_io::{DeviceOptions, Scheduler, SimulatedDisk, Simulation};
use spillring_operators::window::{Bound, Call, Frame, Function};
use spillring_operators::{Sort, SortKey, Window};

const BATCHES: u64 = 500;
const BATCH_ROWS: usize = 4000;
const PAYLOAD_BYTES: usize = 112;
const DATA_BYTES: u64 = BATCHES * (BATCH_ROWS * (PAYLOAD_BYTES + 16)) as u64;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Query {
    name: &'static str,
    function: Function,
    preceding: u64,
    /// How many rows the consumer reads.
    limit: usize,
}

fn batch(seed: u64) -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(seed);
    let times: Int64Array = (0..BATCH_ROWS).map(|_| random.i64(..)).collect();
    let values: Float64Array = (0..BATCH_ROWS).map(|_| random.f64()).collect();
    let mut noise = vec![0; BATCH_ROWS * PAYLOAD_BYTES];
    random.fill(&mut noise);
    let payload = FixedSizeBinaryArray::new(PAYLOAD_BYTES as i32, noise.into(), None);
    let columns: [(&str, ArrayRef); 3] = [
        ("time", Arc::new(times)),
        ("value", Arc::new(values)),
        ("payload", Arc::new(payload)),
    ];
    RecordBatch::try_from_iter(columns).expect("the columns are of one length")
}

/// Simulated disk time: until the sort has all its input, and from then on.
fn disk_seconds(query: &Query, hinted: bool) -> Result<[f64; 2]> {
    let scheduler = Scheduler::new(IoBackend::Threads)?;
    let disk = |name, kind| {
        scheduler.add_simulated_device(DeviceOptions::new(name, kind), Simulation::new(1))
    };
    let disks = [disk("ssd", TierKind::Ssd)?, disk("hdd", TierKind::Hdd)?];
    let clock = || {
        disks
            .iter()
            .map(|disk| disk.now().as_secs_f64())
            .sum::<f64>()
    };
    let tier = |disk: &SimulatedDisk| {
        Tier::new(disk.device().name(), "simulated").with_device(disk.device().clone())
    };
    let runtime = Runtime::builder()
        .with_memory_limit(24 << 20)
        .with_tier(tier(&disks[0]).with_capacity(DATA_BYTES / 2))
        .with_tier(tier(&disks[1]))
        .with_tiering(hinted)
        .build()?;

    let (schema, order_by) = (batch(0).schema(), vec![SortKey::new(0, Default::default())]);
    let sort = Sort::new(schema.clone(), order_by.clone())?;
    let sort = sort.with_expected_rows(BATCHES as usize * BATCH_ROWS);
    let frame = Frame::rows(Bound::preceding(query.preceding), Bound::CurrentRow);
    let call = Call::new("result", query.function.clone()).with_frame(frame);
    let window = Window::new(schema, Vec::new(), order_by, vec![call])?;
    let [sort_pool, window_pool] = runtime.admit_blocking([sort.share(), window.share()])?;

    let sorted = sort.run(&sort_pool, vec![(0..BATCHES).map(|seed| Ok(batch(seed)))])?;
    let (intake, mut rows) = (clock(), 0);
    let mut output = window.run(&window_pool, sorted);
    while rows < query.limit
        && let Some(batch) = output.next()
    {
        rows += batch?.num_rows();
    }
    Ok([intake, clock() - intake])
}

fn main() -> Result<()> {
    let query = |name, function, preceding, limit| Query {
        name,
        function,
        preceding,
        limit,
    };
    let queries = [
        query("moving_max", Function::Max(1), 1000, usize::MAX),
        query("first_rows", Function::Max(1), 1000, 10_000),
        query("wide_median", Function::Median(1), 1_000_000, usize::MAX),
    ];
    println!(
        "{} MiB in 24 MiB; a simulated SSD of half that size, and a simulated HDD",
        DATA_BYTES >> 20
    );
    println!(
        "{:<14}{:>24}{:>24}",
        "disk seconds", "overflow: in + out", "hinted: in + out"
    );
    let mut ratios = serde_json::json!({ "simulated": true });
    for query in &queries {
        let (overflow, hinted) = (disk_seconds(query, false)?, disk_seconds(query, true)?);
        let show = |[intake, rest]: [f64; 2]| format!("{intake:.2} + {rest:.2}");
        println!(
            "{:<14}{:>24}{:>24}",
            query.name,
            show(overflow),
            show(hinted)
        );
        let total = |parts: [f64; 2]| parts[0] + parts[1];
        ratios[format!("{}_speedup", query.name)] = (total(overflow) / total(hinted)).into();
    }
    println!("{ratios}");
    Ok(())
}
