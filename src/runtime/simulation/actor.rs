//! The users of a simulated runtime. Each knows what its blocks must hold, and which errors are fair.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::pin,
    rc::Rc,
    sync::LazyLock,
    task::Poll,
};

use fastrand::Rng;
use futures::future::{Either, join_all, select};

use crate::{Block, Error, Need, Pool, Result, Runtime, Share, Tenant};

const LARGEST_BLOCK_BYTES: usize = 16 << 10;
/// An operator holds at most two blocks' worth at a time.
const OPERATOR_MINIMUM_BYTES: usize = 2 * LARGEST_BLOCK_BYTES;

pub(super) struct World {
    pub(super) runtime: Runtime,
    pub(super) is_faulty: bool,
    /// Whether the coldest tier can fill up.
    pub(super) is_cramped: bool,
    /// Forced on the runtime since the limit was last checked.
    pub(super) debt_bytes: Cell<usize>,
}

pub(super) fn limit_bytes(random: &mut Rng) -> usize {
    random.usize(256 << 10..400 << 10)
}

/// Different bytes for each tag. Those of every fourth tag compress well.
fn content(tag: u16, len: usize) -> &'static [u8] {
    static SOURCES: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
        let mut noise = vec![0; usize::from(u16::MAX) + LARGEST_BLOCK_BYTES];
        Rng::with_seed(0).fill(&mut noise);
        let runs = (0..noise.len()).map(|at| noise[at / 512]).collect();
        [noise, runs]
    });
    &SOURCES[usize::from(tag.is_multiple_of(4))][tag.into()..][..len]
}

