//! The interface of an aggregate whose groups come one after another.

use arrow::array::ArrayRef;

use crate::Result;

/// Computes one aggregate for groups whose rows come one group after another.
pub(super) trait Reducer {
    /// Takes the next rows, and returns, in any number of parts, a result for each group that ends
    /// among them. `ends` has the number of rows up to the end of each such group.
    fn reduce(&mut self, arguments: &[ArrayRef], ends: &[usize]) -> Result<Vec<ArrayRef>>;

    /// What it holds on the heap for the group that has not ended.
    fn size_bytes(&self) -> usize;
}

/// `None` if there are no parts.
pub(super) fn concat(mut parts: Vec<ArrayRef>) -> Result<Option<ArrayRef>> {
    if parts.len() <= 1 {
        return Ok(parts.pop());
    }
    let parts: Vec<_> = parts.iter().map(AsRef::as_ref).collect();
    Ok(Some(arrow::compute::concat(&parts)?))
}
