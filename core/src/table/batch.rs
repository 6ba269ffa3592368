//! Finding the slots of many keys at once, so that their cache misses overlap.

use std::cmp::Reverse;
use std::hint::select_unpredictable;

use arrayvec::ArrayVec;

use super::layout::MULTIPLIER;
use super::slot::Set;
use super::{SlotRef, Table};
use crate::sys::memory::prefetch;

/// The most keys in a batch.
pub(crate) const BATCH: usize = 64;
/// More than any table has.
const MAX_LEVELS: usize = 32;

/// A key's hash and its slot.
pub(crate) type Found<'a> = (u64, Option<SlotRef<'a>>);

impl Table {
    /// Fills `found` with the hash of each key, by its index, and its live slot if it has one. The
    /// processor starts to fetch that slot's words. No key gets a slot.
    pub(crate) fn find_each<'a>(&'a self, hash_of: &dyn Fn(usize) -> u64, found: &mut [Found<'a>]) {
        let mut factor = 1u64;
        let with_factor = |block| {
            factor = factor.wrapping_mul(MULTIPLIER);
            (block, factor)
        };
        let mut levels: ArrayVec<_, MAX_LEVELS> = self.open_levels().map(with_factor).collect();
        // The largest levels have most of the keys.
        levels.sort_unstable_by_key(|(block, _)| Reverse(block.tags.len()));
        let set_in = |level: usize, hash: u64| {
            let &(block, factor) = levels.get(level)?;
            Some(Set::picked(block, hash.wrapping_mul(factor)))
        };
        let plain = (!self.is_keyed()).then(|| self.only_slot());
        for (key, found) in found.iter_mut().enumerate() {
            *found = (hash_of(key), plain);
            set_in(0, found.0).inspect(|set| prefetch(set.tags));
        }
        let mut keys: [usize; BATCH] = std::array::from_fn(|key| key);
        let mut missing = if levels.is_empty() { 0 } else { found.len() };
        for (level, &(block, factor)) in levels.iter().enumerate() {
            for index in 0..std::mem::take(&mut missing) {
                let (key, hash) = (keys[index], found[keys[index]].0);
                let set = Set::picked(block, hash.wrapping_mul(factor));
                let slot = set.slot(likeliest_way(set, hash));
                let is_found = slot.tag.is_live_for(hash);
                let next_tags = set_in(level + 1, hash).unwrap_or(set).tags;
                prefetch(select_unpredictable(
                    is_found,
                    slot.hot_onwards(),
                    next_tags,
                ));
                (found[key].1, keys[missing]) = (Some(slot), key);
                missing += usize::from(!is_found);
            }
        }
        keys[..missing].iter().for_each(|&key| found[key].1 = None);
    }
}

/// The way whose tag has the key's hash, if there is one. No branch depends on which that is, since
/// the processor could not predict it.
#[inline(always)]
fn likeliest_way(set: Set, hash: u64) -> usize {
    let pick = |found, (way, slot): (usize, SlotRef)| {
        select_unpredictable(slot.tag.has_hash(hash), way, found)
    };
    set.slots().enumerate().fold(0, pick)
}
