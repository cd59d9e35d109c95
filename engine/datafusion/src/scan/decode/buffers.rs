//! The page buffers of one reader. They are reused, which spares the zeroing and the page faults
//! of fresh memory, and they are counted in the session's memory pool.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;

/// More idle buffers than this are freed, the oldest first.
const MAX_IDLE_BYTES: usize = 3 << 20;

pub(in crate::scan) struct Buffers(Mutex<State>);

struct State {
    idle: VecDeque<Vec<u8>>,
    /// All buffers, idle or lent.
    allocated_bytes: usize,
    expected_bytes: usize,
    /// The greater of the two above.
    reservation: MemoryReservation,
    /// Whether the expected bytes cover two pages of each column.
    allows_pairs: bool,
    /// Shared by all columns, since its tables are larger than many a page.
    zstd: zstd::bulk::Decompressor<'static>,
}

impl Buffers {
    pub fn new(reservation: MemoryReservation) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            idle: VecDeque::new(),
            allocated_bytes: 0,
            expected_bytes: 0,
            reservation,
            allows_pairs: false,
            zstd: zstd::bulk::Decompressor::default(),
        })))
    }

    pub fn try_reserve(&self, bytes: usize) -> bool {
        self.0.lock().reservation.try_resize(bytes).is_ok()
    }

    /// Keeps at least this much reserved, which also covers what decoders hold beside pages.
    pub fn expect(&self, bytes: usize) {
        let mut state = self.0.lock();
        state.expected_bytes = bytes;
        state.trim_idle(MAX_IDLE_BYTES);
    }

    /// Lets the columns that are opened from now on decompress two pages at once, which is faster.
    pub fn allow_pairs(&self, allowed: bool) {
        self.0.lock().allows_pairs = allowed;
    }

    pub(super) fn allows_pairs(&self) -> bool {
        self.0.lock().allows_pairs
    }

    pub fn free_idle(&self) {
        self.0.lock().trim_idle(0);
    }

    pub(super) fn decompress_zstd(&self, input: &[u8], output: &mut [u8]) -> io::Result<usize> {
        self.0.lock().zstd.decompress_to_buffer(input, output)
    }

    /// Lends `len` bytes of any content. They come back when the buffer is dropped.
    pub(super) fn lend(self: &Arc<Self>, len: usize) -> PageBuffer {
        PageBuffer {
            buffer: self.0.lock().take(len),
            len,
            owner: Arc::clone(self),
        }
    }
}

impl State {
    fn take(&mut self, len: usize) -> Vec<u8> {
        let fitting = self.idle.iter().enumerate();
        let fitting = fitting.filter(|(_, buffer)| (len..=2 * len).contains(&buffer.len()));
        let best = fitting
            .min_by_key(|(_, buffer)| buffer.len())
            .map(|(at, _)| at);
        best.and_then(|at| self.idle.remove(at)).unwrap_or_else(|| {
            // The next page of the column is rarely much longer.
            let padded = len + len / 32;
            self.allocated_bytes += padded;
            self.trim_idle(MAX_IDLE_BYTES);
            vec![0; padded]
        })
    }

    fn trim_idle(&mut self, max_idle_bytes: usize) {
        let mut idle_bytes: usize = self.idle.iter().map(Vec::len).sum();
        while idle_bytes > max_idle_bytes
            && let Some(oldest) = self.idle.pop_front()
        {
            idle_bytes -= oldest.len();
            self.allocated_bytes -= oldest.len();
        }
        self.reservation
            .resize(self.allocated_bytes.max(self.expected_bytes));
    }
}

pub(super) struct PageBuffer {
    buffer: Vec<u8>,
    len: usize,
    owner: Arc<Buffers>,
}

impl AsRef<[u8]> for PageBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

impl AsMut<[u8]> for PageBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.len]
    }
}

impl Drop for PageBuffer {
    fn drop(&mut self) {
        let mut state = self.owner.0.lock();
        state.idle.push_back(std::mem::take(&mut self.buffer));
        state.trim_idle(MAX_IDLE_BYTES);
    }
}
