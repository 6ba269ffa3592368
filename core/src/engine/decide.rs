//! The decision for any call in the process or in shared memory. It finds the call's budgets and
//! makes an [`Attempt`] on them: first as if they were ordinary, and then in full.
//!
//! With nobody waiting, three cases allocate, besides making or settling a cost by name: a table
//! that grows, first overflows or first counts held units, a lease on a chain with more than 16
//! rate limits in all, and a thread's first call that meets overrides or a closed key.

use arrayvec::ArrayVec;

use super::attempt::{Attempt, Budgets, Values, Verdict};
use super::budget::{Budget, OverridesGuard};
use super::charge::{Charge, Receipts};
use super::lease::Outcome;
use super::plan::{MAX_LEVELS, MAX_STEPS};
use super::step::{Call, Step};
use super::{ChainRef, Lease, Node, explain, learning, shared};
use crate::limit::CostRef;
use crate::sys::clock::Clock;

/// How a call stands to those who wait.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// It will not wait, so it passes waiters that are due and have not gone on.
    NoWait,
    /// It can wait, and leaves all such judgements to the queue.
    MayWait,
    /// It is the waiter whose turn has come.
    Notified,
}

/// Adds the call's budget at each level to `budgets`. False unless all are
/// [ordinary](Budget::ordinary).
#[inline(always)]
fn find_ordinary<'a>(chain: ChainRef<'a>, budgets: &mut Budgets<'a>) -> bool {
    for (node, hash) in chain.levels() {
        let found = match node.table.is_keyed() {
            true => find_key(node, hash, &chain.plan.clock, budgets),
            false => Budget::of_plain(node).map(|it| budgets.push(it)),
        };
        if found.is_none() {
            return false;
        }
    }
    true
}

#[inline(never)]
fn find_key<'a>(node: &'a Node, hash: u64, clock: &Clock, budgets: &mut Budgets<'a>) -> Option<()> {
    Budget::of_key(node, hash, clock).map(|it| budgets.push(it))
}

/// Takes `cost` if it is there, and keeps nothing.
#[inline(never)]
pub(super) fn allow(chain: ChainRef, cost: CostRef) -> bool {
    let (plan, mut budgets) = (&**chain.plan, Budgets::new());
    if !plan.allow_needs_lease && find_ordinary(chain, &mut budgets) {
        let mut values = Values::new();
        let attempt = Attempt::read(plan, &budgets, &plan.allow_steps, &mut values);
        let call = Call::now(&plan.clock, cost).within(&plan.covered);
        match attempt.run(&call, None) {
            Verdict::Granted => return true,
            Verdict::Refused => return false,
            Verdict::Raced => {}
        }
    }
    super::call::allow_by_lease(chain, cost)
}

/// A lease, or why there is none now. It asks no backend.
#[inline(never)]
pub(super) fn acquire(chain: ChainRef, cost: CostRef, mode: Mode) -> Outcome {
    let (plan, mut budgets) = (&**chain.plan, Budgets::new());
    if find_ordinary(chain, &mut budgets) {
        let mut values = Values::new();
        let attempt = Attempt::read(plan, &budgets, &plan.steps, &mut values);
        let call = plan.call(cost);
        let mut charge = Charge::new(&budgets[0], call);
        match attempt.run(&call, Some(&mut charge)) {
            Verdict::Granted => return Ok(Lease::new(chain.to_owned(), charge)),
            Verdict::Refused => {
                // A take that lost a race was refused for a word that is newer than `call`.
                if let Some(refusal) = explain::ordinary(&budgets, plan.call(cost)) {
                    return Err(refusal);
                }
            }
            Verdict::Raced => {}
        }
    }
    acquire_in_full(chain, cost, mode)
}

/// The same on any budgets: with overrides, pauses, waiters and overflow, for as many tries as it
/// takes.
#[inline(never)]
fn acquire_in_full(chain: ChainRef, cost: CostRef, mode: Mode) -> Outcome {
    let (plan, mut is_first_try) = (&**chain.plan, true);
    loop {
        let mut guards = ArrayVec::<OverridesGuard, MAX_LEVELS>::new();
        let (now, mut budgets) = (&mut chain.now(), Budgets::new());
        for (node, hash) in chain.levels() {
            node.sweep_overrides(now);
            node.table.maintain();
            let budget = Budget::open(node, hash, &plan.clock);
            let own = node.live_overrides(hash, budget.slot, now);
            let guard = OverridesGuard::new(node, hash, own);
            if is_first_try && (budget.slot.id().is_overflow() || guard.overflows()) {
                node.count_overflow();
            }
            guards.push(guard);
            budgets.push(budget);
        }
        is_first_try = false;
        let mut budgets: Budgets = budgets
            .into_iter()
            .zip(&guards)
            .map(|(it, guard)| it.with(guard))
            .collect();
        if let Some(level) = budgets.iter().position(|it| learning::must_start(it, now)) {
            learning::start(chain, level, cost);
            continue;
        }
        let is_open = budgets.iter_mut().all(|budget| budget.admits_calls(now));
        let waiter = || {
            explain::waiter_in_the_way(chain, cost, mode)
                .or_else(|| shared::waiter_elsewhere(&budgets, mode, now))
        };
        if let Some(refusal) = is_open.then(waiter).flatten() {
            return Err(refusal);
        }
        let mut steps = ArrayVec::<(usize, &Step), MAX_STEPS>::new();
        for (level, budget) in budgets.iter().enumerate() {
            steps.extend(budget.steps().map(|step| (level, step)));
        }
        let (covered, mut values) = (Step::covered(steps.iter().map(|it| it.1)), Values::new());
        let attempt = Attempt::read(plan, &budgets, &steps, &mut values);
        // A reading from before a pause was resumed, or before an update, is too old to charge at.
        let call = Call::now(&plan.clock, cost).within(&covered);
        if !is_open || !attempt.check_from(0, &call) {
            match explain::obstacle(chain, &mut chain.now(), cost) {
                Some(refusal) => return Err(refusal),
                // The obstacle has gone meanwhile.
                None => continue,
            }
        }
        let (mut charge, mut receipts) = (Charge::new(&budgets[0], call), Receipts::new());
        let verdict = match shared::take(&budgets, cost, &mut receipts) {
            true => attempt.take(&call, Some(&mut charge)),
            false => attempt.roll_back(0, &call),
        };
        if verdict == Verdict::Granted {
            // A call that passed a waiter may have taken what had let that one move on.
            for budget in budgets.iter().filter(|_| mode != Mode::Notified) {
                plan.review(budget.node, budget.keys_affected());
            }
            charge.add_shared(&receipts);
            return Ok(Lease::new(chain.to_owned(), charge));
        }
        shared::undo(chain, &mut receipts);
    }
}
