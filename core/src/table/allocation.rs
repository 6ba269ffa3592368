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

use super::idle::IdleTest;
use super::layout::{MULTIPLIER, WAYS};
use super::name::Name;
use super::slot::Set;
use super::tag::{Phase, Tag};
use super::{SharedBudget, SlotField, SlotRef, Table};
use crate::sys::clock::{Clock, Now};
use crate::sys::memory::prefetch;
use crate::sys::sync::{Backoff, cold};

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
        let (set, test) = (Set::picked(block, mixed), || IdleTest::at(table, now.get()));
        let claimed = claim_in(table, set, hash, test, |_| false)?;
        // A set that was never full gives no slot only if its file lacks space. The key cannot go
        // further, since a search ends at such a set.
        if claimed.is_some() || !set.was_full() {
            return Ok(claimed);
        }
        level += 1;
    }
    Ok(None)
}

/// Claims a slot of `set` that is free, or else idle by `test` and not one to `spare`.
#[inline(always)]
pub(super) fn claim_in<'a>(
    table: &'a Table,
    set: Set<'a>,
    hash: u64,
    test: impl FnOnce() -> IdleTest<'a>,
    spare: impl Fn(Tag) -> bool,
) -> Result<Option<SlotRef<'a>>, Miss> {
    let room = match free_slot(table, set) {
        Some(free) => Some(free),
        None => {
            // Large slots lie far apart, and their cache misses then overlap.
            if table.layout.slot.is_large() {
                set.slots().for_each(|it| prefetch(it.hot_onwards()));
            }
            make_room(table, set, hash, test(), spare)?
        }
    };
    match room {
        Some(room) => (room.retag(room.tag.claimed_for(hash)).map(Some)).ok_or(Raced),
        None => Ok(None),
    }
}

/// A free slot in a set that is still filling. It is better than an idle key's, since that key may
/// be back at once.
#[inline(always)]
fn free_slot<'a>(table: &Table, set: Set<'a>) -> Option<SlotRef<'a>> {
    if set.was_full() {
        return None;
    }
    let free = set.slots().find(|it| it.tag.phase() == Phase::Free);
    free.filter(|&it| table.reserve_slot(it))
}

/// A slot of `set` that was freed, or whose idle key is now marked dying.
#[inline(always)]
fn make_room<'a>(
    table: &Table,
    set: Set<'a>,
    hash: u64,
    test: IdleTest<'a>,
    spare: impl Fn(Tag) -> bool,
) -> Result<Option<SlotRef<'a>>, Miss> {
    // Each key starts at a way of its own, so that newcomers do not evict each other.
    let start = hash as usize % WAYS;
    for slot in (start..start + WAYS).map(|way| set.slot(way % WAYS)) {
        if !slot.tag.is_live_or_dying() {
            if slot.tag.phase() == Phase::Free && !slot.tag.is_untouched() {
                return Ok(Some(slot));
            }
        } else if !spare(slot.tag)
            && let Some(idle) = test.idle(slot)
        {
            let dying = slot.retag(slot.tag.with_phase(Phase::Dying)).ok_or(Raced)?;
            if test.is_still_idle(idle) {
                return Ok(Some(dying));
            }
            dying.make_live();
            return Err(Raced);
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

/// Makes a pending slot live, unless its key has a better one.
#[inline(always)]
pub(super) fn finish_claim<'a>(
    table: &'a Table,
    name: Option<&Name>,
    hash: u64,
    mut mine: SlotRef<'a>,
) -> Result<SlotRef<'a>, Miss> {
    if table.may_have_twin(hash, mine) {
        settle_twins(table, hash, cold(mine))?;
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

/// Frees the key's later claims, or else `mine`.
#[cold]
#[inline(never)]
fn settle_twins(table: &Table, hash: u64, mine: SlotRef) -> Result<(), Miss> {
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
    Ok(())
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
