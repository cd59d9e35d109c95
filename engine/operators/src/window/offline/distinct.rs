//! `count`, `sum` and `avg` of the distinct values of each frame.
//!
//! From one frame to the next some values are deleted and others inserted. Once it is known which of
//! those updates change the set of distinct values, an exact, invertible aggregate can follow them.

use std::ops::{ControlFlow, Range};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::batch::FrameBatch;
use super::driver::Solver;
use super::multiset::{Updates, Visit, set_changes};
use super::superaccumulator::Superaccumulator;
use crate::Result;
use crate::fold::{Count, ExactSum, FloatSum, Fold};
use crate::ordinal::{self, Ordinal, floats};
use crate::window::bounds::{MOST_RANGES, Update};
use crate::window::buffer::{SpillableBuffer, Workspace};
use crate::window::bytes::{ByteStrings, Codec, StringReader};

/// A fold whose rows can be subtracted again exactly.
pub(in crate::window) trait InvertibleFold: Fold {
    type Accumulator;
    /// Whether [`add`](Self::add) looks at its value.
    const READS_VALUES: bool = true;

    /// Gives each value as bytes that are equal if the values are.
    fn encode(&self, values: &ArrayRef, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.load(std::slice::from_ref(values), values.len())?
            .iter()
            .try_for_each(|leaf| each(bytes_of(leaf)))
    }

    fn empty() -> Self::Accumulator;

    /// Adds a value once, or minus once.
    fn add(accumulator: &mut Self::Accumulator, value: &[u8], times: i64);

    fn state(accumulator: &Self::Accumulator) -> Self::State;
}

impl InvertibleFold for Count {
    type Accumulator = i64;
    const READS_VALUES: bool = false;

    fn encode(&self, values: &ArrayRef, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if matches!(values.data_type(), DataType::Int64 | DataType::Int32) {
            return ordinal::load::<i64>(values)?
                .iter()
                .try_for_each(|value| each(bytes_of(value)));
        }
        let encoded = Codec::new(values.data_type())?.encode(values)?;
        (0..values.len()).try_for_each(|index| each(encoded.get(index)))
    }

    fn empty() -> i64 {
        0
    }

    fn add(count: &mut i64, _value: &[u8], times: i64) {
        *count += times;
    }

    fn state(count: &i64) -> i64 {
        *count
    }
}

impl InvertibleFold for FloatSum {
    type Accumulator = (Superaccumulator, i64);

    fn encode(&self, values: &ArrayRef, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        // Adding zero turns -0.0 into 0.0.
        let canonical = |value: &f64| ordinal::from_float(value + 0.0);
        floats(values)?
            .values()
            .iter()
            .try_for_each(|value| each(bytes_of(&canonical(value))))
    }

    fn empty() -> Self::Accumulator {
        (Superaccumulator::new(), 0)
    }

    fn add((sum, count): &mut Self::Accumulator, value: &[u8], times: i64) {
        sum.add(ordinal::to_float(pod_read_unaligned(value)), times);
        *count += times;
    }

    fn state((sum, count): &Self::Accumulator) -> [f64; 2] {
        [sum.sum(), *count as f64]
    }
}

impl<K: Ordinal, const N: usize> InvertibleFold for ExactSum<K, N>
where
    [u64; N]: Pod,
{
    type Accumulator = [u64; N];

    fn empty() -> [u64; N] {
        Self::EMPTY
    }

    fn add(sum: &mut [u64; N], value: &[u8], times: i64) {
        let row = Self::lift(pod_read_unaligned(value));
        *sum = Self::combine(*sum, if times > 0 { row } else { Self::inverse(row) });
    }

    fn state(sum: &[u64; N]) -> [u64; N] {
        *sum
    }
}

/// For each range of a frame, one for the values that are deleted and one for those inserted.
type Readers = [[StringReader; 2]; MOST_RANGES];

/// The updates through all the frames of a batch.
struct BatchUpdates<'a> {
    batch: &'a FrameBatch,
    values: &'a ByteStrings,
}

impl Updates for BatchUpdates<'_> {
    fn replay(&self, visit: Visit) -> Result<ControlFlow<()>> {
        let mut readers = Readers::default();
        for delta in self.batch.deltas() {
            let delta = delta?;
            for (update, indexes) in delta.updates {
                let reader = &mut readers[delta.range][update as usize];
                for index in indexes {
                    if visit(update, reader.get(self.values, index)?)?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

pub(in crate::window) struct Distinct<T: InvertibleFold> {
    fold: T,
    space: Workspace,
    values: ByteStrings,
    /// For each frame.
    states: SpillableBuffer<T::State>,
}

impl<T: InvertibleFold> Distinct<T> {
    pub fn new(fold: T, space: &Workspace) -> Result<Self> {
        Ok(Self {
            fold,
            space: space.clone(),
            values: ByteStrings::new(space)?,
            states: SpillableBuffer::new(space),
        })
    }
}

impl<T: InvertibleFold> Solver for Distinct<T> {
    fn append(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.fold
            .encode(&arguments[0], |value| self.values.push(&[value]))
    }

    fn release_before(&mut self, value: u64) -> Result<()> {
        self.values.release_before(value)
    }

    fn solve(&mut self, batch: &FrameBatch) -> Result<()> {
        let values = &self.values;
        let changes = set_changes(&BatchUpdates { batch, values }, &self.space)?;
        let (mut changes, mut readers, mut total) = (changes.all(), Readers::default(), T::empty());
        self.states.clear();
        for delta in batch.deltas() {
            let delta = delta?;
            for (update, indexes) in delta.updates {
                let reader = &mut readers[delta.range][update as usize];
                for (index, changes_set) in indexes.zip(&mut changes) {
                    if changes_set? == 1 {
                        let value = if T::READS_VALUES {
                            reader.get(values, index)?
                        } else {
                            &[]
                        };
                        T::add(
                            &mut total,
                            value,
                            if update == Update::Insert { 1 } else { -1 },
                        );
                    }
                }
            }
            if delta.is_last_range {
                self.states.push(T::state(&total))?;
            }
        }
        Ok(())
    }

    fn answers(&mut self, frames: Range<u64>) -> Result<ArrayRef> {
        self.fold.finish(&self.states.read_next(frames)?)
    }

    fn follows_updates(&self) -> bool {
        true
    }
}
