//! The arithmetic of limits, over words that live elsewhere.
//!
//! Three meters serve every rate limit. All-zero words are a full limit, a limit that has
//! replenished behaves as a fresh one, and a larger word never means more permits. So state needs
//! no setting up or clearing, and a stray or half-finished write can only under-admit.

mod bucket;
mod linear;
mod rules;
mod siblings;
mod sliding_log;
mod sliding_window;
mod supply;

pub(crate) use bucket::Bucket;
pub(crate) use linear::{Covered, Linear};
pub(crate) use rules::{Rule, Rules};
pub(crate) use siblings::Reading;
pub(crate) use sliding_log::SlidingLog;
pub(crate) use sliding_window::SlidingWindow;
use strength_reduce::StrengthReducedU64;
use supply::Supply;
#[cfg(feature = "redis")]
pub(crate) use {sliding_window::STRICT_SEGMENTS, supply::gcd};

use crate::limit::{Kind, Limit};
use crate::sys::clock::{Now, Wall};
use crate::sys::sync::Word;

/// The words of one limit of one budget.
#[derive(Clone, Copy)]
pub(crate) struct State<'a> {
    /// What every decision reads.
    pub(crate) hot: &'a [Word],
    /// What only corrections write. It lives apart, so that its page is rarely touched.
    pub(crate) cold: &'a Word,
}

/// The outcome of a take.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Taken {
    /// What the meter needs in order to refund this grant.
    pub(crate) receipt: u64,
    /// What was in use just after it, in the meter's own unit.
    pub(crate) used: u64,
    /// The word, time or segment that tells when the last of that comes back.
    pub(crate) last: u64,
}

/// An exact number of permits: `parts / parts_per_permit`.
#[derive(Clone, Copy)]
pub(crate) struct Spent {
    parts: u64,
    parts_per_permit: u64,
}

impl Spent {
    pub(crate) fn whole(permits: u64) -> Self {
        Self {
            parts: permits,
            parts_per_permit: 1,
        }
    }

    pub(crate) fn plus(self, permits: u64) -> Self {
        let more = permits.saturating_mul(self.parts_per_permit);
        let parts = self.parts.saturating_add(more);
        Self { parts, ..self }
    }

    /// The amount in another fraction of a permit, rounded up.
    pub(crate) fn in_parts(self, parts_per_permit: u64) -> u64 {
        let scaled = u128::from(self.parts) * u128::from(parts_per_permit);
        saturate(scaled.div_ceil(self.parts_per_permit.into()))
    }
}

fn saturate(wide: u128) -> u64 {
    u64::try_from(wide).unwrap_or(u64::MAX)
}

#[inline]
fn div_ceil(value: u64, by: StrengthReducedU64) -> u64 {
    let (whole, rest) = StrengthReducedU64::div_rem(value, by);
    whole + u64::from(rest != 0)
}

/// The time that never comes.
pub(crate) const NEVER: u64 = u64::MAX;

#[derive(Debug, Clone)]
#[repr(u8)]
pub(crate) enum Meter {
    Bucket(Bucket),
    SlidingLog(SlidingLog),
    SlidingWindow(SlidingWindow),
}

macro_rules! each {
    ($self:ident, $meter:ident => $call:expr) => {
        match $self {
            Meter::Bucket($meter) => $call,
            Meter::SlidingLog($meter) => $call,
            Meter::SlidingWindow($meter) => $call,
        }
    };
}

/// One kind of [`Meter`], or any, for code that is compiled for each.
pub(crate) trait MeterKind {
    /// `None` if `meter` is of another kind.
    fn of(meter: &Meter) -> Option<&Self>;

    /// [`Meter::take`].
    fn take(&self, hot: &[Word], refunds: u64, now: &mut Now, cost: u64) -> Option<Taken>;
}

macro_rules! kind {
    ($kind:ty, $pattern:pat => $inner:ident) => {
        impl MeterKind for $kind {
            #[inline(always)]
            fn of(meter: &Meter) -> Option<&Self> {
                #[allow(irrefutable_let_patterns)]
                let $pattern = meter else { return None };
                Some($inner)
            }

            #[inline(always)]
            fn take(&self, hot: &[Word], refunds: u64, now: &mut Now, cost: u64) -> Option<Taken> {
                <$kind>::take(self, hot, refunds, now, cost)
            }
        }
    };
}

kind!(Meter, any => any);
kind!(Bucket, Meter::Bucket(it) => it);
kind!(SlidingLog, Meter::SlidingLog(it) => it);
kind!(SlidingWindow, Meter::SlidingWindow(it) => it);

