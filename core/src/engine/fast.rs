//! The one special case: `allow` with a plain number as the cost, on a chain of one limit, plain or
//! keyed, whose budget is [ordinary](Budget::ordinary).
//!
//! With one limit there is nothing to check before the take, and no list to walk. Whatever else
//! happens is left to `decide`.

use std::sync::Arc;

use super::budget::Budget;
use super::chain::Keys;
use super::plan::Plan;
use super::step::{AnyStep, Call, Step, swap};
use super::{ChainRef, Node};
use crate::meter::{Bucket, Linear, Meter, MeterKind, SlidingLog, SlidingWindow};
use crate::sys::clock::Now;
use crate::sys::memory::prefetch_lines;
use crate::sys::sync::{Word, cold, cold_path};
use crate::table::SlotRef;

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
    let word = slot.only_word()?;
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
        if receipt.is_some() && budget.is_valid() {
            return true;
        }
        let call = Call::now(&plan.clock, cost.into());
        receipt.inspect(|&it| single.step.undo(&budget, it, call));
        // A waiter may have seen what was taken and given back.
        plan.review(&single.node, budget.keys_affected());
        false
    })
}

#[derive(Clone)]
pub(super) struct Single {
    pub(super) node: Arc<Node>,
    step: AnyStep,
    meter: Meter,
    is_weighted: bool,
    /// What [`allow`](Self::allow) runs.
    allow: fn(&Self, &Plan, &Keys, u64) -> Option<bool>,
}

impl Single {
    /// `None` unless the node has one limit, which is charged at the grant.
    pub(super) fn of(node: &Arc<Node>) -> Option<Self> {
        let ([step], [rule]) = (&*node.steps.list, &*node.table.rules.list) else {
            return None;
        };
        let meter = rule.meter.clone().filter(|_| !rule.awaits_release)?;
        Some(Self {
            allow: match meter {
                _ if node.table.is_keyed() => Self::allow_view,
                Meter::Bucket(_) => Self::allow_plain::<Bucket>,
                Meter::SlidingLog(_) => Self::allow_plain::<SlidingLog>,
                Meter::SlidingWindow(_) => Self::allow_plain::<SlidingWindow>,
            },
            node: node.clone(),
            step: step.clone(),
            meter,
            is_weighted: rule.limit.is_weighted(),
        })
    }

    /// Whether a budget is one word, which [`Linear`] decides on.
    pub(super) fn is_linear(&self) -> bool {
        matches!(self.step, AnyStep::Linear(_))
    }

    pub(super) fn inlined(&self) -> Option<Inlined> {
        let (AnyStep::Linear(step), false) = (&self.step, self.node.table.is_keyed()) else {
            return None;
        };
        let (node, linear) = (self.node.clone(), step.linear);
        Some(Inlined { node, linear })
    }

    /// Takes `cost` if it is there, from a plain limiter or a key's view.
    #[inline(always)]
    pub(super) fn allow(&self, chain: ChainRef, cost: u64) -> Option<bool> {
        (self.allow)(self, chain.plan, chain.keys, cost)
    }

    /// Compiled for each kind of meter, so that none spills registers for another's sake.
    fn allow_plain<M: MeterKind>(&self, plan: &Plan, _: &Keys, cost: u64) -> Option<bool> {
        self.allow_by_meter(plan, M::of(&self.meter)?, only_slot(&self.node), cost)
    }

    fn allow_view(&self, plan: &Plan, keys: &Keys, cost: u64) -> Option<bool> {
        self.allow_key(plan, keys.hashes[0], cost)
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
        if let AnyStep::Linear(step) = &self.step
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
        prefetch_lines(slot.hot());
        slot.is_unchanged()
            .then(|| self.allow_by_meter(plan, &self.meter, found, cost))?
    }

    /// For as many tries as it takes.
    #[inline(always)]
    fn allow_by_meter(
        &self,
        plan: &Plan,
        meter: &impl MeterKind,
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
        let taken = meter.take(slot.hot(), 0, now, amount);
        validated(plan, found, taken.map(|it| it.receipt), cost)
    }
}
