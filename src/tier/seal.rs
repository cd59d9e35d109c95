//! What protects a block on disk: a CRC-32C, or encryption with AES-256-GCM.
//!
//! The key is drawn when the runtime is built, and exists only in its memory. Each write takes the
//! next value of a counter as its nonce, so none is used twice. The nonce and the tag stay in the
//! block's record, so the file holds nothing but ciphertext, and an old copy cannot be replayed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    rand::{SecureRandom, SystemRandom},
};

use crate::error::{Error, Result};

/// What is needed to check a stored block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digest {
    /// The authentication tag, or the checksum.
    tag: [u8; 16],
    counter: [u8; 8],
}

impl Digest {
    /// The checksum of a block that is stored without encryption.
    pub(crate) fn checksum(bytes: &[u8]) -> Self {
        Self {
            tag: u128::from(crc_fast::crc32_iscsi(bytes)).to_le_bytes(),
            counter: [0; 8],
        }
    }
}

pub(crate) struct Seal {
    key: Option<LessSafeKey>,
    writes: AtomicU64,
}

impl Seal {
    pub(crate) fn new(encrypts: bool) -> Result<Self> {
        let draw_key = || {
            let mut secret = [0; 32];
            SystemRandom::new().fill(&mut secret)?;
            UnboundKey::new(&AES_256_GCM, &secret).map(LessSafeKey::new)
        };
        let key = encrypts.then(draw_key).transpose().map_err(|_| {
            Error::system("draw an encryption key", std::io::ErrorKind::Unsupported)
        })?;
        let writes = 0.into();
        Ok(Self { key, writes })
    }

    pub(crate) fn encrypts(&self) -> bool {
        self.key.is_some()
    }

    /// Turns bytes into their stored form, in place.
    pub(crate) fn seal(&self, bytes: &mut [u8]) -> Digest {
        match &self.key {
            Some(key) => encrypt(key, self.writes.fetch_add(1, Relaxed).to_le_bytes(), bytes),
            None => Digest::checksum(bytes),
        }
    }

    /// Undoes [`seal`](Self::seal). Returns whether the bytes were intact.
    pub(crate) fn open(&self, bytes: &mut [u8], digest: Digest) -> bool {
        let Some(key) = &self.key else {
            return Digest::checksum(bytes) == digest;
        };
        let (nonce, tag) = (nonce(digest.counter), digest.tag.into());
        key.open_in_place_separate_tag(nonce, Aad::empty(), tag, bytes, 0..)
            .is_ok()
    }

    /// Whether stored bytes are intact. If so, they are left in their stored form.
    pub(crate) fn verify(&self, bytes: &mut [u8], digest: Digest) -> bool {
        // The same nonce is safe here: the plaintext is proven the same, and so is the ciphertext.
        let restore = |key, bytes| encrypt(key, digest.counter, bytes) == digest;
        self.open(bytes, digest) && self.key.as_ref().is_none_or(|key| restore(key, bytes))
    }
}

fn encrypt(key: &LessSafeKey, counter: [u8; 8], bytes: &mut [u8]) -> Digest {
    let sealed = key.seal_in_place_separate_tag(nonce(counter), Aad::empty(), bytes);
    let mut tag = [0; 16];
    tag.copy_from_slice(sealed.expect("a block is shorter than 64 GiB").as_ref());
    Digest { tag, counter }
}

fn nonce(counter: [u8; 8]) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&counter);
    Nonce::assume_unique_for_key(nonce)
}