impl Meter {
    /// The meter of `limit`, counting from `origin`. A concurrency limit has none.
    pub(crate) fn new(limit: &Limit, origin: u64, wall: &Wall) -> Option<Self> {
        let (count, period) = (limit.count, limit.period);
        Some(match limit.kind {
            Kind::Concurrent => return None,
            Kind::Strict | Kind::FromRelease if count <= SlidingLog::MAX_COUNT => {
                Self::SlidingLog(SlidingLog::new(count, period))
            }
            Kind::Strict | Kind::FromRelease => {
                Self::SlidingWindow(SlidingWindow::strict(count, period, origin))
            }
            Kind::Sliding { segments } => Self::SlidingWindow(SlidingWindow::sliding(
                count,
                period,
                segments.into(),
                origin,
            )),
            Kind::Gcra { burst } => Self::Bucket(Bucket::gcra(count, period, burst, origin)),
            Kind::Paced { margin_ppm } => {
                Self::Bucket(Bucket::paced(count, period, margin_ppm, origin))
            }
            Kind::TokenBucket { size } => Self::Bucket(Bucket::tokens(count, period, size, origin)),
            Kind::Fixed => {
                let supply = Supply::steps(count, period, origin, Some(wall.clone()));
                Self::Bucket(Bucket::fixed(count, supply))
            }
            Kind::Calendar(calendar) => {
                let supply = Supply::calendar(calendar, count, origin, wall);
                Self::Bucket(Bucket::fixed(count, supply))
            }
        })
    }

    /// How many hot words its state takes.
    pub(crate) fn words(&self) -> usize {
        each!(self, meter => meter.words())
    }

    /// Takes `cost` if it fits. `refunds` is the cold word, read before. Giving zero in its place is safe: the
    /// receipt is then good only if nothing has ever been refunded.
    #[inline(always)]
    pub(crate) fn take(
        &self,
        hot: &[Word],
        refunds: u64,
        now: &mut Now,
        cost: u64,
    ) -> Option<Taken> {
        each!(self, meter => meter.take(hot, refunds, now, cost))
    }

    /// The permits that a take of `cost` left, and when the limit is full again after it.
    #[inline(always)]
    pub(crate) fn after(&self, hot: &[Word], taken: Taken, cost: u64) -> (u64, u64) {
        each!(self, meter => meter.after(hot, taken, cost))
    }

    /// Whether `cost` fits. While there is debt, not even zero does.
    #[inline(always)]
    pub(crate) fn fits(&self, hot: &[Word], now: u64, cost: u64) -> bool {
        each!(self, meter => meter.fits(hot, now, cost))
    }

    /// [`fits`](Self::fits) for a decision. A bucket does not refuse on a stale reading.
    #[inline(always)]
    pub(crate) fn check(&self, hot: &[Word], now: &mut Now, cost: u64) -> bool {
        match self {
            Self::Bucket(bucket) => bucket.check(hot, now, cost),
            _ => self.fits(hot, now.get(), cost),
        }
    }

    /// When `cost`, which does not fit now and is within the capacity, first will.
    #[inline(always)]
    pub(crate) fn fits_at(&self, hot: &[Word], now: u64, cost: u64) -> u64 {
        each!(self, meter => meter.fits_at(hot, now, cost))
    }

    /// How many calls of cost 1 would pass.
    #[inline(always)]
    pub(crate) fn available(&self, hot: &[Word], now: u64) -> u64 {
        each!(self, meter => meter.available(hot, now))
    }

    /// When the limit became, or will be, full.
    #[inline(always)]
    pub(crate) fn full_at(&self, hot: &[Word]) -> u64 {
        each!(self, meter => meter.full_at(hot))
    }

    #[inline(always)]
    pub(crate) fn is_full(&self, hot: &[Word], now: u64) -> bool {
        match self {
            // The same answer without a division.
            Self::Bucket(bucket) => bucket.lacking(hot, now) == 0,
            _ => self.full_at(hot) <= now,
        }
    }

    /// What has been taken and has not yet come back, debt included.
    pub(crate) fn spent(&self, hot: &[Word], now: u64) -> Spent {
        each!(self, meter => meter.spent(hot, now))
    }

    /// Takes `cost` whether or not it fits, and returns the receipt.
    pub(crate) fn charge(&self, state: State, now: &mut Now, cost: u64) -> u64 {
        each!(self, meter => meter.charge(state, now, cost))
    }

    /// Gives back as much of `amount` as is safe for the grant that `receipt` came from.
    pub(crate) fn refund(&self, state: State, now: &mut Now, receipt: u64, amount: u64) {
        each!(self, meter => meter.refund(state, now, receipt, amount));
    }

    /// The same for all of a grant that was not used.
    pub(crate) fn undo(&self, state: State, now: &mut Now, receipt: u64, amount: u64) {
        if !matches!(self, Self::Bucket(it) if it.undo_newest(state, receipt, amount)) {
            self.refund(state, now, receipt, amount);
        }
    }

    /// Makes fresh state count at least `spent` as taken at `at`. Doing it twice changes nothing.
    pub(crate) fn carry(&self, hot: &[Word], at: u64, spent: Spent) {
        each!(self, meter => meter.carry(hot, at, spent));
    }

    /// Makes `hot` at least as spent as `other`.
    pub(crate) fn absorb(&self, hot: &[Word], other: &[Word]) {
        each!(self, meter => meter.absorb(hot, other));
    }

    /// Makes the limit full.
    pub(crate) fn clear(&self, hot: &[Word], now: u64) {
        each!(self, meter => meter.clear(hot, now));
    }
}
