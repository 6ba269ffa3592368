//! The steps of a decision, which a limiter's limits are compiled to. Each can be read, checked,
//! taken and undone.
//!
//! - `Linear`: charges a `burst` or `paced` limit, by arithmetic that was worked out when it was
//!   built.
//! - `Meter`: charges any other rate limit that is charged at the grant.
//! - `Hold`: counts the call as a held lease. `allow` leaves it out, unless a limit counts leases
//!   or a budget is not ordinary.
//! - `Held`: compares the held leases with `concurrent` or `from release`.
//! - `Feedback`: applies what a server has said. Only a budget that has feedback has this step.
//! - `Controller`: applies the rate and the concurrency that a budget has learnt, if it has.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::budget::{Budget, stop_holding};
use super::charge::{Charge, LevelCharge};
use super::controller::Controller;
use super::explain;
use super::feedback::Quotas;
use super::linear_step::LinearStep;
use crate::limit::{CostRef, Unit};
use crate::meter::{Covered, Rule, Rules};
use crate::sys::clock::{Clock, Now};
use crate::sys::memory::Words;
use crate::sys::sync::{Backoff, Word, cold_path};
use crate::table::{MaxHeld, Width};

#[derive(Clone)]
#[repr(u8)]
pub(super) enum Step {
    /// A GCRA or paced limit.
    Linear(LinearStep),
    /// Any other rate limit that is charged at the grant.
    Meter(Arc<Rule>),
    /// Counts the call as a held lease. Every lease is counted, whatever the limits, so that an
    /// update or a server's quota knows of it, and so that its key keeps its slot.
    Hold(MaxHeld),
    /// A limit that held leases count against: `concurrent` or `from release`. It writes nothing,
    /// and comes after `Hold`.
    Held(Arc<Rule>),
    /// What a server has said. It comes after `Hold`, so a call that it counts is known to be held.
    Feedback,
    /// What the budget has learnt. It comes after `Hold` too.
    Controller,
}

/// The time and the cost of one try.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) clock: &'a Clock,
    pub(super) now: u64,
    pub(super) cost: CostRef<'a>,
    /// The cost, if it and the time are [covered](Covered) in every `Linear` step.
    pub(super) linear_cost: Option<NonZeroU64>,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(super) fn now(clock: &'a Clock, cost: CostRef<'a>) -> Self {
        Self::at(clock, clock.now(), cost)
    }

    #[inline(always)]
    pub(super) fn at(clock: &'a Clock, now: u64, cost: CostRef<'a>) -> Self {
        Self {
            clock,
            now,
            cost,
            linear_cost: None,
        }
    }

    /// The same call, for steps that all cover what `covered` does.
    #[inline(always)]
    pub(super) fn within(self, covered: &Covered) -> Self {
        let Some(cost) = (self.cost.as_number()).filter(|&it| covered.contains(self.now, it))
        else {
            // A branch, so that the arithmetic on the cost need not wait for the clock.
            cold_path();
            return self;
        };
        Self {
            linear_cost: NonZeroU64::new(cost),
            ..self
        }
    }

    /// The time of `budget`, for code that may read the clock again.
    #[inline(always)]
    pub(super) fn time(self, budget: &Budget) -> Now<'a> {
        *budget.time(&mut Now::at(self.clock, self.now))
    }
}

impl Step {
    /// The steps of a lease under `rules`, in a table whose time is `offset` ahead. Where places
    /// are limited, one is held before anything is spent, since it can be given back in full.
    /// `fixed` is as for [`LinearStep::of`].
    pub(super) fn compile(
        rules: &Rules,
        offset: u64,
        fixed: Option<&(Words, Words)>,
    ) -> Box<[Self]> {
        let most = |weighted| {
            let held = rules.list.iter().filter(|it| it.awaits_release);
            let own = held.filter(|it| it.limit.is_weighted() == weighted);
            own.map(|it| it.capacity).fold(u64::MAX, u64::min)
        };
        let step = |rule: &Arc<Rule>| match LinearStep::of(rule, offset, fixed) {
            Some(step) => Self::Linear(step),
            None if rule.awaits_release => Self::Held(rule.clone()),
            None => Self::Meter(rule.clone()),
        };
        let mut steps: Vec<_> = rules.list.iter().map(step).collect();
        let (calls, cost) = (most(false), most(true));
        let place = if rules.awaits_release { 0 } else { steps.len() };
        steps.insert(place, Self::Hold(MaxHeld { calls, cost }));
        steps.into()
    }

