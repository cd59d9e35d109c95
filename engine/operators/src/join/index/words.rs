//! An array of numbers in a pinned block. Unlike the heap, a block brings no page faults.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use spillring::{Pool, WriteGuard};

use crate::Result;

/// The number of no row.
pub(in crate::join) const NONE: u32 = u32::MAX;

pub(super) struct Words<T> {
    block: WriteGuard,
    item: PhantomData<T>,
}

impl<T: Pod> Words<T> {
    /// At least one item, and all of them `value`.
    pub fn filled(pool: &Pool, len: usize, value: T) -> Result<Self> {
        let mut words = Self {
            block: pool.allocate_blocking(len.max(1) * size_of::<T>())?,
            item: PhantomData,
        };
        words.fill(value);
        Ok(words)
    }
}

impl<T: Pod> Deref for Words<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        cast_slice(&self.block)
    }
}

impl<T: Pod> DerefMut for Words<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        cast_slice_mut(&mut self.block)
    }
}
