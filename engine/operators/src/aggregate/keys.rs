//! Makes each row's keys: once for `GROUP BY`, and once for each set of `GROUPING SETS`.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, UInt32Array, UInt64Array, new_null_array};
use arrow::datatypes::{DataType, Field, SchemaRef};

use super::plan::Plan;
use super::rows::Rows;
use crate::flat::Layout;
use crate::{Result, canonical};

#[derive(Debug)]
pub(super) struct Grouping {
    /// Keeps no column, and only checks batches.
    input: Layout,
    columns: Vec<usize>,
    /// The keys that each set groups by, as positions in `columns`.
    sets: Option<Vec<Vec<usize>>>,
}

impl Grouping {
    pub fn new(
        input: SchemaRef,
        columns: Vec<usize>,
        sets: Option<Vec<Vec<usize>>>,
    ) -> Result<Self> {
        Ok(Self {
            input: Layout::keeping(input, &[])?,
            columns,
            sets,
        })
    }

    pub fn input(&self) -> &SchemaRef {
        self.input.input()
    }

    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// The keys, and with grouping sets the number of the set.
    pub fn fields(&self) -> Vec<Field> {
        let key = |&column: &usize| {
            let field = self.input().field(column).clone();
            let nullable = field.is_nullable() || self.sets.is_some();
            field.with_nullable(nullable)
        };
        let set = self
            .sets
            .as_ref()
            .map(|_| Field::new("set", DataType::UInt32, false));
        self.columns.iter().map(key).chain(set).collect()
    }

    /// The keys of `len` rows in a set. Those that the set lacks are NULL.
    fn keys_in_set(
        &self,
        number: usize,
        len: usize,
        key: impl Fn(usize) -> Option<ArrayRef>,
    ) -> Vec<ArrayRef> {
        let null = |column: usize| new_null_array(self.input().field(column).data_type(), len);
        let keys = self.columns.iter().enumerate();
        let keys = keys.map(|(index, &column)| key(index).unwrap_or_else(|| null(column)));
        let number: ArrayRef = Arc::new(UInt32Array::from_value(number as u32, len));
        keys.chain([number]).collect()
    }

    /// Whether there are several sets, and one of them has all the keys, as in `ROLLUP` and `CUBE`.
    pub fn has_finest_set(&self) -> bool {
        let is_finest = |set: &Vec<usize>| (0..self.columns.len()).all(|key| set.contains(&key));
        (self.sets.as_ref()).is_some_and(|sets| sets.len() > 1 && sets.iter().any(is_finest))
    }

    /// For each set, the keys that it gives to rows with these `keys`. Without sets they stay.
    pub fn keys_by_set(&self, keys: &Rows) -> impl Iterator<Item = Vec<ArrayRef>> {
        let plain = self.sets.is_none().then(|| keys.columns.clone());
        let sets = self.sets.iter().flatten().enumerate();
        plain.into_iter().chain(sets.map(|(number, set)| {
            let key = |index| set.contains(&index).then(|| keys.columns[index].clone());
            self.keys_in_set(number, keys.len, key)
        }))
    }

    /// The keys of the groups that exist even if the input is empty: those of sets without keys.
    pub fn groups_without_rows(&self) -> Vec<Rows> {
        let one = |columns| Rows { columns, len: 1 };
        let Some(sets) = &self.sets else {
            return Vec::from_iter(self.columns.is_empty().then(|| one(Vec::new())));
        };
        let empty = (0..sets.len()).filter(|&number| sets[number].is_empty());
        empty
            .map(|number| one(self.keys_in_set(number, 1, |_| None)))
            .collect()
    }

    /// Hands the batch to `consume` as wide rows, once for each set.
    pub fn widen(
        &self,
        plan: &Plan,
        position: u64,
        batch: RecordBatch,
        mut consume: impl FnMut(&Rows) -> Result<()>,
    ) -> Result<()> {
        self.input.check(&batch)?;
        let mut rows = Rows::from(batch);
        let keys = self
            .columns
            .iter()
            .map(|&key| canonical(&rows.columns[key]));
        let keys = Rows {
            columns: keys.collect::<Result<_>>()?,
            len: rows.len,
        };
        rows.columns.push(match plan.reads_positions {
            true => Arc::new(UInt64Array::from_iter_values(
                position..position + rows.len as u64,
            )),
            false => Arc::new(NullArray::new(rows.len)),
        });
        for keys in self.keys_by_set(&keys) {
            rows.columns.truncate(plan.position + 1);
            rows.columns.extend(keys);
            consume(&rows)?;
        }
        Ok(())
    }
}
