//! The window operator alone, over ordered input. Only the part `threads` uses more than one thread.
//!
//! An argument, such as `widths`, `others`, `wide`, `growth` or `threads`, runs that part only.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringViewArray};
use serde_json::{Map, Value, json};
use spillring::{Runtime, RuntimeBuilder};
use spillring_operators::SortKey;
use spillring_operators::window::{Bound, Call, Exclusion, Frame, Function, Offset, Window};

const ROWS: usize = 2_000_000;
const BATCH_ROWS: usize = 8_000;
const WIDTHS: [usize; 4] = [11, 1_001, 4_001, 1_000_001];
/// The baseline is timed on as many rows as make about this many steps of its fold.
const BASELINE_STEPS: usize = 32_000_000;
/// Threads are compared on more rows, so that starting them is a small part of the time.
const LONG_ROWS: usize = 8 * ROWS;
const ROUNDS: usize = 3;

const TIME: usize = 0;
const FLOAT: usize = 1;
const TEXT: usize = 2;
const INTEGER: usize = 3;
/// A key that changes every fourth row or so.
const GROUP: usize = 4;

struct Bench {
    batches: Vec<RecordBatch>,
    roomy: Runtime,
}

fn runtime(limit_bytes: usize) -> Runtime {
    let builder = match std::env::var_os("SPILLRING_CONFIG") {
        Some(path) => RuntimeBuilder::from_config_file(path).unwrap(),
        None => Runtime::builder(),
    };
    builder.with_memory_limit(limit_bytes).build().unwrap()
}

fn batches(rows: usize) -> Vec<RecordBatch> {
    let (mut rng, mut group) = (fastrand::Rng::with_seed(1), 0);
    let batch = |start: usize| {
        let rows = || start as i64..(start + BATCH_ROWS) as i64;
        let mut integers = |value: &mut dyn FnMut(&mut fastrand::Rng, i64) -> i64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(
                rows().map(|row| value(&mut rng, row)),
            ))
        };
        let time = integers(&mut |rng, row| row * 10 + rng.i64(0..10));
        let integer = integers(&mut |rng, _| rng.i64(0..1_000_000));
        let groups = integers(&mut |rng, _| {
            group += i64::from(rng.u8(..4) == 0);
            group
        });
        let float = Arc::new(Float64Array::from_iter_values(
            rows().map(|_| rng.f64() * 1e3),
        ));
        let texts = rows().map(|_| format!("{:032x}", rng.u128(..)));
        let text = Arc::new(StringViewArray::from_iter_values(texts));
        let columns: [ArrayRef; 5] = [time, float, text, integer, groups];
        RecordBatch::try_from_iter(["t", "f", "s", "i", "g"].into_iter().zip(columns)).unwrap()
    };
    (0..rows).step_by(BATCH_ROWS).map(batch).collect()
}

fn ahead(function: &Function, width: usize) -> Call {
    let frame = Frame::rows(Bound::CurrentRow, Bound::following(width as u64 - 1));
    Call::new("a", function.clone()).with_frame(frame)
}

fn least(times: impl IntoIterator<Item = f64>) -> f64 {
    times.into_iter().fold(f64::INFINITY, f64::min)
}

impl Bench {
    fn window(&self, partition_by: &[usize], call: Call) -> Window {
        let order_by = vec![SortKey::new(TIME, Default::default())];
        let window = Window::new(
            self.batches[0].schema(),
            partition_by.to_vec(),
            order_by,
            vec![call],
        );
        window.unwrap().with_kept_columns(vec![]).unwrap()
    }

    /// Nanoseconds a row for the first `wanted` rows of output, of `rows` rows of input.
    fn time(&self, runtime: &Runtime, window: &Window, rows: usize, wanted: usize) -> f64 {
        let [pool] = runtime.admit_blocking([window.share()]).unwrap();
        let input = self
            .batches
            .iter()
            .cycle()
            .take(rows / BATCH_ROWS)
            .cloned()
            .map(Ok);
        let start = Instant::now();
        let mut output = window.run(&pool, input).with_row_count(rows as u64);
        let mut done = 0;
        while done < wanted {
            done += black_box(output.next().unwrap().unwrap()).num_rows();
        }
        drop(output);
        start.elapsed().as_nanos() as f64 / done as f64
    }

    /// Nanoseconds a row when each frame is folded row by row.
    fn baseline(&self, function: &Function, width: usize) -> f64 {
        let rows = (BASELINE_STEPS / width).min(ROWS);
        if !matches!(function, Function::Max(TEXT)) {
            let window = self
                .window(&[], ahead(function, width))
                .folding_each_frame()
                .unwrap();
            return self.time(&self.roomy, &window, ROWS, rows);
        }
        let columns = self
            .batches
            .iter()
            .map(|batch| batch.column(TEXT).as_string_view());
        let texts: Vec<&str> = columns.flatten().flatten().take(rows + width - 1).collect();
        let start = Instant::now();
        let greatest = texts
            .windows(width)
            .map(|frame| frame.iter().copied().max());
        let rows = black_box(greatest.collect::<Vec<_>>()).len();
        start.elapsed().as_nanos() as f64 / rows as f64
    }

