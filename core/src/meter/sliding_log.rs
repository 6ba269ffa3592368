//! A small strict window: one word per permit, holding the time at which it comes back.
//!
//! Debt displaces the permits that would come back first, since only the latest `count` decide
//! whether a call fits. One more word, the first, remembers how many were displaced and until
//! when, so that a refund cancels debt before it frees a word.

use arrayvec::ArrayVec;

use super::{NEVER, Spent, State, Taken};
use crate::sys::clock::Now;
use crate::sys::sync::{Backoff, Word};

/// The low bits of the debt word count displaced permits; all ones means "at least this many".
/// The rest is when the last of them comes back, rounded up.
const DISPLACED: u64 = 63;

#[derive(Debug, Clone)]
pub(crate) struct SlidingLog {
    count: u64,
    period: u64,
}

impl SlidingLog {
    pub(crate) const MAX_COUNT: u64 = 64;

    pub(super) fn new(count: u64, period: u64) -> Self {
        Self { count, period }
    }

    pub(super) fn words(&self) -> usize {
        1 + self.count as usize
    }

    /// How many permits are free, and when one taken now comes back. That is never before an
    /// earlier one, so a stale reading of the clock gains nothing.
    #[inline]
    fn survey(&self, hot: &[Word], now: u64) -> (u64, u64) {
        let start = (0, now.saturating_add(self.period));
        let times = permits(hot).iter().map(Word::load);
        let (free, stamp) = times.fold(start, |(free, stamp), at| {
            (free + u64::from(at <= now), stamp.max(at))
        });
        // A refund that raced a charge can have freed a word while there is debt.
        let in_debt = debt_surely_until(hot) > now;
        (if in_debt { 0 } else { free }, stamp)
    }

    /// The decision. Claims `cost` free words, and returns their stamp and how many are left.
    #[inline(never)]
    fn claim(&self, hot: &[Word], mut now: Now, cost: u64) -> Option<(u64, u64)> {
        let backoff = Backoff::new();
        loop {
            let time = now.get();
            let (free, stamp) = self.survey(hot, time);
            // At the very end of time nothing comes back, so nothing may go.
            let left = free.checked_sub(cost).filter(|_| stamp > time)?;
            let won = |word: &&Word| {
                let at = word.load();
                at <= time && word.cas(at, stamp)
            };
            let claimed = permits(hot).iter().filter(won).take(cost as usize).count() as u64;
            if claimed == cost {
                return Some((stamp, left));
            }
            // Others were quicker: put ours back and look again.
            self.free(hot, stamp, claimed);
            backoff.spin();
            now.expire();
        }
    }

    /// Frees up to `amount` words that hold `stamp`. Words with one stamp are interchangeable.
    fn free(&self, hot: &[Word], stamp: u64, amount: u64) {
        let granted = stamp.saturating_sub(self.period);
        let freed = |word: &&Word| word.load() == stamp && word.cas(stamp, granted);
        permits(hot)
            .iter()
            .filter(freed)
            .take(amount as usize)
            .count();
    }

    /// Whether any permit is back. Most refusals need no more than this.
    #[inline(always)]
    fn has_free_word(hot: &[Word], now: u64) -> bool {
        permits(hot).iter().map(Word::load).fold(NEVER, u64::min) <= now
    }

    #[inline(always)]
    pub(super) fn take(
        &self,
        hot: &[Word],
        _refunds: u64,
        now: &mut Now,
        cost: u64,
    ) -> Option<Taken> {
        let is_possible = match cost {
            0 => self.fits(hot, now.get(), 0),
            _ => Self::has_free_word(hot, now.get()),
        };
        if !is_possible {
            return None;
        }
        let (stamp, left) = self.claim(hot, *now, cost)?;
        Some(Taken {
            receipt: stamp,
            used: self.count - left,
            last: stamp,
        })
    }

    #[inline(always)]
    pub(super) fn after(&self, hot: &[Word], taken: Taken, cost: u64) -> (u64, u64) {
        let full_at = if cost == 0 {
            self.full_at(hot)
        } else {
            taken.last
        };
        (self.count - taken.used, full_at)
    }

    pub(super) fn charge(&self, state: State, now: &mut Now, mut cost: u64) -> u64 {
        let time = now.get();
        let (_, stamp) = self.survey(state.hot, time);
        while cost > 0 {
            let readings = permits(state.hot).iter().map(|word| (word.load(), word));
            let earliest = readings.min_by_key(|(at, _)| *at);
            let Some((at, word)) = earliest.filter(|(at, _)| *at < stamp) else {
                displace(owed(state.hot), time, stamp, cost);
                break;
            };
            // Noted first, so that a racing refund sees too much debt rather than too little.
            if at > time {
                displace(owed(state.hot), time, at, 1);
            }
            cost -= u64::from(word.cas(at, stamp));
        }
        stamp
    }

