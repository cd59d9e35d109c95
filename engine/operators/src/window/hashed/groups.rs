//! Brings the rows of each partition in a bucket together, by a counting sort on their keys' numbers.
//!
//! A bucket that is too large for that is split again, unless it has a single key and needs nothing.

use std::panic::resume_unwind;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use spillring::{Block, Claim};

use super::buckets::{Bucket, Splitter, THREAD_HEAP_BYTES};
use crate::Result;
use crate::flat::{Columns, Gather, PAGE_ROWS, Page, Positions, Table};
use crate::hash::{KeyHasher, KeyTable, PAGE_BYTES};
use crate::workers::spawn_failed;

/// Small buckets are joined up to this size, so that batches are not tiny.
const JOINED_BYTES: usize = 32 << 10;
const BATCH_BYTES: usize = 512 << 10;
/// What grouping takes for each row beside the row itself: a position, a number and a place in the table.
const ROW_BYTES: usize = 24;

/// The batches of one bucket.
type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Takes buckets from a stack that all threads share.
#[derive(Clone)]
struct Grouper {
    splitter: Splitter,
    buckets: Arc<Mutex<Vec<Bucket>>>,
    threads: usize,
}

impl Grouper {
    /// The most that one bucket may take while it is grouped.
    fn room_bytes(&self) -> usize {
        (self.splitter.pool.share_bytes() / 2 / (self.threads + 1)).max(THREAD_HEAP_BYTES)
    }

    fn next_bucket(&self) -> Option<Bucket> {
        let room_bytes = self.room_bytes();
        let mut buckets = self.buckets.lock();
        let mut bucket = buckets.pop()?;
        while let Some(small) =
            buckets.pop_if(|next| bucket.rows.bytes + next.rows.bytes <= JOINED_BYTES)
        {
            bucket.append(small);
        }
        buckets
            .last()
            .inspect(|next| next.rows.prefetch(room_bytes / 2));
        Some(bucket)
    }

    fn next(&self) -> Result<Option<Batches>> {
        while let Some(bucket) = self.next_bucket() {
            let room_bytes = self.room_bytes();
            if bucket.rows.rows == 0 {
                continue;
            } else if bucket.is_one_partition() && bucket.rows.bytes > JOINED_BYTES {
                return Ok(Some(self.in_page_order(bucket, room_bytes / 2)));
            }
            // The pages and the batches that are made of them exist at once.
            let needed_bytes = 2 * bucket.rows.bytes
                + ROW_BYTES * bucket.rows.rows
                + Block::UNIT_BYTES * bucket.rows.pages.len();
            let claim = self.splitter.pool.claim(if needed_bytes <= room_bytes {
                needed_bytes
            } else {
                0
            });
            if needed_bytes <= THREAD_HEAP_BYTES.max(claim.bytes())
                || bucket.rows.bytes <= JOINED_BYTES
            {
                return self.group(bucket, claim).map(Some);
            }
            drop(claim);
            let parts = self.splitter.split_again(bucket, room_bytes)?;
            self.buckets.lock().extend(parts);
        }
        Ok(None)
    }

    /// The rows as they lie, with small pages joined.
    fn in_page_order(&self, bucket: Bucket, read_ahead_bytes: usize) -> Batches {
        let (layout, mut pages) = (
            self.splitter.layout.clone(),
            bucket.rows.into_pages(read_ahead_bytes).peekable(),
        );
        let most_rows = layout.batch_rows().min(PAGE_ROWS);
        // How many rows of the next page were read.
        let mut done = 0;
        Box::new(std::iter::from_fn(move || {
            pages.peek()?;
            let mut read = || {
                let mut table = Table::new(layout.output().fields().len());
                while let Some(page) = pages
                    .peek()
                    .filter(|_| table.total_bytes() < PAGE_BYTES && table.row_count() < most_rows)
                {
                    let end = page.rows.min(done + most_rows - table.row_count());
                    table.append(&Page::new(&page.block.pin_blocking()?), done..end);
                    done = end % page.rows;
                    pages.next_if(|_| done == 0);
                }
                layout.restore(table)
            };
            Some(read())
        }))
    }