    /// The calls that all of `steps` can decide by [`Linear`](crate::meter::Linear) arithmetic.
    pub(super) fn covered<'a>(steps: impl Iterator<Item = &'a Self>) -> Covered {
        steps.fold(Covered::ALL, |all, step| match step {
            Self::Linear(step) => all.and(step.linear.covered),
            _ => all,
        })
    }

    /// The word of a `Linear` step, and otherwise zero. This comes before the clock is read: beside an
    /// older reading, another call's take would look like an overdraft. The other steps load their
    /// own words, and a bucket that refuses then reads the clock again.
    #[inline(always)]
    pub(super) fn read<'a, 'b: 'a>(&'a self, budget: impl Fn() -> &'a Budget<'b>) -> u64 {
        match self {
            Self::Linear(step) => step.words(budget).0.load(),
            _ => 0,
        }
    }

    /// Whether it has room for the call, after it [read](Self::read) `old`. It writes to no budget.
    #[inline(always)]
    pub(super) fn check<'a, 'b: 'a>(
        &self,
        budget: impl Fn() -> &'a Budget<'b>,
        old: u64,
        call: &Call,
    ) -> bool {
        match (self, call.linear_cost) {
            (Self::Linear(step), Some(cost)) => {
                step.linear.propose(old, call.now, cost.get()).is_some()
            }
            _ => self.check_other(budget(), call),
        }
    }

    #[inline(never)]
    fn check_other(&self, budget: &Budget, call: &Call) -> bool {
        match self {
            Self::Linear(LinearStep { rule, .. }) | Self::Meter(rule) => {
                check_meter(rule, budget, call)
            }
            Self::Hold(_) => true,
            Self::Held(rule) => held_if_room(rule, budget, call, rule.amount(call.cost)).is_some(),
            Self::Feedback => check_feedback(budget, call),
            Self::Controller => check_controller(budget, call),
        }
    }

    /// Takes the call's share if it is there, notes that in `charge`, and returns the receipt. That
    /// of a `Hold` is its [`Width`].
    #[inline(always)]
    pub(super) fn take<'a, 'b: 'a>(
        &'a self,
        budget: impl Fn() -> &'a Budget<'b>,
        old: u64,
        call: &Call,
        charge: Option<&mut Charge>,
    ) -> Option<u64> {
        if let (Self::Linear(step), Some(cost)) = (self, call.linear_cost) {
            let new = step.linear.propose(old, call.now, cost.get())?;
            let (word, refunds) = step.words(&budget);
            let receipt = new.wrapping_add(refunds.load());
            if swap(word, old, new) {
                if let Some(charge) = charge {
                    charge.add_limit(&step.rule, receipt, step.status(new, call.now));
                }
                return Some(receipt);
            }
        }
        self.take_other(budget(), call, charge)
    }

    #[inline(never)]
    fn take_other(&self, budget: &Budget, call: &Call, charge: Option<&mut Charge>) -> Option<u64> {
        match self {
            Self::Linear(LinearStep { rule, .. }) | Self::Meter(rule) => {
                take_meter(rule, budget, call, charge)
            }
            Self::Hold(most) => hold(most, budget, call, charge),
            Self::Held(rule) => take_place(rule, budget, call, charge),
            Self::Feedback => take_feedback(budget, call),
            Self::Controller => take_controller(budget, call),
        }
    }

    /// Gives back what it safely can of a step that was taken. Steps are undone last first.
    pub(super) fn undo(&self, budget: &Budget, call: Call, receipt: u64) {
        match self {
            // In a slot that has changed hands, or after a reset, what is there may be another's.
            Self::Linear(LinearStep { rule, .. }) | Self::Meter(rule) => {
                if let Some(meter) = rule.meter.as_ref().filter(|_| budget.honours_receipts()) {
                    let (state, now) = (budget.state(rule), &mut call.time(budget));
                    meter.refund(state, now, receipt, rule.amount(call.cost));
                }
            }
            Self::Hold(_) => {
                stop_holding(
                    budget.node,
                    budget.slot,
                    call.cost,
                    Width::from_receipt(receipt),
                );
            }
            Self::Held(_) => {}
            Self::Controller => _ = budget.controller().inspect(|it| it.undo(call.cost)),
            Self::Feedback => budget
                .feedback()
                .into_iter()
                .for_each(|it| it.undo(call.cost)),
        }
    }
}

