//! A budget's copy in the process: following the backend with it, and applying `on_store_error`
//! while the backend does not answer. Callers take turns under the lock of the remote's state.

use smallvec::SmallVec;

use super::refusals::BELIEVED_FOR;
use super::{CachedRefusal, Level, State};
use crate::Limit;
use crate::backend::{Amounts, Command, Grant, OnStoreError, Response, StoreError, fresh_id};
use crate::engine::budget::Budget;
use crate::engine::{control, explain};
use crate::limit::Kind;
use crate::meter::Rule;
use crate::refusal::{LimitStatus, Reason, Refusal};
use crate::sys::clock::Now;

/// What the fallback needs in order to refund a grant of its own: a number for each limit.
pub(super) type Receipts = SmallVec<[u64; 2]>;

/// Where this process stands among those that last checked in.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) processes: u64,
    pub(super) rank: u64,
}

impl Default for Share {
    fn default() -> Self {
        Self {
            processes: 1,
            rank: 0,
        }
    }
}

impl Share {
    /// Its part of `whole`. What does not divide goes to the lowest ranks.
    fn of(self, whole: u64) -> u64 {
        whole / self.processes + u64::from(self.rank < whole % self.processes)
    }

    /// How many times over a rate limit counts this process's calls: once for each process that
    /// has a part of it.
    fn weight(self, limit: &Limit) -> u64 {
        match limit.kind {
            Kind::Paced { .. } => self.processes,
            _ => self.processes.min(limit.capacity()),
        }
    }
}

/// A budget in the fallback, as one process of `share` sees it.
struct Copy<'a, 'c> {
    budget: Budget<'a>,
    now: Now<'c>,
    share: Share,
}

impl Copy<'_, '_> {
    /// Charges the meters that `applies` picks.
    fn charge(&mut self, amounts: &[u64], applies: impl Fn(&Rule) -> bool) -> Receipts {
        let rules = self.budget.rules().list.iter().zip(amounts);
        let charge = |(rule, &amount): (&std::sync::Arc<Rule>, &u64)| match &rule.meter {
            Some(meter) if applies(rule) && amount > 0 => {
                let amount = amount.saturating_mul(self.share.weight(&rule.limit));
                meter.charge(self.budget.state(rule), &mut self.now, amount)
            }
            _ => 0,
        };
        rules.map(charge).collect()
    }

    /// Corrects what a grant counts. Only one with `receipts` gets anything back.
    fn correct(&mut self, grant: &Grant, amounts: &[u64], receipts: Option<&Receipts>) {
        let applies = |rule: &Rule| !rule.awaits_release || grant.lease.is_none();
        let changes = || grant.amounts.iter().zip(amounts);
        let more: Amounts = changes()
            .map(|(old, new)| new.saturating_sub(*old))
            .collect();
        self.charge(&more, applies);
        let rules = self
            .budget
            .rules()
            .list
            .iter()
            .zip(receipts.into_iter().flatten());
        for ((rule, &receipt), (old, new)) in rules.zip(changes()) {
            if let Some(meter) = rule.meter.as_ref().filter(|_| new < old && receipt != 0) {
                let less = (old - new).saturating_mul(self.share.weight(&rule.limit));
                meter.refund(self.budget.state(rule), &mut self.now, receipt, less);
            }
        }
    }

    /// How each limit stands for this process, whose leases count as `held`.
    fn statuses(&mut self, held: &[u64]) -> SmallVec<[LimitStatus; 2]> {
        let (hot, now, share) = (self.budget.hot(), self.now.get(), self.share);
        let rules = self.budget.rules().list.iter().zip(held);
        let status = |(rule, &held): (&std::sync::Arc<Rule>, &u64)| {
            let whole = explain::status(rule, hot, now, 0);
            let own = match rule.limit.kind {
                Kind::Concurrent => share.of(rule.capacity),
                Kind::Paced { .. } => whole.remaining.div_ceil(share.processes),
                _ if share.of(rule.capacity) == 0 => 0,
                _ => whole.remaining / share.weight(&rule.limit),
            };
            let remaining = own.saturating_sub(if rule.awaits_release { held } else { 0 });
            LimitStatus { remaining, ..whole }
        };
        rules.map(status).collect()
    }

