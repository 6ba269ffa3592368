//! Giving keys slots, and taking back those that are no longer needed, without a lock.
//!
//! To use a slot: read its tag, charge, and check that the tag is the same. To reuse one: mark it
//! dying, check that it is idle, and claim it. Each side writes before it reads, so either the user
//! sees the mark or the evictor sees the charge.
//!
//! A claimed slot is pending until a search has shown that its key has no other. Of two claims at
//! least one sees the other, and the later slot gives way. Anyone may finish a claim or revive a
//! dying slot, so a thread that stops halfway blocks nobody.
//!
//! A call that races the reuse of its key's slot can leave its charge on the key that moves in.
//! That key then starts with a permit spent; none ever gains one.
//!
//! A table starts with up to about 1 MB of address space. Pages become resident as keys use them,
//! and are kept until the limiter is dropped. On Linux a large table asks for huge pages where it
//! will soon use every page.

use super::layout::{MULTIPLIER, WAYS};
use super::name::Name;
use super::pins::Pins;
use super::slot::Set;
use super::tag::Phase;
use super::{SharedBudget, SlotField, SlotRef, Table};
use crate::sys::clock::{Clock, Now};
use crate::sys::memory::prefetch;
use crate::sys::sync::Backoff;

/// Why a try gave the key no slot.
// As wide as a word of a slot, or the compiler copies a slot beside it byte by byte.
#[repr(usize)]
pub(super) enum Miss {
    /// The key's slot changed under the caller, who must search again.
    Raced,
    /// A sibling cannot be reached, so what the key has spent is not known.
    Unknown,
}
use Miss::Raced;

/// The slot that decides for a key that has no live one: its own, a new one, or its overflow
/// budget.
#[inline(never)]
pub(super) fn insert<'a>(table: &'a Table, hash: u64, clock: &Clock) -> SlotRef<'a> {
    let (backoff, mut now) = (Backoff::new(), Now::new(clock));
    table.name.as_ref().inspect(|name| name.maintain());
    loop {
        match try_insert(table, hash, now.with_offset(table.offset)) {
            Ok(slot) => return slot,
            Err(Miss::Unknown) => return table.open_overflow(hash),
            Err(Raced) => backoff.spin(),
        }
    }
}

#[inline(always)]
fn try_insert<'a>(table: &'a Table, hash: u64, now: &mut Now) -> Result<SlotRef<'a>, Miss> {
    let slot = match table.search(hash, |_| true) {
        Some(slot) => slot,
        None => match claim(table, hash, now)? {
            Some(slot) => slot,
            None => return Ok(table.open_overflow(hash)),
        },
    };
    match slot.tag.phase() {
        Phase::Live => Ok(slot),
        Phase::Dying => slot.make_live().ok_or(Raced),
        Phase::Pending | Phase::Free => finish_claim(table, table.name.as_deref(), hash, slot),
    }
}

/// Claims the first room along the key's sets.
#[inline(always)]
fn claim<'a>(table: &'a Table, hash: u64, now: &mut Now) -> Result<Option<SlotRef<'a>>, Miss> {
    let (mut mixed, mut level) = (hash, 0);
    while let Some(block) = table.open_level(level, now) {
        mixed = mixed.wrapping_mul(MULTIPLIER);
        let set = Set::picked(block, mixed);
        if let Some(room) = make_room(table, set, hash, now)? {
            return room
                .retag(room.tag.claimed_for(hash))
                .map(Some)
                .ok_or(Raced);
        }
        // A search ends at a set that was never full, here for lack of space in a file.
        if set.slot(WAYS - 1).tag.is_untouched() {
            break;
        }
        level += 1;
    }
    Ok(None)
}

