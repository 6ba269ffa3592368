//! Where state lives: slots of words with no pointers in them, in the process or in a shared file.
//! The table finds a key's slot, and decides nothing.
//!
//! A plain limiter's table has one slot. A keyed one has levels of slots, which `allocation` gives
//! to keys and takes back. A key that finds no room uses an *overflow budget*, which it shares with
//! the keys whose hashes are near its own.
//!
//! In shared memory a budget is a `name`, which has a table for each set of limits in use. `siblings`
//! keeps those in step, and `holders` counts the leases of all processes. A name can also lie in the
//! process's own `memory`.

#![cfg_attr(any(not(target_os = "linux"), paceline_loom), allow(dead_code))]

mod allocation;
mod batch;
mod block;
mod held;
mod holders;
mod identity;
mod idle;
mod layout;
#[cfg(paceline_loom)]
pub(crate) mod loom_directory;
mod memory;
mod migration;
mod name;
mod open;
mod overflow;
mod pins;
mod retirement;
mod shared_charge;
#[cfg(all(target_os = "linux", not(paceline_loom)))]
mod shm;
mod siblings;
mod slot;
mod sparse;
mod tag;
mod turns;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use batch::{BATCH, Found};
use block::{Block, BlockId};
pub(crate) use held::{MaxHeld, Width};
pub(crate) use identity::{Identity, MAX_NAME_BYTES};
use layout::{Layout, MULTIPLIER, WAYS};
pub(crate) use memory::MemoryName;
use name::{InUse, Name, Trouble};
use once_cell::race::OnceBox;
pub(crate) use open::{MAX_KEYS, Request, UpdatedSlot};
use pins::Pins;
pub(crate) use shared_charge::SharedReceipt;
pub(crate) use siblings::SharedBudget;
use slot::Set;
pub(crate) use slot::{SlotField, SlotId, SlotRef};
pub(crate) use sparse::Sparse;
use tag::{Phase, Tag};
pub(crate) use turns::Turn;

use crate::key::Secret;
use crate::meter::{NEVER, Rules};
use crate::sys::clock::{Clock, Now, Wall};
use crate::sys::memory::Words;
use crate::sys::sync::{Word, cold_path};

/// How long a table that could not grow goes without trying again, in nanoseconds.
const GROWTH_BACKOFF: u64 = 1_000_000_000;

/// The words that a table has once. In a file they lie in the header.
#[derive(Clone, Copy)]
enum TableField {
    /// How many levels have their memory. It only rises, and the others must not be read.
    Levels,
    /// How many overflow budgets it has. It is zero until a key overflows, and never changes again.
    OverflowBudgets,
    /// What to add to the time since boot to get the table's time.
    BootTime,
    /// See [`Wall`].
    WallPeak,
    /// How often it has been opened while no process had it open.
    Openings,
}

const TABLE_FIELDS: usize = 5;
/// From here on, [`SlotField::KeptUntil`] in a file is not a time but this plus the table's openings:
/// the slot is kept until no process has the table open.
const KEPT_WHILE_OPEN: u64 = 1 << 63;

/// The file of a table in shared memory.
trait SharedFile: Send + Sync {
    /// Gives some of its words their space, and says whether there was enough.
    fn reserve(&self, words: &[Word]) -> bool;
}

pub(crate) struct Table {
    pub(crate) rules: Rules,
    secret: Secret,
    /// Zero for a plain limiter.
    pub(crate) max_keys: u64,
    /// How far its time is ahead of its limiter's clock, for [`Now::with_offset`].
    pub(crate) offset: u64,
    pub(crate) wall: Wall,
    layout: Layout,
    fields: Words,
    first: Block,
    levels: Arc<[OnceBox<Block>]>,
    /// A copy of the first of those, which a lookup reaches without following pointers. `None` in a
    /// plain table, and in a file until it is joined.
    first_level: Option<Block>,
    overflow: Arc<OnceBox<Block>>,
    retry_growth_at: Word,
    file: Option<Arc<dyn SharedFile>>,
    /// Tells it from the other tables of its name.
    id: u64,
    /// See [`holders::rows`]. Only a file has any.
    cell_rows: Box<[Range<usize>]>,
    /// Set while calls may use it as a table in shared memory.
    name: Option<Arc<Name>>,
    _in_use: Option<InUse>,
}

