//! A smooth bucket's decision, with all that does not depend on the call worked out beforehand.
//!
//! It covers the costs and the times for which no sum can overflow, so it checks for none. There it
//! gives what [`Bucket`](super::Bucket) gives.

use strength_reduce::StrengthReducedU64;

use super::supply::POINT;
use crate::scale::Scale;

/// Costs from 1 to a maximum, and a span of times by the limiter's clock.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Covered {
    pub(super) start: u64,
    pub(super) span: u64,
    pub(super) max_cost: u64,
}

impl Covered {
    pub(crate) const ALL: Self = Self {
        start: 0,
        span: u64::MAX,
        max_cost: u64::MAX,
    };

    #[inline(always)]
    pub(crate) fn contains(&self, now: u64, cost: u64) -> bool {
        cost.wrapping_sub(1) < self.max_cost && now.wrapping_sub(self.start) < self.span
    }

    /// What both cover.
    pub(crate) fn and(self, other: Self) -> Self {
        let end = |it: Self| it.start.saturating_add(it.span);
        let start = self.start.max(other.start);
        Self {
            start,
            span: end(self).min(end(other)).saturating_sub(start),
            max_cost: self.max_cost.min(other.max_cost),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Linear {
    /// It starts when the supply was zero.
    pub(crate) covered: Covered,
    /// Parts per nanosecond, with [`POINT`] fraction bits.
    pub(super) rate: u64,
    pub(super) parts_per_cost: u64,
    pub(super) parts_per_call: u64,
    pub(super) depth: u64,
    /// The [slack](Self::slack) is this, less so much for each of a call's cost. Under a paced limit
    /// only the calls before it must fit.
    pub(super) slack: u64,
    pub(super) slack_per_cost: u64,
    pub(super) is_paced: bool,
    /// Nanoseconds per part, and parts in a permit.
    pub(super) inverse: Scale,
    pub(super) unit: StrengthReducedU64,
}

impl Linear {
    /// The longest span for which the supply takes one multiplication: 18 years.
    pub(super) const MAX_SPAN: u64 = 1 << (POINT - 1);

    #[inline(always)]
    fn supply(&self, elapsed: u64) -> u64 {
        ((u128::from(elapsed << (64 - POINT)) * u128::from(self.rate)) >> 64) as u64
    }

    #[inline(always)]
    pub(crate) fn covers(&self, now: u64, cost: u64) -> bool {
        self.covered.contains(now, cost)
    }

    /// The most that the bucket may lack for a call of `cost` to pass.
    #[inline(always)]
    pub(crate) fn slack(&self, cost: u64) -> u64 {
        self.slack - cost * self.slack_per_cost
    }

    /// What a call that it [covers](Self::covers) would make of the word `old`, if it fits. The
    /// receipt is that plus the refunds.
    #[inline(always)]
    pub(crate) fn propose(&self, old: u64, now: u64, cost: u64) -> Option<u64> {
        let supply = self.supply(now.wrapping_sub(self.covered.start));
        (old <= self.slack(cost) + supply)
            .then(|| old.max(supply) + cost * self.parts_per_cost + self.parts_per_call)
    }

    /// The permits that `word` leaves at `now`.
    #[inline(always)]
    pub(crate) fn remaining(&self, word: u64, now: u64) -> u64 {
        let lacking = word.saturating_sub(self.supply(now.wrapping_sub(self.covered.start)));
        let room = self.depth.checked_sub(lacking);
        room.map_or(0, |room| room / self.unit + u64::from(self.is_paced))
    }

    /// The nanoseconds until the supply reaches `parts`. `None` if that time is not covered.
    #[inline(always)]
    pub(crate) fn until(&self, parts: u64, now: u64) -> Option<u64> {
        // The estimate is exact, or one short.
        let estimate = Some(self.inverse.times(parts)).filter(|&it| it < self.covered.span)?;
        let elapsed = estimate + u64::from(self.supply(estimate) < parts);
        Some(elapsed.saturating_sub(now.wrapping_sub(self.covered.start)))
    }
}

#[cfg(all(test, not(paceline_loom)))]
mod tests {
    use crate::meter::{Meter, Rules};
    use crate::sys::clock::{Clock, Now, Wall};
    use crate::sys::memory::Words;
    use crate::sys::sync::Word;
    use crate::{IntoLimits, ManualClock};

    #[test]
    fn it_gives_what_the_bucket_gives() {
        let (clock, mut random) = (Clock::from(ManualClock::new()), fastrand::Rng::with_seed(1));
        let limits = "7/2s burst 5; 1000000000/s burst 1000000000; 3/day burst 2; 50/s paced; \
                      9/min burst 4 unweighted";
        let (origin, offset) = (1 << 60, 1234);
        let rules = Rules::new(
            limits.into_limits().unwrap(),
            origin,
            &Wall::new(&clock, 0, Words::on_heap(1)),
        );
        let mut outcomes = [0; 2];
        for rule in &rules.list {
            let Some(meter @ Meter::Bucket(bucket)) = &rule.meter else {
                panic!("not a bucket")
            };
            let (linear, hot) = (
                bucket.linear(rule.limit.is_weighted(), offset).unwrap(),
                Word::zeroed(1),
            );
            let mut now = origin;
            for _ in 0..20_000 {
                now += random.u64(..1 << 42) >> random.u32(..42);
                let cost = random.u64(..) >> random.u32(..64).max(random.u32(..64));
                if linear.covers(now, cost) {
                    let proposed = linear.propose(hot[0].load(), now, cost);
                    let fits = meter.fits(&hot, now + offset, rule.amount(cost.into()));
                    let time = &mut Now::at(&clock, now + offset);
                    let taken = meter.take(&hot, 7, time, rule.amount(cost.into()));
                    assert_eq!(
                        (fits, proposed.map(|word| (word, word + 7))),
                        (taken.is_some(), taken.map(|it| (it.last, it.receipt)))
                    );
                    outcomes[usize::from(fits)] += 1;
                    let (word, time) = (hot[0].load(), now + offset);
                    assert_eq!(linear.remaining(word, now), meter.available(&hot, time));
                    if let Some(full_in) = linear.until(word, now) {
                        assert_eq!(full_in, meter.full_at(&hot) - time);
                    }
                    if !fits && let Some(wait) = linear.until(word - linear.slack(cost), now) {
                        assert_eq!(
                            wait,
                            meter.fits_at(&hot, time, rule.amount(cost.into())) - time
                        );
                    }
                }
            }
        }
        assert!(outcomes.iter().all(|&it| it > 1000), "{outcomes:?}");
    }
}
