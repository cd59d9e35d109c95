//! Reads one column of a batch a few rows at a time.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, ArrayRef, BufferSpec, layout};
use datafusion::arrow::buffer::{Buffer, NullBuffer};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::error::Result;
use parking_lot::Mutex;
use spillring_datafusion::schema::{map_leaves, plain};

use super::body::{Bits, Body, Offsets, Source};
use super::error::damaged;
use super::gather::{self, Gather, TextDictionary, ViewBuffers};
use crate::pieces::PIECE_BYTES;

/// The dictionaries that a file has sent so far, by their numbers.
#[derive(Default)]
pub(super) struct Dictionaries {
    pub(super) text: HashMap<i64, Arc<Mutex<TextDictionary>>>,
    pub(super) loaded: HashMap<i64, ArrayRef>,
}

pub(super) fn is_text(data_type: &DataType) -> bool {
    matches!(plain(data_type), DataType::Utf8 | DataType::Binary)
}

/// Whether a column's rows point at text, which a cursor then returns as a plain array.
fn is_gathered(data_type: &DataType) -> bool {
    use DataType::{BinaryView, Dictionary, Utf8View};
    matches!(data_type, Utf8View | BinaryView | Dictionary(..)) && is_text(data_type)
}

pub(super) struct Cursor {
    data_type: DataType,
    validity: Option<Bits>,
    values: Values,
    /// How many values have been taken. A parent's offsets need not start at zero.
    position: usize,
}

enum Values {
    Null,
    Bits(Bits),
    /// Values of one width; with a dictionary, they are its keys.
    Fixed(Source, usize, Option<ArrayData>),
    Bytes(Offsets, Source, usize),
    Gathered(Box<Gather>),
    List(Offsets, Box<Cursor>),
    /// Children with so many values a row: the fields of a struct, or a list of fixed size.
    Children(Vec<Cursor>, usize),
}

fn children(data_type: &DataType) -> Vec<&Field> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => vec![item],
        ListView(item) | LargeListView(item) => vec![item],
        Struct(fields) => fields.iter().map(AsRef::as_ref).collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field.as_ref()).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        _ => Vec::new(),
    }
}

impl Cursor {
    /// Whether this type can be read in pieces.
    pub(super) fn can_read(data_type: &DataType) -> bool {
        use DataType::*;
        !matches!(
            data_type,
            ListView(_) | LargeListView(_) | Union(..) | RunEndEncoded(..)
        ) && children(data_type)
            .iter()
            .all(|child| Self::can_read(child.data_type()))
    }

