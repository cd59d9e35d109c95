//! Numbers as people write them: `1234.5`, `1,234.5`, `1.234,5`, `1 234,5`, `−2e3`.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(in crate::input) enum DecimalMark {
    #[value(aliases = [".", "dot"])]
    Point,
    #[value(alias = ",")]
    Comma,
}

/// What a number needs of its type. Shapes add up over a column.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Shape {
    pub(super) whole_digits: usize,
    pub(super) scale: usize,
    pub(super) has_mark: bool,
    /// It has an exponent, or is NaN or infinite.
    pub(super) needs_float: bool,
    pub(super) exceeds_integer: bool,
    /// It has more digits than a double keeps.
    pub(super) exceeds_float: bool,
    /// Points or plain spaces group its digits, as they do in addresses and telephone numbers.
    pub(super) doubtful_groups: bool,
}

impl Shape {
    pub(super) fn add(&mut self, other: Self) {
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        self.has_mark |= other.has_mark;
        self.needs_float |= other.needs_float;
        self.exceeds_integer |= other.exceeds_integer;
        self.exceeds_float |= other.exceeds_float;
        self.doubtful_groups |= other.doubtful_groups;
    }
}

/// If `text` is a number, leaves it in `plain` as Rust would spell it.
///
/// Digits that are a code are not a number: `007`, or `+4930123456`.
pub(super) fn read(text: &str, mark: DecimalMark, plain: &mut String) -> Option<Shape> {
    let (mark, other_mark) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    plain.clear();
    // Accountants write (1.50) or 1.50- for a negative amount. Without the mark it may be a footnote.
    let owed = text
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'))
        .or_else(|| text.strip_suffix('-'));
    let negative = text
        .strip_prefix(['-', '\u{2212}'])
        .or(owed.filter(|owed| owed.contains(mark)));
    let mut rest = match negative {
        Some(rest) => {
            plain.push('-');
            rest
        }
        None => text.strip_prefix('+').unwrap_or(text),
    };
    let mut shape = Shape::default();
    let first = take_digits(&mut rest);
    if first.is_empty()
        && ["nan", "inf", "infinity"]
            .iter()
            .any(|w| rest.eq_ignore_ascii_case(w))
    {
        plain.push_str(rest);
        return Some(Shape {
            needs_float: true,
            ..shape
        });
    }
    plain.push_str(if first.is_empty() { "0" } else { first });
    shape.whole_digits = first.len();

    let groups =
        |c: &char| *c == other_mark || matches!(c, ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’');
    if let Some(separator) = rest.chars().next().filter(groups) {
        while let Some(after) = rest.strip_prefix(separator) {
            rest = after;
            let group = take_digits(&mut rest);
            if group.len() != 3 || !(1..=3).contains(&first.len()) {
                return None;
            }
            plain.push_str(group);
            shape.whole_digits += 3;
        }
        shape.doubtful_groups = matches!(separator, '.' | ' ');
    }
    if shape.whole_digits > 1 && first.starts_with('0') {
        return None;
    }

    let mut fraction = "";
    if let Some(after) = rest.strip_prefix(mark) {
        rest = after;
        fraction = take_digits(&mut rest);
        if fraction.is_empty() {
            return None;
        }
        plain.push('.');
        plain.push_str(fraction);
        shape.has_mark = true;
        shape.scale = fraction.len();
    } else if first.is_empty() || (text.starts_with('+') && shape.whole_digits >= 8) {
        return None;
    }

    if let Some(exponent) = rest.strip_prefix(['e', 'E']) {
        // Past a double's range it is more likely a code, such as the hash 12e4567.
        let magnitude = exponent.parse::<i16>().ok()? as isize + shape.whole_digits as isize;
        plain.push_str(rest);
        let fits =
            magnitude.abs() < 300 || plain.parse().is_ok_and(|x: f64| x.is_finite() && x != 0.0);
        return fits.then_some(Shape {
            needs_float: true,
            ..shape
        });
    }
    let digits = match first {
        "" | "0" => fraction.trim_matches('0').len(),
        _ => shape.whole_digits + fraction.trim_end_matches('0').len(),
    };
    shape.exceeds_float = digits > 17 || shape.whole_digits > 15;
    shape.exceeds_integer = shape.whole_digits > 18 && plain.parse::<i64>().is_err();
    rest.is_empty().then_some(shape)
}

pub(super) fn take_digits<'a>(text: &mut &'a str) -> &'a str {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    *text = rest;
    digits
}
