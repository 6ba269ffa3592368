//! One budget, as a call has found it: all the limits of a plain limiter or of one key, and the
//! leases held against them.

use std::ptr;

use super::controller::Controller;
use super::feedback::Quotas;
use super::held_units::slot_share;
use super::hold::LeaseLimits;
use super::overrides::{Overrides, Update};
use super::step::{AnyStep, Steps};
use super::{Hashes, Node};
use crate::limit::{CostRef, Unit};
use crate::meter::{Rule, Rules, State};
use crate::sys::clock::{Clock, Now};
use crate::sys::sync::{SwapGuard, Word, cold, cold_path};
use crate::table::{MaxHeld, SharedBudget, SlotField, SlotRef, Width};

/// What is done to it counts only if it [is current](Budget::is_current) afterwards.
#[derive(Clone, Copy)]
pub(super) struct Budget<'a> {
    pub(super) node: &'a Node,
    pub(super) hash: u64,
    pub(super) slot: SlotRef<'a>,
    pub(super) overrides: Option<&'a Overrides>,
    /// Its own update, or else the node's defaults.
    update: Option<&'a Update>,
    /// The words of its limits onwards, and those that sum each limit's refunds: the slot's, or an
    /// update's.
    hot: &'a [Word],
    refunds: &'a [Word],
    /// Its [epoch](Self::epoch) before the call took anything.
    pub(super) seen_epoch: u32,
    /// Its slow-path flag, or one that is always raised if it has overrides or is for overflow.
    flag: &'a Word,
}

/// Keeps a budget's overrides alive, and what the node's defaults are for its key.
pub(super) struct OverridesGuard {
    own: Option<SwapGuard<Overrides>>,
    default: Option<Update>,
}

impl OverridesGuard {
    #[inline]
    pub(super) fn new(node: &Node, hash: u64, own: Option<SwapGuard<Overrides>>) -> Self {
        let is_updated = own
            .iter()
            .flat_map(|it| it.as_ref())
            .any(|it| it.update.is_some());
        let defaults = node.defaults().filter(|_| !is_updated);
        let held = |rule: &Rule| {
            Budget::new(node, hash, node.table.find_or_overflow(hash)).held_against(rule)
        };
        let default = defaults.and_then(|it| Some(it.as_ref()?.of_key(&node.table, hash, &held)));
        Self { own, default }
    }

    /// Whether the key has found no room under the limits that all keys were updated to.
    pub(super) fn overflows(&self) -> bool {
        let slot = self.default.as_ref().and_then(|it| it.shared.as_ref());
        slot.is_some_and(|it| it.slot.is_overflow())
    }
}

impl<'a> Budget<'a> {
    /// The budget in `slot`, as it is if it has no overrides.
    #[inline(always)]
    pub(super) fn new(node: &'a Node, hash: u64, slot: SlotRef<'a>) -> Self {
        let flag = match slot.id().is_overflow() {
            true => node.flags.always_raised(),
            false => node.flags.word(hash),
        };
        Self::with_flag(node, hash, slot, flag)
    }

    #[inline(always)]
    fn with_flag(node: &'a Node, hash: u64, slot: SlotRef<'a>, flag: &'a Word) -> Self {
        let (hot, (epoch, refunds)) = (slot.hot_onwards(), slot.epoch_and_refunds());
        Self {
            node,
            hash,
            slot,
            overrides: None,
            update: None,
            hot,
            refunds,
            seen_epoch: epoch.load() as u32,
            flag,
        }
    }

    /// The same for the slot to spend from. A new key gets one if there is room.
    #[inline(always)]
    pub(super) fn open(node: &'a Node, hash: u64, clock: &Clock) -> Self {
        Self::new(node, hash, node.table.find_or_insert(hash, clock))
    }

    /// That of a plain limiter, if it is [ordinary](Self::ordinary).
    #[inline(always)]
    pub(super) fn of_plain(node: &'a Node) -> Option<Self> {
        Self::ordinary(node, 0, node.table.only_slot(), node.flags.of_plain())
    }

