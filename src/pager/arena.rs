//! Bump allocation in paged regions.
//!
//! Invariant: no byte is handed out twice, and no region is dropped while the arena is borrowed.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::slice;

use super::{Pager, Region};
use crate::Result;

/// Untouched address space costs nothing, so regions are large and few.
const REGION_BYTES: usize = 256 << 20;

/// Hands out rows that keep their address until the arena is dropped or cleared, so they may
/// point at each other. Rows are `Copy` because nothing drops them.
///
/// ```
/// use spillring::Runtime;
/// use spillring::pager::{self, Arena, Pager};
///
/// #[derive(Clone, Copy)]
/// struct Row<'a> {
///     name: &'a [u8],
///     previous: Option<&'a Row<'a>>,
/// }
///
/// # if pager::probe().is_err() { return Ok(()); }
/// let runtime = Runtime::builder().with_memory_limit(8 << 20).build()?;
/// let [pool] = runtime.admit_blocking([Pager::share("rows")])?;
/// let arena = Arena::new(&Pager::new(pool)?);
///
/// let first = arena.alloc(Row { name: arena.alloc_slice(b"fig")?, previous: None })?;
/// let second = arena.alloc(Row { name: arena.alloc_slice(b"date")?, previous: Some(first) })?;
/// assert_eq!(second.previous.map(|row| row.name), Some(&b"fig"[..]));
/// # Ok::<(), spillring::Error>(())
/// ```
#[derive(Debug)]
pub struct Arena {
    pager: Pager,
    /// Each with its length, since a region that has lent out rows must not be read as a slice.
    regions: RefCell<Vec<(Region<u8>, usize)>>,
    /// How much of the last region is taken.
    used_bytes: Cell<usize>,
}

#[expect(clippy::mut_from_ref, reason = "each call returns memory of its own")]
impl Arena {
    /// An empty arena.
    pub fn new(pager: &Pager) -> Self {
        Self {
            pager: pager.clone(),
            regions: RefCell::default(),
            used_bytes: Cell::new(0),
        }
    }

    /// Moves `value` into the arena.
    ///
    /// # Errors
    ///
    /// Those of [`Pager::status`] and [`Pager::region`].
    pub fn alloc<T: Copy>(&self, value: T) -> Result<&mut T> {
        Ok(&mut self.alloc_slice(slice::from_ref(&value))?[0])
    }

    /// Copies `values` into the arena. It fails as [`alloc`](Self::alloc) does.
    pub fn alloc_slice<T: Copy>(&self, values: &[T]) -> Result<&mut [T]> {
        let start = self.take(Layout::for_value(values))?.cast::<T>().as_ptr();
        // SAFETY: `take` gave aligned room for the values, which by the invariant nothing else
        // refers to and which lasts as long as the borrow of `self`.
        unsafe {
            start.copy_from_nonoverlapping(values.as_ptr(), values.len());
            Ok(slice::from_raw_parts_mut(start, values.len()))
        }
    }

    /// Frees every row, in memory and on disk.
    pub fn clear(&mut self) {
        self.regions.get_mut().clear();
    }

    fn take(&self, layout: Layout) -> Result<NonNull<u8>> {
        self.pager.status()?;
        let mut regions = self.regions.borrow_mut();
        loop {
            if let Some((region, len)) = regions.last() {
                let base = region.base().addr().get();
                let start = (base + self.used_bytes.get()).next_multiple_of(layout.align()) - base;
                if start + layout.size() <= *len {
                    self.used_bytes.set(start + layout.size());
                    // SAFETY: `start` is within the region.
                    return Ok(unsafe { region.base().add(start) });
                }
            }
            let len = REGION_BYTES.max(layout.size() + layout.align());
            regions.push((self.pager.region(len)?, len));
            self.used_bytes.set(0);
        }
    }
}
