//! Extra merge passes, for when even the smallest page of every run does not fit in memory.

use spillring::Pool;

use super::merge::Merge;
use super::run::{Run, sizes_beside};
use super::sizes::Sizes;
use super::spec::Spec;
use crate::Result;
use crate::flat::{PageWriter, Table};

/// Merges runs into longer ones until the rest can be merged at once. It rewrites no more runs than
/// that takes.
pub(super) fn reduce(sort: &Spec, pool: &Pool, runs: Vec<Run>) -> Result<Vec<Run>> {
    let mut runs = std::collections::VecDeque::from(runs);
    loop {
        let sizes = sizes_beside(pool, &runs);
        let needed_bytes: usize = runs.iter().map(page_bytes_of).sum();
        let room_bytes = sizes.fan_in_bytes();
        if needed_bytes <= room_bytes || runs.len() <= 2 {
            return Ok(runs.into());
        }
        let total_bytes = runs.iter().map(Run::size_bytes).sum();
        let page_bytes = Sizes::of(pool).page_bytes(runs.len(), total_bytes);
        let wanted_bytes = (needed_bytes - room_bytes + 2 * page_bytes).min(room_bytes / 4 * 3);
        let (mut group, mut group_bytes) = (Vec::new(), 0);
        while let Some(run) = runs.pop_front_if(|_| group.len() < 2 || group_bytes < wanted_bytes) {
            group_bytes += page_bytes_of(&run);
            group.push(run);
        }
        runs.push_back(merge_into_run(sort, pool, sizes, group, page_bytes)?);
    }
}

/// The size of the page that a merge is likely to have open. It spends longer on larger ones.
fn page_bytes_of(run: &Run) -> usize {
    let squares = run
        .pages
        .iter()
        .map(|page| (page.block.len() as f64).powi(2));
    (squares.sum::<f64>() / run.size_bytes() as f64) as usize
}

fn merge_into_run(
    sort: &Spec,
    pool: &Pool,
    sizes: Sizes,
    group: Vec<Run>,
    page_bytes: usize,
) -> Result<Run> {
    let _pending_page = pool.reserve_blocking(page_bytes)?;
    let mut writer = PageWriter::new(pool, sort.layout.column_count(), page_bytes);
    let mut merge = Merge::<Table>::start(sort, pool, sizes, group)?;
    let mut run = Run::default();
    while let Some(table) = merge.next_part()? {
        writer.append(&table, |page| run.push(page))?;
    }
    writer.flush()?.into_iter().for_each(|page| run.push(page));
    Ok(run)
}
