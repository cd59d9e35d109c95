//! The states of an aggregate that keeps one row's value: `min` and `max` of text, `first_value`,
//! `last_value`, `min_by` and `max_by`.
//!
//! Rows compete by a key whose bytes compare as its values do. Of rows with equal keys the first
//! one stays, so calls with the same key all pick from the same row.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use arrow::row::RowConverter;

use super::States;
use crate::flat::{Column, Columns, Extents, Layout, View};
use crate::fold::Rank;
use crate::{Result, canonical};

/// What rows compete by.
pub(in crate::aggregate) enum Ranking {
    /// Nothing, because a group gets at most one row.
    None,
    /// The value's own bytes.
    Value(Rank),
    /// The arguments after the value, in Arrow's row format.
    Keys(Rank, RowConverter),
}

struct Rule {
    ranking: Ranking,
    layout: Layout,
    /// The record of a group that got no row.
    default: Vec<u8>,
}

/// Where a group's record lies in the arena. It is empty until the group gets a row.
#[derive(Clone, Copy, Default)]
struct Slot {
    /// The key's first bytes, which settle most comparisons.
    prefix: u64,
    start: usize,
    len: u32,
    capacity: u32,
}

/// A record is the key's length, whether the value is valid, the key and the value.
#[derive(Clone, Copy)]
struct Record<'a> {
    key: &'a [u8],
    is_valid: bool,
    /// Empty when the key is the value.
    value: &'a [u8],
}

impl<'a> Record<'a> {
    const HEADER_BYTES: usize = size_of::<u32>() + 1;

    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[a, b, c, d, valid], rest) = bytes.split_first_chunk()?;
        let (key, value) = rest.split_at(u32::from_le_bytes([a, b, c, d]) as usize);
        Some(Self {
            key,
            is_valid: valid != 0,
            value,
        })
    }

    fn len(&self) -> usize {
        Self::HEADER_BYTES + self.key.len() + self.value.len()
    }

    fn write(&self, to: &mut [u8]) {
        let (header, rest) = to.split_at_mut(Self::HEADER_BYTES);
        header[..4].copy_from_slice(&(self.key.len() as u32).to_le_bytes());
        header[4] = self.is_valid.into();
        let (key, value) = rest.split_at_mut(self.key.len());
        key.copy_from_slice(self.key);
        value.copy_from_slice(self.value);
    }
}

#[inline]
fn prefix(key: &[u8]) -> u64 {
    match key.first_chunk() {
        Some(first) => u64::from_be_bytes(*first),
        None => (0..8).fold(0, |word, at| {
            word << 8 | u64::from(*key.get(at).unwrap_or(&0))
        }),
    }
}

pub(in crate::aggregate) struct Pick {
    rule: Arc<Rule>,
    /// How a key must compare with the one held to replace it.
    wins: Ordering,
    slots: Vec<Slot>,
    arena: Vec<u8>,
    exported: (Vec<u32>, Vec<u8>),
}

impl Pick {
    /// Its first argument is the value. A group without rows gives NULL.
    pub fn new(value_type: &DataType, ranking: Ranking) -> Result<Self> {
        Self::with_default(new_null_array(value_type, 1), ranking)
    }

    /// A group without rows gives the one value of `default`.
    pub fn with_default(default: ArrayRef, ranking: Ranking) -> Result<Self> {
        let layout = Layout::of_types([default.data_type()])?;
        let flat = layout.flatten_arrays(&[default], 1)?;
        let record = Record {
            key: &[],
            is_valid: flat.column(0).is_valid(0),
            value: flat.column(0).value(0),
        };
        let mut default = vec![0; record.len()];
        record.write(&mut default);
        Ok(Self::following(Arc::new(Rule {
            ranking,
            layout,
            default,
        })))
    }

    fn following(rule: Arc<Rule>) -> Self {
        let wins = match rule.ranking {
            Ranking::Value(Rank::Greatest) | Ranking::Keys(Rank::Greatest, _) => Ordering::Greater,
            _ => Ordering::Less,
        };
        Self {
            rule,
            wins,
            slots: Vec::new(),
            arena: Vec::new(),
            exported: Default::default(),
        }
    }

    fn bytes_of(&self, group: usize) -> &[u8] {
        let slot = self.slots[group];
        &self.arena[slot.start..][..slot.len as usize]
    }

    #[inline]
    fn offer(&mut self, group: u32, record: Record) {
        let (slot, prefix) = (&self.slots[group as usize], prefix(record.key));
        if slot.len == 0 || prefix.cmp(&slot.prefix) != self.wins.reverse() {
            self.replace_if_better(group as usize, prefix, record);
        }
    }