impl Table {
    #[inline(always)]
    pub(crate) fn is_keyed(&self) -> bool {
        self.max_keys > 0
    }

    /// Whether other processes use its slots too.
    pub(crate) fn is_shared(&self) -> bool {
        self.file.is_some()
    }

    /// A bound on [`SlotRef::number`].
    pub(crate) fn slots(&self) -> usize {
        self.layout.start_of(BlockId::Overflow) + self.layout.overflow
    }

    #[inline(always)]
    fn field(&self, field: TableField) -> &Word {
        &self.fields[field as usize]
    }

    #[inline(always)]
    pub(crate) fn slot(&self, id: SlotId) -> SlotRef<'_> {
        let block = match id.block {
            BlockId::Plain | BlockId::SoleOverflow => return SlotRef::read(&self.first, 0),
            BlockId::Overflow => &*self.overflow,
            BlockId::Level(level) => &self.levels[usize::from(level)],
        };
        let block = block.get().expect("a slot was found in it");
        SlotRef::read(block, id.index as usize)
    }

    /// The levels that have their memory.
    #[inline(always)]
    fn open_levels(&self) -> impl Iterator<Item = &Block> {
        let open = self.field(TableField::Levels).load() as usize;
        (self.levels[..self.levels.len().min(open)].iter()).map_while(OnceBox::get)
    }

    /// A level, if it has its memory.
    #[inline(always)]
    fn level(&self, level: usize) -> Option<&Block> {
        let is_open = self.field(TableField::Levels).load() > level as u64;
        self.levels.get(level).filter(|_| is_open)?.get()
    }

    /// The key's set in each open level.
    #[inline(always)]
    fn sets_of(&self, mut hash: u64) -> impl Iterator<Item = Set<'_>> {
        self.open_levels().map(move |block| {
            hash = hash.wrapping_mul(MULTIPLIER);
            Set::picked(block, hash)
        })
    }

    /// The first slot that is tagged for the key, in any phase, and that `accept` takes.
    #[inline(always)]
    fn search(&self, hash: u64, accept: impl Fn(SlotRef) -> bool) -> Option<SlotRef<'_>> {
        for set in self.sets_of(hash) {
            let mut tag = Tag(0);
            for slot in set.slots() {
                if slot.tag.has_hash(hash) {
                    cold_path();
                    if slot.tag.phase() != Phase::Free && accept(slot) {
                        return Some(slot);
                    }
                }
                tag = slot.tag;
            }
            // No key has gone on from a set that was never full.
            if tag.is_untouched() {
                break;
            }
        }
        None
    }

    /// Whether a search might find the key in a slot other than `mine`.
    #[inline(always)]
    fn may_have_twin(&self, hash: u64, mine: SlotRef) -> bool {
        for set in self.sets_of(hash) {
            if set.likely_ways(hash) != set.bit_of(mine) {
                return true;
            }
            if !set.was_full() {
                break;
            }
        }
        false
    }

    /// The slot to spend from: the key's own, a new one if there is room, or its overflow budget.
    /// What is charged there counts only if it [still serves](Self::still_serves) afterwards.
    ///
    /// A reading of `clock` from before this is too old to charge at: the key's earlier slot may have
    /// been idle only since.
    #[inline(always)]
    pub(crate) fn find_or_insert(&self, hash: u64, clock: &Clock) -> SlotRef<'_> {
        self.with_slot(hash, clock, |slot| slot)
    }

    /// Runs `then` on that slot. Inlined, it is compiled once for each kind of table.
    #[inline(always)]
    pub(crate) fn with_slot<'a, R>(
        &'a self,
        hash: u64,
        clock: &Clock,
        then: impl FnOnce(SlotRef<'a>) -> R,
    ) -> R {
        if !self.is_keyed() {
            return then(self.only_slot());
        }
        match self.find_live(hash) {
            Some(slot) => then(slot),
            None => then(allocation::insert(self, hash, clock)),
        }
    }

    /// The slot of a plain limiter.
    #[inline(always)]
    pub(crate) fn only_slot(&self) -> SlotRef<'_> {
        SlotRef::read(&self.first, 0)
    }

    /// [`find_or_insert`](Self::find_or_insert) in a keyed table, unless the key is in overflow.
    #[inline(always)]
    pub(crate) fn own_slot(&self, hash: u64, clock: &Clock) -> Option<SlotRef<'_>> {
        let insert =
            || Some(allocation::insert(self, hash, clock)).filter(|it| it.id().is_reusable());
        self.find_live(hash).or_else(insert)
    }

    /// The key's slot if it is live, as it nearly always is.
    #[inline(always)]
    fn find_live(&self, hash: u64) -> Option<SlotRef<'_>> {
        let mut block = self.first_level.as_ref().or_else(|| self.level(0))?;
        let (mut mixed, mut level) = (hash, 0);
        loop {
            mixed = mixed.wrapping_mul(MULTIPLIER);
            if let Some(slot) = Set::picked(block, mixed).live_slot(hash) {
                return Some(slot);
            }
            level += 1;
            block = self.level(level)?;
        }
    }

    /// The slot to look at: a key with no slot would start as its overflow budget stands. It writes
    /// nothing, unless the key has to take over from a sibling.
    pub(crate) fn find_or_overflow(&self, hash: u64) -> SlotRef<'_> {
        let own = || self.search(hash, |slot| slot.tag.phase() != Phase::Pending);
        let new = || {
            let name = self
                .name
                .as_ref()
                .filter(|_| self.is_known_to_a_sibling(hash))?;
            Some(allocation::insert(self, hash, &name.clock))
        };
        let found = self
            .is_keyed()
            .then(|| own().or_else(new).or_else(|| self.overflow(hash)));
        found.flatten().unwrap_or_else(|| self.only_slot())
    }

    /// Whether what was charged to `slot` counts for the key.
    pub(crate) fn still_serves(&self, hash: u64, slot: SlotRef) -> bool {
        match slot.id() {
            id if id.is_overflow() => self.overflow_still_serves(hash, slot),
            id => !id.is_reusable() || slot.has_kept_its_key(),
        }
    }

    /// Whether [`find_or_overflow`](Self::find_or_overflow) would still give `slot`.
    pub(crate) fn would_still_find(&self, hash: u64, slot: SlotRef) -> bool {
        match slot.id().is_reusable() {
            true => slot.is_unchanged(),
            false => self.find_or_overflow(hash).id() == slot.id(),
        }
    }

    /// Runs `change` on the key's slot, which cannot be reused meanwhile.
    pub(crate) fn pinned<'a, R>(
        &'a self,
        hash: u64,
        now: &mut Now,
        mut change: impl FnMut(SlotRef<'a>) -> R,
    ) -> R {
        loop {
            let slot = self.find_or_insert(hash, now.clock());
            if let Some(result) = self.pin(hash, slot, now, || change(slot)) {
                return result;
            }
        }
    }

    /// The same for a slot that was found for the key, if it still serves.
    fn pin<R>(
        &self,
        hash: u64,
        slot: SlotRef,
        now: &mut Now,
        change: impl FnOnce() -> R,
    ) -> Option<R> {
        let pins = Pins(slot.field(SlotField::Pins));
        pins.add(self.is_shared().then(|| now.with_offset(self.offset).get()));
        let result = self.still_serves(hash, slot).then(change);
        pins.remove();
        result
    }

    /// Keeps a pinned slot from reuse until `until`, for its overrides.
    pub(crate) fn keep(&self, slot: SlotRef, until: u64) {
        let word = slot.field(SlotField::KeptUntil);
        if !self.is_shared() {
            return word.store(until);
        }
        // Another process may need it for longer.
        let until = if until == NEVER {
            self.while_open()
        } else {
            until.min(KEPT_WHILE_OPEN - 1)
        };
        word.fetch_update(|old| (!self.is_kept(old, until)).then_some(until));
    }

    fn while_open(&self) -> u64 {
        KEPT_WHILE_OPEN | self.field(TableField::Openings).load()
    }

    /// Whether a slot's [`SlotField::KeptUntil`] keeps it after `time`.
    #[inline(always)]
    fn is_kept(&self, until: u64, time: u64) -> bool {
        until > time && (until < KEPT_WHILE_OPEN || !self.is_shared() || until == self.while_open())
    }

    /// Whether [`pinned`](Self::pinned) is at work on the slot.
    pub(crate) fn is_pinned(&self, slot: SlotRef, now: u64) -> bool {
        Pins(slot.field(SlotField::Pins)).any(now)
    }

    /// The calls, or the cost, that count as held by the key of `slot`.
    #[inline(always)]
    pub(crate) fn held(&self, hash: u64, slot: SlotRef, weighted: bool) -> u64 {
        let own = slot.held().get(weighted);
        if !self.is_keyed() || !slot.id().is_reusable() {
            return own;
        }
        let word = slot.field(SlotField::inherited(weighted));
        match word.load() {
            0 => own,
            inherited => own + self.still_inherited(hash, slot, inherited, weighted),
        }
    }

    /// What a key may hold from its time in overflow only falls, to no more than is held there.
    #[cold]
    fn still_inherited(&self, hash: u64, slot: SlotRef, inherited: u64, weighted: bool) -> u64 {
        let still = (self.overflow(hash)).map_or(0, |it| it.held().get(weighted).min(inherited));
        if still < inherited && !self.is_shared() {
            // In a slot that has changed hands, the word is that of a key with another budget.
            let pins = Pins(slot.field(SlotField::Pins));
            pins.add(None);
            if slot.serves(hash) && slot.has_kept_its_key() {
                let _ = (slot.field(SlotField::inherited(weighted))).cas(inherited, still);
            }
            pins.remove();
        }
        still
    }

    /// A level for a key that found no room in those before it. It gets its memory now if need be.
    #[inline(always)]
    fn open_level(&self, level: usize, now: &mut Now) -> Option<&Block> {
        let (block, levels) = (self.levels.get(level)?, self.field(TableField::Levels));
        (levels.load() > level as u64 || self.grow(level, now.get())).then(|| block.get())?
    }

    #[cold]
    fn grow(&self, level: usize, now: u64) -> bool {
        if now < self.retry_growth_at.load() {
            return false;
        }
        let slots = self.layout.levels[level] * WAYS;
        let has_grown = self.reserve(BlockId::Level(level as u8), &self.levels[level], slots);
        match has_grown {
            true => self.field(TableField::Levels).fetch_max(level as u64 + 1),
            false => (self.retry_growth_at).store(now.saturating_add(GROWTH_BACKOFF)),
        }
        has_grown
    }

    /// Gives a block memory for `slots`, or in a file space for their tags. Doing so twice does no
    /// harm, so callers need not take turns.
    fn reserve(&self, id: BlockId, block: &OnceBox<Block>, slots: usize) -> bool {
        let allocate = || Block::allocate(id, self.layout.start_of(id), self.layout.slot, slots);
        match block.get().filter(|_| self.is_shared()) {
            Some(block) => self.reserve_words(&block.tags[..slots]),
            None => block.get_or_try_init(|| allocate().map(Box::new)).is_ok(),
        }
    }

    /// Gives a slot its space, which in a file it gets before its tag is first written.
    #[inline(always)]
    fn reserve_slot(&self, slot: SlotRef) -> bool {
        !slot.tag.is_untouched()
            || !self.is_shared()
            || self.reserve_words(slot.hot()) && self.reserve_words(slot.cold())
    }

    /// Whether its file has ever failed to grow in this process.
    pub(crate) fn has_lacked_space(&self) -> bool {
        (self.name.as_ref()).is_some_and(|it| it.has_met(Trouble::NoSpace))
    }

    #[inline(never)]
    fn reserve_words(&self, words: &[Word]) -> bool {
        let has_space = self.file.as_ref().is_none_or(|file| file.reserve(words));
        if let Some(name) = self.name.as_ref().filter(|_| !has_space) {
            name.report(Trouble::NoSpace);
        }
        has_space
    }
}
