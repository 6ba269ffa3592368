//! Finding the slots of many keys at once, so that their cache misses overlap.
//!
//! Keys that have none get theirs in a pass of their own, with one reading of the clock. The pass
//! evicts no key of the batch, and ends at the first key that finds no room or loses a race. So every
//! key before that has its slot, and nothing overflows or grows out of turn. There is no such pass in
//! shared memory, or once keys have overflowed.

use std::cmp::Reverse;
use std::hint::select_unpredictable;

use arrayvec::ArrayVec;

use super::allocation::{claim_in, finish_claim};
use super::block::Block;
use super::idle::IdleTest;
use super::layout::{MULTIPLIER, WAYS};
use super::slot::Set;
use super::{SlotRef, Table};
use crate::sys::clock::{Clock, Now};
use crate::sys::memory::{prefetch, prefetch_lines};
use crate::sys::sync::Word;

/// The most keys in a batch.
pub(crate) const BATCH: usize = 64;
/// More than any table has.
const MAX_LEVELS: usize = 32;

/// A key's hash and its slot.
pub(crate) type Found<'a> = (u64, Option<SlotRef<'a>>);

#[derive(Clone, Copy)]
struct Level<'a> {
    block: &'a Block,
    /// What mixes a hash for it.
    factor: u64,
}

impl Table {
    /// Fills `found` with `hashes` and their live slots, and returns the number of hashes. The
    /// processor starts to fetch the slots' words. A key may be left without a slot.
    ///
    /// A reading of `clock` from before this is too old to charge at, as for
    /// [`find_or_insert`](Self::find_or_insert).
    #[inline(always)]
    pub(crate) fn find_each<'a>(
        &'a self,
        hashes: impl Iterator<Item = u64>,
        found: &mut [Found<'a>],
        clock: &Clock,
    ) -> usize {
        let (mut levels, mut count) = (ArrayVec::new(), 0);
        self.list_levels(&mut levels);
        let largest = levels.first().copied();
        for (found, hash) in found.iter_mut().zip(hashes) {
            found.0 = hash;
            largest.inspect(|level| prefetch(level.set(hash).tags));
            count += 1;
        }
        self.find_slots(&levels, &mut found[..count], clock);
        count
    }

    /// The largest come first, since they have most of the keys.
    fn list_levels<'a>(&'a self, levels: &mut ArrayVec<Level<'a>, MAX_LEVELS>) {
        let mut factor = 1u64;
        for block in self.open_levels() {
            factor = factor.wrapping_mul(MULTIPLIER);
            levels.push(Level { block, factor });
        }
        levels.sort_unstable_by_key(|level| Reverse(level.block.tags.len()));
    }

    fn find_slots<'a>(&'a self, levels: &[Level<'a>], found: &mut [Found<'a>], clock: &Clock) {
        if !self.is_keyed() {
            let slot = self.only_slot();
            return found.iter_mut().for_each(|found| found.1 = Some(slot));
        }
        let mut keys: [u8; BATCH] = std::array::from_fn(|key| key as u8);
        let mut missing = &mut keys[..found.len()];
        for (index, level) in levels.iter().enumerate() {
            let count = match levels.get(index + 1) {
                Some(&next) => level.find(missing, found, move |hash, slot| {
                    let is_found = slot.tag.is_live_for(hash);
                    select_unpredictable(is_found, slot.hot_onwards(), next.set(hash).tags)
                }),
                // A key that is not there either will look for an idle slot.
                None => level.find(missing, found, |_, slot| slot.hot_onwards()),
            };
            missing = &mut missing[..count];
        }
        if !missing.is_empty() {
            let inserted = self.insert_each(missing, found, clock);
            (missing[inserted..].iter()).for_each(|&key| found[usize::from(key)].1 = None);
        }
        if self.layout.slot.is_large() {
            (found.iter().filter_map(|it| it.1)).for_each(|slot| prefetch_lines(slot.hot()));
        }
    }

    /// Gives `keys` slots in turn until one gets none at its first try, and returns how many did.
    #[inline(never)]
    fn insert_each<'a>(&'a self, keys: &[u8], found: &mut [Found<'a>], clock: &Clock) -> usize {
        // What a new slot takes over from a sibling or an overflow budget depends on when it is made.
        if self.name.is_some() || self.overflow_budgets() > 1 {
            return 0;
        }
        let test = IdleTest::at(self, Now::new(clock).with_offset(self.offset).get());
        if self.overflow(0).is_some_and(|it| test.idle(it).is_none()) {
            return 0;
        }
        let (mut in_batch, mut seen) = (HashFilter::default(), HashFilter::default());
        found.iter().for_each(|&(hash, _)| in_batch.add(hash));
        for (inserted, &key) in keys.iter().enumerate() {
            let (hash, slot) = &mut found[usize::from(key)];
            // For a key that comes again, a second claim would be safe, but slow.
            let known = seen
                .may_have(*hash)
                .then(|| self.find_live(*hash))
                .flatten();
            seen.add(*hash);
            match known.or_else(|| self.insert_once(*hash, test, &in_batch)) {
                Some(live) => *slot = Some(live),
                None => return inserted,
            }
        }
        keys.len()
    }

    /// One try at a new slot in the levels that are open, which evicts no key that is `spared`.
    #[inline(always)]
    fn insert_once<'a>(
        &'a self,
        hash: u64,
        test: IdleTest<'a>,
        spared: &HashFilter,
    ) -> Option<SlotRef<'a>> {
        for set in self.sets_of(hash) {
            match claim_in(self, set, hash, || test, |tag| spared.may_have(tag.0)).ok()? {
                Some(claimed) => return finish_claim(self, None, hash, claimed).ok(),
                None if set.was_full() => {}
                None => break,
            }
        }
        None
    }
}