/// A slot to claim in `set`. A free one is better than an idle key's, since that key may be back at
/// once.
#[inline(always)]
fn make_room<'a>(
    table: &Table,
    set: Set<'a>,
    hash: u64,
    now: &mut Now,
) -> Result<Option<SlotRef<'a>>, Miss> {
    let free = set.slots().find(|it| it.tag.phase() == Phase::Free);
    if let Some(free) = free.filter(|&it| table.reserve_slot(it)) {
        return Ok(Some(free));
    }
    // Large slots lie far apart, and their cache misses then overlap.
    if table.layout.slot.is_large() {
        set.slots().for_each(|it| prefetch(it.hot_onwards()));
    }
    // Each key starts at a way of its own, so that newcomers do not evict each other.
    let (start, time) = (hash as usize % WAYS, now.get());
    for slot in (start..start + WAYS).map(|way| set.slot(way % WAYS)) {
        match slot.tag.phase() {
            Phase::Free if !slot.tag.is_untouched() => return Ok(Some(slot)),
            Phase::Free | Phase::Pending => {}
            Phase::Live | Phase::Dying if is_idle(table, slot, time) => {
                let dying = slot.retag(slot.tag.with_phase(Phase::Dying)).ok_or(Raced)?;
                if is_idle(table, dying, time) {
                    return Ok(Some(dying));
                }
                dying.make_live();
                return Err(Raced);
            }
            Phase::Live | Phase::Dying => {}
        }
    }
    // A claim whose process was killed would keep its slot until that key came back. One that is
    // alive just claims again, and this call goes on, so neither can starve.
    if table.is_shared() {
        for pending in set.slots().filter(|it| it.tag.phase() == Phase::Pending) {
            pending.retag(pending.tag.freed());
        }
    }
    Ok(None)
}

/// Whether forgetting the slot's key would change nothing. Whatever moves from one of these to
/// another is added to the later one first.
#[inline(always)]
fn is_idle(table: &Table, slot: SlotRef, now: u64) -> bool {
    // The first look at the limits spares a busy key's other words from being read.
    if !is_full(table, slot, now) {
        return false;
    }
    let fields = slot.fields();
    let field = |field: SlotField| &fields[field as usize];
    let is_in_use = slot.held().get(false) > 0
        || Pins(field(SlotField::Pins)).any(now)
        || table.rules.awaits_release && table.is_kept_by_a_lease(slot)
        || table.is_kept(field(SlotField::KeptUntil).load(), now)
        || slot.queues().get() > 0
        || field(SlotField::PausedUntil).load() > now;
    !is_in_use && (!table.rules.charges_at_release || is_full(table, slot, now))
}

#[inline(always)]
fn is_full(table: &Table, slot: SlotRef, now: u64) -> bool {
    let hot = slot.hot_onwards();
    for (rule, meter) in table.rules.with_meters() {
        if !meter.is_full(rule.hot(hot), now) {
            return false;
        }
    }
    true
}

/// Makes a pending slot live, unless its key has a better one.
#[inline(always)]
pub(super) fn finish_claim<'a>(
    table: &'a Table,
    name: Option<&Name>,
    hash: u64,
    mut mine: SlotRef<'a>,
) -> Result<SlotRef<'a>, Miss> {
    let mut after = 0;
    while let Some(twin) = table.search(hash, |it| {
        it.number() != mine.number() && it.number() > after
    }) {
        if twin.tag.phase() != Phase::Pending || twin.number() < mine.number() {
            mine.retag(mine.tag.freed());
            return Err(Raced);
        }
        twin.retag(twin.tag.freed()).ok_or(Raced)?;
        after = twin.number();
    }
    let overflow = table.overflow(hash);
    let mut is_slow = overflow.is_some_and(|overflow| inherit(table, mine, overflow));
    if let Some(name) = name {
        let (members, slot) = (name.members(), mine);
        if members.failure().is_some() {
            mine.retag(mine.tag.freed());
            return Err(Miss::Unknown);
        }
        is_slow |= SharedBudget {
            name,
            table,
            hash,
            slot,
        }
        .link(&members);
    }
    if is_slow {
        mine = mine.retag(mine.tag.with_paused(true)).ok_or(Raced)?;
    }
    mine.make_live().ok_or(Raced)
}

/// Makes a new slot at least as spent as the overflow budget that its key may have been using.
/// Returns whether it inherits a pause. Leases come first, since a release moves on to the limits.
#[inline(never)]
pub(super) fn inherit(table: &Table, slot: SlotRef, overflow: SlotRef) -> bool {
    if table.rules.awaits_release && table.is_shared() {
        (slot.field(SlotField::InheritedCalls)).fetch_max(table.is_held(overflow).into());
    } else if table.rules.awaits_release {
        for weighted in [false, true] {
            (slot.field(SlotField::inherited(weighted))).fetch_max(overflow.held().get(weighted));
        }
    }
    for (rule, meter) in table.rules.with_meters() {
        meter.absorb(rule.hot(slot.hot()), rule.hot(overflow.hot()));
    }
    let is_paused = overflow.reread().paused_until() > 0;
    if is_paused {
        for field in [SlotField::BannedUntil, SlotField::PausedUntil] {
            slot.field(field).fetch_max(overflow.field(field).load());
        }
    }
    is_paused
}
