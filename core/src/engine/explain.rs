//! Reading budgets: how they stand, and why a call would not pass and for how long. Nothing here
//! spends, or asks a backend.

use std::time::Duration;

use super::budget::Budget;
use super::{ChainRef, Mode, Node};
use crate::limit::{CostRef, Unit};
use crate::meter::{NEVER, Rule};
use crate::refusal::{LimitStatus, Reason, Refusal};
use crate::sys::clock::Now;
use crate::sys::sync::Word;
use crate::table::SlotField;
use crate::{Limit, Limits};

/// Picks the limit with room for the fewest calls like this one; in a tie, the slowest to reset, and
/// then any.
#[derive(Default, Clone, Copy)]
pub(super) struct Tightest {
    status: LimitStatus,
    /// What a call counts as under that limit. Zero until one is offered.
    amount: u64,
}

impl Tightest {
    #[inline(always)]
    pub(super) fn offer(&mut self, status: LimitStatus, amount: u64) {
        let amount = amount.max(1);
        let is_tighter = self.amount == 0 || {
            let ours = u128::from(status.remaining) * u128::from(self.amount);
            let theirs = u128::from(self.status.remaining) * u128::from(amount);
            (ours, self.status.reset_after) < (theirs, status.reset_after)
        };
        if is_tighter {
            *self = Self { status, amount };
        }
    }

    /// Offers the one that `other` has picked.
    #[inline(always)]
    pub(super) fn merge(&mut self, other: Self) {
        self.offer(other.status, other.amount);
    }

    /// Offers every limit of the key's budget at `node`.
    pub(super) fn offer_all(&mut self, node: &Node, hash: u64, now: &mut Now, cost: CostRef) {
        *self = Budget::read(node, hash, |budget| {
            let mut tightest = *self;
            statuses(budget, now)
                .for_each(|(rule, status)| tightest.offer(status, rule.amount(cost)));
            tightest
        });
    }

    #[inline(always)]
    pub(super) fn status(&self) -> LimitStatus {
        self.status
    }
}

/// The nanoseconds from `now` to `time`, if it ever comes.
#[inline(always)]
pub(super) fn until(time: u64, now: u64) -> Option<u64> {
    (time != NEVER).then(|| time.saturating_sub(now))
}

/// How one limit stands among a budget's `hot` words while `held` counts against it.
#[inline(always)]
pub(super) fn status(rule: &Rule, hot: &[Word], now: u64, held: u64) -> LimitStatus {
    let (free, reset_after) = match &rule.meter {
        Some(meter) => {
            let hot = rule.hot(hot);
            (
                meter.available(hot, now),
                until(meter.full_at(hot), now).filter(|_| held == 0),
            )
        }
        None => (rule.capacity, None),
    };
    LimitStatus {
        limit: rule.capacity,
        remaining: free.saturating_sub(held),
        reset_after,
    }
}

pub(super) fn statuses<'a>(
    budget: &Budget<'a>,
    now: &mut Now,
) -> impl Iterator<Item = (&'a Rule, LimitStatus)> {
    let (rules, now) = (budget.rules().list.iter(), budget.time(now).get());
    rules.map(move |rule| {
        (
            &**rule,
            status(rule, budget.hot(), now, budget.held_against(rule)),
        )
    })
}

/// The refusal by a limit that has no room for `cost` while `held` counts against it.
#[inline(always)]
pub(super) fn refusal(rule: &Rule, hot: &[Word], now: u64, cost: CostRef, held: u64) -> Refusal {
    let amount = rule.amount(cost).saturating_add(held);
    let refusal = match &rule.meter {
        _ if rule.amount(cost) > rule.limit.max_cost() => Refusal::outright(Reason::TooLarge),
        None => Refusal::outright(Reason::Concurrency),
        // It takes a release, and then a whole period.
        Some(_) if rule.awaits_release && amount > rule.capacity => Refusal {
            wait: rule.limit.period,
            ..Refusal::outright(Reason::Rate)
        },
        Some(meter) => {
            let wait = until(meter.fits_at(rule.hot(hot), now, amount), now);
            Refusal {
                timed: wait.is_some(),
                ..Refusal::lasting(Reason::Rate, wait.unwrap_or(NEVER).max(1))
            }
        }
    };
    Refusal {
        status: status(rule, hot, now, held),
        ..refusal
    }
}

