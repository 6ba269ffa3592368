//! The decision for any call in the process or in shared memory. It finds the call's budgets and
//! makes an [`Attempt`] on them: first as if they were ordinary, and then in full.
//!
//! With nobody waiting, three cases allocate, besides making or settling a cost by name: a table
//! that grows, first overflows or first counts held units, a lease on a chain with more than 16
//! rate limits in all, and a thread's first call that meets overrides, a closed key or a
//! concurrency limit in shared memory.

use arrayvec::ArrayVec;

use super::attempt::{Attempt, Findings, Holding, Verdict};
use super::budget::{Budget, OverridesGuard};
use super::charge::Receipts;
use super::lease::Outcome;
use super::plan::{MAX_LEVELS, MAX_STEPS};
use super::shape::{AnyShape, List, Shape};
use super::step::{AnyStep, Call, Kind};
use super::{ChainRef, Lease, explain, learning, shared};
use crate::limit::{AsCost, CostRef};
use crate::sys::sync::cold_path;

type Budgets<'a> = ArrayVec<Budget<'a>, MAX_LEVELS>;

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

/// Takes `cost` if it is there, and keeps nothing.
#[inline(always)]
pub(super) fn allow(chain: ChainRef, cost: CostRef) -> bool {
    match cost.as_number() {
        Some(cost) => (chain.plan.dispatch.allow)(chain, cost),
        None => allow_as::<AnyShape, AnyStep, _>(chain, cost),
    }
}

/// A lease, or why there is none now. It asks no backend, and the caller counts the call.
#[inline(always)]
pub(crate) fn acquire(chain: ChainRef, cost: CostRef, mode: Mode) -> Outcome {
    match cost.as_number() {
        Some(cost) => (chain.plan.dispatch.acquire)(chain, cost, mode),
        None => acquire_as::<AnyShape, AnyStep, _>(chain, cost, mode),
    }
}

/// [`allow`] on a chain of shape `S`, whose steps are of kind `K`.
#[inline(never)]
pub(super) fn allow_as<S: Shape, K: Kind, C: AsCost>(chain: ChainRef, cost: C) -> bool {
    let (plan, cost) = (&**chain.plan, cost.as_cost());
    let (steps, mut budgets, mut findings) = (&plan.steps, Default::default(), Findings::new());
    if !plan.allow_needs_lease
        && let Some(budgets) = find_ordinary::<S>(chain, &mut budgets)
        && let mut attempt =
            Attempt::<S, K, _>::read(plan, budgets, K::list(steps), Holding::Never, &mut findings)
        && let Some(call) = K::accept(steps, Call::now(&plan.clock, cost))
    {
        match attempt.run(call) {
            Verdict::Granted => return true,
            Verdict::Refused if attempt.is_unchanged() => return false,
            Verdict::Refused | Verdict::Raced => {}
        }
    }
    cold_path();
    super::call::allow_by_lease(chain, cost)
}

/// [`acquire`], likewise.
#[inline(never)]
pub(super) fn acquire_as<S: Shape, K: Kind, C: AsCost>(
    chain: ChainRef,
    cost: C,
    mode: Mode,
) -> Outcome {
    let (plan, cost) = (&**chain.plan, cost.as_cost());
    let (steps, mut budgets, mut findings) = (&plan.steps, Default::default(), Findings::new());
    let is_timed = S::SIZE.map_or(plan.is_timed, |(_, steps)| steps > 0);
    let holding = match K::HOLDS_FIRST || !is_timed || plan.is_awaited {
        true => Holding::BeforeSteps,
        false => Holding::AfterSteps,
    };
    if let Some(budgets) = find_ordinary::<S>(chain, &mut budgets)
        && let mut attempt =
            Attempt::<S, K, _>::read(plan, budgets, K::list(steps), holding, &mut findings)
        && let Some(call) = match is_timed {
            true => K::accept(steps, Call::now(&plan.clock, cost)),
            false => Some(Call::at(&plan.clock, 0, cost)),
        }
    {
        match attempt.run(call) {
            Verdict::Granted => return Ok(Lease::new(chain.to_owned(), attempt.charge(call))),
            Verdict::Refused if plan.is_awaited => {
                let explain = |it: &[Budget]| explain::ordinary(it, &mut chain.now(), cost);
                if let Some(refusal) = S::with_budgets(budgets, explain) {
                    return Err(refusal);
                }
            }
            Verdict::Refused => {
                if let Some(refusal) = attempt.refusal(call) {
                    return Err(refusal);
                }
            }
            Verdict::Raced => {}
        }
    }
    cold_path();
    acquire_in_full(chain, cost, mode)
}

/// The call's budget at each level, if all are [ordinary](Budget::ordinary).
#[inline(always)]
fn find_ordinary<'a, 'b, S: Shape>(
    chain: ChainRef<'a>,
    budgets: &'b mut S::PerLevel<Budget<'a>>,
) -> Option<&'b [Budget<'a>]> {
    let (plan, hashes) = (chain.plan, &chain.keys.hashes);
    let nodes = S::SIZE.map_or(&plan.nodes[..], |(count, _)| &plan.nodes[..count]);
    let budgets = budgets.fill(
        nodes.len(),
        #[inline(always)]
        |level| match (&*nodes[level], S::is_keyed(level, &nodes[level])) {
            (node, true) => Budget::of_key(node, hashes[level], &plan.clock),
            (node, false) => Budget::of_plain(node),
        },
    );
    Some(budgets?)
}

/// The same on any budgets: with overrides, pauses, waiters and overflow, for as many tries as it
/// takes.
#[inline(never)]
pub(super) fn acquire_in_full(chain: ChainRef, cost: CostRef, mode: Mode) -> Outcome {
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
        let mut steps = ArrayVec::<(usize, &AnyStep), MAX_STEPS>::new();
        for (level, budget) in budgets.iter().enumerate() {
            steps.extend(budget.steps().map(|step| (level, step)));
        }
        let (covered, mut findings) = (
            AnyStep::covered(steps.iter().map(|it| it.1)),
            Findings::new(),
        );
        let mut attempt = Attempt::<AnyShape, AnyStep, _>::read(
            plan,
            &budgets,
            &steps,
            Holding::BeforeSteps,
            &mut findings,
        );
        // A reading from before a pause was resumed, or before an update, is too old to charge at.
        let call = Call::now(&plan.clock, cost).within(&covered);
        if !is_open || !attempt.check_from(0, call) {
            match explain::obstacle(chain, &mut chain.now(), cost) {
                Some(refusal) => return Err(refusal),
                // The obstacle has gone meanwhile.
                None => continue,
            }
        }
        let mut receipts = Receipts::new();
        let verdict = match shared::take(&budgets, cost, &mut receipts) {
            true => attempt.take(call),
            false => attempt.after_race(0, false, cost),
        };
        if verdict == Verdict::Granted {
            // A call that passed a waiter may have taken what had let that one move on.
            for budget in budgets.iter().filter(|_| mode != Mode::Notified) {
                plan.review(budget.node, budget.keys_affected());
            }
            let mut charge = attempt.charge(call);
            charge.add_shared(&receipts);
            return Ok(Lease::new(chain.to_owned(), charge));
        }
        shared::undo(chain, &mut receipts);
    }
}
