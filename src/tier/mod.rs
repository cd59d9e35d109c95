//! Where a block lives on disk, and in what form.

mod codec;
mod compress;
mod files;
mod placement;
mod settings;
mod space;

pub(crate) use codec::{Codec, checksum};
pub(crate) use compress::{Backoff, Compressor};
pub(crate) use files::{Files, temporary_folder};
pub(crate) use placement::{Extent, MAX_FOLDERS, Placed, Stored, TierId, Tiers};
pub use settings::{Compression, Tier};
