//! What a column's values have shown so far, in constant space.

use std::path::Path;

use super::{Cell, DateOrder, DecimalMark, number, parse_boolean, time};
use crate::terminal::excerpt;

/// Spellings that mean NULL in any column.
pub(super) const NULL_ANYWHERE: [&str; 6] = ["NULL", "null", "\\N", "N/A", "n/a", "#N/A"];
/// Spellings that mean NULL among numbers or dates, but may be a word among words.
const NULL_AMONG_TYPED: [&str; 8] = ["NA", "na", "Null", "None", "none", "nil", "NaT", "-"];

pub(super) const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
pub(super) const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

#[derive(Clone, Copy)]
pub(in crate::input) struct Place<'a> {
    pub(in crate::input) path: &'a Path,
    pub(in crate::input) line: u64,
}

impl Place<'_> {
    pub(in crate::input) fn holds(self, text: &str) -> String {
        format!(
            "line {} of {} holds {}",
            self.line,
            self.path.display(),
            excerpt(text)
        )
    }
}

/// How well one reading has fitted.
#[derive(Default)]
pub(super) struct Tally<S> {
    pub(super) fits: u64,
    /// The first value that did not fit.
    pub(super) misfit: Option<String>,
    pub(super) shape: S,
}

impl<S> Tally<S> {
    /// A reading that has mostly failed is not worth the time of trying, nor of a note.
    fn is_worth_trying(&self, values: u64) -> bool {
        values <= 2 * self.fits + 16
    }

    fn record(&mut self, shape: Option<S>, add: fn(&mut S, S), text: &str, place: Place) {
        match shape {
            Some(shape) => {
                self.fits += 1;
                add(&mut self.shape, shape);
            }
            None => _ = self.misfit.get_or_insert_with(|| place.holds(text)),
        }
    }
}

#[derive(Default)]
pub(in crate::input) struct Evidence {
    /// How many values were no spelling of NULL.
    pub(super) values: u64,
    pub(super) boolean: Tally<()>,
    /// One for each of [`MARKS`].
    pub(super) numbers: [Tally<number::Shape>; 2],
    /// One for each of [`ORDERS`].
    pub(super) times: [Tally<time::Shape>; 2],
    /// The first value that has two readings, both valid.
    pub(super) ambiguous: Option<String>,
    /// The first value, if it is a number with a currency or a per cent sign.
    pub(super) with_unit: Option<String>,
    /// How many values could be a spreadsheet's count of days, from 1982 to 2036.
    pub(super) day_counts: u64,
    /// The spellings of NULL that occurred, and whether each did without quotes.
    pub(super) nulls: Vec<(String, bool)>,
    /// Some cell had no quotes, so a cell that has them means its text literally.
    pub(super) quotes_matter: bool,
    scratch: String,
}

impl Evidence {
    /// Whether `text` on its own is a number or a date, as a column's name seldom is.
    pub(in crate::input) fn is_typed(text: &str) -> bool {
        MARKS
            .iter()
            .any(|&mark| number::read(text, mark, &mut String::new()).is_some())
            || ORDERS
                .iter()
                .any(|&order| time::read(text, order).is_some())
    }

    pub(in crate::input) fn see_header(&mut self, cell: Cell) {
        self.quotes_matter |= !cell.quoted;
    }

    /// Takes in a cell of CSV. `nulls` are the user's spellings of NULL, if there are any.
    pub(in crate::input) fn see(&mut self, cell: Cell, nulls: &[String], place: Place) {
        self.quotes_matter |= !cell.quoted;
        let text = cell.text.trim();
        let is_null = match nulls {
            [] => {
                text.len() <= 4
                    && (NULL_ANYWHERE.contains(&text) || NULL_AMONG_TYPED.contains(&text))
            }
            given => given.iter().any(|null| null == text),
        };
        if text.is_empty() {
            return;
        }
        if is_null {
            match self.nulls.iter_mut().find(|(seen, _)| seen == text) {
                Some((_, unquoted)) => *unquoted |= !cell.quoted,
                None => self.nulls.push((text.to_owned(), !cell.quoted)),
            }
            return;
        }
        if self.boolean.is_worth_trying(self.values) {
            self.boolean
                .record(parse_boolean(text).map(drop), |(), ()| (), text, place);
        }
        self.try_numbers(text, place);
        self.see_string(text, place);
    }

    /// Takes in a value that is known to be a string, and so can only turn out to be a date.
    pub(in crate::input) fn see_string(&mut self, text: &str, place: Place) {
        if self
            .times
            .iter()
            .any(|tally| tally.is_worth_trying(self.values))
        {
            let day_first = time::read(text, ORDERS[0]);
            let month_first = match day_first {
                Some((_, shape)) if !shape.needs_order => day_first,
                _ => time::read(text, ORDERS[1]),
            };
            if day_first.zip(month_first).is_some_and(|(a, b)| a.0 != b.0) {
                self.ambiguous.get_or_insert_with(|| place.holds(text));
            }
            for (tally, read) in self.times.iter_mut().zip([day_first, month_first]) {
                tally.record(read.map(|(_, shape)| shape), time::Shape::add, text, place);
            }
        }
        self.values += 1;
    }

    fn try_numbers(&mut self, text: &str, place: Place) {
        let mut shapes = [None; 2];
        for (index, tally) in self.numbers.iter_mut().enumerate() {
            if tally.is_worth_trying(self.values) {
                shapes[index] = number::read(text, MARKS[index], &mut self.scratch);
                tally.record(shapes[index], number::Shape::add, text, place);
            }
        }
        let has_five_digits = shapes.iter().flatten().any(|shape| shape.whole_digits == 5);
        self.day_counts += u64::from(has_five_digits && text.starts_with(['3', '4']));
        match shapes {
            [Some(point), Some(comma)] if point.has_mark != comma.has_mark => {
                self.ambiguous.get_or_insert_with(|| place.holds(text));
            }
            [None, None] if self.values == 0 => {
                let bare = text.replace(['$', '€', '£', '¥', '%'], "");
                self.with_unit = Self::is_typed(bare.trim()).then(|| place.holds(text));
            }
            _ => {}
        }
    }
}
