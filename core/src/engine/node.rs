//! One limiter's own state, apart from its parents.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use once_cell::race::OnceBox;

use super::counts::{Count, Counts, Stats};
use super::defaults::Defaults;
use super::endings::Endings;
use super::flags::Flags;
use super::held_units::HeldUnits;
use super::overrides::Overrides;
use super::remote::Remote;
use super::step::Steps;
use super::waiters::Hashes;
use crate::Limits;
use crate::backend::StoreOptions;
use crate::meter::NEVER;
use crate::sys::clock::{Clock, Now};
use crate::sys::fork::ProcessCount;
use crate::sys::sync::{Swap, SwapGuard, Word};
use crate::table::{SlotId, SlotRef, Sparse, Table};

pub(crate) struct NodeOptions {
    pub(crate) queue_limit: u64,
    /// The longest that a server can make a call wait.
    pub(crate) max_pause: u64,
    /// Whether granted and refused calls are counted.
    pub(crate) stats: bool,
    /// With the next field, what another process needs to build the same limiter.
    pub(crate) store: StoreOptions,
    pub(crate) has_keyed_parent: bool,
    pub(crate) counts: Arc<Counts>,
}

pub(crate) struct Node {
    pub(crate) table: Table,
    pub(super) flags: Flags,
    /// Those of the table's limits.
    pub(super) steps: Steps,
    /// Set if its permits are in a backend.
    pub(super) remote: Option<Box<Remote>>,
    pub(crate) options: NodeOptions,
    /// Tells it from the other nodes of this process.
    pub(crate) serial: u64,
    pub(super) created: u64,
    /// By the slot's number.
    overrides: Sparse<Swap<Overrides>>,
    defaults: OnceBox<Swap<Defaults>>,
    pub(super) held_units: HeldUnits,
    endings: Endings,
    is_closed: Word,
    /// The hashes of closed keys, in buckets. They keep no slot, which another process could reuse.
    closed_keys: Sparse<Swap<Vec<u64>>>,
    /// A [`ProcessCount`] of the queues of all keys.
    queues: Word,
}

