//! One try at a call: read and check every step, take each, validate, and roll back if anything was
//! lost.
//!
//! Checking first means that a refusal spends nothing. A take can still lose a race, and the steps
//! before it are then given back and the call starts over. So does a call whose slot or limits
//! changed under it, which it finds by reading their words again after its own writes.
//!
//! Nothing is refunded in a slot that has changed hands or been reset, where what was taken may
//! have become another's. `allow` under a single limit reads no cold word, so where it races a
//! pause or an update in a slot that has had a reset or a refund, its permit may stay spent.

use std::borrow::Borrow;

use arrayvec::ArrayVec;

use super::budget::Budget;
use super::charge::Charge;
use super::plan::{MAX_LEVELS, MAX_STEPS, Plan};
use super::step::{Call, Step};
use crate::sys::sync::Backoff;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Granted,
    Refused,
    /// Nothing is kept, and the call must start over.
    Raced,
}

pub(super) type Budgets<'a> = ArrayVec<Budget<'a>, MAX_LEVELS>;

/// For each step, the word that it read and, once it is taken, its receipt.
pub(super) type Values = ArrayVec<u64, MAX_STEPS>;

pub(super) struct Attempt<'a, S> {
    plan: &'a Plan,
    budgets: &'a [Budget<'a>],
    /// Each with its level among the budgets.
    steps: &'a [(usize, S)],
    values: &'a mut [u64],
}

impl<'a, S: Borrow<Step>> Attempt<'a, S> {
    /// Reads the steps into `values`, which is empty. The time of the call is read afterwards.
    #[inline(always)]
    pub(super) fn read(
        plan: &'a Plan,
        budgets: &'a [Budget<'a>],
        steps: &'a [(usize, S)],
        values: &'a mut Values,
    ) -> Self {
        for (level, step) in steps {
            values.push(step.borrow().read(|| &budgets[*level]));
        }
        Self {
            plan,
            budgets,
            steps,
            values: &mut values[..steps.len()],
        }
    }

    /// Checks and takes. The first step needs no check, since its take keeps nothing if there is no
    /// room.
    #[inline(always)]
    pub(super) fn run(self, call: &Call, charge: Option<&mut Charge>) -> Verdict {
        match self.check_from(1, call) {
            true => self.take(call, charge),
            false if self.is_valid() => Verdict::Refused,
            false => Verdict::Raced,
        }
    }

    /// Whether all the steps from the `first` on have room.
    #[inline(always)]
    pub(super) fn check_from(&self, first: usize, call: &Call) -> bool {
        for index in first..self.steps.len() {
            let (level, step) = &self.steps[index];
            if !(step.borrow()).check(|| &self.budgets[*level], self.values[index], call) {
                return false;
            }
        }
        true
    }

    /// Takes every step and validates. What a lease needs of the takes goes into `charge`.
    #[inline(always)]
    pub(super) fn take(self, call: &Call, mut charge: Option<&mut Charge>) -> Verdict {
        for (index, (level, step)) in self.steps.iter().enumerate() {
            let (budget, old) = (|| &self.budgets[*level], self.values[index]);
            match (step.borrow()).take(budget, old, call, charge.as_deref_mut()) {
                Some(receipt) => self.values[index] = receipt,
                // With no waiters, nobody has to hear of what the take may have put back.
                None if index == 0 && self.budgets.iter().all(Budget::is_unchanged) => {
                    return Verdict::Refused;
                }
                None => return self.roll_back(index, call),
            }
        }
        match self.is_valid() {
            true => Verdict::Granted,
            false => {
                let taken = self.steps.len();
                self.roll_back(taken, call)
            }
        }
    }

    #[inline(always)]
    fn is_valid(&self) -> bool {
        for budget in self.budgets {
            if !budget.is_valid() {
                return false;
            }
        }
        true
    }

    /// Gives back the first steps, which were `taken`.
    #[inline(always)]
    pub(super) fn roll_back(self, taken: usize, call: &Call) -> Verdict {
        undo(
            self.plan,
            self.budgets,
            self.steps,
            &self.values[..taken],
            call,
        );
        Verdict::Raced
    }
}

#[cold]
#[inline(never)]
fn undo<S: Borrow<Step>>(
    plan: &Plan,
    budgets: &[Budget],
    steps: &[(usize, S)],
    receipts: &[u64],
    call: &Call,
) {
    let call = Call::now(&plan.clock, call.cost);
    for ((level, step), &receipt) in steps.iter().zip(receipts).rev() {
        step.borrow().undo(&budgets[*level], call, receipt);
    }
    // A waiter may have seen what was taken and given back.
    for budget in budgets {
        plan.review(budget.node, budget.keys_affected());
    }
    Backoff::new().spin();
}
