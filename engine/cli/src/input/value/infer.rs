//! Infers a column's type from its profile, and says what the user should know of the choice.

use super::column::{ColumnFormat, Kind};
use super::number::{self, DecimalMark};
use super::profile::{ColumnProfile, NULL_ANYWHERE, ORDERS, fitting};
use super::time::{self, CENTURY_PIVOT, DateOrder};
use crate::input::reader::ColumnWarning;
use crate::terminal::excerpt;

const DECIMAL_DIGITS: usize = 38;

/// What the user's flags say of the values.
#[derive(Clone, Copy)]
pub(in crate::input) struct Overrides<'a> {
    pub(in crate::input) decimal: Option<DecimalMark>,
    pub(in crate::input) date_order: Option<DateOrder>,
    pub(in crate::input) nulls: &'a [String],
}

/// How a table spells dates and NULL: what the flags say, or else what its clear columns show.
pub(in crate::input) struct Conventions<'a> {
    flags: Overrides<'a>,
    /// For each of [`ORDERS`], whether some column fits only that one.
    orders: [bool; 2],
    /// Spellings that stand for NULL among numbers or dates, and so probably among text too.
    nulls: Vec<String>,
}

enum InferredType {
    /// With a note for the user.
    Typed(Kind, Option<String>),
    /// With the reason, if most values fit another type.
    Text(Option<String>),
    /// With an example, and the flag that decides.
    Ambiguous(String),
}

