//! Chooses how to read a column from its evidence, and says what the user should know of it.

use super::column::{Kind, Reading};
use super::evidence::{Evidence, MARKS, NULL_ANYWHERE, ORDERS, Tally};
use super::time::CENTURY_PIVOT;
use super::{DateOrder, DecimalMark, number, time};
use crate::input::TextArgs;
use crate::input::scan::Remark;
use crate::terminal::excerpt;

const DECIMAL_DIGITS: usize = 38;

/// The habits of a table's writer: what the flags say, or else what its clear columns show.
pub(in crate::input) struct Conventions<'a> {
    flags: &'a TextArgs,
    delimiter: Option<u8>,
    mark: Option<DecimalMark>,
    order: Option<DateOrder>,
    /// Spellings that stand for NULL among numbers or dates, and so probably among text too.
    nulls: Vec<String>,
}

/// A column's kind, or why it must be text, or why it cannot be read.
enum Verdict {
    Typed(Kind, Option<String>),
    Text(Option<String>),
    Ambiguous(&'static str),
}

impl<'a> Conventions<'a> {
    pub(in crate::input) fn of<'e>(
        columns: impl Iterator<Item = &'e Evidence> + Clone,
        delimiter: Option<u8>,
        flags: &'a TextArgs,
    ) -> Self {
        let marks = columns.clone().filter_map(|column| {
            let fit = fitting(&column.numbers, column.values);
            only(fit).filter(|&index| column.numbers[index].shape.has_mark)
        });
        let orders = columns
            .clone()
            .filter_map(|column| only(fitting(&column.times, column.values)));
        let typed = columns.filter(|column| {
            let (numbers, times) = (&column.numbers, &column.times);
            [
                fitting(numbers, column.values),
                fitting(times, column.values),
            ] != [[false; 2]; 2]
        });
        let mut nulls: Vec<_> = typed
            .flat_map(|c| &c.nulls)
            .map(|(word, _)| word.clone())
            .collect();
        nulls.sort();
        nulls.dedup();
        Self {
            flags,
            delimiter,
            mark: flags.decimal.or(unanimous(marks).map(|index| MARKS[index])),
            order: flags
                .date_order
                .or(unanimous(orders).map(|index| ORDERS[index])),
            nulls,
        }
    }

    pub(in crate::input) fn decide(&self, name: &str, column: &Evidence) -> (Reading, Vec<Remark>) {
        let mut reading = Reading {
            kind: Kind::Text,
            nulls: Vec::new(),
            quotes_matter: column.quotes_matter,
        };
        if self.flags.keeps_as_text(name) {
            reading.nulls.clone_from(&self.flags.nulls);
            return (reading, Vec::new());
        }
        let mut notes = Vec::new();
        if column.values > 0 && column.day_counts == column.values && names_a_date(name) {
            let note = "is read as numbers, but may be a spreadsheet's dates: to get those, add its whole part to date '1899-12-30'";
            notes.push(note.to_owned());
        }
        let name = excerpt(name);
        match self.verdict(column) {
            Verdict::Typed(kind, note) => {
                reading.kind = kind;
                notes.extend(note);
            }
            Verdict::Text(cause) => {
                notes.extend(cause.map(|cause| format!("is read as text, because {cause}")));
            }
            Verdict::Ambiguous(mend) => {
                let example = column.ambiguous.as_deref().unwrap_or_default();
                let text = format!("column {name} is ambiguous: {example}, {mend}");
                return (reading, vec![Remark::Refusal(text)]);
            }
        }
        for (word, unquoted) in &column.nulls {
            let is_given = !self.flags.nulls.is_empty();
            let means_null =
                is_given || NULL_ANYWHERE.contains(&&**word) || self.nulls.contains(word);
            let is_literal = column.quotes_matter && !unquoted;
            if reading.kind != Kind::Text || (means_null && !is_literal) {
                reading.nulls.push(word.clone());
                if !is_given && !matches!(&**word, "NULL" | "null" | "\\N") {
                    notes.push(format!("has \"{word}\", read as NULL; --null '' keeps it"));
                }
            } else if word == "NA" && !is_literal {
                notes.push("has \"NA\", kept as text; --null NA reads it as NULL".to_owned());
            }
        }
        let remarks = notes
            .iter()
            .map(|note| Remark::note(format!("column {name} {note}")));
        (reading, remarks.collect())
    }

    fn verdict(&self, column: &Evidence) -> Verdict {
        if column.values == 0 {
            return Verdict::Text(None);
        }
        if column.boolean.fits == column.values {
            return Verdict::Typed(Kind::Boolean, None);
        }
        (self.as_number(column).or_else(|| self.as_time(column)))
            .unwrap_or_else(|| Verdict::Text(self.near_miss(column)))
    }

