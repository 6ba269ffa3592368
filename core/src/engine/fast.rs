//! The one special case: a plain number as the cost, on a chain of one limit, plain or keyed, whose
//! budget is [ordinary](Budget::ordinary).
//!
//! With one limit there is nothing to check before the take, and no list to walk. Whatever else
//! happens is left to `decide`.

use std::sync::Arc;

use super::budget::Budget;
use super::charge::Charge;
use super::decide::{self, Mode};
use super::lease::Outcome;
use super::linear_step::LinearStep;
use super::plan::Plan;
use super::step::{Call, Step, swap};
use super::{ChainRef, Lease, Node, explain};
use crate::meter::{Linear, Meter, Rule};
use crate::refusal::{LimitStatus, Reason, Refusal};
use crate::sys::clock::Now;
use crate::sys::memory::prefetch;
use crate::sys::sync::{Word, cold, cold_path};
use crate::table::{MaxHeld, SlotRef, Width};

/// A key's hash, its slot and its slow-path flag.
type Found<'a> = (u64, SlotRef<'a>, &'a Word);

/// A plain limiter's one GCRA limit, for which `allow` is small enough to inline into the caller.
#[derive(Clone)]
pub(super) struct Inlined {
    node: Arc<Node>,
    linear: Linear,
}

impl Inlined {
    /// Takes `cost` if it is there. `None`, here and below, gives no answer.
    #[inline(always)]
    pub(super) fn allow(&self, plan: &Plan, cost: u64) -> Option<bool> {
        let found = only_slot(&self.node);
        allow_linear(plan, &self.linear, found, false, |_| plan.clock.now(), cost)
    }
}

#[inline(always)]
fn only_slot(node: &Node) -> Found<'_> {
    (0, node.table.only_slot(), node.flags.of_plain())
}

/// One try by `linear`. `now` is given the word, and must return a time from after that was written.
#[inline(always)]
fn allow_linear(
    plan: &Plan,
    linear: &Linear,
    found @ (_, slot, flag): Found,
    is_keyed: bool,
    now: impl FnOnce(u64) -> u64,
    cost: u64,
) -> Option<bool> {
    let word = slot.hot_onwards().first()?;
    let old = word.load();
    // The budget is found ordinary after its word was read, so a refusal needs no validation.
    if !slot.may_be_paused()
        && (!is_keyed || slot.is_unchanged())
        && flag.load() == 0
        && let now = now(old)
        && linear.covers(now, cost)
    {
        let Some(new) = linear.propose(old, now, cost) else {
            return Some(false);
        };
        if swap(word, old, new) {
            return validated(plan, found, Some(new), cost);
        }
    }
    cold_path();
    None
}

/// The answer to a take that gave `receipt`, or was refused, if that still holds.
#[inline(always)]
fn validated(
    plan: &Plan,
    (hash, slot, flag): Found,
    receipt: Option<u64>,
    cost: u64,
) -> Option<bool> {
    match slot.is_unchanged() && flag.load() == 0 {
        true => Some(receipt.is_some()),
        false => is_still_allowed(plan, hash, cold(slot), receipt, cost).then_some(true),
    }
}

/// No cold word was read, so the receipt is good only if there was never a reset or a refund.
#[cold]
#[inline(never)]
fn is_still_allowed(
    plan: &Plan,
    hash: u64,
    slot: SlotRef,
    receipt: Option<u64>,
    cost: u64,
) -> bool {
    plan.single.as_ref().is_some_and(|single| {
        let mut budget = Budget::new(&single.node, hash, slot);
        budget.seen_epoch = 0;
        single.validate(plan, budget, receipt, None, cost)
    })
}

#[derive(Clone)]
pub(super) struct Single {
    pub(super) node: Arc<Node>,
    /// The limit's step, and how much a lease may find held.
    step: Step,
    most: MaxHeld,
    /// Unless the limit counts leases.
    meter: Option<Meter>,
    is_weighted: bool,
}

impl Single {
    /// `None` unless the node has one limit, and a release charges nothing.
    pub(super) fn of(node: &Arc<Node>) -> Option<Self> {
        let ([Step::Hold(most), step] | [step, Step::Hold(most)]) = &*node.steps else {
            return None;
        };
        let rules = &node.table.rules;
        (!rules.charges_at_release).then(|| Self {
            node: node.clone(),
            step: step.clone(),
            most: *most,
            meter: rules.list[0].meter.clone(),
            is_weighted: rules.limits[0].is_weighted(),
        })
    }

