//! The progress bar: rows, memory and spill rate. It shows only on a terminal, for a slow statement.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs};
use indicatif::{BinaryBytes, HumanCount, ProgressBar, ProgressStyle};
use spillring::Runtime;

use crate::terminal;

const TICK: Duration = Duration::from_millis(250);

/// Shows the bar until it is dropped.
pub(super) struct Progress {
    _running: mpsc::Sender<()>,
}

impl Progress {
    pub(super) fn show(
        plan: &Arc<dyn ExecutionPlan>,
        runtime: &Runtime,
        rows: &Arc<AtomicU64>,
    ) -> Option<Self> {
        if !std::io::stderr().is_terminal() {
            return None;
        }
        let mut scans = Vec::new();
        find_leaves(plan, &mut scans);
        let bar = new_bar(&scans);
        terminal::show_bar(bar.clone());

        let (running, ended) = mpsc::channel();
        let (runtime, rows) = (runtime.clone(), rows.clone());
        let mut last = (Instant::now(), spilled_bytes(&runtime.stats()));
        let ticker = move || {
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let stats = runtime.stats();
                let now = (Instant::now(), spilled_bytes(&stats));
                let rate = (now.1 - last.1) as f64 / (now.0 - last.0).as_secs_f64();
                last = now;
                let read = scans
                    .iter()
                    .filter_map(|scan| scan.metrics()?.output_rows())
                    .sum::<usize>() as u64;
                let written = rows.load(Ordering::Relaxed);
                let message = format!(
                    "rows {} in, {} out | memory {} | spill {}/s",
                    HumanCount(read),
                    HumanCount(written),
                    BinaryBytes(stats.memory.used_bytes as u64),
                    BinaryBytes(rate as u64),
                );
                terminal::update_bar(&bar, read + written, message);
            }
        };
        std::thread::Builder::new()
            .name("progress".to_owned())
            .spawn(ticker)
            .ok()?;
        Some(Self { _running: running })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        terminal::clear_bar();
    }
}

/// The bar's length counts each row twice, in and out, as a sort or a window has it.
fn new_bar(scans: &[Arc<dyn ExecutionPlan>]) -> ProgressBar {
    let rows_of = |scan: &Arc<dyn ExecutionPlan>| {
        scan.statistics_from_inputs(&[], &StatisticsArgs::new())
            .ok()?
            .num_rows
            .get_value()
            .copied()
    };
    let (bar, template) = match scans.iter().map(rows_of).sum::<Option<usize>>() {
        Some(rows) => (
            ProgressBar::new(2 * rows as u64),
            "{bar:10} {elapsed} {wide_msg}",
        ),
        None => (ProgressBar::no_length(), "{spinner} {elapsed} {wide_msg}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

fn find_leaves(plan: &Arc<dyn ExecutionPlan>, leaves: &mut Vec<Arc<dyn ExecutionPlan>>) {
    match &plan.children()[..] {
        [] => leaves.push(plan.clone()),
        children => children.iter().for_each(|child| find_leaves(child, leaves)),
    }
}

fn spilled_bytes(stats: &spillring::Stats) -> u64 {
    stats.tiers.iter().map(|tier| tier.bytes_written).sum()
}
