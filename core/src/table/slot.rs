//! One slot: its tag, the words of its limits, and the fields that every slot has.

use super::block::{Block, BlockId, COUNTS};
use super::held::HeldLeases;
use super::layout::{WAYS, scale_down};
use super::tag::{Phase, Tag};
use crate::sys::fork::ProcessCount;
use crate::sys::memory::Words;
use crate::sys::simd::same_high_half;
use crate::sys::sync::Word;

/// The cold words that come before those of the limits. They are part of a shared file's format.
#[derive(Clone, Copy)]
pub(crate) enum SlotField {
    PausedUntil,
    /// When the part of the pause that a server asked for ends.
    BannedUntil,
    /// Changes on a reset, which voids the receipts of earlier grants.
    Epoch,
    /// While there are any, the slot is not reused.
    Pins,
    /// The last time that a release or a correction may have made the budget full.
    RestoredAt,
    /// What the key's overflow budget held when it got this slot. Some of it may be the key's.
    /// In a file the first is only 1 or 0: whether it held anything.
    InheritedCalls,
    InheritedCost,
    /// Until when some process has overrides for the key, which keeps the slot from reuse.
    KeptUntil,
    /// Whose turn it is among waiting processes, and when that one's permit is due.
    TurnSince,
    TurnDue,
}

pub(super) const FIELDS: usize = 10;

impl SlotField {
    pub(super) fn inherited(weighted: bool) -> Self {
        if weighted {
            Self::InheritedCost
        } else {
            Self::InheritedCalls
        }
    }
}

/// Names a slot of a table, without borrowing the table.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub(crate) struct SlotId {
    pub(super) block: BlockId,
    pub(super) index: u32,
}

impl SlotId {
    /// Whether it is shared by keys that found no room.
    #[inline(always)]
    pub(crate) fn is_overflow(self) -> bool {
        matches!(self.block, BlockId::SoleOverflow | BlockId::Overflow)
    }

    /// Whether it is for one key at a time, and so can pass from one to another.
    #[inline(always)]
    pub(crate) fn is_reusable(self) -> bool {
        matches!(self.block, BlockId::Level(_))
    }
}

/// The slots in which a key may live in one level.
#[derive(Clone, Copy)]
pub(super) struct Set<'a> {
    block: &'a Block,
    number: usize,
    pub(super) tags: &'a [Word; WAYS],
}

impl<'a> Set<'a> {
    /// The one that the high bits of `mixed` pick.
    #[inline(always)]
    pub(super) fn picked(block: &'a Block, mixed: u64) -> Self {
        let sets = block.tags.as_chunks().0;
        let number = scale_down(mixed, sets.len());
        Self {
            block,
            number,
            tags: &sets[number],
        }
    }

    #[inline(always)]
    pub(super) fn slot(self, way: usize) -> SlotRef<'a> {
        SlotRef::with_word(self.block, self.number * WAYS + way, &self.tags[way])
    }

    #[inline(always)]
    pub(super) fn slots(self) -> impl Iterator<Item = SlotRef<'a>> {
        (0..WAYS).map(move |way| self.slot(way))
    }

    /// A bit for each way whose tag has the key's hash, and seldom for another. No branch depends on
    /// which those are, since the processor could not predict it.
    #[inline(always)]
    pub(super) fn likely_ways(self, hash: u64) -> u32 {
        same_high_half(self.tags, hash)
    }

    /// The bit of `slot` among those, or zero if it is in another level.
    #[inline(always)]
    pub(super) fn bit_of(self, slot: SlotRef) -> u32 {
        u32::from(self.block.id == slot.block.id) << (slot.index % WAYS)
    }

    /// Whether all its slots have had keys. No key has gone on from a set that was never full.
    #[inline(always)]
    pub(super) fn was_full(self) -> bool {
        !self.slot(WAYS - 1).tag.is_untouched()
    }

    #[inline(always)]
    pub(super) fn live_slot(self, hash: u64) -> Option<SlotRef<'a>> {
        self.slots().find(|slot| slot.tag.is_live_for(hash))
    }
}

/// A slot, and the tag that it had when it was found.
#[derive(Clone, Copy)]
pub(crate) struct SlotRef<'a> {
    block: &'a Block,
    index: usize,
    word: &'a Word,
    pub(super) tag: Tag,
}

impl<'a> SlotRef<'a> {
    #[inline(always)]
    pub(super) fn read(block: &'a Block, index: usize) -> Self {
        Self::with_word(block, index, &block.tags[index])
    }

    /// `word` is that of its tag.
    #[inline(always)]
    fn with_word(block: &'a Block, index: usize, word: &'a Word) -> Self {
        Self {
            block,
            index,
            word,
            tag: Tag(word.load()),
        }
    }

    /// The same slot, with the tag that it has now.
    #[inline(always)]
    pub(crate) fn reread(self) -> Self {
        let tag = Tag(self.word.load());
        Self { tag, ..self }
    }

    #[inline(always)]
    fn row(self) -> usize {
        self.block.row(self.index)
    }

    #[inline(always)]
    pub(crate) fn id(self) -> SlotId {
        SlotId {
            block: self.block.id,
            index: self.index as u32,
        }
    }

    /// Its place among all the slots of its table.
    #[inline(always)]
    pub(crate) fn number(self) -> usize {
        self.block.start + self.index
    }

