//! Reads the wanted columns of one file, a small batch at a time.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array, new_null_array,
};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::error::Result;
use datafusion::arrow::ipc;
use datafusion::arrow::ipc::reader::{read_dictionary, read_record_batch};
use spillring_datafusion::schema::{convert, map_leaves};

use super::body::Body;
use super::cursor::{Cursor, Dictionaries, dictionary_id, is_text};
use super::error::damaged;
use super::messages::{FileColumn, Message, Messages};
use crate::input::file::OpenFile;
use crate::pieces::{PIECE_BYTES, PIECE_ROWS, pieces};

pub(super) struct FileReader {
    messages: Messages,
    columns: Vec<FileColumn>,
    file_schema: SchemaRef,
    /// The indexes of the wanted columns that this file has, in ascending order.
    wanted: Vec<usize>,
    /// The columns to return.
    schema: SchemaRef,
    /// For each of those, its place among the wanted columns.
    places: Vec<Option<usize>>,
    dictionaries: Dictionaries,
    /// One for each wanted column, and the rows that they have left of the current batch.
    cursors: (Vec<Cursor>, usize),
    /// What is left of a batch that had to be loaded whole.
    loaded: Box<dyn Iterator<Item = RecordBatch> + Send>,
}

impl FileReader {
    pub(super) fn open(file: OpenFile, schema: SchemaRef) -> Result<Self> {
        let (columns, messages) = Messages::open(file)?;
        let fields: Vec<_> = columns.iter().map(|c| c.stored.field.clone()).collect();
        let is_wanted = |&index: &usize| schema.index_of(fields[index].name()).is_ok();
        let wanted: Vec<_> = (0..columns.len()).filter(is_wanted).collect();
        let place = |name| wanted.iter().position(|&at| fields[at].name() == name);
        Ok(Self {
            messages,
            places: schema.fields().iter().map(|f| place(f.name())).collect(),
            wanted,
            columns,
            file_schema: Arc::new(Schema::new(fields)),
            schema,
            dictionaries: Dictionaries::default(),
            cursors: (Vec::new(), 0),
            loaded: Box::new(std::iter::empty()),
        })
    }

    pub(super) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(piece) = self.loaded.next() {
                return self.batch(piece.columns(), piece.num_rows()).map(Some);
            }
            let (cursors, rows_left) = &mut self.cursors;
            if *rows_left > 0 {
                let (columns, rows) = take_piece(cursors, rows_left)?;
                return self.batch(&columns, rows).map(Some);
            }
            cursors.clear();
            match self.messages.next()? {
                Some(message) => self.begin(&message)?,
                None => return Ok(None),
            }
        }
    }

    fn wanted_fields(&self) -> impl Iterator<Item = &Field> {
        self.wanted.iter().map(|&at| self.file_schema.field(at))
    }

    fn loads_whole_batches(&self) -> bool {
        let mut fields = self.wanted_fields();
        !fields.all(|field| Cursor::can_read(field.data_type()))
    }

    fn body(&self, message: &Message, batch: ipc::RecordBatch) -> Result<Body> {
        let body = Body::new(self.messages.file.clone(), message.body.clone(), batch);
        match body.has_rows(batch.length()) {
            true => Ok(body),
            false => Err(damaged("a batch's length differs from its columns'")),
        }
    }

    fn whole_body(&self, message: &Message) -> Result<Buffer> {
        let bytes = self.messages.bytes(message.body.clone())?;
        Ok(Buffer::from_vec(bytes))
    }

    /// Takes in a dictionary, or starts on a batch.
    fn begin(&mut self, message: &Message) -> Result<()> {
        let header = message.header()?;
        if let Some(dictionary) = header.header_as_dictionary_batch() {
            return self.read_dictionary(message, dictionary);
        }
        let batch = header.header_as_record_batch();
        let batch = batch.ok_or_else(|| damaged("a message is no batch"))?;
        if self.loads_whole_batches() {
            if let Some(cause) = self
                .columns
                .iter()
                .find_map(|c| c.stored.unreadable.as_ref())
            {
                return Err(damaged(cause));
            }
            self.loaded = Box::new(pieces(read_record_batch(
                &self.whole_body(message)?,
                batch,
                self.file_schema.clone(),
                &self.dictionaries.loaded,
                Some(&self.wanted),
                &header.version(),
            )?));
            return Ok(());
        }
        let (mut body, mut cursors) = (self.body(message, batch)?, Vec::new());
        for (index, column) in self.columns.iter().enumerate() {
            if self.wanted.binary_search(&index).is_ok() {
                let field = &column.stored.field;
                cursors.push(Cursor::new(field, &mut body, &self.dictionaries)?);
            } else {
                body.skip_column(column.footprint);
            }
        }
        self.cursors = (cursors, batch.length() as usize);
        Ok(())
    }

    fn read_dictionary(&mut self, message: &Message, batch: ipc::DictionaryBatch) -> Result<()> {
        let (id, mut used_by) = (batch.id(), None);
        let mut has_nested_values = false;
        for field in self.wanted_fields() {
            map_leaves(field, &mut |leaf| {
                if let DataType::Dictionary(_, values) = leaf.data_type() {
                    has_nested_values |= values.is_nested();
                    if dictionary_id(leaf) == Some(id) {
                        used_by = Some(Field::new("values", DataType::clone(values), true));
                    }
                }
                leaf.clone()
            });
        }
        // Nested values may have dictionaries of their own, which Arrow's reader must find.
        let loads_all = has_nested_values || self.loads_whole_batches();
        let text = used_by.as_ref().filter(|field| is_text(field.data_type()));
        if loads_all || used_by.is_some() && text.is_none() {
            let (body, version) = (self.whole_body(message)?, message.header()?.version());
            let loaded = &mut self.dictionaries.loaded;
            read_dictionary(&body, batch, &self.file_schema, loaded, &version)?;
        }
        if let (Some(field), Some(values)) = (text, batch.data()) {
            let mut body = self.body(message, values)?;
            let mut cursors = [Cursor::new(field, &mut body, &self.dictionaries)?];
            let dictionary = self.dictionaries.text.entry(id).or_default();
            if !batch.isDelta() {
                *dictionary = Arc::default();
            }
            let mut rows_left = values.length() as usize;
            while rows_left > 0 {
                let (columns, _) = take_piece(&mut cursors, &mut rows_left)?;
                let values = convert(&columns[0], &DataType::Binary)?;
                dictionary.lock().extend(values.as_binary())?;
            }
        }
        Ok(())
    }

    /// Gives the file's wanted columns the table's order and types.
    fn batch(&self, stored: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
        let columns = self
            .schema
            .fields()
            .iter()
            .zip(&self.places)
            .map(|(field, place)| match *place {
                Some(at) => convert(&stored[at], field.data_type()),
                None => Ok(new_null_array(field.data_type(), rows)),
            });
        let columns = columns.collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
    }
}

/// The next rows of the columns, as many as fit in a piece, and their number.
fn take_piece(cursors: &mut [Cursor], rows_left: &mut usize) -> Result<(Vec<ArrayRef>, usize)> {
    let most = PIECE_ROWS.min(PIECE_BYTES / 8 / (1 + cursors.len())).max(1);
    let mut rows = most.min(*rows_left);
    while rows > 1 && Cursor::total_bytes(cursors, rows)? > PIECE_BYTES {
        rows /= 2;
    }
    *rows_left -= rows;
    let columns = cursors.iter_mut().map(|c| c.take(rows).map(make_array));
    Ok((columns.collect::<Result<_>>()?, rows))
}
