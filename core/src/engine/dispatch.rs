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
