//! Builds the schema of a table from those of its files, matching columns by name.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};

use super::types::{retyped, widen};

/// A column as one file has it.
#[derive(Clone, Debug)]
pub struct StoredColumn {
    /// Its name and type.
    pub field: Field,
    /// Why its values cannot be read, if they cannot.
    pub unreadable: Option<String>,
    /// Whether it is known to hold no value. Writers give such a column an arbitrary type.
    pub is_empty: bool,
}

/// What a query that uses a column must be told.
#[derive(Clone, Debug)]
pub struct Caveat {
    /// The index of the column in the table.
    pub column: usize,
    /// Whether the column can be read nevertheless.
    pub kind: CaveatKind,
    /// A sentence that names the column and the files.
    pub message: String,
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            CaveatKind::ReadAsText => write!(f, "{}, so it is read as text", self.message),
            _ => f.write_str(&self.message),
        }
    }
}

/// The reasons for a [`Caveat`], from the least to the most serious.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CaveatKind {
    /// Some files have text and others have single values of another type. All are read as text.
    ReadAsText,
    /// The files' types have no common one.
    Clash,
    /// A file's type is unknown.
    Unreadable,
}

/// The columns of the files that have been added so far.
#[derive(Debug, Default)]
pub struct SchemaUnion {
    columns: Vec<Column>,
    by_name: HashMap<String, usize>,
    files: usize,
}

#[derive(Debug)]
struct Column {
    field: Field,
    /// The file that gave the column its present type.
    origin: Arc<str>,
    /// How many files have the column.
    files: usize,
    is_empty: bool,
    caveat: Option<(CaveatKind, String)>,
}

impl SchemaUnion {
    /// Takes in the columns of one file.
    pub fn add(&mut self, file: &str, columns: impl IntoIterator<Item = StoredColumn>) {
        let (file, mut seen) = (Arc::<str>::from(file), HashSet::new());
        self.files += 1;
        for stored in columns {
            let name = stored.field.name();
            let index = *self.by_name.entry(name.clone()).or_insert_with(|| {
                self.columns.push(Column {
                    field: stored.field.clone(),
                    origin: Arc::clone(&file),
                    files: 0,
                    is_empty: stored.is_empty,
                    caveat: None,
                });
                self.columns.len() - 1
            });
            let column = &mut self.columns[index];
            if !seen.insert(index) {
                let message = format!("{file} has two columns named \"{name}\"");
                column.report(CaveatKind::Clash, message);
            } else if let Some(cause) = &stored.unreadable {
                let message = format!(
                    "cannot read column \"{name}\" of {file}: {cause}; select the other columns"
                );
                column.report(CaveatKind::Unreadable, message);
            } else {
                column.add(&stored, &file);
            }
        }
    }

    /// The table's schema, in which a column is NULL for the files that lack it.
    pub fn finish(self) -> (Schema, Vec<Caveat>) {
        let (mut fields, mut caveats) = (Vec::new(), Vec::new());
        for (index, column) in self.columns.into_iter().enumerate() {
            let nullable = column.files < self.files || column.field.is_nullable();
            fields.push(column.field.with_nullable(nullable));
            caveats.extend(column.caveat.map(|(kind, message)| Caveat {
                column: index,
                kind,
                message,
            }));
        }
        (Schema::new(fields), caveats)
    }
}

impl Column {
    fn add(&mut self, stored: &StoredColumn, file: &Arc<str>) {
        let (known, found) = (self.field.data_type(), stored.field.data_type());
        let nullable = self.field.is_nullable() || stored.field.is_nullable();
        let wider = match (self.is_empty, stored.is_empty) {
            (_, true) => known.clone(),
            (true, false) => found.clone(),
            (false, false) => widen(known, found).unwrap_or_else(|| self.mix(found, file)),
        };
        if wider != *self.field.data_type() {
            self.field = retyped(&stored.field, wider);
            self.origin = Arc::clone(file);
        }
        self.field.set_nullable(nullable);
        self.is_empty &= stored.is_empty;
        self.files += 1;
    }

    /// The type of a column whose files hold values of different kinds.
    fn mix(&mut self, found: &DataType, file: &str) -> DataType {
        let (name, known) = (self.field.name(), self.field.data_type().clone());
        let origin = &self.origin;
        let clash = format!("column \"{name}\" is {known} in {origin} but {found} in {file}");
        let prints = |other: &DataType| other.is_primitive() || *other == DataType::Boolean;
        match (&known, found) {
            (DataType::Utf8, other) | (other, DataType::Utf8) if prints(other) => {
                self.report(CaveatKind::ReadAsText, clash);
                DataType::Utf8
            }
            _ => {
                let message = format!("{clash}: read them as two tables and cast");
                self.report(CaveatKind::Clash, message);
                known
            }
        }
    }

    fn report(&mut self, kind: CaveatKind, message: String) {
        if self.caveat.as_ref().is_none_or(|(known, _)| *known < kind) {
            self.caveat = Some((kind, message));
        }
    }
}
