//! GCRA, paced, token bucket and fixed window: one word each.
//!
//! The word is the supply at which the bucket is full again, in parts of a permit. What it stands
//! above the present supply is what the bucket lacks. The cold word sums the refunds.

use strength_reduce::StrengthReducedU64;

use super::supply::Supply;
use super::{Covered, Linear, Spent, State, Taken};
use crate::sys::clock::Now;
use crate::sys::sync::{Backoff, Word, cold_path};

/// How early a paced call may go at most, in nanoseconds.
const MAX_EARLINESS: u128 = 2_000_000;
/// The largest paced call that [`Linear`] covers.
const MAX_PACED_PARTS: u64 = 1 << 62;
const MILLION: u128 = 1_000_000;

#[derive(Debug, Clone)]
pub(crate) struct Bucket {
    supply: Supply,
    /// Parts in a permit.
    unit: StrengthReducedU64,
    /// The most that the bucket may lack, in parts.
    depth: u64,
    style: Style,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Style {
    /// A call must fit into the depth.
    Bucket,
    /// Only the calls before it must fit, so any cost goes when its turn comes.
    Paced,
    /// A bucket that each step fills, so a refund is safe until the next step.
    Window,
}

impl Bucket {
    pub(super) fn gcra(count: u64, period: u64, burst: u64, origin: u64) -> Self {
        let (supply, unit) = Supply::smooth(count.into(), period.into(), burst, origin);
        Self::new(supply, unit, burst * unit, Style::Bucket)
    }

    pub(crate) fn paced(count: u64, period: u64, margin_ppm: u32, origin: u64) -> Self {
        let stretched = u128::from(period) * (MILLION + u128::from(margin_ppm));
        let (supply, unit) = Supply::smooth(u128::from(count) * MILLION, stretched, 0, origin);
        let depth = supply.over(Self::earliness(period, margin_ppm));
        Self::new(supply, unit, depth, Style::Paced)
    }

    /// How many nanoseconds early a paced call may go.
    pub(crate) fn earliness(period: u64, margin_ppm: u32) -> u64 {
        MAX_EARLINESS.min(u128::from(period) * u128::from(margin_ppm) / MILLION / 2) as u64
    }

    pub(super) fn tokens(count: u64, period: u64, size: u64, origin: u64) -> Self {
        Self::new(
            Supply::steps(count, period, origin, None),
            1,
            size,
            Style::Bucket,
        )
    }

    /// A fixed window, whose `supply` is `count` at each step.
    pub(super) fn fixed(count: u64, supply: Supply) -> Self {
        Self::new(supply, 1, count, Style::Window)
    }

    fn new(supply: Supply, unit: u64, depth: u64, style: Style) -> Self {
        Self {
            supply,
            unit: StrengthReducedU64::new(unit),
            depth,
            style,
        }
    }

    pub(super) fn words(&self) -> usize {
        1
    }

    /// The most that the bucket may lack for a call of `parts` to pass.
    #[inline(always)]
    fn slack(&self, parts: u64) -> Option<u64> {
        match self.style {
            Style::Paced => Some(self.depth),
            Style::Bucket | Style::Window => self.depth.checked_sub(parts),
        }
    }

    /// Its decision for a call's cost, or else for calls, in a table whose time is `offset` ahead.
    /// `None` unless its supply is smooth.
    pub(crate) fn linear(&self, weighted: bool, offset: u64) -> Option<Linear> {
        let ((origin, horizon, (rate, inverse)), unit) = (self.supply.line()?, self.unit.get());
        let is_paced = self.style == Style::Paced;
        let most = if is_paced {
            MAX_PACED_PARTS
        } else {
            self.depth
        } / unit;
        Some(Linear {
            covered: Covered {
                start: origin.wrapping_sub(offset),
                span: Linear::MAX_SPAN.min(horizon / 2),
                max_cost: if weighted || most == 0 {
                    most
                } else {
                    u64::MAX
                },
            },
            rate,
            inverse,
            unit: self.unit,
            parts_per_cost: if weighted { unit } else { 0 },
            parts_per_call: if weighted { 0 } else { unit },
            depth: self.depth,
            slack: self
                .depth
                .saturating_sub(if is_paced || weighted { 0 } else { unit }),
            slack_per_cost: if weighted && !is_paced { unit } else { 0 },
            is_paced,
        })
    }

