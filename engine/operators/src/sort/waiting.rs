//! Unsorted pages, and the memory that it takes to sort them.

use std::collections::VecDeque;

use spillring::Need;

use super::order::SCRATCH_BYTES;
use super::sizes::FRAME_BYTES;
use crate::flat::StoredPage;

#[derive(Default)]
pub(super) struct Waiting {
    pages: VecDeque<StoredPage>,
    bytes: usize,
}

impl Waiting {
    fn cost_bytes(page: &StoredPage) -> usize {
        page.block.len().next_multiple_of(FRAME_BYTES) + page.rows * SCRATCH_BYTES
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn largest_page_bytes(&self) -> usize {
        let sizes = self.pages.iter().map(|page| page.block.len());
        sizes.max().unwrap_or(0)
    }

    pub fn push(&mut self, page: StoredPage) {
        page.block.hint(Need::Soon);
        self.bytes += Self::cost_bytes(&page);
        self.pages.push_back(page);
    }

    pub fn pop(&mut self) -> Option<StoredPage> {
        let page = self.pages.pop_front()?;
        self.bytes -= Self::cost_bytes(&page);
        Some(page)
    }

    /// The oldest pages that fit in `limit_bytes`, but at least one.
    pub fn take(&mut self, limit_bytes: usize) -> Self {
        let mut taken = Self::default();
        while let Some(page) = self.pages.pop_front_if(|page| {
            taken.bytes == 0 || taken.bytes + Self::cost_bytes(page) <= limit_bytes
        }) {
            taken.bytes += Self::cost_bytes(&page);
            taken.pages.push_back(page);
        }
        self.bytes -= taken.bytes;
        taken
    }

    pub fn into_pages(self) -> Vec<StoredPage> {
        self.pages.into()
    }
}
