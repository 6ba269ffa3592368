//! What a granted call keeps, and giving it back: on a release or a correction.

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::budget::{self, Budget, OverridesGuard};
use super::explain::Tightest;
use super::plan::MAX_LEVELS;
use super::remote::Correction;
use super::{Chain, ChainRef, Node, learning, shared};
use crate::limit::{Cost, CostRef};
use crate::meter::Rule;
use crate::sys::clock::Now;
use crate::sys::fork;
use crate::table::{SlotField, SlotId, Width};

const INLINE_RECEIPTS: usize = 16;

/// More than fit inline go to the heap.
pub(super) type Receipts = SmallVec<[u64; INLINE_RECEIPTS]>;

/// What a call took from the budget at one level.
#[derive(Clone, Copy)]
pub(super) struct LevelCharge {
    pub(super) slot: SlotId,
    pub(super) width: Width,
    epoch: u32,
    receipts: u8,
}

impl LevelCharge {
    /// For a lease that is held in `budget`.
    #[inline(always)]
    pub(super) fn new(budget: &Budget, width: Width) -> Self {
        Self {
            slot: budget.slot.id(),
            width,
            epoch: budget.seen_epoch,
            receipts: budget.rules().meters,
        }
    }

    /// The budget in `found`'s slot with the overrides in `guard`, as the call saw it.
    fn budget<'a>(self, found: Budget<'a>, guard: &'a OverridesGuard) -> Budget<'a> {
        let mut budget = found.with(guard);
        budget.seen_epoch = self.epoch;
        budget
    }

    /// The budget in its slot, which in shared memory may be another key's by now.
    fn find(self, node: &Node, hash: u64) -> Budget<'_> {
        Budget::new(node, hash, node.table.slot(self.slot))
    }
}

/// What a call took along its chain.
pub(super) struct Charge {
    pub(super) cost: Cost,
    /// Whether it counts among the held leases.
    pub(super) is_held: bool,
    /// Whether a limit was waiting for its release.
    pub(super) awaited: bool,
    /// When it was granted; zero if no limit needed the time.
    pub(super) at: u64,
    pub(super) tightest: Tightest,
    pub(super) levels: ArrayVec<LevelCharge, MAX_LEVELS>,
    /// One for each rate limit, in order, and then those of [`shared`].
    receipts: Receipts,
    has_shared_receipts: bool,
    generation: u8,
}

impl Charge {
    #[inline(always)]
    pub(super) fn new(
        cost: CostRef,
        at: u64,
        awaited: bool,
        tightest: Tightest,
        levels: ArrayVec<LevelCharge, MAX_LEVELS>,
        receipts: Receipts,
    ) -> Self {
        Self {
            cost: cost.to_owned(),
            is_held: true,
            awaited,
            at,
            tightest,
            levels,
            receipts,
            has_shared_receipts: false,
            generation: fork::generation(),
        }
    }

    /// Whether this process took it. A child does not hold its parent's leases.
    #[inline(always)]
    pub(super) fn is_own(&self) -> bool {
        self.generation == fork::generation()
    }

    pub(super) fn add_shared(&mut self, receipts: &[u64]) {
        self.receipts.extend_from_slice(receipts);
        self.has_shared_receipts = !receipts.is_empty();
    }

    fn shared_receipts(&mut self) -> &mut [u64] {
        let own = self.levels.iter().map(|it| usize::from(it.receipts)).sum();
        self.receipts.get_mut(own..).unwrap_or_default()
    }

    /// Each level's part, with as many of its receipts as there are.
    fn by_level(&mut self) -> impl Iterator<Item = (&mut LevelCharge, &mut [u64])> {
        let mut rest = &mut self.receipts[..];
        self.levels.iter_mut().map(move |level| {
            let own = rest.split_off_mut(..rest.len().min(level.receipts.into()));
            (level, own.unwrap_or_default())
        })
    }

    /// Ends the lease.
    #[inline(always)]
    pub(super) fn release(&mut self, chain: ChainRef) -> Option<Box<FollowUp>> {
        self.is_held = false;
        let Some(cost) = (self.cost.as_number()).filter(|_| !self.has_shared_receipts) else {
            return self.release_from(chain, 0, false);
        };
        self.release_level(chain, 0, cost)
    }

    /// The same from `level` up, while there is no more to a release than a count.
    #[inline(always)]
    fn release_level(&mut self, chain: ChainRef, level: usize, cost: u64) -> Option<Box<FollowUp>> {
        let ((node, hash), &charged) = (chain.level(level)?, self.levels.get(level)?);
        let (rules, flag) = (&node.table.rules, node.flags.word(hash));
        if rules.charges_at_release || charged.slot.is_overflow() || flag.load() != 0 {
            return self.release_from(chain, level, false);
        }
        end_lease(
            node,
            charged,
            cost.into(),
            rules.awaits_release,
            &mut chain.now(),
        );
        if flag.load() != 0 {
            return self.release_from(chain, level + 1, true);
        }
        (level + 1 < self.levels.len()).then(|| self.release_parent(chain, level + 1, cost))?
    }

