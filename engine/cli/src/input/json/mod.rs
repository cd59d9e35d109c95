//! JSON Lines, and JSON that is one array of objects.
//!
//! As with CSV, opening a table reads it through once, so that every key and every value has a place
//! in the schema. Top-level strings that are all dates become dates.

mod objects;
mod shape;

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::arrow::json::reader::Decoder;
use encoding_rs::Encoding;
use serde::de::DeserializeSeed;

use self::objects::Objects;
use self::shape::{Member, Shape, Widen};
use super::TextArgs;
use super::scan::{Batches, FileTable, Files, Remark, batch_of};
use super::text::Text;
use super::value::{Cell, ColumnBuilder, Conventions, Evidence, Place, Reading};
use crate::pieces::{PIECE_BYTES, PIECE_ROWS};
use crate::terminal::excerpt;
use crate::{Error, Result};

pub(super) fn open(paths: Vec<PathBuf>, flags: &TextArgs) -> Result<FileTable> {
    let (mut shape, mut keys, mut rows, mut bytes) = (Shape::Unknown, 0, 0, 0);
    for path in &paths {
        let mut objects = Objects::new(Text::open(path, flags.encoding)?);
        while objects.advance()? {
            let place = Place {
                path,
                line: objects.line,
            };
            let mut parser = serde_json::Deserializer::from_slice(&objects.json);
            let widen = Widen {
                shape: &mut shape,
                key: "",
                place,
                keys: &mut keys,
            };
            widen
                .deserialize(&mut parser)
                .map_err(|error| syntax_error(&objects, &error))?;
            rows += 1;
            bytes += objects.json.len();
        }
        objects.text.note_guess();
    }
    let members = match &shape {
        Shape::Object(object) if !object.members.is_empty() => &object.members,
        _ => {
            return Err(Error::reading(
                &paths[0],
                "it has no JSON object with a key",
            ));
        }
    };

    let conventions = Conventions::of(members.iter().filter_map(strings_of), None, flags);
    let (mut fields, mut dates, mut remarks) = (Vec::new(), Vec::new(), Vec::new());
    for (index, member) in members.iter().enumerate() {
        let (mut data_type, mut date) = (member.shape.data_type(), None);
        if flags.keeps_as_text(&member.key) && !data_type.is_nested() {
            data_type = DataType::Utf8;
        } else if member.shape.is_quoted_numbers() {
            let name = excerpt(&member.key);
            let text = format!(
                "column {name} is read as text, because its numbers are in quotes or past 64 bits: cast it to compute with it"
            );
            remarks.push((index, Remark::note(text)));
        } else if let Some(strings) = strings_of(member) {
            let (reading, said) = conventions.decide(&member.key, strings);
            remarks.extend(said.into_iter().map(|remark| (index, remark)));
            data_type = reading.data_type();
            date = data_type.is_temporal().then_some(reading);
        } else if let Some(conflict) = member.shape.conflict() {
            let name = excerpt(&member.key);
            let text =
                format!("column {name} has values that are read as text, because {conflict}");
            remarks.push((index, Remark::note(text)));
        }
        fields.push(Field::new(&member.key, data_type, true));
        dates.push(date);
    }
    Ok(FileTable {
        files: Arc::new(JsonFiles {
            paths,
            encoding: flags.encoding,
            dates,
            keys,
        }),
        schema: Arc::new(Schema::new(fields)),
        remarks,
        size: Some((rows, bytes)),
    })
}

fn strings_of(member: &Member) -> Option<&Evidence> {
    match &member.shape {
        Shape::Scalar(seen) if seen.is_all_strings() => Some(&seen.strings),
        _ => None,
    }
}

/// The parser counts lines from the start of the object, and the message must count from the file's.
fn syntax_error(objects: &Objects, error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let cause = message
        .rsplit_once(" at line ")
        .map_or(&*message, |(cause, _)| cause);
    let verdict = if error.is_data() {
        "does not fit a table"
    } else {
        "is not valid JSON"
    };
    let line = objects.line + error.line().saturating_sub(1) as u64;
    objects.text.error(line, format_args!("{verdict}: {cause}"))
}

#[derive(Debug)]
struct JsonFiles {
    paths: Vec<PathBuf>,
    encoding: Option<&'static Encoding>,
    /// For each column, how its strings become dates, if they do.
    dates: Vec<Option<Reading>>,
    keys: usize,
}

impl Files for JsonFiles {
    fn count(&self) -> usize {
        self.paths.len()
    }

    fn read(&self, file: usize, columns: &[usize], schema: SchemaRef) -> Result<Batches> {
        let path = self.paths[file].clone();
        let dates: Vec<_> = columns
            .iter()
            .map(|&column| self.dates[column].clone())
            .collect();
        let written = schema
            .fields()
            .iter()
            .zip(&dates)
            .map(|(field, date)| match date {
                Some(_) => Field::new(field.name(), DataType::Utf8, true),
                None => Field::clone(field),
            });
        // A key that an object lacks still takes room in its column.
        let max_rows = (PIECE_BYTES / (8 * self.keys)).clamp(1, PIECE_ROWS);
        let decoder = ReaderBuilder::new(Arc::new(Schema::new(written.collect::<Vec<_>>())))
            .with_batch_size(max_rows)
            .with_coerce_primitive(true)
            .build_decoder()
            .map_err(|cause| Error::reading(&path, cause))?;
        let objects = Objects::new(Text::open(&path, self.encoding)?);
        let mut reader = Reader {
            path,
            objects,
            decoder,
            max_rows,
            dates,
            schema,
        };
        Ok(Box::new(std::iter::from_fn(move || {
            reader.next_batch().transpose()
        })))
    }
}

struct Reader {
    path: PathBuf,
    objects: Objects,
    decoder: Decoder,
    max_rows: usize,
    dates: Vec<Option<Reading>>,
    schema: SchemaRef,
}

impl Reader {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let failure = |cause| Error::reading(&self.path, cause);
        let (mut rows, mut bytes) = (0, 0);
        // The decoder's tape and the columns each hold the batch once more.
        while rows < self.max_rows && bytes < PIECE_BYTES / 2 && self.objects.advance()? {
            bytes += self.decoder.decode(&self.objects.json).map_err(failure)?;
            rows += 1;
        }
        let Some(batch) = self.decoder.flush().map_err(failure)? else {
            return Ok(None);
        };
        let columns = batch
            .columns()
            .iter()
            .zip(&self.dates)
            .map(|(array, date)| match date {
                Some(reading) => parse_dates(array, reading),
                None => Some(array.clone()),
            });
        let columns = columns.collect::<Option<_>>();
        let changed = || Error::reading(&self.path, "it has changed since it was opened");
        batch_of(&self.schema, columns.ok_or_else(changed)?, rows).map(Some)
    }
}

fn parse_dates(strings: &ArrayRef, reading: &Reading) -> Option<ArrayRef> {
    let mut builder = ColumnBuilder::new(reading);
    for text in strings.as_string::<i32>() {
        builder.push(text.map(|text| Cell { text, quoted: true }))?;
    }
    Some(builder.finish())
}
