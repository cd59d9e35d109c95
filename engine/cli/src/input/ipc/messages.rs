//! Walks the messages of an Arrow file or stream without reading their bodies.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::error::{ArrowError, Result};
use datafusion::arrow::ipc::{self, Endianness};
use spillring_datafusion::schema::{StoredColumn, stored_columns};

use super::body::Footprint;
use super::error::damaged;
use crate::input::file::OpenFile;

const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: u32 = u32::MAX;

pub(super) struct FileColumn {
    pub(super) stored: StoredColumn,
    pub(super) footprint: Footprint,
}

pub(super) struct Messages {
    pub(super) file: Arc<OpenFile>,
    len: u64,
    next: Next,
}

enum Next {
    /// A file's footer lists where its dictionaries and batches are.
    Listed(std::vec::IntoIter<u64>),
    /// In a stream, each follows the last.
    At(u64),
}

pub(super) struct Message {
    header: Vec<u8>,
    pub(super) body: Range<u64>,
}

impl Message {
    pub(super) fn header(&self) -> Result<ipc::Message<'_>> {
        ipc::root_as_message(&self.header).map_err(|cause| malformed("a message", cause))
    }
}

impl Messages {
    pub(super) fn open(file: OpenFile) -> Result<(Vec<FileColumn>, Self)> {
        let file = Arc::new(file);
        let mut messages = Self {
            len: file.len(),
            file,
            next: Next::At(0),
        };
        if messages.bytes(0..MAGIC.len() as u64)? != MAGIC {
            let first = messages
                .next()?
                .ok_or_else(|| damaged("it has no schema"))?;
            return Ok((columns_of(first.header()?.header_as_schema())?, messages));
        }
        let footer_end = messages.len.saturating_sub(4 + MAGIC.len() as u64);
        if messages.bytes(footer_end + 4..messages.len)? != MAGIC {
            return Err(damaged("it has no footer"));
        }
        let footer_start = footer_end.saturating_sub(messages.word(footer_end)?.into());
        let footer = messages.bytes(footer_start..footer_end)?;
        let footer =
            ipc::root_as_footer(&footer).map_err(|cause| malformed("its footer", cause))?;
        let blocks = [footer.dictionaries(), footer.recordBatches()]
            .into_iter()
            .flatten()
            .flatten();
        let offsets: Vec<_> = blocks.map(|block| block.offset() as u64).collect();
        messages.next = Next::Listed(offsets.into_iter());
        Ok((columns_of(footer.schema())?, messages))
    }

    pub(super) fn next(&mut self) -> Result<Option<Message>> {
        let offset = match &mut self.next {
            Next::Listed(offsets) => offsets.next(),
            Next::At(offset) => Some(*offset).filter(|offset| *offset < self.len),
        };
        let Some(offset) = offset else {
            return Ok(None);
        };
        let (header_bytes, start) = match self.word(offset)? {
            CONTINUATION => (self.word(offset + 4)?, offset + 8),
            header_bytes => (header_bytes, offset + 4),
        };
        if header_bytes == 0 && matches!(self.next, Next::At(_)) {
            return Ok(None);
        }
        let end = start + u64::from(header_bytes);
        let mut message = Message {
            header: self.bytes(start..end)?,
            body: end..end,
        };
        message.body.end = end.saturating_add(message.header()?.bodyLength() as u64);
        self.check(&message.body)?;
        if let Next::At(offset) = &mut self.next {
            *offset = message.body.end;
        }
        Ok(Some(message))
    }

    /// The rows of all batches, and the bytes that they are stored in.
    pub(super) fn measure(mut self) -> Result<(usize, usize)> {
        let mut rows = 0_usize;
        while let Some(message) = self.next()? {
            let batch = message.header()?.header_as_record_batch();
            rows = rows.saturating_add(batch.map_or(0, |batch| batch.length() as usize));
        }
        Ok((rows, self.len as usize))
    }

    pub(super) fn bytes(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.check(&range)?;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    fn word(&self, offset: u64) -> Result<u32> {
        let mut word = [0; 4];
        word.copy_from_slice(&self.bytes(offset..offset.saturating_add(4))?);
        Ok(u32::from_le_bytes(word))
    }

    fn check(&self, range: &Range<u64>) -> Result<()> {
        if range.end > self.len {
            Err(damaged("a message runs past its end"))
        } else {
            Ok(())
        }
    }
}

/// The verifier of metadata also bounds its depth, before anything recurses over it.
fn malformed(what: &str, cause: impl Display) -> ArrowError {
    if cause.to_string().contains("depth limit") {
        let message = "a column is nested more deeply than the limit of 60 levels";
        return ArrowError::SchemaError(message.to_owned());
    }
    damaged(format_args!("{what} is malformed"))
}

fn columns_of(schema: Option<ipc::Schema>) -> Result<Vec<FileColumn>> {
    let schema = schema.filter(|schema| schema.endianness() == Endianness::Little);
    let schema = schema.ok_or_else(|| damaged("it has no little-endian schema"))?;
    let fields = schema.fields().into_iter().flatten();
    let columns = fields.zip(stored_columns(schema)).map(|(field, stored)| {
        let footprint = Footprint::of(field)?;
        Ok(FileColumn { stored, footprint })
    });
    columns.collect()
}