impl Node {
    pub(crate) fn new(
        table: Table,
        remote: Option<Remote>,
        options: NodeOptions,
        clock: &Clock,
    ) -> Self {
        // Relaxed is enough: the values need only differ.
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let flags = Flags::new(table.is_keyed());
        // Every budget with an `auto` limit gets a controller at its first call.
        if table.rules.is_auto {
            flags.raise_all();
        }
        Self {
            flags,
            steps: Steps::compile(&table.rules, table.offset),
            remote: remote.map(Box::new),
            serial: SERIALS.fetch_add(1, Relaxed),
            created: clock.now().wrapping_add(table.offset),
            overrides: Sparse::new(table.slots()),
            defaults: OnceBox::new(),
            held_units: HeldUnits::new(table.slots()),
            endings: Endings::new(),
            is_closed: Word::new(0),
            closed_keys: Sparse::new(table.slots()),
            queues: Word::new(0),
            options,
            table,
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        let stats = self.options.counts.stats();
        Stats {
            granted: stats.granted.filter(|_| self.options.stats),
            refused: stats.refused.filter(|_| self.options.stats),
            ..stats
        }
    }

    /// Counts a decision on an overflow budget, and logs the first unless a full disk explains it.
    #[cold]
    pub(super) fn count_overflow(&self) {
        if self.options.counts.add(Count::Overflowed, 1) == 0 && !self.table.has_lacked_space() {
            log::warn!(
                target: "paceline",
                "the limit `{}` has no room for more than about {} keys, so new keys share budgets \
                 and may be refused: raise max_keys",
                self.table.rules.limits,
                self.table.max_keys
            );
        }
    }

    /// Those of a key that has not been updated itself.
    pub(crate) fn limits(&self) -> Limits {
        let defaults = self.defaults();
        let rules = defaults
            .as_ref()
            .and_then(|it| it.as_ref())
            .map(|it| it.rules());
        rules.unwrap_or(&self.table.rules).limits.clone()
    }

    /// What has replaced the table's limits for all keys, if anything has.
    #[inline]
    pub(super) fn defaults(&self) -> Option<SwapGuard<Defaults>> {
        Some(self.defaults.get()?.load()).filter(|it| it.is_some())
    }

    /// Callers take turns.
    #[cfg(any(feature = "config", paceline_loom))]
    pub(super) fn publish_defaults(&self, defaults: Arc<Defaults>) {
        if self.defaults.get().is_none() {
            self.flags.raise_all();
        }
        self.defaults.get_or_init(Box::default).swap(Some(defaults));
    }

    /// The keys that have a controller and no limits of their own.
    #[cfg(any(feature = "config", paceline_loom))]
    pub(super) fn keys_with_controllers(&self) -> Vec<u64> {
        let hash = |it: &Swap<Overrides>| {
            let guard = it.load();
            let overrides = guard.as_ref().filter(|it| it.update.is_none())?;
            overrides.controller.as_ref().map(|_| overrides.hash)
        };
        self.overrides.iter().filter_map(hash).collect()
    }

    /// The keys that spend from `slot`, which is that of `hash`.
    pub(super) fn keys_using(&self, hash: u64, slot: SlotId) -> Hashes {
        match slot.is_overflow() {
            true => self.table.overflow_neighbours(hash),
            false => hash..=hash,
        }
    }

    #[inline]
    pub(super) fn overrides(&self, hash: u64, slot: SlotRef) -> Option<SwapGuard<Overrides>> {
        // An overflow budget may have got them by way of another key.
        if !self.flags.is_raised(hash) && !slot.id().is_overflow() {
            return None;
        }
        Some(self.overrides.get(slot.number())?.load()).filter(|it| it.is_some())
    }

    /// The same, but overrides that have ended are removed, which lowers their flag.
    #[inline]
    pub(super) fn live_overrides(
        &self,
        hash: u64,
        slot: SlotRef,
        now: &mut Now,
    ) -> Option<SwapGuard<Overrides>> {
        loop {
            let guard = self.overrides(hash, slot)?;
            let (overrides, now) = (guard.as_ref()?, now.with_offset(self.table.offset));
            // Those of a pinned slot are still being filled in.
            let has_ended = overrides.update.is_none()
                && overrides.ends_at() <= now.get()
                && !self.table.is_pinned(slot, now.get());
            if !has_ended {
                return Some(guard);
            }
            if self.overrides.get(slot.number())?.clear_if(overrides) {
                self.flags.lower(overrides.hash);
            }
        }
    }

    /// Removes the overrides of any key that have ended.
    pub(super) fn sweep_overrides(&self, now: &mut Now) {
        if self.table.is_keyed() {
            let time = now.with_offset(self.table.offset).get();
            self.endings.sweep(time, |slot, hash| {
                let left = self.live_overrides(hash, self.table.slot(slot), now);
                left.is_none_or(|it| it.as_ref().is_none_or(|it| it.ends_at() > time))
            });
        }
    }

    /// Replaces a slot's overrides. Callers take turns, and have pinned the slot.
    pub(super) fn publish(&self, hash: u64, slot: SlotRef, overrides: Overrides) {
        self.table.keep(slot, overrides.ends_at());
        let new = (!overrides.is_empty()).then(|| Arc::new(Overrides { hash, ..overrides }));
        if new.is_some() {
            self.flags.raise(hash);
        }
        let ends_at = new.as_ref().map_or(NEVER, |it| it.ends_at());
        let old = self.overrides.get_or_make(slot.number()).swap(new);
        old.as_ref().inspect(|old| self.flags.lower(old.hash));
        if self.table.is_keyed() {
            let ended_at = old.map_or(NEVER, |it| it.ends_at());
            self.endings.replace(slot, hash, ended_at, ends_at);
        }
    }

    #[inline]
    pub(super) fn is_closed(&self, hash: u64) -> bool {
        let is_listed = || {
            let keys = self
                .closed_keys
                .get(self.closed_bucket(hash))
                .map(|it| it.load());
            keys.is_some_and(|keys| keys.iter().any(|keys| keys.contains(&hash)))
        };
        self.flags.is_raised(hash) && (self.is_closed.load() != 0 || is_listed())
    }

    fn closed_bucket(&self, hash: u64) -> usize {
        (hash >> 32) as usize % self.closed_keys.len()
    }

    /// Callers take turns.
    pub(super) fn close_key(&self, hash: u64) {
        if !self.is_closed(hash) {
            let bucket = self.closed_keys.get_or_make(self.closed_bucket(hash));
            let mut keys = bucket.load().as_deref().cloned().unwrap_or_default();
            keys.push(hash);
            bucket.swap(Some(Arc::new(keys)));
            self.flags.raise(hash);
        }
    }

    /// Callers take turns.
    pub(super) fn close_all_keys(&self) {
        if self.is_closed.cas(0, 1) {
            self.flags.raise_all();
        }
    }

    /// Whether any of `keys` may have a queue.
    #[inline]
    pub(crate) fn has_queue(&self, keys: &Hashes) -> bool {
        match keys.start() == keys.end() {
            true => self.flags.has_queue(*keys.start()),
            false => ProcessCount(&self.queues).get() > 0,
        }
    }

    /// Counts a new queue, and returns the slot that it keeps for its key.
    pub(crate) fn open_queue(&self, hash: u64, now: &mut Now) -> SlotId {
        ProcessCount(&self.queues).add(1);
        self.flags.count_queues(hash, 1);
        self.table.pinned(hash, now, |slot| {
            slot.queues().add(1);
            slot.id()
        })
    }

    pub(crate) fn close_queue(&self, hash: u64, slot: SlotId) {
        self.table.slot(slot).queues().sub(1);
        self.flags.count_queues(hash, -1);
        ProcessCount(&self.queues).sub(1);
    }
}
