//! The public types: the options of a view, its state, and suggestions for new views.

use std::fmt;
use std::time::Duration;

/// What happens to a view when queries need its memory. By default it is discardable and pageable,
/// and expects one read.
#[derive(Clone, Copy, Debug)]
pub struct ViewOptions {
    pub(super) kept: bool,
    pub(super) pageable: bool,
    pub(super) expected_reads: u32,
}

impl Default for ViewOptions {
    fn default() -> Self {
        Self {
            kept: false,
            pageable: true,
            expected_reads: 1,
        }
    }
}

impl ViewOptions {
    /// Whether the runtime may drop the rows. If not, it moves them to disk, so they must be pageable.
    #[must_use]
    pub fn with_discardable(mut self, discardable: bool) -> Self {
        self.kept = !discardable;
        self
    }

    /// Whether the rows may move to a tier, which they do if reading them back beats computing them.
    #[must_use]
    pub fn with_pageable(mut self, pageable: bool) -> Self {
        self.pageable = pageable;
        self
    }

    /// Values the view as if it had just been read this often. Views of least value are dropped first.
    #[must_use]
    pub fn with_expected_reads(mut self, reads: u32) -> Self {
        self.expected_reads = reads;
        self
    }
}

/// Where a view's rows are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ViewState {
    /// All in memory.
    InMemory,
    /// Some or all on a tier.
    OnDisk,
    /// The rows were dropped, so queries read the tables.
    Discarded,
    /// A table or a setting has changed, so queries read the tables.
    Stale,
}

impl fmt::Display for ViewState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::InMemory => "memory",
            Self::OnDisk => "disk",
            Self::Discarded => "discarded",
            Self::Stale => "stale",
        })
    }
}

/// One line of [`Views::list`](super::Views::list).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ViewInfo {
    /// The name that it was given, or `automatic_` and a number.
    pub name: String,
    /// Its defining query, unless the automatic mode made it.
    pub query: Option<String>,
    /// Where its rows are.
    pub state: ViewState,
    /// The size of the stored rows.
    pub size_bytes: u64,
    /// The number of stored rows.
    pub rows: u64,
    /// How often queries have read it.
    pub hits: u64,
    /// The time that it took to compute, for each hit, less the time spent reading it.
    pub time_saved: Duration,
}

/// A view that would have answered queries which ran in the automatic mode.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Suggestion {
    /// Its defining query.
    pub query: String,
    /// How many it would have answered.
    pub queries: u64,
}
