//! The budget: how the limit is split, who is promised what, and the memory under the blocks.

mod arena;
mod budget;
mod ledger;
mod malloc;
mod overdraft;
mod paging;
mod pool;
mod reservation;
mod share;

pub(crate) use arena::{Arena, Frame};
pub(crate) use budget::Budget;
pub(crate) use ledger::{Account, Ledger, PoolId};
pub use malloc::tune_allocator;
pub(crate) use overdraft::Overdraft;
pub(crate) use paging::PagedPool;
pub use pool::Pool;
pub use reservation::{Claim, Reservation};
pub use share::Share;