    fn obstacle(&mut self, amounts: &[u64], held: &[u64]) -> Option<Refusal> {
        let (hot, now, mut found) = (self.budget.hot(), self.now.get(), None);
        if let left @ 1.. = self.budget.pause_left(&mut self.now) {
            Refusal::lasting(Reason::Paused, left).join(&mut found);
        }
        let rules = self.budget.rules().list.iter().zip(self.statuses(held));
        for ((rule, status), (&amount, &held)) in rules.zip(amounts.iter().zip(held)) {
            let wanted = amount.saturating_add(if rule.awaits_release { held } else { 0 });
            let weighted = wanted.saturating_mul(self.share.weight(&rule.limit));
            let own_part = match rule.limit.kind {
                Kind::Paced { .. } => u64::MAX,
                Kind::Concurrent => self.share.of(rule.capacity),
                _ => (self.share.of(rule.capacity))
                    .min(rule.capacity / self.share.weight(&rule.limit)),
            };
            let refusal = match &rule.meter {
                None if wanted > own_part => Refusal::outright(Reason::Concurrency),
                // It takes the store's return.
                Some(_) if amount > own_part => Refusal::lasting(Reason::Rate, BELIEVED_FOR),
                Some(_) if wanted > own_part => Refusal::outright(Reason::Rate),
                Some(meter) if !meter.fits(rule.hot(hot), now, weighted) => {
                    let wait = meter
                        .fits_at(rule.hot(hot), now, weighted)
                        .saturating_sub(now);
                    Refusal::lasting(Reason::Rate, wait.max(1))
                }
                _ => continue,
            };
            Refusal { status, ..refusal }.join(&mut found);
        }
        found
    }
}

impl Level {
    fn with_copy<R>(&self, share: Share, work: impl FnOnce(&mut Copy) -> R) -> R {
        let plan = &self.remote().fallback.plan;
        let found = Budget::open(&plan.nodes[0], self.hash, &plan.clock);
        let guard = found.load_overrides();
        let (budget, now) = (found.with(&guard), Now::new(&plan.clock));
        work(&mut Copy { budget, now, share })
    }

    /// Repeats in the fallback what the backend has said. It counts what this process was granted,
    /// but never more than the backend does. Under "share" it counts the others' grants too.
    pub(super) fn mirror(&self, command: &Command, response: &Response, is_stale: bool) {
        let counts_others = self.remote().on_error == OnStoreError::Share;
        let is_look = matches!(command, Command::Look(_));
        // A store that can be read but not written does not count what the fallback has granted.
        let was_written = match command {
            Command::Look(_) | Command::Take(_) | Command::TakeUpTo(_) => {
                !response.grants.is_empty()
            }
            _ => true,
        };
        let is_full = response.statuses.iter().all(|it| it.reset_after == Some(0));
        // A look at a key that was never used gives it no room.
        let fallback = &self.remote().fallback.plan.nodes[0];
        if is_look
            && is_full
            && response.pause == 0
            && fallback
                .table
                .find_or_overflow(self.hash)
                .id()
                .is_overflow()
        {
            return;
        }
        let pause = self.with_copy(Share::default(), |copy| {
            // A reply from before an update, or for a key that shares its copy, says nothing of it.
            let is_own = (copy.budget.rules().limits.iter().copied()).eq(self
                .terms
                .limits
                .iter()
                .map(|it| it.without_auto()));
            let is_alone = is_own && !copy.budget.slot.id().is_overflow();
            match command {
                _ if !is_own => {}
                Command::Take(_) | Command::TakeUpTo(_) => {
                    for grant in &response.grants {
                        copy.charge(&grant.amounts, |it| {
                            !it.awaits_release || grant.lease.is_none()
                        });
                    }
                }
                Command::Release(grant) => _ = copy.charge(&grant.amounts, |it| it.awaits_release),
                Command::Settle(grant, amounts) => copy.correct(grant, amounts, None),
                _ => {}
            }
            let rules = copy.budget.rules().list.iter().zip(&response.statuses);
            for (rule, status) in rules.filter(|_| is_alone) {
                let Some(meter) = &rule.meter else { continue };
                let (state, now) = (copy.budget.state(rule), copy.now.get());
                let has_less = was_written && meter.available(state.hot, now) < status.remaining;
                if has_less {
                    meter.clear(state.hot, now);
                }
                let surplus = meter
                    .available(state.hot, now)
                    .saturating_sub(status.remaining);
                if surplus > 0 && (has_less || counts_others) {
                    meter.charge(state, &mut copy.now, surplus);
                }
            }
            copy.budget.pause_left(&mut copy.now)
        });
        if response.pause > pause {
            control::pause_here(self.fallback().as_ref(), response.pause);
        } else if response.pause == 0 && pause > 0 && !is_stale {
            control::resume_here(self.fallback().as_ref());
        }
    }