    fn widths(&self, report: &mut Map<String, Value>) {
        let functions = [
            ("min", Function::Min(FLOAT)),
            ("max", Function::Max(FLOAT)),
            ("sum", Function::Sum(FLOAT)),
            ("count", Function::Count(FLOAT)),
            ("avg", Function::Avg(FLOAT)),
            ("stddev", Function::StddevSamp(FLOAT)),
            ("max_string", Function::Max(TEXT)),
        ];
        println!("ns a row at widths {WIDTHS:?} (and folding each frame row by row)");
        let (mut speedups, mut growth, mut nanos) = ([f64::INFINITY; 3], 0_f64, Map::new());
        for (name, function) in functions {
            let (mut ours, mut folded) = ([f64::INFINITY; 4], [f64::INFINITY; 3]);
            for (index, width) in (0..ROUNDS).flat_map(|_| WIDTHS.into_iter().enumerate()) {
                let window = self.window(&[], ahead(&function, width));
                ours[index] = ours[index].min(self.time(&self.roomy, &window, ROWS, ROWS));
                if let Some(folded) = folded.get_mut(index) {
                    *folded = folded.min(self.baseline(&function, width));
                }
            }
            print!("{name:<12}");
            for index in 0..folded.len() {
                print!("{:7.1} ({:7.1})", ours[index], folded[index]);
                if name != "count" {
                    speedups[index] = speedups[index].min(folded[index] / ours[index]);
                }
            }
            println!("{:7.1}", ours[3]);
            growth = growth.max(ours[3] / ours[1]);
            nanos.insert(name.into(), json!(ours.map(rounded)));
        }
        for (width, speedup) in WIDTHS.into_iter().zip(speedups) {
            report.insert(format!("speedup_w{width}"), json!(rounded(speedup)));
        }
        report.insert("width_growth".into(), json!(rounded(growth)));
        report.insert("ns_per_row".into(), nanos.into());
    }

    fn others(&self) {
        use Function::*;
        let call = |function| Call::new("a", function);
        let recent = Frame::range(Bound::preceding(10_000), Bound::CurrentRow);
        let without_row = Frame::rows(Bound::preceding(500), Bound::following(500))
            .excluding(Exclusion::CurrentRow);
        let variable = Frame::rows(Bound::Preceding(Offset::Column(INTEGER)), Bound::CurrentRow);
        let calls = [
            ("row_number", call(RowNumber)),
            ("rank", call(Rank)),
            ("percent_rank", call(PercentRank)),
            ("ntile", call(Ntile(100))),
            (
                "lag",
                call(Lag {
                    column: FLOAT,
                    offset: 1,
                    default: None,
                }),
            ),
            ("first_value of strings", call(FirstValue(TEXT))),
            (
                "last_value ignore nulls",
                call(LastValue(FLOAT)).ignore_nulls(),
            ),
            ("running sum", call(Sum(FLOAT))),
            ("avg, range 10,000", call(Avg(FLOAT)).with_frame(recent)),
            ("max, 1,001 rows", ahead(&Max(FLOAT), 1_001)),
            ("integer max, 1,001 rows", ahead(&Max(INTEGER), 1_001)),
            ("integer sum, 1,001 rows", ahead(&Sum(INTEGER), 1_001)),
            ("string max, 1,001 rows", ahead(&Max(TEXT), 1_001)),
            ("median, 1,001 rows", ahead(&Median(FLOAT), 1_001)),
            (
                "sum, exclude current row",
                call(Sum(FLOAT)).with_frame(without_row),
            ),
            (
                "sum, offset from a column",
                call(Sum(FLOAT)).with_frame(variable),
            ),
            ("min_by, 1,001 rows", ahead(&MinBy(TEXT, FLOAT), 1_001)),
            ("array_agg, 3 rows", ahead(&ArrayAgg(TEXT), 3)),
            (
                "count distinct, 1,001 rows",
                ahead(&Count(INTEGER), 1_001).distinct(),
            ),
        ];
        println!("\nns a row in one partition, and in partitions of about 4 rows");
        for (name, call) in calls {
            let [one, many] = [&[][..], &[GROUP]].map(|partition_by| {
                let window = self.window(partition_by, call.clone());
                least((0..ROUNDS).map(|_| self.time(&self.roomy, &window, ROWS, ROWS)))
            });
            println!("{name:<28}{one:7.1}{many:7.1}");
        }
    }