    pub(super) fn inlined(&self) -> Option<Inlined> {
        let (Step::Linear(step), false) = (&self.step, self.node.table.is_keyed()) else {
            return None;
        };
        let (node, linear) = (self.node.clone(), step.linear);
        Some(Inlined { node, linear })
    }

    /// Takes `cost` if it is there, from a plain limiter or a key's view.
    #[inline(always)]
    pub(super) fn allow(&self, chain: ChainRef, cost: u64) -> Option<bool> {
        match self.node.table.is_keyed() {
            true => self.allow_view(chain.plan, chain.keys.hashes[0], cost),
            false => self.allow_plain(chain.plan, cost),
        }
    }

    #[inline(never)]
    fn allow_plain(&self, plan: &Plan, cost: u64) -> Option<bool> {
        self.allow_by_meter(plan, only_slot(&self.node), cost)
    }

    #[inline(never)]
    fn allow_view(&self, plan: &Plan, hash: u64, cost: u64) -> Option<bool> {
        self.allow_key(plan, hash, cost)
    }

    /// For the key with `hash`.
    #[inline(always)]
    pub(super) fn allow_key(&self, plan: &Plan, hash: u64, cost: u64) -> Option<bool> {
        let slot = self.node.table.own_slot(hash, &plan.clock)?;
        self.allow_in(
            plan,
            hash,
            slot,
            #[inline(always)]
            |_| plan.clock.now(),
            cost,
        )
    }

    /// For a key's own slot. `now` is as for [`allow_linear`].
    #[inline(always)]
    pub(super) fn allow_in(
        &self,
        plan: &Plan,
        hash: u64,
        slot: SlotRef,
        now: impl FnOnce(u64) -> u64,
        cost: u64,
    ) -> Option<bool> {
        if let Step::Linear(step) = &self.step
            && let found = (hash, slot, self.node.flags.word(hash))
            && let Some(passed) = allow_linear(plan, &step.linear, found, true, now, cost)
        {
            return Some(passed);
        }
        self.allow_key_by_meter(plan, hash, cold(slot), cost)
    }

    #[inline(never)]
    fn allow_key_by_meter(&self, plan: &Plan, hash: u64, slot: SlotRef, cost: u64) -> Option<bool> {
        let found = (hash, slot, self.node.flags.word(hash));
        // The words come while the clock is read.
        prefetch(slot.hot_onwards());
        slot.is_unchanged()
            .then(|| self.allow_by_meter(plan, found, cost))?
    }

    /// For as many tries as it takes.
    #[inline(always)]
    fn allow_by_meter(
        &self,
        plan: &Plan,
        found @ (_, slot, flag): Found,
        cost: u64,
    ) -> Option<bool> {
        if slot.may_be_paused() || flag.load() != 0 {
            cold_path();
            return None;
        }
        let (mut now, amount) = (
            Now::new(&plan.clock),
            if self.is_weighted { cost } else { 1 },
        );
        let now = now.with_offset(self.node.table.offset);
        let taken = self.meter.as_ref()?.take(slot.hot(), 0, now, amount);
        validated(plan, found, taken.map(|it| it.receipt), cost)
    }

    /// A lease, or why there is none now.
    #[inline(always)]
    pub(super) fn acquire(&self, chain: ChainRef, cost: u64, mode: Mode) -> Outcome {
        match &self.step {
            Step::Linear(step) => self.acquire_linear(step, chain, cost, mode),
            Step::Held(rule) => self.acquire_place(rule, chain, cost, mode),
            Step::Meter(rule) => self.acquire_meter(rule, chain, cost, mode),
            Step::Hold(_) | Step::Feedback | Step::Controller => {
                decide::acquire(chain, cost.into(), mode)
            }
        }
    }

    /// An ordinary budget, with its hot words and the word of its refunds.
    #[inline(always)]
    fn open(&self, chain: ChainRef) -> Option<(Budget<'_>, &[Word], &Word)> {
        let budget = match self.node.table.is_keyed() {
            true => Budget::of_key(&self.node, chain.keys.hashes[0], &chain.plan.clock)?,
            false => Budget::of_plain(&self.node)?,
        };
        Some((budget, budget.hot(), budget.refunds().first()?))
    }

