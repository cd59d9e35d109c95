//! Turns a victim into the bytes that are stored: compressed if that pays, then sealed.
//!
//! A victim stays readable while it is written, so its own frame is never changed. A block that is
//! neither compressed nor encrypted is written straight from it.

use std::{ops::Range, sync::Arc};

use super::staging::Permit;
use crate::{
    arena::CentralCache,
    buffer::{Shard, Victim},
    error::Result,
    tier::{Codec, Compressor, Digest, TierId, ZSTD_CONTEXT_BYTES, workspace_bytes},
};

/// A victim in its stored form.
pub(super) struct Encoded {
    pub(super) tier: TierId,
    pub(super) codec: Option<Codec>,
    pub(super) digest: Digest,
    pub(super) len: usize,
    /// Where the bytes are in the permit's buffer, unless they are the victim's own.
    pub(super) staged: Option<Range<usize>>,
}

/// One worker's codec state, which it counts against the limit.
pub(super) struct Encoder {
    compressor: Compressor,
    central: Arc<CentralCache>,
}

impl Encoder {
    pub(super) fn new(central: &Arc<CentralCache>) -> Self {
        Self {
            compressor: Compressor::default(),
            central: Arc::clone(central),
        }
    }

    /// Encodes a victim for `tier`, using the permit's buffer from `start` on if it needs one.
    pub(super) fn encode(
        &mut self,
        shard: &Shard,
        victim: &Victim,
        tier: TierId,
        permit: &mut Permit,
        start: usize,
    ) -> Result<Encoded> {
        let (storage, block) = (&shard.manager.storage, victim.bytes.as_ref());
        permit.grow_to_pack(block.len());
        let setting = storage.compression(tier);
        let has_workspace = start + workspace_bytes(block.len()) <= permit.bytes();
        let codec = has_workspace.then(|| setting.codec_for(block.len(), &shard.backoff));
        let mut packed = None;
        if let Some(codec) = codec.flatten() {
            let pool = shard.account.share.name();
            let _span = tracing::debug_span!("compress", pool, bytes = block.len()).entered();
            let (output, had_context) = (
                &mut permit.buffer()?[start..],
                self.compressor.has_context(),
            );
            let bandwidth = || storage.files.write_bandwidth(tier);
            let len =
                self.compressor
                    .compress(codec, block, output, setting, &shard.backoff, bandwidth);
            packed = len.map(|len| (codec, len));
            if !had_context && self.compressor.has_context() {
                self.central.add_overhead(ZSTD_CONTEXT_BYTES);
            }
        }
        let len = packed.map_or(block.len(), |(_, len)| len);
        let staged = (packed.is_some() || storage.seal.encrypts()).then_some(start..start + len);
        let digest = match staged.clone() {
            Some(range) => {
                let bytes = &mut permit.buffer()?[range];
                if packed.is_none() {
                    bytes.copy_from_slice(block);
                }
                storage.seal.seal(bytes)
            }
            None => Digest::checksum(block),
        };
        let codec = packed.map(|(codec, _)| codec);
        Ok(Encoded {
            tier,
            codec,
            digest,
            len,
            staged,
        })
    }

    /// Frees the codec's context, if it has one.
    pub(super) fn reset(&mut self) {
        if std::mem::take(&mut self.compressor).has_context() {
            self.central.remove_overhead(ZSTD_CONTEXT_BYTES);
        }
    }
}

impl Drop for Encoder {
    fn drop(&mut self) {
        self.reset();
    }
}
