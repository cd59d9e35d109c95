//! The progress bar: rows, memory and spill rate. It shows only on a terminal, for a slow statement.

use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{BinaryBytes, HumanCount, ProgressBar, ProgressStyle};
use spillring::Runtime;

use crate::{Progress, terminal};

const TICK: Duration = Duration::from_millis(250);

/// Shows the bar until it is dropped.
pub(super) struct Bar {
    _running: mpsc::Sender<()>,
}

impl Bar {
    pub(super) fn show(progress: &Progress, runtime: &Runtime) -> Option<Self> {
        if !std::io::stderr().is_terminal() {
            return None;
        }
        let bar = new_bar(progress);
        terminal::show_bar(bar.clone());

        let (running, ended) = mpsc::channel();
        let (runtime, progress) = (runtime.clone(), progress.clone());
        let mut last = (Instant::now(), spilled_bytes(&runtime.stats()));
        let ticker = move || {
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let stats = runtime.stats();
                let now = (Instant::now(), spilled_bytes(&stats));
                let rate = (now.1 - last.1) as f64 / (now.0 - last.0).as_secs_f64();
                last = now;
                let (read, written) = (progress.input_rows(), progress.output_rows());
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

impl Drop for Bar {
    fn drop(&mut self) {
        terminal::clear_bar();
    }
}

/// The bar's length counts each row twice, in and out, as a sort or a window has it.
fn new_bar(progress: &Progress) -> ProgressBar {
    let (bar, template) = match progress.expected_input_rows() {
        Some(rows) => (
            ProgressBar::new(rows.saturating_mul(2)),
            "{bar:10} {elapsed} {wide_msg}",
        ),
        None => (ProgressBar::no_length(), "{spinner} {elapsed} {wide_msg}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

fn spilled_bytes(stats: &spillring::Stats) -> u64 {
    stats.tiers.iter().map(|tier| tier.bytes_written).sum()
}
