//! The threads that evaluate morsels, and the queues between them and the thread that reads the input.
//!
//! Workers take morsels in order, and the reader takes results only from the oldest. Nobody waits for
//! ever: the oldest morsel has a worker, and either has all of its input or is the one being fed.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;

use arrow::array::RecordBatch;
use parking_lot::{Condvar, Mutex};
use spillring::Pool;

use super::morsels::Part;
use crate::Result;
use crate::window::chunk::UNKNOWN;
use crate::window::plan::WindowPlan;
use crate::window::serial::{Progress, ResultColumns, Serial};
use crate::workers::spawn_failed;

struct Morsel {
    input: VecDeque<RecordBatch>,
    wanted: Range<u64>,
    output: VecDeque<ResultColumns>,
    output_bytes: usize,
    /// Once its worker is done: the frames that a segment tree helped with.
    outcome: Option<std::thread::Result<Result<u64>>>,
}

impl Morsel {
    /// Whether more input will be added.
    fn is_open(&self) -> bool {
        self.wanted.end == UNKNOWN
    }
}

#[derive(Default)]
struct Queue {
    morsels: VecDeque<Morsel>,
    /// The number of the oldest morsel, and that of the first that has no worker.
    oldest: usize,
    unassigned: usize,
    is_stopped: bool,
}

impl Queue {
    fn morsel(&mut self, number: usize) -> &mut Morsel {
        &mut self.morsels[number - self.oldest]
    }
}

struct Shared {
    plan: WindowPlan,
    pool: Pool,
    /// A worker waits while its morsel has this much output.
    output_bytes: usize,
    queue: Mutex<Queue>,
    wakes_workers: Condvar,
    wakes_reader: Condvar,
}

/// What the reader should do next.
pub(super) enum Next {
    Deliver(ResultColumns),
    Feed,
    End,
}

pub(super) struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    most_threads: usize,
    pub tree_frames: u64,
}

fn size_bytes(results: &ResultColumns) -> usize {
    results
        .columns
        .iter()
        .map(|column| column.get_buffer_memory_size())
        .sum()
}

impl Workers {
    pub fn new(plan: &WindowPlan, pool: &Pool, most_threads: usize, output_bytes: usize) -> Self {
        let shared = Shared {
            plan: plan.clone(),
            pool: pool.clone(),
            output_bytes,
            queue: Mutex::default(),
            wakes_workers: Condvar::new(),
            wakes_reader: Condvar::new(),
        };
        Self {
            shared: Arc::new(shared),
            threads: Vec::new(),
            most_threads,
            tree_frames: 0,
        }
    }

    /// The most morsels that are queued for this many threads.
    pub fn most_morsels(threads: usize) -> usize {
        threads + 2
    }

    pub fn have_started(&self) -> bool {
        !self.threads.is_empty()
    }

    /// The results that wait for the reader, in bytes.
    pub fn output_bytes(&self) -> usize {
        self.shared
            .queue
            .lock()
            .morsels
            .iter()
            .map(|morsel| morsel.output_bytes)
            .sum()
    }

    /// The rows that wait for a worker.
    pub fn input_rows(&self) -> usize {
        let queue = self.shared.queue.lock();
        queue
            .morsels
            .iter()
            .flat_map(|morsel| &morsel.input)
            .map(RecordBatch::num_rows)
            .sum()
    }

    pub fn send(&mut self, Part { batches, wanted }: Part) -> Result<()> {
        let mut queue = self.shared.queue.lock();
        if let Some(morsel) = queue.morsels.back_mut().filter(|morsel| morsel.is_open()) {
            morsel.input.extend(batches);
            morsel.wanted = wanted;
        } else {
            queue.morsels.push_back(Morsel {
                input: batches.into(),
                wanted,
                output: VecDeque::new(),
                output_bytes: 0,
                outcome: None,
            });
            if self.threads.len() < self.most_threads {
                let (shared, thread) = (
                    self.shared.clone(),
                    std::thread::Builder::new().name("spillring-window".into()),
                );
                self.threads
                    .push(thread.spawn(move || shared.work()).map_err(spawn_failed)?);
            }
        }
        self.shared.wakes_workers.notify_all();
        Ok(())
    }

