//! Counting a call among a budget's held leases, and the `concurrent` limits on that count.
//!
//! Every lease is counted, whatever the limits, so that an update or a server's quota knows of it,
//! and so that its key keeps its slot.

use std::sync::Arc;

use super::budget::Budget;
use super::explain::Tightest;
use crate::limit::CostRef;
use crate::meter::{Rule, Rules};
use crate::refusal::LimitStatus;
use crate::table::MaxHeld;

/// What one limiter's limits say of held leases.
pub(super) struct LeaseLimits {
    /// How much a lease may find held, itself included.
    pub(super) most: MaxHeld,
    /// Whether a limit waits for the release: `concurrent` or `from release`.
    pub(super) is_awaited: bool,
    /// The `concurrent` limit on calls, and those on cost.
    on_calls: Option<Arc<Rule>>,
    on_cost: Box<[Arc<Rule>]>,
}

impl LeaseLimits {
    pub(super) fn new(rules: &Rules) -> Self {
        let awaiting = |weighted| {
            let rules = rules.list.iter();
            rules.filter(move |it| it.awaits_release && it.limit.is_weighted() == weighted)
        };
        let most = |weighted| awaiting(weighted).fold(u64::MAX, |most, it| most.min(it.capacity));
        let concurrent = |weighted| awaiting(weighted).filter(|it| it.meter.is_none()).cloned();
        Self {
            most: MaxHeld::new(most(false), most(true)),
            is_awaited: rules.list.iter().any(|it| it.awaits_release),
            on_calls: concurrent(false).next(),
            on_cost: concurrent(true).collect(),
        }
    }

    /// Whether the limits have room for one more lease.
    #[inline(always)]
    pub(super) fn check(&self, budget: &Budget, cost: CostRef) -> bool {
        for rule in self.on_calls.iter().chain(&self.on_cost) {
            if budget.held_against(rule).saturating_add(rule.amount(cost)) > rule.capacity {
                return false;
            }
        }
        true
    }

    /// Whether the limits have room for the leases that are held, which include the call's by now.
    #[inline(always)]
    pub(super) fn confirm(&self, budget: &Budget, cost: CostRef, tightest: &mut Tightest) -> bool {
        if let Some(rule) = &self.on_calls {
            let Some(status) = status(rule, budget.calls_held_against(rule)) else {
                return false;
            };
            tightest.offer(status, 1);
        }
        if !self.on_cost.is_empty() {
            let Some(on_cost) = self.confirm_cost(&budget.cold(), cost) else {
                return false;
            };
            tightest.merge(on_cost);
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn confirm_cost(&self, budget: &Budget, cost: CostRef) -> Option<Tightest> {
        let mut tightest = Tightest::default();
        for rule in &self.on_cost {
            tightest.offer(status(rule, budget.held_against(rule))?, rule.amount(cost));
        }
        Some(tightest)
    }
}

/// How a `concurrent` limit stands, unless too much is `held`.
#[inline(always)]
fn status(rule: &Rule, held: u64) -> Option<LimitStatus> {
    Some(LimitStatus {
        limit: rule.capacity,
        remaining: rule.capacity.checked_sub(held)?,
        reset_after: None,
    })
}
