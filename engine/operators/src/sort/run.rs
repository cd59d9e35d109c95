//! A run, and how one is made from pages that fit in memory together.

use spillring::{Block, Need, Pool};

use super::order::{SCRATCH_BYTES, order};
use super::sizes::{FRAME_BYTES, Sizes};
use super::spec::Spec;
use crate::Result;
use crate::flat::{Gather, PAGE_ROWS, Page, StoredPage};

/// Pages whose rows are in order.
#[derive(Default)]
pub(super) struct Run {
    pub pages: Vec<StoredPage>,
}

impl Run {
    /// The merge starts with every run's first page, so only the others are cold. A hint that it is
    /// needed soon would keep the first in memory at the cost of the rows that are being sorted.
    pub fn push(&mut self, page: StoredPage) {
        if !self.pages.is_empty() {
            page.block.hint(Need::Later);
        }
        self.pages.push(page);
    }

    pub fn row_count(&self) -> usize {
        self.pages.iter().map(|page| page.rows).sum()
    }

    pub fn size_bytes(&self) -> usize {
        self.pages.iter().map(|page| page.block.len()).sum()
    }

    pub fn largest_page_bytes(&self) -> usize {
        self.pages
            .iter()
            .map(|page| page.block.len())
            .max()
            .unwrap_or(0)
    }
}

/// The sizes for a merge, while these runs exist.
pub(super) fn sizes_beside<'a>(pool: &Pool, runs: impl IntoIterator<Item = &'a Run>) -> Sizes {
    Sizes::of(pool).less_records(runs.into_iter().map(|run| run.pages.len()).sum())
}

/// Sorts pages in memory.
pub(super) struct PageSorter<'a> {
    pub sort: &'a Spec,
    pub pool: &'a Pool,
    /// The size of the pages to make.
    pub page_bytes: usize,
    /// How much to ask for, so as to write several pages at once.
    pub output_bytes: usize,
    /// Any number that differs from run to run.
    pub stagger: usize,
}

impl PageSorter<'_> {
    /// The caller has claimed the memory to pin `pages`, their scratch words and one page more.
    pub fn sort(&self, pages: Vec<StoredPage>) -> Result<Run> {
        let mut run = Run::default();
        if !self.rewrite(&pages, &mut run)? {
            pages.into_iter().for_each(|page| run.push(page));
        }
        Ok(run)
    }

    /// Writes the rows of `pages` to `run` in order. Writes nothing, and returns false, if the pages
    /// will do as they are.
    fn rewrite(&self, pages: &[StoredPage], run: &mut Run) -> Result<bool> {
        let blocks: Vec<_> = pages.iter().map(|page| &page.block).collect();
        let guards = Block::pin_all_blocking(&blocks)?;
        let sources: Vec<_> = guards.iter().map(|guard| Page::new(guard)).collect();
        let gather = Gather::new(&sources);

        let row_count: usize = gather.row_counts().iter().sum();
        let mut scratch = self.pool.allocate_blocking(row_count * SCRATCH_BYTES)?;
        let scratch = bytemuck::cast_slice_mut(&mut scratch);
        let mut rest = order(&self.sort.keys, &gather, scratch);
        let is_small = |page: &StoredPage| page.rows == 1 || page.block.len() < 2 * self.page_bytes;
        if rest.iter().is_sorted() && pages.iter().all(is_small) {
            return Ok(false);
        }

        let capacity_bytes =
            StoredPage::capacity_bytes(self.page_bytes, self.sort.layout.column_count());
        // First pages differ in length, or all runs would need their next page at the same moment.
        let mut sixteenths = 1 + self.stagger * 7 % 16;
        let mut parts = Vec::new();
        while rest.len() > 0 {
            let most = rest.slice(0..rest.len().min(PAGE_ROWS * sixteenths / 16));
            let part = gather.part_within(most, capacity_bytes * sixteenths / 16);
            rest = rest.slice(part.len()..rest.len());
            parts.push(part);
            sixteenths = 16;
        }

        // The more pages are written at once, the faster. A row may be as large as an input page.
        let sizes = blocks.iter().map(|block| block.len());
        let largest_bytes = sizes.fold(self.page_bytes, usize::max);
        let wanted_bytes = self.output_bytes.min(parts.len() * largest_bytes);
        let claim = self.pool.claim(wanted_bytes);
        let at_once = 1 + claim.bytes() / largest_bytes.next_multiple_of(FRAME_BYTES);
        for wave in parts.chunks(parts.len().div_ceil(parts.len().div_ceil(at_once))) {
            let pages = gather.to_pages(self.pool, wave)?;
            pages.into_iter().for_each(|page| run.push(page));
        }
        Ok(true)
    }
}