    pub(super) fn new(field: &Field, body: &mut Body, dictionaries: &Dictionaries) -> Result<Self> {
        let data_type = field.data_type();
        let (node, layout) = (body.node()?, layout(data_type));
        let validity = match layout.can_contain_null_mask {
            true if node.null_count() > 0 => Some(Bits::new(body.source()?)),
            has_buffer => {
                body.skip(has_buffer.into());
                None
            }
        };
        let child_cursors = |body: &mut Body| -> Result<Vec<Self>> {
            children(data_type)
                .iter()
                .map(|child| Self::new(child, body, dictionaries))
                .collect()
        };
        use BufferSpec::{BitMap, FixedWidth, VariableWidth};
        let values = match (data_type, &layout.buffers[..]) {
            (DataType::Dictionary(..), [FixedWidth { byte_width, .. }]) if is_text(data_type) => {
                let sent = dictionary_id(field).and_then(|id| dictionaries.text.get(&id));
                let dictionary = sent.cloned().unwrap_or_default();
                let values = gather::Values::Dictionary(dictionary, *byte_width);
                Values::Gathered(Box::new(Gather::new(body.source()?, values)))
            }
            (DataType::Utf8View | DataType::BinaryView, _) => {
                let views = body.source()?;
                let buffers = (0..body.view_buffers()).map(|_| body.buffer());
                let buffers = ViewBuffers::new(buffers.collect::<Result<_>>()?);
                Values::Gathered(Box::new(Gather::new(views, gather::Values::Views(buffers))))
            }
            (DataType::Struct(_), _) => Values::Children(child_cursors(body)?, 1),
            (DataType::FixedSizeList(_, len), _) => {
                Values::Children(child_cursors(body)?, *len as usize)
            }
            (DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _), _) => {
                let offsets =
                    Offsets::new(body.source()?, matches!(data_type, DataType::LargeList(_)));
                Values::List(offsets, Box::new(Self::new(item, body, dictionaries)?))
            }
            (_, [FixedWidth { byte_width, .. }, VariableWidth]) => Values::Bytes(
                Offsets::new(body.source()?, *byte_width == 8),
                body.source()?,
                0,
            ),
            (_, [FixedWidth { byte_width, .. }]) => Values::Fixed(
                body.source()?,
                *byte_width,
                dictionary_of(field, dictionaries),
            ),
            (_, [BitMap]) => Values::Bits(Bits::new(body.source()?)),
            (DataType::Null, _) => Values::Null,
            _ => {
                return Err(damaged(format_args!(
                    "{data_type} cannot be read in pieces"
                )));
            }
        };
        let returned = map_leaves(field, &mut |leaf| match is_gathered(leaf.data_type()) {
            true => {
                let nullable = leaf.is_nullable() || dictionary_id(leaf).is_some();
                Field::new(leaf.name(), plain(leaf.data_type()), nullable)
            }
            false => leaf.clone(),
        });
        Ok(Self {
            data_type: returned.data_type().clone(),
            validity,
            values,
            position: 0,
        })
    }

    /// About what the next `rows` would take. Once that is clearly too much, it stops counting.
    pub(super) fn bytes(&mut self, rows: usize) -> Result<usize> {
        if rows > PIECE_BYTES {
            return Ok(rows);
        }
        Ok(match &mut self.values {
            Values::Null | Values::Bits(_) => rows,
            Values::Fixed(_, width, _) => rows * *width,
            Values::Bytes(offsets, ..) => offsets.span(rows)?.len().saturating_add(8 * rows),
            Values::Gathered(text) => text.bytes(rows)?,
            Values::List(offsets, items) => items
                .bytes(offsets.span(rows)?.len())?
                .saturating_add(8 * rows),
            Values::Children(children, each) => {
                Self::total_bytes(children, rows.saturating_mul(*each))?
            }
        })
    }

    pub(super) fn total_bytes(cursors: &mut [Self], rows: usize) -> Result<usize> {
        cursors.iter_mut().try_fold(0_usize, |sum, cursor| {
            Ok(sum.saturating_add(cursor.bytes(rows)?))
        })
    }

    pub(super) fn take(&mut self, rows: usize) -> Result<ArrayData> {
        let validity = self
            .validity
            .as_mut()
            .map(|bits| bits.take(rows))
            .transpose()?;
        let data = ArrayData::builder(self.data_type.clone())
            .len(rows)
            .nulls(validity.clone().map(NullBuffer::new))
            .align_buffers(true);
        self.position += rows;
        let data = match &mut self.values {
            Values::Null => data,
            Values::Bits(bits) => data.add_buffer(bits.take(rows)?.into_inner()),
            Values::Fixed(source, width, dictionary) => data
                .add_buffer(Buffer::from_vec(source.take(rows.saturating_mul(*width))?))
                .child_data(dictionary.iter().cloned().collect()),
            Values::Bytes(offsets, source, position) => {
                let span = offsets.span(rows)?;
                source.take(span.start - std::mem::replace(position, span.end))?;
                data.add_buffer(offsets.take(rows))
                    .add_buffer(Buffer::from_vec(source.take(span.len())?))
            }
            Values::Gathered(text) => {
                let (buffers, nulls) = text.take(rows, validity)?;
                data.buffers(buffers.into()).nulls(Some(nulls))
            }
            Values::List(offsets, items) => {
                let span = offsets.span(rows)?;
                if span.start > items.position {
                    items.take(span.start - items.position)?;
                }
                data.add_buffer(offsets.take(rows))
                    .add_child_data(items.take(span.len())?)
            }
            Values::Children(children, each) => {
                let taken = children
                    .iter_mut()
                    .map(|child| child.take(rows.saturating_mul(*each)));
                data.child_data(taken.collect::<Result<_>>()?)
            }
        };
        data.build()
    }
}

#[expect(deprecated, reason = "nothing else ties a field to its dictionary")]
pub(super) fn dictionary_id(field: &Field) -> Option<i64> {
    field.dict_id()
}

fn dictionary_of(field: &Field, dictionaries: &Dictionaries) -> Option<ArrayData> {
    let DataType::Dictionary(_, values) = field.data_type() else {
        return None;
    };
    let sent = dictionaries.loaded.get(&dictionary_id(field)?);
    // A column of NULLs need not send its dictionary.
    Some(sent.map_or_else(|| ArrayData::new_empty(values), |values| values.to_data()))
}