    fn group(&self, bucket: Bucket, claim: Claim) -> Result<Batches> {
        let _span = tracing::debug_span!("group window rows").entered();
        let (layout, rows) = (&self.splitter.layout, &bucket.rows);
        // The claim, or the thread's minimum, covers this.
        let memory = self
            .splitter
            .pool
            .reserve_blocking(rows.bytes + ROW_BYTES * rows.rows)?;
        let pins = rows.pages(rows.bytes).map(|page| page.block.pin_blocking());
        let pins = pins.collect::<Result<Vec<_>, _>>()?;
        let pages: Vec<_> = pins.iter().map(|pin| Page::new(pin)).collect();

        let (entries, gather) = (self.order(&pages), Gather::new(&pages));
        let positions = Positions {
            entries: &entries,
            row_bits: PAGE_ROWS.ilog2(),
            source_bits: u32::BITS,
        };
        let (mut batches, mut next) = (Vec::new(), 0);
        let most_rows = layout.batch_rows().min(PAGE_ROWS);
        while next < entries.len() {
            let rest = positions.slice(next..entries.len().min(next + most_rows));
            let part = gather.part_within(rest, BATCH_BYTES);
            next += part.len();
            batches.push(layout.restore(gather.to_table(part, layout.output().fields().len()))?);
        }
        Ok(Box::new(batches.into_iter().map(move |batch| {
            let _held = (&memory, &claim);
            Ok(batch)
        })))
    }

    /// The position of each row, by its key and then in the order of the pages.
    fn order(&self, pages: &[Page]) -> Vec<u64> {
        let (hasher, mut table) = (
            KeyHasher::random(),
            KeyTable::new(self.splitter.keys(&pages[0]).column_count()),
        );
        let (mut numbers, mut keys) = (Vec::new(), Vec::new());
        for page in pages {
            table.intern(&self.splitter.keys(page), &hasher, &mut numbers);
            keys.extend_from_slice(&numbers);
        }
        let mut starts = vec![0_u32; table.len() + 1];
        drop(table);
        keys.iter().for_each(|&key| starts[key as usize + 1] += 1);
        (1..starts.len()).for_each(|key| starts[key] += starts[key - 1]);

        let (mut entries, mut keys) = (vec![0; keys.len()], keys.into_iter());
        for (index, page) in pages.iter().enumerate() {
            for (row, key) in (0..page.row_count()).zip(&mut keys) {
                let start = &mut starts[key as usize];
                entries[*start as usize] = (index * PAGE_ROWS + row) as u64;
                *start += 1;
            }
        }
        entries
    }
}

/// All the rows, with those of each partition together.
pub(super) struct Groups {
    current: Batches,
    source: Source,
}

enum Source {
    Inline(Grouper),
    Threads(Helpers),
}

struct Helpers {
    /// `None` only while the threads are being stopped.
    receiver: Option<mpsc::Receiver<Result<Batches>>>,
    threads: Vec<JoinHandle<()>>,
    _claim: Claim,
}

impl Groups {
    pub fn new(splitter: Splitter, buckets: Vec<Bucket>, threads: usize) -> Result<Self> {
        // The caller's thread counts, since it reads the buckets that have a single key.
        let (threads, claim) = splitter.claim_threads(if threads > 1 { threads + 1 } else { 1 });
        let grouper = Grouper {
            splitter,
            buckets: Arc::new(Mutex::new(buckets)),
            threads: (threads - 1).max(1),
        };
        let source = match threads {
            1 => Source::Inline(grouper),
            _ => Source::Threads(Helpers::start(&grouper, claim)?),
        };
        Ok(Self {
            current: Box::new(std::iter::empty()),
            source,
        })
    }
}

impl Helpers {
    fn start(grouper: &Grouper, claim: Claim) -> Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(0);
        let mut helpers = Self {
            receiver: Some(receiver),
            threads: Vec::new(),
            _claim: claim,
        };
        for _ in 0..grouper.threads {
            let (grouper, sender) = (grouper.clone(), sender.clone());
            let work = move || {
                while grouper
                    .next()
                    .transpose()
                    .is_some_and(|batches| sender.send(batches).is_ok())
                {}
            };
            helpers.threads.push(
                std::thread::Builder::new()
                    .name("spillring-group".into())
                    .spawn(work)
                    .map_err(spawn_failed)?,
            );
        }
        Ok(helpers)
    }

    fn next(&mut self) -> Result<Option<Batches>> {
        let batches = self
            .receiver
            .as_ref()
            .and_then(|receiver| receiver.recv().ok());
        if batches.is_none() {
            self.threads
                .drain(..)
                .for_each(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        batches.transpose()
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        self.receiver = None;
        self.threads
            .drain(..)
            .for_each(|thread| drop(thread.join()));
    }
}

impl Iterator for Groups {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(batch) = self.current.next() {
                return Some(batch);
            }
            self.current = Box::new(std::iter::empty());
            let next = match &mut self.source {
                Source::Inline(grouper) => grouper.next(),
                Source::Threads(helpers) => helpers.next(),
            };
            match next.transpose()? {
                Ok(batches) => self.current = batches,
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
