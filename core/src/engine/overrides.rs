//! What a few budgets have beyond their slots: updated limits, a server's quotas, or a controller.
//!
//! An update publishes the new limits first and reads what was spent afterwards. A take on the old
//! limits is either in that reading, or sees the new ones and is made again. Until the reading has
//! been carried over, whoever finds the new limits carries it over itself, so nobody waits.
//!
//! Overrides lie beside the table, as a snapshot that is replaced whole. A call that finds that
//! they have ended removes them, which lowers their flag. Since keys share flags, a call on the
//! slow path also removes up to 64 ended ones of other keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::controller::Controller;
use super::feedback::Quotas;
use super::remote::Terms;
use super::step::Steps;
use crate::Limits;
use crate::meter::{NEVER, Rules};
use crate::sys::clock::Clock;
use crate::sys::memory::Words;
use crate::sys::sync::Word;
use crate::table::{SlotField, UpdatedSlot};

/// A snapshot, replaced whole on each change.
#[derive(Clone, Default)]
pub(super) struct Overrides {
    /// The key whose flag is raised for it.
    pub(super) hash: u64,
    pub(super) update: Option<Arc<Update>>,
    /// Set until `update` is known to count what was spent before it.
    pub(super) carry: Option<Arc<Carry>>,
    pub(super) feedback: Option<Quotas>,
    pub(super) controller: Option<Arc<Controller>>,
}

impl Overrides {
    pub(super) fn is_empty(&self) -> bool {
        self.update.is_none() && self.feedback.is_none() && self.controller.is_none()
    }

    /// From when the budget would behave the same without it.
    pub(super) fn ends_at(&self) -> u64 {
        let learnt = self.controller.as_ref().map_or(0, |it| it.ends_at());
        match self.update {
            Some(_) => NEVER,
            None => learnt.max(self.feedback.as_ref().map_or(0, Quotas::ends_at)),
        }
    }
}

/// Limits that stand in for the table's, with their own words.
pub(super) struct Update {
    pub(super) rules: Arc<Rules>,
    pub(super) steps: Arc<Steps>,
    pub(super) hot: Words,
    pub(super) cold: Words,
    epoch: Word,
    /// Set if the words are those of another table: in shared memory, or for all keys.
    pub(super) shared: Option<UpdatedSlot>,
    /// Set if a backend enforces the limits.
    pub(super) terms: Option<Arc<Terms>>,
}

impl Update {
    pub(super) fn new(rules: Rules, offset: u64, terms: Option<Arc<Terms>>) -> Self {
        Self {
            terms,
            steps: Steps::compile(&rules, offset).into(),
            hot: Words::on_heap(rules.hot_words),
            cold: Words::on_heap(rules.list.len()),
            epoch: Word::new(Self::fresh_epoch()),
            shared: None,
            rules: rules.into(),
        }
    }

    /// `limits` in shared memory, whose slot has taken over what was spent.
    pub(super) fn in_file(limits: &Limits, shared: UpdatedSlot) -> Self {
        let rules = shared.table.rules_shown_as(limits);
        let (hot, cold) = shared.table.slot(shared.slot).to_words();
        Self {
            steps: Steps::compile(&rules, shared.table.offset).into(),
            epoch: Word::new(Self::fresh_epoch()),
            terms: None,
            shared: Some(shared),
            rules: rules.into(),
            hot,
            cold,
        }
    }

    /// The same limits on the words of `slot`, or else on the same words.
    pub(super) fn on(&self, slot: Option<UpdatedSlot>) -> Self {
        let (hot, cold) = match &slot {
            Some(it) => it.table.slot(it.slot).to_words(),
            None => (self.hot.clone(), self.cold.clone()),
        };
        Self {
            rules: self.rules.clone(),
            steps: self.steps.clone(),
            epoch: Word::new(self.epoch.load()),
            terms: self.terms.clone(),
            shared: slot,
            hot,
            cold,
        }
    }

    /// Stands in for the epoch of the key's own slot. In shared memory it also changes when another
    /// process resets the budget. It differs between slots, since a key may be given another.
    pub(super) fn epoch(&self) -> u32 {
        let of_slot = |it: &UpdatedSlot| {
            let resets = it.table.slot(it.slot).field(SlotField::Epoch).load() as u32;
            let address = (self.cold.as_ptr().addr() / size_of::<Word>()) as u32;
            resets.reverse_bits() ^ address << 1
        };
        self.epoch.load() as u32 ^ self.shared.as_ref().map_or(0, of_slot) >> 1
    }

    pub(super) fn void_receipts(&self) {
        match &self.shared {
            Some(it) => _ = it.table.slot(it.slot).field(SlotField::Epoch).fetch_add(1),
            None => self.epoch.store(Self::fresh_epoch()),
        }
    }

    /// Slots count their epochs up from zero, so the top bit keeps these apart.
    fn fresh_epoch() -> u64 {
        // Relaxed is enough: the values need only differ.
        static NEXT: AtomicU32 = AtomicU32::new(0);
        u64::from(NEXT.fetch_add(1, Relaxed) | 1 << 31)
    }
}

/// Where an update's spending is still to be carried over from.
pub(super) struct Carry {
    /// The update before, or none for the table's own limits.
    pub(super) from: Option<Arc<Update>>,
    clock: Clock,
    /// One more than the time of the update, or zero.
    at: Word,
}

impl Carry {
    pub(super) fn new(from: Option<Arc<Update>>, clock: Clock) -> Self {
        let at = Word::new(0);
        Self { from, clock, at }
    }

    /// The time of the update. The first to find it published reads that, so that it is later than
    /// every take on the old limits.
    pub(super) fn at(&self) -> u64 {
        let _ = self.at.load() == 0 && self.at.cas(0, self.clock.now().saturating_add(1));
        self.at.load() - 1
    }
}
