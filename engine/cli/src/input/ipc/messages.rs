//! Walks the messages of an Arrow file or stream without reading their bodies.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::error::{ArrowError, Result};
use datafusion::arrow::ipc::convert::fb_to_schema;
use datafusion::arrow::ipc::{self, Endianness};

const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: u32 = u32::MAX;

pub(super) fn damaged(what: impl std::fmt::Display) -> ArrowError {
    ArrowError::IpcError(what.to_string())
}

pub(super) struct Messages {
    pub(super) file: Arc<File>,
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
        ipc::root_as_message(&self.header).map_err(|_| damaged("a message is malformed"))
    }
}

impl Messages {
    pub(super) fn open(path: &Path) -> Result<(Schema, Self)> {
        let file = Arc::new(File::open(path)?);
        let mut messages = Self {
            len: file.metadata()?.len(),
            file,
            next: Next::At(0),
        };
        if messages.bytes(0..MAGIC.len() as u64)? != MAGIC {
            let first = messages
                .next()?
                .ok_or_else(|| damaged("it has no schema"))?;
            return Ok((schema_of(first.header()?.header_as_schema())?, messages));
        }
        let footer_end = messages.len.saturating_sub(4 + MAGIC.len() as u64);
        if messages.bytes(footer_end + 4..messages.len)? != MAGIC {
            return Err(damaged("it has no footer"));
        }
        let footer_start = footer_end.saturating_sub(messages.word(footer_end)?.into());
        let footer = messages.bytes(footer_start..footer_end)?;
        let footer =
            ipc::root_as_footer(&footer).map_err(|_| damaged("its footer is malformed"))?;
        let blocks = [footer.dictionaries(), footer.recordBatches()]
            .into_iter()
            .flatten()
            .flatten();
        let offsets: Vec<_> = blocks.map(|block| block.offset() as u64).collect();
        messages.next = Next::Listed(offsets.into_iter());
        Ok((schema_of(footer.schema())?, messages))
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

fn schema_of(schema: Option<ipc::Schema>) -> Result<Schema> {
    match schema {
        Some(schema) if schema.endianness() == Endianness::Little => Ok(fb_to_schema(schema)),
        _ => Err(damaged("it has no little-endian schema")),
    }
}
