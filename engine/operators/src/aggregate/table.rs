//! A hash table of groups: their keys, and a column of states for each aggregate.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::rows::{Condition, Rows, pick};
use super::state::States;
use crate::Result;
use crate::flat::{Columns, Layout, PAGE_ROWS, View};
use crate::hash::{KeyHasher, KeyTable};

/// How one aggregate reads a kind of row. Indexes count from the first column after the keys.
#[derive(Clone)]
pub(super) struct Update {
    pub state: usize,
    pub arguments: Vec<usize>,
    pub condition: Condition,
}

/// What a table holds, and how rows change it.
pub(super) struct TablePlan {
    pub keys: Layout,
    /// Without groups. Each table takes fresh ones.
    pub states: Vec<Box<dyn States>>,
    /// For each kind of row that the table is given, the states that it changes.
    pub feeds: Vec<Vec<Update>>,
    /// The columns after the keys in the first kind of row, which may be stored as they are.
    pub arguments: Layout,
    /// The most groups that one batch of results can hold.
    pub batch_rows: usize,
}

impl TablePlan {
    pub fn key_count(&self) -> usize {
        self.keys.column_count()
    }

    /// What a group costs beside its keys and its values of varying length.
    pub fn group_bytes(&self) -> usize {
        self.states.iter().map(|states| states.group_bytes()).sum()
    }
}

pub(super) struct GroupTable {
    plan: Arc<TablePlan>,
    keys: KeyTable,
    states: Vec<Box<dyn States>>,
    /// The group of each row that was last looked up.
    groups: Vec<u32>,
}

impl GroupTable {
    pub fn new(plan: &Arc<TablePlan>) -> Self {
        Self {
            plan: plan.clone(),
            keys: KeyTable::new(plan.key_count()),
            states: plan.states.iter().map(|states| states.fresh()).collect(),
            groups: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn size_bytes(&self) -> usize {
        let values = self.states.iter().map(|states| states.value_bytes());
        self.keys.size_bytes() + self.len() * self.plan.group_bytes() + values.sum::<usize>()
    }

    /// By how much the table would grow at once, before a lookup of so many rows.
    pub fn growth_bytes(&self, rows: usize) -> usize {
        self.keys.growth_bytes(rows)
    }

    /// Forgets the groups and keeps their memory.
    pub fn clear(&mut self) {
        self.keys.clear();
        self.states.iter_mut().for_each(|states| states.resize(0));
    }

    /// Finds or adds the group of each row. The keys are the first columns of `rows`.
    pub fn look_up(&mut self, rows: &impl Columns, hasher: &KeyHasher) {
        self.keys.intern(rows, hasher, &mut self.groups);
        let len = self.len();
        self.states.iter_mut().for_each(|states| states.resize(len));
    }

    /// Adds the arguments of the rows that were last looked up.
    pub fn update(&mut self, feed: usize, columns: &[ArrayRef]) -> Result<()> {
        for update in &self.plan.feeds[feed] {
            let present = update.condition.evaluate(columns)?;
            let arguments = pick(columns, &update.arguments);
            self.states[update.state].update(&self.groups, &arguments, present.as_ref())?;
        }
        Ok(())
    }

    /// Adds the states of the rows that were last looked up, which [`export`](Self::export) made.
    pub fn merge(&mut self, rows: &impl Columns) {
        let columns = rows.columns().skip(self.plan.key_count());
        for (states, column) in self.states.iter_mut().zip(columns) {
            states.merge(&self.groups, column);
        }
    }

    /// The groups from `first` on that take about `limit_bytes`: at least one, if any are left.
    pub fn piece(&self, first: usize, limit_bytes: usize) -> Range<usize> {
        let affordable = limit_bytes / self.plan.group_bytes().max(1);
        let most = affordable.min(self.plan.batch_rows).clamp(1, PAGE_ROWS);
        let end = self.len().min(first + most);
        let mut groups = self.keys.keys().prefix_within(first..end, limit_bytes);
        let varying = self.states.iter().filter(|s| s.value_bytes() > 0);
        let varying: Vec<_> = varying.collect();
        if !varying.is_empty() {
            let mut bytes = 0;
            let passes_limit = |&group: &usize| {
                let values = varying.iter().map(|states| states.value_bytes_of(group));
                bytes += values.sum::<usize>();
                bytes > limit_bytes
            };
            groups.end = groups.clone().find(passes_limit).unwrap_or(groups.end);
        }
        first..groups.end.max(first + 1).min(end)
    }

    /// The keys and the states of `groups`.
    pub fn export(&mut self, groups: Range<usize>) -> View<'_> {
        let mut view = View::of(self.keys.keys(), 0..self.plan.key_count(), groups.clone());
        let states = self.states.iter_mut();
        view.columns
            .extend(states.map(|states| states.export(groups.clone())));
        view
    }

    pub fn keys_of(&self, groups: Range<usize>) -> Result<Rows> {
        let keys = View::of(self.keys.keys(), 0..self.plan.key_count(), groups);
        self.plan.keys.restore_copy(&keys).map(Rows::from)
    }

    /// The keys and the results of `groups`.
    pub fn finish(&self, groups: Range<usize>) -> Result<Rows> {
        let mut rows = self.keys_of(groups.clone())?;
        for states in &self.states {
            rows.columns.push(states.finish(groups.clone())?);
        }
        Ok(rows)
    }
}
