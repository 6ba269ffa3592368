//! A limiter and its ancestors, with all that can be worked out before a call.

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::counts::Counts;
use super::dispatch::Dispatch;
use super::fast::{Inlined, Single};
use super::step::ChainSteps;
use super::{Hashes, Node, Waiters};
use crate::Error;
use crate::limit::MAX_LIMITS;
use crate::sys::clock::Clock;

/// The most limiters in a chain. A *level* is a place in one, counted from the limiter's own.
pub(super) const MAX_LEVELS: usize = 8;

/// A level has a step for each limit, one for quotas and one for a controller.
pub(super) const MAX_STEPS: usize = MAX_LEVELS * (MAX_LIMITS + 2);

#[derive(Clone)]
pub(crate) struct Plan {
    /// The limiter's own first.
    pub(crate) nodes: ArrayVec<Arc<Node>, MAX_LEVELS>,
    pub(crate) clock: Clock,
    pub(crate) waiters: Arc<dyn Waiters>,
    /// Its calls go before waiters whose priority is lower.
    pub(crate) priority: i32,
    /// Those on ordinary budgets.
    pub(super) steps: ChainSteps,
    pub(super) dispatch: Dispatch,
    /// Whether a limit in the process waits for a lease's release.
    pub(super) is_awaited: bool,
    /// Whether any limit depends on the time.
    pub(super) is_timed: bool,
    /// Set if the chain is one limit in this process, which `fast` decides.
    pub(super) single: Option<Single>,
    pub(super) inlined: Option<Inlined>,
    /// Whether even `allow` must take a lease: for a limit that counts those, or from a backend.
    pub(super) allow_needs_lease: bool,
    /// Whether a level is in a backend, so that a call takes a round trip.
    pub(super) is_remote: bool,
    /// Those of the levels that keep stats.
    pub(super) counters: Box<[Arc<Counts>]>,
}

impl Plan {
    pub(super) fn compile(
        nodes: &[&Arc<Node>],
        clock: Clock,
        waiters: Arc<dyn Waiters>,
    ) -> Result<Self, Error> {
        if nodes.len() > MAX_LEVELS {
            let why = format!("a chain can have at most {MAX_LEVELS} limiters");
            return Err(Error::TooLarge(why));
        }
        let is_remote = nodes.iter().any(|it| it.remote.is_some());
        let rules = || nodes.iter().map(|it| &it.table.rules);
        let single = match nodes {
            &[node] if !is_remote => Single::of(node),
            _ => None,
        };
        let counted = nodes.iter().filter(|it| it.options.stats);
        let steps = ChainSteps::new(nodes.iter().map(|it| &it.steps));
        Ok(Self {
            dispatch: Dispatch::new(nodes, &steps, is_remote),
            steps,
            is_timed: is_remote || nodes.iter().any(|it| !it.steps.list.is_empty()),
            is_awaited: nodes.iter().any(|it| it.steps.lease_limits.is_awaited),
            priority: 0,
            inlined: single.as_ref().and_then(Single::inlined),
            single,
            allow_needs_lease: is_remote || rules().any(|it| it.awaits_release),
            is_remote,
            counters: counted.map(|it| it.options.counts.clone()).collect(),
            nodes: nodes.iter().copied().cloned().collect(),
            clock,
            waiters,
        })
    }

    /// Has the queues of `keys` look at their limits again, if there are any.
    pub(super) fn review(&self, node: &Node, keys: Hashes) {
        if node.has_queue(&keys) {
            self.waiters.review(node, keys);
        }
    }

    /// Counts the end of a call, where stats are kept.
    #[inline(always)]
    pub(super) fn count(&self, granted: bool) {
        if let [first, rest @ ..] = &*self.counters {
            first.add_call(granted);
            if !rest.is_empty() {
                count_in_each(rest, granted);
            }
        }
    }
}

#[inline(never)]
fn count_in_each(counters: &[Arc<Counts>], granted: bool) {
    for counters in counters {
        counters.add_call(granted);
    }
}
