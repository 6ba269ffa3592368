//! The word that says whose a slot is: 48 bits of hash, a generation, a paused bit and a phase.

const HASH: u64 = !0 << 16;
const GENERATION: u64 = 0xfff8;
const PAUSED: u64 = 0b100;
const PHASE: u64 = 0b11;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// It has no key.
    Free = 0,
    /// Claimed for a key, which may yet turn out to have another slot.
    Pending = 1,
    /// Still its key's, while someone checks whether it can be reused.
    Dying = 2,
    Live = 3,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Tag(pub(super) u64);

impl Tag {
    /// Whether the slot has never had a key. Slots are first used in order, so a search ends here.
    #[inline(always)]
    pub(super) fn is_untouched(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub(super) fn phase(self) -> Phase {
        match self.0 & PHASE {
            0 => Phase::Free,
            1 => Phase::Pending,
            2 => Phase::Dying,
            _ => Phase::Live,
        }
    }

    #[inline(always)]
    pub(super) fn is_live_or_dying(self) -> bool {
        self.0 & Phase::Dying as u64 != 0
    }

    #[inline(always)]
    pub(super) fn is_for(self, hash: u64) -> bool {
        self.has_hash(hash) && self.phase() != Phase::Free
    }

    #[inline(always)]
    pub(super) fn is_live_for(self, hash: u64) -> bool {
        (self.0 ^ (hash | PHASE)) & (HASH | PHASE) == 0
    }

    #[inline(always)]
    pub(super) fn has_hash(self, hash: u64) -> bool {
        (self.0 ^ hash) & HASH == 0
    }

    /// Whether the slot has had a pause since one was last found to be over.
    #[inline(always)]
    pub(super) fn is_paused(self) -> bool {
        self.0 & PAUSED != 0
    }

    /// Whether too few changes lie between the live tag `earlier` and this one for the slot to have
    /// been reused and made live again, which takes three.
    pub(super) fn closely_follows(self, earlier: Self) -> bool {
        let changes = (self.0 & GENERATION).wrapping_sub(earlier.0 & GENERATION) & GENERATION;
        (self.0 ^ earlier.0) & HASH == 0 && changes / 8 < 3
    }

    /// Every change raises the generation, which fails whoever still acts on the old tag.
    fn next(self, rest: u64) -> Self {
        Self(self.0.wrapping_add(8) & GENERATION | rest)
    }

    pub(super) fn with_phase(self, phase: Phase) -> Self {
        self.next(self.0 & (HASH | PAUSED) | phase as u64)
    }

    pub(super) fn with_paused(self, paused: bool) -> Self {
        self.next(self.0 & (HASH | PHASE) | if paused { PAUSED } else { 0 })
    }

    pub(super) fn claimed_for(self, hash: u64) -> Self {
        self.next(hash & HASH | Phase::Pending as u64)
    }

    /// Never zero, so that searches go on past it.
    pub(super) fn freed(self) -> Self {
        self.next(HASH)
    }
}
