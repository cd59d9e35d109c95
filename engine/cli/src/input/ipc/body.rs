//! The buffers of one batch, each read and decompressed from its start as far as it is needed.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::{BooleanBuffer, Buffer};
use datafusion::arrow::error::Result;
use datafusion::arrow::ipc::{self, CompressionType};

use super::error::damaged;
use crate::input::file::OpenFile;
use crate::pieces::PIECE_BYTES;

/// A buffer up to this size is decompressed at once, since a decoder would be larger.
const SMALL_BYTES: u64 = 128 << 10;

/// How much of a batch's metadata one column takes, with all that is nested in it.
#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    nodes: usize,
    buffers: usize,
    /// Columns of views, each of which has a varying number of further buffers.
    views: usize,
}

impl Footprint {
    pub(super) fn of(field: ipc::Field) -> Result<Self> {
        use ipc::Type;
        let own = |buffers, views| Self {
            nodes: 1,
            buffers,
            views,
        };
        let is_dense = |union: ipc::Union| union.mode() == ipc::UnionMode::Dense;
        let mut total = match field.type_type() {
            _ if field.dictionary().is_some() => return Ok(own(2, 0)),
            Type::Null | Type::RunEndEncoded => own(0, 0),
            Type::Struct_ | Type::FixedSizeList => own(1, 0),
            Type::Union => own(
                1 + usize::from(field.type_as_union().is_some_and(is_dense)),
                0,
            ),
            Type::Utf8View | Type::BinaryView => own(2, 1),
            Type::Utf8 | Type::LargeUtf8 | Type::Binary | Type::LargeBinary => own(3, 0),
            Type::ListView | Type::LargeListView => own(3, 0),
            known if known.variant_name().is_some() => own(2, 0),
            _ => return Err(damaged("a column's type is unknown")),
        };
        for child in field.children().into_iter().flatten() {
            let child = Self::of(child)?;
            total.nodes += child.nodes;
            total.buffers += child.buffers;
            total.views += child.views;
        }
        Ok(total)
    }
}

/// The parts of a batch that no column has taken yet, in the order of the schema.
pub(super) struct Body {
    file: Arc<OpenFile>,
    range: Range<u64>,
    codec: Option<CompressionType>,
    nodes: VecDeque<ipc::FieldNode>,
    buffers: VecDeque<ipc::Buffer>,
    view_buffers: VecDeque<i64>,
}

impl Body {
    pub(super) fn new(file: Arc<OpenFile>, range: Range<u64>, batch: ipc::RecordBatch) -> Self {
        Self {
            file,
            range,
            codec: batch.compression().map(|compression| compression.codec()),
            nodes: batch.nodes().into_iter().flatten().copied().collect(),
            buffers: batch.buffers().into_iter().flatten().copied().collect(),
            view_buffers: batch.variadicBufferCounts().into_iter().flatten().collect(),
        }
    }

    /// Whether the first column has `rows` rows.
    pub(super) fn has_rows(&self, rows: i64) -> bool {
        rows >= 0 && self.nodes.front().is_none_or(|node| node.length() == rows)
    }

    pub(super) fn node(&mut self) -> Result<ipc::FieldNode> {
        self.nodes
            .pop_front()
            .ok_or_else(|| damaged("a batch lacks a column"))
    }

    /// How many data buffers the next column of views has.
    pub(super) fn view_buffers(&mut self) -> usize {
        self.view_buffers.pop_front().unwrap_or(0) as usize
    }

    pub(super) fn skip(&mut self, buffers: usize) {
        self.buffers.drain(..buffers.min(self.buffers.len()));
    }

    pub(super) fn skip_column(&mut self, column: Footprint) {
        self.nodes.drain(..column.nodes.min(self.nodes.len()));
        self.skip(column.buffers);
        for _ in 0..column.views {
            let buffers = self.view_buffers();
            self.skip(buffers);
        }
    }

    pub(super) fn source(&mut self) -> Result<Source> {
        self.buffer()?.source()
    }

    pub(super) fn buffer(&mut self) -> Result<StoredBuffer> {
        let buffer = self
            .buffers
            .pop_front()
            .ok_or_else(|| damaged("a batch lacks a buffer"))?;
        let start = self.range.start.saturating_add(buffer.offset() as u64);
        let end = start.saturating_add(buffer.length() as u64);
        if end > self.range.end {
            return Err(damaged("a buffer lies outside its batch"));
        }
        Ok(StoredBuffer {
            file: self.file.clone(),
            range: start..end,
            codec: self.codec.filter(|_| start < end),
        })
    }
}