    /// What every decision reads.
    #[inline(always)]
    pub(crate) fn hot(self) -> &'a [Word] {
        &self.hot_onwards()[..self.block.size.hot]
    }

    /// The same with whatever follows, which is quicker to find.
    #[inline(always)]
    pub(crate) fn hot_onwards(self) -> &'a [Word] {
        &self.block.hot[self.block.hot_start(self.index)..]
    }

    /// The hot word of a slot that has only one, which is quicker still.
    #[inline(always)]
    pub(crate) fn only_word(self) -> Option<&'a Word> {
        debug_assert_eq!(self.block.hot_start(self.index), self.index);
        self.block.hot.get(self.index)
    }

    /// Its fields and all that follows them.
    pub(super) fn cold(self) -> &'a [Word] {
        &self.block.cold[self.row() * self.block.size.cold..][..self.block.size.cold]
    }

    pub(super) fn tag_word(self) -> &'a Word {
        self.word
    }

    /// Its hot words, and those from its refunds on, for a caller that cannot borrow the table.
    pub(crate) fn to_words(self) -> (Words, Words) {
        let (size, hot) = (self.block.size, self.block.hot_start(self.index));
        let cold = self.row() * size.cold;
        let refunds = self.block.cold.part(cold + FIELDS..cold + size.cold);
        (self.block.hot.part(hot..hot + size.hot), refunds)
    }

    /// Its [`SlotField::Epoch`], and one word for each limit onwards, which only refunds write.
    #[inline(always)]
    pub(crate) fn epoch_and_refunds(self) -> (&'a Word, &'a [Word]) {
        let cold = &self.block.cold[self.row() * self.block.size.cold..];
        let (fields, refunds) = cold.split_at(FIELDS);
        (&fields[SlotField::Epoch as usize], refunds)
    }

    #[inline(always)]
    pub(crate) fn field(self, field: SlotField) -> &'a Word {
        &self.block.cold[self.row() * self.block.size.cold + field as usize]
    }

    #[inline(always)]
    pub(super) fn fields(self) -> &'a [Word; FIELDS] {
        let cold = &self.block.cold[self.row() * self.block.size.cold..];
        cold.first_chunk().expect("every slot has its fields")
    }

    #[inline(always)]
    pub(super) fn counts(self) -> &'a [Word; COUNTS] {
        &self.block.counts.as_chunks().0[self.index]
    }

    #[inline(always)]
    pub(crate) fn held(self) -> HeldLeases<'a> {
        let [held @ .., _] = self.counts();
        HeldLeases(held)
    }

    /// The queues that keep the slot from reuse.
    #[inline(always)]
    pub(crate) fn queues(self) -> ProcessCount<'a> {
        ProcessCount(&self.counts()[COUNTS - 1])
    }

    /// Swaps in `tag` unless the slot has changed since it was found.
    #[inline(always)]
    pub(super) fn retag(self, tag: Tag) -> Option<Self> {
        let swapped = self.word.cas(self.tag.0, tag.0);
        swapped.then_some(Self { tag, ..self })
    }

    /// Whether nothing has happened to its tag since it was found.
    #[inline(always)]
    pub(crate) fn is_unchanged(self) -> bool {
        self.reread().tag == self.tag
    }

    /// Whether it was the key's when it was found, or is not for one key.
    pub(crate) fn serves(self, hash: u64) -> bool {
        !self.id().is_reusable() || self.tag.is_for(hash)
    }

    /// Whether the slot has had the same key all along, and whoever would reuse it will see what
    /// was charged so far.
    pub(crate) fn has_kept_its_key(self) -> bool {
        loop {
            let now = self.reread();
            match now.tag.phase() {
                _ if !now.tag.closely_follows(self.tag) => return false,
                Phase::Free | Phase::Pending => return false,
                Phase::Live => return true,
                Phase::Dying if now.make_live().is_some() => return true,
                Phase::Dying => {}
            }
        }
    }

    #[inline(always)]
    pub(super) fn make_live(self) -> Option<Self> {
        self.retag(self.tag.with_phase(Phase::Live))
    }

    /// Whether its paused bit was set. The pause may be over, and in a file the bit also marks a slot
    /// that has twins or counts the leases of all processes.
    #[inline(always)]
    pub(crate) fn may_be_paused(self) -> bool {
        self.tag.is_paused()
    }

    /// When its pause ends; zero if it has none.
    #[inline]
    pub(crate) fn paused_until(self) -> u64 {
        match self.may_be_paused() {
            true => self.field(SlotField::PausedUntil).load(),
            false => 0,
        }
    }

    /// Whether a pause may have begun since the slot was found.
    pub(crate) fn is_newly_paused(self) -> bool {
        let now = self.reread();
        now.may_be_paused() && now.tag != self.tag
    }

    /// Pauses a pinned slot until at least `until`.
    pub(crate) fn pause(self, until: u64) {
        self.field(SlotField::PausedUntil).fetch_max(until);
        self.word
            .fetch_update(|tag| Some(Tag(tag).with_paused(true).0));
    }

    /// Clears the paused bit of a slot whose pause was found to be over. A new pause has changed
    /// the tag or will, so its bit is not lost.
    pub(crate) fn clear_paused_bit(self) -> Self {
        self.retag(self.tag.with_paused(false)).unwrap_or(self)
    }
}
