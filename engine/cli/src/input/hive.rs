//! Hive partitioning: folders named `key=value` give their files' rows a column.

use std::path::Path;
use std::sync::Arc;

use chrono::{NaiveDate, NaiveDateTime};
use datafusion::arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result as PlanResult, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use percent_encoding::percent_decode_str;

use super::file::InputFile;
use super::options::TextArgs;
use crate::{Result, terminal};

/// Hive and Spark write the first of these for NULL, and DuckDB the second.
const NULL_FOLDERS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];

/// The `key=value` folders on the way to a file, the outermost first.
fn folders(file: &Path) -> impl Iterator<Item = (&str, &str)> {
    let names = file.parent().into_iter().flatten();
    names.filter_map(|name| {
        name.to_str()?
            .split_once('=')
            .filter(|(key, _)| !key.is_empty())
    })
}

fn decode(text: &str) -> String {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map_or_else(|_| text.to_owned(), String::from)
}

/// Gives each file its partition values, and returns their columns. A missing key is NULL.
pub(super) fn assign_partitions(files: &mut [InputFile], flags: &TextArgs) -> Result<Fields> {
    let mut columns: Vec<(String, Vec<Option<String>>)> = Vec::new();
    for (row, file) in files.iter().enumerate() {
        for (key, value) in folders(file.name()) {
            let key = decode(key);
            let known = columns.iter().position(|(name, _)| *name == key);
            let column = known.unwrap_or_else(|| {
                columns.push((key, vec![None; files.len()]));
                columns.len() - 1
            });
            columns[column].1[row] = (!NULL_FOLDERS.contains(&value)).then(|| decode(value));
        }
    }
    let field = |(name, values): &(String, Vec<Option<String>>)| {
        let data_type = match flags.keeps_as_text(name) {
            true => DataType::Utf8,
            false => infer_type(values),
        };
        Field::new(name, data_type, true)
    };
    let fields: Fields = columns.iter().map(field).collect();
    for (row, file) in files.iter_mut().enumerate() {
        let values = columns.iter_mut().zip(&fields).map(|((_, values), field)| {
            let is_text = *field.data_type() == DataType::Utf8;
            let text = values[row]
                .take()
                .filter(|text| is_text || !text.is_empty());
            ScalarValue::Utf8(text).cast_to(field.data_type())
        });
        file.partition_values = values.collect::<PlanResult<_>>()?;
    }
    Ok(fields)
}

/// A type is chosen only if the values are spelled as programs print it, so `007` and `1.10` stay
/// text and no two folders get the same value.
fn infer_type(values: &[Option<String>]) -> DataType {
    let values = values.iter().flatten().filter(|text| !text.is_empty());
    let all =
        |fits: fn(&str) -> bool| values.clone().count() > 0 && values.clone().all(|v| fits(v));
    fn is_timestamp(text: &str) -> bool {
        let parse = |format| NaiveDateTime::parse_from_str(text, format);
        let parsed = parse("%Y-%m-%d %H:%M:%S%.f").or_else(|_| parse("%Y-%m-%dT%H:%M:%S%.f"));
        // Up to six digits of a second.
        parsed.is_ok() && (19..=26).contains(&text.len()) && text.as_bytes()[16] == b':'
    }
    match () {
        () if all(|v| v.parse().is_ok_and(|n: i64| n.to_string() == v)) => DataType::Int64,
        () if all(|v| v.parse().is_ok_and(|x: f64| format!("{x:?}") == v)) => DataType::Float64,
        () if all(|v| v.parse::<bool>().is_ok()) => DataType::Boolean,
        () if all(|v| v.parse().is_ok_and(|d: NaiveDate| d.to_string() == v)) => DataType::Date32,
        () if all(is_timestamp) => DataType::Timestamp(TimeUnit::Microsecond, None),
        () => DataType::Utf8,
    }
}

/// The indexes of the `files` in which some row may pass all `filters`, going by the values of
/// their partition `columns`.
pub(super) fn prune(
    session: &dyn Session,
    files: &[InputFile],
    columns: &Fields,
    filters: &[Expr],
) -> PlanResult<Vec<usize>> {
    let mut kept: Vec<usize> = (0..files.len()).collect();
    if columns.is_empty() || files.is_empty() {
        return Ok(kept);
    }
    let column = |at: usize| {
        ScalarValue::iter_to_array(files.iter().map(|file| file.partition_values[at].clone()))
    };
    let arrays = (0..columns.len()).map(column).collect::<PlanResult<_>>()?;
    let schema = Arc::new(Schema::new(columns.clone()));
    let options = RecordBatchOptions::new();
    let values = RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?;
    let schema = DFSchema::try_from(schema)?;
    for filter in filters.iter().filter(|filter| !filter.is_volatile()) {
        // A filter that needs another column, or fails, prunes nothing. The plan still applies it.
        let passed = (session.create_physical_expr(unnormalize_col(filter.clone()), &schema))
            .and_then(|filter| filter.evaluate(&values)?.into_array(files.len()));
        if let Some(passed) = passed
            .as_ref()
            .ok()
            .and_then(|array| array.as_boolean_opt())
        {
            let passed: Vec<_> = passed.iter().collect();
            kept.retain(|&file| passed[file] == Some(true));
        }
    }
    Ok(kept)
}

/// Points out values that only the names of folders hold, in a table that is read without them.
pub(super) fn note_unread_partitions(files: &[InputFile]) {
    let (first, last) = (files[0].name(), files[files.len() - 1].name());
    if let Some(((key, value), _)) = folders(first).zip(folders(last)).find(|(a, b)| a != b) {
        terminal::note(format_args!(
            "folder names such as {key}={value} are not read as columns; --hive reads them"
        ));
    }
}