    #[inline(never)]
    fn acquire_linear(&self, step: &LinearStep, chain: ChainRef, cost: u64, mode: Mode) -> Outcome {
        if let Some((budget, [word, ..], refunds)) = self.open(chain)
            && let (refunds, old) = (refunds.load(), word.load())
            && let call = Call::now(&chain.plan.clock, cost.into())
            && step.linear.covers(call.now, cost)
        {
            if let Some(new) = step.linear.propose(old, call.now, cost) {
                let receipt = new.wrapping_add(refunds);
                if swap(word, old, new)
                    && let Some(width) = self.hold_after(chain.plan, budget, receipt, cost)
                {
                    let limit = (&*step.rule, Some(receipt), step.status(new, call.now));
                    let charge = Charge::single(&budget, call, width, limit);
                    return Ok(Lease::new(chain.to_owned(), charge));
                }
            } else if budget.is_unchanged()
                && let Some(wait) = step.wait(old, call.now, cost)
            {
                return Err(Refusal {
                    status: step.status(old, call.now),
                    ..Refusal::lasting(Reason::Rate, wait)
                });
            }
        }
        decide::acquire(chain, cost.into(), mode)
    }

    #[inline(never)]
    fn acquire_meter(&self, rule: &Rule, chain: ChainRef, cost: u64, mode: Mode) -> Outcome {
        if let Some((budget, hot, refunds)) = self.open(chain) {
            let clock = &chain.plan.clock;
            let now = &mut Now::new(clock);
            let taken = rule.take(hot, refunds.load(), budget.time(now), cost.into());
            let (time, now) = (now.get(), now.with_offset(0).get());
            if let Some(taken) = taken {
                if let Some(width) = self.hold_after(chain.plan, budget, taken.receipt, cost) {
                    let status =
                        explain::status_after(rule, hot, time, taken, rule.amount(cost.into()));
                    let limit = (rule, Some(taken.receipt), status);
                    let charge =
                        Charge::single(&budget, Call::at(clock, now, cost.into()), width, limit);
                    return Ok(Lease::new(chain.to_owned(), charge));
                }
            } else {
                let refusal = explain::refusal(rule, hot, time, cost.into(), 0);
                if budget.is_unchanged() {
                    return Err(refusal);
                }
                self.roll_back(chain.plan, cold(budget), None, None, cost);
            }
        }
        decide::acquire(chain, cost.into(), mode)
    }

    /// Under a concurrency limit. `decide` explains a refusal.
    #[inline(never)]
    fn acquire_place(&self, rule: &Rule, chain: ChainRef, cost: u64, mode: Mode) -> Outcome {
        if let Some((budget, ..)) = self.open(chain)
            && let Some(width) = budget.slot.held().add(cost, self.most)
        {
            let left = rule.capacity.checked_sub(budget.held(&rule.limit.unit));
            if let Some(remaining) = left.filter(|_| budget.is_unchanged()) {
                let status = LimitStatus {
                    limit: rule.capacity,
                    remaining,
                    reset_after: None,
                };
                let call = Call::at(&chain.plan.clock, 0, cost.into());
                let limit = (rule, None, status);
                let charge = Charge::single(&budget, call, width, limit);
                return Ok(Lease::new(chain.to_owned(), charge));
            }
            self.roll_back(chain.plan, cold(budget), None, Some(width), cost);
        }
        decide::acquire(chain, cost.into(), mode)
    }

    /// Holds the lease of a call that has taken its permits. `None` if both were given back.
    #[inline(always)]
    fn hold_after(&self, plan: &Plan, budget: Budget, receipt: u64, cost: u64) -> Option<Width> {
        let width = budget.slot.held().add(cost, MaxHeld::ANY);
        let is_kept =
            budget.is_unchanged() || self.validate(plan, cold(budget), Some(receipt), width, cost);
        if is_kept { width } else { None }
    }

    /// Whether a take still counts although its budget has changed. If not, it is given back.
    #[cold]
    #[inline(never)]
    fn validate(
        &self,
        plan: &Plan,
        budget: Budget,
        receipt: Option<u64>,
        width: Option<Width>,
        cost: u64,
    ) -> bool {
        let is_kept = receipt.is_some() && budget.is_valid();
        if !is_kept {
            self.roll_back(plan, budget, receipt, width, cost);
        }
        is_kept
    }

    #[cold]
    #[inline(never)]
    fn roll_back(
        &self,
        plan: &Plan,
        budget: Budget,
        receipt: Option<u64>,
        width: Option<Width>,
        cost: u64,
    ) {
        width.inspect(|&width| _ = budget.slot.held().remove(cost, width));
        receipt.inspect(|&it| {
            self.step
                .undo(&budget, Call::now(&plan.clock, cost.into()), it)
        });
        // A waiter may have seen what was taken and given back.
        plan.review(&self.node, budget.keys_affected());
    }
}
