//! The step of a rate limit that is charged at the grant, through its [`Meter`].
//!
//! A meter loads its own words after the clock was read, and a bucket that refuses then reads the
//! clock again.

use std::sync::Arc;

use super::{Call, Step, StepState};
use crate::engine::budget::Budget;
use crate::engine::explain::{self, Tightest};
use crate::limit::CostRef;
use crate::meter::{Meter, Rule};
use crate::refusal::{LimitStatus, Refusal};
use crate::sys::clock::Now;
use crate::sys::memory::prefetch_lines;
use crate::sys::sync::Word;

#[derive(Clone)]
pub(in crate::engine) struct MeterStep {
    pub(in crate::engine) rule: Arc<Rule>,
    pub(in crate::engine) meter: Meter,
    /// How far the rule's time is ahead.
    pub(super) offset: u64,
}

impl MeterStep {
    #[inline(never)]
    fn has_room(&self, words: &[Word], now: &mut Now, amount: u64) -> bool {
        self.meter.check(words, now, amount)
    }

    /// Returns the receipt.
    #[inline(never)]
    fn charge(&self, words: &[Word], refunds: u64, now: &mut Now, amount: u64) -> Option<u64> {
        Some(self.meter.take(words, refunds, now, amount)?.receipt)
    }

    #[inline(never)]
    fn charge_with_status(
        &self,
        words: &[Word],
        refunds: u64,
        now: &mut Now,
        amount: u64,
        status: &mut LimitStatus,
    ) -> Option<u64> {
        let taken = self.meter.take(words, refunds, now, amount)?;
        let (remaining, full_at) = self.meter.after(words, taken, amount);
        *status = LimitStatus {
            limit: self.rule.capacity,
            remaining,
            reset_after: explain::until(full_at, now.get()),
        };
        Some(taken.receipt)
    }

    #[inline(never)]
    fn explain(&self, hot: &[Word], now: &mut Now, cost: CostRef) -> Option<Refusal> {
        let has_room = self.rule.check(hot, now, cost);
        (!has_room).then(|| explain::refusal(&self.rule, hot, now.get(), cost, 0))
    }
}

impl Step for MeterStep {
    #[inline(always)]
    fn read<'a>(&self, budget: &Budget<'a>) -> StepState<'a> {
        // Among many keys a window is seldom in the cache. Its first word says which cell to read,
        // so the two misses would come one after the other.
        if budget.node.table.is_keyed() {
            prefetch_lines(self.rule.hot(budget.hot()));
        }
        StepState::default()
    }

    #[inline(always)]
    fn check(&self, budget: &Budget, _: &mut StepState, call: Call, writes_first: bool) -> bool {
        writes_first || {
            let (words, amount) = (self.rule.hot(budget.hot()), self.rule.amount(call.cost));
            self.has_room(words, &mut call.time(self.offset), amount)
        }
    }

    #[inline(always)]
    fn take(
        &self,
        budget: &Budget,
        state: &mut StepState,
        call: Call,
        tightest: Option<&mut Tightest>,
    ) -> bool {
        let (words, refunds) = (
            self.rule.hot(budget.hot()),
            budget.refunds()[self.rule.index].load(),
        );
        let (now, amount) = (&mut call.time(self.offset), self.rule.amount(call.cost));
        let mut status = LimitStatus::default();
        let receipt = match tightest {
            None => self.charge(words, refunds, now, amount),
            Some(_) => self.charge_with_status(words, refunds, now, amount, &mut status),
        };
        let Some(receipt) = receipt else {
            return false;
        };
        state.receipt = receipt;
        if let Some(tightest) = tightest {
            tightest.offer(status, amount);
        }
        true
    }

    fn undo(&self, budget: &Budget, receipt: u64, call: Call) {
        // In a slot that has changed hands, or after a reset, what is there may be another's.
        if budget.honours_receipts() {
            let (state, now) = (budget.state(&self.rule), &mut call.time(self.offset));
            (self.meter).refund(state, now, receipt, self.rule.amount(call.cost));
        }
    }

    #[inline(always)]
    fn refusal(&self, budget: &Budget, _: StepState, call: Call) -> Option<Refusal> {
        self.explain(budget.hot(), &mut call.time(self.offset), call.cost)
    }
}
