//! Sliding windows and large strict windows: a ring with one cell per segment of the period.
//!
//! The hot words are the number of the open segment, a cached sum of the closed ones, and the
//! cells. A cell holds (lap, amount), so one that is left alone expires by itself.
//!
//! A taker adds to the open cell and then re-reads the open segment; whoever opens a later one
//! does so before summing. So either the taker sees the move and starts again, or the sum includes
//! its take. From then on a closed cell only falls, which is what makes the cache safe.

use strength_reduce::StrengthReducedU64;

use super::{NEVER, Spent, State, Taken, div_ceil, saturate};
use crate::sys::clock::Now;
use crate::sys::sync::{Backoff, Word};

/// A strict window's permits come back at most one of these segments late: 2% of the period.
pub(crate) const STRICT_SEGMENTS: u64 = if cfg!(paceline_loom) { 2 } else { 50 };
const CENTURY: u64 = 100 * 365 * 86_400 * 1_000_000_000;

const OPEN: usize = 0;
const CACHE: usize = 1;
const CELLS: usize = 2;
/// Marks a cache word as (segment, sum). Without it the word only counts invalidations.
const VALID: u64 = 1 << 63;
/// With fewer bits than this for the segment, a stalled call's sum could pass for a new one.
const MIN_CACHE_TAG_BITS: u32 = 16;

#[derive(Debug, Clone)]
pub(crate) struct SlidingWindow {
    count: u64,
    period: StrengthReducedU64,
    segments: StrengthReducedU64,
    cells: StrengthReducedU64,
    /// 1 if a grant counts from the end of its segment, as a strict window needs; otherwise 0.
    rounds_up: u64,
    amount_bits: u32,
    max_amount: u64,
    origin: u64,
    /// The segment that ends at `origin`.
    first_end: u64,
    /// The time after `origin` at which laps no longer fit their bits, and the ring stops.
    horizon: u64,
}

/// The segments that count at some moment. Numbers start one lap in, so a zero cell is stale.
#[derive(Clone, Copy)]
struct Span {
    oldest: u64,
    open: u64,
}

enum Attempt {
    /// The segment, and the total.
    Added(u64, u64),
    Full,
    /// The segment, and the word of a later lap that was in its cell.
    Lapped(u64, u64),
    Raced,
}

impl SlidingWindow {
    pub(super) fn strict(count: u64, period: u64, origin: u64) -> Self {
        Self::new(count, period, STRICT_SEGMENTS, 1, origin)
    }

    pub(super) fn sliding(count: u64, period: u64, segments: u64, origin: u64) -> Self {
        Self::new(count, period, segments, 0, origin)
    }

    fn new(count: u64, period: u64, segments: u64, rounds_up: u64, origin: u64) -> Self {
        // A cell holds twice the count, so that refunds cannot wear saturated debt down to a
        // fit, and more where a century of laps leaves bits over.
        let spare = (CENTURY / period + 3).leading_zeros().min(40);
        let amount_bits = spare.max(u64::BITS - (2 * count).leading_zeros());
        let laps = (u64::MAX >> amount_bits) - 2;
        Self {
            count,
            period: StrengthReducedU64::new(period),
            segments: StrengthReducedU64::new(segments),
            cells: StrengthReducedU64::new(segments + rounds_up),
            rounds_up,
            amount_bits,
            max_amount: (1 << amount_bits) - 1,
            origin: origin - origin % period,
            first_end: segments + 2 * rounds_up - 1,
            horizon: laps.saturating_mul(period).min(3 * CENTURY),
        }
    }

    pub(super) fn words(&self) -> usize {
        CELLS + self.cells() as usize
    }

    #[inline]
    fn cells(&self) -> u64 {
        self.cells.get()
    }

    /// The span at `now`, or the later one that `open` proves has been reached.
    #[inline(always)]
    fn span(&self, now: u64, open: u64) -> Span {
        match self.is_before_end(now, open) {
            true => Span {
                oldest: open + 1 - self.cells(),
                open,
            },
            false => self.span_by_division(now, open),
        }
    }

    /// Whether the segment `open` has not ended by `now`, which takes no division to tell.
    #[inline(always)]
    fn is_before_end(&self, now: u64, open: u64) -> bool {
        let elapsed = u128::from(now.saturating_sub(self.origin));
        let ends = u128::from(open.saturating_sub(self.first_end));
        elapsed * u128::from(self.segments.get()) < ends * u128::from(self.period.get())
    }

    #[inline(never)]
    fn span_by_division(&self, now: u64, open: u64) -> Span {
        let elapsed = now.saturating_sub(self.origin).min(self.horizon);
        let (whole, rest) = match elapsed.checked_mul(self.segments.get()) {
            Some(scaled) => StrengthReducedU64::div_rem(scaled, self.period),
            None => self.segments_in_128_bits(elapsed),
        };
        let current = whole + self.cells();
        Span {
            oldest: current.max(open.saturating_sub(self.rounds_up)) + 1 - self.segments.get(),
            open: open.max(current + (self.rounds_up & u64::from(rest != 0))),
        }
    }

