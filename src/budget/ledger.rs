//! The lock around the [`Books`], and the queue of queries that wait for admission.
//!
//! The lock is taken when a pool opens, closes, claims or borrows. A pin or reservation that the
//! pool's allowance already covers does not take it. No waker runs while it is held.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use futures::channel::oneshot;

use super::{
    account::Account,
    books::{Books, ClaimKind, Holding},
    limit::Budget,
    share::Share,
    tenant::Tenant,
};
use crate::{
    arena::malloc,
    error::{Error, Result},
    sync::{AgingQueue, LockTimer, Notify, QueueKey, TimedMutex},
};

type Reply = oneshot::Sender<Result<Vec<Lease>>>;

/// A query that waits for admission.
struct QueuedQuery {
    tenant: Arc<Tenant>,
    shares: Vec<Share>,
    reply: Reply,
}

struct State {
    books: Books,
    queue: AgingQueue<QueuedQuery>,
    is_shut_down: bool,
}

impl State {
    /// What the first query in line needs, if it does not have to wait for another to end.
    fn imminent_bytes(&self) -> usize {
        let first = self.queue.front();
        let needed = first.map(|(_, first)| Share::total_minimum(&first.shares));
        needed
            .filter(|&bytes| self.books.fits_beside_minimums(bytes))
            .unwrap_or(0)
    }

    fn check_admissible(&self, tenant: &Tenant, shares: &[Share]) -> Result<()> {
        if self.is_shut_down {
            return Err(Error::ShutDown);
        }
        self.books.check_feasible(tenant, shares)
    }
}

pub(crate) struct Ledger {
    state: TimedMutex<State>,
    /// Fires when a share changes, a pool is cancelled, or an admission waits for claims to end.
    pub(crate) share_changes: Notify,
    /// Called under the lock with each new limit in force.
    on_limit: Box<dyn Fn(Budget) + Send + Sync>,
    limit_bytes: AtomicUsize,
    target_bytes: AtomicUsize,
    /// Whether an admission or a debt is waiting for borrowed allowances to become unspent.
    wants_refunds: AtomicBool,
}

/// An open pool's place in the ledger. Dropping it closes the pool.
pub(crate) struct Lease {
    ledger: Arc<Ledger>,
    pub(crate) account: Arc<Account>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.ledger.update(|state| state.books.close(&self.account));
    }
}

/// Takes a query out of the queue if its future is dropped.
struct QueueGuard<'a>(&'a Arc<Ledger>, Option<QueueKey>);

impl Drop for QueueGuard<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.1 {
            self.0.update(|state| state.queue.remove(key));
        }
    }
}

impl Ledger {
    pub(crate) fn new(
        budget: Budget,
        timer: &LockTimer,
        on_limit: impl Fn(Budget) + Send + Sync + 'static,
    ) -> Self {
        let state = State {
            books: Books::new(budget),
            queue: AgingQueue::default(),
            is_shut_down: false,
        };
        Self {
            state: TimedMutex::new(state, timer),
            share_changes: Notify::default(),
            on_limit: Box::new(on_limit),
            limit_bytes: budget.limit_bytes().into(),
            target_bytes: budget.limit_bytes().into(),
            wants_refunds: false.into(),
        }
    }

    /// The limit in force.
    pub(crate) fn budget(&self) -> Budget {
        Budget::of_valid(self.limit_bytes.load(SeqCst))
    }

    /// The limit that new queries are admitted under.
    pub(crate) fn target(&self) -> Budget {
        Budget::of_valid(self.target_bytes.load(SeqCst))
    }

    /// The sum of all allowances, which bounds all that is pinned and reserved.
    pub(crate) fn allowed_bytes(&self) -> usize {
        self.state.lock().books.allowed_bytes()
    }

