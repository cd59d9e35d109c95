//! Names the folders of a partitioned output as Hive does: `day=2025-03-04/region=north/`.

use std::fmt::Write;
use std::ops::Range;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::partition;
use datafusion::arrow::error::Result;
use datafusion::arrow::util::display::array_value_to_string;

use super::columns::{for_file, text_type};
use crate::schema::convert;

const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// The runs of equal rows in `keys`, each with the path of its folder.
pub(super) fn folders(keys: &RecordBatch) -> Result<Vec<(Range<usize>, String)>> {
    if keys.num_columns() == 0 {
        return Ok(vec![(0..keys.num_rows(), String::new())]);
    }
    let schema = for_file(keys.schema_ref(), text_type);
    let path_at = |row| {
        let mut path = String::new();
        for (column, field) in keys.columns().iter().zip(schema.fields()) {
            escape(field.name(), &mut path, |c| matches!(c, '/' | '=' | '%'));
            path.push('=');
            let value = convert(&column.slice(row, 1), field.data_type())?;
            if value.logical_null_count() > 0 {
                path.push_str(NULL_FOLDER);
            } else {
                match array_value_to_string(&value, 0)?.as_str() {
                    "-0.0" if field.data_type().is_floating() => path.push_str("0.0"),
                    text => escape_value(text, &mut path),
                }
            }
            path.push('/');
        }
        Ok(path)
    };
    let runs = partition(keys.columns())?.ranges().into_iter();
    runs.map(|run| path_at(run.start).map(|path| (run, path)))
        .collect()
}

fn escape_value(text: &str, path: &mut String) {
    let is_special = |c: char| c.is_ascii() && !c.is_alphanumeric() && !"-_.".contains(c);
    // Readers take these two for NULL, unless they are spelled differently.
    let escaped_start = usize::from(text == NULL_FOLDER || text.eq_ignore_ascii_case("null"));
    escape(&text[..escaped_start], path, |_| true);
    escape(&text[escaped_start..], path, is_special);
}

/// Percent-encodes control characters, and those that `is_special` picks.
fn escape(text: &str, path: &mut String, is_special: impl Fn(char) -> bool) {
    for c in text.chars() {
        if !c.is_control() && !is_special(c) {
            path.push(c);
            continue;
        }
        for byte in c.encode_utf8(&mut [0; 4]).bytes() {
            // Writing to a string cannot fail.
            let _ = write!(path, "%{byte:02X}");
        }
    }
}