    #[inline(never)]
    fn release_parent(
        &mut self,
        chain: ChainRef,
        level: usize,
        cost: u64,
    ) -> Option<Box<FollowUp>> {
        self.release_level(chain, level, cost)
    }

    /// The rest of a release, from the `first` level that may have more to it than a count.
    #[cold]
    #[inline(never)]
    fn release_from(
        &mut self,
        chain: ChainRef,
        first: usize,
        mut may_wake: bool,
    ) -> Option<Box<FollowUp>> {
        let mut is_auto = false;
        for level in first..self.levels.len() {
            may_wake |= self.release_in_full(chain, level, &mut is_auto);
        }
        if is_auto {
            let mut follow_up = FollowUp::new(chain, &self.levels);
            follow_up.released = Some((self.at, self.cost.clone()));
            return Some(follow_up);
        }
        may_wake.then(|| self.follow_up(chain))?
    }

    /// Moves the lease's permits at `level` into the windows that count from the release. Returns
    /// whether a limit may have been waiting for that, and sets `is_auto` if one is.
    fn release_in_full(&mut self, chain: ChainRef, level: usize, is_auto: &mut bool) -> bool {
        let cost = self.cost.clone();
        let (now, cost) = (&mut chain.now(), cost.as_ref());
        let Some(((node, hash), (&mut charged, receipts))) =
            chain.levels().zip(self.by_level()).nth(level)
        else {
            return false;
        };
        loop {
            let found = charged.find(node, hash);
            let guard = found.load_overrides();
            let budget = charged.budget(found, &guard);
            let rules = budget.rules();
            *is_auto |= rules.is_auto;
            if rules.charges_at_release {
                let is_good = budget.honours_receipts();
                for (rule, meter) in rules.with_meters().filter(|it| it.0.awaits_release) {
                    let receipt =
                        meter.charge(budget.state(rule), budget.time(now), rule.amount(cost));
                    if is_good {
                        receipts[rule.receipt] = receipt;
                    }
                }
                if !budget.has_same_overrides() {
                    continue;
                }
            }
            if rules.awaits_release && charged.slot.is_overflow() {
                // A key that got a slot while its lease was in overflow owes the windows there.
                add_debt(node, hash, now, |own, rule| {
                    (rule.awaits_release && !own.slot.id().is_overflow()).then(|| rule.amount(cost))
                });
            }
            end_lease(node, charged, cost, rules.awaits_release, now);
            if let Some(shared) = budget.shared() {
                shared.release_all(level, self.shared_receipts().as_chunks_mut().0);
            }
            return rules.awaits_release || !budget.has_same_overrides();
        }
    }

    /// Ends a held lease as if it had not been granted, as far as that is safe.
    pub(super) fn undo(&mut self, chain: ChainRef) -> Option<Box<FollowUp>> {
        self.is_held = false;
        let cost = self.cost.clone();
        let (now, cost) = (&mut chain.now(), cost.as_ref());
        for ((node, hash), (&mut charged, receipts)) in chain.levels().zip(self.by_level()) {
            let found = charged.find(node, hash);
            let guard = found.load_overrides();
            let budget = charged.budget(found, &guard);
            let is_good = budget.honours_receipts();
            for (rule, meter) in budget.rules().with_meters() {
                if is_good && !rule.awaits_release {
                    let (state, now) = (budget.state(rule), budget.time(now));
                    meter.undo(state, now, receipts[rule.receipt], rule.amount(cost));
                }
            }
            end_lease(node, charged, cost, false, now);
        }
        shared::undo(chain, self.shared_receipts());
        self.follow_up(chain)
    }

