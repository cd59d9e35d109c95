//! Merges pages into one, so that a row is named by a single number.

use spillring::Pool;

use super::page::{PageBuilder, Shape};
use super::{Columns, Page, StoredPage};
use crate::Result;

impl StoredPage {
    /// Makes one page of the rows of `pages`, in their order. It pins one of them at a time.
    pub fn merge(pool: &Pool, column_count: usize, mut pages: Vec<Self>) -> Result<Self> {
        if pages.len() == 1 {
            return Ok(pages.remove(0));
        }
        pages.iter().for_each(|page| page.block.prefetch());
        let shapes = merged_shapes(column_count, &pages)?;
        let mut builder =
            PageBuilder::new(pool, pages.iter().map(|page| page.rows).sum(), &shapes)?;
        let (mut first_row, mut ends) = (0, vec![0; column_count]);
        for page in pages {
            let guard = page.block.pin_blocking()?;
            let source = Page::new(&guard);
            for (index, column) in source.columns().enumerate() {
                let (slot, start) = (builder.slot(index), ends[index]);
                let offsets = slot.offsets.iter_mut().skip(first_row);
                for (offset, row) in offsets.zip(0..=page.rows) {
                    *offset = (start + column.span(0..row).len()) as u32;
                }
                match (
                    slot.valid.get_mut(first_row..first_row + page.rows),
                    column.valid,
                ) {
                    (Some(to), Some(valid)) => to.copy_from_slice(valid),
                    (Some(to), None) => to.fill(1),
                    (None, _) => {}
                }
                ends[index] += column.bytes.len();
                slot.bytes[start..ends[index]].copy_from_slice(column.bytes);
            }
            first_row += page.rows;
        }
        Ok(builder.finish())
    }
}

fn merged_shapes(column_count: usize, pages: &[StoredPage]) -> Result<Vec<Shape>> {
    let empty = Shape {
        nullable: false,
        width: Some(0),
        value_bytes: 0,
    };
    let mut shapes = vec![empty; column_count];
    for (number, page) in pages.iter().enumerate() {
        let guard = page.block.pin_blocking()?;
        let page = Page::new(&guard);
        for (shape, column) in shapes.iter_mut().zip(page.columns()) {
            let is_shared = |&width: &usize| number == 0 || shape.width == Some(width);
            shape.width = column.width().filter(is_shared);
            shape.nullable |= column.valid.is_some();
            shape.value_bytes += column.bytes.len();
        }
    }
    Ok(shapes)
}
