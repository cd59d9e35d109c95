//! Recognises sequential faults, forwards or backwards.
//!
//! A chunk that was mapped ahead raises no fault, so a scan shows itself only by faulting within
//! its window or just past it. The chunks that it skipped are the read-ahead's hits.

const MOST_SCANS: usize = 16;
const FIRST_WINDOW: usize = 2;

/// A scan's last fault, and how far ahead of it chunks are mapped.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scan {
    region: usize,
    chunk: usize,
    /// 1 or -1; 0 until a second fault shows the direction.
    step: isize,
    pub(super) window: usize,
}

impl Scan {
    /// The number of the chunk that lies `distance` ahead.
    pub(super) fn ahead(&self, distance: usize) -> Option<usize> {
        self.chunk.checked_add_signed(self.step * distance as isize)
    }

    fn reaches(&self, region: usize, chunk: usize) -> bool {
        let offset = chunk as isize - self.chunk as isize;
        region == self.region && offset * self.step >= 0 && offset.unsigned_abs() <= self.window + 1
    }
}

/// The scans under way, most recently seen last.
#[derive(Debug, Default)]
pub(super) struct Scans(Vec<Scan>);

impl Scans {
    /// Notes a fault on an absent chunk. Returns its scan, and the chunks that this passed
    /// without a fault.
    pub(super) fn fault(&mut self, region: usize, chunk: usize, widest: usize) -> (Scan, usize) {
        let found = self.0.iter().rposition(|scan| scan.reaches(region, chunk));
        let mut scan = found.map_or(
            Scan {
                region,
                chunk,
                step: 0,
                window: 0,
            },
            |index| self.0.remove(index),
        );
        let moved = chunk.abs_diff(scan.chunk);
        if moved > 0 {
            scan.step = if chunk > scan.chunk { 1 } else { -1 };
            scan.window = (2 * scan.window).max(FIRST_WINDOW).min(widest);
            scan.chunk = chunk;
        }
        if self.0.len() == MOST_SCANS {
            self.0.remove(0);
        }
        self.0.push(scan);
        (scan, moved.saturating_sub(1))
    }
}
