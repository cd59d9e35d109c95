//! The row container: rows of any size, stored once and read by id.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use parking_lot::RwLock;
use spillring::collections::{RowContainer, RowId};

use crate::argument::{HostArray, HostPointer, Output, cloned, required};
use crate::completion::{Completion, run_blocking};
use crate::container::{ContainerOptions, read_options};
use crate::pool::Pool;
use crate::status::{Failure, Status, report, shield};

/// An append checks for a cancel after this many rows.
const APPEND_ROWS: usize = 1024;

/// Rows of bytes that are appended once and read by id, such as the build side of a join. Visits
/// run side by side, and an append runs alone. Each call needs one block of the pool's minimum, and
/// a visit also needs room for its longest row.
#[derive(Clone)]
pub struct Rows(Arc<RwLock<RowContainer>>);

/// The bytes of one row.
#[repr(C)]
pub struct Bytes {
    /// The first byte.
    pub data: *const c_void,
    /// The number of bytes.
    pub size: usize,
}

/// Given the row whose id is at `position` in the visit's ids. The bytes have no alignment, and are
/// valid until it returns. It returns zero to go on, and anything else to cancel the visit. It must
/// not throw, or use the same container.
pub type RowVisitor =
    Option<unsafe extern "C" fn(context: *mut c_void, position: usize, row: Bytes) -> c_int>;

/// Makes an empty row container. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_rows_new(
    pool: Option<&Pool>,
    options: *const ContainerOptions,
    rows: *mut *mut Rows,
) -> Status {
    report(|| {
        let pool = &required(pool, "pool")?.0;
        // SAFETY: the header's rules for options and outputs.
        let ((block_bytes, need), mut rows) =
            unsafe { (read_options(options)?, Output::new(rows, "rows")?) };
        let mut container = match block_bytes {
            Some(bytes) => RowContainer::with_block_bytes(pool, bytes),
            None => RowContainer::new(pool),
        };
        if let Some(need) = need {
            container.hint(need);
        }
        rows.give(Rows(Arc::new(RwLock::new(container))));
        Ok(Status::Ok)
    })
}

/// Copies `count` rows into the container, and writes their ids to `ids`. Ids rise in the order of
/// appending. After a failure, do not use the ids of this call: earlier rows are unharmed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_rows_append(
    rows: *const Rows,
    values: *const Bytes,
    count: usize,
    ids: *mut u64,
    completion: *const Completion,
) -> Status {
    // SAFETY: the header's rule for handles.
    let (rows, completion) = unsafe { (cloned(rows), cloned(completion)) };
    report(|| {
        let container = required(rows, "rows")?.0;
        // SAFETY: the header's rules for buffers and outputs.
        let (values, mut ids) = unsafe {
            (
                HostArray::new(values, count, "values")?,
                HostArray::new(ids, count, "ids")?,
            )
        };
        run_blocking(completion, move |cancellation| {
            let mut container = container.write();
            for (number, chunk) in values.as_slice().chunks(APPEND_ROWS).enumerate() {
                cancellation.check()?;
                let mut rows = Vec::with_capacity(chunk.len());
                for row in chunk {
                    // SAFETY: the header's rule for buffers.
                    rows.push(unsafe {
                        HostArray::new(row.data.cast::<u8>(), row.size, "a row's data")
                    }?);
                }
                let mut new_ids = Vec::<RowId>::with_capacity(rows.len());
                container.append_all(rows.iter().map(HostArray::as_slice), &mut new_ids)?;
                for (index, id) in (number * APPEND_ROWS..).zip(new_ids) {
                    ids.set(index, bytemuck::cast(id));
                }
            }
            Ok(())
        })
    })
}

/// Calls `visitor` with the row of each of `count` ids. Rows come in the order in which they were
/// appended, so that each block is read once while the next ones are prefetched. With a completion,
/// `visitor` runs on one of the library's threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_rows_visit(
    rows: *const Rows,
    ids: *const u64,
    count: usize,
    visitor: RowVisitor,
    context: *mut c_void,
    completion: *const Completion,
) -> Status {
    // SAFETY: the header's rule for handles.
    let (rows, completion) = unsafe { (cloned(rows), cloned(completion)) };
    report(|| {
        let container = required(rows, "rows")?.0;
        let (visitor, context) = (required(visitor, "visitor")?, HostPointer::new(context));
        // SAFETY: the header's rule for buffers.
        let ids = unsafe { HostArray::new(ids, count, "ids") }?;
        run_blocking(completion, move |cancellation| {
            let (container, ids) = (container.read(), ids.as_slice());
            if let Some(id) = ids.iter().find(|&&id| id >= container.size_bytes() as u64) {
                let problem = format_args!("{id} is not the id of a row in this container");
                return Err(Failure::invalid(problem));
            }
            container.visit(bytemuck::cast_slice(ids), |position, row| {
                cancellation.check()?;
                let (data, size) = (row.as_ptr().cast(), row.len());
                // SAFETY: the host gave this visitor with this context, and the row is pinned.
                match unsafe { visitor(context.get(), position, Bytes { data, size }) } {
                    0 => Ok(()),
                    _ => Err(Failure::cancelled()),
                }
            })
        })
    })
}

/// Frees the rows, in memory and on disk.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_rows_free(rows: Option<Box<Rows>>) {
    shield(|| drop(rows));
}
