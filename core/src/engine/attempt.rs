//! One try at a call: check every step, take each, validate, and roll back if anything was lost.
//!
//! Checking first means that a refusal writes nothing. A take can still lose a race, and the steps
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

/// One try at `steps`, each with its level among `budgets`, which were found before the time of
/// `call`. What a lease needs of the takes goes into `charge`.
///
/// The first step needs no check, since its take writes nothing if there is no room.
#[inline(always)]
pub(super) fn attempt<S: Borrow<Step>>(
    plan: &Plan,
    budgets: &[Budget],
    steps: &[(usize, S)],
    call: &Call,
    charge: Option<&mut Charge>,
) -> Verdict {
    let [_, later @ ..] = steps else {
        return Verdict::Raced;
    };
    match check(budgets, later, call) {
        true => take(plan, budgets, steps, call, charge),
        false if are_valid(budgets) => Verdict::Refused,
        false => Verdict::Raced,
    }
}

#[inline(always)]
pub(super) fn check<S: Borrow<Step>>(
    budgets: &[Budget],
    steps: &[(usize, S)],
    call: &Call,
) -> bool {
    for (level, step) in steps {
        if !step.borrow().check(|| &budgets[*level], call) {
            return false;
        }
    }
    true
}

#[inline(always)]
pub(super) fn take<S: Borrow<Step>>(
    plan: &Plan,
    budgets: &[Budget],
    steps: &[(usize, S)],
    call: &Call,
    mut charge: Option<&mut Charge>,
) -> Verdict {
    let mut receipts = ArrayVec::<u64, MAX_STEPS>::new();
    for (level, step) in steps {
        match step
            .borrow()
            .take(|| &budgets[*level], call, charge.as_deref_mut())
        {
            Some(receipt) => receipts.push(receipt),
            None if receipts.is_empty() && budgets.iter().all(Budget::is_unchanged) => {
                return Verdict::Refused;
            }
            None => return roll_back(plan, budgets, steps, &receipts, call),
        }
    }
    match are_valid(budgets) {
        true => Verdict::Granted,
        false => roll_back(plan, budgets, steps, &receipts, call),
    }
}

#[inline(always)]
fn are_valid(budgets: &[Budget]) -> bool {
    for budget in budgets {
        if !budget.is_valid() {
            return false;
        }
    }
    true
}

/// Gives back the steps that have `receipts`.
#[cold]
#[inline(never)]
pub(super) fn roll_back<S: Borrow<Step>>(
    plan: &Plan,
    budgets: &[Budget],
    steps: &[(usize, S)],
    receipts: &[u64],
    call: &Call,
) -> Verdict {
    let call = Call::now(&plan.clock, call.cost);
    for ((level, step), &receipt) in steps.iter().zip(receipts).rev() {
        step.borrow().undo(&budgets[*level], call, receipt);
    }
    // A waiter may have seen what was taken and given back.
    for budget in budgets {
        plan.review(budget.node, budget.keys_affected());
    }
    Backoff::new().spin();
    Verdict::Raced
}
