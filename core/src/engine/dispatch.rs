//! Picking, when a chain is built, the form of [`decide`](super::decide)'s code that was compiled
//! for its [shape](super::shape) and its [kind](Kind) of step.
//!
//! Each form adds 3 kB to a program for `allow` and 6 kB for a lease, so only the common shapes have
//! their own. `allow` under one limit is left to [`fast`](super::fast).

use std::sync::Arc;

use super::decide::{Mode, acquire_as, allow_as};
use super::lease::Outcome;
use super::shape::{AnyShape, Short};
use super::step::{AnyStep, ChainSteps, Kind, LinearStep, MeterStep};
use super::{ChainRef, Node};
use crate::limit::CostRef;

/// What decides a chain's calls whose cost is a plain number.
#[derive(Clone, Copy)]
pub(super) struct Dispatch {
    pub(super) allow: fn(ChainRef, u64) -> bool,
    pub(super) acquire: fn(ChainRef, u64, Mode) -> Outcome,
}

impl Dispatch {
    /// For any chain.
    const ANY: Self = Self {
        allow: |chain, cost| allow_as::<AnyShape, AnyStep, CostRef>(chain, cost.into()),
        acquire: |chain, cost, mode| {
            acquire_as::<AnyShape, AnyStep, CostRef>(chain, cost.into(), mode)
        },
    };

    pub(super) fn new(nodes: &[&Arc<Node>], steps: &ChainSteps, is_remote: bool) -> Self {
        match is_remote {
            false if steps.are_all::<LinearStep>() => Self::of_kind::<LinearStep>(nodes),
            false if steps.are_all::<MeterStep>() => Self::of_kind::<MeterStep>(nodes),
            _ => Self::ANY,
        }
    }

    fn of_kind<K: Kind>(nodes: &[&Arc<Node>]) -> Self {
        let counts = Vec::from_iter(nodes.iter().map(|it| it.steps.list.len()));
        let keyed = Vec::from_iter(nodes.iter().map(|it| it.table.is_keyed()));
        match (&keyed[..], &counts[..]) {
            ([false] | [false, false], counts) => Self::of_shape::<0, K>(counts),
            ([true] | [true, false], counts) => Self::of_shape::<1, K>(counts),
            ([true, true], [1, 1]) => Self {
                allow: allow_as::<Short<2, 2, 1, 2>, K, _>,
                ..Self::ANY
            },
            _ => Self {
                allow: allow_as::<AnyShape, K, _>,
                ..Self::ANY
            },
        }
    }

    /// For levels with these `counts` of steps, of which the first are `KEYED`.
    fn of_shape<const KEYED: usize, K: Kind>(counts: &[usize]) -> Self {
        Self {
            allow: match counts {
                [2] => allow_as::<Short<KEYED, 1, 2, 2>, K, _>,
                [3] => allow_as::<Short<KEYED, 1, 3, 3>, K, _>,
                [1, 1] => allow_as::<Short<KEYED, 2, 1, 2>, K, _>,
                [1, 2] => allow_as::<Short<KEYED, 2, 1, 3>, K, _>,
                [2, 1] => allow_as::<Short<KEYED, 2, 2, 3>, K, _>,
                [2, 2] => allow_as::<Short<KEYED, 2, 2, 4>, K, _>,
                _ => allow_as::<AnyShape, K, _>,
            },
            acquire: match counts {
                [0] => acquire_as::<Short<KEYED, 1, 0, 0>, MeterStep, _>,
                [1] => acquire_as::<Short<KEYED, 1, 1, 1>, K, _>,
                [2] => acquire_as::<Short<KEYED, 1, 2, 2>, K, _>,
                _ => Self::ANY.acquire,
            },
        }
    }
}

#[cfg(all(test, not(paceline_loom)))]
mod tests {
    use std::time::Duration;

    use super::super::decide::acquire_in_full;
    use super::*;
    use crate::{KeyedLimiter, Limiter, ManualClock};

    /// The rate limits that a level can have: of each kind of step, and mixed.
    const RATES: [[&str; 3]; 4] = [
        ["9/s burst 6", "40/10s burst 12", "200/min burst 30"],
        ["9/s", "40/10s fixed", "200/min"],
        ["9/s burst 6", "40/10s", "200/min burst 30 unweighted"],
        ["9/s from release", "40/10s burst 12", "200/min"],
    ];

    /// Whether a level is keyed, and its limits.
    fn level(rates: &[&str], random: &mut fastrand::Rng) -> (bool, String) {
        let places = ["", "", "", "3 concurrent", "7 concurrent weighted"];
        let mut limits = rates[..[0, 1, 1, 2, 2, 3][random.usize(..6)]].to_vec();
        limits.push(places[random.usize(if limits.is_empty() { 3 } else { 0 }..5)]);
        limits.retain(|it| !it.is_empty());
        (random.bool(), limits.join("; "))
    }

    fn chain(levels: &[(bool, String)], clock: &ManualClock) -> Limiter {
        let ((is_keyed, limits), above) = levels.split_first().unwrap();
        let parent = (!above.is_empty()).then(|| chain(above, clock));
        match (is_keyed, parent) {
            (false, None) => Limiter::builder().limits(limits).clock(clock).build(),
            (false, Some(it)) => Limiter::builder().limits(limits).parent(&it).build(),
            (true, parent) => {
                let builder = KeyedLimiter::builder().limits(limits).max_keys(8);
                let builder = match &parent {
                    Some(parent) => builder.parent(parent),
                    None => builder.clock(clock),
                };
                builder.build().unwrap().key("a")
            }
        }
        .unwrap()
    }

    #[test]
    fn every_shape_decides_as_the_full_decision_does() {
        let (mut random, mut outcomes) = (fastrand::Rng::with_seed(1), [0; 2]);
        for round in 0..1200 {
            let (rates, clock) = (&RATES[round % RATES.len()], ManualClock::new());
            let depth = [1, 2, 2, 2, 3][random.usize(..5)];
            let levels = Vec::from_iter((0..depth).map(|_| level(rates, &mut random)));
            let [ours, model] = [(); 2].map(|()| chain(&levels, &clock));
            let mut held = Vec::new();
            for _ in 0..40 {
                clock.advance(Duration::from_millis(random.u64(..150)));
                let cost = [0, 1, 1, 1, 2, 3, 50][random.usize(..7)];
                let expected = acquire_in_full(model.chain(), cost.into(), Mode::NoWait);
                outcomes[usize::from(expected.is_ok())] += 1;
                if random.bool() {
                    assert_eq!(ours.allow(cost), expected.is_ok(), "{levels:?}");
                    continue;
                }
                match (ours.try_acquire(cost), expected) {
                    (Ok(lease), Ok(expected)) => {
                        assert_eq!(lease.status(), expected.status(), "{levels:?}");
                        held.push([lease, expected]);
                    }
                    (found, expected) => assert_eq!(found.err(), expected.err(), "{levels:?}"),
                }
                if held.len() > random.usize(..4) {
                    let actual = random.u64(..3);
                    for mut lease in held.remove(0) {
                        assert!(lease.settle(actual));
                    }
                }
                assert_eq!(ours.available(), model.available(), "{levels:?}");
            }
        }
        assert!(outcomes.iter().all(|&it| it > 10_000), "{outcomes:?}");
    }
}
