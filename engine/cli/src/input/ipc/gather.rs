//! Reads text whose rows point at their values: string views, and keys into a dictionary.
//!
//! The values may lie in any order and may be larger than memory, so each is read by its position.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::BinaryArray;
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::arrow::error::Result;
use parking_lot::Mutex;

use super::body::{Source, StoredBuffer};
use super::error::damaged;
use super::spool::Spool;

const VIEW_BYTES: usize = 16;
const INLINE_BYTES: usize = 12;
/// Views mostly point at one value after another, so this much is read at once.
const READ_AHEAD_BYTES: u64 = 16 << 10;

/// The values of a dictionary of text or bytes.
#[derive(Default)]
pub(super) struct TextDictionary {
    /// For each value, its offset in `data` and its length, or -1 for NULL.
    entries: Spool,
    data: Spool,
}

impl TextDictionary {
    pub(super) fn extend(&mut self, values: &BinaryArray) -> io::Result<()> {
        for value in values {
            let len = value.map_or(-1, |value| value.len() as i64);
            self.entries.write_all(&self.data.len().to_ne_bytes())?;
            self.entries.write_all(&len.to_ne_bytes())?;
            self.data.write_all(value.unwrap_or_default())?;
        }
        Ok(())
    }

    fn find(&self, key: u64) -> io::Result<Pointer> {
        let mut entry = [[0; 8]; 2];
        let offset = key.saturating_mul(size_of_val(&entry) as u64);
        if offset >= self.entries.len() {
            return Ok(Pointer::Invalid);
        }
        self.entries
            .read_exact_at(entry.as_flattened_mut(), offset)?;
        let start = u64::from_ne_bytes(entry[0]);
        Ok(match u64::try_from(i64::from_ne_bytes(entry[1])) {
            Ok(len) => Pointer::At(0, start..start + len),
            Err(_) => Pointer::Null,
        })
    }
}

/// Where a row's value is. That of a NULL row may be anything.
enum Pointer {
    Null,
    Invalid,
    Inline([u8; INLINE_BYTES], usize),
    /// In the buffer of this index.
    At(usize, Range<u64>),
}

pub(super) enum Values {
    Dictionary(Arc<Mutex<TextDictionary>>, usize),
    Views(ViewBuffers),
}

pub(super) struct Gather {
    pointers: Source,
    values: Values,
    /// Those of the next rows, which tell what the rows would take.
    ahead: VecDeque<Pointer>,
}

impl Gather {
    pub(super) fn new(pointers: Source, values: Values) -> Self {
        Self {
            pointers,
            values,
            ahead: VecDeque::new(),
        }
    }

    /// The size of the next `rows` values.
    pub(super) fn bytes(&mut self, rows: usize) -> Result<usize> {
        let missing = rows.saturating_sub(self.ahead.len());
        match &self.values {
            Values::Views(_) => {
                let views = self.pointers.take(missing.saturating_mul(VIEW_BYTES))?;
                self.ahead.extend(views.as_chunks().0.iter().map(read_view));
            }
            Values::Dictionary(dictionary, width) => {
                let keys = self.pointers.take(missing.saturating_mul(*width))?;
                let dictionary = dictionary.lock();
                for bytes in keys.chunks_exact(*width) {
                    let mut key = [0; 8];
                    key[..*width].copy_from_slice(bytes);
                    self.ahead
                        .push_back(dictionary.find(u64::from_le_bytes(key))?);
                }
            }
        }
        let sizes = self.ahead.iter().take(rows).map(|pointer| match pointer {
            Pointer::At(_, range) => VIEW_BYTES + (range.end - range.start) as usize,
            _ => VIEW_BYTES,
        });
        Ok(sizes.sum())
    }