    /// Corrects the cost to `actual`, in the limits that count cost.
    pub(super) fn settle(&mut self, chain: ChainRef, actual: &Cost) {
        let before = std::mem::replace(&mut self.cost, actual.clone());
        let (cost, actual) = (before.as_ref(), actual.as_ref());
        let (now, is_held) = (&mut chain.now(), self.is_held);
        // While the lease is held, that count stands in for the windows that count from release.
        let excess = |rule: &Rule, more: CostRef, less: CostRef| {
            let excess = rule.amount(more).saturating_sub(rule.amount(less));
            (excess > 0 && !(is_held && rule.awaits_release)).then_some(excess)
        };
        for ((node, hash), (charged, receipts)) in chain.levels().zip(self.by_level()) {
            let found = charged.find(node, hash);
            if is_held {
                charged.width = found.correct_held(cost, charged.width, actual);
            }
            if !cost.is_at_least(actual) {
                add_debt(node, hash, now, |_, rule| excess(rule, actual, cost));
            }
            let guard = found.load_overrides();
            let budget = charged.budget(found, &guard);
            if !budget.honours_receipts() {
                continue;
            }
            for (rule, meter) in budget.rules().with_meters() {
                let Some(unused) = excess(rule, cost, actual) else {
                    continue;
                };
                let (state, now) = (budget.state(rule), budget.time(now));
                let was_full = meter.is_full(state.hot, now.get());
                meter.refund(state, now, receipts[rule.receipt], unused);
                if !was_full {
                    budget
                        .slot
                        .field(SlotField::RestoredAt)
                        .fetch_max(now.get());
                }
            }
        }
        shared::settle(chain, self.shared_receipts(), is_held, (cost, actual));
    }

    /// `follow_up` with `corrections` to send as well.
    pub(super) fn follow_up_with(
        &self,
        chain: ChainRef,
        follow_up: Option<Box<FollowUp>>,
        corrections: Vec<Correction>,
    ) -> Option<Box<FollowUp>> {
        if corrections.is_empty() {
            return follow_up;
        }
        let mut follow_up = follow_up.unwrap_or_else(|| FollowUp::new(chain, &self.levels));
        follow_up.corrections = corrections;
        Some(follow_up)
    }

    /// What is left to do after permits came back, if anything is.
    #[inline(never)]
    pub(super) fn follow_up(&self, chain: ChainRef) -> Option<Box<FollowUp>> {
        let levels = || chain.levels().zip(&self.levels);
        let has_queue =
            levels().any(|((node, hash), it)| node.has_queue(&node.keys_using(hash, it.slot)));
        has_queue.then(|| FollowUp::new(chain, &self.levels))
    }
}

/// Takes a released lease out of those held. The last one that was `awaited` notes the time.
#[inline(always)]
fn end_lease(node: &Node, charged: LevelCharge, cost: CostRef, awaited: bool, now: &mut Now) {
    let slot = node.table.slot(charged.slot);
    if budget::stop_holding(node, slot, cost, charged.width) && awaited {
        let now = now.with_offset(node.table.offset).get();
        slot.field(SlotField::RestoredAt).store_relaxed(now);
    }
}

/// Adds `debt` to each of the key's rate limits, whether or not it fits.
fn add_debt(node: &Node, hash: u64, now: &mut Now, debt: impl Fn(&Budget, &Rule) -> Option<u64>) {
    loop {
        let found = Budget::open(node, hash, now.clock());
        let guard = found.load_overrides();
        let budget = found.with(&guard);
        for (rule, meter) in budget.rules().with_meters() {
            if let Some(amount) = debt(&budget, rule) {
                meter.charge(budget.state(rule), budget.time(now), amount);
            }
        }
        if budget.is_current() {
            return;
        }
    }
}

/// The part of a release or a correction that can run foreign code: telling backends, and waking
/// waiters. A binding that keeps a lease under a lock runs it after unlocking.
#[must_use]
pub struct FollowUp {
    chain: Chain,
    slots: ArrayVec<SlotId, MAX_LEVELS>,
    corrections: Vec<Correction>,
    /// When a lease that an `auto` limit learns from was granted, and its cost.
    released: Option<(u64, Cost)>,
}

impl FollowUp {
    fn new(chain: ChainRef, levels: &[LevelCharge]) -> Box<Self> {
        Box::new(Self {
            chain: chain.to_owned(),
            slots: levels.iter().map(|level| level.slot).collect(),
            corrections: Vec::new(),
            released: None,
        })
    }

    /// Whether it has something to tell a backend.
    #[must_use]
    pub fn is_remote(&self) -> bool {
        !self.corrections.is_empty()
    }

    /// Does that part, without blocking.
    pub fn run(self: Box<Self>) {
        self.finish(false);
    }

    /// The same, but it returns only when any backends have answered.
    pub fn run_blocking(self: Box<Self>) {
        self.finish(true);
    }

    #[inline(never)]
    #[allow(
        clippy::boxed_local,
        reason = "callers have it boxed, and unboxing would copy it"
    )]
    fn finish(self: Box<Self>, may_block: bool) {
        let chain = self.chain.as_ref();
        self.corrections
            .into_iter()
            .for_each(|it| it.send(may_block));
        if let Some((at, cost)) = &self.released {
            learning::release(chain, *at, cost.as_ref());
        }
        for ((node, hash), &slot) in chain.levels().zip(&self.slots) {
            chain.plan.review(node, node.keys_using(hash, slot));
        }
    }
}