    /// Waits until there are results to deliver, or room for input while `has_input`.
    pub fn next(&mut self, has_input: bool) -> Result<Next> {
        let mut queue = self.shared.queue.lock();
        loop {
            if let Some(oldest) = queue.morsels.front_mut() {
                if let Some(results) = oldest.output.pop_front() {
                    if oldest.output_bytes >= self.shared.output_bytes {
                        self.shared.wakes_workers.notify_all();
                    }
                    oldest.output_bytes -= size_bytes(&results);
                    return Ok(Next::Deliver(results));
                } else if let Some(outcome) = oldest.outcome.take() {
                    self.tree_frames += outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
                    queue.morsels.pop_front();
                    queue.oldest += 1;
                    continue;
                }
            }
            let has_room = match queue.morsels.back() {
                Some(newest) if newest.is_open() => newest.input.len() <= 1,
                _ => queue.morsels.len() < Self::most_morsels(self.most_threads),
            };
            if has_input && has_room {
                return Ok(Next::Feed);
            } else if queue.morsels.is_empty() {
                return Ok(Next::End);
            }
            self.shared.wakes_reader.wait(&mut queue);
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.queue.lock().is_stopped = true;
        self.shared.wakes_workers.notify_all();
        // A worker's panic was caught, and is of no interest once its results are not.
        self.threads
            .drain(..)
            .for_each(|thread| drop(thread.join()));
    }
}

impl Shared {
    fn work(&self) {
        while let Some(number) = self.wait_for(|queue| {
            let is_queued = queue.unassigned < queue.oldest + queue.morsels.len();
            queue.unassigned += usize::from(is_queued);
            is_queued.then(|| queue.unassigned - 1)
        }) {
            let outcome = catch_unwind(AssertUnwindSafe(|| self.evaluate(number)));
            self.queue.lock().morsel(number).outcome = Some(outcome);
            self.wakes_reader.notify_one();
        }
    }

    /// Calls `attempt` until it succeeds. `None` if the workers are stopped.
    fn wait_for<T>(&self, mut attempt: impl FnMut(&mut Queue) -> Option<T>) -> Option<T> {
        let mut queue = self.queue.lock();
        while !queue.is_stopped {
            if let Some(found) = attempt(&mut queue) {
                return Some(found);
            }
            self.wakes_reader.notify_one();
            self.wakes_workers.wait(&mut queue);
        }
        None
    }

    fn evaluate(&self, number: usize) -> Result<u64> {
        let mut serial = Serial::new(&self.plan, &self.pool, None)?;
        serial.wanted = self.queue.lock().morsel(number).wanted.clone();
        loop {
            match serial.advance()? {
                Progress::Results(results) => {
                    let mut queue = self.queue.lock();
                    let morsel = queue.morsel(number);
                    morsel.output_bytes += size_bytes(&results);
                    morsel.output.push_back(results);
                    drop(queue);
                    let has_room = |queue: &mut Queue| {
                        (queue.morsel(number).output_bytes < self.output_bytes).then_some(())
                    };
                    if self.wait_for(has_room).is_none() {
                        break;
                    }
                }
                Progress::NeedsInput => {
                    let next_batch = |queue: &mut Queue| {
                        let morsel = queue.morsel(number);
                        let batch = morsel.input.pop_front();
                        if morsel.is_open() && morsel.input.len() == 1 {
                            self.wakes_reader.notify_one();
                        }
                        (batch.is_some() || !morsel.is_open())
                            .then(|| (batch, morsel.wanted.clone()))
                    };
                    let Some((batch, wanted)) = self.wait_for(next_batch) else {
                        break;
                    };
                    serial.wanted = wanted;
                    serial.feed(batch)?;
                }
                Progress::Finished => break,
            }
        }
        Ok(serial.tree_frames())
    }
}
