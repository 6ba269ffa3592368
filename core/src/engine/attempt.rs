//! One try at a call: read and check every step, take each, validate, and roll back if anything was
//! lost. A lease is also [held](super::hold) at each level.
//!
//! Checking first means that a refusal spends nothing. A take can still lose a race, and the steps
//! before it are then given back and the call starts over. So does a call whose slot or limits
//! changed under it, which it finds by reading their words again after its own writes.
//!
//! Nothing is refunded in a slot that has changed hands or been reset, where what was taken may
//! have become another's. `allow` under a single limit reads no cold word, so where it races a
//! pause or an update in a slot that has had a reset or a refund, its permit may stay spent.

use std::borrow::Borrow;
use std::marker::PhantomData;

use arrayvec::ArrayVec;

use super::budget::{Budget, stop_holding};
use super::charge::{Charge, LevelCharge, Receipts};
use super::explain::Tightest;
use super::plan::Plan;
use super::shape::{List, Shape, all, for_each};
use super::step::{Call, Step, StepState};
use crate::limit::CostRef;
use crate::refusal::Refusal;
use crate::sys::sync::{Backoff, cold_path};
use crate::table::{MaxHeld, Width};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Granted,
    Refused,
    /// Nothing is kept, and the call must start over.
    Raced,
}

/// When a call is counted among the held leases.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holding {
    /// As for `allow`.
    Never,
    /// The rule, since a place can be given back in full, and a permit cannot.
    BeforeSteps,
    /// Where no limit counts leases, and the first step is a meter that can refuse by its take.
    AfterSteps,
}

/// A try on a chain of shape `S`, whose steps are all of kind `K` and are listed as `T`.
pub(super) struct Attempt<'a, 'b, S, K, T> {
    plan: &'a Plan,
    budgets: &'b [Budget<'a>],
    /// Each with its level among the budgets.
    steps: &'a [(usize, T)],
    states: &'b mut [StepState<'a>],
    tightest: &'b mut Tightest,
    holding: Holding,
    held: HeldLevels,
    types: PhantomData<(S, K)>,
}

/// Room for what a try finds. It is apart from the attempt, which can then stay in registers.
pub(super) struct Findings<'a, S: Shape> {
    states: S::PerStep<StepState<'a>>,
    tightest: Tightest,
}

impl<S: Shape> Findings<'_, S> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self {
            states: Default::default(),
            tightest: Tightest::default(),
        }
    }
}

/// The levels at which a call is held so far.
#[derive(Clone, Copy, Default)]
struct HeldLevels {
    count: usize,
    /// A bit for each at which it is [`Width::Wide`].
    wide: u8,
}

impl HeldLevels {
    #[inline(always)]
    fn add(&mut self, width: Width) {
        self.wide |= u8::from(width == Width::Wide) << self.count;
        self.count += 1;
    }

    #[inline(always)]
    fn width(self, level: usize) -> Width {
        match self.wide >> level & 1 {
            0 => Width::Packed,
            _ => Width::Wide,
        }
    }
}