impl<'a> Conventions<'a> {
    pub(in crate::input) fn of<'e>(
        columns: impl Iterator<Item = &'e ColumnProfile> + Clone,
        flags: Overrides<'a>,
    ) -> Self {
        let orders = [[true, false], [false, true]].map(|only| {
            (columns.clone()).any(|column| fitting(&column.times, column.values) == only)
        });
        let typed = columns.filter(|column| {
            (column.values > 0 && column.number.fits == column.values)
                || fitting(&column.times, column.values) != [false; 2]
        });
        let mut nulls: Vec<_> = typed
            .flat_map(|c| &c.nulls)
            .map(|(word, _)| word.clone())
            .collect();
        nulls.sort();
        nulls.dedup();
        Self {
            flags,
            orders,
            nulls,
        }
    }

    /// The format of a column that is read exactly as it is written.
    pub(in crate::input) fn verbatim(&self, column: &ColumnProfile) -> ColumnFormat {
        ColumnFormat {
            kind: Kind::Text,
            nulls: self.flags.nulls.to_vec(),
            quotes_matter: column.quotes_matter,
            keeps_spaces: true,
        }
    }

    pub(in crate::input) fn infer(
        &self,
        name: &str,
        column: &ColumnProfile,
    ) -> (ColumnFormat, Vec<ColumnWarning>) {
        let mut format = ColumnFormat {
            kind: Kind::Text,
            nulls: Vec::new(),
            quotes_matter: column.quotes_matter,
            keeps_spaces: false,
        };
        let mut notes = Vec::new();
        if column.values > 0 && column.day_counts == column.values && names_a_date(name) {
            let note = "is read as numbers, but may be a spreadsheet's dates: to get those, add its whole part to date '1899-12-30'";
            notes.push(note.to_owned());
        }
        let name = excerpt(name);
        match self.infer_type(column) {
            InferredType::Typed(kind, note) => {
                format.kind = kind;
                notes.extend(note);
            }
            InferredType::Text(cause) => {
                notes.extend(cause.map(|cause| format!("is read as text, because {cause}")));
            }
            InferredType::Ambiguous(cause) => {
                let text = format!("column {name} is ambiguous: {cause}");
                return (format, vec![ColumnWarning::Refusal(text)]);
            }
        }
        for (word, unquoted) in &column.nulls {
            let is_given = !self.flags.nulls.is_empty();
            let means_null =
                is_given || NULL_ANYWHERE.contains(&&**word) || self.nulls.contains(word);
            let is_literal = column.quotes_matter && !unquoted;
            if format.kind != Kind::Text || (means_null && !is_literal) {
                format.nulls.push(word.clone());
                if !is_given && !matches!(&**word, "NULL" | "null" | "\\N") {
                    notes.push(format!("has \"{word}\", read as NULL; --null '' keeps it"));
                }
            } else if word == "NA" && !is_literal {
                notes.push("has \"NA\", kept as text; --null NA reads it as NULL".to_owned());
            }
        }
        let warnings = notes
            .iter()
            .map(|note| ColumnWarning::note(format!("column {name} {note}")));
        (format, warnings.collect())
    }

    fn infer_type(&self, column: &ColumnProfile) -> InferredType {
        if column.values == 0 {
            return InferredType::Text(None);
        }
        if column.boolean.fits == column.values {
            return InferredType::Typed(Kind::Boolean, None);
        }
        (self.as_number(column).or_else(|| self.as_time(column)))
            .unwrap_or_else(|| InferredType::Text(self.near_miss(column)))
    }

    fn as_number(&self, column: &ColumnProfile) -> Option<InferredType> {
        if column.number.fits != column.values {
            return None;
        }
        if let Some(example) = &column.ambiguous_number {
            return Some(InferredType::Ambiguous(format!(
                "{example}, whose mark may be decimal or may group thousands: give \
                 --decimal point or --decimal comma"
            )));
        }
        let shape = column.number.shape;
        if shape.doubtful_groups && !shape.has_mark {
            let cause = "its groups of digits may be a code; --decimal comma makes them numbers";
            return Some(InferredType::Text(Some(cause.to_owned())));
        }
        Some(number_type(shape, column.number_note.clone()))
    }

    fn as_time(&self, column: &ColumnProfile) -> Option<InferredType> {
        let fit = fitting(&column.times, column.values);
        let (order, borrowed) = match (fit, self.flags.date_order, &column.ambiguous_date) {
            (fit, Some(given), _) => (fit[given as usize].then_some(given)?, None),
            ([false, false], ..) => return None,
            ([true, true], _, Some(example)) => match (self.orders, column.times[0].shape.dotted) {
                ([_, false], true) => (DateOrder::DayFirst, None),
                ([true, false], false) => (DateOrder::DayFirst, Some(example)),
                ([false, true], false) => (DateOrder::MonthFirst, Some(example)),
                _ => {
                    return Some(InferredType::Ambiguous(format!(
                        "{example}, which may have its day or its month first: give \
                         --date-order day-first or --date-order month-first"
                    )));
                }
            },
            ([true, _], ..) => (DateOrder::DayFirst, column.unordered_date.as_ref()),
            ([false, true], ..) => (DateOrder::MonthFirst, column.unordered_date.as_ref()),
        };
        let note = borrowed.map(|example| {
            let first = ["day", "month"][order as usize];
            format!(
                "is read with the {first} first, like the table's other dates, where {example}; \
                 --date-order chooses"
            )
        });
        Some(time_type(order, column.times[order as usize].shape, note))
    }

    /// The value that kept the column from a type which most of its values fit.
    fn near_miss(&self, column: &ColumnProfile) -> Option<String> {
        let numbers = [(column.number.fits, &column.number.misfit)];
        let times = (column.times.iter().zip(ORDERS))
            .filter(|(_, order)| self.flags.date_order.is_none_or(|given| given == *order))
            .map(|(candidate, _)| (candidate.fits, &candidate.misfit));
        let best_fits = (column.numbers.iter().map(|candidate| candidate.fits))
            .chain(column.times.iter().map(|candidate| candidate.fits))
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

fn number_type(shape: number::Shape, note: Option<String>) -> InferredType {
    let is_whole = !shape.has_mark && !shape.needs_float;
    let fits_decimal = !shape.needs_float && shape.whole_digits + shape.scale <= DECIMAL_DIGITS;
    if is_whole && !shape.exceeds_integer {
        InferredType::Typed(Kind::Integer, note)
    } else if !shape.exceeds_float {
        InferredType::Typed(Kind::Float, note)
    } else if fits_decimal {
        InferredType::Typed(Kind::Decimal(shape.scale as i8), note)
    } else if is_whole || shape.whole_digits > DECIMAL_DIGITS {
        InferredType::Text(Some(format!(
            "it has numbers of more than {DECIMAL_DIGITS} digits"
        )))
    } else {
        let note = "is read as doubles, which round its longest numbers; --as-text keeps them";
        InferredType::Typed(Kind::Float, Some(note.to_owned()))
    }
}

fn time_type(order: DateOrder, shape: time::Shape, note: Option<String>) -> InferredType {
    if shape.with_zone && shape.without_zone {
        return InferredType::Text(Some("only some of its times have a time zone".to_owned()));
    }
    if shape.needs_nanoseconds && shape.exceeds_nanoseconds {
        return InferredType::Text(Some(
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
    let century = format!("is read as dates whose year comes last, from {first} to {last}");
    let note = match (note, shape.short_year) {
        (Some(note), true) => Some(format!("{century}, and {note}")),
        (note, has_short_year) => note.or(has_short_year.then_some(century)),
    };
    InferredType::Typed(kind, note)
}

fn names_a_date(name: &str) -> bool {
    name.contains("date")
        || name
            .split('_')
            .any(|word| matches!(word, "day" | "time" | "at" | "on"))
}