    /// What the backend would say to a call of `amounts`, going by the fallback.
    pub(super) fn expected_refusal(&self, amounts: &Amounts, now: u64) -> Option<CachedRefusal> {
        let held = Amounts::from_elem(0, amounts.len());
        Some(CachedRefusal {
            refusal: self.with_copy(Share::default(), |copy| copy.obstacle(amounts, &held))?,
            terms: self.terms.clone(),
            amounts: amounts.clone(),
            at: now,
            asked_at: now,
            may_ask_early: true,
            awaits_others: true,
            is_expected: true,
        })
    }

    /// The response that the policy gives to `command`, with the receipts of what it granted.
    pub(super) fn respond_alone(
        &self,
        command: &Command,
        receipts: &[Receipts],
        error: &StoreError,
        state: &State,
    ) -> (Response, Vec<Receipts>) {
        let policy = self.remote().on_error;
        let share = Some(state.share).filter(|_| policy == OnStoreError::Share);
        let outright = match (error, policy) {
            (StoreError::Rejected(why), _) => Some(Refusal::rejected(why)),
            (_, OnStoreError::Deny) => Some(Refusal::outright(Reason::Store)),
            _ => None,
        };
        self.with_copy(share.unwrap_or_default(), |copy| {
            let (mut response, mut granted) = (Response::default(), Vec::new());
            let mut held = state.leases.held(self);
            let statuses = |copy: &mut Copy, held: &[u64]| match (outright, policy) {
                (Some(_), _) => self.uniform_statuses(false),
                (_, OnStoreError::Allow) => self.uniform_statuses(true),
                _ => copy.statuses(held),
            };
            let obstacle = |copy: &mut Copy, amounts: &[u64], held: &[u64]| match (outright, policy)
            {
                (Some(refusal), _) => Some(Refusal {
                    status: self.uniform_statuses(false)[0],
                    ..refusal
                }),
                (_, OnStoreError::Allow) => None,
                _ => {
                    let (mut found, now) = (copy.obstacle(amounts, held), copy.now.get());
                    let heard = state.refusals.in_outage(
                        self.hash,
                        amounts,
                        now,
                        self.remote().lease_timeout,
                    );
                    heard
                        .filter(|_| share.is_some())
                        .inspect(|it| it.join(&mut found));
                    found
                }
            };
            let (calls, holds) = match command {
                Command::Take(take) => (take.calls.clone(), take.holds),
                Command::TakeUpTo(most) => {
                    let rooms = self.terms.limits.iter().zip(statuses(copy, &held));
                    let rooms =
                        rooms.map(|(limit, it)| explain::cost_within(&limit.unit, it.remaining));
                    let cost = rooms.fold(*most, u64::min).max(1);
                    ([self.terms.amounts(cost.into())].into(), false)
                }
                other => {
                    match other {
                        Command::Look(amounts) => {
                            response.obstacle = obstacle(copy, amounts, &held)
                        }
                        Command::Release(grant) => {
                            _ = copy.charge(&grant.amounts, |it| it.awaits_release)
                        }
                        Command::Settle(grant, amounts) => {
                            copy.correct(grant, amounts, receipts.first())
                        }
                        Command::Undo(grants) => {
                            for (grant, receipts) in grants.iter().zip(receipts).rev() {
                                let nothing = Amounts::from_elem(0, grant.amounts.len());
                                copy.correct(grant, &nothing, Some(receipts));
                            }
                        }
                        _ => {}
                    }
                    (SmallVec::new(), false)
                }
            };
            for amounts in calls {
                response.obstacle = obstacle(copy, &amounts, &held);
                if response.obstacle.is_some() {
                    break;
                }
                let is_counted = policy != OnStoreError::Allow;
                granted
                    .push(copy.charge(&amounts, |it| is_counted && !(holds && it.awaits_release)));
                for (sum, amount) in held.iter_mut().zip(&amounts).filter(|_| holds) {
                    *sum = sum.saturating_add(*amount);
                }
                // A renewal tells the store of the lease once that is back.
                let lease = fresh_id().filter(|_| holds);
                response.grants.push(Grant {
                    amounts,
                    lease,
                    ..Grant::default()
                });
            }
            let pause = response.obstacle.filter(|it| it.reason == Reason::Paused);
            response.pause = pause.map_or(0, |it| it.wait);
            response.statuses = statuses(copy, &held);
            (response, granted)
        })
    }

    /// The statuses of a policy under which every call passes, or none does.
    fn uniform_statuses(&self, passes: bool) -> SmallVec<[LimitStatus; 2]> {
        let status = |limit: &Limit| LimitStatus {
            limit: limit.capacity(),
            remaining: if passes { limit.capacity() } else { 0 },
            reset_after: passes.then_some(0),
        };
        self.terms.limits.iter().map(status).collect()
    }
}
