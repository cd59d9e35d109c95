//! The chunks of one column in one row group, in the form that the `parquet` crate decodes.

use std::sync::Arc;

use parquet::arrow::arrow_reader::RowGroups;
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::buffers::Buffers;
use super::pages;
use crate::scan::file::RowGroup;
use crate::scan::source::Extent;

pub(super) struct Chunks {
    pub group: RowGroup,
    pub file: Extent,
    pub buffers: Arc<Buffers>,
    /// The leaf of the file that the decoder knows as leaf 0.
    pub first_leaf: usize,
}

impl Chunks {
    /// The pages of a leaf of the file.
    pub fn pages(&self, leaf: usize) -> Result<Box<dyn PageReader>> {
        let chunk = self.group.metadata().column(leaf);
        pages::open(&self.file, chunk, self.group.rows(), &self.buffers)
    }
}

impl RowGroups for Chunks {
    fn num_rows(&self) -> usize {
        self.group.rows()
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let pages = self.pages(self.first_leaf + leaf)?;
        Ok(Box::new(OneChunk(Some(pages))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group.metadata()))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.group.file.footer
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}
