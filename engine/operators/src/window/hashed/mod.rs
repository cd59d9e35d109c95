//! Windows over input whose partitions are mixed together, without a sort.
//!
//! Running aggregates and ranks keep one state for each partition in a hash table, and their rows pass
//! straight through ([`running`]). All other rows are hash partitioned ([`buckets`]), brought together
//! by key in their order of arrival ([`groups`]), and evaluated as sorted input would be.

mod buckets;
mod groups;
mod numbering;
mod running;

use std::fmt;

use arrow::array::RecordBatch;
use spillring::Pool;

use self::groups::Groups;
use self::running::RunningStates;
use super::call::Call;
use super::plan::WindowPlan;
use super::run::{WindowMetrics, Windowed};
use crate::Result;

/// What is needed beyond the minimum of a window over sorted input.
pub(super) const MINIMUM_BYTES: usize = buckets::THREAD_BYTES;

type Input<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

/// The output of [`Window::run_hashed`](super::Window::run_hashed). It gives its memory back as soon
/// as it ends or fails.
pub struct HashWindowed<'a> {
    plan: WindowPlan,
    pool: Pool,
    phase: Phase<'a>,
    metrics: WindowMetrics,
}

enum Phase<'a> {
    Unstarted(Vec<Call>, Vec<Input<'a>>),
    Running(Box<RunningStates>, Input<'a>),
    Grouped(Box<Windowed<Groups>>),
    Ended,
}

impl<'a> HashWindowed<'a> {
    pub(super) fn new(
        plan: WindowPlan,
        calls: Vec<Call>,
        pool: Pool,
        inputs: Vec<Input<'a>>,
    ) -> Self {
        Self {
            plan,
            pool,
            phase: Phase::Unstarted(calls, inputs),
            metrics: WindowMetrics::default(),
        }
    }

    /// The work done up to the last batch.
    pub fn metrics(&self) -> WindowMetrics {
        self.metrics
    }

    fn advance(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            self.phase = match std::mem::replace(&mut self.phase, Phase::Ended) {
                Phase::Unstarted(calls, mut inputs) => {
                    let states = if inputs.len() == 1 {
                        RunningStates::new(&self.plan, &calls, &self.pool)?
                    } else {
                        None
                    };
                    match states {
                        Some(states) => Phase::Running(Box::new(states), inputs.remove(0)),
                        None => self.group(inputs)?,
                    }
                }
                Phase::Running(mut states, mut input) => {
                    if let Some(batch) = states.next(&mut input)? {
                        self.phase = Phase::Running(states, input);
                        return Ok(Some(batch));
                    }
                    drop(input);
                    match states.into_overflow() {
                        Some(rows) => self.group(vec![Box::new(rows)])?,
                        None => Phase::Ended,
                    }
                }
                Phase::Grouped(mut windowed) => {
                    let batch = windowed.next().transpose()?;
                    self.metrics = windowed.metrics();
                    if batch.is_some() {
                        self.phase = Phase::Grouped(windowed);
                    }
                    return Ok(batch);
                }
                Phase::Ended => return Ok(None),
            };
        }
    }

    fn group(&self, inputs: Vec<Input>) -> Result<Phase<'a>> {
        let _span = tracing::debug_span!("partition window by hash").entered();
        let splitter = buckets::Splitter::new(&self.plan, &self.pool)?;
        let buckets = splitter.split_inputs(inputs, self.plan.threads)?;
        let groups = Groups::new(splitter, buckets, self.plan.threads)?;
        Ok(Phase::Grouped(Box::new(Windowed::new(
            self.plan.clone(),
            self.pool.clone(),
            groups,
        ))))
    }
}

impl Iterator for HashWindowed<'_> {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}

impl fmt::Debug for HashWindowed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HashWindowed")
            .field("schema", &self.plan.schema())
            .finish_non_exhaustive()
    }
}
