//! Aggregates that need every value of a frame at once: `array_agg`, `string_agg`, and a host's
//! aggregate with `DISTINCT` or `ORDER BY`.
//!
//! Rows are stored in Arrow's row format. A frame in the window's order is read from there. For any
//! other order, or for `DISTINCT`, an ordered map follows the rows that enter and leave the frame.
//! Either way, time and memory are in proportion to the values that make up one result.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeStringBuilder, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, cast, concat};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::row::{RowConverter, Rows, SortField};

use crate::flat::flat_bytes;
use crate::foreign::Aggregate;
use crate::hash::WorkingMemory;
use crate::key::canonical;
use crate::ordinal::validity;
use crate::window::bounds::{Frames, MOST_RANGES, Ranges, Selection, Update, each_frame, updates};
use crate::window::buffer::{Workspace, pieces};
use crate::window::bytes::{ByteStrings, StringReader};
use crate::window::chunk::Chunk;
use crate::window::copies::take_prefix;
use crate::window::evaluator::{Evaluator, Inputs};
use crate::{Error, Result, SortKey};

/// What an entry of the ordered map costs beside its bytes.
const ENTRY_BYTES: usize = 80;
/// Memory for a large frame is reserved in steps of this size.
const STEP_BYTES: usize = 1 << 20;
/// A stored row ends with the length of its sort key.
type KeyLength = [u8; size_of::<usize>()];

/// What is made of a frame's values.
#[derive(Clone, Debug)]
pub(in crate::window) enum Combiner {
    List,
    Text { delimiter: String },
    Foreign(Arc<dyn Aggregate>),
}

/// A call that collects, checked against the input's schema.
#[derive(Debug)]
pub(in crate::window) struct Collection {
    combiner: Combiner,
    inputs: Inputs,
    argument_types: Vec<DataType>,
    arguments: RowConverter,
    order_columns: Vec<usize>,
    order: RowConverter,
    distinct: bool,
}

impl Collection {
    pub fn new(
        combiner: Combiner,
        inputs: Inputs,
        order: &[SortKey],
        distinct: bool,
        schema: &Schema,
    ) -> Result<Self> {
        let type_of = |column| schema.field(column).data_type().clone();
        let argument_types: Vec<_> = inputs.arguments.iter().copied().map(type_of).collect();
        let ascending = |data_type: &DataType| {
            SortField::new_with_options(data_type.clone(), SortOptions::new(false, false))
        };
        let key = |key: &SortKey| SortField::new_with_options(type_of(key.column()), key.options());
        Ok(Self {
            combiner,
            inputs,
            arguments: RowConverter::new(argument_types.iter().map(ascending).collect())?,
            argument_types,
            order_columns: order.iter().map(SortKey::column).collect(),
            order: RowConverter::new(order.iter().map(key).collect())?,
            distinct,
        })
    }

    pub fn result_type(&self) -> Result<DataType> {
        Ok(match &self.combiner {
            Combiner::Foreign(aggregate) => aggregate.result_type(),
            _ => self
                .combine(&self.arguments.empty_rows(0, 0), &[])?
                .data_type()
                .clone(),
        })
    }

    fn is_ordered(&self) -> bool {
        self.distinct || !self.order_columns.is_empty()
    }

    /// One result for each of `frames`, which are consecutive ranges of `values`.
    fn combine(&self, values: &Rows, frames: &[Range<usize>]) -> Result<ArrayRef> {
        let mut columns = self.arguments.convert_rows(values)?;
        match &self.combiner {
            Combiner::List => {
                if i32::try_from(values.num_rows()).is_err() {
                    return Err(Error::Overflow(
                        "a list has more than 2,147,483,647 items".into(),
                    ));
                }
                let items = columns.remove(0);
                let field = Field::new_list_field(items.data_type().clone(), true).into();
                let offsets = OffsetBuffer::from_lengths(frames.iter().map(Range::len));
                let nulls = validity(frames, |frame| !frame.is_empty());
                Ok(Arc::new(ListArray::try_new(field, offsets, items, nulls)?))
            }
            Combiner::Text { delimiter } => {
                let strings = cast(&columns[0], &DataType::LargeUtf8)?;
                let (strings, mut text) = (strings.as_string::<i64>(), String::new());
                let mut texts =
                    LargeStringBuilder::with_capacity(frames.len(), strings.value_data().len());
                for frame in frames {
                    text.clear();
                    for index in frame.clone() {
                        text.extend([
                            if index > frame.start {
                                delimiter.as_str()
                            } else {
                                ""
                            },
                            strings.value(index),
                        ]);
                    }
                    texts.append_option(Some(&text).filter(|_| !frame.is_empty()));
                }
                Ok(Arc::new(texts.finish()))
            }
            Combiner::Foreign(aggregate) => {
                let result = |frame: &Range<usize>| {
                    // The row format drops dictionary encodings, which the accumulator expects.
                    let typed = |(column, data_type): (&ArrayRef, _)| {
                        cast(&column.slice(frame.start, frame.len()), data_type)
                    };
                    let arguments = columns.iter().zip(&self.argument_types).map(typed);
                    let mut accumulator = aggregate.accumulator()?;
                    if !frame.is_empty() {
                        accumulator.update(&arguments.collect::<Result<Vec<_>, _>>()?)?;
                    }
                    match accumulator.finish()? {
                        result if result.len() == 1 => Ok(result),
                        _ => Err(Error::Invalid(format!(
                            "the aggregate {aggregate:?} gave a result that is not one row"
                        ))),
                    }
                };
                let results = frames.iter().map(result).collect::<Result<Vec<_>>>()?;
                Ok(concat(
                    &results.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
                )?)
            }
        }
    }
}

