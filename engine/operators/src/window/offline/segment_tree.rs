//! A binary segment tree in memory, stored bottom-up in one array.

use std::ops::Range;

/// An associative operation on states, and its identity.
#[derive(Clone, Copy)]
pub(super) struct Monoid<S> {
    pub empty: S,
    pub combine: fn(S, S) -> S,
}

pub(super) struct SegmentTree<S> {
    monoid: Monoid<S>,
    /// The leaves are the second half. Node `i` before them combines nodes `2i` and `2i + 1`.
    nodes: Vec<S>,
}

impl<S: Copy> SegmentTree<S> {
    pub fn new(monoid: Monoid<S>, len: usize) -> Self {
        Self {
            monoid,
            nodes: vec![monoid.empty; 2 * len],
        }
    }

    /// The leaves, for the caller to fill before it calls [`build`](Self::build).
    pub fn leaves(&mut self) -> &mut [S] {
        let len = self.nodes.len() / 2;
        &mut self.nodes[len..]
    }

    pub fn build(&mut self) {
        (1..self.nodes.len() / 2)
            .rev()
            .for_each(|node| self.refresh(node));
    }

    /// Changes a leaf, and returns all leaves combined in an unspecified order.
    pub fn set(&mut self, leaf: usize, state: S) -> S {
        let mut node = self.nodes.len() / 2 + leaf;
        self.nodes[node] = state;
        while node > 1 {
            node /= 2;
            self.refresh(node);
        }
        self.nodes[1]
    }

    /// These leaves combined in order.
    pub fn fold(&self, leaves: Range<usize>) -> S {
        let Monoid { empty, combine } = self.monoid;
        let len = self.nodes.len() / 2;
        let (mut start, mut end, mut left, mut right) =
            (len + leaves.start, len + leaves.end, empty, empty);
        while start < end {
            if start % 2 == 1 {
                left = combine(left, self.nodes[start]);
            }
            if end % 2 == 1 {
                right = combine(self.nodes[end - 1], right);
            }
            (start, end) = (start.div_ceil(2), end / 2);
        }
        combine(left, right)
    }

    fn refresh(&mut self, node: usize) {
        self.nodes[node] = (self.monoid.combine)(self.nodes[2 * node], self.nodes[2 * node + 1]);
    }
}
