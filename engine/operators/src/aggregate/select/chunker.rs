//! Stores values for selection, with those of one key in a batch together.

use super::plan::SelectPlan;
use crate::Result;
use crate::aggregate::budget::Budget;
use crate::aggregate::preaggregate::Radix;
use crate::aggregate::rows::Rows;
use crate::aggregate::store::RowStore;
use crate::flat::{Column, Columns, Extents, Table, View};
use crate::hash::{KeyHasher, KeyTable, Partition};

/// Keeps a chunk of the widest ordinals within a page.
const PIECE_ROWS: usize = 4096;

/// Turns one thread's rows into chunks.
pub(in crate::aggregate) struct Chunker {
    store: RowStore,
    hasher: KeyHasher,
    keys: KeyTable,
    groups: Vec<u32>,
}

impl Chunker {
    pub fn new(plan: &SelectPlan, budget: &Budget, radix: &Radix) -> Self {
        let key_count = plan.keys.column_count();
        Self {
            store: RowStore::new(budget, radix, key_count, key_count + 1),
            hasher: KeyHasher::random(),
            keys: KeyTable::new(key_count),
            groups: Vec::new(),
        }
    }

    /// `rows` have the keys, and then a value that is not NULL.
    pub fn push(&mut self, plan: &SelectPlan, rows: &Rows) -> Result<()> {
        rows.for_each_piece(PIECE_ROWS, self.store.piece_bytes(), &mut |piece| {
            let keys = plan.keys.flatten_arrays(&piece.columns, piece.len)?;
            let ordinals = plan.ordinals(&piece.columns[keys.column_count()])?;
            let values = Column {
                valid: None,
                extents: Extents::Uniform(ordinals.len() / piece.len),
                bytes: &ordinals,
            };
            self.push_piece(&keys, values)
        })
    }

    fn push_piece(&mut self, keys: &impl Columns, values: Column) -> Result<()> {
        let rows = keys.row_count();
        self.keys.clear();
        self.keys.intern(keys, &self.hasher, &mut self.groups);
        if self.keys.len() * 2 > rows {
            let columns = keys.columns().chain([values]).collect();
            return self.store.push(&View { columns, rows });
        }

        // A counting sort by group, which leaves in `ends` where each chunk ends.
        let mut ends = vec![0; self.keys.len() + 2];
        (self.groups.iter()).for_each(|&group| ends[group as usize + 2] += 1);
        (2..ends.len()).for_each(|group| ends[group] += ends[group - 1]);
        let mut order = vec![0; rows];
        for (row, &group) in (0..).zip(&self.groups) {
            order[ends[group as usize + 1] as usize] = row;
            ends[group as usize + 1] += 1;
        }
        let width = values.value(0).len() as u32;
        let offsets: Vec<u32> = ends[..=self.keys.len()]
            .iter()
            .map(|end| end * width)
            .collect();
        let mut grouped = Table::new(1);
        let columns = vec![values];
        grouped.append_selected(&View { columns, rows }, &order);
        let chunks = Column {
            extents: Extents::Offsets(&offsets),
            ..grouped.column(0)
        };
        self.store.push(&View {
            columns: self.keys.keys().columns().chain([chunks]).collect(),
            rows: self.keys.len(),
        })
    }

    pub fn finish(self) -> Result<Vec<Partition>> {
        self.store.finish()
    }
}
