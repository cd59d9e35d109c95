//! A Parquet file whose footer has been read, and its row groups.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};

use super::error::in_file;
use super::layout::{Column, Layout};
use super::source::Source;
use super::{cost, footer};
use crate::remote::Object;
use crate::schema::StoredColumn;

/// What a column takes in a [`Layout`], roughly.
const LAYOUT_BYTES_PER_COLUMN: usize = 512;

/// One version of a Parquet file that has not been opened yet.
#[derive(Clone, Debug)]
pub struct ParquetInput {
    source: Source,
    partition: Partition,
    /// Only the row groups that start in these bytes are read. `None` reads all.
    bytes: Option<Range<i64>>,
}

/// The partition columns of a table, and the values that they have in all rows of one file.
#[derive(Clone, Debug, Default)]
struct Partition {
    columns: Fields,
    values: Arc<[ScalarValue]>,
}

impl ParquetInput {
    /// The file at `path` as it is now, which messages call `name`.
    pub fn local(path: &Path, name: &Path) -> Result<Self> {
        Ok(Self {
            source: in_file(&name.display(), || Ok(Source::local(path, name)?))?,
            partition: Partition::default(),
            bytes: None,
        })
    }

    /// An object, which messages call `url`.
    pub fn remote(object: Arc<Object>, url: &Path) -> Self {
        Self {
            source: Source::remote(object, url),
            partition: Partition::default(),
            bytes: None,
        }
    }

    /// Gives its rows a constant for each of `columns`. These hide stored columns of their names.
    pub fn with_partition(self, columns: Fields, values: Arc<[ScalarValue]>) -> Self {
        let partition = Partition { columns, values };
        Self { partition, ..self }
    }

    pub(super) fn within(self, bytes: Option<Range<i64>>) -> Self {
        Self { bytes, ..self }
    }

    pub(super) fn local_path(&self) -> Option<&Path> {
        self.source.local_path()
    }
}

/// A Parquet file whose footer has been read and checked. It holds no descriptor.
#[derive(Debug)]
pub(super) struct ParquetFile {
    pub source: Source,
    pub layout: Layout,
    pub footer: ParquetMetaData,
    partition: Partition,
    bytes: Option<Range<i64>>,
}

impl ParquetFile {
    pub fn open(input: &ParquetInput) -> Result<Self> {
        let ParquetInput {
            source,
            partition,
            bytes,
        } = input.clone();
        let (footer, layout) = in_file(&source, || {
            let footer = footer::read(&source)?;
            let layout = Layout::new(footer.file_metadata(), &partition.columns);
            Ok((footer, layout))
        })?;
        Ok(Self {
            source,
            layout,
            footer,
            partition,
            bytes,
        })
    }

    pub fn rows(&self) -> usize {
        let groups = self.footer.row_groups().iter();
        groups.map(|group| group.num_rows() as usize).sum()
    }

    /// Estimates the memory that it takes while it is open.
    pub fn memory_bytes(&self) -> usize {
        self.footer.memory_size() + self.layout.columns().len() * LAYOUT_BYTES_PER_COLUMN
    }

    /// The value of a partition column, unless it is NULL. Other columns that the file lacks are NULL.
    pub fn partition_value(&self, name: &str) -> Option<&ScalarValue> {
        let (index, _) = self.partition.columns.find(name)?;
        Some(&self.partition.values[index]).filter(|value| !value.is_null())
    }

    pub fn stored_columns(&self) -> impl Iterator<Item = StoredColumn> {
        self.layout.columns().iter().map(|column| StoredColumn {
            field: column.field.clone(),
            unreadable: column.unreadable.clone(),
            is_empty: (self.footer.row_groups().iter()).all(|group| is_empty(column, group)),
        })
    }

    /// The row groups that hold any rows.
    pub fn row_groups(self: Arc<Self>) -> impl Iterator<Item = RowGroup> {
        (0..self.footer.num_row_groups())
            .map(move |index| RowGroup {
                file: Arc::clone(&self),
                index,
                first_number: None,
            })
            .filter(|group| group.rows() > 0 && group.is_wanted())
    }
}

fn is_empty(column: &Column, group: &RowGroupMetaData) -> bool {
    let nulls = |leaf| group.column(leaf).statistics()?.null_count_opt();
    group.num_rows() == 0 || column.flat_leaf().and_then(nulls) == Some(group.num_rows() as u64)
}

/// One row group of a file.
#[derive(Clone, Debug)]
pub(super) struct RowGroup {
    pub file: Arc<ParquetFile>,
    pub index: usize,
    /// The number of its first row, in a scan that has the column [`ROW_NUMBER`].
    pub first_number: Option<u64>,
}

/// The name of the column that numbers a scan's rows.
pub(super) const ROW_NUMBER: &str = "__spillring_row";

impl RowGroup {
    /// DataFusion's scan divides a file by the same rule, so the two can share one.
    fn is_wanted(&self) -> bool {
        let first = self.metadata().columns().first();
        self.file
            .bytes
            .as_ref()
            .zip(first)
            .is_none_or(|(bytes, chunk)| {
                let start = chunk.dictionary_page_offset();
                bytes.contains(&start.unwrap_or(chunk.data_page_offset()))
            })
    }

    pub fn metadata(&self) -> &RowGroupMetaData {
        self.file.footer.row_group(self.index)
    }

    pub fn rows(&self) -> usize {
        self.metadata().num_rows() as usize
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.file.layout.find(name)
    }

    /// The number of its first row, if the column `name` has row numbers.
    pub fn numbers_from(&self, name: &str) -> Option<u64> {
        self.first_number.filter(|_| name == ROW_NUMBER)
    }

    pub fn chunks(&self, column: &Column) -> &[ColumnChunkMetaData] {
        &self.metadata().columns()[column.leaves.clone()]
    }

    /// Estimates the cost of a column.
    pub fn cost(&self, name: &str) -> Cost {
        let Some(column) = self.column(name) else {
            let text = self
                .file
                .partition_value(name)
                .and_then(|v| v.try_as_str()?);
            return Cost {
                decoded_bytes: text.map_or(0, |text| text.len().saturating_mul(self.rows())),
                ..Cost::default()
            };
        };
        let width = column.field.data_type().primitive_width();
        let (chunks, ahead) = (self.chunks(column), self.file.source.read_ahead_bytes());
        Cost {
            decoded_bytes: chunks.iter().map(|c| cost::decoded_bytes(c, width)).sum(),
            open_bytes: chunks.iter().map(|c| cost::open_bytes(c, ahead)).sum(),
        }
    }
}

/// What it takes to read one column of one row group.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    /// All its values as Arrow arrays.
    pub decoded_bytes: usize,
    /// What an open reader holds: a page, the dictionary and the decoder.
    pub open_bytes: usize,
}
