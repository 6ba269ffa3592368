//! Every kind of step as one type, and compiling a limiter's limits to those.

use std::sync::Arc;

use super::{Call, LinearStep, MeterStep, Step, StepState};
use crate::engine::budget::Budget;
use crate::engine::explain::{self, Tightest};
use crate::engine::hold::LeaseLimits;
use crate::limit::Unit;
use crate::meter::{Covered, Rule, Rules};
use crate::refusal::Refusal;
use crate::sys::sync::cold;

/// A limiter's limits, compiled.
pub(in crate::engine) struct Steps {
    pub(in crate::engine) lease_limits: LeaseLimits,
    /// One for each rate limit, in order.
    pub(in crate::engine) list: Box<[AnyStep]>,
}

impl Steps {
    /// For `rules` in a table whose time is `offset` ahead.
    pub(in crate::engine) fn compile(rules: &Rules, offset: u64) -> Self {
        let step = |rule: &Arc<Rule>| {
            let (rule, meter) = (rule.clone(), rule.meter.clone()?);
            if rule.awaits_release {
                return Some(AnyStep::FromRelease(rule));
            }
            let step = MeterStep {
                rule,
                meter,
                offset,
            };
            Some(LinearStep::of(&step).map_or(AnyStep::Meter(step), AnyStep::Linear))
        };
        Self {
            lease_limits: LeaseLimits::new(rules),
            list: rules.list.iter().filter_map(step).collect(),
        }
    }
}

/// A call is held before it takes any of the last three. `FromRelease` and `Controller` compare the
/// held leases with a limit, and a call that `Feedback` counts as sent must be known to be held.
#[derive(Clone)]
#[repr(u8)]
pub(in crate::engine) enum AnyStep {
    Linear(LinearStep),
    Meter(MeterStep),
    /// A rate limit that is charged at the release, which gives the receipt. Its take writes nothing.
    FromRelease(Arc<Rule>),
    /// What a server has said. Only a budget that has feedback has this step.
    Feedback,
    /// The rate and the concurrency that a budget has learnt, if it has.
    Controller,
}

impl AnyStep {
    /// The calls that all the linear ones among `steps` cover.
    pub(in crate::engine) fn covered<'a>(steps: impl Iterator<Item = &'a Self>) -> Covered {
        let linear = steps.filter_map(Self::as_linear);
        linear.fold(Covered::ALL, |all, step| all.and(step.linear.covered))
    }

    #[inline(always)]
    pub(in crate::engine) fn as_linear(&self) -> Option<&LinearStep> {
        match self {
            Self::Linear(step) => Some(step),
            _ => None,
        }
    }

    #[inline(always)]
    pub(in crate::engine) fn as_meter(&self) -> Option<&MeterStep> {
        match self {
            Self::Linear(LinearStep { general: step, .. }) | Self::Meter(step) => Some(step),
            _ => None,
        }
    }

    /// [`Step::check`] for all but a linear step that covers the call.
    #[inline(never)]
    fn check_other(&self, budget: &Budget, call: Call, writes_first: bool) -> bool {
        let (now, cost) = (time_at(budget, call), call.cost);
        match self {
            Self::Linear(LinearStep { general: step, .. }) | Self::Meter(step) => {
                step.check(budget, &mut StepState::default(), call, writes_first)
            }
            Self::FromRelease(rule) => held_if_room(rule, budget, now, rule.amount(cost)).is_some(),
            Self::Feedback => budget.feedback().is_none_or(|it| it.fits(now, cost)),
            Self::Controller => {
                (budget.controller()).is_none_or(|it| it.fits(now, budget.held(&Unit::Calls)))
            }
        }
    }

    /// [`Step::take`], likewise.
    #[inline(never)]
    fn take_other(
        &self,
        budget: &Budget,
        state: &mut StepState,
        call: Call,
        tightest: Option<&mut Tightest>,
    ) -> bool {
        let (now, cost) = (time_at(budget, call), call.cost);
        match self {
            Self::Linear(LinearStep { general: step, .. }) | Self::Meter(step) => {
                step.take(budget, state, call, tightest)
            }
            Self::FromRelease(rule) => {
                // The call is among those held by now.
                let held = held_if_room(rule, budget, now, 0);
                if let Some((held, tightest)) = held.zip(tightest) {
                    let status = explain::status(rule, budget.hot(), now, held);
                    tightest.offer(status, rule.amount(cost));
                }
                held.is_some()
            }
            Self::Feedback => budget.feedback().is_none_or(|it| it.take(now, cost)),
            Self::Controller => {
                let others = budget.held(&Unit::Calls).saturating_sub(1);
                (budget.controller()).is_none_or(|it| it.take(now, cost, others))
            }
        }
    }
}

impl Step for AnyStep {
    #[inline(always)]
    fn read<'a>(&self, budget: &Budget<'a>) -> StepState<'a> {
        match self {
            Self::Linear(step) => step.read(budget),
            Self::Meter(step) => step.read(budget),
            _ => StepState::default(),
        }
    }

    #[inline(always)]
    fn check(
        &self,
        budget: &Budget,
        state: &mut StepState,
        call: Call,
        writes_first: bool,
    ) -> bool {
        match self {
            Self::Linear(step) if call.is_covered => step.check(budget, state, call, writes_first),
            _ => self.check_other(budget, cold(call), writes_first),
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
        match self {
            Self::Linear(step) if call.is_covered => step.take(budget, state, call, tightest),
            _ => self.take_other(budget, state, cold(call), tightest),
        }
    }

    fn undo(&self, budget: &Budget, receipt: u64, call: Call) {
        match self {
            Self::Linear(step) => step.undo(budget, receipt, call),
            Self::Meter(step) => step.undo(budget, receipt, call),
            Self::FromRelease(_) => {}
            Self::Feedback => _ = budget.feedback().inspect(|it| it.undo(call.cost)),
            Self::Controller => _ = budget.controller().inspect(|it| it.undo(call.cost)),
        }
    }

    fn refusal(&self, budget: &Budget, state: StepState, call: Call) -> Option<Refusal> {
        match self {
            Self::Linear(step) if call.is_covered => step.refusal(budget, state, call),
            _ => self.as_meter()?.refusal(budget, state, call),
        }
    }

    #[inline(always)]
    fn has_receipt(&self) -> bool {
        !matches!(self, Self::Feedback | Self::Controller)
    }
}

fn time_at(budget: &Budget, call: Call) -> u64 {
    call.time(budget.node.table.offset).get()
}

/// What is held against `rule`, if `amount` fits beside that. A release fills its window before it
/// leaves those held, and this reads them in the opposite order, so a permit is always seen in one.
fn held_if_room(rule: &Rule, budget: &Budget, now: u64, amount: u64) -> Option<u64> {
    let held = budget.held_against(rule);
    (rule.fits(budget.hot(), now, held.saturating_add(amount))).then_some(held)
}
