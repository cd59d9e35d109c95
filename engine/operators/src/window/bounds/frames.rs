//! Combines two edges, and an exclusion, into the frames of the rows that a call has yet to answer.

use std::ops::Range;

use super::edge::{Edge, Step};
use super::runs::Runs;
use super::spans::{Motion, Spans};
use crate::Result;
use crate::window::buffer::Workspace;
use crate::window::chunk::{Chunk, UNKNOWN};
use crate::window::frame::Exclusion;

pub(in crate::window) struct Frames {
    motion: Motion,
    holds_row: bool,
    partitions: Runs,
    start: Box<dyn Edge>,
    end: Box<dyn Edge>,
    starts: Vec<u64>,
    ends: Vec<u64>,
    exclusion: Exclusion,
    /// Present if peers are excluded.
    peers: Option<Runs>,
    /// Where the excluded rows begin, the current row begins and ends, and the excluded rows end,
    /// each moved to within the frame's bounds.
    cuts: [Vec<u64>; 4],
    wanted: Range<u64>,
    next_row: u64,
    arrived: u64,
    floor: u64,
    step_rows: u64,
}

impl Frames {
    /// `holds_row` says that no end can precede its start.
    pub(super) fn new(
        [start, end]: [Box<dyn Edge>; 2],
        motion: Motion,
        holds_row: bool,
        exclusion: Exclusion,
        space: &Workspace,
    ) -> Self {
        let excludes_peers = matches!(exclusion, Exclusion::Group | Exclusion::Ties);
        Self {
            motion,
            holds_row,
            partitions: Runs::new(space, 0),
            start,
            end,
            starts: Vec::new(),
            ends: Vec::new(),
            exclusion,
            peers: excludes_peers.then(|| Runs::new(space, 0)),
            cuts: Default::default(),
            wanted: 0..UNKNOWN,
            next_row: 0,
            arrived: 0,
            floor: 0,
            step_rows: space.step_rows() as u64,
        }
    }

    pub fn append(&mut self, chunk: &Chunk) -> Result<()> {
        (self.arrived, self.wanted) = (chunk.rows.end, chunk.wanted.clone());
        if let Some(peers) = &mut self.peers {
            peers.append(chunk.groups)?;
        }
        self.partitions.append(chunk.partitions)?;
        self.start.append(chunk)?;
        self.end.append(chunk)
    }

    pub fn motion(&self) -> Motion {
        self.motion
    }

    pub fn arrived(&self) -> u64 {
        self.arrived
    }

    /// The row of the first frame that is peeked next.
    pub fn next_row(&self) -> u64 {
        self.next_row.max(self.wanted.start)
    }

    /// Whether every row that will ever be wanted was passed.
    pub fn is_exhausted(&self) -> bool {
        self.next_row == self.wanted.end.min(self.partitions.last_end)
            && self.next_row <= self.arrived
    }

    /// The bounds of the next frames that lie wholly in the input so far: up to a step of them.
    pub fn peek(&mut self) -> Result<Spans<'_>> {
        let started = self.resolve()?;
        let ends = &self.ends[..started.min(self.ends.len())];
        let len = ends.partition_point(|&end| end <= self.arrived);
        Ok(Spans {
            starts: &self.starts[..len],
            ends: &ends[..len],
            floor: self.floor,
            unfinished: (len < started).then(|| (self.starts[len], self.arrived)),
        })
    }

    /// Like [`peek`](Self::peek), without the excluded rows: one [`Spans`] for each range of the
    /// frames. Each range moves as the bounds do.
    pub fn peek_ranges(&mut self) -> Result<Vec<Spans<'_>>> {
        let len = self.peek()?.len();
        let (starts, ends) = (&self.starts[..len], &self.ends[..len]);
        let floor = self.floor;
        let spans = |starts, ends| Spans {
            starts,
            ends,
            floor,
            unfinished: None,
        };
        if self.exclusion == Exclusion::NoOthers {
            return Ok(vec![spans(starts, ends)]);
        }
        self.cuts.iter_mut().for_each(Vec::clear);
        for (index, row) in (self.next_row..).take(len).enumerate() {
            let (first, after) = match &self.peers {
                Some(peers) => (peers.starts[index], peers.ends[index]),
                None => (row, row + 1),
            };
            for (cut, position) in self.cuts.iter_mut().zip([first, row, row + 1, after]) {
                cut.push(position.clamp(starts[index], ends[index]));
            }
        }
        let [first, row, next, after] = &self.cuts;
        Ok(match self.exclusion {
            Exclusion::Ties => vec![spans(starts, first), spans(row, next), spans(after, ends)],
            _ => vec![spans(starts, first), spans(after, ends)],
        })
    }

    /// Like [`peek`](Self::peek), with frames whose end is past [`arrived`](Self::arrived), and
    /// is not final.
    pub fn peek_unfinished(&mut self) -> Result<Spans<'_>> {
        let len = self.resolve()?.min(self.ends.len());
        Ok(Spans {
            starts: &self.starts[..len],
            ends: &self.ends[..len],
            floor: self.floor,
            unfinished: None,
        })
    }

    /// Passes the first `count` of the frames last peeked.
    pub fn advance(&mut self, count: usize) {
        self.next_row += count as u64;
        self.starts.drain(..count);
        self.ends.drain(..count);
    }

    /// Finds both edges for the next step of wanted rows, and returns how many starts are final.
    fn resolve(&mut self) -> Result<usize> {
        loop {
            let started = self.resolve_step()?;
            if self.next_row >= self.wanted.start {
                return Ok(started);
            }
            let unwanted = (self.wanted.start - self.next_row) as usize;
            match unwanted.min(self.starts.len()).min(self.ends.len()) {
                0 => return Ok(0),
                count => self.advance(count),
            }
        }
    }

    fn resolve_step(&mut self) -> Result<usize> {
        let limit = self.arrived.min(self.wanted.end);
        let rows = self.next_row..limit.min(self.next_row + self.step_rows);
        if rows.is_empty() {
            return Ok(0);
        }
        self.partitions.locate(rows.clone())?;
        if let Some(peers) = &mut self.peers {
            peers.locate(rows.clone())?;
        }
        let step = Step {
            rows,
            partitions: &self.partitions,
            arrived: self.arrived,
        };
        self.start.resolve(&step, &mut self.starts)?;
        self.end.resolve(&step, &mut self.ends)?;

        let first_start = self
            .starts
            .first()
            .map_or(self.arrived, |&start| start.min(self.arrived));
        self.floor = self.start.floor().unwrap_or(first_start);
        let started = self.starts.partition_point(|&start| start <= self.arrived);
        if !self.holds_row {
            for (end, &start) in self.ends.iter_mut().zip(&self.starts[..started]) {
                *end = start.max(*end);
            }
        }
        Ok(started)
    }
}
