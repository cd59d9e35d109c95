//! Finds the header among the first rows of a CSV file, and names the columns.
//!
//! The header is the first row, unless the file shows that the rows above a later one are titles
//! or comments. A row that has a field for every column is skipped only with evidence.

use std::collections::{BTreeMap, HashSet};

use super::records::Record;
use crate::input::options::plain_name;
use crate::input::value::ColumnProfile;

/// The index of the header in `rows`, which are not blank.
pub(super) fn find_header(rows: &[Record]) -> usize {
    let width = table_width(rows);
    let is_full = |&index: &usize| {
        let row = &rows[index];
        let is_above_names = is_comment(row) && rows.get(index + 1).is_some_and(|r| typed(r) == 0);
        // The first name may be missing, above row labels.
        let has_gap = row.cells().take(width).skip(1).any(|c| c.text.is_empty());
        row.len() >= width && !has_gap && !is_above_names
    };
    let is_half_full = |row: &Record| row.len() >= width && filled(row) * 2 > width;
    let found = ((0..rows.len()).find(is_full)).or_else(|| rows.iter().position(is_half_full));
    let Some(index @ 1..) = found else {
        return 0;
    };
    let (above, row) = (&rows[..index], &rows[index]);
    let follows_titles = above.iter().all(|r| is_comment(r) || filled(r) == 1);
    let could_be_header = |r: &Record| r.len() == row.len();
    let is_clear = is_set_apart(rows, index) || !above.iter().any(could_be_header);
    let is_header = match typed(row) {
        0 => (follows_titles && is_clear) || names_typed_column(rows, index),
        // Years are often column names, but then the first column has a word for its name.
        _ => {
            let is_year = |text: &str| text.parse().is_ok_and(|y: u16| (1900..2100).contains(&y));
            follows_titles
                && width > 2
                && row.get(0).is_some_and(|c| !ColumnProfile::is_typed(c.text))
                && (is_clear || row.cells().skip(1).all(|cell| is_year(cell.text)))
        }
    };
    match is_header {
        true => index,
        false => above.iter().position(|r| filled(r) > 1).unwrap_or(0),
    }
}

/// Whether a blank line or a comment comes just before the row at `index`, which is not the first.
pub(super) fn is_set_apart(rows: &[Record], index: usize) -> bool {
    let before = &rows[index - 1];
    before.next_line < rows[index].line || (is_comment(before) && before.len() != rows[index].len())
}

/// Whether the row at `index` has a word above a column of numbers or dates.
pub(super) fn names_typed_column(rows: &[Record], index: usize) -> bool {
    let is_value = |text: &&str| !text.is_empty() && !ColumnProfile::is_null(text);
    rows[index].cells().enumerate().any(|(field, name)| {
        let below = rows[index + 1..].iter().filter_map(|row| row.get(field));
        let values = below.map(|cell| cell.text).filter(is_value);
        let typed = values.clone().filter(|v| ColumnProfile::is_typed(v));
        is_value(&name.text)
            && !ColumnProfile::is_typed(name.text)
            && typed.count() * 2 > values.count()
    })
}

/// Whether the first row has so few names that it may be a title with delimiters after it.
pub(super) fn may_be_title(rows: &[Record]) -> bool {
    filled(&rows[0]) == 1
        && rows
            .get(1)
            .is_some_and(|next| filled(next) > 2 && typed(next) == 0)
}

pub(super) fn looks_like_data(header: &Record, last: &Record) -> bool {
    typed(header) > 0 && typed(header) >= typed(last)
}

/// A distinct name for each field of `header`, and whether the header gave it.
pub(super) fn column_names(header: &Record, is_data: bool) -> Vec<(String, bool)> {
    let unnamed = |index: usize| format!("column_{}", index + 1);
    if is_data {
        return (0..header.len()).map(|at| (unnamed(at), true)).collect();
    }
    let (mut taken, mut names) = (HashSet::new(), Vec::new());
    for cell in header.cells() {
        let base = plain_name(cell.text);
        let (mut name, mut copy) = (base.clone(), 1);
        while !base.is_empty() && !taken.insert(name.clone()) {
            copy += 1;
            name = format!("{base}_{copy}");
        }
        names.push((name, !base.is_empty()));
    }
    for (index, (name, _)) in names.iter_mut().enumerate().filter(|(_, name)| !name.1) {
        *name = unnamed(index);
        while taken.contains(name) {
            name.push('_');
        }
    }
    names
}

fn filled(row: &Record) -> usize {
    row.cells().filter(|cell| !cell.text.is_empty()).count()
}

/// The columns that are in use, among rows of the commonest length.
fn table_width(rows: &[Record]) -> usize {
    let mut counts = BTreeMap::new();
    for row in rows.iter().filter(|row| row.len() > 1 && !is_comment(row)) {
        *counts.entry(row.len()).or_insert(0) += 1;
    }
    let len = counts
        .iter()
        .max_by_key(|(_, count)| **count)
        .map_or(1, |(len, _)| *len);
    let last_len = rows.last().map_or(1, Record::len);
    // Lines of `key,value` above a table can outnumber its rows.
    let len = if last_len > len && counts.get(&last_len) > Some(&1) {
        last_len
    } else {
        len
    };
    let used = |row: &Record| {
        row.cells()
            .enumerate()
            .filter(|(_, c)| !c.text.is_empty())
            .last()
            .map(|c| c.0)
    };
    rows.iter()
        .filter(|row| row.len() == len)
        .filter_map(used)
        .max()
        .map_or(len, |last| last + 1)
}

fn is_comment(row: &Record) -> bool {
    row.get(0)
        .is_some_and(|cell| !cell.quoted && cell.text.starts_with("# "))
}

pub(super) fn typed(row: &Record) -> usize {
    row.cells()
        .filter(|cell| ColumnProfile::is_typed(cell.text))
        .count()
}