    /// The word and the supply, if the bucket lacks at most `slack`.
    #[inline(always)]
    fn read_within(&self, word: &Word, now: &mut Now, slack: u64) -> Option<(u64, u64)> {
        loop {
            let (old, is_stale) = (word.load(), now.is_read());
            let supply = self.supply.at(now.get());
            if old <= supply.saturating_add(slack) {
                return Some((old, supply));
            }
            if !is_stale {
                return None;
            }
            // Beside a reading older than the word, a later take would look like an overdraft.
            now.expire();
        }
    }

    /// The decision: adds `parts` if the bucket lacks at most `slack`.
    #[inline(always)]
    fn add(
        &self,
        (word, refunds): (&Word, u64),
        now: &mut Now,
        parts: u64,
        slack: u64,
    ) -> Option<Taken> {
        let backoff = Backoff::new();
        loop {
            let (old, supply) = self.read_within(word, now, slack)?;
            let last = old.max(supply).saturating_add(parts);
            if parts == 0 || word.cas(old, last) {
                let receipt = self.receipt(last, supply, refunds);
                return Some(Taken {
                    receipt,
                    used: last - supply,
                    last,
                });
            }
            // Another call was quicker.
            cold_path();
            backoff.spin();
            now.expire();
        }
    }

    #[inline(always)]
    pub(super) fn check(&self, hot: &[Word], now: &mut Now, cost: u64) -> bool {
        let slack = self.slack(cost.saturating_mul(self.unit.get()));
        slack.is_some_and(|slack| self.read_within(&hot[0], now, slack).is_some())
    }

    #[inline(always)]
    pub(super) fn take(
        &self,
        hot: &[Word],
        refunds: u64,
        now: &mut Now,
        cost: u64,
    ) -> Option<Taken> {
        let parts = cost.saturating_mul(self.unit.get());
        self.add((&hot[0], refunds), now, parts, self.slack(parts)?)
    }

    #[inline(always)]
    pub(super) fn after(&self, _hot: &[Word], taken: Taken, _cost: u64) -> (u64, u64) {
        (
            self.permits_left(taken.used),
            self.supply.reaches(taken.last),
        )
    }

    pub(super) fn charge(&self, state: State, now: &mut Now, cost: u64) -> u64 {
        let parts = cost.saturating_mul(self.unit.get());
        let added = self.add((&state.hot[0], state.cold.load()), now, parts, u64::MAX);
        added.map_or(0, |taken| taken.receipt)
    }

    /// Charges `cost`, or as much as leaves the bucket empty. Returns the receipt and the whole
    /// permits that it charged.
    pub(super) fn charge_until_empty(
        &self,
        state: State,
        now: &mut Now,
        cost: u64,
        capacity: u64,
    ) -> (u64, u64) {
        let parts = cost.saturating_mul(self.unit.get());
        let most = match self.style {
            Style::Paced => {
                (parts.max(capacity.saturating_mul(self.unit.get()))).saturating_add(self.depth)
            }
            Style::Bucket | Style::Window => self.depth,
        };
        loop {
            let (refunds, old) = (state.cold.load(), state.hot[0].load());
            now.expire();
            let supply = self.supply.at(now.get());
            let before = old.max(supply);
            let added = parts.min(supply.saturating_add(most).saturating_sub(before));
            if added == 0 || state.hot[0].cas(old, before + added) {
                let receipt = self.receipt(before + added, supply, refunds);
                return (receipt, added / self.unit);
            }
        }
    }

    /// For a window, which window; for a bucket, the word, offset so that later refunds lower it.
    #[inline(always)]
    fn receipt(&self, word: u64, supply: u64, refunds: u64) -> u64 {
        match self.style {
            Style::Window => supply,
            // The word ran out of range, so it no longer says what this grant added.
            _ if word == u64::MAX => refunds,
            _ => word.wrapping_add(refunds),
        }
    }