/// Where a buffer is in the file.
pub(super) struct StoredBuffer {
    pub(super) file: Arc<OpenFile>,
    pub(super) range: Range<u64>,
    pub(super) codec: Option<CompressionType>,
}

impl StoredBuffer {
    pub(super) fn source(&self) -> Result<Source> {
        let mut stored = FileRange(self.file.clone(), self.range.clone());
        let Some(codec) = self.codec else {
            return Ok(Source(Box::new(stored)));
        };
        let mut len = [0; 8];
        stored.read_exact(&mut len)?;
        let len = u64::from_le_bytes(len);
        let mut source = Source(match codec {
            _ if len == u64::MAX => Box::new(stored),
            CompressionType::LZ4_FRAME => Box::new(lz4_flex::frame::FrameDecoder::new(stored)),
            CompressionType::ZSTD => Box::new(zstd::Decoder::new(stored)?),
            _ => return Err(damaged("its compression is unknown")),
        });
        if len <= SMALL_BYTES {
            source = Source(Box::new(io::Cursor::new(source.take(len as usize)?)));
        }
        Ok(source)
    }
}

struct FileRange(Arc<OpenFile>, Range<u64>);

impl Read for FileRange {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = into.len().min((self.1.end - self.1.start) as usize);
        self.0.read_exact_at(&mut into[..len], self.1.start)?;
        self.1.start += len as u64;
        Ok(len)
    }
}

pub(super) struct Source(Box<dyn Read + Send>);

impl Source {
    pub(super) fn copy_to(mut self, to: &mut impl Write) -> io::Result<u64> {
        io::copy(&mut self.0, to)
    }

    /// A damaged length may be huge, so memory is taken only as bytes arrive.
    pub(super) fn take(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len.min(PIECE_BYTES));
        if self.0.by_ref().take(len as u64).read_to_end(&mut bytes)? < len {
            return Err(damaged("a buffer is shorter than its column"));
        }
        Ok(bytes)
    }
}

pub(super) struct Bits {
    source: Source,
    /// The last byte read, and how many of its high bits are still to come.
    spare: (u8, usize),
}

impl Bits {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source,
            spare: (0, 0),
        }
    }

    pub(super) fn take(&mut self, len: usize) -> Result<BooleanBuffer> {
        let (last, spare) = self.spare;
        let (old, new) = (spare.min(len), len.saturating_sub(spare));
        let bytes = self.source.take(new.div_ceil(8))?;
        let mut bits = BooleanBufferBuilder::new(len);
        bits.append_packed_range(8 - spare..8 - spare + old, &[last]);
        bits.append_packed_range(0..new, &bytes);
        self.spare = bytes
            .last()
            .map_or((last, spare - old), |&last| (last, bytes.len() * 8 - new));
        Ok(bits.finish())
    }
}

/// Where each string or list starts. They are read ahead, to tell what some rows would take.
pub(super) struct Offsets {
    source: Source,
    is_large: bool,
    ahead: VecDeque<usize>,
}

impl Offsets {
    pub(super) fn new(source: Source, is_large: bool) -> Self {
        Self {
            source,
            is_large,
            ahead: VecDeque::new(),
        }
    }

    /// The values that the next `rows` cover.
    pub(super) fn span(&mut self, rows: usize) -> Result<Range<usize>> {
        if rows == 0 {
            return Ok(self.ahead.front().map_or(0..0, |&start| start..start));
        }
        let width = if self.is_large { 8 } else { 4 };
        let missing = rows.saturating_add(1).saturating_sub(self.ahead.len());
        for bytes in self
            .source
            .take(missing.saturating_mul(width))?
            .chunks_exact(width)
        {
            let mut offset = [0; size_of::<usize>()];
            offset[..width].copy_from_slice(bytes);
            let offset = usize::from_le_bytes(offset);
            if self.ahead.back().is_some_and(|&last| offset < last) {
                return Err(damaged("a column's offsets go backwards"));
            }
            self.ahead.push_back(offset);
        }
        Ok(self.ahead[0]..self.ahead[rows])
    }

    /// The offsets of the next `rows`, counted from the first. [`Self::span`] has read them.
    pub(super) fn take(&mut self, rows: usize) -> Buffer {
        let first = self.ahead.front().copied().unwrap_or(0);
        let ends = self.ahead.iter().skip(1).take(rows).map(|end| end - first);
        let offsets = std::iter::once(0).chain(ends);
        let buffer = match self.is_large {
            true => offsets.map(|offset| offset as i64).collect(),
            false => offsets.map(|offset| offset as i32).collect(),
        };
        self.ahead.drain(..rows);
        buffer
    }
}
