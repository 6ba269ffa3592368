//! What limiters and a server's rules count, for metrics.

use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::sys::fork::ProcessCount;
use crate::sys::memory::Words;
use crate::sys::sync::Word;

/// How calls have ended. A limiter's counts include the calls of its descendants, but for
/// `overflowed` and `without_store`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The calls that passed. `None` for a limiter that was not built with `stats`.
    pub granted: Option<u64>,
    /// The calls that did not. `None` likewise.
    pub refused: Option<u64>,
    /// The requests that a server's rule in shadow mode would have refused.
    pub would_refuse: u64,
    /// The decisions for keys that found no room, and used an overflow budget.
    pub overflowed: u64,
    /// The calls that `on_store_error` decided, because the store did not answer.
    pub without_store: u64,
    /// The calls that are waiting now.
    pub waiting: u64,
    /// The sum of the waits that have ended.
    pub time_waited: Duration,
}

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Refused,
    Granted,
    WouldRefuse,
    Overflowed,
    WithoutStore,
    /// In microseconds, since the nanoseconds of many waiters would soon fill a word.
    TimeWaited,
    /// A [`ProcessCount`].
    Waiting,
}

pub(crate) const COUNTS: usize = 7;

#[derive(Default)]
pub(crate) struct Counts {
    own: CachePadded<[Word; COUNTS]>,
    /// The same for all the workers of a server.
    all_workers: Option<Words>,
}

impl Counts {
    pub(crate) fn also_in(all_workers: Option<Words>) -> Self {
        Self {
            all_workers,
            ..Self::default()
        }
    }

    /// Counts the end of a limiter's call.
    #[inline(always)]
    pub(super) fn add_call(&self, granted: bool) {
        match granted {
            true => _ = self.own[Count::Granted as usize].fetch_add(1),
            false => self.add_refusal(),
        }
    }

    /// Apart, since an atomic write whose address depends on the answer takes twice as long.
    #[inline(never)]
    fn add_refusal(&self) {
        self.own[Count::Refused as usize].fetch_add(1);
    }

    /// Returns this process's count before.
    #[inline]
    pub(crate) fn add(&self, count: Count, amount: u64) -> u64 {
        if let Some(words) = &self.all_workers {
            words[count as usize].fetch_add(amount);
        }
        self.own[count as usize].fetch_add(amount)
    }

    pub(crate) fn waiting(&self) -> ProcessCount<'_> {
        ProcessCount(&self.own[Count::Waiting as usize])
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats::read(&*self.own)
    }
}

impl std::fmt::Debug for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.stats().fmt(f)
    }
}

impl Stats {
    pub(crate) fn read(words: &[Word]) -> Self {
        let get = |count: Count| words[count as usize].load();
        Self {
            granted: Some(get(Count::Granted)),
            refused: Some(get(Count::Refused)),
            would_refuse: get(Count::WouldRefuse),
            overflowed: get(Count::Overflowed),
            without_store: get(Count::WithoutStore),
            waiting: ProcessCount::count_of(get(Count::Waiting)),
            time_waited: Duration::from_micros(get(Count::TimeWaited)),
        }
    }
}