/// A Bloom filter of hashes. It uses only bits that a tag keeps, so a tag can be looked up too.
#[derive(Default)]
struct HashFilter([u64; 32]);

impl HashFilter {
    #[inline(always)]
    fn place(hash: u64) -> (usize, u64) {
        ((hash >> 22) as usize % 32, 1 << ((hash >> 16) % 64))
    }

    #[inline(always)]
    fn add(&mut self, hash: u64) {
        let (word, bit) = Self::place(hash);
        self.0[word] |= bit;
    }

    #[inline(always)]
    fn may_have(&self, hash: u64) -> bool {
        let (word, bit) = Self::place(hash);
        self.0[word] & bit != 0
    }
}

impl<'a> Level<'a> {
    #[inline(always)]
    fn set(self, hash: u64) -> Set<'a> {
        Set::picked(self.block, hash.wrapping_mul(self.factor))
    }

    /// Notes the likeliest slot here for each of `keys`, and prefetches what is `read_next` for it.
    /// Moves the keys for which that slot is not live to the front, and returns their number. No
    /// branch depends on a key, since the processor could not predict it.
    #[inline(never)]
    fn find(
        self,
        keys: &mut [u8],
        found: &mut [Found<'a>],
        read_next: impl Fn(u64, SlotRef<'a>) -> &'a [Word],
    ) -> usize {
        let mut missing = 0;
        for index in 0..keys.len() {
            let key = keys[index];
            let (hash, place) = &mut found[usize::from(key)];
            let set = self.set(*hash);
            let slot = set.slot(set.likely_ways(*hash).trailing_zeros() as usize % WAYS);
            prefetch(read_next(*hash, slot));
            (*place, keys[missing]) = (Some(slot), key);
            missing += usize::from(!slot.tag.is_live_for(*hash));
        }
        missing
    }
}

#[cfg(all(test, not(paceline_loom)))]
mod tests {
    use super::*;
    use crate::{KeyedLimiter, ManualClock};

    #[test]
    fn a_new_key_evicts_no_key_of_its_own_batch() {
        let builder = KeyedLimiter::builder().limits("1/min burst 1").max_keys(33);
        let keys = builder.clock(ManualClock::new()).build().unwrap();
        let view = keys.key(0).unwrap();
        let (table, clock) = (&view.chain().first().0.table, &view.chain().plan.clock);
        let mut slots = 0;
        for start in (0..1000).step_by(32) {
            let hashes = (start..start + BATCH).map(|key| table.hash(&key).unwrap());
            let mut found = [(0, None); BATCH];
            table.find_each(hashes, &mut found, clock);
            for slot in found.iter().filter_map(|it| it.1) {
                assert!(slot.is_unchanged());
                slots += 1;
            }
        }
        assert!(slots > 500, "{slots}");
    }
}