    /// The same for a key, which gets a slot if there is room.
    #[inline(always)]
    pub(super) fn of_key(node: &'a Node, hash: u64, clock: &Clock) -> Option<Self> {
        let slot = node.table.own_slot(hash, clock)?;
        Self::ordinary(node, hash, slot, node.flags.word(hash))
    }

    /// The budget in a slot that is not for overflow, if it is *ordinary*: with no waiters,
    /// overrides or pause.
    #[inline(always)]
    pub(super) fn ordinary(
        node: &'a Node,
        hash: u64,
        slot: SlotRef<'a>,
        flag: &'a Word,
    ) -> Option<Self> {
        let budget = Self::with_flag(node, hash, slot, flag);
        (!slot.may_be_paused() && flag.load() == 0).then_some(budget)
    }

    /// A copy for a call that is seldom made. Without an update it is worked out again from a few
    /// fields, so that the others need not be kept for it.
    #[inline(always)]
    pub(super) fn cold(self) -> Self {
        match (self.overrides, self.update) {
            (None, None) => Self::rebuild(self.node, self.hash, cold(self.slot), self.seen_epoch),
            _ => cold(self),
        }
    }

    #[inline(never)]
    fn rebuild(node: &'a Node, hash: u64, slot: SlotRef<'a>, seen_epoch: u32) -> Self {
        Self {
            seen_epoch,
            ..Self::new(node, hash, slot)
        }
    }

    /// Whether it has had its key throughout, and no reset or update.
    pub(super) fn honours_receipts(&self) -> bool {
        let is_own = !self.slot.id().is_reusable() || self.slot.has_kept_its_key();
        is_own && self.slot.serves(self.hash) && self.epoch() == self.seen_epoch
    }

    /// Runs `look` on the key's budget, again if its slot or its overrides changed meanwhile.
    pub(super) fn read<R>(node: &Node, hash: u64, mut look: impl FnMut(&Budget) -> R) -> R {
        loop {
            let found = Budget::new(node, hash, node.table.find_or_overflow(hash));
            let guard = found.load_overrides();
            let budget = found.with(&guard);
            let seen = look(&budget);
            if node.table.would_still_find(hash, budget.slot) && budget.has_same_overrides() {
                return seen;
            }
        }
    }

    #[inline]
    pub(super) fn load_overrides(&self) -> OverridesGuard {
        OverridesGuard::new(
            self.node,
            self.hash,
            self.node.overrides(self.hash, self.slot),
        )
    }

    /// The same slot with the overrides in `guard`.
    #[inline]
    pub(super) fn with(self, guard: &'a OverridesGuard) -> Self {
        let overrides = guard.own.as_ref().and_then(|it| it.as_deref());
        let update = overrides
            .and_then(|it| it.update.as_deref())
            .or(guard.default.as_ref());
        let mut budget = Self {
            overrides,
            update,
            ..self
        };
        if overrides.is_some() {
            budget.flag = self.node.flags.always_raised();
        }
        if let Some(update) = update {
            (budget.hot, budget.refunds) = (&update.hot, &update.cold);
            budget.seen_epoch = update.epoch();
        }
        if overrides.is_some_and(|it| it.carry.is_some()) {
            budget.carry_over();
        }
        budget
    }

    /// Makes updated limits count what was spent under those before.
    #[cold]
    fn carry_over(&self) {
        let Some(carry) = self.overrides.and_then(|it| it.carry.as_ref()) else {
            return;
        };
        let (old_rules, old_hot) = match &carry.from {
            Some(update) => (&*update.rules, &*update.hot),
            None => (&self.node.table.rules, self.slot.hot()),
        };
        let at = carry.at();
        for (rule, meter) in self.rules().with_meters() {
            let Some((old, old_meter)) = old_rules.predecessor(&rule.limit) else {
                continue;
            };
            // Leases that the old limit was waiting for are spent, if the new one will not wait.
            let held = if rule.awaits_release {
                0
            } else {
                self.held_against(old)
            };
            let spent = old_meter.spent(old.hot(old_hot), at).plus(held);
            meter.carry(rule.hot(self.hot()), at, spent);
        }
    }