/// The rows that count, and the frame that was last read from them.
struct StoredRows {
    call: Arc<Collection>,
    /// For each row its sort key, its arguments and a [`KeyLength`].
    rows: ByteStrings,
    count: u64,
    /// For each range of a frame, one for the rows that leave and one for those that enter.
    readers: [[StringReader; 2]; MOST_RANGES],
    /// If the call has an order: the rows of `held`, and how many copies of each there are.
    ordered: BTreeMap<Vec<u8>, u64>,
    ordered_bytes: usize,
    held: Ranges,
    /// Covers the ordered map and the frame being read, once they are large.
    memory: FrameMemory,
}

struct FrameMemory {
    reservation: WorkingMemory,
    steps: usize,
}

impl FrameMemory {
    /// Grows to `bytes`, less a part of a step. A frame that cannot fit makes the next pin fail.
    #[inline]
    fn cover(&mut self, bytes: usize) -> Result<()> {
        self.set_steps(self.steps.max(bytes / STEP_BYTES))
    }

    fn shrink_to(&mut self, bytes: usize) -> Result<()> {
        self.set_steps(self.steps.min(bytes / STEP_BYTES))
    }

    #[inline]
    fn set_steps(&mut self, steps: usize) -> Result<()> {
        match std::mem::replace(&mut self.steps, steps) {
            before if before == steps => Ok(()),
            _ => self.reservation.resize(steps * STEP_BYTES),
        }
    }
}

impl StoredRows {
    /// `columns` are the arguments and then the ordering keys.
    fn append(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let call = &self.call;
        let canonical =
            |columns: &[ArrayRef]| columns.iter().map(canonical).collect::<Result<Vec<_>>>();
        let (arguments, keys) = columns.split_at(call.argument_types.len());
        let arguments = match call.distinct {
            true => call.arguments.convert_columns(&canonical(arguments)?)?,
            false => call.arguments.convert_columns(arguments)?,
        };
        let keys = (!keys.is_empty())
            .then(|| Result::<_>::Ok(call.order.convert_columns(&canonical(keys)?)?))
            .transpose()?;
        for (index, arguments) in arguments.iter().enumerate() {
            let key = keys.as_ref().map_or(&[][..], |keys| keys.row(index).data());
            // The row's number keeps ties in the window's order.
            let number = self.count.to_be_bytes();
            let number = if key.is_empty() || call.distinct {
                &[][..]
            } else {
                &number[..]
            };
            let key_length: KeyLength = (key.len() + number.len()).to_le_bytes();
            self.rows
                .push(&[key, number, arguments.data(), &key_length])?;
            self.count += 1;
        }
        Ok(())
    }

    /// Appends the arguments of the rows of `frame` to `values`, and returns their size in bytes.
    fn read(&mut self, frame: &Ranges, values: &mut Rows) -> Result<usize> {
        if self.call.is_ordered() {
            self.move_to(frame)?;
        }
        let (parser, mut bytes) = (self.call.arguments.parser(), 0);
        let mut push = |stored: &[u8]| {
            let (row, key_length): (_, &KeyLength) =
                stored.split_last_chunk().expect("it was stored");
            values.push(parser.parse(&row[usize::from_le_bytes(*key_length)..]));
            bytes += stored.len();
            // The values exist as rows and as a result at once.
            self.memory.cover(self.ordered_bytes + 2 * bytes)
        };
        if self.call.is_ordered() {
            self.ordered.keys().try_for_each(|row| push(row))?;
        } else {
            for (rows, [reader, _]) in frame.iter().zip(&mut self.readers) {
                rows.clone()
                    .try_for_each(|index| push(reader.get(&self.rows, index)?))?;
            }
        }
        self.memory.shrink_to(self.ordered_bytes + 2 * bytes)?;
        Ok(bytes)
    }