    fn wide(&self) {
        let behind = |function, rows| {
            Call::new("a", function)
                .with_frame(Frame::rows(Bound::preceding(rows), Bound::CurrentRow))
        };
        let running = Call::new("a", Function::Count(TEXT)).distinct();
        let calls = [
            (
                "stddev, 3M-row frame, 6M rows",
                behind(Function::StddevSamp(FLOAT), 3_000_000),
                3 * ROWS,
            ),
            (
                "string max, 3M-row frame, 6M rows",
                behind(Function::Max(TEXT), 3_000_000),
                3 * ROWS,
            ),
            (
                "median, 10M-row frame, 12M rows",
                behind(Function::Median(FLOAT), 10_000_000),
                6 * ROWS,
            ),
            ("running distinct count, 2M strings", running, ROWS),
        ];
        println!("\nns a row in 16 MiB, and MiB spilled");
        for (name, call, rows) in calls {
            let tight = runtime(16 << 20);
            let nanos = self.time(&tight, &self.window(&[], call), rows, rows);
            let spilled: u64 = tight
                .stats()
                .tiers
                .iter()
                .map(|tier| tier.bytes_written)
                .sum();
            println!("{name:<36}{nanos:7.1}{:7}", spilled >> 20);
        }
    }

    fn growth(&self, report: &mut Map<String, Value>) {
        let to_end = Frame::rows(Bound::CurrentRow, Bound::Unbounded);
        let window = self.window(&[], Call::new("a", Function::Min(FLOAT)).with_frame(to_end));
        let (window, tight) = (
            window.with_kept_columns(vec![TIME]).unwrap(),
            runtime(16 << 20),
        );
        let round = |_| [4_000_000, 16_000_000].map(|rows| self.time(&tight, &window, rows, rows));
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        let [small, large] = [0, 1].map(|size| least(rounds.iter().map(|round| round[size])));
        println!(
            "\nmin to the partition's end in 16 MiB: {small:.1} ns a row at 4M rows, {large:.1} at 16M"
        );
        report.insert("rows_growth".into(), json!(rounded(large / small)));
    }

    fn threads(&self, report: &mut Map<String, Value>) {
        let stddev = || ahead(&Function::StddevSamp(FLOAT), 1_001);
        let recent = Frame::range(Bound::preceding(10_000), Bound::CurrentRow);
        let cases = [
            ("stddev", &[][..], stddev(), LONG_ROWS),
            ("stddev_range", &[], stddev().with_frame(recent), LONG_ROWS),
            ("stddev_small_partitions", &[GROUP], stddev(), LONG_ROWS),
            ("median", &[], ahead(&Function::Median(FLOAT), 1_001), ROWS),
        ];
        let measure = |(_, partition_by, call, rows): &(&str, &[usize], Call, usize)| {
            let time = |threads| {
                let window = self.window(partition_by, call.clone());
                self.time(&self.roomy, &window.with_threads(threads), *rows, *rows)
            };
            let (one, two) = (time(1), time(2));
            let apart = std::thread::scope(|scope| {
                let other = scope.spawn(|| time(1));
                (time(1) + other.join().unwrap()) / 4.0
            });
            [one, two, apart]
        };
        // A host may put both cores on one physical core for seconds, so the cases take turns.
        let round = |_| cases.each_ref().map(measure);
        let rounds: Vec<_> = (0..3 * ROUNDS).map(round).collect();
        println!("\nns a row over frames of about 1,000 rows: on one thread, on two, and for two");
        println!("separate windows at once, which is the most that the cores give");
        for (case, (name, ..)) in cases.iter().enumerate() {
            let [one, two, apart] =
                [0, 1, 2].map(|index| least(rounds.iter().map(|round| round[case][index])));
            println!(
                "{name:<28}{one:7.1}{two:7.1}{:7.2}x{apart:7.1}{:7.2}x",
                one / two,
                one / apart
            );
            report.insert(
                format!("two_thread_speedup_{name}"),
                json!(rounded(one / two)),
            );
        }
    }
}

fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

fn main() {
    spillring::tune_allocator();
    let only = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'));
    let runs = |part: &str| only.as_ref().is_none_or(|only| only == part);
    let bench = Bench {
        batches: batches(ROWS),
        roomy: runtime(512 << 20),
    };
    let mut report = Map::new();
    if runs("widths") {
        bench.widths(&mut report);
    }
    if runs("others") {
        bench.others();
    }
    if runs("wide") {
        bench.wide();
    }
    if runs("growth") {
        bench.growth(&mut report);
    }
    if runs("threads") {
        let batches = batches(LONG_ROWS);
        Bench { batches, ..bench }.threads(&mut report);
    }
    println!("{}", Value::Object(report));
}
