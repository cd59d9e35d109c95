//! Chooses the decimal mark of each column of one file.
//!
//! Files of one table may come from different writers, so none lends its mark to another. A column
//! with only values such as `1,234` fits both marks. The file's other columns alone cannot settle
//! that, since their `1,2` may be a list: the delimiter must point the same way.

use super::number::DecimalMark::{self, Comma, Point};
use super::profile::{ColumnProfile, fitting};

/// What a file shows of the way that its writer spells numbers.
struct Hints {
    delimiter: Option<u8>,
    /// For each mark, whether some column fits only that one.
    shown: [bool; 2],
}

impl Hints {
    /// Spreadsheets write semicolons between fields exactly where the decimal mark is a comma.
    fn agree_on_comma(&self) -> bool {
        self.delimiter == Some(b';') && self.shown == [false, true]
    }

    /// The decimal mark of a column that holds `1.234`.
    fn mark_for_points(&self) -> Option<DecimalMark> {
        let is_decimal = match self.delimiter {
            Some(b',') => true,
            Some(b';') => self.shown == [true, false],
            _ => !self.shown[Comma as usize],
        };
        is_decimal.then_some(Point)
    }

    /// The decimal mark of a column that holds `1,234`.
    fn mark_for_commas(&self) -> Option<DecimalMark> {
        if self.delimiter == Some(b',') && self.shown == [true, false] {
            return Some(Point);
        }
        self.agree_on_comma().then_some(Comma)
    }
}

/// Sets [`ColumnProfile::number`] in the profiles of a whole file, and gives the marks.
pub(in crate::input) fn choose_marks(
    columns: &mut [ColumnProfile],
    delimiter: Option<u8>,
    given: Option<DecimalMark>,
) -> Vec<DecimalMark> {
    let shown = [0, 1].map(|mark| {
        columns.iter().any(|column| {
            let fit = fitting(&column.numbers, column.values);
            fit[mark] && !fit[1 - mark] && column.numbers[mark].shape.has_mark
        })
    });
    let hints = Hints { delimiter, shown };
    let choose = |column: &mut ColumnProfile| {
        let ambiguous = column.ambiguous_number.take();
        let mark = given.unwrap_or_else(|| infer_mark(column, ambiguous, &hints));
        column.number = column.numbers[mark as usize].clone();
        if given.is_some() || hints.agree_on_comma() {
            column.number.shape.doubtful_groups = false;
        }
        mark
    };
    columns.iter_mut().map(choose).collect()
}

fn infer_mark(column: &mut ColumnProfile, ambiguous: Option<String>, hints: &Hints) -> DecimalMark {
    let [point, comma] = &column.numbers;
    match (fitting(&column.numbers, column.values), ambiguous) {
        ([true, true], Some(example)) => {
            let has_points = point.shape.has_mark;
            let mark = match has_points {
                true => hints.mark_for_points(),
                false => hints.mark_for_commas(),
            };
            match mark {
                None => column.ambiguous_number = Some(example),
                Some(mark) if !has_points => {
                    let mark = if mark == Point { "point" } else { "comma" };
                    column.number_note = Some(format!(
                        "is read with a decimal {mark}, like its neighbours, where {example}; \
                         --decimal chooses"
                    ));
                }
                Some(_) => {}
            }
            mark.unwrap_or(Point)
        }
        ([false, true], _) => {
            if comma.shape.has_mark && hints.delimiter.is_some_and(|byte| byte != b';') {
                let note = "is read with a decimal comma; --as-text or --decimal point keeps it";
                column.number_note = Some(note.to_owned());
            }
            Comma
        }
        _ if comma.fits > point.fits => Comma,
        _ => Point,
    }
}