    fn as_number(&self, column: &Evidence) -> Option<Verdict> {
        let mark = match (fitting(&column.numbers, column.values), self.flags.decimal) {
            (fit, Some(given)) => fit[given as usize].then_some(given)?,
            ([false, false], _) => return None,
            ([true, true], _) if column.ambiguous.is_some() => {
                // 1.234 is a fraction, except where semicolons hint at a decimal comma.
                let is_plain = column.numbers[0].shape.has_mark && self.delimiter != Some(b';');
                match self.mark {
                    _ if is_plain && self.delimiter == Some(b',') => DecimalMark::Point,
                    Some(mark) => mark,
                    None if is_plain => DecimalMark::Point,
                    None => {
                        return Some(Verdict::Ambiguous(
                            "whose mark may be decimal or may group thousands: give \
                             --decimal point or --decimal comma",
                        ));
                    }
                }
            }
            ([true, _], _) => DecimalMark::Point,
            ([false, true], _) => DecimalMark::Comma,
        };
        let shape = column.numbers[mark as usize].shape;
        let is_expected = self.flags.decimal.is_some() || self.mark == Some(DecimalMark::Comma);
        if shape.doubtful_groups && !shape.has_mark && !is_expected {
            let cause = "its groups of digits may be a code; --decimal comma makes them numbers";
            return Some(Verdict::Text(Some(cause.to_owned())));
        }
        let is_surprising = mark == DecimalMark::Comma
            && self.delimiter == Some(b',')
            && self.flags.decimal.is_none();
        let note =
            is_surprising.then(|| "is read with a decimal comma; --as-text keeps it".to_owned());
        Some(number_verdict(mark, shape, note))
    }

    fn as_time(&self, column: &Evidence) -> Option<Verdict> {
        let order = match (fitting(&column.times, column.values), self.flags.date_order) {
            (fit, Some(given)) => fit[given as usize].then_some(given)?,
            ([false, false], _) => return None,
            ([true, true], _) if column.ambiguous.is_some() && !column.times[0].shape.dotted => {
                let Some(order) = self.order else {
                    return Some(Verdict::Ambiguous(
                        "which may have its day or its month first: give --date-order day-first \
                         or --date-order month-first",
                    ));
                };
                order
            }
            ([true, _], _) => DateOrder::DayFirst,
            ([false, true], _) => DateOrder::MonthFirst,
        };
        Some(time_verdict(order, column.times[order as usize].shape))
    }

    /// The value that kept the column from a type which most of its values fit.
    fn near_miss(&self, column: &Evidence) -> Option<String> {
        let numbers = (column.numbers.iter().zip(MARKS))
            .filter(|(_, mark)| self.flags.decimal.is_none_or(|given| given == *mark))
            .map(|(tally, _)| (tally.fits, &tally.misfit));
        let times = (column.times.iter().zip(ORDERS))
            .filter(|(_, order)| self.flags.date_order.is_none_or(|given| given == *order))
            .map(|(tally, _)| (tally.fits, &tally.misfit));
        let best_fits = (column.numbers.iter().map(|tally| tally.fits))
            .chain(column.times.iter().map(|tally| tally.fits))
            .fold(column.boolean.fits, u64::max);
        let (_, misfit) = [(column.boolean.fits, &column.boolean.misfit)]
            .into_iter()
            .chain(numbers)
            .chain(times)
            .max_by_key(|(fits, _)| *fits)?;
        if best_fits * 3 >= column.values {
            misfit.clone()
        } else {
            column.with_unit.clone()
        }
    }
}

fn number_verdict(mark: DecimalMark, shape: number::Shape, note: Option<String>) -> Verdict {
    let is_whole = !shape.has_mark && !shape.needs_float;
    let fits_decimal = !shape.needs_float && shape.whole_digits + shape.scale <= DECIMAL_DIGITS;
    if is_whole && !shape.exceeds_integer {
        Verdict::Typed(Kind::Integer(mark), note)
    } else if !shape.exceeds_float {
        Verdict::Typed(Kind::Float(mark), note)
    } else if fits_decimal {
        Verdict::Typed(Kind::Decimal(mark, shape.scale as i8), note)
    } else if is_whole || shape.whole_digits > DECIMAL_DIGITS {
        Verdict::Text(Some(format!(
            "it has numbers of more than {DECIMAL_DIGITS} digits"
        )))
    } else {
        let note = "is read as doubles, which round its longest numbers; --as-text keeps them";
        Verdict::Typed(Kind::Float(mark), Some(note.to_owned()))
    }
}

fn time_verdict(order: DateOrder, shape: time::Shape) -> Verdict {
    if shape.with_zone && shape.without_zone {
        return Verdict::Text(Some("only some of its times have a time zone".to_owned()));
    }
    if shape.needs_nanoseconds && shape.exceeds_nanoseconds {
        return Verdict::Text(Some(
            "no timestamp has both its range and its precision".to_owned(),
        ));
    }
    let kind = match shape.has_time {
        true => Kind::Timestamp {
            order,
            nanoseconds: shape.needs_nanoseconds,
            utc: shape.with_zone,
        },
        false => Kind::Date(order),
    };
    let (first, last) = (1900 + CENTURY_PIVOT, 1999 + CENTURY_PIVOT);
    let note = format!("is read as dates whose year comes last, from {first} to {last}");
    Verdict::Typed(kind, shape.short_year.then_some(note))
}

fn names_a_date(name: &str) -> bool {
    name.contains("date")
        || name
            .split('_')
            .any(|word| matches!(word, "day" | "time" | "at" | "on"))
}

/// Which of two rival readings fit every value.
fn fitting<S>(tallies: &[Tally<S>; 2], values: u64) -> [bool; 2] {
    tallies
        .each_ref()
        .map(|tally| values > 0 && tally.fits == values)
}

fn only(fit: [bool; 2]) -> Option<usize> {
    (fit[0] != fit[1]).then_some(usize::from(fit[1]))
}

fn unanimous(mut votes: impl Iterator<Item = usize>) -> Option<usize> {
    let first = votes.next()?;
    votes.all(|vote| vote == first).then_some(first)
}
