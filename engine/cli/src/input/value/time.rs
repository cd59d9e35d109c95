//! Dates and timestamps as people write them: `2025-03-04`, `4/3/2025 2:30 PM`, `4 Mar 2025`.

use chrono::{Month, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use clap::ValueEnum;

use super::number::take_digits;

/// Two-digit years below this are in the 2000s, as POSIX has it.
pub(super) const CENTURY_PIVOT: u32 = 69;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(in crate::input) enum DateOrder {
    #[value(alias = "dmy")]
    DayFirst,
    #[value(alias = "mdy")]
    MonthFirst,
}

/// What a date needs of its type, and what it took to read it. Shapes add up over a column.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Shape {
    pub(super) has_time: bool,
    pub(super) with_zone: bool,
    pub(super) without_zone: bool,
    pub(super) needs_nanoseconds: bool,
    pub(super) exceeds_nanoseconds: bool,
    pub(super) short_year: bool,
    /// Its day and month are both numbers, before the year.
    pub(super) needs_order: bool,
    /// Points part them, and whoever writes dates so puts the day first.
    pub(super) dotted: bool,
}

impl Shape {
    pub(super) fn add(&mut self, other: Self) {
        self.has_time |= other.has_time;
        self.with_zone |= other.with_zone;
        self.without_zone |= other.without_zone;
        self.needs_nanoseconds |= other.needs_nanoseconds;
        self.exceeds_nanoseconds |= other.exceeds_nanoseconds;
        self.short_year |= other.short_year;
        self.needs_order |= other.needs_order;
        self.dotted |= other.dotted;
    }
}

/// The moment that `text` names, in UTC if it gives a zone.
pub(super) fn read(text: &str, order: DateOrder) -> Option<(NaiveDateTime, Shape)> {
    let (mut rest, mut shape) = (text, Shape::default());
    let date = take_date(&mut rest, order, &mut shape)?;
    let mut moment = date.and_time(NaiveTime::MIN);
    if !rest.is_empty() {
        rest = rest.strip_prefix(['T', ' ', ','])?.trim_start();
        moment = date.and_time(take_time(&mut rest, &mut shape)?);
        if !rest.is_empty() {
            moment = moment.checked_sub_signed(zone_offset(rest)?)?;
        }
    }
    shape.with_zone = shape.has_time && !rest.is_empty();
    shape.without_zone = !shape.with_zone;
    shape.exceeds_nanoseconds = moment.and_utc().timestamp_nanos_opt().is_none();
    Some((moment, shape))
}

#[derive(Clone, Copy)]
enum Part {
    /// A number and its count of digits.
    Number(u32, usize),
    Month(u32),
}

fn take_part(text: &mut &str) -> Option<Part> {
    let digits = take_digits(text);
    if !digits.is_empty() {
        return Some(Part::Number(digits.parse().ok()?, digits.len()));
    }
    let (word, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_alphabetic).count());
    *text = rest;
    let word = if word.eq_ignore_ascii_case("sept") {
        "sep"
    } else {
        word
    };
    Some(Part::Month(word.parse::<Month>().ok()?.number_from_month()))
}

fn take_separator(text: &mut &str) -> Option<u8> {
    let separator = text.bytes().next().filter(|byte| b"-/. ,".contains(byte))?;
    *text = text[1..].trim_start();
    Some(separator)
}

fn take_date(text: &mut &str, order: DateOrder, shape: &mut Shape) -> Option<NaiveDate> {
    use Part::{Month, Number};
    let (first, separator) = (take_part(text)?, take_separator(text)?);
    let (second, next_separator) = (take_part(text)?, take_separator(text)?);
    let third = take_part(text)?;
    let is_regular = separator == next_separator && b"-/.".contains(&separator);
    let (year, month, day) = match (first, second, third) {
        (Number(_, 4), Number(month, 1..=2), Number(day, 1..=2)) if is_regular => {
            (first, month, day)
        }
        (Number(_, 4), Month(month), Number(day, 1..=2)) => (first, month, day),
        (Number(day, 1..=2), Month(month), _) | (Month(month), Number(day, 1..=2), _) => {
            (third, month, day)
        }
        (Number(a, a_digits @ 1..=2), Number(b, b_digits @ 1..=2), Number(_, year_digits)) => {
            // 1.2.10 is a version and 10-20-30 a code.
            let is_dotted_in_full = separator == b'.' && a_digits + b_digits == 4;
            if !is_regular || !(year_digits == 4 || separator == b'/' || is_dotted_in_full) {
                return None;
            }
            shape.needs_order = true;
            shape.dotted = separator == b'.';
            if order == DateOrder::DayFirst {
                (third, b, a)
            } else {
                (third, a, b)
            }
        }
        _ => return None,
    };
    let year = match year {
        Number(year, 4) => year,
        Number(year, 2) => {
            shape.short_year = true;
            year + if year < CENTURY_PIVOT { 2000 } else { 1900 }
        }
        _ => return None,
    };
    NaiveDate::from_ymd_opt(year as i32, month, day)
}

fn take_time(text: &mut &str, shape: &mut Shape) -> Option<NaiveTime> {
    let mut hour: u32 = take_digits(text).parse().ok()?;
    let minute = take_sixtieths(text)?;
    let second = if text.starts_with(':') {
        take_sixtieths(text)?
    } else {
        0
    };
    let mut nanosecond = 0;
    if let Some(rest) = text.strip_prefix(['.', ',']) {
        *text = rest;
        let digits = take_digits(text);
        let missing = 9_usize.checked_sub(digits.len())?;
        nanosecond = digits.parse::<u32>().ok()? * 10_u32.pow(missing as u32);
    }
    *text = text.trim_start();
    for (half, hours) in [("am", 0), ("pm", 12)] {
        if text
            .get(..2)
            .is_some_and(|word| word.eq_ignore_ascii_case(half))
        {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + hours)?;
            *text = text[2..].trim_start();
        }
    }
    shape.has_time = true;
    shape.needs_nanoseconds = nanosecond % 1000 != 0;
    NaiveTime::from_hms_nano_opt(hour, minute, second, nanosecond)
}

fn take_sixtieths(text: &mut &str) -> Option<u32> {
    *text = text.strip_prefix(':')?;
    Some(take_digits(text))
        .filter(|digits| digits.len() == 2)?
        .parse()
        .ok()
}

fn zone_offset(zone: &str) -> Option<TimeDelta> {
    let (sign, mut rest) = match zone.split_at_checked(1)? {
        _ if matches!(zone, "Z" | "z" | "UTC" | "GMT") => return Some(TimeDelta::zero()),
        ("+", rest) => (1, rest),
        ("-", rest) => (-1, rest),
        _ => return None,
    };
    let digits = take_digits(&mut rest);
    let (hours, minutes): (i64, u32) = match digits.len() {
        2 if rest.is_empty() => (digits.parse().ok()?, 0),
        2 => (digits.parse().ok()?, take_sixtieths(&mut rest)?),
        4 => (digits[..2].parse().ok()?, digits[2..].parse().ok()?),
        _ => return None,
    };
    (rest.is_empty() && hours < 24 && minutes < 60)
        .then(|| TimeDelta::minutes(sign * (hours * 60 + i64::from(minutes))))
}
