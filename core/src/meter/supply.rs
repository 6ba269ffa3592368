//! How many parts of a permit a bucket has been supplied with by a given time.
//!
//! The supply is a function of the time alone, so no rounding accumulates from call to call.

use strength_reduce::StrengthReducedU64;

use super::{NEVER, div_ceil, saturate};
use crate::limit::Calendar;
use crate::scale::Scale;
use crate::sys::clock::Wall;

/// The supply stops here, which leaves a quarter of the word for a bucket's depth.
const CEILING: u64 = 3 << 62;
/// The most that a bucket's depth may take.
const MAX_DEPTH: u128 = 1 << 62;
/// The fraction bits of a smooth rate. Rates stay below 16 parts a nanosecond, which reaches the
/// ceiling after 27 years.
pub(super) const POINT: u32 = 60;

#[derive(Debug, Clone)]
pub(super) struct Supply {
    origin: u64,
    /// The time after `origin` at which the supply stops growing.
    horizon: u64,
    shape: Shape,
}

#[derive(Debug, Clone)]
#[repr(u8)]
enum Shape {
    /// Parts per nanosecond, at least one, and its inverse.
    Smooth {
        rate: Scale,
        inverse: Scale,
    },
    /// `count` parts at the end of each period.
    Steps {
        period: StrengthReducedU64,
        count: StrengthReducedU64,
        /// Set if the periods follow the wall clock.
        wall: Option<Wall>,
    },
    Calendar(Box<CalendarSteps>),
}

/// `count` parts at the end of each of a calendar's windows.
#[derive(Debug, Clone)]
struct CalendarSteps {
    calendar: Calendar,
    count: u64,
    /// The number of the origin's window.
    first: i64,
    wall: Wall,
}

impl CalendarSteps {
    #[inline(never)]
    fn at(&self, now: u64) -> u64 {
        let (shift, passed) = self.wall.whole_shift(self.calendar.longest());
        let window = self.calendar.window_at(now.saturating_add_signed(shift));
        let steps = (window + passed - self.first).max(0) as u64;
        steps.min(CEILING / self.count) * self.count
    }

    #[inline(never)]
    fn reaches(&self, parts: u64) -> u64 {
        let (shift, passed) = self.wall.whole_shift(self.calendar.longest());
        let steps = parts.div_ceil(self.count);
        if steps > (CEILING / self.count).min(u32::MAX.into()) {
            return NEVER;
        }
        match self.calendar.start_of(self.first - passed + steps as i64) {
            NEVER => NEVER,
            start => start.saturating_add_signed(shift.wrapping_neg()),
        }
    }
}

impl Supply {
    /// A supply of `permits` every `nanos`, for a bucket of `depth` permits, and the number of
    /// parts into which it divides a permit.
    ///
    /// Where the rate in lowest terms is small enough, a nanosecond brings a whole number of
    /// parts and all is exact. Otherwise a part is at most half a nanosecond's worth, and the
    /// rate's last bit is rounded up so that whole periods bring whole counts; together that is
    /// less than one nanosecond of error in ten years.
    pub(super) fn smooth(permits: u128, nanos: u128, depth: u64, origin: u64) -> (Self, u64) {
        let common = gcd(permits, nanos);
        let (permits, nanos) = (permits / common, nanos / common);
        let exact = permits < 16 && nanos.saturating_mul(depth.into()) <= MAX_DEPTH;
        let parts = match exact {
            true => nanos,
            false => (2 * nanos).div_ceil(permits),
        };
        let rate = fixed_point(permits * parts, nanos);
        let supply = Self {
            origin,
            horizon: saturate((u128::from(CEILING) << POINT) / u128::from(rate)),
            shape: Shape::Smooth {
                rate: Scale::fixed(rate, POINT),
                inverse: Scale::inverse(rate, POINT),
            },
        };
        (supply, saturate(parts))
    }

    /// A supply of `count` whole permits at each multiple of `period` since the Unix epoch.
    pub(super) fn steps(count: u64, period: u64, origin: u64, wall: Option<Wall>) -> Self {
        Self {
            origin: origin - origin % period,
            horizon: (CEILING / count).saturating_mul(period),
            shape: Shape::Steps {
                period: StrengthReducedU64::new(period),
                count: StrengthReducedU64::new(count),
                wall,
            },
        }
    }

    /// A supply of `count` whole permits at the start of each of `calendar`'s windows.
    pub(super) fn calendar(calendar: Calendar, count: u64, origin: u64, wall: &Wall) -> Self {
        let steps = CalendarSteps {
            first: calendar.window_at(origin),
            wall: wall.clone(),
            calendar,
            count,
        };
        Self {
            origin,
            horizon: NEVER,
            shape: Shape::Calendar(steps.into()),
        }
    }

    /// The origin, the horizon, and the rate with its inverse, of a smooth supply.
    pub(super) fn line(&self) -> Option<(u64, u64, (u64, Scale))> {
        match self.shape {
            Shape::Smooth { rate, inverse } => {
                Some((self.origin, self.horizon, (rate.times(1 << POINT), inverse)))
            }
            _ => None,
        }
    }

    /// How far the time by which it steps is ahead of the table's.
    #[inline(always)]
    fn shift(&self) -> Option<i64> {
        match &self.shape {
            Shape::Steps { period, wall, .. } => Some(wall.as_ref()?.shift(period.get())),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn at(&self, now: u64) -> u64 {
        if let Shape::Calendar(steps) = &self.shape {
            return steps.at(now);
        }
        let now = self.shift().map_or(now, |it| now.saturating_add_signed(it));
        self.over(now.saturating_sub(self.origin).min(self.horizon))
    }

    /// The parts that the first `elapsed` nanoseconds bring.
    #[inline(always)]
    pub(super) fn over(&self, elapsed: u64) -> u64 {
        match self.shape {
            Shape::Smooth { rate, .. } => rate.times(elapsed),
            Shape::Steps { period, count, .. } => elapsed / period * count.get(),
            Shape::Calendar(ref steps) => steps.at(self.origin.saturating_add(elapsed)),
        }
    }

    /// The first time at which the supply is at least `parts`.
    #[inline(always)]
    pub(super) fn reaches(&self, parts: u64) -> u64 {
        let elapsed = match self.shape {
            Shape::Smooth { rate, inverse } => {
                // The estimate is exact, or one short.
                let estimate = inverse.times(parts);
                estimate + u64::from(estimate <= self.horizon && rate.times(estimate) < parts)
            }
            Shape::Steps { period, count, .. } => {
                div_ceil(parts, count).saturating_mul(period.get())
            }
            Shape::Calendar(ref steps) => return steps.reaches(parts),
        };
        if elapsed > self.horizon {
            return NEVER;
        }
        let time = self.origin.saturating_add(elapsed);
        (self.shift()).map_or(time, |it| time.saturating_add_signed(it.wrapping_neg()))
    }
}

/// `above / below` in fixed point, rounded up, in two halves so that nothing overflows.
fn fixed_point(above: u128, below: u128) -> u64 {
    const HALF: u32 = POINT / 2;
    let (high, rest) = ((above << HALF) / below, (above << HALF) % below);
    saturate((high << HALF) + (rest << HALF).div_ceil(below))
}

pub(crate) fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
