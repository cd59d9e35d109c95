//! Of a long series of values entering and leaving a multiset, which moves change its set.
//!
//! A hash table of counts answers that while the values that are in at once fit in memory.
//! Otherwise the moves are split by the hash of their value, which keeps each value's moves
//! together and in order, and each part is answered by itself.

use std::ops::{ControlFlow, Range};

use ahash::RandomState;
use hashbrown::HashTable;

use super::{PARTS, WORKING_PAGES, merge, parts};
use crate::Result;
use crate::window::tape::{Reader, Space, Tape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Move {
    Leave,
    Enter,
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(Move, &[u8]) -> Result<ControlFlow<()>>;

/// A series of moves that can be read more than once.
pub(super) trait Moves {
    fn replay(&self, visit: Visit) -> Result<ControlFlow<()>>;
}

/// For each move, 1 if it brought a value's first copy or took its last.
pub(super) fn firsts(moves: &dyn Moves, space: &Space) -> Result<Tape<u8>> {
    match count_in_memory(moves, space)? {
        Some(firsts) => Ok(firsts),
        None => {
            let (routes, parts) = split(moves, space)?;
            let answers = parts.into_iter().map(|part| firsts(&part, space));
            merge(&routes, &answers.collect::<Result<Vec<_>>>()?, space)
        }
    }
}

fn count_in_memory(moves: &dyn Moves, space: &Space) -> Result<Option<Tape<u8>>> {
    let mut firsts = Tape::new(&space.divided_by(2));
    let mut counts = Counts::new(WORKING_PAGES * space.page_bytes);
    let flow = moves.replay(&mut |direction, value| {
        Ok(match counts.apply(direction, value) {
            Some(is_first) => ControlFlow::Continue(firsts.push(is_first.into())?),
            None => ControlFlow::Break(()),
        })
    })?;
    if flow.is_break() {
        return Ok(None);
    }
    firsts.park()?;
    Ok(Some(firsts))
}

fn split(moves: &dyn Moves, space: &Space) -> Result<(Tape<u8>, Vec<Log>)> {
    // Each split has its own seed, so values that met in one part are spread by the next.
    let hasher = RandomState::new();
    let mut routes = Tape::new(space);
    let mut logs: Vec<_> = parts(space).into_iter().map(Log).collect();
    let _ = moves.replay(&mut |direction, value| {
        let part = (hasher.hash_one(value) >> 32) as usize % PARTS;
        routes.push(part as u8)?;
        logs[part].push(direction, value).map(ControlFlow::Continue)
    })?;
    routes.park()?;
    logs.iter_mut().try_for_each(|log| log.0.park())?;
    Ok((routes, logs))
}

/// Stored moves: for each, twice its value's length plus its direction, and then the value.
struct Log(Tape<u8>);

impl Log {
    fn push(&mut self, direction: Move, value: &[u8]) -> Result<()> {
        self.0
            .extend(&(2 * value.len() as u64 + direction as u64).to_le_bytes())?;
        self.0.extend(value)
    }
}

impl Moves for Log {
    fn replay(&self, visit: Visit) -> Result<ControlFlow<()>> {
        let (mut reader, mut next) = (Reader::new(), 0);
        while next < self.0.len() {
            let header = u64::from_le_bytes(bytemuck::pod_read_unaligned(
                reader.slice(&self.0, next..next + 8)?,
            ));
            let direction = if header % 2 == Move::Enter as u64 {
                Move::Enter
            } else {
                Move::Leave
            };
            let value = next + 8..next + 8 + header / 2;
            next = value.end;
            if visit(direction, reader.slice(&self.0, value)?)?.is_break() {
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

    /// Says whether the move changed the set, or `None` if the value does not fit.
    fn apply(&mut self, direction: Move, value: &[u8]) -> Option<bool> {
        let hash = self.hasher.hash_one(value);
        if let Some(entry) = self
            .entries
            .find_mut(hash, |entry| self.values[entry.value.clone()] == *value)
        {
            let before = entry.copies;
            entry.copies = if direction == Move::Enter {
                before + 1
            } else {
                before - 1
            };
            return Some(before == 0 || entry.copies == 0);
        }
        if self.bytes() + value.len() > self.limit_bytes {
            self.drop_departed();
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

    fn drop_departed(&mut self) {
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
