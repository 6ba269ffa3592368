//! The calls that never wait: each goes to a backend or stays in the process, and is counted.

use super::decide::{self, Mode, acquire};
use super::fast::Single;
use super::lease::Outcome;
use super::remote;
use super::{Chain, ChainRef, explain};
use crate::Key;
use crate::limit::{CostRef, Unit};

/// Takes `cost` if it is there, and keeps nothing.
#[inline(always)]
pub(crate) fn allow(chain: ChainRef, cost: CostRef) -> bool {
    let plan = &**chain.plan;
    let passed = if let Some(cost) = cost.as_number()
        && let Some(inlined) = &plan.inlined
        && let Some(passed) = inlined.allow(plan, cost)
    {
        passed
    } else if let Some(cost) = cost.as_number()
        && let Some(single) = &plan.single
        && let Some(passed) = single.allow(chain, cost)
    {
        passed
    } else {
        decide::allow(chain, cost)
    };
    plan.count(passed);
    passed
}

/// The same with `key` at the first `keyed` levels of `template`. A key that is too long is refused.
#[inline(never)]
pub(crate) fn allow_key(template: &Chain, keyed: usize, key: &impl Key, cost: CostRef) -> bool {
    let plan = &*template.plan;
    if let Some((single, cost)) = plan.single.as_ref().zip(cost.as_number())
        && let Some(hash) = single.node.table.hash(key)
    {
        return allow_hash(template, single, hash, cost);
    }
    decide_for_key(template, keyed, key, cost)
}

/// The same for a key's hash, under a single limit.
#[inline(always)]
pub(super) fn allow_hash(template: &Chain, single: &Single, hash: u64, cost: u64) -> bool {
    let plan = &*template.plan;
    let passed = match single.allow_key(plan, hash, cost) {
        Some(passed) => passed,
        None => decide_for_hashes(template, [hash], cost.into()),
    };
    plan.count(passed);
    passed
}

/// `allow` with `hashes` at the first levels of a `template` that has no backend, uncounted.
#[inline(never)]
pub(super) fn decide_for_hashes(
    template: &Chain,
    hashes: impl IntoIterator<Item = u64>,
    cost: CostRef,
) -> bool {
    let mut keys = template.keys.clone();
    (keys.hashes.iter_mut().zip(hashes)).for_each(|(place, hash)| *place = hash);
    let (plan, keys) = (&template.plan, &keys);
    decide::allow(ChainRef { plan, keys }, cost)
}

#[inline(never)]
fn decide_for_key(template: &Chain, keyed: usize, key: &impl Key, cost: CostRef) -> bool {
    let passed = template.with_key(key, keyed, |chain| decide::allow(chain, cost), || false);
    template.plan.count(passed);
    passed
}

/// `allow` as a lease that is released at once.
#[inline(never)]
pub(super) fn allow_by_lease(chain: ChainRef, cost: CostRef) -> bool {
    match chain.is_remote() {
        true => remote::allow(chain, cost),
        false => acquire(chain, cost, Mode::NoWait).is_ok(),
    }
}

/// A lease, or why there is none now.
#[inline(always)]
pub(crate) fn try_acquire(chain: ChainRef, cost: CostRef) -> Outcome {
    match chain.plan.counters.is_empty() && !chain.is_remote() {
        true => acquire(chain, cost, Mode::NoWait),
        false => acquire_and_count(chain, cost),
    }
}

/// Apart, since looking at an outcome before returning it has the compiler copy it.
fn acquire_and_count(chain: ChainRef, cost: CostRef) -> Outcome {
    let outcome = match chain.is_remote() {
        true => remote::try_acquire(chain, cost),
        false => acquire(chain, cost, Mode::NoWait),
    };
    chain.count(outcome.is_ok());
    outcome
}

/// Takes as many permits as are there, up to `most`, as one call.
pub(crate) fn allow_up_to(chain: ChainRef, most: u64) -> u64 {
    let taken = loop {
        if chain.is_remote() {
            break remote::allow_up_to(chain, most);
        }
        let cost = most.min(explain::largest_cost(chain, &mut chain.now()));
        if cost == 0 || explain::waiter_ahead(chain, Mode::NoWait).is_some() {
            break 0;
        }
        // If it is refused, another call was quicker.
        if decide::allow(chain, cost.into()) {
            break cost;
        }
    };
    chain.count(taken > 0);
    taken
}

/// Whether `allow` would pass.
pub(crate) fn peek(chain: ChainRef, cost: CostRef) -> bool {
    explain::obstacle(chain, &mut chain.now(), cost).is_none()
        && explain::waiter_ahead(chain, Mode::NoWait).is_none()
        && remote::fits(chain, cost)
}

/// The permits that `allow` could take.
pub(crate) fn available(chain: ChainRef) -> u64 {
    least_room(chain, &|_, room| room)
}

/// The same among the limits that count `unit`.
pub(crate) fn available_in(chain: ChainRef, unit: &Unit) -> u64 {
    least_room(chain, &|own, room| {
        if own == unit { room } else { u64::MAX }
    })
}

fn least_room(chain: ChainRef, measure: explain::Measure) -> u64 {
    match explain::least_room(chain, &mut chain.now(), measure) {
        0 => 0,
        _ if explain::waiter_ahead(chain, Mode::NoWait).is_some() => 0,
        local => local.min(remote::least_room(chain, measure)),
    }
}
