//! `allow` for many keys at once, in passes: hash, find the slots, give new keys theirs, read the
//! clock, decide.
//!
//! Each pass has the processor fetch what the next will read, so the keys' cache misses overlap.
//!
//! The passes run in rounds of 64 keys, divided by the chain's levels. A round's keys share a reading
//! of the clock, unless their only limit is a window or a token bucket. Keys under `concurrent` or
//! `from release`, or in a backend, gain nothing over a loop.

use arrayvec::ArrayVec;

use super::attempt::{Attempt, Findings, Holding, Verdict};
use super::budget::Budget;
use super::fast::Single;
use super::plan::MAX_LEVELS;
use super::shape::AnyShape;
use super::step::{AnyStep, Call, Kind};
use super::{Chain, call};
use crate::key::Key;
use crate::limit::CostRef;
use crate::sys::sync::Word;
use crate::table::{BATCH, Found, SlotRef};

/// Decides for each of `keys`, which the first `keyed` levels of `template` get, and counts the
/// calls. The answers are those that one call after another would get.
pub(crate) fn allow_each(
    template: &Chain,
    keyed: usize,
    mut keys: &[impl Key],
    cost: CostRef,
    mut passed: &mut [bool],
) {
    let plan = &*template.plan;
    while let [first, ..] = keys {
        // A round trip or a lease costs more than batching saves.
        let mut decided = match plan.allow_needs_lease {
            true => 0,
            false => decide_round(template, keyed, keys, cost, passed),
        };
        if decided == 0 {
            (passed[0], decided) = (call::allow_key(template, keyed, first, cost), 1);
        }
        (keys, passed) = (&keys[decided..], &mut passed[decided..]);
    }
}

/// Decides for the first few keys, up to one that is too long, and returns their number. A key is
/// decided alone if it got no slot, or its budgets are not ordinary or have changed since.
#[inline(always)]
fn decide_round(
    template: &Chain,
    keyed: usize,
    keys: &[impl Key],
    cost: CostRef,
    passed: &mut [bool],
) -> usize {
    let plan = &*template.plan;
    let mut count = keys.len().min(BATCH / plan.nodes.len());
    // All the keys at the first level, then all at the second, and so on.
    let mut found = [(0, None); BATCH];
    for (level, (node, fixed)) in template.as_ref().levels().enumerate() {
        let hashes = keys.iter().map_while(|key| match level < keyed {
            true => node.table.hash(key),
            false => Some(fixed),
        });
        let found = &mut found[level * count..][..count];
        count = node.table.find_each(hashes, found, &plan.clock);
    }
    let passed = &mut passed[..count];
    match plan.single.as_ref().zip(cost.as_number()) {
        Some((single, cost)) => decide_single(template, single, &found[..count], cost, passed),
        None => decide_chains(template, &found, cost, passed),
    }
    count
}

fn decide_single(
    template: &Chain,
    single: &Single,
    found: &[Found],
    cost: u64,
    passed: &mut [bool],
) {
    let (plan, mut words) = (&*template.plan, [0; BATCH]);
    if single.is_linear() {
        for (word, (_, slot)) in words.iter_mut().zip(found) {
            *word = slot.and_then(SlotRef::only_word).map_or(0, Word::load);
        }
    }
    let shared_now = plan.clock.now();
    for ((&(hash, slot), &word), passed) in found.iter().zip(&words).zip(passed) {
        let now = |old| {
            if old == word {
                shared_now
            } else {
                plan.clock.now()
            }
        };
        if let Some(slot) = slot
            && let Some(answer) = single.allow_in(plan, hash, slot, now, cost)
        {
            plan.count(answer);
            *passed = answer;
        } else {
            *passed = call::allow_hash(template, single, hash, cost);
        }
    }
}

fn decide_chains(template: &Chain, found: &[Found], cost: CostRef, passed: &mut [bool]) {
    let (plan, count) = (&*template.plan, passed.len());
    let call = AnyStep::accept(&plan.steps, Call::now(&plan.clock, cost));
    for (key, passed) in passed.iter_mut().enumerate() {
        let levels = || plan.nodes.iter().zip(found[key..].iter().step_by(count));
        let mut budgets = ArrayVec::<_, MAX_LEVELS>::new();
        budgets.extend(levels().map_while(|(node, &(hash, slot))| {
            let slot = slot.filter(|it| it.is_unchanged())?;
            Budget::ordinary(node, hash, slot, node.flags.word(hash))
        }));
        // A refusal does not count, since the words may be newer than the time.
        *passed = call
            .filter(|_| budgets.len() == plan.nodes.len())
            .is_some_and(|call| {
                Attempt::<AnyShape, AnyStep, _>::read(
                    plan,
                    &budgets,
                    AnyStep::list(&plan.steps),
                    Holding::Never,
                    &mut Findings::new(),
                )
                .run(call)
                    == Verdict::Granted
            })
            || call::decide_for_hashes(template, levels().map(|(_, it)| it.0), cost);
        plan.count(*passed);
    }
}
