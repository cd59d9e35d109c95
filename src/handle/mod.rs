//! What operators hold: pools, reservations, blocks and guards.
//!
//! A call first pays in the ledger for what it will pin or reserve, and then finds the memory: see
//! [`acquire`].

mod acquire;
mod block;
mod guard;
mod overdraft;
mod paging;
mod pin;
mod pool;
mod reservation;

pub(crate) use acquire::shrink_resident;
pub use block::{Block, WriteGuard};
pub use guard::ReadGuard;
pub(crate) use overdraft::with_overdraft;
pub(crate) use paging::PagedPool;
pub use pool::Pool;
pub use reservation::{Claim, Reservation};
