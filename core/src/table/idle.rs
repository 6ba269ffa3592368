//! Whether forgetting a slot's key would change nothing.

use super::block::COUNTS;
use super::pins::Pins;
use super::slot::FIELDS;
use super::{SlotField, SlotRef, Table};
use crate::sys::sync::{Word, cold};

/// Tests a table's slots as of one time. An older time only finds fewer of them idle.
#[derive(Clone, Copy)]
pub(super) struct IdleTest<'a> {
    table: &'a Table,
    time: u64,
    /// The largest word that is full, if the table's one limit is a bucket.
    full_word: Option<u64>,
}

/// A slot that was found idle, with the places of the words that said so.
#[derive(Clone, Copy)]
pub(super) struct Idle<'a> {
    slot: SlotRef<'a>,
    hot: &'a [Word],
    fields: &'a [Word; FIELDS],
    counts: &'a [Word; COUNTS],
}

impl<'a> IdleTest<'a> {
    #[inline(always)]
    pub(super) fn at(table: &'a Table, time: u64) -> Self {
        Self {
            table,
            time,
            full_word: table.rules.full_word(time),
        }
    }

    #[inline(always)]
    pub(super) fn idle(self, slot: SlotRef<'a>) -> Option<Idle<'a>> {
        let hot = slot.hot_onwards();
        // The first look at the limits spares a busy key's other words from being read.
        if !self.is_full(hot) {
            return None;
        }
        let (fields, counts) = (slot.fields(), slot.counts());
        let idle = Idle {
            slot,
            hot,
            fields,
            counts,
        };
        self.is_unused(idle).then_some(idle)
    }

    /// Reads the same words again. What counts as full falls when the wall clock steps back, so it is
    /// worked out again too: after the word is read, so that it is no older than a charge there.
    #[inline(always)]
    pub(super) fn is_still_idle(self, idle: Idle) -> bool {
        let rules = &self.table.rules;
        let is_full = match self.full_word {
            Some(_) => Some(idle.hot[0].load()) <= rules.full_word(self.time),
            None => rules.are_full(idle.hot, self.time),
        };
        is_full && self.is_unused(idle)
    }

    #[inline(always)]
    fn is_full(self, hot: &[Word]) -> bool {
        match self.full_word {
            Some(full) => hot[0].load() <= full,
            None => self.table.rules.are_full(hot, self.time),
        }
    }

    /// Most slots have only zeros in the words that [`is_in_use`] reads, here in the same order.
    #[inline(always)]
    fn is_unused(self, idle: Idle) -> bool {
        let field = |field: SlotField| idle.fields[field as usize].load();
        let [packed, wide_calls, _, queues] = idle.counts;
        let is_blank = !self.table.rules.awaits_release
            && packed.load()
                | wide_calls.load()
                | field(SlotField::Pins)
                | field(SlotField::KeptUntil)
                | queues.load()
                | field(SlotField::PausedUntil)
                == 0;
        is_blank || !is_in_use(self.table, cold(idle.slot), self.time)
    }
}

/// Whether a lease, a pin, overrides, a queue or a pause keeps a slot whose limits were full.
///
/// The order matters. One of those ends only after any that it hands over to has begun, and that one
/// is read later. So a `from release` window, which takes over from a lease, is read again last.
#[inline(never)]
fn is_in_use(table: &Table, slot: SlotRef, now: u64) -> bool {
    let fields = slot.fields();
    let field = |field: SlotField| &fields[field as usize];
    slot.held().get(false) > 0
        || Pins(field(SlotField::Pins)).any(now)
        || table.rules.awaits_release && table.is_kept_by_a_lease(slot)
        || table.is_kept(field(SlotField::KeptUntil).load(), now)
        || slot.queues().get() > 0
        || field(SlotField::PausedUntil).load() > now
        || table.rules.charges_at_release && !table.rules.are_full(slot.hot_onwards(), now)
}
