//! The promises made to queries: the limit, admission, minimums, claims, shares and caps.
//!
//! This layer deals only in numbers. It decides what a pool may pin or reserve, and the layers above
//! it find the memory.

mod account;
mod books;
mod ledger;
mod limit;
mod query;
mod share;
mod tenant;

pub(crate) use account::Account;
pub(crate) use books::{ClaimKind, Holding};
pub(crate) use ledger::{Lease, Ledger};
pub(crate) use limit::Budget;
pub(crate) use query::{CapCharge, Query};
pub use share::Share;
pub use tenant::Tenant;