    /// A bucket gives back at most what it lacked just after the grant, less all refill and
    /// refunds since. It has lacked at least that much throughout, so had the grant been smaller,
    /// none of the difference would have spilled over the top.
    pub(super) fn refund(&self, state: State, now: &mut Now, mut receipt: u64, amount: u64) {
        let wanted = amount.saturating_mul(self.unit.get());
        loop {
            let (old, refunds) = (state.hot[0].load(), state.cold.load());
            now.expire();
            let supply = self.supply.at(now.get());
            let level = match self.style {
                Style::Window if receipt == supply => old,
                Style::Window => return,
                _ => receipt.wrapping_sub(refunds),
            };
            let parts = wanted.min(level.saturating_sub(supply));
            // A level above the word has wrapped: refunds since the grant exceed it.
            if parts == 0 || level > old {
                return;
            }
            // Count the refund before making it, so that every grant that it overtakes sees it.
            if state.cold.cas(refunds, refunds.wrapping_add(parts)) {
                if state.hot[0].cas(old, old - parts) {
                    return;
                }
                // It stays counted against other grants, which errs on the safe side.
                if self.style != Style::Window {
                    receipt = receipt.wrapping_add(parts);
                }
            }
        }
    }

    /// Takes back a whole grant if no later one is out. That leaves no trace, and so takes nothing
    /// from what earlier grants can get back.
    pub(super) fn undo_newest(&self, state: State, receipt: u64, amount: u64) -> bool {
        let (old, refunds) = (state.hot[0].load(), state.cold.load());
        let parts = amount.saturating_mul(self.unit.get());
        self.style != Style::Window
            && old == receipt.wrapping_sub(refunds)
            && old
                .checked_sub(parts)
                .is_some_and(|new| state.hot[0].cas(old, new))
    }

    /// The largest word at which it lacks nothing.
    #[inline(always)]
    pub(super) fn full_word(&self, now: u64) -> u64 {
        self.supply.at(now)
    }

    #[inline(always)]
    pub(super) fn lacking(&self, hot: &[Word], now: u64) -> u64 {
        hot[0].load().saturating_sub(self.supply.at(now))
    }

    #[inline(always)]
    fn permits_left(&self, lacking: u64) -> u64 {
        let own_turn = u64::from(self.style == Style::Paced);
        let room = self.depth.checked_sub(lacking);
        room.map_or(0, |room| room / self.unit + own_turn)
    }

    #[inline(always)]
    pub(super) fn fits(&self, hot: &[Word], now: u64, cost: u64) -> bool {
        let slack = self.slack(cost.saturating_mul(self.unit.get()));
        slack.is_some_and(|slack| self.lacking(hot, now) <= slack)
    }

    #[inline(always)]
    pub(super) fn fits_at(&self, hot: &[Word], _now: u64, cost: u64) -> u64 {
        let slack = self.slack(cost.saturating_mul(self.unit.get()));
        (self.supply).reaches(hot[0].load().saturating_sub(slack.unwrap_or(0)))
    }

    #[inline(always)]
    pub(super) fn available(&self, hot: &[Word], now: u64) -> u64 {
        self.permits_left(self.lacking(hot, now))
    }

    #[inline(always)]
    pub(super) fn full_at(&self, hot: &[Word]) -> u64 {
        match hot[0].load() {
            0 => 0,
            word => self.supply.reaches(word),
        }
    }

    /// When its supply reaches `parts`.
    pub(crate) fn reaches(&self, parts: u64) -> u64 {
        self.supply.reaches(parts)
    }

    pub(super) fn spent(&self, hot: &[Word], now: u64) -> Spent {
        Spent {
            parts: self.lacking(hot, now),
            parts_per_permit: self.unit.get(),
        }
    }

    pub(super) fn carry(&self, hot: &[Word], at: u64, spent: Spent) {
        let parts = spent.in_parts(self.unit.get());
        if parts > 0 {
            hot[0].fetch_max(self.supply.at(at).saturating_add(parts));
        }
    }

    pub(super) fn absorb(&self, hot: &[Word], other: &[Word]) {
        hot[0].fetch_max(other[0].load());
    }

    /// The word falls only to the supply, so a call that read the clock earlier is charged in full.
    pub(super) fn clear(&self, hot: &[Word], now: u64) {
        let supply = self.supply.at(now);
        hot[0].fetch_update(|word| (word > supply).then_some(supply));
    }
}