    #[cold]
    fn segments_in_128_bits(&self, elapsed: u64) -> (u64, u64) {
        let scaled = u128::from(elapsed) * u128::from(self.segments.get());
        let period = u128::from(self.period.get());
        ((scaled / period) as u64, (scaled % period) as u64)
    }

    /// When what was taken in `segment` comes back.
    fn returns_at(&self, segment: u64) -> u64 {
        let ends =
            u128::from(segment.saturating_sub(self.rounds_up)) * u128::from(self.period.get());
        let elapsed = match u64::try_from(ends) {
            Ok(ends) => div_ceil(ends, self.segments),
            Err(_) => saturate(ends.div_ceil(self.segments.get().into())),
        };
        match elapsed <= self.horizon {
            true => self.origin.saturating_add(elapsed),
            false => NEVER,
        }
    }

    /// The cell of `segment`, and the word that it holds when that segment is empty.
    #[inline(always)]
    fn cell<'a>(&self, hot: &'a [Word], segment: u64) -> (&'a Word, u64) {
        const USUAL: u64 = STRICT_SEGMENTS + 1;
        // Dividing by a constant is quicker still.
        let (lap, index) = match self.cells() {
            USUAL => (segment / USUAL, segment % USUAL),
            _ => StrengthReducedU64::div_rem(segment, self.cells),
        };
        (&hot[CELLS + index as usize], lap << self.amount_bits)
    }

    /// Each cell's segment and amount, in no particular order.
    fn contents(&self, hot: &[Word]) -> impl Iterator<Item = (u64, u64)> {
        (0..).zip(&hot[CELLS..]).map(|(index, cell)| {
            let word = cell.load();
            let lap = word >> self.amount_bits;
            (lap * self.cells() + index, word & self.max_amount)
        })
    }

    #[inline]
    fn amount(&self, hot: &[Word], segment: u64) -> u64 {
        let (cell, empty) = self.cell(hot, segment);
        self.amount_in(cell, empty)
    }

    /// What `cell` holds for the lap in which it is `empty`.
    #[inline(always)]
    fn amount_in(&self, cell: &Word, empty: u64) -> u64 {
        let amount = cell.load().wrapping_sub(empty);
        if amount <= self.max_amount { amount } else { 0 }
    }

    /// What the closed segments of `span` hold. A caller that has seen `span.open` opened may
    /// `keep` the sum for others.
    #[inline(always)]
    fn closed_sum(&self, hot: &[Word], span: Span, keep: bool) -> u64 {
        // At the very instant of a boundary a strict window is one segment shorter than usual.
        let usual = span.open + 1 - span.oldest == self.cells();
        let cache = hot[CACHE].load();
        if usual && let Some(sum) = self.sum_in(cache, span.open) {
            return sum;
        }
        let sum = self.sum_cells(hot, span);
        if let Some(tag) = self.cache_tag(span.open).filter(|_| usual && keep) {
            // Fails if a refund has come between, and then the next caller sums again.
            let _ = hot[CACHE].cas(cache, tag | sum.min(self.max_amount));
        }
        sum
    }

    #[inline(always)]
    fn cache_tag(&self, open: u64) -> Option<u64> {
        let has_room = self.amount_bits < u64::BITS - MIN_CACHE_TAG_BITS;
        has_room.then(|| VALID | open << self.amount_bits)
    }

    /// The sum that `cache` holds, if it is of the usual span that ends at `open`.
    #[inline(always)]
    fn sum_in(&self, cache: u64, open: u64) -> Option<u64> {
        Some(cache ^ self.cache_tag(open)?).filter(|&sum| sum <= self.max_amount)
    }

    #[inline(never)]
    fn sum_cells(&self, hot: &[Word], span: Span) -> u64 {
        let (lap, oldest) = StrengthReducedU64::div_rem(span.oldest, self.cells);
        let (wrapped, from_oldest) = hot[CELLS..].split_at(oldest as usize);
        let sum = |cells: &[Word], count: usize, lap: u64| {
            let amount = |cell| self.amount_in(cell, lap << self.amount_bits);
            (cells.iter().take(count).map(amount)).fold(0, u64::saturating_add)
        };
        let closed = (span.open - span.oldest) as usize;
        let rest = closed.saturating_sub(from_oldest.len());
        sum(from_oldest, closed, lap).saturating_add(sum(wrapped, rest, lap + 1))
    }

    fn invalidate(hot: &[Word]) {
        hot[CACHE].fetch_update(|cache| Some(cache.wrapping_add(1) & !VALID));
    }

    /// The decision. Adds `cost` if the total stays within `ceiling`.
    #[inline(always)]
    fn attempt(&self, hot: &[Word], (open, now): (u64, u64), cost: u64, ceiling: u64) -> Attempt {
        let span = self.span(now, open);
        if span.open > open {
            // A sum can be so old that its tag has come round again.
            if self.sum_in(hot[CACHE].load(), span.open).is_some() {
                Self::invalidate(hot);
            }
            hot[OPEN].fetch_max(span.open);
        }
        let closed = self.closed_sum(hot, span, true);
        self.add_to(hot, (span.open, closed), cost, ceiling)
    }

    /// The end of an attempt, once the open segment and the sum of the closed ones are known.
    #[inline(always)]
    fn add_to(&self, hot: &[Word], (open, closed): (u64, u64), cost: u64, ceiling: u64) -> Attempt {
        let (cell, empty) = self.cell(hot, open);
        let old = cell.load();
        // A larger amount than fits is a later lap: our segment is long closed.
        let before = old.saturating_sub(empty);
        if before > self.max_amount {
            return Attempt::Lapped(open, old);
        }
        let total = closed.saturating_add(cost).saturating_add(before);
        if total > ceiling {
            return Attempt::Full;
        }
        let added = cost.min(self.max_amount - before);
        if added == 0 || cell.cas(old, empty + before + added) {
            if hot[OPEN].load() == open {
                return Attempt::Added(open, total);
            }
            self.subtract(hot, open, added);
        }
        Attempt::Raced
    }

    /// Decides, and returns the segment and the total.
    #[inline(never)]
    fn add(&self, hot: &[Word], mut now: Now, cost: u64, ceiling: u64) -> Option<(u64, u64)> {
        let backoff = Backoff::new();
        loop {
            match self.attempt(hot, (hot[OPEN].load(), now.get()), cost, ceiling) {
                Attempt::Added(segment, total) => return Some((segment, total)),
                Attempt::Full => return None,
                Attempt::Lapped(segment, found) => self.repair(hot, &mut now, segment, found),
                Attempt::Raced => {}
            }
            backoff.spin();
            now.expire();
        }
    }

    /// A later lap in the cell of a segment that is still the open one can only be damage to a
    /// shared file. The segment then counts as overdrawn, or takes would try again for ever.
    #[cold]
    fn repair(&self, hot: &[Word], now: &mut Now, segment: u64, found: u64) {
        now.expire();
        if self.span(now.get(), hot[OPEN].load()).open == segment {
            let (cell, empty) = self.cell(hot, segment);
            let _ = cell.cas(found, empty + self.max_amount);
        }
    }

    #[cold]
    fn subtract(&self, hot: &[Word], segment: u64, amount: u64) {
        let (cell, empty) = self.cell(hot, segment);
        cell.fetch_update(|word| {
            let held = word.wrapping_sub(empty);
            (held <= self.max_amount).then(|| word - amount.min(held))
        });
        if hot[OPEN].load() != segment {
            Self::invalidate(hot);
        }
    }

    /// The open segment and the sum of the closed ones, if the cache has them for `now`.
    #[inline(always)]
    fn cached(&self, hot: &[Word], now: u64) -> Option<(u64, u64)> {
        let open = hot[OPEN].load();
        let closed = self.sum_in(hot[CACHE].load(), open)?;
        self.is_before_end(now, open).then_some((open, closed))
    }

    #[inline(always)]
    pub(super) fn take(
        &self,
        hot: &[Word],
        _refunds: u64,
        now: &mut Now,
        cost: u64,
    ) -> Option<Taken> {
        let attempt = match self.cached(hot, now.get()) {
            // A flood leaves the open segment nothing, and need not look for its cell.
            Some((_, closed)) if closed.saturating_add(cost) > self.count => return None,
            Some(cached) => Some(self.add_to(hot, cached, cost, self.count)),
            None => None,
        };
        let (segment, total) = match attempt {
            Some(Attempt::Added(segment, total)) => (segment, total),
            Some(Attempt::Full) => return None,
            Some(Attempt::Lapped(..) | Attempt::Raced) => {
                Backoff::new().spin();
                now.expire();
                self.add(hot, *now, cost, self.count)?
            }
            None => self.add(hot, *now, cost, self.count)?,
        };
        Some(Taken {
            receipt: segment,
            used: total,
            last: segment,
        })
    }

    #[inline(always)]
    pub(super) fn after(&self, hot: &[Word], taken: Taken, cost: u64) -> (u64, u64) {
        let full_at = match cost {
            0 => self.full_at(hot),
            _ => self.returns_at(taken.last),
        };
        (self.count - taken.used, full_at)
    }

    pub(super) fn charge(&self, state: State, now: &mut Now, cost: u64) -> u64 {
        let added = self.add(state.hot, *now, cost, u64::MAX);
        added.map_or(0, |(segment, _)| segment)
    }

    pub(super) fn refund(&self, state: State, now: &mut Now, segment: u64, amount: u64) {
        if segment >= self.span(now.get(), state.hot[OPEN].load()).oldest {
            self.subtract(state.hot, segment, amount);
        }
    }

    #[inline(never)]
    fn used(&self, hot: &[Word], now: u64) -> u64 {
        loop {
            let open = hot[OPEN].load();
            let span = self.span(now, open);
            let closed = match span.open == open {
                true => self.closed_sum(hot, span, false),
                false => self.sum_cells(hot, span),
            };
            let used = closed.saturating_add(self.amount(hot, span.open));
            // A take in a segment that opened meanwhile would be missing.
            if hot[OPEN].load() == open {
                return used;
            }
        }
    }

    #[inline(always)]
    pub(super) fn fits(&self, hot: &[Word], now: u64, cost: u64) -> bool {
        let Some(room) = self.count.checked_sub(cost) else {
            return false;
        };
        if let Some((open, closed)) = self.cached(hot, now) {
            // A flood leaves the open segment nothing, and need not look for its cell.
            let fits = closed <= room && self.amount(hot, open) <= room - closed;
            if hot[OPEN].load() == open {
                return fits;
            }
        }
        self.used(hot, now) <= room
    }

    pub(super) fn fits_at(&self, hot: &[Word], now: u64, cost: u64) -> u64 {
        let span = self.span(now, hot[OPEN].load());
        let mut total = cost;
        // The newest segment that does not fit beside the call and the segments after it.
        let blocking = (span.oldest..=span.open).rev().find(|&segment| {
            total = total.saturating_add(self.amount(hot, segment));
            total > self.count
        });
        blocking.map_or(now, |segment| self.returns_at(segment))
    }

    pub(super) fn available(&self, hot: &[Word], now: u64) -> u64 {
        self.count.saturating_sub(self.used(hot, now))
    }

    pub(super) fn full_at(&self, hot: &[Word]) -> u64 {
        let open = hot[OPEN].load();
        let newest = match self.amount(hot, open) {
            0 => self.contents(hot).filter(|cell| cell.1 > 0).max(),
            amount => Some((open, amount)),
        };
        newest.map_or(0, |(segment, _)| self.returns_at(segment))
    }

    pub(super) fn spent(&self, hot: &[Word], now: u64) -> Spent {
        Spent::whole(self.used(hot, now))
    }

    pub(super) fn carry(&self, hot: &[Word], at: u64, spent: Spent) {
        let segment = self.span(at, 0).open;
        let (cell, empty) = self.cell(hot, segment);
        hot[OPEN].fetch_max(segment);
        cell.fetch_max(empty + spent.in_parts(1).min(self.max_amount));
    }

    /// When permits come back and how many, the latest first.
    pub(super) fn returns(&self, hot: &[Word], now: u64) -> impl Iterator<Item = (u64, u64)> {
        let span = self.span(now, hot[OPEN].load());
        let segments = (span.oldest..=span.open).rev();
        segments.map(move |segment| (self.returns_at(segment), self.amount(hot, segment)))
    }

    /// Makes it count at least such `returns`, each in the first segment that is back no sooner.
    pub(super) fn restore(
        &self,
        hot: &[Word],
        now: u64,
        returns: impl Iterator<Item = (u64, u64)>,
    ) {
        let span = self.span(now, hot[OPEN].load());
        hot[OPEN].fetch_max(span.open);
        let (mut current, mut sum) = (0, 0u64);
        for (at, amount) in returns {
            let elapsed = at.saturating_sub(self.origin).min(self.horizon);
            let (whole, _) = self.segments_in_128_bits(elapsed.saturating_sub(1));
            let segment = (whole + 1 + self.rounds_up).clamp(span.oldest, span.open);
            sum = amount.saturating_add(if segment == current { sum } else { 0 });
            current = segment;
            let (cell, empty) = self.cell(hot, segment);
            cell.fetch_max(empty + sum.min(self.max_amount));
        }
        Self::invalidate(hot);
    }

    pub(super) fn absorb(&self, hot: &[Word], other: &[Word]) {
        if other[OPEN].load() == 0 {
            return;
        }
        for (cell, other) in hot.iter().zip(other).skip(CELLS) {
            cell.fetch_max(other.load());
        }
        hot[OPEN].fetch_max(other[OPEN].load());
        Self::invalidate(hot);
    }

    pub(super) fn clear(&self, hot: &[Word], _now: u64) {
        hot[CELLS..].iter().for_each(|cell| cell.store(0));
        Self::invalidate(hot);
    }
}