/// Adds to `found` each limit of `budget` that has no room for the call.
fn limits(budget: &Budget, now: &mut Now, cost: CostRef, found: &mut Option<Refusal>) {
    let (hot, now) = (budget.hot(), budget.time(now).get());
    for rule in &budget.rules().list {
        let held = budget.held_against(rule);
        if !rule.fits(hot, now, rule.amount(cost).saturating_add(held)) {
            refusal(rule, hot, now, cost, held).join(found);
        }
    }
}

/// Whatever stops a call on budgets that were found [ordinary](Budget::ordinary), if they
/// still are.
#[inline(never)]
pub(super) fn ordinary(budgets: &[Budget], now: &mut Now, cost: CostRef) -> Option<Refusal> {
    let mut found = None;
    for budget in budgets {
        let mut own = None;
        limits(budget, now, cost, &mut own);
        own.inspect(|it| it.join(&mut found));
    }
    found.filter(|_| budgets.iter().all(Budget::is_unchanged))
}

/// Whatever stops a call at one node, waiters aside.
pub(crate) fn obstacle_at(node: &Node, hash: u64, now: &mut Now, cost: CostRef) -> Option<Refusal> {
    let mut found = Budget::read(node, hash, |budget| {
        let mut found = None;
        if let left @ 1.. = budget.pause_left(now) {
            let banned_until = budget.slot.field(SlotField::BannedUntil).load();
            let imposed = banned_until.saturating_sub(now.get());
            Refusal {
                imposed,
                ..Refusal::lasting(Reason::Paused, left)
            }
            .join(&mut found);
        }
        if let Some(feedback) = budget.feedback() {
            feedback.explain(budget.time(now).get(), cost, &mut found);
        }
        if let Some(controller) = budget.controller() {
            let held = budget.held(&Unit::Calls);
            controller.explain(budget.time(now).get(), held, &mut found);
        }
        limits(budget, now, cost, &mut found);
        if node.remote.is_some() && budget.rules().can_never_fit(cost) {
            Refusal::outright(Reason::TooLarge).join(&mut found);
        }
        found
    });
    if node.table.lacks_a_sibling() {
        Refusal::outright(Reason::Store).join(&mut found);
    }
    if node.is_closed(hash) {
        Refusal::outright(Reason::Closed).join(&mut found);
    }
    found.map(|found| Refusal {
        futile: found.imposed > node.options.max_pause,
        ..found
    })
}

/// The same along a chain.
pub(crate) fn obstacle(chain: ChainRef, now: &mut Now, cost: CostRef) -> Option<Refusal> {
    let mut found = None;
    for (node, hash) in chain.levels() {
        obstacle_at(node, hash, now, cost).inspect(|it| it.join(&mut found));
    }
    found
}

/// How the limit in the process stands that a call of `cost` would find tightest.
pub(crate) fn tightest(chain: ChainRef, cost: CostRef) -> LimitStatus {
    let (now, mut tightest) = (&mut chain.now(), Tightest::default());
    (chain.levels()).for_each(|(node, hash)| tightest.offer_all(node, hash, now, cost));
    tightest.status()
}

/// Whether a call must ask the scheduler if it would pass a waiter.
fn has_waiters(chain: ChainRef, mode: Mode) -> bool {
    mode != Mode::Notified
        && chain
            .levels()
            .any(|(node, hash)| node.flags.has_queue(hash))
}

/// The refusal of a call that would pass a waiter. It shows the limit that the call would have
/// found tightest, with nothing remaining, since what is there is due to the waiters.
pub(crate) fn waiter_ahead(chain: ChainRef, mode: Mode) -> Option<Refusal> {
    let refusal = has_waiters(chain, mode).then(|| chain.plan.waiters.ahead_of(chain, mode))??;
    let status = LimitStatus {
        remaining: 0,
        ..tightest(chain, 1.into())
    };
    Some(Refusal { status, ..refusal })
}

/// The same for a decision. One that its limits refuse anyway is told so, and takes no lock.
pub(super) fn waiter_in_the_way(chain: ChainRef, cost: CostRef, mode: Mode) -> Option<Refusal> {
    let look = || obstacle(chain, &mut chain.now(), cost).or_else(|| waiter_ahead(chain, mode));
    has_waiters(chain, mode).then(look)?
}

