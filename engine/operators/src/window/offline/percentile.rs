//! `median` and `percentile_cont`, exactly.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::{DataType, i256};

use super::select::{Question, select};
use super::{Solver, Span};
use crate::Result;
use crate::ordinal::{self, Ordinal, validity};
use crate::window::tape::{Reader, Space, Tape};

pub(in crate::window) struct Percentile<K> {
    /// Always one half for decimals.
    fraction: f64,
    /// A float or a decimal.
    result_type: DataType,
    space: Space,
    values: Tape<K>,
    /// For each span. `K::MIN` is NULL.
    answers: Tape<K>,
    reader: Reader<K>,
}

impl<K: Ordinal> Percentile<K> {
    pub fn new(fraction: f64, result_type: DataType, space: &Space) -> Self {
        Self {
            fraction,
            result_type,
            space: space.clone(),
            values: Tape::new(space),
            answers: Tape::new(space),
            reader: Reader::new(),
        }
    }

    /// The rank at or below the percentile, and how far it is from there to the next.
    fn position(&self, span: Span) -> (u64, f64) {
        let position = self.fraction * (span.end - span.start).saturating_sub(1) as f64;
        (position as u64, position - position as u64 as f64)
    }

    fn between(&self, low: K, high: K, weight: f64) -> K {
        if !self.result_type.is_floating() {
            return K::narrow((low.widen() + high.widen()) / i256::from(2));
        }
        let [low, high] = [low, high].map(|value| ordinal::to_float(value.to_i128() as i64));
        let value = match high - low {
            gap if gap.is_finite() => low + gap * weight,
            _ => low * (1.0 - weight) + high * weight,
        };
        K::from_i128(ordinal::from_float(value).into())
    }
}

impl<K: Ordinal> Solver for Percentile<K> {
    fn append(&mut self, values: &ArrayRef) -> Result<()> {
        self.values
            .extend(&ordinal::load(&cast(values, &self.result_type)?)?)
    }

    fn release_before(&mut self, value: u64) -> Result<()> {
        self.values.release_before(value);
        Ok(())
    }

    fn solve(&mut self, spans: &Tape<Span>, values: Range<u64>) -> Result<()> {
        let mut questions = spans.iter(0..spans.len()).map(|span| {
            let span = span?;
            let (rank, weight) = self.position(span);
            Ok(Question::new(
                span.start..span.end,
                rank..rank + 1 + u64::from(weight > 0.0),
            ))
        });
        let selected = select(&self.values, values, &mut questions, &self.space)?;
        drop(questions);

        let (mut reader, mut next) = (Reader::new(), 0);
        let mut next_value = || {
            next += 1;
            reader.get(&selected, next - 1)
        };
        self.answers.clear();
        for span in spans.iter(0..spans.len()) {
            let span = span?;
            let answer = match self.position(span) {
                _ if span.start == span.end => K::MIN,
                (_, 0.0) => next_value()?,
                (_, weight) => self.between(next_value()?, next_value()?, weight),
            };
            self.answers.push(answer)?;
        }
        Ok(())
    }

    fn answers(&mut self, spans: Range<u64>) -> Result<ArrayRef> {
        self.answers.release_before(spans.start);
        let answers = self.reader.slice(&self.answers, spans)?;
        let nulls = validity(answers, |&answer| answer != K::MIN);
        ordinal::store(answers.iter().copied(), nulls, &self.result_type)
    }
}