#[inline(always)]
pub(super) fn swap(word: &Word, old: u64, new: u64) -> bool {
    word.cas(old, new) || {
        // Another call was quicker.
        cold_path();
        Backoff::new().spin();
        false
    }
}

#[inline(never)]
fn check_meter(rule: &Rule, budget: &Budget, call: &Call) -> bool {
    rule.check(budget.hot(), &mut call.time(budget), call.cost)
}

#[inline(never)]
fn take_meter(
    rule: &Rule,
    budget: &Budget,
    call: &Call,
    charge: Option<&mut Charge>,
) -> Option<u64> {
    let (hot, now) = (budget.hot(), &mut call.time(budget));
    let taken = rule.take(hot, budget.refunds()[rule.index].load(), now, call.cost)?;
    if let Some(charge) = charge {
        let status = explain::status_after(rule, hot, now.get(), taken, rule.amount(call.cost));
        charge.add_limit(rule, taken.receipt, status);
    }
    Some(taken.receipt)
}

#[inline(never)]
fn hold(most: &MaxHeld, budget: &Budget, call: &Call, charge: Option<&mut Charge>) -> Option<u64> {
    let width = budget.hold(call.cost, *most)?;
    if let Some(charge) = charge {
        charge.levels.push(LevelCharge::new(budget, width));
    }
    Some(width as u64)
}

/// The lease is among those held by now. Its release gives the receipt.
#[inline(never)]
fn take_place(
    rule: &Rule,
    budget: &Budget,
    call: &Call,
    charge: Option<&mut Charge>,
) -> Option<u64> {
    let held = held_if_room(rule, budget, call, 0)?;
    if let Some(charge) = charge {
        let status = explain::status(rule, budget.hot(), call.time(budget).get(), held);
        charge.add_limit(rule, 0, status);
    }
    Some(0)
}

/// What is held against `rule`, if `amount` fits beside that. A release fills its window before it
/// leaves those held, and this reads them in the opposite order, so a permit is always seen in one.
#[inline(never)]
fn held_if_room(rule: &Rule, budget: &Budget, call: &Call, amount: u64) -> Option<u64> {
    let held = budget.held_against(rule);
    let amount = held.saturating_add(amount);
    (rule.fits(budget.hot(), call.time(budget).get(), amount)).then_some(held)
}

#[inline(never)]
fn check_feedback(budget: &Budget, call: &Call) -> bool {
    (budget.feedback()).is_none_or(|it| it.fits(call.time(budget).get(), call.cost))
}

#[inline(never)]
fn take_feedback(budget: &Budget, call: &Call) -> Option<u64> {
    let take = |it: &Quotas| it.take(call.time(budget).get(), call.cost);
    budget.feedback().is_none_or(take).then_some(0)
}

#[inline(never)]
fn check_controller(budget: &Budget, call: &Call) -> bool {
    let fits = |it: &Controller| it.fits(call.time(budget).get(), budget.held(&Unit::Calls));
    budget.controller().is_none_or(fits)
}

#[inline(never)]
fn take_controller(budget: &Budget, call: &Call) -> Option<u64> {
    let others = budget.held(&Unit::Calls).saturating_sub(1);
    let take = |it: &Controller| it.take(call.time(budget).get(), call.cost, others);
    budget.controller().is_none_or(take).then_some(0)
}