/// What a limit's room in its unit is worth to the caller.
pub(super) type Measure<'a> = &'a dyn Fn(&Unit, u64) -> u64;

/// The permits of the limit that has fewest, waiters aside.
pub(crate) fn available(chain: ChainRef, now: &mut Now) -> u64 {
    least_room(chain, now, &|_, room| room)
}

/// The largest cost that is there for one call, waiters aside.
pub(super) fn largest_cost(chain: ChainRef, now: &mut Now) -> u64 {
    least_room(chain, now, &cost_within)
}

/// The largest cost that fits into `room` for cost, or else for calls.
pub(super) fn cost_within(unit: &Unit, room: u64) -> u64 {
    if *unit != Unit::Calls || room == 0 {
        room
    } else {
        u64::MAX
    }
}

/// The lowest `measure` of any limit's room. Zero if a part of the chain is paused or closed.
pub(super) fn least_room(chain: ChainRef, now: &mut Now, measure: Measure) -> u64 {
    let mut of_budget = |budget: &Budget| {
        if !budget.is_open(now) {
            return 0;
        }
        let [calls, cost] = budget
            .feedback()
            .map_or([u64::MAX; 2], |it| it.room(budget.time(now).get()));
        let calls = budget.controller().map_or(calls, |it| {
            calls.min(it.room(budget.time(now).get(), budget.held(&Unit::Calls)))
        });
        let rooms = statuses(budget, now).map(|(rule, it)| measure(&rule.limit.unit, it.remaining));
        rooms.fold(
            measure(&Unit::Calls, calls).min(measure(&Unit::Cost, cost)),
            u64::min,
        )
    };
    let rooms = chain
        .levels()
        .map(|(node, hash)| Budget::read(node, hash, &mut of_budget));
    rooms.min().unwrap_or(0)
}

/// When a budget became, or by time alone will become, full.
pub(super) fn full_at(budget: &Budget) -> u64 {
    let is_held = || {
        budget
            .rules()
            .list
            .iter()
            .any(|it| budget.held_against(it) > 0)
    };
    if budget.rules().awaits_release && (budget.held(&Unit::Calls) > 0 || is_held()) {
        return NEVER;
    }
    let times = budget
        .rules()
        .with_meters()
        .map(|(rule, meter)| meter.full_at(rule.hot(budget.hot())));
    times.fold(budget.slot.field(SlotField::RestoredAt).load(), u64::max)
}

/// The time since the first level's limits became full, or `None` while they are not.
pub(crate) fn idle_for(chain: ChainRef) -> Option<Duration> {
    let (node, hash) = chain.first();
    let full_at = Budget::read(node, hash, full_at).max(node.created);
    let now = chain.now().with_offset(node.table.offset).get();
    now.checked_sub(full_at).map(Duration::from_nanos)
}

/// Whether this process holds a lease of the first budget.
pub(crate) fn has_leases(chain: ChainRef) -> bool {
    let (node, hash) = chain.first();
    Budget::read(node, hash, |budget| budget.held(&Unit::Calls) > 0)
}

/// The limits of a key's budget, as last updated.
pub(crate) fn limits_in_force(node: &Node, hash: u64) -> Limits {
    Budget::read(node, hash, |budget| budget.rules().limits.clone())
}

/// The largest cost that can ever pass.
pub(crate) fn max_cost(chain: ChainRef) -> u64 {
    let each = chain
        .levels()
        .map(|(node, hash)| Budget::read(node, hash, |it| it.rules().max_cost));
    each.fold(u64::MAX, u64::min)
}

/// The limits in force at each level, in order.
pub(crate) fn limits_along(chain: ChainRef) -> Vec<Limit> {
    let mut limits = Vec::new();
    for (node, hash) in chain.levels() {
        limits.extend_from_slice(&limits_in_force(node, hash));
    }
    limits
}

/// Shows `visit` the same limits, and allocates nothing.
pub(crate) fn for_each_limit(chain: ChainRef, mut visit: impl FnMut(&Limit)) {
    for (node, hash) in chain.levels() {
        Budget::read(node, hash, |it| {
            it.rules().limits.iter().for_each(&mut visit)
        });
    }
}
