//! `allow` for many keys at once, in passes: hash, find the slots, read the clock, decide.
//!
//! Each pass has the processor fetch what the next will read, so the keys' cache misses overlap.
//!
//! A pass has up to 64 keys, and under one `burst` or `paced` limit they share a reading of the
//! clock. Keys that have no slot yet, and those under `concurrent` or `from release`, gain nothing
//! over a loop.

use arrayvec::ArrayVec;

use super::attempt::{Budgets, Verdict, attempt};
use super::budget::Budget;
use super::plan::Plan;
use super::step::Call;
use super::{Chain, call};
use crate::Key;
use crate::limit::CostRef;
use crate::sys::memory::prefetch;
use crate::table::SlotRef;

/// The most budgets in one round of the passes.
const BATCH: usize = 64;

/// Decides for each of `keys`, which the first `keyed` levels of `template` get, and counts the
/// calls. The answers are those that one call after another would get.
pub(crate) fn allow_each(
    template: &Chain,
    keyed: usize,
    keys: &[impl Key],
    cost: CostRef,
    passed: &mut [bool],
) {
    let plan = &*template.plan;
    let round = BATCH / plan.nodes.len();
    for (keys, passed) in keys.chunks(round).zip(passed.chunks_mut(round)) {
        let mut hashes = ArrayVec::<u64, BATCH>::new();
        // A round trip or a lease costs more than batching saves.
        if !plan.allow_needs_lease {
            hash(template, keyed, keys, &mut hashes);
        }
        let alone = |index: usize| call::answer_for_key(template, keyed, &keys[index], cost);
        decide_round(plan, &hashes, cost, passed, &alone);
    }
}

/// Each key's hash at each level, as far as the first key that is too long.
#[inline(always)]
fn hash(template: &Chain, keyed: usize, keys: &[impl Key], hashes: &mut ArrayVec<u64, BATCH>) {
    for key in keys {
        for (level, (node, mut hash)) in template.as_ref().levels().enumerate() {
            if level < keyed {
                let Some(own) = node.table.hash(key) else {
                    return;
                };
                hash = own;
                node.table.prefetch(hash);
            }
            hashes.push(hash);
        }
    }
}

/// `alone` decides for a key whose budgets are not ordinary, or have changed since they were found.
/// It also gets a key with no slot, since giving it one early could take an earlier key's.
fn decide_round(
    plan: &Plan,
    hashes: &[u64],
    cost: CostRef,
    passed: &mut [bool],
    alone: &dyn Fn(usize) -> bool,
) {
    let (depth, mut slots) = (plan.nodes.len(), [None; BATCH]);
    for ((node, &hash), slot) in plan.nodes.iter().cycle().zip(hashes).zip(&mut slots) {
        *slot = node
            .table
            .find(hash)
            .inspect(|it| prefetch(it.hot_onwards()));
    }
    let first_word = |slot: &Option<SlotRef>| Some((*slot)?.hot_onwards().first()?.load());
    let mut words = [0; BATCH];
    for (word, slot) in words.iter_mut().zip(&slots) {
        *word = first_word(slot).unwrap_or(0);
    }
    let call = plan.call(cost);
    for (index, passed) in passed.iter_mut().enumerate() {
        let own = index * depth..(index + 1) * depth;
        let answer = match plan.single.as_ref().zip(cost.as_number()) {
            Some((single, cost)) => slots[index].filter(|it| it.is_unchanged()).and_then(
                #[inline(always)]
                |slot| {
                    let now = |word| {
                        if word == words[index] {
                            call.now
                        } else {
                            plan.clock.now()
                        }
                    };
                    single.allow_in(plan, hashes[index], slot, now, cost)
                },
            ),
            None => (hashes.get(own.clone()))
                .and_then(|hashes| attempt_on(plan, hashes, &slots[own], call)),
        };
        *passed = answer.unwrap_or_else(|| alone(index));
        plan.count(*passed);
    }
}

/// A grant on the time of `call`. A refusal does not count, since its words may be newer than that.
#[inline(never)]
fn attempt_on(plan: &Plan, hashes: &[u64], slots: &[Option<SlotRef>], call: Call) -> Option<bool> {
    let mut budgets = Budgets::new();
    for ((node, &hash), &slot) in plan.nodes.iter().zip(hashes).zip(slots) {
        let slot = slot.filter(|it| it.is_unchanged())?;
        budgets.push(Budget::ordinary(node, hash, slot, node.flags.word(hash))?);
    }
    (attempt(plan, &budgets, &plan.allow_steps, &call, None) == Verdict::Granted).then_some(true)
}
