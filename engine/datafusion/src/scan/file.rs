//! A Parquet file whose footer has been read, and its row groups.

use std::path::Path;
use std::sync::Arc;

use datafusion::error::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};

use super::error::in_file;
use super::layout::{Column, Layout};
use super::source::Source;
use super::{cost, footer};
use crate::schema::StoredColumn;

/// A Parquet file whose footer has been read and checked. It holds no descriptor.
#[derive(Debug)]
pub(super) struct ParquetFile {
    pub source: Source,
    pub layout: Layout,
    pub footer: ParquetMetaData,
}

impl ParquetFile {
    pub fn open(path: &Path) -> Result<Self> {
        in_file(&path.display(), || {
            let source = Source::local(path)?;
            let footer = footer::read(&source)?;
            Ok(Self {
                source,
                layout: Layout::new(footer.file_metadata()),
                footer,
            })
        })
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
            })
            .filter(|group| group.rows() > 0)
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
}

impl RowGroup {
    pub fn metadata(&self) -> &RowGroupMetaData {
        self.file.footer.row_group(self.index)
    }

    pub fn rows(&self) -> usize {
        self.metadata().num_rows() as usize
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.file.layout.find(name)
    }

    pub fn chunks(&self, column: &Column) -> &[ColumnChunkMetaData] {
        &self.metadata().columns()[column.leaves.clone()]
    }

    /// Estimates the cost of a column, which is nothing if the file lacks it.
    pub fn cost(&self, name: &str) -> Cost {
        let Some(column) = self.column(name) else {
            return Cost::default();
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
