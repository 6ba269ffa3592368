//! The limits of one limiter, each with its meter and the place of its words in a slot.

use std::ops::Range;
use std::sync::Arc;

use super::{Meter, State};
use crate::limit::{CostRef, Limit, Limits, Unit};
use crate::sys::clock::{Now, Wall};
use crate::sys::sync::Word;

#[derive(Debug)]
pub(crate) struct Rules {
    pub(crate) limits: Limits,
    pub(crate) list: Box<[Arc<Rule>]>,
    /// The hot words of all the rules. Each rule also has one cold word.
    pub(crate) hot_words: usize,
    /// How many of the rules have a meter, and so give a grant a receipt.
    pub(crate) meters: u8,
    /// The largest cost that can ever fit.
    pub(crate) max_cost: u64,
    /// Whether some rule counts leases until they are released.
    pub(crate) awaits_release: bool,
    /// Whether some rule then charges its meter.
    pub(crate) charges_at_release: bool,
    /// Whether some limit is `auto`, so that a controller learns from every lease.
    pub(crate) is_auto: bool,
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub(crate) limit: Limit,
    /// A concurrency limit has none.
    pub(crate) meter: Option<Meter>,
    pub(crate) capacity: u64,
    /// Whether held leases count against it. Its meter, if any, is charged at the release.
    pub(crate) awaits_release: bool,
    hot: Range<usize>,
    /// Its place in the list, which is also that of its cold word.
    pub(crate) index: usize,
    /// Its place among the rules that have meters, and so receipts.
    pub(crate) receipt: usize,
}

impl Rules {
    /// Rules whose buckets and windows count time from `origin`.
    pub(crate) fn new(limits: Limits, origin: u64, wall: &Wall) -> Self {
        let (mut hot_words, mut meters) = (0, 0);
        let rule = |(index, &limit): (usize, &Limit)| {
            let (meter, start) = (Meter::new(&limit, origin, wall), hot_words);
            let receipt = meters;
            meters += usize::from(meter.is_some());
            hot_words += meter.as_ref().map_or(0, Meter::words);
            Arc::new(Rule {
                limit,
                meter,
                capacity: limit.capacity(),
                awaits_release: limit.awaits_release(),
                hot: start..hot_words,
                index,
                receipt,
            })
        };
        let list: Box<[_]> = limits.iter().enumerate().map(rule).collect();
        let metered = || list.iter().filter(|rule| rule.meter.is_some());
        Self {
            max_cost: limits.iter().map(Limit::max_cost).fold(u64::MAX, u64::min),
            awaits_release: list.iter().any(|rule| rule.awaits_release),
            charges_at_release: metered().any(|rule| rule.awaits_release),
            is_auto: limits.iter().any(|limit| limit.is_auto),
            meters: meters as u8,
            limits,
            list,
            hot_words,
        }
    }

    /// The same limits with nothing to enforce them, because a store does.
    pub(crate) fn unenforced(self) -> Self {
        Self {
            list: Box::default(),
            hot_words: 0,
            meters: 0,
            ..self
        }
    }

    /// Whether `cost` is more than some limit can ever hold.
    pub(crate) fn can_never_fit(&self, cost: CostRef) -> bool {
        (self.limits.iter()).any(|it| cost.amount(&it.unit) > it.max_cost())
    }

    /// The rate limits.
    #[inline(always)]
    pub(crate) fn with_meters(&self) -> impl Iterator<Item = (&Rule, &Meter)> {
        let rules = self.list.iter();
        rules.filter_map(|rule| Some((&**rule, rule.meter.as_ref()?)))
    }

    /// Whether all the rate limits are full among a budget's `hot` words.
    #[inline(never)]
    pub(crate) fn are_full(&self, hot: &[Word], now: u64) -> bool {
        (self.with_meters()).all(|(rule, meter)| meter.is_full(rule.hot(hot), now))
    }

    /// If the only limit is a bucket, the largest word at which that is full.
    #[inline(always)]
    pub(crate) fn full_word(&self, now: u64) -> Option<u64> {
        let [rule] = &*self.list else { return None };
        match &rule.meter {
            Some(Meter::Bucket(bucket)) => Some(bucket.full_word(now)),
            _ => None,
        }
    }

    /// The rule from which `successor` takes over what was spent: a rate limit, of the same
    /// unit if there is one, with the nearest period, and of the same kind in a tie. What was spent
    /// in a named unit says nothing about any other, and calls say nothing about a named unit.
    pub(crate) fn predecessor(&self, successor: &Limit) -> Option<(&Rule, &Meter)> {
        let is_comparable = |(rule, _): &(&Rule, _)| match (rule.limit.unit, successor.unit) {
            (Unit::Cost, _) | (Unit::Calls, Unit::Cost) => true,
            (old, new) => old == new,
        };
        self.with_meters()
            .filter(is_comparable)
            .min_by_key(|(rule, _)| {
                let (old, new) = (&rule.limit, successor);
                let ratio = (u128::from(old.period.max(new.period)) << 32)
                    / u128::from(old.period.min(new.period));
                let same_kind =
                    std::mem::discriminant(&old.kind) == std::mem::discriminant(&new.kind);
                (old.unit != new.unit, ratio, !same_kind)
            })
    }
}

impl Rule {
    /// A rule whose meter has all the hot words to itself.
    #[allow(dead_code, reason = "the stores that need it are behind features")]
    pub(crate) fn alone(limit: &Limit, meter: &Meter) -> Self {
        Self {
            limit: *limit,
            meter: Some(meter.clone()),
            capacity: limit.capacity(),
            awaits_release: limit.awaits_release(),
            hot: 0..meter.words(),
            index: 0,
            receipt: 0,
        }
    }

    /// What a call of `cost` counts as.
    #[inline(always)]
    pub(crate) fn amount(&self, cost: CostRef) -> u64 {
        cost.amount(&self.limit.unit)
    }

    /// This rule's share of a budget's hot words.
    #[inline(always)]
    pub(crate) fn hot<'a>(&self, hot: &'a [Word]) -> &'a [Word] {
        &hot[self.hot.clone()]
    }

    /// Where its words start among a budget's.
    #[inline(always)]
    pub(crate) fn first_word(&self) -> usize {
        self.hot.start
    }

    /// Whether `amount`, which includes what is held, fits among a budget's `hot` words.
    #[inline(always)]
    pub(crate) fn fits(&self, hot: &[Word], now: u64, amount: u64) -> bool {
        match &self.meter {
            Some(meter) => meter.fits(self.hot(hot), now, amount),
            None => amount <= self.capacity,
        }
    }

    /// [`Meter::check`] for a call of `cost`.
    #[inline(always)]
    pub(crate) fn check(&self, hot: &[Word], now: &mut Now, cost: CostRef) -> bool {
        (self.meter.as_ref()).is_some_and(|it| it.check(self.hot(hot), now, self.amount(cost)))
    }

    #[inline(always)]
    pub(crate) fn state<'a>(&self, hot: &'a [Word], cold: &'a [Word]) -> State<'a> {
        State {
            hot: self.hot(hot),
            cold: &cold[self.index],
        }
    }
}
