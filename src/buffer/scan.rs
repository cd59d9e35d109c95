//! Detects readers that pin a pool's blocks in the order in which they were allocated.

use std::collections::VecDeque;

use super::slot::BlockId;

/// The scans that a pool can have under way at once.
const FOLLOWED_SCANS: usize = 8;
/// Blocks pinned in the order of their allocation, before that counts as a scan.
const SHORTEST_SCAN: u32 = 3;
const LONGEST_DISTANCE: usize = 256;

#[derive(Clone, Copy, Debug)]
struct Scan {
    expected: BlockId,
    length: u32,
    /// How many blocks are read ahead. It doubles whenever the reader has had to wait, so it
    /// settles at what the tier's latency and the reader's pace call for.
    distance: usize,
}

/// A pool's scans, the most recently advanced first.
#[derive(Debug, Default)]
pub(super) struct Scans(VecDeque<Scan>);

impl Scans {
    /// Notes a pin of `id` from disk, which `next` follows. Returns how many blocks to read ahead.
    pub(super) fn advance(
        &mut self,
        id: BlockId,
        next: BlockId,
        has_waited: bool,
        most: usize,
    ) -> usize {
        let known = self.0.iter().position(|scan| scan.expected == id);
        let mut scan = known.and_then(|at| self.0.remove(at)).unwrap_or(Scan {
            expected: next,
            length: 0,
            distance: 0,
        });
        scan.expected = next;
        scan.length = scan.length.saturating_add(1);
        if scan.length >= SHORTEST_SCAN && has_waited {
            scan.distance = (scan.distance * 2).clamp(2, LONGEST_DISTANCE).min(most);
        }
        self.0.truncate(FOLLOWED_SCANS - 1);
        self.0.push_front(scan);
        scan.distance
    }
}