    fn replace_if_better(&mut self, group: usize, prefix: u64, record: Record) {
        let held = Record::parse(self.bytes_of(group));
        if held.is_some_and(|held| record.key.cmp(held.key) != self.wins) {
            return;
        }
        let (slot, len) = (&mut self.slots[group], record.len());
        if len > slot.capacity as usize {
            // Doubling keeps the space that a group has left behind below the space that it uses.
            slot.capacity = (len as u32).max(slot.capacity.saturating_mul(2));
            slot.start = self.arena.len();
            self.arena.resize(slot.start + slot.capacity as usize, 0);
        }
        (slot.prefix, slot.len) = (prefix, len as u32);
        record.write(&mut self.arena[slot.start..][..len]);
    }

    fn offer_rows<'a>(
        &mut self,
        groups: &[u32],
        present: Option<&NullBuffer>,
        record: impl Fn(usize) -> Record<'a>,
    ) {
        let offer = |row: usize| self.offer(groups[row], record(row));
        match present {
            None => (0..groups.len()).for_each(offer),
            Some(present) => present.valid_indices().for_each(offer),
        }
    }
}

impl States for Pick {
    fn fresh(&self) -> Box<dyn States> {
        Box::new(Self::following(self.rule.clone()))
    }

    fn result_type(&self) -> DataType {
        self.rule.layout.output().field(0).data_type().clone()
    }

    fn group_bytes(&self) -> usize {
        size_of::<Slot>()
    }

    fn value_bytes(&self) -> usize {
        self.arena.len()
    }

    fn value_bytes_of(&self, group: usize) -> usize {
        self.slots[group].len as usize
    }

    fn resize(&mut self, groups: usize) {
        self.slots.resize(groups, Slot::default());
        if groups == 0 {
            self.arena.clear();
        }
    }

    fn update(
        &mut self,
        groups: &[u32],
        arguments: &[ArrayRef],
        present: Option<&NullBuffer>,
    ) -> Result<()> {
        let rule = self.rule.clone();
        let values = rule.layout.flatten_arrays(arguments, groups.len())?;
        let values = values.column(0);
        let record = |key, row| Record {
            key,
            is_valid: values.is_valid(row),
            value: values.value(row),
        };
        match &rule.ranking {
            Ranking::None => self.offer_rows(groups, present, |row| record(&[], row)),
            Ranking::Value(_) => self.offer_rows(groups, present, |row| Record {
                key: values.value(row),
                is_valid: true,
                value: &[],
            }),
            Ranking::Keys(_, converter) => {
                let keys = arguments[1..].iter().map(canonical);
                let keys = converter.convert_columns(&keys.collect::<Result<Vec<_>>>()?)?;
                self.offer_rows(groups, present, |row| record(keys.row(row).data(), row));
            }
        }
        Ok(())
    }

    fn export(&mut self, groups: Range<usize>) -> Column<'_> {
        let (mut offsets, mut bytes) = (vec![0], Vec::new());
        for group in groups {
            bytes.extend_from_slice(self.bytes_of(group));
            offsets.push(bytes.len() as u32);
        }
        self.exported = (offsets, bytes);
        Column {
            valid: None,
            extents: Extents::Offsets(&self.exported.0),
            bytes: &self.exported.1,
        }
    }

    fn merge(&mut self, groups: &[u32], states: Column) {
        for (row, &group) in groups.iter().enumerate() {
            if let Some(record) = Record::parse(states.value(row)) {
                self.offer(group, record);
            }
        }
    }

    fn finish(&self, groups: Range<usize>) -> Result<ArrayRef> {
        let (mut valid, mut offsets, mut bytes) = (Vec::new(), vec![0], Vec::new());
        let default = Record::parse(&self.rule.default).expect("it was written as a record");
        for group in groups.clone() {
            let record = Record::parse(self.bytes_of(group)).unwrap_or(default);
            valid.push(u8::from(record.is_valid));
            bytes.extend_from_slice(match self.rule.ranking {
                Ranking::Value(_) => record.key,
                _ => record.value,
            });
            offsets.push(bytes.len() as u32);
        }
        let column = Column {
            valid: valid.contains(&0).then_some(&valid),
            extents: Extents::Offsets(&offsets),
            bytes: &bytes,
        };
        let values = View {
            columns: vec![column],
            rows: groups.len(),
        };
        Ok(self.rule.layout.restore_copy(&values)?.column(0).clone())
    }
}
