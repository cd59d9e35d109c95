//! Finds the percentiles of the groups in one partition of chunks.

use std::ops::Range;

use super::narrow::{Narrowing, SAMPLE_VALUES, ordinals};
use super::plan::SelectPlan;
use crate::Result;
use crate::aggregate::budget::Budget;
use crate::aggregate::preaggregate::Radix;
use crate::aggregate::rows::Rows;
use crate::aggregate::store::RowStore;
use crate::flat::{Columns, PAGE_ROWS, Page, Table, View};
use crate::hash::{KeyHasher, KeyTable, Partition};
use crate::ordinal::{self, Ordinal};

type Emit<'a> = &'a mut dyn FnMut(&Rows) -> Result<()>;

/// Emits the groups that it can, and returns the others in smaller partitions.
pub(super) fn select<K: Ordinal>(
    plan: &SelectPlan,
    budget: &Budget,
    chunks: &Partition,
    emit: Emit,
) -> Result<Vec<Partition>> {
    let mut memory = budget.memory();
    // The stored bytes are at least those of the values, and a group costs a few times its row.
    let wanted_bytes = (chunks.bytes * 2 + chunks.rows * 48).min(budget.table_bytes() / 2 * 3);
    let room_bytes = memory.grow_toward(wanted_bytes)?;
    let mut groups = Groups {
        plan,
        budget,
        chunks,
        hasher: KeyHasher::random(),
        keys: KeyTable::new(plan.keys.column_count()),
    };
    let Some(counted) = groups.count::<K>(room_bytes)? else {
        drop(memory);
        return groups.split(None);
    };

    let total: u64 = counted.counts.iter().sum();
    let free_values = room_bytes.saturating_sub(groups.size_bytes()) / size_of::<K>();
    if total as usize <= free_values {
        return groups
            .select_all::<K>(counted.counts, emit)
            .map(|()| Vec::new());
    }
    let counts = counted.counts.iter().copied().enumerate();
    let (largest, count) = counts.max_by_key(|&(_, count)| count).unwrap_or_default();
    if count * 2 <= total {
        drop(memory);
        return groups.split(None);
    }
    let sample = counted.sample.into_iter();
    let sample = sample.filter_map(|(group, value)| (group as usize == largest).then_some(value));
    groups.select_one(largest, count, sample.collect(), free_values, emit)?;
    drop(memory);
    match count < total {
        true => groups.split(Some(largest)),
        false => Ok(Vec::new()),
    }
}

/// What the first reading of a partition finds.
struct GroupCounts<K> {
    /// The number of values in each group.
    counts: Vec<u64>,
    /// Evenly spaced values, each with its group.
    sample: Vec<(u32, K)>,
}

struct Groups<'a> {
    plan: &'a SelectPlan,
    budget: &'a Budget,
    chunks: &'a Partition,
    hasher: KeyHasher,
    keys: KeyTable,
}

