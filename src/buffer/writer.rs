//! The thread that takes blocks to disk: it compresses, checksums, grows the files and submits.
//!
//! It is the only one that writes to the files or changes their size, so a hole is never punched
//! under a write.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use spillring_io::{AlignedBuf, Class, Client};

use super::{Manager, guard::Outgoing, migrate::Demotion, spill::Spill, state::State};
use crate::tier::{Codec, Compressor, Placed, Stored, TierId, checksum};

/// How often free disk space is returned to the file system.
const TRIM_INTERVAL: Duration = Duration::from_millis(500);

impl State {
    pub(super) fn has_writer_work(&self) -> bool {
        self.has_spills() || self.has_demotions() || self.is_finished()
    }
}

/// A block in the form in which it will be stored.
struct Encoded {
    block: Outgoing,
    packed: Option<(Codec, AlignedBuf)>,
    tier: TierId,
    checksum: u32,
}

impl Encoded {
    fn packed_bytes(&self) -> usize {
        self.packed.as_ref().map_or(0, |(_, packed)| packed.len())
    }
}

impl AsRef<[u8]> for Encoded {
    fn as_ref(&self) -> &[u8] {
        self.packed
            .as_ref()
            .map_or(self.block.as_ref(), |(_, packed)| packed)
    }
}

pub(crate) struct Writer {
    manager: Arc<Manager>,
    compressor: Compressor,
    /// Demotions are nobody's work, so no query is charged for them.
    migrator: Client,
}

impl Writer {
    pub(crate) fn new(manager: Arc<Manager>) -> Self {
        Self {
            manager,
            compressor: Compressor::default(),
            migrator: Client::new(),
        }
    }

    pub(crate) fn run(mut self) {
        let mut trimmed = Instant::now();
        while self.manager.wait_for_work(TRIM_INTERVAL) {
            self.step();
            if trimmed.elapsed() >= TRIM_INTERVAL {
                self.trim();
                trimmed = Instant::now();
            }
        }
    }

    /// Does one batch of each kind of work, without waiting for anything.
    pub(super) fn step(&mut self) {
        let (spills, demotions, fetched, limit_bytes, packed_bytes) =
            self.manager.update(|state| {
                let spills = state.take_spills();
                let (demotions, fetched) = (state.take_demotions(), state.take_fetched());
                (
                    spills,
                    demotions,
                    fetched,
                    state.packed_limit_bytes(),
                    state.spills.packed_bytes,
                )
            });
        if !spills.is_empty() {
            self.spill(spills, limit_bytes, packed_bytes);
        }
        demotions
            .into_iter()
            .for_each(|demotion| self.fetch(demotion));
        fetched
            .into_iter()
            .for_each(|(demotion, buffer)| self.pass_down(demotion, buffer));
    }

    pub(super) fn trim(&self) {
        let surplus = self.manager.update(|state| state.tiers.take_surplus());
        surplus
            .into_iter()
            .for_each(|extent| self.manager.files.punch(extent));
    }

    fn spill(&mut self, spills: Vec<Spill>, limit_bytes: usize, mut packed_bytes: usize) {
        let mut spills = spills.into_iter();
        let mut batch = Vec::new();
        while packed_bytes <= limit_bytes
            && let Some(spill) = spills.next()
        {
            let encoded = self.encode(spill, limit_bytes);
            packed_bytes += encoded.packed_bytes();
            batch.push(encoded);
        }
        let placed: Vec<_> = self.manager.update(|state| {
            state.return_spills(spills);
            let place = |encoded: Encoded| {
                let placed = state.place(
                    encoded.block.header().id,
                    encoded.tier,
                    encoded.as_ref().len(),
                )?;
                state.spills.packed_bytes += encoded.packed_bytes();
                Some((encoded, placed))
            };
            batch.into_iter().filter_map(place).collect()
        });
        placed
            .iter()
            .for_each(|(_, placed)| self.manager.files.prepare(placed));
        placed
            .into_iter()
            .for_each(|(encoded, placed)| self.write(encoded, &placed));
    }

    fn encode(
        &mut self,
        Spill {
            block,
            tier,
            compression,
        }: Spill,
        limit_bytes: usize,
    ) -> Encoded {
        let backoff = &block.header().account.backoff;
        let bandwidth = || self.manager.files.write_bandwidth(tier);
        let packed =
            self.compressor
                .compress(block.as_ref(), limit_bytes, compression, backoff, bandwidth);
        let mut encoded = Encoded {
            block,
            packed,
            tier,
            checksum: 0,
        };
        encoded.checksum = checksum(encoded.as_ref());
        encoded
    }

    fn write(&self, encoded: Encoded, placed: &Placed) {
        let codec = encoded.packed.as_ref().map(|&(codec, _)| codec);
        let copy = Stored {
            extent: placed.extent,
            codec,
            checksum: encoded.checksum,
        };
        let header = Arc::clone(encoded.block.header());
        let client = header.account.client.clone();
        let span = tracing::debug_span!(parent: None, "spill_write", bytes = copy.extent.bytes());
        client.submit_with(
            self.manager.files.write(copy.extent, encoded),
            move |result, encoded| {
                drop((span, encoded));
                header
                    .account
                    .manager
                    .update(|state| state.finish_write(header.id, copy, result));
            },
        );
    }

    fn fetch(&self, demotion: Demotion) {
        let extent = demotion.from.extent;
        let request = self
            .manager
            .files
            .read(extent, AlignedBuf::zeroed(extent.bytes() as usize));
        let manager = Arc::clone(&self.manager);
        self.migrator.submit_with(
            request.with_class(Class::Migration),
            move |result, buffer| {
                manager.update(|state| state.finish_fetch(demotion, buffer, result.is_ok()));
            },
        );
    }

    fn pass_down(&self, demotion: Demotion, buffer: AlignedBuf) {
        let is_intact = checksum(&buffer) == demotion.from.checksum;
        let Some(placed) = self
            .manager
            .update(|state| state.place_demotion(&demotion, is_intact))
        else {
            return;
        };
        self.manager.files.prepare(&placed);
        let span = tracing::debug_span!(parent: None, "demotion", bytes = buffer.len());
        let request = self
            .manager
            .files
            .write(placed.extent, buffer)
            .with_class(Class::Migration);
        let manager = Arc::clone(&self.manager);
        self.migrator.submit_with(request, move |result, buffer| {
            drop((span, buffer));
            manager.update(|state| state.finish_demotion(&demotion, placed.extent, result));
        });
    }
}