    /// Whether a budget that was ordinary still is, and has been its key's all along.
    #[inline(always)]
    pub(super) fn is_unchanged(&self) -> bool {
        self.slot.is_unchanged() && self.flag.load() == 0
    }

    /// Whether what was taken counts for the key, and no pause or close came before it: one may
    /// have, and a release after that.
    #[inline(always)]
    pub(super) fn is_valid(&self) -> bool {
        self.is_unchanged() || self.is_valid_in_full()
    }

    #[cold]
    #[inline(never)]
    fn is_valid_in_full(&self) -> bool {
        self.is_current() && !self.slot.is_newly_paused() && !self.node.is_closed(self.hash)
    }

    /// The keys whose waiters may have seen what was taken from it. In a slot that has changed
    /// hands, that is any key.
    pub(super) fn keys_affected(&self) -> Hashes {
        match self.slot.id().is_reusable() && !self.slot.has_kept_its_key() {
            true => 0..=u64::MAX,
            false => self.node.keys_using(self.hash, self.slot.id()),
        }
    }

    /// Whether the key still has this slot and these overrides.
    pub(super) fn is_current(&self) -> bool {
        self.node.table.still_serves(self.hash, self.slot) && self.has_same_overrides()
    }

    pub(super) fn has_same_overrides(&self) -> bool {
        let guard = self.node.overrides(self.hash, self.slot);
        let current = guard.as_ref().and_then(|it| it.as_deref());
        let has_same_defaults = || {
            let defaults = self.node.defaults();
            (defaults.iter().flat_map(|it| it.as_ref())).all(|defaults| {
                self.update
                    .is_some_and(|it| defaults.still_gives(it, self.hash))
            })
        };
        current.map(ptr::from_ref) == self.overrides.map(ptr::from_ref)
            && (self.has_own_update() || has_same_defaults())
    }

    pub(super) fn has_own_update(&self) -> bool {
        self.overrides.is_some_and(|it| it.update.is_some())
    }

    /// Turns `now` to this budget's time.
    #[inline(always)]
    pub(super) fn time<'n, 'c>(&self, now: &'n mut Now<'c>) -> &'n mut Now<'c> {
        now.with_offset(self.node.table.offset)
    }

