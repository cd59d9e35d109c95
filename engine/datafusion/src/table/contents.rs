//! The current rows of a table, which statements read and change atomically.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use parking_lot::Mutex;

use super::segment::Segment;

#[derive(Debug, Default)]
pub(super) struct Contents(Mutex<Snapshot>);

/// The rows of a table at one moment. It keeps their blocks alive.
#[derive(Clone, Debug, Default)]
pub(super) struct Snapshot {
    pub segments: Arc<Vec<Segment>>,
    /// Counts the changes to the table.
    pub version: u64,
}

impl Contents {
    pub fn snapshot(&self) -> Snapshot {
        self.0.lock().clone()
    }

    pub fn append(&self, segments: Vec<Segment>) {
        let mut current = self.0.lock();
        Arc::make_mut(&mut current.segments).extend(segments);
        current.version += 1;
    }

    /// Replaces all rows. If the new ones were computed from the version `based_on`, that must still
    /// be the current one, or another statement's change would be lost.
    pub fn replace(&self, segments: Vec<Segment>, based_on: Option<u64>) -> Result<()> {
        let mut current = self.0.lock();
        if based_on.is_some_and(|version| version != current.version) {
            return exec_err!("another statement has changed the table meanwhile: run this again");
        }
        current.segments = Arc::new(segments);
        current.version += 1;
        Ok(())
    }
}
