//! A priority queue with aging, so that no entry starves.
//!
//! Time is the number of entries removed so far. An entry is due a delay after its arrival that is
//! inversely proportional to its priority, and entries are served by due time. So an entry can be
//! overtaken only by those that arrive within its next [`LONGEST_DELAY`] removals.

use std::collections::BTreeMap;

/// The delay of an entry of priority 1, in removals.
const LONGEST_DELAY: u64 = 64;
/// Due times are kept in this fraction of a removal, so that high priorities stay distinct.
const TICKS: u64 = 1 << 16;

/// Names an entry, and orders it among the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey {
    due: u64,
    arrival: u64,
}

pub(crate) struct AgingQueue<T> {
    entries: BTreeMap<QueueKey, T>,
    arrivals: u64,
}

impl<T> Default for AgingQueue<T> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            arrivals: 0,
        }
    }
}

impl<T> AgingQueue<T> {
    pub(crate) fn push(&mut self, priority: u32, entry: T) -> QueueKey {
        let removals = self.arrivals - self.entries.len() as u64;
        let delay = LONGEST_DELAY * TICKS / u64::from(priority.max(1));
        self.insert(removals * TICKS + delay, entry)
    }

    /// Adds an entry ahead of all that were added with a priority.
    pub(crate) fn push_front(&mut self, entry: T) -> QueueKey {
        self.insert(0, entry)
    }

    fn insert(&mut self, due: u64, entry: T) -> QueueKey {
        self.arrivals += 1;
        let arrival = self.arrivals;
        let key = QueueKey { due, arrival };
        self.entries.insert(key, entry);
        key
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn front(&self) -> Option<(QueueKey, &T)> {
        self.iter().next()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (QueueKey, &T)> {
        self.entries.iter().map(|(&key, entry)| (key, entry))
    }

    pub(crate) fn get_mut(&mut self, key: QueueKey) -> Option<&mut T> {
        self.entries.get_mut(&key)
    }

    pub(crate) fn remove(&mut self, key: QueueKey) -> Option<T> {
        self.entries.remove(&key)
    }

    pub(crate) fn remove_if(&mut self, mut test: impl FnMut(&T) -> bool) -> Vec<T> {
        let removed = self.entries.extract_if(.., |_, entry| test(entry));
        removed.map(|(_, entry)| entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_high_priority_goes_first_but_cannot_starve_a_low_one() {
        let mut queue = AgingQueue::default();
        queue.push(1, "low");
        let overtakes = std::iter::from_fn(|| {
            queue.push(1000, "high");
            queue.remove(queue.front()?.0)
        });
        let overtakes = overtakes.take_while(|&name| name == "high").count();
        assert_eq!(overtakes as u64, LONGEST_DELAY);
    }
}
