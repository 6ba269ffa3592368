//! The steps of a decision, which a limiter's rate limits are compiled to.
//!
//! A `linear` step is a `burst` or `paced` limit, a `meter` step is any limit that is charged at the
//! grant, and `any` has those and the rest in one type. `chain` lists them for a whole chain.

mod any;
mod chain;
mod linear;
mod meter;

pub(super) use any::{AnyStep, Steps};
pub(super) use chain::{ChainSteps, Kind};
pub(super) use linear::{LinearStep, swap};
pub(super) use meter::MeterStep;

use super::budget::Budget;
use super::explain::Tightest;
use crate::limit::CostRef;
use crate::meter::Covered;
use crate::refusal::Refusal;
use crate::sys::clock::{Clock, Now};
use crate::sys::sync::{Word, cold_path};

pub(super) trait Step {
    /// What it needs from before the clock is read.
    #[inline(always)]
    fn read<'a>(&self, _budget: &Budget<'a>) -> StepState<'a> {
        StepState::default()
    }

    /// Whether it has room for the call. It writes to no budget. If its take `writes_first`, it may
    /// pass unseen, since a take keeps nothing where there is no room.
    fn check(&self, budget: &Budget, state: &mut StepState, call: Call, writes_first: bool)
    -> bool;

    /// Takes the call's share after a check, if it is still there. `tightest` is offered how the
    /// limit stands afterwards.
    fn take(
        &self,
        budget: &Budget,
        state: &mut StepState,
        call: Call,
        tightest: Option<&mut Tightest>,
    ) -> bool;

    /// Gives back what it safely can of a take.
    fn undo(&self, budget: &Budget, receipt: u64, call: Call);

    /// Why it has no room for the call, if it has none and does not depend on held leases.
    fn refusal(&self, budget: &Budget, state: StepState, call: Call) -> Option<Refusal>;

    /// Whether a lease keeps its receipt.
    #[inline(always)]
    fn has_receipt(&self) -> bool {
        true
    }
}

/// What one try has found at a step.
#[derive(Clone, Copy, Default)]
pub(super) struct StepState<'a> {
    /// The word of a linear step, what was in it, and what its check made of that.
    word: Option<&'a Word>,
    old: u64,
    new: u64,
    /// What the step's take gave. For a linear step that is `new` plus the sum of its refunds, and
    /// the sum is here from the start.
    pub(super) receipt: u64,
}

impl StepState<'_> {
    /// Whether the word that it has read still holds the same.
    #[inline(always)]
    pub(super) fn is_current(&self) -> bool {
        self.word.is_none_or(|word| word.load() == self.old)
    }
}

/// The time and the cost of one try.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) clock: &'a Clock,
    pub(super) now: u64,
    pub(super) cost: CostRef<'a>,
    /// Whether the cost is a plain number, and it and the time are [`Covered`] in every linear step.
    pub(super) is_covered: bool,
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
            is_covered: false,
        }
    }

    /// The same call, for steps that all cover what `covered` does.
    #[inline(always)]
    pub(super) fn within(self, covered: &Covered) -> Self {
        if !(self.cost.as_number()).is_some_and(|it| covered.contains(self.now, it)) {
            cold_path();
            return self;
        }
        Self {
            is_covered: true,
            ..self
        }
    }

    /// The time of a table that is `offset` ahead, for code that may read the clock again.
    #[inline(always)]
    pub(super) fn time(self, offset: u64) -> Now<'a> {
        *Now::at(self.clock, self.now).with_offset(offset)
    }
}