    /// The numbers of open pools and of queued queries.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.books.pools(), state.queue.len())
    }

    /// Whether an admission waits only for claims and borrowed allowances.
    pub(crate) fn is_admission_imminent(&self) -> bool {
        self.state.lock().imminent_bytes() > 0
    }

    /// Sets the target. With `at_once`, it fails unless that can be the limit in force now.
    pub(crate) fn set_target(self: &Arc<Self>, target: Budget, at_once: bool) -> Result<()> {
        self.update(|state| {
            let firm_bytes = state.books.firm_bytes();
            if at_once && firm_bytes > target.admissible_bytes() {
                return Err(target.too_small("the queries that are running".into(), firm_bytes));
            }
            state.books.set_target(target);
            self.target_bytes.store(target.limit_bytes(), SeqCst);
            Ok(())
        })?;
        self.refuse_hopeless();
        Ok(())
    }

    /// Refuses the queries that wait, and all later ones.
    pub(crate) fn shut_down(self: &Arc<Self>) {
        self.state.lock().is_shut_down = true;
        self.refuse_hopeless();
    }

    fn refuse_hopeless(self: &Arc<Self>) {
        let refused: Vec<_> = self.update(|state| {
            let refusal = |(key, query): (_, &QueuedQuery)| {
                Some((
                    key,
                    state.check_admissible(&query.tenant, &query.shares).err()?,
                ))
            };
            let refusals: Vec<_> = state.queue.iter().filter_map(refusal).collect();
            let remove = |(key, error)| Some((state.queue.remove(key)?, error));
            refusals.into_iter().filter_map(remove).collect()
        });
        for (query, error) in refused {
            let _ = query.reply.send(Err(error));
        }
    }

    /// Opens a pool for each share, once their minimums fit and it is the query's turn.
    pub(crate) async fn admit(
        self: &Arc<Self>,
        tenant: &Arc<Tenant>,
        shares: Vec<Share>,
    ) -> Result<Vec<Lease>> {
        let (reply, answer) = oneshot::channel();
        let key = self.update(|state| {
            state.check_admissible(tenant, &shares)?;
            let takes_nothing = Share::total_minimum(&shares) == 0;
            let query = QueuedQuery {
                tenant: Arc::clone(tenant),
                shares,
                reply,
            };
            Ok(match takes_nothing {
                true => state.queue.push_front(query),
                false => state.queue.push(tenant.priority(), query),
            })
        })?;
        let mut guard = QueueGuard(self, Some(key));
        let leases = answer.await.unwrap_or(Err(Error::ShutDown));
        guard.1 = None;
        leases
    }

    /// Opens a pool for each share if their minimums fit now, ahead of any queries that wait.
    pub(crate) fn try_admit(
        self: &Arc<Self>,
        tenant: &Arc<Tenant>,
        shares: &[Share],
    ) -> Option<Vec<Lease>> {
        let accounts = self.update(|state| {
            state.check_admissible(tenant, shares).ok()?;
            state.books.open(tenant, shares)
        })?;
        Some(self.lease(accounts))
    }

    fn lease(self: &Arc<Self>, accounts: Vec<Arc<Account>>) -> Vec<Lease> {
        let lease = |account| Lease {
            ledger: Arc::clone(self),
            account,
        };
        accounts.into_iter().map(lease).collect()
    }

    /// Pays for `bytes` more of pins or reservations. It runs no waker, so a lock may be held.
    #[inline]
    pub(crate) fn spend(&self, account: &Account, bytes: usize, holding: Holding) -> Result<()> {
        if account.try_spend(bytes) {
            return Ok(());
        }
        let mut state = self.state.lock();
        state.books.spend(account, bytes, holding)?;
        if state.books.is_overdrawn() {
            self.wants_refunds.store(true, SeqCst);
        }
        Ok(())
    }

    /// Pays for `bytes` more, whoever loses by it.
    pub(crate) fn overspend(self: &Arc<Self>, account: &Account, bytes: usize) {
        if !account.try_spend(bytes) {
            self.update(|state| state.books.overspend(account, bytes));
        }
    }

    /// Undoes a charge. It takes the lock only if somebody waits for what the pool has borrowed.
    #[inline]
    pub(crate) fn refund(self: &Arc<Self>, account: &Account, bytes: usize) {
        account.deposit(bytes);
        if account.is_borrowing.load(SeqCst) && self.wants_refunds.load(SeqCst) {
            self.collect_refunds();
        }
    }

    #[cold]
    fn collect_refunds(self: &Arc<Self>) {
        self.update(|_| ());
    }

    /// Whether all that the pool has paid for lies within its minimum and claims.
    pub(crate) fn is_within_guarantee(&self, account: &Account) -> bool {
        !account.is_borrowing.load(SeqCst) || self.state.lock().books.is_within_guarantee(account)
    }

    /// Raises the guarantee by as much of `bytes` as it can, if that is `least_bytes` or more.
    /// Returns the raise, or else the one that was too small.
    pub(crate) fn claim(
        &self,
        account: &Account,
        least_bytes: usize,
        bytes: usize,
        kind: ClaimKind,
    ) -> Result<usize, usize> {
        if bytes == 0 {
            return Ok(0);
        }
        let mut state = self.state.lock();
        let spared_bytes = state.imminent_bytes();
        let raise = state.books.claimable_bytes(account, bytes, spared_bytes);
        if raise < least_bytes {
            return Err(raise);
        }
        state.books.claim(account, raise, kind);
        Ok(raise)
    }

    /// Raises the guarantee by `bytes` with a soft claim, whoever loses by it.
    pub(crate) fn overclaim(self: &Arc<Self>, account: &Account, bytes: usize) {
        self.update(|state| state.books.claim(account, bytes, ClaimKind::Soft));
    }

    pub(crate) fn unclaim(self: &Arc<Self>, account: &Account, bytes: usize, kind: ClaimKind) {
        if bytes > 0 {
            self.update(|state| state.books.unclaim(account, bytes, kind));
        }
    }

    pub(crate) fn release_minimum(self: &Arc<Self>, account: &Account) {
        self.update(|state| state.books.release_minimum(account));
    }

    /// Changes the state, then admits the queries that fit and moves the limit towards its target.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let answer = change(state);

        // Set the flag before sweeping, or a refund could slip by between the two unnoticed.
        self.want_refunds(state.queue.len() > 0 || state.books.is_overdrawn());
        if state.books.is_overdrawn() {
            state.books.sweep();
        }
        let mut admitted = Vec::new();
        while let Some((key, first)) = state.queue.front()
            && let Some(accounts) = state.books.open(&first.tenant, &first.shares)
        {
            admitted.extend(state.queue.remove(key).map(|query| (query, accounts)));
        }
        let is_imminent = state.imminent_bytes() > 0;
        self.want_refunds(is_imminent || state.books.is_overdrawn());

        let needed_bytes = Budget::limit_for(state.books.firm_bytes());
        let old_limit_bytes = self.limit_bytes.load(SeqCst);
        let target_bytes = state.books.target().limit_bytes();
        let limit_bytes = target_bytes.max(needed_bytes.min(old_limit_bytes));
        if limit_bytes != old_limit_bytes {
            self.limit_bytes.store(limit_bytes, SeqCst);
            (self.on_limit)(self.budget());
        }
        let has_news = std::mem::take(&mut state.books.has_new_shares) || is_imminent;
        let queries = state.books.queries() + state.queue.len();
        drop(guard);

        malloc::adapt_to(queries);
        if limit_bytes != old_limit_bytes {
            tracing::info!(
                old_limit_bytes,
                limit_bytes,
                target_bytes,
                "the memory limit changed"
            );
        }
        for (query, accounts) in admitted {
            // If the caller is gone, the leases come back and close their pools.
            let _ = query.reply.send(Ok(self.lease(accounts)));
        }
        if has_news {
            self.share_changes.notify_all();
        }
        answer
    }

    /// Writes the flag only when it changes, since every borrower's unpin reads its cache line.
    fn want_refunds(&self, wanted: bool) {
        if self.wants_refunds.load(SeqCst) != wanted {
            self.wants_refunds.store(wanted, SeqCst);
        }
    }
}