    fn move_to(&mut self, frame: &Ranges) -> Result<()> {
        for ((held, next), readers) in self.held.iter_mut().zip(frame).zip(&mut self.readers) {
            for (update, indexes) in updates(held, next.clone()) {
                for index in indexes {
                    let row = readers[update as usize].get(&self.rows, index)?;
                    match (update, self.ordered.get_mut(row)) {
                        (Update::Insert, Some(copies)) => *copies += 1,
                        (Update::Delete, Some(copies @ 2..)) => *copies -= 1,
                        (Update::Insert, None) => {
                            self.ordered.insert(row.to_vec(), 1);
                            self.ordered_bytes += row.len() + ENTRY_BYTES;
                            self.memory.cover(self.ordered_bytes)?;
                        }
                        (Update::Delete, _) => {
                            self.ordered.remove(row);
                            self.ordered_bytes -= row.len() + ENTRY_BYTES;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn release_before(&mut self, floor: u64) -> Result<()> {
        // A row is read once more when it leaves the ordered map.
        let held = self.held.iter().filter(|rows| !rows.is_empty());
        self.rows
            .release_before(held.map(|rows| rows.start).fold(floor, u64::min))
    }
}

pub(in crate::window) struct Collecting {
    frames: Frames,
    selection: Selection,
    stored: StoredRows,
    /// The next frames, among the rows that count.
    pending: VecDeque<Ranges>,
    /// The results last computed, and the frame of the last of them.
    computed: Option<(ArrayRef, Ranges)>,
    /// The index among those results of each row that has yet to be given out.
    ready: Vec<u32>,
    result_bytes: usize,
}

impl Collecting {
    pub const PAGES: usize = 32;

    pub fn new(call: Arc<Collection>, frames: Frames, space: &Workspace) -> Result<Self> {
        Ok(Self {
            selection: Selection::new(space, frames.motion()),
            frames,
            stored: StoredRows {
                call,
                rows: ByteStrings::new(space)?,
                count: 0,
                readers: Default::default(),
                ordered: BTreeMap::new(),
                ordered_bytes: 0,
                held: Ranges::default(),
                memory: FrameMemory {
                    reservation: WorkingMemory::new(&space.pool, 0),
                    steps: 0,
                },
            },
            pending: VecDeque::new(),
            computed: None,
            ready: Vec::new(),
            result_bytes: space.result_bytes(),
        })
    }

    /// Makes the results of some pending frames ready. Equal frames are computed once.
    fn compute(&mut self) -> Result<()> {
        if let Some((results, last)) = &self.computed {
            while self.pending.pop_front_if(|frame| frame == last).is_some() {
                self.ready.push(results.len() as u32 - 1);
            }
        }
        if !self.ready.is_empty() || self.pending.is_empty() {
            return Ok(());
        }
        self.computed = None;
        let mut values = self.stored.call.arguments.empty_rows(0, 0);
        let (mut frames, mut last, mut bytes) = (Vec::new(), Ranges::default(), 0);
        while let Some(frame) = self.pending.pop_front_if(|_| bytes < self.result_bytes) {
            if frames.is_empty() || frame != last {
                let first = values.num_rows();
                bytes += self.stored.read(&frame, &mut values)?;
                frames.push(first..values.num_rows());
                last = frame;
            }
            self.ready.push(frames.len() as u32 - 1);
        }
        self.computed = Some((self.stored.call.combine(&values, &frames)?, last));
        Ok(())
    }
}

impl Evaluator for Collecting {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.frames.append(chunk)?;
        let call = &self.stored.call;
        let columns = [&call.inputs.arguments[..], &call.order_columns].concat();
        let columns = self
            .selection
            .keep(chunk, call.inputs.present(chunk)?, &columns)?;
        // Rows that share a long value each get a copy of it, so few are encoded at a time.
        let (rows, bytes) = (
            columns[0].len(),
            columns
                .iter()
                .map(|column| flat_bytes(column))
                .sum::<usize>(),
        );
        let piece_rows = rows.div_ceil(bytes / self.result_bytes + 1).max(1);
        pieces(0..rows as u64, piece_rows).try_for_each(|piece| {
            let slice = |column: &ArrayRef| {
                column.slice(piece.start as usize, (piece.end - piece.start) as usize)
            };
            self.stored
                .append(&columns.iter().map(slice).collect::<Vec<_>>())
        })
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        if self.ready.is_empty() {
            if self.pending.is_empty() {
                let ranges = self
                    .selection
                    .renumber_ranges(&self.frames.peek_ranges()?)?;
                self.stored.release_before(ranges[0].floor)?;
                self.pending.extend(each_frame(&ranges));
                self.frames.advance(self.pending.len());
            }
            self.compute()?;
        }
        let Some((results, _)) = self.computed.as_ref().filter(|_| !self.ready.is_empty()) else {
            return Ok(None);
        };
        let has_no_repeats = self.ready.iter().copied().eq(0..results.len() as u32);
        let results = match has_no_repeats {
            true => results.clone(),
            false => take_prefix(results, &self.ready, self.result_bytes)?,
        };
        self.ready.drain(..results.len());
        Ok(Some(results))
    }
}
