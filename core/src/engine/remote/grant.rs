//! What a backend has granted: using it, giving it back, and the leases that it holds meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fallback::Receipts;
use super::{Level, Reply, Request, Terms};
use crate::backend::{self, Amounts, Command, Grant};
use crate::engine::explain::Tightest;
use crate::engine::{ChainRef, Lease, Mode, acquire};
use crate::limit::{CostRef, Kind};
use crate::refusal::Refusal;
use crate::sys::fork;
use crate::sys::sync::Mutex;

/// How long after the reply a permit that has no turn of its own may be used, in nanoseconds.
const TOLERANCE_AT_ONCE: u64 = 100_000_000;

/// What one level granted to one call.
#[derive(Clone)]
pub(crate) struct RemoteGrant {
    level: Level,
    grant: Grant,
    /// Set if the backend did not answer, and the policy granted it.
    receipts: Option<Receipts>,
    tightest: Tightest,
    /// From when it may be used, and until when.
    due: u64,
    expires: u64,
    /// Set by a release whose reply has the receipt that a later correction needs.
    release: Option<Arc<Mutex<Release>>>,
    generation: u8,
}

enum Release {
    /// With the correction that waits for its reply.
    UnderWay(Option<Correction>),
    Done(Option<Grant>),
}

impl RemoteGrant {
    /// For a reply that came at `now`, and `delay` later than is usual.
    pub(super) fn new(
        level: Level,
        grant: Grant,
        receipts: Option<Receipts>,
        tightest: Tightest,
        (now, delay): (u64, u64),
    ) -> Self {
        let due = now.saturating_add(grant.due_in);
        let expires = match level.terms.is_paced || grant.due_in > 0 {
            true => due
                .saturating_add(level.terms.tolerance)
                .saturating_sub(delay),
            false => due.saturating_add(TOLERANCE_AT_ONCE),
        };
        Self {
            level,
            grant,
            receipts,
            tightest,
            due,
            expires,
            release: None,
            generation: fork::generation(),
        }
    }

    pub(in crate::engine) fn is_held(&self) -> bool {
        self.grant.lease.is_some()
    }

    pub(super) fn amounts(&self) -> &Amounts {
        &self.grant.amounts
    }

    /// What ends its lease in the store, if it has one.
    pub(in crate::engine) fn begin_release(&mut self) -> Option<Correction> {
        if !self.is_held() {
            return None;
        }
        if (self.level.terms.limits.iter()).any(|it| it.kind == Kind::FromRelease) {
            self.release = Some(Arc::new(Mutex::new(Release::UnderWay(None))));
        }
        let correction = Correction(self.clone(), None);
        self.grant.lease = None;
        Some(correction)
    }

    /// What corrects it to `actual`, unless that is what it counts.
    pub(in crate::engine) fn begin_settle(&mut self, actual: CostRef) -> Option<Correction> {
        let amounts = self.level.terms.amounts(actual);
        let correction = (amounts != self.grant.amounts)
            .then(|| Correction(self.clone(), Some(amounts.clone())));
        self.grant.amounts = amounts;
        correction
    }
}

/// A grant's release, or its correction to these amounts, still to be sent.
pub(crate) struct Correction(RemoteGrant, Option<Amounts>);

impl Correction {
    /// Sends it, and waits for the reply only if the caller `may_block`.
    pub(in crate::engine) fn send(mut self, may_block: bool) {
        if !backend::IS_ANY_BUILT {
            return;
        }
        if let Some(release) = self.0.release.take_if(|_| self.1.is_some()) {
            match &mut *release.lock() {
                Release::UnderWay(waiting) => return *waiting = Some(self),
                Release::Done(released) => self.0.grant = released.take().unwrap_or(self.0.grant),
            }
        }
        let Self(
            RemoteGrant {
                level,
                grant,
                receipts,
                release,
                ..
            },
            amounts,
        ) = self;
        let frees = (amounts.iter().flatten().zip(&grant.amounts)).any(|(new, old)| new < old);
        let frees = frees || amounts.is_none();
        if grant.lease.is_some() {
            (level.remote())
                .with_state(|state| state.leases.correct(&level, &grant, amounts.as_ref()));
        }
        let command = match amounts {
            Some(amounts) => Command::Settle(grant, amounts),
            None => Command::Release(grant),
        };
        let request =
            Request::new(level.clone(), command).with_receipts(receipts.into_iter().collect());
        let done = move |mut reply: Reply| {
            let Some(release) = release else { return };
            let released = reply.response.grants.pop();
            let before = std::mem::replace(&mut *release.lock(), Release::Done(released.clone()));
            if let Release::UnderWay(Some(mut waiting)) = before {
                waiting.0.grant = released.unwrap_or(waiting.0.grant);
                waiting.send(false);
            }
        };
        match may_block {
            true => done(request.execute()),
            false => request.submit(done),
        }
        // Commands keep their order, so the queue may ask again before the reply.
        if frees {
            level.forget_refusals();
        }
    }
}

/// Grants that have not reached a caller. Dropping them gives them back, without blocking, and
/// may wake waiters.
#[derive(Default)]
pub(crate) struct Grants(pub(super) Vec<RemoteGrant>);