impl Groups<'_> {
    /// With a count for each group.
    fn size_bytes(&self) -> usize {
        self.keys.size_bytes() + self.keys.len() * size_of::<u64>()
    }

    /// Visits each page with the group of each of its chunks, until the keys pass `limit_bytes`.
    fn scan(
        &mut self,
        limit_bytes: usize,
        mut visit: impl FnMut(&Page, &[u32]) -> Result<()>,
    ) -> Result<bool> {
        let mut groups = Vec::new();
        for stored in self.chunks.pages(self.budget.read_ahead_bytes()) {
            let pinned = stored.block.pin_blocking()?;
            let page = Page::new(&pinned);
            self.keys.intern(&page, &self.hasher, &mut groups);
            if self.keys.len() > 1 && self.size_bytes() > limit_bytes {
                return Ok(false);
            }
            visit(&page, &groups)?;
        }
        Ok(true)
    }

    fn scan_chunks(
        &mut self,
        limit_bytes: usize,
        mut visit: impl FnMut(usize, &[u8]),
    ) -> Result<bool> {
        self.scan(limit_bytes, |page, groups| {
            let chunks = page.column(page.column_count() - 1);
            let rows = groups.iter().enumerate();
            rows.for_each(|(row, &group)| visit(group as usize, chunks.value(row)));
            Ok(())
        })
    }

    /// `None` if the keys alone take more than `limit_bytes`.
    fn count<K: Ordinal>(&mut self, limit_bytes: usize) -> Result<Option<GroupCounts<K>>> {
        let (mut counts, mut sample) = (Vec::new(), Vec::new());
        let wanted = SAMPLE_VALUES.min(limit_bytes / 16 / size_of::<K>()).max(1);
        let stride = (self.chunks.bytes / wanted).next_multiple_of(size_of::<K>());
        let (stride, mut next) = (stride.max(size_of::<K>()), 0);
        let fits = self.scan_chunks(limit_bytes, |group, chunk| {
            if group >= counts.len() {
                counts.resize(group + 1, 0);
            }
            counts[group] += (chunk.len() / size_of::<K>()) as u64;
            while next < chunk.len() {
                sample.extend(ordinals(&chunk[next..]).next().map(|v| (group as u32, v)));
                next += stride;
            }
            next -= chunk.len();
        })?;
        Ok(fits.then_some(GroupCounts { counts, sample }))
    }

    /// Lays each group's values side by side, and selects in place.
    fn select_all<K: Ordinal>(&mut self, mut ends: Vec<u64>, emit: Emit) -> Result<()> {
        let mut total = 0;
        for end in &mut ends {
            (*end, total) = (total, total + *end);
        }
        let mut values = vec![K::zeroed(); total as usize];
        self.scan_chunks(usize::MAX, |group, chunk| {
            let room: &mut [u8] = bytemuck::cast_slice_mut(&mut values[ends[group] as usize..]);
            room[..chunk.len()].copy_from_slice(chunk);
            ends[group] += (chunk.len() / size_of::<K>()) as u64;
        })?;

        let (mut next, keys) = (0, self.keys.keys());
        while next < keys.row_count() {
            let most = PAGE_ROWS.min(self.plan.keys.batch_rows());
            let groups = next..keys.row_count().min(next + most);
            let groups = keys.prefix_within(groups, self.budget.piece_bytes());
            let groups = next..groups.end.max(next + 1);
            next = groups.end;
            let span = |group: usize| group.checked_sub(1).map_or(0, |g| ends[g])..ends[group];
            let count = |group| span(group).end - span(group).start;
            let value = |group, rank: u64| {
                let values = &mut values[span(group).start as usize..span(group).end as usize];
                Ok(*values.select_nth_unstable(rank as usize).1)
            };
            emit(&results(self.plan, keys, groups, count, value)?)?;
        }
        Ok(())
    }

    /// Selects from a group that has more values than the `free_values` that fit in memory.
    fn select_one<K: Ordinal>(
        &mut self,
        group: usize,
        count: u64,
        sample: Vec<K>,
        free_values: usize,
        emit: Emit,
    ) -> Result<()> {
        let mut narrowing = Narrowing::new(count, sample, free_values);
        let (plan, mut key) = (self.plan, Table::new(self.plan.keys.column_count()));
        key.append(self.keys.keys(), group..group + 1);
        let value = |_, rank| {
            narrowing.value_at(rank, &mut |visit| {
                let visit_own = |owner, chunk: &[u8]| {
                    if owner == group {
                        visit(chunk);
                    }
                };
                self.scan_chunks(usize::MAX, visit_own).map(drop)
            })
        };
        emit(&results(plan, &key, 0..1, |_| count, value)?)
    }

    /// Divides the chunks among new partitions, but for those of the `finished` group.
    fn split(mut self, finished: Option<usize>) -> Result<Vec<Partition>> {
        let key_count = self.plan.keys.column_count();
        let radix = Radix::new(self.budget.fan_out());
        let mut store = RowStore::new(self.budget, &radix, key_count, key_count + 1);
        let Some(finished) = finished else {
            drop(self.keys);
            for stored in self.chunks.pages(self.budget.read_ahead_bytes()) {
                store.push(&Page::new(&stored.block.pin_blocking()?))?;
            }
            return store.finish();
        };
        let mut others = Table::new(key_count + 1);
        self.scan(usize::MAX, |page, groups| {
            let rows = (0..).zip(groups);
            let rows = rows.filter_map(|(row, &group)| (group as usize != finished).then_some(row));
            others.clear();
            others.append_selected(page, &rows.collect::<Vec<_>>());
            store.push(&others)
        })?;
        store.finish()
    }
}

/// The keys and percentiles of `groups`, given each one's count and its value at any rank.
fn results<K: Ordinal>(
    plan: &SelectPlan,
    keys: &Table,
    groups: Range<usize>,
    count: impl Fn(usize) -> u64,
    mut value: impl FnMut(usize, u64) -> Result<K>,
) -> Result<Rows> {
    let keys = View::of(keys, 0..keys.column_count(), groups.clone());
    let mut rows = Rows::from(plan.keys.restore_copy(&keys)?);
    for (percentile, descending) in &plan.percentiles {
        let compute = |group| {
            let (count, (rank, weight)) = (count(group), percentile.position(count(group)));
            let mut at = |rank| value(group, if *descending { count - 1 - rank } else { rank });
            match weight {
                0.0 => at(rank),
                _ => Ok(percentile.between(at(rank)?, at(rank + 1)?, weight)),
            }
        };
        let results = groups.clone().map(compute).collect::<Result<Vec<K>>>()?;
        let results = ordinal::store(results.into_iter(), None, &plan.value_type)?;
        rows.columns.push(results);
    }
    Ok(rows)
}
