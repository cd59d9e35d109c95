//! `array_agg` and `string_agg`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};

use super::reducer::{Reducer, concat};
use crate::flat::flat_bytes;
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct List {
    /// The values of the group that has not ended.
    open: Vec<ArrayRef>,
    open_bytes: usize,
}

impl Reducer for List {
    fn reduce(&mut self, arguments: &[ArrayRef], ends: &[usize]) -> Result<Vec<ArrayRef>> {
        let (values, ended) = (&arguments[0], ends.last().copied().unwrap_or(0));
        let mut results: Vec<ArrayRef> = Vec::new();
        if ended > 0 {
            let Self { mut open, .. } = std::mem::take(self);
            open.push(values.slice(0, ended));
            let items = concat(open)?.expect("a part was added");
            let earlier = items.len() - ended;
            let offsets = std::iter::once(0).chain(ends.iter().map(|end| earlier + end));
            let offsets: Vec<_> = offsets
                .map(i32::try_from)
                .collect::<Result<_, _>>()
                .map_err(|_| Error::Overflow("a list has more than 2,147,483,647 items".into()))?;
            let field = Field::new_list_field(items.data_type().clone(), true).into();
            let lists = ListArray::try_new(field, OffsetBuffer::new(offsets.into()), items, None)?;
            results.push(Arc::new(lists));
        }
        let rest = values.slice(ended, values.len() - ended);
        self.open_bytes += flat_bytes(&rest);
        self.open.push(rest);
        Ok(results)
    }

    fn size_bytes(&self) -> usize {
        self.open_bytes
    }
}

pub(super) struct Concatenation {
    delimiter: String,
    /// The text of the group that has not ended, once it has had a string.
    open: Option<String>,
}

impl Concatenation {
    pub fn new(delimiter: &str) -> Self {
        Self {
            delimiter: delimiter.into(),
            open: None,
        }
    }

    fn extend<'a>(&mut self, strings: impl Iterator<Item = Option<&'a str>>) {
        for string in strings.flatten() {
            match &mut self.open {
                Some(text) => text.extend([self.delimiter.as_str(), string]),
                None => self.open = Some(string.into()),
            }
        }
    }
}

impl Reducer for Concatenation {
    fn reduce(&mut self, arguments: &[ArrayRef], ends: &[usize]) -> Result<Vec<ArrayRef>> {
        let strings = cast(&arguments[0], &DataType::LargeUtf8)?;
        let (mut strings, mut start) = (strings.as_string::<i64>().iter(), 0);
        let end_group = |&end: &usize| {
            self.extend(strings.by_ref().take(end - start));
            start = end;
            self.open.take()
        };
        let results: LargeStringArray = ends.iter().map(end_group).collect();
        self.extend(strings);
        Ok(vec![Arc::new(results)])
    }

    fn size_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, String::len)
    }
}
