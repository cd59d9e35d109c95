//! Finds which insertions into a multiset, and deletions from it, change its set of distinct values.
//!
//! A hash table of counts answers that while the multiset fits in memory.
//! Otherwise the updates are split by the hash of their value, which keeps each value's updates
//! together and in order, and each part is answered by itself.

use std::ops::{ControlFlow, Range};

use ahash::RandomState;
use hashbrown::HashTable;

use super::scratch::{PARTS, WORKING_PAGES, merge, parts};
use crate::Result;
use crate::window::bounds::Update;
use crate::window::buffer::{Reader, SpillableBuffer, Workspace};

pub(super) type Visit<'a> = &'a mut dyn FnMut(Update, &[u8]) -> Result<ControlFlow<()>>;

/// A series of updates that can be read more than once.
pub(super) trait Updates {
    fn replay(&self, visit: Visit) -> Result<ControlFlow<()>>;
}

/// For each update, 1 if it inserted a value's first copy or deleted its last.
pub(super) fn set_changes(updates: &dyn Updates, space: &Workspace) -> Result<SpillableBuffer<u8>> {
    match count_in_memory(updates, space)? {
        Some(set_changes) => Ok(set_changes),
        None => {
            let (routes, parts) = split(updates, space)?;
            let answers = parts.into_iter().map(|part| set_changes(&part, space));
            merge(&routes, &answers.collect::<Result<Vec<_>>>()?, space)
        }
    }
}

fn count_in_memory(
    updates: &dyn Updates,
    space: &Workspace,
) -> Result<Option<SpillableBuffer<u8>>> {
    let mut set_changes = SpillableBuffer::new(&space.divided_by(2));
    let mut counts = Counts::new(WORKING_PAGES * space.page_bytes);
    let flow = updates.replay(&mut |update, value| {
        Ok(match counts.apply(update, value) {
            Some(changes_set) => ControlFlow::Continue(set_changes.push(changes_set.into())?),
            None => ControlFlow::Break(()),
        })
    })?;
    if flow.is_break() {
        return Ok(None);
    }
    set_changes.park()?;
    Ok(Some(set_changes))
}

fn split(updates: &dyn Updates, space: &Workspace) -> Result<(SpillableBuffer<u8>, Vec<Log>)> {
    // Each split has its own seed, so values that met in one part are spread by the next.
    let hasher = RandomState::new();
    let mut routes = SpillableBuffer::new(space);
    let mut logs: Vec<_> = parts(space).into_iter().map(Log).collect();
    let _ = updates.replay(&mut |update, value| {
        let part = (hasher.hash_one(value) >> 32) as usize % PARTS;
        routes.push(part as u8)?;
        logs[part].push(update, value).map(ControlFlow::Continue)
    })?;
    routes.park()?;
    logs.iter_mut().try_for_each(|log| log.0.park())?;
    Ok((routes, logs))
}

/// Stored updates: for each, twice its value's length plus 1 for an insertion, and then the value.
struct Log(SpillableBuffer<u8>);

impl Log {
    fn push(&mut self, update: Update, value: &[u8]) -> Result<()> {
        self.0
            .extend(&(2 * value.len() as u64 + update as u64).to_le_bytes())?;
        self.0.extend(value)
    }
}

impl Updates for Log {
    fn replay(&self, visit: Visit) -> Result<ControlFlow<()>> {
        let (mut reader, mut next) = (Reader::new(), 0);
        while next < self.0.len() {
            let header = u64::from_le_bytes(bytemuck::pod_read_unaligned(
                reader.slice(&self.0, next..next + 8)?,
            ));
            let update = if header % 2 == Update::Insert as u64 {
                Update::Insert
            } else {
                Update::Delete
            };
            let value = next + 8..next + 8 + header / 2;
            next = value.end;
            if visit(update, reader.slice(&self.0, value)?)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

struct Entry {
    value: Range<usize>,
    copies: u64,
}

/// The copies of each value, in a bounded amount of memory.
struct Counts {
    entries: HashTable<Entry>,
    values: Vec<u8>,
    hasher: RandomState,
    limit_bytes: usize,
}

impl Counts {
    /// An entry, with the table's empty slots.
    const ENTRY_BYTES: usize = 2 * size_of::<Entry>();

    fn new(limit_bytes: usize) -> Self {
        Self {
            entries: HashTable::new(),
            values: Vec::new(),
            hasher: RandomState::new(),
            limit_bytes,
        }
    }

    fn bytes(&self) -> usize {
        self.values.len() + self.entries.len() * Self::ENTRY_BYTES
    }

    /// Says whether the update changed the set, or `None` if the value does not fit.
    fn apply(&mut self, update: Update, value: &[u8]) -> Option<bool> {
        let hash = self.hasher.hash_one(value);
        if let Some(entry) = self
            .entries
            .find_mut(hash, |entry| self.values[entry.value.clone()] == *value)
        {
            let before = entry.copies;
            entry.copies = if update == Update::Insert {
                before + 1
            } else {
                before - 1
            };
            return Some(before == 0 || entry.copies == 0);
        }
        if self.bytes() + value.len() > self.limit_bytes {
            self.drop_deleted();
            // One value always fits, or splitting would never end.
            if !self.entries.is_empty() && self.bytes() + value.len() > self.limit_bytes / 4 * 3 {
                return None;
            }
        }
        let entry = Entry {
            value: self.values.len()..self.values.len() + value.len(),
            copies: 1,
        };
        self.values.extend_from_slice(value);
        self.entries.insert_unique(hash, entry, |entry| {
            self.hasher.hash_one(&self.values[entry.value.clone()])
        });
        Some(true)
    }

    fn drop_deleted(&mut self) {
        self.entries.retain(|entry| entry.copies > 0);
        let mut entries: Vec<_> = self.entries.iter_mut().collect();
        entries.sort_unstable_by_key(|entry| entry.value.start);
        let mut len = 0;
        for entry in entries {
            self.values.copy_within(entry.value.clone(), len);
            entry.value = len..len + entry.value.len();
            len += entry.value.len();
        }
        self.values.truncate(len);
    }
}
