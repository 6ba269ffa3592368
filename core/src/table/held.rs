//! The leases that a budget has out: their number, and their cost.
//!
//! Both are packed into one word, so that a lease is one write. A lease that does not fit there is
//! counted in two wide words instead. A correction only ever moves a lease that way, entering the
//! wide words first, and a reader takes them in the opposite order, so the lease is seen in one.
//!
//! Every lease is counted beside the meters, whatever the limits, so that an update or a server's
//! quota knows of it and its key keeps its slot. `concurrent` bounds that count. `from release`
//! bounds the count plus its window; a release charges the window before it leaves the count, and a
//! take reads them in the opposite order, so the permit is always seen in one.

use crate::sys::fork::ProcessCount;
use crate::sys::sync::Word;

const COST_BITS: u32 = 36;
const MAX_PACKED_COST: u64 = (1 << COST_BITS) - 1;
const MAX_PACKED_CALLS: u64 = ProcessCount::MAX >> COST_BITS;
/// What one lease adds at most. No limit on held cost reaches this, and many such sums fit.
const MAX_WIDE_COST: u64 = ProcessCount::MAX >> 9;

/// Which words count a lease.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub(crate) enum Width {
    #[default]
    Packed,
    Wide,
}

/// The most calls, and the most cost, that may be held.
pub(crate) struct MaxHeld {
    calls: u64,
    cost: u64,
    /// The same for what fits into the packed word.
    packed: (u64, u64),
}

impl MaxHeld {
    pub(crate) const ANY: Self = Self {
        calls: u64::MAX,
        cost: u64::MAX,
        packed: (MAX_PACKED_CALLS, MAX_PACKED_COST),
    };

    pub(crate) fn new(calls: u64, cost: u64) -> Self {
        let packed = (calls.min(MAX_PACKED_CALLS), cost.min(MAX_PACKED_COST));
        Self {
            calls,
            cost,
            packed,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct HeldLeases<'a>(pub(super) &'a [Word; 3]);

impl<'a> HeldLeases<'a> {
    #[inline(always)]
    fn packed(self) -> ProcessCount<'a> {
        ProcessCount(&self.0[0])
    }

    #[inline(always)]
    fn wide(self, weighted: bool) -> ProcessCount<'a> {
        ProcessCount(&self.0[1 + usize::from(weighted)])
    }

    /// Their cost, or else their number.
    #[inline(always)]
    pub(crate) fn get(self, weighted: bool) -> u64 {
        let (calls, cost) = unpack(self.packed().get());
        (if weighted { cost } else { calls }) + self.wide(weighted).get()
    }

    /// Adds a lease, unless that takes the words that it enters above `most`. That settles most
    /// races for the last place; the caller must still check the sums afterwards.
    #[inline(always)]
    pub(crate) fn add(self, cost: u64, most: &MaxHeld) -> Option<Width> {
        let old = self.0[0].load();
        // A count from before a `fork` seems too high here.
        let (calls, sum) = unpack(old ^ ProcessCount::word_of(0));
        let fits = calls < most.packed.0 && sum.saturating_add(cost) <= most.packed.1;
        match fits && self.0[0].cas(old, old + (1 << COST_BITS | cost)) {
            true => Some(Width::Packed),
            false => self.add_anywhere(cost, most),
        }
    }

    #[cold]
    #[inline(never)]
    fn add_anywhere(self, cost: u64, most: &MaxHeld) -> Option<Width> {
        let mut is_full = false;
        let is_added = self.packed().update(|word| {
            let (calls, sum) = unpack(word);
            let (calls, sum) = (calls + 1, sum.saturating_add(cost));
            is_full = calls > most.calls || sum > most.cost;
            pack(calls, sum).filter(|_| !is_full)
        });
        match (is_added, is_full) {
            (true, _) => Some(Width::Packed),
            (false, true) => None,
            (false, false) => self.add_wide(cost, most).then_some(Width::Wide),
        }
    }

    #[cold]
    fn add_wide(self, cost: u64, most: &MaxHeld) -> bool {
        let add = |weighted, amount: u64, most: u64| {
            let fit = |sum| (sum + amount <= most).then(|| ProcessCount::MAX.min(sum + amount));
            self.wide(weighted).update(fit)
        };
        if !add(false, 1, most.calls) {
            return false;
        }
        let fits = add(true, cost.min(MAX_WIDE_COST), most.cost);
        if !fits {
            self.wide(false).sub(1);
        }
        fits
    }

    /// Takes out a lease that this process added, and says whether none was left.
    #[inline(always)]
    pub(crate) fn remove(self, cost: u64, width: Width) -> bool {
        if width == Width::Wide {
            return self.remove_wide(cost);
        }
        let before = self.0[0].fetch_sub(1 << COST_BITS | cost);
        unpack(before & ProcessCount::MAX).0 == 1 && self.wide(false).get() == 0
    }

    #[cold]
    #[inline(never)]
    fn remove_wide(self, cost: u64) -> bool {
        self.wide(true).sub(cost.min(MAX_WIDE_COST));
        self.wide(false).sub(1);
        self.get(false) == 0
    }

    /// Changes a lease's cost to `actual`, and says where it is then counted.
    pub(crate) fn correct(self, cost: u64, width: Width, actual: u64) -> Width {
        if width == Width::Wide {
            let [before, after] = [cost, actual].map(|it| it.min(MAX_WIDE_COST));
            let shift = |sum: u64| ProcessCount::MAX.min(sum.saturating_sub(before) + after);
            self.wide(true).update(|sum| Some(shift(sum)));
            return Width::Wide;
        }
        let in_place = self.packed().update(|word| {
            let (calls, sum) = unpack(word);
            pack(calls, (sum - cost).saturating_add(actual))
        });
        if in_place {
            return Width::Packed;
        }
        self.add_wide(actual, &MaxHeld::ANY);
        self.remove(cost, width);
        Width::Wide
    }
}

#[inline(always)]
fn unpack(count: u64) -> (u64, u64) {
    (count >> COST_BITS, count & MAX_PACKED_COST)
}

#[inline(always)]
fn pack(calls: u64, cost: u64) -> Option<u64> {
    (calls <= MAX_PACKED_CALLS && cost <= MAX_PACKED_COST).then_some(calls << COST_BITS | cost)
}
