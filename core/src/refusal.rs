//! What a decision says besides yes or no.

use std::fmt;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use crate::Error;

/// The latest messages with which stores rejected calls, each with its number. A refusal is `Copy`,
/// and so carries only the number.
static REJECTIONS: [ArcSwapOption<(u16, Arc<str>)>; 256] =
    [const { ArcSwapOption::const_empty() }; 256];
static LAST_REJECTION: AtomicU16 = AtomicU16::new(0);

fn rejection(number: u16) -> Option<Arc<str>> {
    let stored = REJECTIONS[usize::from(number) % REJECTIONS.len()].load();
    stored
        .as_deref()
        .filter(|it| it.0 == number)
        .map(|it| it.1.clone())
}

/// Why a call was refused. Where several apply, the earliest here is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The limiter, or one of its ancestors, is closed.
    Closed,
    /// The cost can never fit, or the key is too long.
    TooLarge,
    /// The store did not answer, or [rejected](Refusal::store_error) the call.
    Store,
    /// The wait was cancelled.
    Cancelled,
    /// The wait took, or would take, longer than its timeout.
    Timeout,
    /// The call would have to wait, and the queue is at its limit.
    QueueFull,
    /// The limiter, or one of its ancestors, is paused.
    Paused,
    /// Too many leases are held.
    Concurrency,
    /// A rate limit is used up, or its permits are due to earlier waiters.
    Rate,
}

impl Reason {
    /// The name that every language uses, such as `"queue_full"`.
    #[must_use]
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::TooLarge => "too_large",
            Self::Store => "store",
            Self::Cancelled => "cancelled",
            Self::Timeout => "timeout",
            Self::QueueFull => "queue_full",
            Self::Paused => "paused",
            Self::Concurrency => "concurrency",
            Self::Rate => "rate",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// How one limit stood at a decision.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct LimitStatus {
    pub(crate) limit: u64,
    pub(crate) remaining: u64,
    /// Nanoseconds until it is full, where time alone will do that.
    pub(crate) reset_after: Option<u64>,
}

/// A call that did not pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Refusal {
    pub(crate) reason: Reason,
    /// The call cannot pass sooner than this many nanoseconds from now.
    pub(crate) wait: u64,
    /// Whether that time is all it needs.
    pub(crate) timed: bool,
    /// The part of that time which a server asked for.
    pub(crate) imposed: u64,
    /// Whether that part is longer than a call should wait.
    pub(crate) futile: bool,
    /// The number of a store's message, if that rejected the call.
    pub(crate) rejection: Option<NonZeroU16>,
    pub(crate) status: LimitStatus,
}

impl Refusal {
    /// A refusal that time does not help with.
    pub(crate) fn outright(reason: Reason) -> Self {
        Self {
            reason,
            wait: 0,
            timed: false,
            imposed: 0,
            futile: false,
            rejection: None,
            status: LimitStatus::default(),
        }
    }

    /// The refusal of a call that a store has rejected, for the reason `why`.
    pub(crate) fn rejected(why: &Arc<str>) -> Self {
        let mut number = LAST_REJECTION.load(Relaxed);
        while number == 0 || rejection(number).as_ref() != Some(why) {
            number = LAST_REJECTION.fetch_add(1, Relaxed).wrapping_add(1);
            let place = &REJECTIONS[usize::from(number) % REJECTIONS.len()];
            place.store(Some(Arc::new((number, why.clone()))));
        }
        Self {
            rejection: NonZeroU16::new(number),
            ..Self::outright(Reason::Store)
        }
    }

    /// A refusal that ends after `wait` nanoseconds.
    pub(crate) fn lasting(reason: Reason, wait: u64) -> Self {
        Self {
            wait,
            timed: true,
            ..Self::outright(reason)
        }
    }

    /// A refusal that lasts as long as a server asked.
    pub(crate) fn imposed(reason: Reason, wait: u64) -> Self {
        Self {
            imposed: wait,
            ..Self::lasting(reason, wait)
        }
    }

    /// The end of a wait for `reason`, with the details of what stands in its way.
    pub(crate) fn ending(obstacle: Option<Self>, reason: Reason) -> Self {
        let obstacle = obstacle.unwrap_or(Self::lasting(reason, 1));
        obstacle.because(obstacle.reason.min(reason))
    }

    pub(crate) fn because(self, reason: Reason) -> Self {
        Self { reason, ..self }
    }

    /// Whether waiting is pointless.
    pub(crate) fn is_final(&self) -> bool {
        self.reason < Reason::Paused || self.futile
    }

    /// Whether waiting can help, but time alone cannot.
    pub(crate) fn needs_release(&self) -> bool {
        !self.timed && !self.is_final()
    }

    /// Adds this obstacle to those found so far. The limit that blocks longest is the one shown.
    #[inline]
    pub(crate) fn join(self, found: &mut Option<Self>) {
        let Some(other) = *found else {
            return *found = Some(self);
        };
        let weight = |one: &Self| (one.status.limit > 0, !one.timed, one.wait);
        *found = Some(Self {
            reason: self.reason.min(other.reason),
            wait: self.wait.max(other.wait),
            timed: self.timed && other.timed,
            imposed: self.imposed.max(other.imposed),
            futile: self.futile || other.futile,
            rejection: self.rejection.or(other.rejection),
            status: match weight(&self) > weight(&other) {
                true => self.status,
                false => other.status,
            },
        });
    }

    /// Why the call was refused.
    #[must_use]
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// Set if waiting will not help, because the store rejected the password or the certificate, or
    /// holds data that cannot be read. No [`OnStoreError`](crate::OnStoreError) applies to that.
    #[must_use]
    pub fn store_error(&self) -> Option<Error> {
        let why = rejection(self.rejection?.get());
        let why = why.as_deref().unwrap_or("the store rejected the call");
        Some(Error::Store(why.into()))
    }

    /// The time until the same call can pass: exact with nobody waiting, otherwise a lower bound.
    /// `None` where time alone cannot help.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.timed.then(|| Duration::from_nanos(self.wait))
    }

    /// The capacity of the tightest limit.
    #[must_use]
    pub fn limit(&self) -> u64 {
        self.status.limit
    }

    /// The permits that the tightest limit had.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        self.status.remaining
    }

    /// The time until the tightest limit is full again. `None` if that takes a release.
    #[must_use]
    pub fn reset_after(&self) -> Option<Duration> {
        self.status.reset_after.map(Duration::from_nanos)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(error) = self.store_error() {
            return error.fmt(f);
        }
        f.write_str(match self.reason {
            Reason::Paused | Reason::Rate if self.futile => {
                "the server asked for a wait that is longer than max_pause"
            }
            Reason::Closed => "the limiter is closed",
            Reason::TooLarge => "the cost can never fit the limits, or the key is too long",
            Reason::Store => "the limiter's store did not answer",
            Reason::Cancelled => "the wait was cancelled",
            Reason::Timeout => "no permit within the timeout",
            Reason::QueueFull => "the limiter's queue is full",
            Reason::Paused => "the limiter is paused",
            Reason::Concurrency => "the concurrency limit is reached",
            Reason::Rate => "the rate limit is reached",
        })?;
        match self.retry_after() {
            Some(wait) => write!(f, "; retry after {wait:?}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Refusal {}
