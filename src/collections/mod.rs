//! Containers that spill by themselves.
//!
//! Each keeps its contents in the blocks of a [`Pool`](crate::Pool), so it may grow far past the
//! memory limit, does no IO while it fits, and reads ahead of a scan.
//!
//! | container | holds | is read |
//! | --- | --- | --- |
//! | [`PagedVec`] | plain values | by index, in bulk or through a cursor |
//! | [`RowContainer`] | rows of any size | by [`RowId`], singly or in batches |
//! | [`RowArray`] | rows of any size | in order, from any index |
//! | [`ByteStream`] | bytes | in order, also while it is being written |
//!
//! Invariant: a container pins nothing between calls. A cursor or a slice pins what it points at
//! for as long as it lives.
//!
//! A call blocks the thread while it waits for memory or IO. Its `_async` form does not, and a
//! [`ByteReader`] is also a `Stream`. Dropping the future of an append to a vector or of a row
//! leaves the container as it was.

mod block_list;
mod byte_reader;
mod byte_stream;
mod cursor;
mod paged_vec;
mod read_ahead;
mod row_array;
mod row_container;
mod segments;
mod vec_state;

pub use byte_reader::ByteReader;
pub use byte_stream::ByteStream;
pub use cursor::{Cursor, CursorMut, PinnedSlice};
pub use paged_vec::PagedVec;
pub use row_array::{RowArray, RowCursor};
pub use row_container::{RowContainer, RowId, RowReader};
