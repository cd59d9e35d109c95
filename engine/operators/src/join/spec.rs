//! What a join is asked to compute.

use std::fmt;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;

use super::key_filter::KeyFilter;
use crate::Result;

/// One of a join's two inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The first input.
    Left,
    /// The second input.
    Right,
}

impl Side {
    /// The opposite side.
    pub fn other(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }
}

impl<T> Index<Side> for [T; 2] {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        &self[side as usize]
    }
}

impl<T> IndexMut<Side> for [T; 2] {
    fn index_mut(&mut self, side: Side) -> &mut T {
        &mut self[side as usize]
    }
}

/// Which rows a join yields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinKind {
    /// Every pair of rows that match.
    Inner,
    /// The pairs, and each row of this side that has no match, with NULLs for the other side.
    Outer(Side),
    /// The pairs, and the rows of both sides that have no match.
    Full,
    /// Each row of this side that has a match.
    Semi(Side),
    /// Each row of this side that has no match.
    Anti(Side),
    /// Each row of this side, with a [`JoinColumn::Mark`] that says whether it has a match.
    Mark(Side),
    /// SQL's `NOT IN`, a null-aware anti join: each row of this side whose key is known to differ
    /// from all keys of the other. It takes one key and no other condition.
    NotIn(Side),
    /// Each row of this side, with the nearest row of the other that satisfies the one inequality,
    /// or with NULLs. It takes no filter.
    AsOf(Side),
}

/// How a left value must compare with a right value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Inequality {
    /// `left < right`
    Less,
    /// `left <= right`
    LessOrEqual,
    /// `left > right`
    Greater,
    /// `left >= right`
    GreaterOrEqual,
}

impl Inequality {
    pub(super) fn is_strict(self) -> bool {
        matches!(self, Self::Less | Self::Greater)
    }

    /// The side whose value must be the smaller.
    pub(super) fn smaller_side(self) -> Side {
        match self {
            Self::Less | Self::LessOrEqual => Side::Left,
            Self::Greater | Self::GreaterOrEqual => Side::Right,
        }
    }
}

/// A column of a join's output, or of the batches that its filter is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinColumn {
    /// The column of an input at this index.
    Of(Side, usize),
    /// Whether the row has a match, in a [`JoinKind::Mark`] join.
    Mark,
}

/// A column of each side, whose values must be equal.
#[derive(Clone, Copy, Debug)]
pub(super) struct Key {
    pub columns: [usize; 2],
    pub nulls_equal: bool,
}

type Predicate = dyn Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync;

/// The condition that pairs must satisfy beside the keys and inequalities.
#[derive(Clone)]
pub(super) struct Residual {
    pub columns: Vec<JoinColumn>,
    pub predicate: Arc<Predicate>,
}

/// Someone who wants the filter of one key's values on the build side.
#[derive(Clone)]
pub(super) struct Subscriber {
    pub key: usize,
    pub most_rows: usize,
    pub publish: Arc<dyn Fn(Arc<KeyFilter>) -> Result<()> + Send + Sync>,
}

#[derive(Clone)]
pub(super) struct Spec {
    pub kind: JoinKind,
    pub schemas: [SchemaRef; 2],
    pub keys: Vec<Key>,
    pub inequalities: Vec<([usize; 2], Inequality)>,
    pub residual: Option<Residual>,
    pub output: Vec<JoinColumn>,
    /// The side that is expected to be the smaller.
    pub preferred_build: Side,
    pub expected_rows: [Option<usize>; 2],
    pub subscribers: Vec<Subscriber>,
    pub threads: usize,
}

impl Spec {
    /// The only side that has columns in the output, in a join that asks whether a match exists.
    pub fn tested_side(&self) -> Option<Side> {
        use JoinKind::*;
        match self.kind {
            Semi(side) | Anti(side) | Mark(side) | NotIn(side) => Some(side),
            Inner | Outer(_) | Full | AsOf(_) => None,
        }
    }

    pub fn is_hashed(&self) -> bool {
        !self.keys.is_empty() && self.inequalities.is_empty()
    }

    /// The side that is read first. Without hashing, a test for existence probes with the tested
    /// side, so that each row stops at its first match.
    pub fn build_side(&self) -> Side {
        match (self.kind, self.tested_side()) {
            (JoinKind::NotIn(side) | JoinKind::AsOf(side), _) => side.other(),
            (_, Some(side)) if !self.is_hashed() => side.other(),
            _ => self.preferred_build,
        }
    }

    /// Which rows of `side` come out without a partner.
    pub fn unpaired(&self, side: Side) -> Unpaired {
        use JoinKind::*;
        match self.kind {
            Full => Unpaired::Unmatched,
            Outer(of) | AsOf(of) | Anti(of) | NotIn(of) if of == side => Unpaired::Unmatched,
            Semi(of) if of == side => Unpaired::Matched,
            Mark(of) if of == side => Unpaired::All,
            _ => Unpaired::None,
        }
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spec")
            .field("kind", &self.kind)
            .field("keys", &self.keys)
            .field("inequalities", &self.inequalities)
            .field("output", &self.output)
            .finish_non_exhaustive()
    }
}

/// The rows of one side that a join yields by themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unpaired {
    None,
    Matched,
    Unmatched,
    All,
}

impl Unpaired {
    #[inline]
    pub fn includes(self, matched: bool) -> bool {
        match self {
            Self::None => false,
            Self::Matched => matched,
            Self::Unmatched => !matched,
            Self::All => true,
        }
    }
}
