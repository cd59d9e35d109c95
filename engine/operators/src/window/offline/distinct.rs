//! `count`, `sum` and `avg` of the distinct values of each frame.
//!
//! From one frame to the next some values leave and others enter. Once it is known which of those
//! moves change the set of values, an exact tally can follow them.

use std::ops::{ControlFlow, Range};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::firsts::{Move, Moves, Visit, firsts};
use super::ledger::Ledger;
use super::{Solver, Span, changes};
use crate::Result;
use crate::fold::{Count, ExactSum, FloatSum, Fold};
use crate::ordinal::{self, Ordinal, floats};
use crate::window::bytes::Codec;
use crate::window::tape::{Reader, Space, Tape};

/// A fold whose rows can be taken out again exactly.
pub(in crate::window) trait Tally: Fold {
    type Books;
    /// Whether [`post`](Self::post) looks at its value.
    const READS_VALUES: bool = true;

    /// Gives each value as bytes that are equal if the values are.
    fn encode(&self, values: &ArrayRef, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.load(std::slice::from_ref(values), values.len())?
            .iter()
            .try_for_each(|leaf| each(bytes_of(leaf)))
    }

    fn open() -> Self::Books;

    /// Adds a value once, or minus once.
    fn post(books: &mut Self::Books, value: &[u8], times: i64);

    fn state(books: &Self::Books) -> Self::State;
}

impl Tally for Count {
    type Books = i64;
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

    fn open() -> i64 {
        0
    }

    fn post(count: &mut i64, _value: &[u8], times: i64) {
        *count += times;
    }

    fn state(count: &i64) -> i64 {
        *count
    }
}

impl Tally for FloatSum {
    type Books = (Ledger, i64);

    fn encode(&self, values: &ArrayRef, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        // Adding zero turns -0.0 into 0.0.
        let canonical = |value: &f64| ordinal::from_float(value + 0.0);
        floats(values)?
            .values()
            .iter()
            .try_for_each(|value| each(bytes_of(&canonical(value))))
    }

    fn open() -> Self::Books {
        (Ledger::new(), 0)
    }

    fn post((ledger, count): &mut Self::Books, value: &[u8], times: i64) {
        ledger.post(ordinal::to_float(pod_read_unaligned(value)), times);
        *count += times;
    }

    fn state((ledger, count): &Self::Books) -> [f64; 2] {
        [ledger.balance(), *count as f64]
    }
}

impl<K: Ordinal, const N: usize> Tally for ExactSum<K, N>
where
    [u64; N]: Pod,
{
    type Books = [u64; N];

    fn open() -> [u64; N] {
        Self::EMPTY
    }

    fn post(sum: &mut [u64; N], value: &[u8], times: i64) {
        let row = Self::lift(pod_read_unaligned(value));
        *sum = Self::combine(*sum, if times > 0 { row } else { Self::inverse(row) });
    }

    fn state(sum: &[u64; N]) -> [u64; N] {
        *sum
    }
}

/// Values of any length, by their number.
struct Values {
    /// Where each begins in `bytes`, and then where the last ends.
    offsets: Tape<u64>,
    bytes: Tape<u8>,
}

struct ValueReader(Reader<u64>, Reader<u8>);

impl ValueReader {
    /// One for the values that leave frames, and one for those that enter.
    fn pair() -> [Self; 2] {
        [(); 2].map(|()| Self(Reader::new(), Reader::new()))
    }

    #[inline]
    fn get<'a>(&'a mut self, values: &'a Values, index: u64) -> Result<&'a [u8]> {
        let offsets = self.0.slice(&values.offsets, index..index + 2)?;
        self.1.slice(&values.bytes, offsets[0]..offsets[1])
    }
}

/// The moves that take a frame to the next.
#[inline]
fn moves_between(
    held: &mut Range<u64>,
    span: Span,
) -> impl Iterator<Item = (Move, Range<u64>)> + use<> {
    let ([left_start, left_end], [new_start, new_end]) = changes(
        std::mem::replace(held, span.start..span.end),
        span.start..span.end,
    );
    [
        (Move::Leave, left_start),
        (Move::Leave, left_end),
        (Move::Enter, new_start),
        (Move::Enter, new_end),
    ]
    .into_iter()
}

/// The moves through all the frames of an epoch.
struct Walk<'a> {
    spans: &'a Tape<Span>,
    values: &'a Values,
}

impl Moves for Walk<'_> {
    fn replay(&self, visit: Visit) -> Result<ControlFlow<()>> {
        let (mut readers, mut held) = (ValueReader::pair(), 0..0);
        for span in self.spans.iter(0..self.spans.len()) {
            for (direction, indexes) in moves_between(&mut held, span?) {
                for index in indexes {
                    if visit(
                        direction,
                        readers[direction as usize].get(self.values, index)?,
                    )?
                    .is_break()
                    {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

pub(in crate::window) struct Distinct<T: Tally> {
    tally: T,
    space: Space,
    values: Values,
    /// For each span.
    states: Tape<T::State>,
    reader: Reader<T::State>,
}

impl<T: Tally> Distinct<T> {
    pub fn new(tally: T, space: &Space) -> Result<Self> {
        let mut offsets = Tape::new(space);
        offsets.push(0)?;
        Ok(Self {
            tally,
            space: space.clone(),
            values: Values {
                offsets,
                bytes: Tape::new(space),
            },
            states: Tape::new(space),
            reader: Reader::new(),
        })
    }
}

impl<T: Tally> Solver for Distinct<T> {
    fn append(&mut self, values: &ArrayRef) -> Result<()> {
        let Values { offsets, bytes } = &mut self.values;
        self.tally.encode(values, |value| {
            bytes.extend(value)?;
            offsets.push(bytes.len())
        })
    }

    fn release_before(&mut self, value: u64) -> Result<()> {
        let Values { offsets, bytes } = &mut self.values;
        bytes.release_before(Reader::new().get(offsets, value)?);
        offsets.release_before(value);
        Ok(())
    }

    fn solve(&mut self, spans: &Tape<Span>, _values: Range<u64>) -> Result<()> {
        let firsts = firsts(
            &Walk {
                spans,
                values: &self.values,
            },
            &self.space,
        )?;
        let mut firsts = firsts.iter(0..firsts.len());
        let (mut readers, mut held, mut books) = (ValueReader::pair(), 0..0, T::open());
        self.states.clear();
        for span in spans.iter(0..spans.len()) {
            for (direction, indexes) in moves_between(&mut held, span?) {
                for (index, is_first) in indexes.zip(&mut firsts) {
                    if is_first? == 1 {
                        let reader = &mut readers[direction as usize];
                        let value = if T::READS_VALUES {
                            reader.get(&self.values, index)?
                        } else {
                            &[]
                        };
                        T::post(
                            &mut books,
                            value,
                            if direction == Move::Enter { 1 } else { -1 },
                        );
                    }
                }
            }
            self.states.push(T::state(&books))?;
        }
        Ok(())
    }

    fn answers(&mut self, spans: Range<u64>) -> Result<ArrayRef> {
        self.states.release_before(spans.start);
        self.tally.finish(self.reader.slice(&self.states, spans)?)
    }
}
