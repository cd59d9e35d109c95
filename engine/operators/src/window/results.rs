//! One call's results, from when they are computed until every other call has caught up.

use std::collections::VecDeque;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use arrow::datatypes::DataType;

use super::buffer::Workspace;
use super::evaluator::Evaluator;
use crate::Result;

/// The memory of a batch of eight-byte results, in pages.
pub(super) const PAGES: usize = 2;

pub(super) struct Results {
    pub evaluator: Box<dyn Evaluator>,
    /// Each with its size when it was made.
    pieces: VecDeque<(ArrayRef, usize)>,
    /// Whether pieces can be joined cheaply and without fail, as dictionaries cannot.
    joins: bool,
    most_rows: usize,
    most_bytes: usize,
}

impl Results {
    pub fn new(evaluator: Box<dyn Evaluator>, data_type: &DataType, space: &Workspace) -> Self {
        Self {
            evaluator,
            pieces: VecDeque::new(),
            joins: data_type.is_primitive()
                || data_type.is_string()
                || *data_type == DataType::Boolean,
            most_rows: space.batch_rows(),
            most_bytes: space.result_bytes(),
        }
    }

    /// Computes results up to a batch of them, and returns how many can be taken at once.
    pub fn fill(&mut self) -> Result<usize> {
        let mut rows: usize = self.pieces.iter().map(|(piece, _)| piece.len()).sum();
        let mut bytes: usize = self.pieces.iter().map(|(_, bytes)| bytes).sum();
        while rows == 0 || (self.joins && rows < self.most_rows && bytes < self.most_bytes) {
            let Some(piece) = self.evaluator.evaluate()? else {
                break;
            };
            let piece_bytes = piece.get_buffer_memory_size();
            (rows, bytes) = (rows + piece.len(), bytes + piece_bytes);
            self.pieces.push_back((piece, piece_bytes));
        }
        Ok(rows)
    }

    pub fn take(&mut self, mut rows: usize) -> Result<ArrayRef> {
        let mut taken = Vec::new();
        while let Some((piece, bytes)) = self.pieces.pop_front_if(|_| rows > 0) {
            let len = piece.len().min(rows);
            if len < piece.len() {
                self.pieces
                    .push_front((piece.slice(len, piece.len() - len), bytes));
            }
            taken.push(piece.slice(0, len));
            rows -= len;
        }
        Ok(concat(
            &taken.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(),
        )?)
    }
}
