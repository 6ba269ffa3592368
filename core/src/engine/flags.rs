//! The slow-path flags: one load that tells a call whether its key may have waiters or overrides,
//! or be closed. Keys share a word by a few bits of their hashes, and a plain limiter has one.
//!
//! Whoever gives a key any of those raises its flag first and reads its budget afterwards. A call
//! writes to the budget first and reads the flag afterwards, so one of the two sees the other.

use crate::sys::fork;
use crate::sys::sync::Word;

const KEYED_WORDS: usize = if cfg!(paceline_loom) { 1 } else { 256 };

// A word counts overrides and closed keys in its low half. Above that it counts queues, and the
// top byte has the generation of the process whose queues they are.
const QUEUE: u64 = 1 << 32;
const GENERATION_SHIFT: u32 = 56;

pub(super) struct Flags {
    plain: Word,
    raised: Word,
    keyed: Option<Box<[Word; KEYED_WORDS]>>,
}

impl Flags {
    pub(super) fn new(is_keyed: bool) -> Self {
        Self {
            plain: Word::new(0),
            raised: Word::new(1),
            keyed: is_keyed.then(|| Box::new(std::array::from_fn(|_| Word::new(0)))),
        }
    }

    #[inline(always)]
    pub(super) fn word(&self, hash: u64) -> &Word {
        (self.keyed.as_ref()).map_or(&self.plain, |words| &words[hash as usize % KEYED_WORDS])
    }

    /// The same where the limiter is known to be plain.
    #[inline(always)]
    pub(super) fn of_plain(&self) -> &Word {
        &self.plain
    }

    /// Stands for the flag of a budget that is not ordinary, whatever its key's flag says.
    #[inline(always)]
    pub(super) fn always_raised(&self) -> &Word {
        &self.raised
    }

    #[inline(always)]
    pub(super) fn is_raised(&self, hash: u64) -> bool {
        self.word(hash).load() != 0
    }

    pub(super) fn raise(&self, hash: u64) {
        self.word(hash).fetch_add(1);
    }

    pub(super) fn lower(&self, hash: u64) {
        self.word(hash).fetch_sub(1);
    }

    /// For good, as a closed limiter needs.
    pub(super) fn raise_all(&self) {
        (0..KEYED_WORDS as u64).for_each(|hash| self.raise(hash));
    }

    /// Whether the key may have a queue.
    #[inline]
    pub(super) fn has_queue(&self, hash: u64) -> bool {
        self.count_queues(hash, 0) > 0
    }

    /// Adds `change` to the count of queues and returns that. Queues from before a `fork` will
    /// never be closed, so it clears them.
    #[inline]
    pub(super) fn count_queues(&self, hash: u64, change: i64) -> u64 {
        let (stamp, mut queues) = (u64::from(fork::generation()) << GENERATION_SHIFT, 0);
        self.word(hash).fetch_update(|word| {
            let own = Some(word ^ stamp).filter(|it| it >> GENERATION_SHIFT == 0);
            queues = (own.unwrap_or(0) / QUEUE).saturating_add_signed(change);
            let high = if queues > 0 {
                stamp + queues * QUEUE
            } else {
                0
            };
            Some(high + word % QUEUE).filter(|&new| new != word)
        });
        queues
    }
}

#[cfg(all(test, not(paceline_loom)))]
mod tests {
    use super::*;

    /// Flags as the child of a fork finds them, if its parent had a queue and an update.
    fn forked() -> Flags {
        let flags = Flags::new(false);
        flags.raise(0);
        flags.count_queues(0, 1);
        flags.word(0).fetch_sub(1 << GENERATION_SHIFT);
        flags
    }

    #[test]
    fn a_child_forgets_its_parents_queues_and_keeps_the_rest() {
        let (looked_at, waited_on) = (forked(), forked());
        assert!(!looked_at.has_queue(0));
        assert_eq!([1, -1].map(|it| waited_on.count_queues(0, it)), [1, 0]);
        for flags in [looked_at, waited_on] {
            assert!(flags.is_raised(0));
            flags.lower(0);
            assert!(!flags.is_raised(0));
        }
    }
}
