//! What an operator asks of the budget, and how the budget is divided among those who ask.

/// An operator's request for memory: what it cannot do without, expects, and could use at most.
///
/// ```
/// let share = spillring::Share::named("sort").at_least(1 << 20).expecting(64 << 20);
/// assert_eq!(share.minimum_bytes(), 1 << 20);
/// ```
#[derive(Clone, Debug)]
pub struct Share {
    name: String,
    minimum_bytes: usize,
    expected_bytes: usize,
    maximum_bytes: usize,
    is_on_credit: bool,
}

impl Share {
    /// A share with no minimum and no maximum, that expects 64 MiB. The name appears in errors.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            minimum_bytes: 0,
            expected_bytes: 64 << 20,
            maximum_bytes: usize::MAX,
            is_on_credit: false,
        }
    }

    /// Sets the memory that the operator can always pin or reserve once it is admitted.
    ///
    /// A pinned block counts as its length rounded up to 4 KiB.
    #[must_use]
    pub fn at_least(mut self, bytes: usize) -> Self {
        self.minimum_bytes = bytes;
        self
    }

    /// Sets the operator's weight when the memory beyond all minimums is divided.
    #[must_use]
    pub fn expecting(mut self, bytes: usize) -> Self {
        self.expected_bytes = bytes;
        self
    }

    /// Sets the largest share that is of use to the operator. The minimum wins over it.
    #[must_use]
    pub fn at_most(mut self, bytes: usize) -> Self {
        self.maximum_bytes = bytes;
        self
    }

    /// Lets the pool pin past its minimum even if all memory is promised, as a debt.
    ///
    /// It is for a cache, which outlives queries and so must have no minimum, and which pins a
    /// small block for an instant on behalf of a query that is already admitted.
    #[must_use]
    pub fn on_credit(mut self) -> Self {
        self.is_on_credit = true;
        self
    }

    /// The name given to [`named`](Self::named).
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size given to [`at_least`](Self::at_least).
    pub fn minimum_bytes(&self) -> usize {
        self.minimum_bytes
    }

    pub(crate) fn is_on_credit(&self) -> bool {
        self.is_on_credit
    }

    pub(super) fn total_minimum(shares: &[Self]) -> usize {
        let minimums = shares.iter().map(Self::minimum_bytes);
        minimums.fold(0, usize::saturating_add)
    }

    /// The distinct names of `shares`, for a message.
    pub(super) fn list_names(shares: &[Self]) -> String {
        let mut names: Vec<&str> = shares.iter().map(Self::name).collect();
        names.sort_unstable();
        names.dedup();
        names.join(", ")
    }

    /// The share's terms for a division, given the minimum that its pool has now.
    pub(super) fn request(&self, minimum_bytes: usize, priority: u32) -> ShareRequest {
        ShareRequest {
            minimum_bytes,
            maximum_bytes: self.maximum_bytes,
            weight: self.expected_bytes.max(1).saturating_mul(priority as usize),
        }
    }
}

/// One party to a division of memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct ShareRequest {
    minimum_bytes: usize,
    pub(super) maximum_bytes: usize,
    weight: usize,
}

impl ShareRequest {
    fn weight(&self) -> u128 {
        self.weight as u128
    }

    fn room_bytes(&self) -> usize {
        self.maximum_bytes.saturating_sub(self.minimum_bytes)
    }
}

/// Weighted max-min fairness: gives each its minimum, and the rest by weight, up to each maximum.
pub(super) fn divide(total_bytes: usize, shares: &[ShareRequest]) -> Vec<usize> {
    let mut sizes: Vec<usize> = shares.iter().map(|share| share.minimum_bytes).collect();
    let mut left = total_bytes.saturating_sub(sizes.iter().sum());
    let mut weight: u128 = shares.iter().map(ShareRequest::weight).sum();

    // Those that reach their maximum soonest go first, so what they leave passes to the others.
    let mut order: Vec<usize> = (0..shares.len()).collect();
    order.sort_by(|&a, &b| {
        let (a, b) = (shares[a], shares[b]);
        (a.room_bytes() as u128 * b.weight()).cmp(&(b.room_bytes() as u128 * a.weight()))
    });
    for index in order {
        let share = shares[index];
        let extra = ((left as u128 * share.weight() / weight) as usize).min(share.room_bytes());
        sizes[index] += extra;
        left -= extra;
        weight -= share.weight();
    }
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn divide(total_bytes: usize, shares: &[&Share]) -> Vec<usize> {
        let requests = shares
            .iter()
            .map(|share| share.request(share.minimum_bytes, 1));
        super::divide(total_bytes, &Vec::from_iter(requests))
    }

    #[test]
    fn what_a_capped_share_leaves_goes_to_the_others_by_weight() {
        let small = Share::named("a").at_least(10).expecting(100);
        let capped = Share::named("b").expecting(1000).at_most(50);
        let large = Share::named("c").at_least(40).expecting(300);
        assert_eq!(divide(500, &[&small, &capped, &large]), [110, 50, 340]);
    }

    #[test]
    fn extreme_sizes_do_not_overflow() {
        let greedy = Share::named("a").expecting(usize::MAX);
        let modest = Share::named("b").at_least(8).expecting(0).at_most(1);
        assert_eq!(divide(108, &[&greedy, &modest, &greedy]), [50, 8, 50]);
    }
}
