//! A summary of a column's values, in constant space, from which its type is inferred.
//!
//! Each chunk of a file is profiled on its own, and the profiles are merged in file order.

use std::path::Path;

use super::cell::{Cell, parse_boolean};
use super::number::{self, DecimalMark};
use super::time::{self, DateOrder};
use crate::terminal::excerpt;

/// Spellings that mean NULL in any column.
pub(super) const NULL_ANYWHERE: [&str; 6] = ["NULL", "null", "\\N", "N/A", "n/a", "#N/A"];
/// Spellings that mean NULL among numbers or dates, but may be a word among words.
const NULL_AMONG_TYPED: [&str; 8] = ["NA", "na", "Null", "None", "none", "nil", "NaT", "-"];

const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
pub(super) const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

#[derive(Clone, Copy)]
pub(in crate::input) struct Location<'a> {
    pub(in crate::input) path: &'a Path,
    pub(in crate::input) line: u64,
}

impl Location<'_> {
    pub(in crate::input) fn holds(self, text: &str) -> String {
        format!(
            "line {} of {} holds {}",
            self.line,
            self.path.display(),
            excerpt(text)
        )
    }
}

/// How well the values have fitted one type.
#[derive(Clone, Default)]
pub(super) struct Candidate<S> {
    pub(super) fits: u64,
    /// The first value that did not fit.
    pub(super) misfit: Option<String>,
    pub(super) shape: S,
}

impl<S> Candidate<S> {
    /// A type that most values have not fitted is not tried again.
    fn is_worth_trying(&self, values: u64) -> bool {
        values <= 2 * self.fits + 16
    }

    fn merge(&mut self, later: Self, add: fn(&mut S, S)) {
        self.fits += later.fits;
        keep_first(&mut self.misfit, later.misfit);
        add(&mut self.shape, later.shape);
    }

    fn record(&mut self, shape: Option<S>, add: fn(&mut S, S), text: &str, location: Location) {
        match shape {
            Some(shape) => {
                self.fits += 1;
                add(&mut self.shape, shape);
            }
            None => _ = self.misfit.get_or_insert_with(|| location.holds(text)),
        }
    }
}

/// Which of two rival candidates fit all of a column's `values`.
pub(super) fn fitting<S>(candidates: &[Candidate<S>; 2], values: u64) -> [bool; 2] {
    (candidates.each_ref()).map(|candidate| values > 0 && candidate.fits == values)
}

fn keep_first(first: &mut Option<String>, later: Option<String>) {
    if first.is_none() {
        *first = later;
    }
}

#[derive(Default)]
pub(in crate::input) struct ColumnProfile {
    /// How many values were no spelling of NULL.
    pub(super) values: u64,
    pub(super) boolean: Candidate<()>,
    /// One for each of [`MARKS`].
    pub(super) numbers: [Candidate<number::Shape>; 2],
    /// The one of `numbers` that was chosen in each file, and what to tell the user of the choice.
    pub(super) number: Candidate<number::Shape>,
    pub(super) number_note: Option<String>,
    /// One for each of [`ORDERS`].
    pub(super) times: [Candidate<time::Shape>; 2],
    /// The first value that is a different number with each decimal mark.
    pub(super) ambiguous_number: Option<String>,
    /// The first value that is a different date in each order.
    pub(super) ambiguous_date: Option<String>,
    /// The first such date in a file whose own values do not show their order.
    pub(super) unordered_date: Option<String>,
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

impl ColumnProfile {
    /// Whether `text` on its own is a number or a date, as a column's name seldom is.
    pub(in crate::input) fn is_typed(text: &str) -> bool {
        MARKS
            .iter()
            .any(|&mark| number::read(text, mark, &mut String::new()).is_some())
            || ORDERS
                .iter()
                .any(|&order| time::read(text, order).is_some())
    }

    /// Whether `text` is one of the usual spellings of NULL.
    pub(in crate::input) fn is_null(text: &str) -> bool {
        text.len() <= 4 && (NULL_ANYWHERE.contains(&text) || NULL_AMONG_TYPED.contains(&text))
    }

    /// Whether every cell was empty.
    pub(in crate::input) fn is_empty(&self) -> bool {
        self.values == 0 && self.nulls.is_empty()
    }