/// Lets others move, `turns` times.
async fn pause(mut turns: usize) {
    poll_fn(|context| {
        let Some(left) = turns.checked_sub(1) else {
            return Poll::Ready(());
        };
        turns = left;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Awaits `future`, but now and then loses patience and drops it, perhaps just as it was served.
async fn impatiently<T>(random: &mut Rng, future: impl Future<Output = T>) -> Option<T> {
    if random.u8(..10) > 0 {
        return Some(future.await);
    }
    match select(pin!(pause(random.usize(1..6))), pin!(future)).await {
        Either::Left(_) => None,
        Either::Right((output, _)) => Some(output),
    }
}

/// Takes memory from the queries in every way that a host can.
pub(super) async fn host(world: Rc<World>, mut random: Rng) {
    let runtime = &world.runtime;
    let [pool] = runtime.admit([Share::named("host")]).await.unwrap();
    let mut reservation = pool.empty_reservation();
    for _ in 0..random.u8(..16) {
        // The limit is checked between steps, so it must not change twice in one.
        pause(random.usize(..40).max(1)).await;
        let bytes = random.usize(..200 << 10);
        match random.u8(..8) {
            0 => drop(runtime.set_limit(limit_bytes(&mut random))),
            1 => runtime.set_target_limit(limit_bytes(&mut random)).unwrap(),
            2 => drop(impatiently(&mut random, runtime.reclaim(bytes)).await),
            3 => {
                world.debt_bytes.set(bytes);
                reservation.force_resize(bytes);
            }
            _ => drop(impatiently(&mut random, reservation.resize(bytes)).await),
        }
    }
}

/// Runs a query or two, one after the other.
pub(super) async fn session(world: Rc<World>, mut random: Rng) {
    for _ in 0..random.u8(1..=2) {
        let operators = random.usize(1..=3);
        let ballast_bytes = random.usize(..128 << 10);
        let shares = [
            Share::named("operators").at_least(operators * OPERATOR_MINIMUM_BYTES),
            Share::named("ballast")
                .at_least(ballast_bytes)
                .expecting(random.usize(..64 << 20)),
        ];
        let mut tenant = Tenant::named("tenant").with_priority(random.u32(1..=4));
        if random.u8(..3) == 0 {
            let minimum_bytes = operators * OPERATOR_MINIMUM_BYTES + ballast_bytes;
            tenant = tenant.with_memory_cap(minimum_bytes + random.usize(..64 << 10));
        }
        if random.u8(..6) == 0 {
            tenant = tenant.with_spill_quota(random.u64(..256 << 10));
        }
        let runtime = world.runtime.for_tenant(tenant.clone());
        let Some(pools) = impatiently(&mut random, runtime.admit(shares)).await else {
            continue;
        };
        let [pool, ballast] = pools.unwrap();
        let query = Query {
            world: &world,
            tenant,
            pool,
            entries: RefCell::default(),
            greedy: Cell::new(0),
        };
        let _ballast = ballast
            .reserve(ballast_bytes)
            .await
            .map_err(|error| query.judge(&error, false));
        join_all((0..operators).map(|_| query.operate(random.fork()))).await;
    }
}

/// A block, and what the model says of it.
struct Entry {
    block: Block,
    tag: Cell<u16>,
    len: Cell<usize>,
    is_discardable: Cell<bool>,
}

impl Entry {
    fn check(&self, bytes: &[u8]) {
        assert!(
            bytes == content(self.tag.get(), self.len.get()),
            "a block has wrong bytes"
        );
    }
}

/// Operators that share one pool and its blocks.
struct Query<'a> {
    world: &'a World,
    tenant: Tenant,
    pool: Pool,
    entries: RefCell<Vec<Rc<Entry>>>,
    /// How many operators are holding more than their minimum.
    greedy: Cell<usize>,
}

impl Query<'_> {
    async fn operate(&self, mut random: Rng) {
        let mut cursor = 0;
        for _ in 0..random.u8(20..120) {
            pause(random.usize(..2)).await;
            let count = self.entries.borrow().len();
            let outcome = if count == 0 || random.usize(..24) >= count.min(20) {
                self.allocate(&mut random).await
            } else {
                cursor = if random.bool() {
                    cursor + 1
                } else {
                    random.usize(..count)
                } % count;
                let entry = Rc::clone(&self.entries.borrow()[cursor]);
                let outcome = self.act(&entry, cursor, &mut random).await;
                outcome.or_else(|error| match error {
                    Error::Discarded if entry.is_discardable.get() => Ok(()),
                    error => Err(error),
                })
            };
            if let Err(error) = outcome {
                self.judge(&error, self.greedy.get() > 0);
            }
        }
    }

    fn judge(&self, error: &Error, is_greedy: bool) {
        let World {
            is_faulty,
            is_cramped,
            ..
        } = *self.world;
        let is_fair = match error {
            Error::Io(_) | Error::Corrupt { .. } => is_faulty,
            Error::TierFull { .. } => is_faulty || is_cramped,
            Error::OutOfMemory { .. } | Error::CapExceeded { .. } => is_greedy,
            Error::QuotaExceeded { .. } => self.tenant.spill_quota_bytes().is_some(),
            Error::OverShare { .. } => true,
            Error::Cancelled => self.pool.is_cancelled(),
            Error::Pinned => self.pool.minimum_bytes() > OPERATOR_MINIMUM_BYTES,
            _ => false,
        };
        assert!(is_fair, "an error without a cause: {error}");
    }

    async fn allocate(&self, random: &mut Rng) -> Result<()> {
        let (tag, len) = (random.u16(..), random.usize(..=LARGEST_BLOCK_BYTES));
        let Some(guard) = impatiently(random, self.pool.allocate(len)).await else {
            return Ok(());
        };
        let mut guard = guard?;
        guard.copy_from_slice(content(tag, len));
        pause(random.usize(..2)).await;
        let entry = Entry {
            block: guard.unpin(),
            tag: tag.into(),
            len: len.into(),
            is_discardable: false.into(),
        };
        self.entries.borrow_mut().push(Rc::new(entry));
        Ok(())
    }

    async fn act(&self, entry: &Entry, index: usize, random: &mut Rng) -> Result<()> {
        let block = &entry.block;
        match random.u16(..400) {
            0 => self.pool.cancel(),
            1..10 => {
                entry.is_discardable.set(true);
                block.make_discardable(random.f64());
            }
            10..30 => drop(self.entries.borrow_mut().remove(index)),
            30..70 => self
                .entries
                .borrow()
                .iter()
                .skip(index)
                .take(4)
                .for_each(|entry| entry.block.prefetch()),
            70..110 => block.hint(
                random
                    .choice([Need::Soon, Need::Later, Need::Once])
                    .unwrap(),
            ),
            110..140 => block.evict(),
            140..180 => return self.rewrite(entry, random).await,
            180..195 => return self.reserve(random).await,
            205..210 => return self.hold_table(random).await,
            195..205 => self.overreach(random).await,
            _ => {
                let Some(guard) = impatiently(random, block.pin()).await.transpose()? else {
                    return Ok(());
                };
                entry.check(&guard);
                pause(random.usize(..4)).await;
                entry.check(&guard);
            }
        }
        Ok(())
    }

    async fn rewrite(&self, entry: &Entry, random: &mut Rng) -> Result<()> {
        let Some(guard) = impatiently(random, entry.block.pin_mut()).await else {
            return Ok(());
        };
        let mut guard = guard?;
        entry.check(&guard);
        guard.fill(0);
        pause(random.usize(..4)).await;
        let len = if random.u8(..4) == 0 {
            random.usize(..=guard.len())
        } else {
            guard.len()
        };
        guard.truncate(len);
        entry.tag.set(random.u16(..));
        entry.len.set(len);
        guard.copy_from_slice(content(entry.tag.get(), len));
        Ok(())
    }

    async fn reserve(&self, random: &mut Rng) -> Result<()> {
        let claim = self.pool.claim(random.usize(..64 << 10));
        let reserving = self.pool.reserve(OPERATOR_MINIMUM_BYTES + claim.bytes());
        let _reservation = impatiently(random, reserving).await.transpose()?;
        pause(random.usize(..8)).await;
        Ok(())
    }

    /// Holds memory above the minimum, which must leave all of that for a reservation beside it.
    async fn hold_table(&self, random: &mut Rng) -> Result<()> {
        let (mut table, bytes) = (
            self.pool.reservation_above_minimum(),
            random.usize(..96 << 10),
        );
        impatiently(random, table.resize(bytes)).await.transpose()?;
        self.reserve(random).await
    }

    /// Pins many blocks at once, which may fail, and meanwhile may make the pool's other pins fail.
    async fn overreach(&self, random: &mut Rng) {
        let is_kept = |entry: &&Rc<Entry>| !entry.is_discardable.get() && random.bool();
        let entries: Vec<_> = self
            .entries
            .borrow()
            .iter()
            .filter(is_kept)
            .cloned()
            .collect();
        let blocks: Vec<&Block> = entries.iter().map(|entry| &entry.block).collect();
        self.greedy.set(self.greedy.get() + 1);
        match impatiently(random, Block::pin_all(&blocks)).await {
            Some(Ok(guards)) => {
                pause(random.usize(..4)).await;
                entries
                    .iter()
                    .zip(guards)
                    .for_each(|(entry, guard)| entry.check(&guard));
            }
            Some(Err(error)) => self.judge(&error, true),
            None => {}
        }
        self.greedy.set(self.greedy.get() - 1);
    }
}
