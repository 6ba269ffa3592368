//! What paceline's own bindings need beyond the public API. It may change in any release.

use std::time::Duration;

pub use crate::api::portable::{Portable, portable, portable_keyed, with_saved_keys};
#[cfg(all(feature = "redis", target_os = "linux"))]
pub use crate::backend::ReplyReader;
pub use crate::engine::FollowUp;
pub use crate::engine::remote::{has_backends, take_rejection, wrap_round_trips};
use crate::engine::{Chain, control};
pub use crate::http::client::{ClientState, Exchange, Next, Permit, Target};
pub use crate::http::server::guard::{Check, GuardOptions};
pub use crate::http::server::rules::{Rule, Rules, Settings};
pub use crate::key::{AnyKey, MAX_KEY_BYTES};
use crate::limit::{Kind, Limit};
pub use crate::sys::fork::PerProcess;
pub use crate::throttle::piece::{next_piece, next_piece_of_item};
use crate::wait::Scheduler;
pub use crate::wait::{Added, Alarm, LoopId, NextPoll, Signal, Start, Ticket, TicketPoll, WaitSet};
use crate::{AsCost, Cost, Error, Lease, Limiter, Observed};

/// Takes `cost` at once if that passes nobody and needs no round trip, and otherwise prepares to
/// wait for it.
#[inline]
#[must_use]
pub fn start(limiter: &Limiter, cost: impl AsCost, timeout: Option<Duration>) -> Start {
    Ticket::start(limiter.chain(), cost.as_cost(), timeout, false)
}

/// Like [`start`], for a caller that may block: it asks any store at once.
#[inline]
#[must_use]
pub fn start_blocking(limiter: &Limiter, cost: impl AsCost, timeout: Option<Duration>) -> Start {
    Ticket::start(limiter.chain(), cost.as_cost(), timeout, true)
}

/// `try_acquire` if that needs no round trip, and otherwise a ticket that makes them.
#[must_use]
pub fn attempt(limiter: &Limiter, cost: impl AsCost) -> Start {
    Ticket::try_once(limiter.chain(), cost.as_cost())
}

/// [`Limiter::cost`] in units that no limit need count, since a server's quota may.
pub fn any_cost(amounts: impl IntoIterator<Item = (impl AsRef<str>, u64)>) -> Result<Cost, Error> {
    Cost::by_name(amounts)
}

/// A time as people write it: seconds, or text such as `15min`.
#[must_use]
pub fn parse_time(text: &str) -> Option<Duration> {
    crate::limit::parse_time(text)
}

/// The limiter that gave `lease`.
#[must_use]
pub fn limiter_of(lease: &Lease) -> Limiter {
    Limiter(lease.chain().to_owned())
}

/// Whether a limit waits for the release of `lease`, or may learn a concurrency that does.
#[inline]
#[must_use]
pub fn may_hold_up_others(lease: &Lease) -> bool {
    let mut levels = lease.chain().levels();
    lease.is_awaited() || levels.any(|(node, _)| node.table.rules.is_auto)
}

/// [`Lease::release`], but for what could run foreign code.
#[inline]
pub fn begin_release(lease: &mut Lease) -> Option<Box<FollowUp>> {
    lease.begin_release()
}

/// The same for [`Lease::settle`], with its answer.
pub fn begin_settle(lease: &mut Lease, actual: impl AsCost) -> (bool, Option<Box<FollowUp>>) {
    lease.begin_settle(actual.as_cost())
}

/// [`Lease::observe`] as a function that does not borrow the lease.
pub fn observer<H>(lease: &Lease) -> impl FnOnce(u16, &[(H, H)]) -> Observed + use<H>
where
    H: AsRef<[u8]>,
{
    let (limiter, call) = (limiter_of(lease), lease.call());
    move |status, headers| {
        let headers = headers.iter().map(|(name, value)| (name, value));
        control::observe(limiter.chain(), Some(&call), status, headers)
    }
}

/// For each unit, the tightest quota that a response stated: the unit's name, the limit, what
/// remains, and the time until the reset.
pub fn quotas(
    observed: Observed,
) -> impl Iterator<Item = (&'static str, Option<u64>, u64, Duration)> {
    let quotas = observed.quotas.0.into_iter().flatten();
    quotas.map(|it| {
        (
            it.unit.name(),
            it.limit,
            it.remaining,
            Duration::from_nanos(it.window),
        )
    })
}

/// The same for [`Lease::observe_timeout`].
pub fn timeout_observer(lease: &Lease) -> impl FnOnce() -> Observed + use<> {
    let (limiter, call) = (limiter_of(lease), lease.call());
    move || control::observe_timeout(limiter.chain(), Some(&call))
}

/// A view of `limiter` whose calls must also pass `cap`, as if that stood above its last parent.
/// `cap` must have been built `beside` it.
pub fn under(limiter: &Limiter, cap: &Limiter) -> Result<Limiter, Error> {
    Chain::join(limiter.chain(), cap.chain()).map(Limiter)
}

/// How many jobs a pool lets one key run at once, unless told: the smallest count of its rates.
/// `None` if the limits themselves cap concurrency.
#[must_use]
pub fn default_concurrency(limits: &[Limit]) -> Option<u64> {
    let is_capped = limits
        .iter()
        .any(|it| it.kind == Kind::Concurrent || it.is_auto);
    let smallest = limits.iter().map(|limit| limit.count).min();
    smallest.filter(|_| !is_capped)
}

/// Whether the first waiter of this view has reached a queue that all keys share.
#[must_use]
pub fn in_shared_queue(limiter: &Limiter) -> bool {
    Scheduler::of(limiter.chain()).in_shared_queue(limiter.chain())
}
