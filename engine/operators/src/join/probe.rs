//! Joins one batch with a table.
//!
//! Each probe row has a cursor over its candidates. A round advances all cursors, tests the pairs
//! that they pass with the residual filter, and marks the rows that match. Matches wait until they
//! fill a batch. However many rows match, a probe holds about two batches' worth of row numbers.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;

use super::index::NONE;
use super::pairs::{Pairs, ascend, count_within, gather, select};
use super::plan::{Batches, Plan};
use super::side::{Projection, SideLayout};
use super::spec::{Side, Unpaired};
use super::table::{Index, Table};
use crate::Result;
use crate::flat::{Columns, FlatBatch, PAGE_ROWS, View};

pub(super) struct Probe {
    table: Arc<Table>,
    /// Prepared rows of the other side.
    batch: RecordBatch,
    /// The same rows, if their bounds or sizes have been needed.
    flat: OnceCell<FlatBatch>,
    /// For each probe row, whether it has matched. Empty if the output does not depend on it.
    matched: Vec<bool>,
    cursors: Pairs,
    matches: Pairs,
    /// How many of the matches have been yielded.
    yielded: usize,
}

impl Probe {
    /// `matched` says which rows have matched in other tables, and may be empty if none has.
    pub fn new(table: Arc<Table>, batch: RecordBatch, mut matched: Vec<bool>) -> Result<Self> {
        table.open_probes.fetch_add(1, Relaxed);
        if table.plan.sides[table.side.other()].unpaired != Unpaired::None {
            matched.resize(batch.num_rows(), false);
        }
        let mut probe = Self {
            table,
            batch,
            flat: OnceCell::new(),
            matched,
            cursors: Pairs::default(),
            matches: Pairs::default(),
            yielded: 0,
        };
        probe.cursors = Pairs::of_heads(probe.first_candidates()?);
        probe.retire_matched();
        Ok(probe)
    }

    fn plan(&self) -> &Plan {
        &self.table.plan
    }

    fn side(&self) -> Side {
        self.table.side.other()
    }

    fn flat(&self) -> Result<&FlatBatch> {
        if let Some(flat) = self.flat.get() {
            return Ok(flat);
        }
        let flat = self.plan().sides[self.side()]
            .layout
            .flatten_batch(&self.batch)?;
        Ok(self.flat.get_or_init(|| flat))
    }

    fn first_candidates(&self) -> Result<Vec<u32>> {
        let (plan, page, rows) = (self.plan(), self.table.page(), self.batch.num_rows());
        let (own, other) = (&plan.sides[self.side()], &plan.sides[self.table.side]);
        let mut heads = match &self.table.index {
            Index::Empty => return Ok(Vec::new()),
            Index::All => vec![0; rows],
            Index::Keys(index) => {
                let keys = own.keys.layout.flatten_batch(&self.batch)?;
                let keys = View::of(&keys, 0..keys.column_count(), 0..rows);
                index.find(&plan.coder, &other.keys.view(&page), &keys)
            }
            Index::Members(members) => {
                let (keys, mut found) = (
                    own.keys.layout.flatten_batch(&self.batch)?,
                    vec![true; rows],
                );
                members.reject_absent(keys.column(0), &mut found);
                found
                    .iter()
                    .map(|&found| if found { 0 } else { NONE })
                    .collect()
            }
            Index::Intervals(index) => {
                let (table, probe) = (other.bounds_of(&page), own.bounds_of(self.flat()?));
                let (table, probe) = table.zip(probe).expect("both sides have bounds");
                let search = index.search(table, probe, plan.strictness);
                (0..rows).map(|row| search.first(row)).collect()
            }
        };
        if let Some(matchable) = own.matchable(&self.batch) {
            (!matchable.inner())
                .set_indices()
                .for_each(|row| heads[row] = NONE);
        }
        Ok(heads)
    }

    /// The next batch of pairs. After `None`, every match is marked.
    pub fn next_pairs(&mut self) -> Result<Option<RecordBatch>> {
        if self.yielded == self.matches.len() {
            (self.matches, self.yielded) = (Pairs::default(), 0);
            while !self.cursors.is_empty() && self.matches.len() < PAGE_ROWS / 2 {
                self.plan().memory.check_cancelled()?;
                self.round()?;
            }
        }
        if self.matches.is_empty() {
            return Ok(None);
        }
        let rest = self.yielded..self.matches.len();
        let (columns, rows) = self.columns(&self.matches, rest, |side| &side.output)?;
        self.yielded += rows;
        self.plan().paired(columns, rows).map(Some)
    }

    fn round(&mut self) -> Result<()> {
        let table = self.table.clone();
        let spec = &table.plan.spec;
        let (tested, is_filtered) = (spec.tested_side(), spec.residual.is_some());
        if tested == Some(table.side)
            && let Some(marks) = &table.marks
            && !is_filtered
        {
            // Whoever marks a key's first row goes on to mark all of its rows.
            let cursors = std::mem::take(&mut self.cursors);
            let Index::Keys(index) = &table.index else {
                unreachable!("only a hash join builds its table from the tested side");
            };
            let chains = index.chains().unwrap_or_default();
            for mut row in cursors.table {
                while row != NONE && !marks.get(row as usize) {
                    marks.set(row as usize);
                    row = chains.get(row as usize).map_or(NONE, |&next| next);
                }
            }
            return Ok(());
        }

        let mut pairs = match tested.is_some() && !is_filtered {
            true => std::mem::take(&mut self.cursors),
            false => self.advance()?,
        };
        if let Some(marks) = table.marks.as_ref().filter(|_| tested.is_some()) {
            pairs.retain(|_, row| !marks.get(row as usize));
        }
        if is_filtered {
            pairs = self.filter(&pairs)?;
        }
        if let Some(marks) = &table.marks {
            pairs.table.iter().for_each(|&row| marks.set(row as usize));
        }
        if !self.matched.is_empty() {
            pairs
                .probe
                .iter()
                .for_each(|&row| self.matched[row as usize] = true);
            self.retire_matched();
        }
        if tested.is_none() {
            self.matches.append(pairs);
        }
        Ok(())
    }