impl Grants {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each by itself, in order.
    pub(crate) fn split(&mut self) -> impl Iterator<Item = Self> + use<> {
        std::mem::take(&mut self.0)
            .into_iter()
            .map(|it| Self(vec![it]))
    }

    pub(crate) fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    /// The lowest level of `chain` that has yet to grant the call.
    pub(crate) fn missing_level(&self, chain: ChainRef) -> Option<Level> {
        let missing = (0..chain.plan.nodes.len())
            .filter(|&index| self.0.iter().all(|it| it.level.index != index));
        missing.filter_map(|index| Level::at(chain, index)).next()
    }

    /// From when they may be used.
    pub(crate) fn due(&self) -> u64 {
        self.0.iter().map(|it| it.due).max().unwrap_or(0)
    }

    /// Whether any was taken ahead of its time.
    pub(crate) fn is_ahead(&self) -> bool {
        self.0.iter().any(|it| it.grant.due_in > 0)
    }

    /// Whether any has a time of its own, apart from those of other calls.
    pub(crate) fn has_turn(&self) -> bool {
        self.is_ahead() || self.0.iter().any(|it| it.level.terms.is_paced)
    }

    /// Until when they may be used. Every call takes the round trips of its later levels, so those
    /// make none late.
    pub(crate) fn expires(&self) -> u64 {
        self.0.iter().fold(u64::MAX, |earlier, it| {
            let took = it.level.round_trip().saturating_add(it.grant.due_in);
            earlier.saturating_add(took).min(it.expires)
        })
    }

    /// Takes `cost` in the process too, for a call that every remote level has granted.
    pub(crate) fn into_lease(mut self, chain: ChainRef, cost: CostRef) -> Result<Lease, Refusal> {
        let lease = acquire(chain, cost, Mode::Notified)?;
        let mut tightest = Tightest::default();
        self.0.iter().for_each(|it| tightest.merge(it.tightest));
        for (node, hash) in chain.levels().filter(|(node, _)| node.remote.is_none()) {
            tightest.offer_all(node, hash, &mut chain.now(), cost);
        }
        Ok(lease.with_remote(std::mem::take(&mut self.0), tightest))
    }
}

impl From<Box<[RemoteGrant]>> for Grants {
    fn from(grants: Box<[RemoteGrant]>) -> Self {
        Self(grants.into())
    }
}

impl Drop for Grants {
    fn drop(&mut self) {
        if !backend::IS_ANY_BUILT {
            return;
        }
        let budget = |it: &RemoteGrant| {
            (
                it.level.id(),
                Arc::as_ptr(&it.level.terms),
                it.receipts.is_some(),
            )
        };
        self.0.retain(|it| it.generation == fork::generation());
        self.0.sort_by_key(|it| (budget(it), it.due));
        for grants in self.0.chunk_by(|one, other| budget(one) == budget(other)) {
            let level = &grants[0].level;
            level.remote().with_state(|state| {
                grants
                    .iter()
                    .for_each(|it| state.leases.correct(level, &it.grant, None));
            });
            let undo = Command::Undo(grants.iter().map(|it| it.grant.clone()).collect());
            let receipts = grants.iter().filter_map(|it| it.receipts.clone()).collect();
            Request::new(level.clone(), undo)
                .with_receipts(receipts)
                .submit(drop);
            level.forget_refusals();
        }
    }
}

/// The leases that this process holds in a backend, by the key's hash and their ids.
#[derive(Default)]
pub(super) struct Leases(pub(super) BTreeMap<(u64, u64), HeldLease>);

#[derive(Clone)]
pub(super) struct HeldLease {
    pub(super) key: Arc<str>,
    pub(super) terms: Arc<Terms>,
    pub(super) grant: Grant,
}

impl Leases {
    pub(super) fn hold(&mut self, level: &Level, grant: &Grant) {
        if let Some(id) = grant.lease {
            let (key, terms, grant) = (level.key.clone(), level.terms.clone(), grant.clone());
            self.0
                .insert((level.hash, id), HeldLease { key, terms, grant });
        }
    }

    /// Gives a lease other amounts, or with none ends it.
    fn correct(&mut self, level: &Level, grant: &Grant, amounts: Option<&Amounts>) {
        let id = (level.hash, grant.lease.unwrap_or(0));
        match (amounts, self.0.get_mut(&id)) {
            (Some(amounts), Some(held)) => held.grant.amounts = amounts.clone(),
            _ => _ = self.0.remove(&id),
        }
    }

    /// What the key's leases count under each of the level's limits.
    pub(super) fn held(&self, level: &Level) -> Amounts {
        let limits = &level.terms.limits;
        let mut sums = Amounts::from_elem(0, limits.len());
        for (_, held) in self.0.range((level.hash, 0)..=(level.hash, u64::MAX)) {
            for (sum, limit) in sums.iter_mut().zip(limits.iter()) {
                // A lease from before an update has its amounts under other limits.
                let mut own = held.terms.limits.iter().zip(&held.grant.amounts);
                let amount = own.find(|it| it.0.unit == limit.unit).map_or(1, |it| *it.1);
                *sum = sum.saturating_add(amount);
            }
        }
        sums
    }
}