    /// Adds the profile of the values that follow.
    pub(in crate::input) fn merge(&mut self, later: Self) {
        if self.values == 0 {
            self.with_unit = later.with_unit;
        }
        self.values += later.values;
        self.boolean.merge(later.boolean, |(), ()| ());
        self.number.merge(later.number, number::Shape::add);
        for (candidate, later) in self.numbers.iter_mut().zip(later.numbers) {
            candidate.merge(later, number::Shape::add);
        }
        for (candidate, later) in self.times.iter_mut().zip(later.times) {
            candidate.merge(later, time::Shape::add);
        }
        keep_first(&mut self.number_note, later.number_note);
        keep_first(&mut self.ambiguous_number, later.ambiguous_number);
        keep_first(&mut self.ambiguous_date, later.ambiguous_date);
        keep_first(&mut self.unordered_date, later.unordered_date);
        self.day_counts += later.day_counts;
        self.quotes_matter |= later.quotes_matter;
        for (text, unquoted) in later.nulls {
            self.see_null(&text, unquoted);
        }
    }

    /// Adds the profile of another whole file.
    pub(in crate::input) fn merge_file(&mut self, mut file: Self) {
        if fitting(&file.times, file.values) == [true, true] {
            file.unordered_date.clone_from(&file.ambiguous_date);
        }
        self.merge(file);
    }

    fn see_null(&mut self, text: &str, is_unquoted: bool) {
        match self.nulls.iter_mut().find(|(seen, _)| seen == text) {
            Some((_, unquoted)) => *unquoted |= is_unquoted,
            None => self.nulls.push((text.to_owned(), is_unquoted)),
        }
    }

    pub(in crate::input) fn see_header(&mut self, cell: Cell) {
        self.quotes_matter |= !cell.quoted;
    }

    /// Takes in a cell of CSV. `nulls` are the user's spellings of NULL, if there are any.
    pub(in crate::input) fn see(&mut self, cell: Cell, nulls: &[String], location: Location) {
        self.quotes_matter |= !cell.quoted;
        let text = cell.text.trim();
        let is_null = match nulls {
            [] => Self::is_null(text),
            given => given.iter().any(|null| null == text),
        };
        if text.is_empty() {
            return;
        }
        if is_null {
            return self.see_null(text, !cell.quoted);
        }
        if self.boolean.is_worth_trying(self.values) {
            self.boolean
                .record(parse_boolean(text).map(drop), |(), ()| (), text, location);
        }
        self.try_numbers(text, location);
        self.see_string(text, location);
    }

    /// Takes in a value that is known to be a string, and so can only turn out to be a date.
    pub(in crate::input) fn see_string(&mut self, text: &str, location: Location) {
        if self
            .times
            .iter()
            .any(|candidate| candidate.is_worth_trying(self.values))
        {
            let day_first = time::read(text, ORDERS[0]);
            let month_first = match day_first {
                Some((_, shape)) if !shape.needs_order => day_first,
                _ => time::read(text, ORDERS[1]),
            };
            if day_first.zip(month_first).is_some_and(|(a, b)| a.0 != b.0) {
                self.ambiguous_date
                    .get_or_insert_with(|| location.holds(text));
            }
            for (candidate, read) in self.times.iter_mut().zip([day_first, month_first]) {
                candidate.record(
                    read.map(|(_, shape)| shape),
                    time::Shape::add,
                    text,
                    location,
                );
            }
        }
        self.values += 1;
    }

    fn try_numbers(&mut self, text: &str, location: Location) {
        let mut shapes: [Option<number::Shape>; 2] = [None; 2];
        for (index, candidate) in self.numbers.iter_mut().enumerate() {
            if candidate.is_worth_trying(self.values) {
                shapes[index] = match shapes[0] {
                    // Digits alone read the same with either mark.
                    Some(shape) if text.bytes().all(|byte| byte.is_ascii_digit()) => Some(shape),
                    _ => number::read(text, MARKS[index], &mut self.scratch),
                };
                candidate.record(shapes[index], number::Shape::add, text, location);
            }
        }
        let has_five_digits = shapes.iter().flatten().any(|shape| shape.whole_digits == 5);
        self.day_counts += u64::from(has_five_digits && text.starts_with(['3', '4']));
        match shapes {
            [Some(point), Some(comma)] if point.has_mark != comma.has_mark => {
                self.ambiguous_number
                    .get_or_insert_with(|| location.holds(text));
            }
            [None, None] if self.values == 0 => {
                let bare = text.replace(['$', '€', '£', '¥', '%'], "");
                self.with_unit = Self::is_typed(bare.trim()).then(|| location.holds(text));
            }
            _ => {}
        }
    }
}