    /// Stops the cursors of rows for which one match is enough.
    fn retire_matched(&mut self) {
        if self.plan().spec.tested_side() == Some(self.side()) {
            self.cursors.retain(|row, _| !self.matched[row as usize]);
        }
    }

    fn advance(&mut self) -> Result<Pairs> {
        let mut cursors = std::mem::take(&mut self.cursors);
        let (plan, page) = (self.plan(), self.table.page());
        let passed = match &self.table.index {
            Index::Keys(index) => match index.chains() {
                Some(chains) => cursors.advance(PAGE_ROWS, |_, row| chains[row as usize]),
                None => return Ok(cursors),
            },
            Index::Intervals(index) => {
                let table = plan.sides[self.table.side].bounds_of(&page);
                let probe = plan.sides[self.side()].bounds_of(self.flat()?);
                let (table, probe) = table.zip(probe).expect("both sides have bounds");
                let search = index.search(table, probe, plan.strictness);
                cursors.advance(PAGE_ROWS, |probe, row| search.before(probe as usize, row))
            }
            Index::All => {
                let last = page.row_count() as u32 - 1;
                cursors.advance(PAGE_ROWS, |_, row| if row < last { row + 1 } else { NONE })
            }
            Index::Empty | Index::Members(_) => return Ok(cursors),
        };
        self.cursors = cursors;
        Ok(passed)
    }

    fn filter(&self, pairs: &Pairs) -> Result<Pairs> {
        let (mut passed, mut start) = (Pairs::default(), 0);
        while start < pairs.len() {
            let (columns, rows) = self.columns(pairs, start..pairs.len(), |side| &side.residual)?;
            for at in self.plan().test(columns, rows)?.set_indices() {
                passed.push(pairs.probe[start + at], pairs.table[start + at]);
            }
            start += rows;
        }
        Ok(passed)
    }

    /// Both sides' columns for as many of the first pairs in `range` as fit a batch, and their count.
    fn columns(
        &self,
        pairs: &Pairs,
        range: Range<usize>,
        projection: fn(&SideLayout) -> &Projection,
    ) -> Result<([Vec<ArrayRef>; 2], usize)> {
        let (plan, page) = (self.plan(), self.table.page());
        let own = projection(&plan.sides[self.side()]);
        let other = projection(&plan.sides[self.table.side]);
        let range = range.start..range.end.min(range.start + plan.batch_rows);
        let (probe_rows, table_rows) = (&pairs.probe[range.clone()], &pairs.table[range]);

        let mut sources = vec![(other.view(&page), table_rows)];
        // Probe rows that do not repeat are no larger than their batch.
        if !own.columns.is_empty() && !ascend(probe_rows) {
            sources.push((own.view(self.flat()?), probe_rows));
        }
        let rows = count_within(&sources, plan.memory.batch_bytes());
        let mut columns = [Vec::new(), Vec::new()];
        columns[self.side()] = select(own, &self.batch, &probe_rows[..rows])?;
        columns[self.table.side] = gather(other, &page, &table_rows[..rows])?;
        Ok((columns, rows))
    }

    /// Ends a probe that has yielded all its pairs.
    pub fn finish(self) -> (Arc<Table>, RecordBatch, Vec<bool>) {
        self.table.open_probes.fetch_sub(1, Relaxed);
        (self.table, self.batch, self.matched)
    }

    /// All that the join yields for a batch which meets no other table.
    pub fn into_batches(self) -> Batches {
        let (mut probe, mut rest) = (Some(self), None::<Batches>);
        let mut step = move || -> Result<Option<RecordBatch>> {
            let Some(mut current) = probe.take() else {
                return rest.as_mut().and_then(Iterator::next).transpose();
            };
            let pairs = current.next_pairs()?;
            if !current.cursors.is_empty() || current.yielded < current.matches.len() {
                probe = Some(current);
                return Ok(pairs);
            }
            // Finishing before the last pairs go out keeps a long pipeline from holding a batch at
            // every join.
            let (table, batch, matched) = current.finish();
            let own = unpaired(&table.plan, table.side.other(), &batch, &matched)?;
            let last = pairs.into_iter().chain(own).map(Ok);
            rest.insert(Box::new(last.chain(table.release())))
                .next()
                .transpose()
        };
        Box::new(std::iter::from_fn(move || step().transpose()))
    }
}

/// The rows of a prepared batch that the join yields by themselves. `matched` may be empty if none
/// has a match.
pub(super) fn unpaired(
    plan: &Plan,
    side: Side,
    batch: &RecordBatch,
    matched: &[bool],
) -> Result<Option<RecordBatch>> {
    let layout = &plan.sides[side];
    if layout.unpaired == Unpaired::None {
        return Ok(None);
    }
    let is_matched = |row: usize| matched.get(row).is_some_and(|&matched| matched);
    let wanted = |row| layout.unpaired.includes(is_matched(row));
    let wanted = BooleanBuffer::collect_bool(batch.num_rows(), wanted);
    let rows: Vec<_> = wanted.set_indices_u32().collect();
    if rows.is_empty() {
        return Ok(None);
    }
    let marks = BooleanBuffer::collect_bool(rows.len(), |at| is_matched(rows[at] as usize));
    let columns = select(&layout.output, batch, &rows)?;
    plan.unpaired(side, columns, marks).map(Some)
}