    #[inline(always)]
    pub(super) fn update(&self) -> Option<&'a Update> {
        self.update
    }

    #[inline(always)]
    pub(super) fn feedback(&self) -> Option<&'a Quotas> {
        self.overrides?.feedback.as_ref()
    }

    #[inline(always)]
    pub(super) fn controller(&self) -> Option<&'a Controller> {
        self.overrides?.controller.as_deref()
    }

    #[inline(always)]
    pub(super) fn rules(&self) -> &'a Rules {
        self.update()
            .map_or(&self.node.table.rules, |it| &*it.rules)
    }

    #[inline(always)]
    fn compiled(&self) -> &'a Steps {
        self.update().map_or(&self.node.steps, |it| &it.steps)
    }

    #[inline(always)]
    pub(super) fn lease_limits(&self) -> &'a LeaseLimits {
        &self.compiled().lease_limits
    }

    /// The steps of a call on this budget alone, overrides included.
    pub(super) fn steps(&self) -> impl DoubleEndedIterator<Item = &'a AnyStep> + use<'a> {
        let steps = self.compiled().list.iter();
        let steps = steps.chain(self.feedback().map(|_| &AnyStep::Feedback));
        steps.chain(self.controller().map(|_| &AnyStep::Controller))
    }

    #[inline(always)]
    pub(super) fn hot(&self) -> &'a [Word] {
        self.hot
    }

    #[inline(always)]
    pub(super) fn refunds(&self) -> &'a [Word] {
        self.refunds
    }

    #[inline(always)]
    pub(super) fn state(&self, rule: &Rule) -> State<'a> {
        rule.state(self.hot(), self.refunds())
    }

    /// Says which spending a receipt is good for.
    #[inline(always)]
    fn epoch(&self) -> u32 {
        let own = || self.slot.field(SlotField::Epoch).load() as u32;
        self.update().map_or_else(own, Update::epoch)
    }

    /// What counts as held, in `unit`.
    #[inline(always)]
    pub(super) fn held(&self, unit: &Unit) -> u64 {
        let in_slot = |weighted| self.node.table.held(self.hash, self.slot, weighted);
        match unit {
            Unit::Calls => in_slot(false),
            // A correction enters the counts by unit before it leaves the slot's.
            _ => in_slot(true) + Self::held_by_name(self.node, self.hash, cold(self.slot), unit),
        }
    }

    /// What the leases whose costs were given by name hold in `unit`.
    #[inline(never)]
    fn held_by_name(node: &Node, hash: u64, slot: SlotRef, unit: &Unit) -> u64 {
        let (table, held_units) = (&node.table, &node.held_units);
        // Any of its overflow budget's leases may be the key's, while it has inherited some.
        let has_inherited = |_: &SlotRef| {
            slot.id().is_reusable() && slot.field(SlotField::InheritedCalls).load() > 0
        };
        let overflow = table.overflow(hash).filter(has_inherited);
        held_units.get(slot, unit) + overflow.map_or(0, |it| held_units.get(it, unit))
    }

    /// Counts a lease as held, unless that takes the slot's counts above `most`.
    #[inline(always)]
    pub(super) fn start_holding(&self, cost: CostRef, most: &MaxHeld) -> Option<Width> {
        let width = self.slot.held().add(slot_share(cost), most)?;
        self.node.held_units.add(self.slot, cost);
        Some(width)
    }

    /// Changes the cost of a held lease, and says where it is then counted.
    pub(super) fn correct_held(&self, cost: CostRef, width: Width, actual: CostRef) -> Width {
        self.node.held_units.add(self.slot, actual);
        let width = (self.slot.held()).correct(slot_share(cost), width, slot_share(actual));
        self.node.held_units.remove(self.slot, cost);
        width
    }

    /// What counts against `rule` apart from its meter.
    #[inline(always)]
    pub(super) fn held_against(&self, rule: &Rule) -> u64 {
        match rule.awaits_release {
            true if self.node.table.is_shared() => self.cold().held_by_all(rule),
            true => self.held(&rule.limit.unit),
            false => 0,
        }
    }

    /// The same for a limit on held calls.
    #[inline(always)]
    pub(super) fn calls_held_against(&self, rule: &Rule) -> u64 {
        if self.node.table.is_shared() {
            cold_path();
            return self.cold().held_by_all(rule);
        }
        self.held(&Unit::Calls)
    }

    /// Pauses it for at least `nanos` from `now`, under whatever limits. Its slot is pinned.
    pub(super) fn pause(&self, now: u64, nanos: u64) {
        self.slot.pause(now.saturating_add(nanos));
        self.shared_slot().inspect(|it| it.share_pause(now));
    }

    /// The nanoseconds of pause that are left.
    #[inline]
    pub(super) fn pause_left(&self, now: &mut Now) -> u64 {
        match self.slot.paused_until() {
            0 => 0,
            until => until.saturating_sub(self.time(now).get()),
        }
    }

    /// [`is_open`](Self::is_open) for a decision, which makes the budget ordinary after a pause.
    pub(super) fn admits_calls(&mut self, now: &mut Now) -> bool {
        let is_open = self.is_open(now);
        let is_needed = || {
            let mut budgets = self.shared_slot().into_iter().chain(self.shared());
            budgets.any(SharedBudget::needs_slow_path)
        };
        if is_open && self.slot.may_be_paused() && !is_needed() {
            self.slot = self.slot.clear_paused_bit();
        }
        is_open
    }

    /// Whether it is neither closed nor paused, and all that it must charge can be reached.
    #[inline]
    pub(super) fn is_open(&self, now: &mut Now) -> bool {
        !self.node.is_closed(self.hash)
            && self.pause_left(now) == 0
            && !self.node.table.lacks_a_sibling()
    }
}

/// Takes a lease out of those held in `slot`, and says whether none was left.
#[inline(always)]
pub(super) fn stop_holding(node: &Node, slot: SlotRef, cost: CostRef, width: Width) -> bool {
    node.held_units.remove(slot, cost);
    slot.held().remove(slot_share(cost), width)
}
