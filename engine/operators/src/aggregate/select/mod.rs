//! Percentiles of fixed-width values, by selection and not by sorting.
//!
//! Values are stored as ordinals and partitioned by key. A stored row is a key and a *chunk* of
//! that key's values, so a large group's key is stored once for each batch and not for each value.
//! A partition is then read twice: to count each group's values, and to lay them side by side for
//! quickselect. A group that does not fit in memory is [narrowed](narrow) first.

mod narrow;
mod partition;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::budget::Budget;
use super::preaggregate::Radix;
use super::rows::Rows;
use super::store::RowStore;
use crate::Result;
use crate::flat::{Column, Columns, Extents, Layout, Table, View};
use crate::hash::{KeyHasher, KeyTable, Partition};
use crate::ordinal::{self, Wide, Width};
use crate::percentile::Percentile;

/// Keeps a chunk of the widest ordinals within a page.
const PIECE_ROWS: usize = 4096;

/// Percentiles of the same values.
pub(super) struct SelectPlan {
    pub keys: Layout,
    pub value_type: DataType,
    pub width: Width,
    /// Each with whether it counts from the greatest value.
    pub percentiles: Vec<(Percentile, bool)>,
}

impl SelectPlan {
    /// Hands the keys and the percentiles of a partition's groups to `emit`.
    pub fn select(
        &self,
        budget: &Budget,
        chunks: Partition,
        emit: &mut dyn FnMut(&Rows) -> Result<()>,
    ) -> Result<()> {
        let mut waiting = vec![chunks];
        while let Some(chunks) = waiting.pop() {
            let select = match self.width {
                Width::Bits64 => partition::select::<i64>,
                Width::Bits128 => partition::select::<i128>,
                Width::Bits256 => partition::select::<Wide>,
            };
            let parts = select(self, budget, &chunks, emit)?;
            waiting.extend(parts.into_iter().filter(|part| part.rows > 0));
        }
        Ok(())
    }

    fn ordinals(&self, values: &ArrayRef) -> Result<Vec<u8>> {
        let values = cast(values, &self.value_type)?;
        Ok(match self.width {
            Width::Bits64 => bytemuck::cast_slice(&ordinal::load::<i64>(&values)?).to_vec(),
            Width::Bits128 => bytemuck::cast_slice(&ordinal::load::<i128>(&values)?).to_vec(),
            Width::Bits256 => bytemuck::cast_slice(&ordinal::load::<Wide>(&values)?).to_vec(),
        })
    }
}

/// Turns one thread's rows into chunks.
pub(super) struct Chunker {
    store: RowStore,
    hasher: KeyHasher,
    keys: KeyTable,
    hashes: Vec<u64>,
    groups: Vec<u32>,
}

impl Chunker {
    pub fn new(plan: &SelectPlan, budget: &Budget, radix: &Radix) -> Self {
        let key_count = plan.keys.column_count();
        Self {
            store: RowStore::new(budget, radix, key_count, key_count + 1),
            hasher: KeyHasher::random(),
            keys: KeyTable::new(key_count),
            hashes: Vec::new(),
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
        self.hasher.hash(keys.columns(), rows, &mut self.hashes);
        self.keys.clear();
        self.keys.intern(keys, &self.hashes, &mut self.groups);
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
