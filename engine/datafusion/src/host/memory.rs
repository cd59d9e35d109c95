//! DataFusion's memory pool, on a pool of the runtime.
//!
//! 1. Any reservation may grow to a small floor, so every operator makes progress.
//! 2. Past that, one that can spill gets two thirds of what the others leave of the pool's share.
//!    Operators thus share memory without being counted, a late one always finds some, and
//!    together they leave the sorts and windows of their query the shares of those.
//! 3. One that cannot spill may have whatever is not promised to another pool.

use std::fmt;

use datafusion::common::{human_readable_size, resources_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;
use spillring::{Pool, Reservation};

pub(super) const FLOOR_BYTES: usize = 1 << 20;
/// The runtime hears only of changes that cross a multiple of this.
const STEP_BYTES: usize = 32 << 10;

#[derive(Debug)]
pub(super) struct BudgetPool {
    pool: Pool,
    limit_bytes: usize,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    used_bytes: usize,
    /// `used_bytes`, rounded up to a step.
    reservation: Reservation,
}

impl State {
    /// Waits for blocks to be evicted, but never for another operator.
    fn try_grow(&mut self, bytes: usize) -> spillring::Result<()> {
        let used_bytes = self.used_bytes.saturating_add(bytes);
        let rounded = used_bytes.checked_next_multiple_of(STEP_BYTES);
        self.reservation
            .resize_blocking(rounded.unwrap_or(used_bytes))?;
        self.used_bytes = used_bytes;
        Ok(())
    }

    fn force(&mut self, used_bytes: usize) {
        self.used_bytes = used_bytes;
        self.reservation
            .force_resize(used_bytes.next_multiple_of(STEP_BYTES));
    }
}

impl BudgetPool {
    pub fn new(pool: Pool, limit_bytes: usize) -> Self {
        let state = Mutex::new(State {
            used_bytes: 0,
            reservation: pool.empty_reservation(),
        });
        Self {
            pool,
            limit_bytes,
            state,
        }
    }
}

impl MemoryPool for BudgetPool {
    fn name(&self) -> &str {
        "spillring"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        let mut state = self.state.lock();
        if state.try_grow(bytes).is_err() {
            let used_bytes = state.used_bytes + bytes;
            state.force(used_bytes);
        }
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        let mut state = self.state.lock();
        let used_bytes = state.used_bytes - bytes;
        state.force(used_bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let wanted_bytes = reservation.size().saturating_add(bytes);
        if wanted_bytes <= FLOOR_BYTES {
            self.grow(reservation, bytes);
            return Ok(());
        }
        let refusal = |cause: &dyn fmt::Display| {
            let (name, size) = (
                reservation.consumer().name(),
                human_readable_size(wanted_bytes),
            );
            resources_datafusion_err!("{name} cannot grow to {size}: {cause}")
        };
        let mut state = self.state.lock();
        let others_bytes = state.used_bytes.saturating_sub(reservation.size());
        let fair_bytes = self.pool.share_bytes().saturating_sub(others_bytes) / 3 * 2;
        if reservation.consumer().can_spill() && bytes > 0 && wanted_bytes > fair_bytes {
            return Err(refusal(
                &"that is more than its share; raise the memory limit",
            ));
        }
        state.try_grow(bytes).map_err(|cause| refusal(&cause))
    }

    fn reserved(&self) -> usize {
        self.state.lock().used_bytes
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit_bytes)
    }
}

impl fmt::Display for BudgetPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (used, limit) = (
            human_readable_size(self.reserved()),
            human_readable_size(self.limit_bytes),
        );
        write!(f, "{}(used: {used}, limit: {limit})", self.name())
    }
}
