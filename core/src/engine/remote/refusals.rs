//! What a backend last said of each key's budget, so that the same question is not asked again.

use std::collections::HashMap;
use std::sync::Arc;

use super::Terms;
use crate::backend::Amounts;
use crate::limit::CostRef;
use crate::refusal::{LimitStatus, Reason, Refusal};

/// How long an answer is believed at most, since another process can end a refusal at any moment.
pub(crate) const BELIEVED_FOR: u64 = 1_000_000_000;
/// The cache keeps the answers for this many keys, and for up to as many before them.
pub(super) const GENERATION: usize = 8192;

/// A backend's refusal of a call.
#[derive(Clone)]
pub(crate) struct CachedRefusal {
    pub(super) terms: Arc<Terms>,
    pub(super) amounts: Amounts,
    pub(crate) refusal: Refusal,
    pub(crate) at: u64,
    /// When its command was sent. The backend timed it between then and `at`.
    pub(super) asked_at: u64,
    /// Whether asking before its end can bring a turn that lies ahead.
    pub(crate) may_ask_early: bool,
    /// Whether it may be waiting for a lease of another process.
    pub(crate) awaits_others: bool,
    /// Whether it is only what the next call would probably be told, which times a queue.
    pub(super) is_expected: bool,
}

impl CachedRefusal {
    /// Whether a call of `cost` would have been refused too.
    pub(crate) fn covers(&self, cost: CostRef) -> bool {
        let mut pairs = cost.amounts(&self.terms.limits).zip(&self.amounts);
        self.refusal.is_final() || pairs.all(|(amount, &refused)| amount >= refused)
    }

    /// The refusal as of `now`.
    pub(crate) fn as_of(&self, now: u64) -> Refusal {
        let passed = now.saturating_sub(self.at);
        let mut refusal = self.refusal;
        if refusal.timed {
            refusal.wait = refusal.wait.saturating_sub(passed).max(1);
        }
        refusal.imposed = refusal.imposed.saturating_sub(passed);
        let reset_after = &mut refusal.status.reset_after;
        *reset_after = reset_after.map(|time| time.saturating_sub(passed));
        refusal
    }

    /// Whether it says, at `now`, how long a call must wait.
    pub(crate) fn is_believed(&self, now: u64) -> bool {
        self.refusal.reason != Reason::Store && self.stands(now, BELIEVED_FOR)
    }

    /// Whether it is believed at `now` by a caller that believes it for `longest`.
    fn stands(&self, now: u64, longest: u64) -> bool {
        let lasts = match self.refusal.timed {
            true => self.refusal.wait,
            false => u64::MAX,
        };
        now.saturating_sub(self.at) < lasts.min(longest)
    }
}

pub(super) enum Answer {
    Refused(CachedRefusal),
    /// A call of these amounts would have passed at that time, with this tightest limit.
    Fits(Amounts, u64, LimitStatus),
}

/// The answers by the key's hash. The older generation is dropped when the newer one is full.
#[derive(Default)]
pub(super) struct RefusalCache {
    newer: HashMap<u64, Answer>,
    older: HashMap<u64, Answer>,
}

impl RefusalCache {
    pub(super) fn insert(&mut self, hash: u64, answer: Answer) {
        self.older.remove(&hash);
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(hash, answer);
    }

    pub(super) fn forget(&mut self, hash: u64) {
        self.newer.remove(&hash);
        self.older.remove(&hash);
    }

    fn get(&self, hash: u64) -> Option<&Answer> {
        self.newer.get(&hash).or_else(|| self.older.get(&hash))
    }

    pub(super) fn refused(&self, hash: u64) -> Option<&CachedRefusal> {
        match self.get(hash)? {
            Answer::Refused(cached) if !cached.is_expected => Some(cached),
            _ => None,
        }
    }

    pub(super) fn for_queue(&self, hash: u64) -> Option<CachedRefusal> {
        match self.get(hash)? {
            Answer::Refused(cached) => Some(cached.clone()),
            Answer::Fits(..) => None,
        }
    }

    /// The refusal of a call that needs no round trip. With `is_exact`, only that of an equal call
    /// will do, since a costlier one has longer to wait.
    pub(super) fn refusal(
        &self,
        hash: u64,
        cost: CostRef,
        is_exact: bool,
        now: u64,
    ) -> Option<Refusal> {
        let cached = self.refused(hash)?;
        let applies = match is_exact {
            true => (cost.amounts(&cached.terms.limits)).eq(cached.amounts.iter().copied()),
            false => cached.covers(cost),
        };
        // A busy event loop reads its reply late, so the wait may have begun long before `at`.
        let is_certain =
            cached.refusal.timed && now.saturating_sub(cached.asked_at) < cached.refusal.wait;
        (applies && is_certain && cached.is_believed(now)).then(|| cached.as_of(now))
    }

    /// The tightest limit, if the backend has just said that a call of `amounts` would pass.
    pub(super) fn fits(&self, hash: u64, amounts: &[u64], now: u64) -> Option<LimitStatus> {
        match self.get(hash)? {
            Answer::Fits(asked, at, status) if **asked == *amounts => {
                (now.saturating_sub(*at) < BELIEVED_FOR).then_some(*status)
            }
            _ => None,
        }
    }

    /// The refusal that a call of `amounts` goes by while the backend does not answer. One that
    /// takes a release stands for as long as the leases of others would last unrenewed.
    pub(super) fn in_outage(
        &self,
        hash: u64,
        amounts: &[u64],
        now: u64,
        lease_timeout: u64,
    ) -> Option<Refusal> {
        let cached = self.refused(hash)?;
        let longest = if cached.refusal.timed {
            u64::MAX
        } else {
            lease_timeout
        };
        let covers = amounts
            .iter()
            .zip(&cached.amounts)
            .all(|(own, refused)| own >= refused);
        (covers && cached.stands(now, longest)).then(|| cached.as_of(now))
    }
}
