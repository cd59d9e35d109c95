//! How long a demand read takes beside clients that flood the disk, and how fairly those share it.
//!
//! The baseline is the same ring in arrival order at depth 32. The two alternate in short rounds,
//! so that a disk whose speed drifts affects both alike.

#[path = "../flood/mod.rs"]
mod flood;
mod plot;
mod shares;

use std::path::Path;
use std::time::{Duration, Instant};

use flood::*;
use hdrhistogram::Histogram;
use spillring_io::*;

const ROUNDS: usize = 7;
const TURN: Duration = Duration::from_millis(300);
/// Between reads, as an operator computes on each block.
const PAUSE: Duration = Duration::from_micros(500);
const NEIGHBOURS: [usize; 3] = [1, 4, 16];

/// One line of the table.
struct Case {
    order: Order,
    neighbours: usize,
    micros: Histogram<u64>,
    mib_per_second: Vec<f64>,
}

impl Case {
    fn name(&self) -> String {
        match (self.neighbours, self.order) {
            (0, _) => "alone".to_owned(),
            (count, Order::Arrival) => format!("arrival order, {count}"),
            (count, _) => format!("scheduled, {count}"),
        }
    }

    fn p99(&self) -> f64 {
        self.micros.value_at_quantile(0.99) as f64
    }

    fn take_turn(&mut self, file: &File) -> Outcome {
        let streams = (0..self.neighbours).flat_map(|_| {
            let client = Client::new();
            [Class::SpillWrite, Class::Prefetch]
                .map(|class| scattered(client.clone(), class, BLOCK_BYTES, 4))
        });
        let (reads_before, mut seconds) = (self.micros.len(), 0.0);
        let rates = flood(file, &Vec::from_iter(streams), unregistered, || {
            seconds = read_on_demand(file, &mut self.micros)?.as_secs_f64();
            Ok(())
        })?;
        let blocks_per_second =
            rates.iter().sum::<f64>() + (self.micros.len() - reads_before) as f64 / seconds;
        self.mib_per_second
            .push(blocks_per_second * BLOCK_BYTES as f64 / f64::from(1 << 20));
        Ok(())
    }
}

fn scattered(client: Client, class: Class, len: usize, depth: usize) -> Stream {
    Stream {
        client,
        class,
        len,
        depth,
        block: |_| fastrand::u64(..),
    }
}

/// Times blocking reads, from submission until the reader runs again.
fn read_on_demand(file: &File, micros: &mut Histogram<u64>) -> Outcome<Duration> {
    let (start, client, mut buffer) = (
        Instant::now(),
        Client::new(),
        AlignedBuf::zeroed(BLOCK_BYTES),
    );
    while start.elapsed() < TURN {
        std::thread::sleep(PAUSE);
        let offset = fastrand::u64(..FILE_BYTES / BLOCK_BYTES as u64) * BLOCK_BYTES as u64;
        let (asked, result);
        asked = Instant::now();
        (result, buffer) =
            futures::executor::block_on(client.run(Request::read(file, offset, buffer)));
        micros.record(asked.elapsed().as_micros() as u64)?;
        result?;
    }
    Ok(start.elapsed())
}

fn main() -> Outcome {
    let (folder, kind) = hottest_tier()?;
    let scheduler = Scheduler::new(Backend::Auto)?;
    let options = DeviceOptions::new("tier", kind);
    let scheduled = written_file(&scheduler.add_device(options.clone())?, &folder)?;
    let in_arrival_order = written_file(
        &scheduler.add_device(options.with_order(Order::Arrival).with_depth(32))?,
        &folder,
    )?;

    let contended = NEIGHBOURS
        .into_iter()
        .flat_map(|count| [(Order::Scheduled, count), (Order::Arrival, count)]);
    let mut cases = Vec::new();
    for (order, neighbours) in [(Order::Scheduled, 0)].into_iter().chain(contended) {
        cases.push(Case {
            order,
            neighbours,
            micros: Histogram::new(3)?,
            mib_per_second: Vec::new(),
        });
    }
    for _ in 0..ROUNDS {
        for case in &mut cases {
            case.take_turn(if case.order == Order::Arrival {
                &in_arrival_order
            } else {
                &scheduled
            })?;
        }
    }

    println!(
        "256 KiB demand reads in {}, on {}",
        folder.display(),
        scheduler.backend()
    );
    println!(
        "{:<20}{:>8}{:>10}{:>10}{:>10}{:>12}",
        "neighbours", "reads", "p50 ms", "p99 ms", "p99.9 ms", "all MiB/s"
    );
    for case in &cases {
        let [p50, p99, p999] =
            [0.5, 0.99, 0.999].map(|quantile| case.micros.value_at_quantile(quantile) as f64 / 1e3);
        let (name, reads, rate) = (case.name(), case.micros.len(), median(&case.mib_per_second));
        println!("{name:<20}{reads:>8}{p50:>10.2}{p99:>10.2}{p999:>10.2}{rate:>12.0}");
    }
    let share_error = shares::measure(&scheduler, &folder, kind)?;
    let plot_file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("contention.svg");
    std::fs::create_dir_all(env!("CARGO_TARGET_TMPDIR"))?;
    std::fs::write(&plot_file, plot::draw(&cases))?;
    println!("\nThe plot is in {}", plot_file.display());

    let [idle, .., busy, baseline] = &cases[..] else {
        unreachable!("there are seven cases")
    };
    let summary = serde_json::json!({
        "p99_over_idle": rounded(busy.p99() / idle.p99()),
        "fifo_p99_over_p99": rounded(baseline.p99() / busy.p99()),
        "throughput_over_fifo": rounded(median(&busy.mib_per_second) / median(&baseline.mib_per_second)),
        "share_error": rounded(share_error),
    });
    println!("{summary}");
    Ok(())
}