    /// The offsets, the data and the validity of the next `rows`, as a plain array has them.
    pub(super) fn take(
        &mut self,
        rows: usize,
        validity: Option<BooleanBuffer>,
    ) -> Result<([Buffer; 2], NullBuffer)> {
        self.bytes(rows)?;
        let (mut offsets, mut data, mut valid) = (vec![0_i32], Vec::new(), Vec::new());
        for (row, mut pointer) in self.ahead.drain(..rows).enumerate() {
            if validity.as_ref().is_some_and(|valid| !valid.value(row)) {
                pointer = Pointer::Null;
            }
            valid.push(!matches!(pointer, Pointer::Null));
            match (pointer, &mut self.values) {
                (Pointer::Null, _) => {}
                (Pointer::Invalid, _) => return Err(damaged("a key is not in its dictionary")),
                (Pointer::Inline(bytes, len), _) => data.extend_from_slice(&bytes[..len]),
                (Pointer::At(index, range), Values::Views(buffers)) => {
                    data.extend_from_slice(buffers.read(index, range)?);
                }
                (Pointer::At(_, range), Values::Dictionary(dictionary, _)) => {
                    let start = data.len();
                    data.resize(start + (range.end - range.start) as usize, 0);
                    let values = &dictionary.lock().data;
                    values.read_exact_at(&mut data[start..], range.start)?;
                }
            }
            offsets.push(i32::try_from(data.len()).map_err(|_| damaged("a row is too large"))?);
        }
        data.shrink_to_fit();
        let buffers = [Buffer::from_vec(offsets), Buffer::from_vec(data)];
        Ok((buffers, NullBuffer::from(valid)))
    }
}

/// A view is a length, and then either the value or its prefix, its buffer and its offset there.
fn read_view(view: &[u8; VIEW_BYTES]) -> Pointer {
    let word = |index: usize| u32::from_le_bytes(view.as_chunks().0[index]);
    let (len, start) = (word(0), u64::from(word(3)));
    match view.last_chunk() {
        Some(inline) if len as usize <= INLINE_BYTES => Pointer::Inline(*inline, len as usize),
        _ => Pointer::At(word(2) as usize, start..start + u64::from(len)),
    }
}

/// The buffers that one column's views point into.
pub(super) struct ViewBuffers {
    stored: Vec<StoredBuffer>,
    /// Where the compressed buffers that have been used so far are in `spool`.
    decompressed: HashMap<usize, Range<u64>>,
    spool: Spool,
    /// The bytes last read, with their buffer and their offset in it.
    window: (usize, u64, Vec<u8>),
}

impl ViewBuffers {
    pub(super) fn new(stored: Vec<StoredBuffer>) -> Self {
        Self {
            stored,
            decompressed: HashMap::new(),
            spool: Spool::default(),
            window: (0, 0, Vec::new()),
        }
    }

    fn read(&mut self, index: usize, range: Range<u64>) -> Result<&[u8]> {
        let (held, start, bytes) = &self.window;
        if *held != index || range.start < *start || range.end > start + bytes.len() as u64 {
            self.fill_window(index, range.clone())?;
        }
        let (_, start, bytes) = &self.window;
        Ok(&bytes[(range.start - start) as usize..(range.end - start) as usize])
    }

    fn fill_window(&mut self, index: usize, range: Range<u64>) -> Result<()> {
        let outside = || damaged("a view points outside its buffers");
        let stored = self.stored.get(index).ok_or_else(outside)?;
        if stored.codec.is_some() && !self.decompressed.contains_key(&index) {
            let start = self.spool.len();
            stored.source()?.copy_to(&mut self.spool)?;
            self.decompressed.insert(index, start..self.spool.len());
        }
        let spooled = self.decompressed.get(&index);
        let whole = spooled.unwrap_or(&stored.range);
        let len = whole.end - whole.start;
        if range.end > len {
            return Err(outside());
        }
        let end = range.end.max(range.start + READ_AHEAD_BYTES).min(len);
        let mut bytes = vec![0; (end - range.start) as usize];
        let offset = whole.start + range.start;
        match spooled {
            Some(_) => self.spool.read_exact_at(&mut bytes, offset)?,
            None => stored.file.read_exact_at(&mut bytes, offset)?,
        }
        self.window = (index, range.start, bytes);
        Ok(())
    }
}