    pub(super) fn refund(&self, state: State, now: &mut Now, stamp: u64, amount: u64) {
        let time = now.get();
        if stamp <= time {
            return;
        }
        let mut cancelled = 0;
        owed(state.hot).fetch_update(|word| {
            let debt = displaced(word, time);
            // Debt beyond counting swallows any refund, and stays as it is.
            let uncounted = debt == DISPLACED;
            cancelled = if uncounted { amount } else { debt.min(amount) };
            (!uncounted && cancelled > 0).then(|| word - cancelled)
        });
        self.free(state.hot, stamp, amount - cancelled);
    }

    fn used(&self, hot: &[Word], now: u64) -> u64 {
        match self.available(hot, now) {
            0 => self.count + displaced(owed(hot).load(), now),
            free => self.count - free,
        }
    }

    #[inline(always)]
    pub(super) fn fits(&self, hot: &[Word], now: u64, cost: u64) -> bool {
        match cost {
            0 => now < NEVER && self.used(hot, now) <= self.count,
            _ => Self::has_free_word(hot, now) && self.available(hot, now) >= cost,
        }
    }

    pub(super) fn fits_at(&self, hot: &[Word], _now: u64, cost: u64) -> u64 {
        let times = permits(hot).iter().map(Word::load);
        let nth = match cost {
            0 | 1 => times.fold(NEVER, u64::min),
            _ => {
                let mut times: ArrayVec<_, { Self::MAX_COUNT as usize }> = times.collect();
                *times.select_nth_unstable(cost as usize - 1).1
            }
        };
        match cost {
            0 => nth.min(owed(hot).load() & !DISPLACED),
            _ => nth.max(debt_surely_until(hot)),
        }
    }

    pub(super) fn available(&self, hot: &[Word], now: u64) -> u64 {
        let (free, stamp) = self.survey(hot, now);
        if stamp > now { free } else { 0 }
    }

    pub(super) fn full_at(&self, hot: &[Word]) -> u64 {
        permits(hot).iter().map(Word::load).max().unwrap_or(0)
    }

    pub(super) fn spent(&self, hot: &[Word], now: u64) -> Spent {
        Spent::whole(self.used(hot, now))
    }

    pub(super) fn carry(&self, hot: &[Word], at: u64, spent: Spent) {
        let (spent, stamp) = (spent.in_parts(1), at.saturating_add(self.period));
        for word in &permits(hot)[..spent.min(self.count) as usize] {
            word.fetch_max(stamp);
        }
        if spent > self.count {
            owed(hot).fetch_max(debt(stamp, spent - self.count));
        }
    }

    /// When permits come back and how many, the latest first.
    pub(super) fn returns(&self, hot: &[Word], now: u64) -> impl Iterator<Item = (u64, u64)> {
        let mut times: ArrayVec<_, { Self::MAX_COUNT as usize }> =
            permits(hot).iter().map(Word::load).collect();
        times.sort_unstable();
        let owed = owed(hot).load();
        let debt = ((owed & !DISPLACED).min(times[0]), displaced(owed, now));
        times.into_iter().rev().map(|at| (at, 1)).chain([debt])
    }

    /// Makes it count at least such `returns`.
    pub(super) fn restore(&self, hot: &[Word], returns: impl Iterator<Item = (u64, u64)>) {
        let (mut words, mut until, mut surplus) = (permits(hot), 0, 0u64);
        for (at, amount) in returns {
            let (taken, rest) = words.split_at(amount.min(words.len() as u64) as usize);
            taken.iter().for_each(|word| word.fetch_max(at));
            words = rest;
            if let more @ 1.. = amount - taken.len() as u64 {
                (until, surplus) = (until.max(at), surplus.saturating_add(more));
            }
        }
        if surplus > 0 {
            owed(hot).fetch_max(debt(until, surplus));
        }
    }

    pub(super) fn absorb(&self, hot: &[Word], other: &[Word]) {
        for (word, other) in hot.iter().zip(other) {
            word.fetch_max(other.load());
        }
    }

    pub(super) fn clear(&self, hot: &[Word], _now: u64) {
        hot.iter().for_each(|word| word.store(0));
    }
}

#[inline]
fn owed(hot: &[Word]) -> &Word {
    &hot[0]
}

#[inline]
fn permits(hot: &[Word]) -> &[Word] {
    &hot[1..]
}

/// The end of the debt rounded down, before which no permit comes back by itself; zero if none.
#[inline]
fn debt_surely_until(hot: &[Word]) -> u64 {
    match owed(hot).load() {
        word if word & DISPLACED == 0 => 0,
        word => (word & !DISPLACED).saturating_sub(DISPLACED),
    }
}

fn debt(until: u64, permits: u64) -> u64 {
    until.saturating_add(DISPLACED) & !DISPLACED | permits.min(DISPLACED)
}

fn displaced(word: u64, now: u64) -> u64 {
    let live = word & !DISPLACED > now;
    if live { word & DISPLACED } else { 0 }
}

fn displace(owed: &Word, now: u64, until: u64, permits: u64) {
    owed.fetch_update(|word| {
        let permits = permits.saturating_add(displaced(word, now));
        Some(debt(until.max(word & !DISPLACED), permits))
    });
}
