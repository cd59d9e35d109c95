//! A runtime on a folder of its own, and seeded randomness.

use spillring::{Compression, Pool, Runtime, Share, Tier};
use tempfile::TempDir;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

pub struct Rig {
    pub runtime: Runtime,
    pub folder: TempDir,
}

impl Rig {
    pub fn new(limit_bytes: usize) -> Self {
        Self::with_capacity(limit_bytes, 1 << 40)
    }

    pub fn with_capacity(limit_bytes: usize, capacity_bytes: usize) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let tier = Tier::new("ssd", folder.path())
            .with_compression(Compression::None)
            .with_capacity(capacity_bytes as u64);
        let builder = Runtime::builder().with_memory_limit(limit_bytes);
        let runtime = builder.with_tier(tier).build().unwrap();
        Self { runtime, folder }
    }

    pub fn pool(&self, minimum_bytes: usize) -> Pool {
        let share = Share::named("test").at_least(minimum_bytes);
        let [pool] = self.runtime.admit_blocking([share]).unwrap();
        pool
    }

    pub fn bytes_written(&self) -> usize {
        self.runtime.stats().tiers[0].bytes_written as usize
    }

    /// Moves every block to disk. It also shows that none is pinned.
    pub fn evict_all(&self) {
        self.runtime.reclaim_blocking(usize::MAX);
    }
}

/// Set `SPILLRING_SEED` to try another seed.
pub fn seeded() -> fastrand::Rng {
    let seed = std::env::var("SPILLRING_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("SPILLRING_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

pub fn random_bytes(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// Waits for something that the runtime does in the background.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..12_000 {
        if holds() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    panic!("it never happened that {what}");
}
