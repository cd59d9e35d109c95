//! Divides a struct of many members into parts that can be read one after another, and puts their
//! arrays together again.
//!
//! A part is a run of the column's leaves. Its type is the column's without the other leaves, so each
//! part repeats the NULLs and the list lengths of the levels above its own.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, GenericListArray, OffsetSizeTrait, RecordBatch, StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::arrow::error::Result;
use futures::StreamExt;

use super::cost;
use super::file::RowGroup;
use super::zip::{Batches, ColumnStream, zip};
use crate::schema::convert;

pub(super) struct WideStruct {
    /// The column's type in its file.
    data_type: DataType,
    /// The field of each part, and its leaves in the file.
    pub parts: Vec<(FieldRef, Range<usize>)>,
}

impl WideStruct {
    /// Parts whose open pages take about `part_bytes` at most. `None` if one part would do, or if the
    /// column branches in anything but structs.
    pub fn divide(group: &RowGroup, name: &str, part_bytes: usize) -> Option<Self> {
        let column = group.column(name).filter(|c| c.leaves.len() > 1)?;
        let ahead = group.file.source.read_ahead_bytes();
        let (mut runs, mut room) = (Vec::<Range<usize>>::new(), 0);
        for (leaf, chunk) in column.leaves.clone().zip(group.chunks(column)) {
            let bytes = cost::open_bytes(chunk, ahead).min(part_bytes);
            match runs.last_mut() {
                Some(run) if bytes <= room => run.end += 1,
                _ => {
                    runs.push(leaf..leaf + 1);
                    room = part_bytes;
                }
            }
            room -= bytes;
        }
        if runs.len() < 2 {
            return None;
        }
        let parts = runs.into_iter().map(|leaves| {
            let mut next_leaf = column.leaves.start;
            let field = with_leaves(&column.field, &leaves, &mut next_leaf)?;
            (next_leaf == column.leaves.end).then_some((field, leaves))
        });
        Some(Self {
            data_type: column.field.data_type().clone(),
            parts: parts.collect::<Option<_>>()?,
        })
    }

    /// Puts the batches of the parts together as the one column of `schema`.
    pub fn assemble(self, parts: Vec<Batches>, schema: SchemaRef) -> Batches {
        let fields: Vec<_> = self.parts.into_iter().map(|(field, _)| field).collect();
        let parts = parts.into_iter().enumerate();
        let parts = parts.map(|(part, batches)| ColumnStream {
            columns: vec![part],
            batches,
        });
        let (parts, stored) = (parts.collect(), self.data_type);
        let batches = zip(Arc::new(Schema::new(fields)), parts).map(move |parts| {
            let whole = assemble(parts?.columns(), &stored)?;
            let whole = convert(&whole, schema.field(0).data_type())?;
            Ok(RecordBatch::try_new(Arc::clone(&schema), vec![whole])?)
        });
        batches.boxed()
    }
}

/// The field with only the leaves in `kept`, unless it has none. What cannot be divided counts as one
/// leaf, so that `next_leaf` falls short if it has more.
fn with_leaves(field: &Field, kept: &Range<usize>, next_leaf: &mut usize) -> Option<FieldRef> {
    let mut names = HashSet::new();
    let data_type = match field.data_type() {
        DataType::Struct(members) if members.iter().all(|member| names.insert(member.name())) => {
            let members = members.iter();
            let members = members.filter_map(|member| with_leaves(member, kept, next_leaf));
            let members: Vec<_> = members.collect();
            (!members.is_empty()).then(|| DataType::Struct(members.into()))?
        }
        DataType::List(item) => DataType::List(with_leaves(item, kept, next_leaf)?),
        DataType::LargeList(item) => DataType::LargeList(with_leaves(item, kept, next_leaf)?),
        leaf => {
            *next_leaf += 1;
            kept.contains(&(*next_leaf - 1)).then(|| leaf.clone())?
        }
    };
    Some(Arc::new(field.clone().with_data_type(data_type)))
}

/// The array of type `whole` from the same rows of all its parts.
fn assemble(parts: &[ArrayRef], whole: &DataType) -> Result<ArrayRef> {
    match whole {
        DataType::Struct(members) if parts.len() > 1 => {
            let columns = members.iter().map(|member| {
                let own = parts.iter().map(|part| part.as_struct());
                let own = own.filter_map(|part| part.column_by_name(member.name()).cloned());
                assemble(&own.collect::<Vec<_>>(), member.data_type())
            });
            let (columns, nulls) = (columns.collect::<Result<_>>()?, parts[0].nulls().cloned());
            let whole = StructArray::try_new(members.clone(), columns, nulls)?;
            Ok(Arc::new(whole))
        }
        DataType::List(item) if parts.len() > 1 => assemble_lists::<i32>(parts, item),
        DataType::LargeList(item) if parts.len() > 1 => assemble_lists::<i64>(parts, item),
        _ => Ok(Arc::clone(&parts[0])),
    }
}

/// The parts' lists have the same lengths, but may start anywhere in their arrays of items.
fn assemble_lists<O: OffsetSizeTrait>(parts: &[ArrayRef], item: &FieldRef) -> Result<ArrayRef> {
    let items = parts.iter().map(|part| {
        let lists = part.as_list::<O>();
        let [start, end] = [0, lists.len()].map(|row| lists.offsets()[row].as_usize());
        lists.values().slice(start, end - start)
    });
    let items = assemble(&items.collect::<Vec<_>>(), item.data_type())?;
    let first = parts[0].as_list::<O>();
    let offsets = OffsetBuffer::<O>::from_lengths(first.offsets().lengths());
    let whole = GenericListArray::try_new(Arc::clone(item), offsets, items, first.nulls().cloned());
    Ok(Arc::new(whole?))
}
