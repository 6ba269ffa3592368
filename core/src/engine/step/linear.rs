//! The step of a `burst` or `paced` limit: one word, and arithmetic that was worked out beforehand.
//! It is only for calls that are [covered](Call::is_covered).
//!
//! The word is read before the clock: beside an older reading of that, another call's take would
//! look like an overdraft. The processor may still read its counter a few nanoseconds early, which
//! can refuse a call just at the edge, and never grants one. A batch reads the clock first, and so
//! does not trust its refusals.

use super::{Call, MeterStep, Step, StepState};
use crate::engine::budget::Budget;
use crate::engine::explain::{self, Tightest};
use crate::meter::{Linear, Meter, NEVER};
use crate::refusal::{LimitStatus, Reason, Refusal};
use crate::sys::sync::{Backoff, Word, cold_path};

#[derive(Clone)]
pub(in crate::engine) struct LinearStep {
    pub(in crate::engine) linear: Linear,
    /// Its place among a budget's hot words, and among its refunds.
    word: usize,
    refunds: usize,
    /// The same limit, for a call that loses a race or is not covered.
    pub(super) general: MeterStep,
}

impl LinearStep {
    /// `None` for any other kind of limit.
    pub(super) fn of(general: &MeterStep) -> Option<Self> {
        let (Meter::Bucket(bucket), rule) = (&general.meter, &general.rule) else {
            return None;
        };
        Some(Self {
            linear: bucket.linear(rule.limit.is_weighted(), general.offset)?,
            word: rule.first_word(),
            refunds: rule.index,
            general: general.clone(),
        })
    }

    /// How the limit stands with `word`.
    #[inline(always)]
    fn status(&self, word: u64, now: u64) -> LimitStatus {
        LimitStatus {
            limit: self.general.rule.capacity,
            remaining: self.linear.remaining(word, now),
            reset_after: self.until(word, now),
        }
    }

    /// The nanoseconds until the supply reaches `parts`, if it ever will.
    #[inline(always)]
    fn until(&self, parts: u64, now: u64) -> Option<u64> {
        (self.linear.until(parts, now)).or_else(|| self.until_uncovered(parts, now))
    }

    #[cold]
    #[inline(never)]
    fn until_uncovered(&self, parts: u64, now: u64) -> Option<u64> {
        let Meter::Bucket(bucket) = &self.general.meter else {
            return None;
        };
        explain::until(bucket.reaches(parts), now.wrapping_add(self.general.offset))
    }
}

impl Step for LinearStep {
    #[inline(always)]
    fn read<'a>(&self, budget: &Budget<'a>) -> StepState<'a> {
        let word = &budget.hot()[self.word];
        StepState {
            receipt: budget.refunds()[self.refunds].load(),
            word: Some(word),
            old: word.load(),
            new: 0,
        }
    }

    #[inline(always)]
    fn check(&self, _: &Budget, state: &mut StepState, call: Call, _: bool) -> bool {
        let Some(new) = (self.linear).propose(state.old, call.now, call.cost.plain()) else {
            return false;
        };
        state.new = new;
        true
    }

    #[inline(always)]
    fn take(
        &self,
        budget: &Budget,
        state: &mut StepState,
        call: Call,
        tightest: Option<&mut Tightest>,
    ) -> bool {
        let Some(word) = state.word else {
            return false;
        };
        if !swap(word, state.old, state.new) {
            cold_path();
            return (self.general).take(&budget.cold(), state, call, tightest);
        }
        state.receipt = state.receipt.wrapping_add(state.new);
        if let Some(tightest) = tightest {
            let amount = self.general.rule.amount(call.cost);
            tightest.offer(self.status(state.new, call.now), amount);
        }
        true
    }

    fn undo(&self, budget: &Budget, receipt: u64, call: Call) {
        self.general.undo(budget, receipt, call);
    }

    #[inline(always)]
    fn refusal(&self, _: &Budget, StepState { old, .. }: StepState, call: Call) -> Option<Refusal> {
        let (now, cost) = (call.now, call.cost.plain());
        if self.linear.propose(old, now, cost).is_some() {
            return None;
        }
        let wait = self.until(old - self.linear.slack(cost), now);
        Some(Refusal {
            timed: wait.is_some(),
            status: self.status(old, now),
            ..Refusal::lasting(Reason::Rate, wait.unwrap_or(NEVER))
        })
    }
}

#[inline(always)]
pub(in crate::engine) fn swap(word: &Word, old: u64, new: u64) -> bool {
    word.cas(old, new) || {
        // Another call was quicker. After a shorter wait the two would mostly collide again, and a
        // longer one only trades the slowest calls for the mean.
        cold_path();
        let backoff = Backoff::new();
        backoff.spin();
        backoff.spin();
        false
    }
}
