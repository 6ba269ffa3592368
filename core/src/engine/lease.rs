//! A granted call, for as long as it is held or can be corrected.

use std::fmt;
use std::time::Duration;

use super::charge::{Charge, FollowUp};
use super::explain::Tightest;
use super::remote::{Grants, RemoteGrant};
use super::{Chain, ChainRef, control, explain, feedback};
use crate::Observed;
use crate::limit::{AsCost, CostRef};
use crate::refusal::{LimitStatus, Refusal};

/// A granted call. Dropping it releases it, which matters to `concurrent` and `from release`
/// limits. It keeps its limiter alive, and can move to another thread or task.
pub struct Lease {
    chain: Chain,
    charge: Charge,
    /// What each remote level granted.
    remote: Option<Box<[RemoteGrant]>>,
    is_settled: bool,
}

pub(super) type Outcome = Result<Lease, Refusal>;

impl Lease {
    /// Ends the lease now. Doing so again does nothing, and it can still be settled.
    pub fn release(&mut self) {
        if let Some(follow_up) = self.begin_release() {
            follow_up.run();
        }
    }

    /// Corrects the cost to `actual`, in parents too. More becomes debt; less is given back as far
    /// as is safe. It works once, before or after the release, and returns `false` after that.
    /// A unit that a [`Cost`](crate::Cost) leaves out stays as it was.
    pub fn settle(&mut self, actual: impl AsCost) -> bool {
        let (is_settled, follow_up) = self.begin_settle(actual.as_cost());
        follow_up.into_iter().for_each(FollowUp::run);
        is_settled
    }

    /// [`Limiter::observe`](crate::Limiter::observe) for the response to this lease's own request,
    /// which the server has already counted. Call it before the release, so that no waiter slips
    /// out ahead of a pause.
    pub fn observe(
        &self,
        status: u16,
        headers: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Observed {
        control::observe(self.chain(), Some(&self.call()), status, headers)
    }

    /// [`Limiter::observe_timeout`](crate::Limiter::observe_timeout) for this lease's own request.
    /// Call it before the release.
    pub fn observe_timeout(&self) -> Observed {
        control::observe_timeout(self.chain(), Some(&self.call()))
    }

    /// Whether it is still held, and a limit is waiting for its release.
    #[doc(hidden)]
    #[must_use]
    pub fn is_awaited(&self) -> bool {
        self.charge.awaited && self.is_held()
    }

    /// The capacity of the tightest limit.
    #[inline]
    #[must_use]
    pub fn limit(&self) -> u64 {
        self.status().limit
    }

    /// The permits that this grant left in the tightest limit.
    #[inline]
    #[must_use]
    pub fn remaining(&self) -> u64 {
        self.status().remaining
    }

    /// The time from the grant until the tightest limit is full again. `None` if that takes a
    /// release.
    #[inline]
    #[must_use]
    pub fn reset_after(&self) -> Option<Duration> {
        self.status().reset_after.map(Duration::from_nanos)
    }
}

impl Lease {
    #[inline(always)]
    pub(super) fn new(chain: Chain, charge: Charge) -> Self {
        Self {
            chain,
            charge,
            remote: None,
            is_settled: false,
        }
    }

    pub(super) fn with_remote(mut self, grants: Vec<RemoteGrant>, tightest: Tightest) -> Self {
        self.charge.awaited |= grants.iter().any(RemoteGrant::is_held);
        (self.remote, self.charge.tightest) = (Some(grants.into()), tightest);
        self
    }

    pub(crate) fn chain(&self) -> ChainRef<'_> {
        self.chain.as_ref()
    }

    #[inline(always)]
    pub(crate) fn status(&self) -> LimitStatus {
        self.charge.tightest.status()
    }

    #[inline(always)]
    pub(crate) fn is_held(&self) -> bool {
        self.charge.is_held && self.charge.is_own()
    }

    /// The call, as a server's reply to it needs to know it.
    pub(crate) fn call(&self) -> feedback::Call {
        feedback::Call {
            at: self.charge.at,
            held: self.is_held().then(|| self.charge.cost.clone()),
        }
    }

    #[inline(always)]
    pub(crate) fn begin_release(&mut self) -> Option<Box<FollowUp>> {
        match self.is_held() {
            true if self.remote.is_some() => self.begin_remote_release(),
            true => self.charge.release(self.chain.as_ref()),
            false => None,
        }
    }

    #[inline(never)]
    fn begin_remote_release(&mut self) -> Option<Box<FollowUp>> {
        let (chain, grants) = (self.chain.as_ref(), self.remote.iter_mut().flatten());
        let corrections = grants.filter_map(RemoteGrant::begin_release).collect();
        let follow_up = self.charge.release(chain);
        self.charge.follow_up_with(chain, follow_up, corrections)
    }

    /// Gives back all of a lease that is held and not settled, the count of calls too. It does not
    /// block.
    pub(crate) fn undo(&mut self) {
        if self.is_held() && !std::mem::replace(&mut self.is_settled, true) {
            let follow_up = self.charge.undo(self.chain.as_ref());
            drop(self.remote.take().map(Grants::from));
            follow_up.into_iter().for_each(FollowUp::run);
        }
    }

    /// Corrects the cost, and says whether it did, which it does only once.
    pub(crate) fn begin_settle(&mut self, actual: CostRef) -> (bool, Option<Box<FollowUp>>) {
        if std::mem::replace(&mut self.is_settled, true) || !self.charge.is_own() {
            return (false, None);
        }
        let (chain, cost) = (self.chain.as_ref(), self.charge.cost.clone());
        let actual = cost
            .as_ref()
            .corrected(actual, || explain::limits_along(chain));
        self.charge.settle(chain, &actual);
        let grants = self.remote.iter_mut().flatten();
        let corrections = grants
            .filter_map(|it| it.begin_settle(actual.as_ref()))
            .collect();
        let follow_up = self.charge.follow_up(chain);
        (
            true,
            self.charge.follow_up_with(chain, follow_up, corrections),
        )
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("cost", &self.charge.cost)
            .field("held", &self.is_held())
            .field("remaining", &self.remaining())
            .finish_non_exhaustive()
    }
}