impl<'a, 'b, S: Shape, K: Step + 'a, T: Borrow<K>> Attempt<'a, 'b, S, K, T> {
    /// Reads the steps. The time of the call is read afterwards.
    #[inline(always)]
    pub(super) fn read(
        plan: &'a Plan,
        budgets: &'b [Budget<'a>],
        steps: &'a [(usize, T)],
        holding: Holding,
        Findings { states, tightest }: &'b mut Findings<'a, S>,
    ) -> Self {
        let steps = S::SIZE.map_or(steps, |(_, count)| &steps[..count]);
        let states = states.fill(
            steps.len(),
            #[inline(always)]
            |index| {
                let (level, step) = &steps[index];
                Some(step.borrow().read(&budgets[S::level_of(index, *level)]))
            },
        );
        Self {
            plan,
            budgets,
            steps,
            states: states.expect("every step was read"),
            holding,
            held: HeldLevels::default(),
            tightest,
            types: PhantomData,
        }
    }

    #[inline(always)]
    fn step(&self, index: usize) -> (&'a K, &'b Budget<'a>) {
        let (level, step) = &self.steps[index];
        (step.borrow(), &self.budgets[S::level_of(index, *level)])
    }

    /// Checks and takes. A place or a meter that is written first goes unchecked, since it keeps
    /// nothing if there is no room. A refusal counts only if the budgets
    /// [are unchanged](Self::is_unchanged) afterwards.
    #[inline(always)]
    pub(super) fn run(&mut self, call: Call) -> Verdict {
        match self.check_from(1, call) {
            true => self.take(call),
            false => Verdict::Refused,
        }
    }

    /// Whether there is room for every write of the call, from the `first` on.
    #[inline(always)]
    pub(super) fn check_from(&mut self, first: usize, call: Call) -> bool {
        let (budgets, holds_first) = (self.budgets, self.holding == Holding::BeforeSteps);
        let has_places = !holds_first
            || all::<S>(
                budgets.len(),
                #[inline(always)]
                |level| {
                    level < first
                        || budgets[level]
                            .lease_limits()
                            .check(&budgets[level], call.cost)
                },
            );
        has_places
            && all::<S>(
                self.steps.len(),
                #[inline(always)]
                |index| {
                    let (step, budget) = self.step(index);
                    let writes_first = index < first && !holds_first;
                    step.check(budget, &mut self.states[index], call, writes_first)
                },
            )
    }

    /// Takes all that was checked, and validates.
    #[inline(always)]
    pub(super) fn take(&mut self, call: Call) -> Verdict {
        let mut taken = 0;
        let is_complete = (self.holding != Holding::BeforeSteps || self.hold(call.cost, true))
            && all::<S>(
                self.steps.len(),
                #[inline(always)]
                |index| {
                    let (step, budget) = self.step(index);
                    let tightest = (self.holding != Holding::Never).then_some(&mut *self.tightest);
                    let is_taken = step.take(budget, &mut self.states[index], call, tightest);
                    taken += usize::from(is_taken);
                    is_taken
                },
            )
            && (self.holding != Holding::AfterSteps || self.hold(call.cost, false));
        // With no waiters, nobody has to hear of what a failed first write may have put back.
        let is_refused = !is_complete && taken == 0 && self.held.count == 0;
        match is_complete {
            true if self.is_unchanged() => Verdict::Granted,
            false if is_refused && self.is_unchanged() => Verdict::Refused,
            _ => self.after_race(taken, is_complete, call.cost),
        }
    }

    /// Counts the call as held at every level, if the limits have room for that.
    #[inline(always)]
    fn hold(&mut self, cost: CostRef, is_limited: bool) -> bool {
        all::<S>(
            self.budgets.len(),
            #[inline(always)]
            |level| {
                let (budget, limits) = (&self.budgets[level], self.budgets[level].lease_limits());
                let most = if is_limited {
                    &limits.most
                } else {
                    &MaxHeld::ANY
                };
                let Some(width) = budget.start_holding(cost, most) else {
                    return false;
                };
                self.held.add(width);
                !is_limited || limits.confirm(budget, cost, self.tightest)
            },
        )
    }

    #[inline(always)]
    pub(super) fn is_unchanged(&self) -> bool {
        all::<S>(
            self.budgets.len(),
            #[inline(always)]
            |level| self.budgets[level].is_unchanged(),
        )
    }

    /// [`keep_or_undo`] for the places held and the first steps, which were `taken`.
    #[inline(always)]
    pub(super) fn after_race(&self, taken: usize, is_complete: bool, cost: CostRef) -> Verdict {
        cold_path();
        let mut receipts = S::PerStep::default();
        let receipts = receipts.fill(
            self.steps.len(),
            #[inline(always)]
            |index| Some(self.states[index].receipt),
        );
        let (plan, writes) = (
            self.plan,
            Writes {
                steps: &self.steps[..taken],
                receipts: receipts.unwrap_or_default(),
                held: self.held,
                is_complete,
            },
        );
        S::with_budgets(self.budgets, |budgets| {
            keep_or_undo::<K>(plan, budgets, writes, cost)
        })
    }

    /// What stopped a call that was refused, unless that has gone or anything that it read has
    /// changed. It looks at the steps alone.
    #[inline(always)]
    pub(super) fn refusal(&self, call: Call) -> Option<Refusal> {
        let mut found = None;
        for_each::<S>(
            self.steps.len(),
            #[inline(always)]
            |index| {
                let (step, budget) = self.step(index);
                if let Some(refusal) = step.refusal(budget, self.states[index], call) {
                    refusal.join(&mut found);
                }
            },
        );
        let are_current = all::<S>(
            self.steps.len(),
            #[inline(always)]
            |index| self.states[index].is_current(),
        );
        if are_current && self.is_unchanged() {
            found
        } else {
            None
        }
    }

    /// What a lease keeps of a call that was granted.
    #[inline(always)]
    pub(super) fn charge(&self, call: Call) -> Charge {
        let (mut levels, mut receipts) = (ArrayVec::new(), Receipts::new());
        let mut is_awaited = false;
        for_each::<S>(
            self.budgets.len(),
            #[inline(always)]
            |level| {
                let budget = &self.budgets[level];
                levels.push(LevelCharge::new(budget, self.held.width(level)));
                is_awaited |= budget.lease_limits().is_awaited;
            },
        );
        for_each::<S>(
            self.steps.len(),
            #[inline(always)]
            |index| {
                if self.step(index).0.has_receipt() {
                    receipts.push(self.states[index].receipt);
                }
            },
        );
        let at = match call.now {
            0 => 0,
            _ => call.time(self.budgets[0].node.table.offset).get(),
        };
        Charge::new(call.cost, at, is_awaited, *self.tightest, levels, receipts)
    }
}

/// What a try has written.
struct Writes<'a, T> {
    steps: &'a [(usize, T)],
    receipts: &'a [u64],
    held: HeldLevels,
    /// Whether that is all that the call needs.
    is_complete: bool,
}

/// Keeps `writes` if they are complete and count, although a budget has changed. Otherwise it gives
/// them back.
#[inline(never)]
fn keep_or_undo<K: Step>(
    plan: &Plan,
    budgets: &[Budget],
    writes: Writes<impl Borrow<K>>,
    cost: CostRef,
) -> Verdict {
    if writes.is_complete && budgets.iter().all(Budget::is_valid) {
        return Verdict::Granted;
    }
    let call = Call::now(&plan.clock, cost);
    for ((level, step), &receipt) in writes.steps.iter().zip(writes.receipts).rev() {
        step.borrow().undo(&budgets[*level], receipt, call);
    }
    for (level, budget) in budgets[..writes.held.count].iter().enumerate() {
        stop_holding(budget.node, budget.slot, cost, writes.held.width(level));
    }
    // A waiter may have seen what was taken and given back.
    for budget in budgets {
        plan.review(budget.node, budget.keys_affected());
    }
    Backoff::new().spin();
    Verdict::Raced
}
