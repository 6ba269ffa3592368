//! Waiters whose permits are being fetched from a backend.
//!
//! Where a local waiter would be notified, a remote one gets an *ask* and steps out of the queues.
//! So the next one moves up at once, and all that can go are sent in one command for each budget.
//! A budget's *window* holds the asks that pass through it, and is no wider than what may fit.
//!
//! An ask takes from its leading level first, waits for that turn, and then takes from the others.
//! Its grants are used in time or given back. A waiter that loses them returns to its place.
//!
//! Under a `paced` or `burst` limit, a queue asks for the turns of the next two round trips. A turn
//! that its waiter misses by more than a few milliseconds is given back. A higher priority gets the
//! first turn that was not fetched.
//!
//! Several threads send commands and wake tasks, so neither keeps its order. A task that runs with
//! its grants before an earlier one of its loop is *deferred*: it sleeps until that one's ask ends.

use std::collections::{BTreeMap, BTreeSet};

use super::{State, queue_ids};
use crate::engine::explain;
use crate::engine::remote::{self, CachedRefusal, Grants, Level, Reply};
use crate::meter::NEVER;
use crate::refusal::{Reason, Refusal};
use crate::wait::GRACE;
use crate::wait::queue::QueueId;
use crate::wait::timers::DriverId;
use crate::wait::waiter::{AskId, Phase, Waiter, WaiterId};

/// The most asks that pass through one budget at a time.
const MAX_WINDOW: u64 = 1024;
/// The most calls in one command.
const MAX_CALLS: usize = 256;

#[derive(Default)]
pub(super) struct Asks {
    all: BTreeMap<AskId, Ask>,
    windows: BTreeMap<QueueId, Window>,
    /// Those that will be sent when the lock is let go, each to this level.
    unsent: Vec<(AskId, Level)>,
}

struct Ask {
    waiter: WaiterId,
    grants: Grants,
    /// Whether it waits for a reply, or its waiter has taken the grants.
    is_busy: bool,
    /// The budget whose reply it waits for.
    sent_to: Option<QueueId>,
    /// Whether it was the first call of a command.
    is_first: bool,
    /// When the turn of the ask before it has passed. A turn that was given back, or a quicker
    /// reply, can put its own earlier.
    not_before: u64,
    /// The tasks that sleep until it ends.
    deferred: Vec<WaiterId>,
}

impl Ask {
    fn due(&self) -> u64 {
        self.grants.due().max(self.not_before)
    }
}

#[derive(Default)]
struct Window {
    asks: BTreeSet<AskId>,
    /// How many of them wait for this budget's reply.
    in_flight: usize,
    /// Whether the last reply that timed a call had turns that lay ahead.
    is_ahead: bool,
}

impl State {
    /// Whether the budget at `level` of the waiter's chain has room for another ask. One that is
    /// short of permits is sent one command at a time, since a refusal voids the asks behind it.
    pub(super) fn window_has_room(&self, id: WaiterId, level: usize) -> bool {
        let (waiter, queue_id) = (&self.waiters[&id], self.queue_id(id, level));
        self.asks.windows.get(&queue_id).is_none_or(|window| {
            let (chain, cost) = (waiter.chain.as_ref(), waiter.cost.as_ref());
            let width = || remote::calls_that_fit(chain, level, cost, &mut self.time());
            let is_short = window.is_ahead || self.queues[&queue_id].cached_refusal.is_some();
            (window.in_flight == 0 || !is_short)
                && (window.asks.len() as u64) < width().min(MAX_WINDOW)
        })
    }

    /// Gives an ask to a waiter that has come to the head of its last queue.
    pub(super) fn begin_ask(&mut self, id: WaiterId) {
        self.keep_in_queues(id, 0);
        let (ask_id, waiter) = (self.next_in_sequence(), &self.waiters[&id]);
        let chain = waiter.chain.as_ref();
        for queue_id in queue_ids(chain) {
            self.asks
                .windows
                .entry(queue_id)
                .or_default()
                .asks
                .insert(ask_id);
        }
        (self.asks.unsent).extend(remote::leading_level(chain).map(|level| (ask_id, level)));
        let ask = Ask {
            waiter: id,
            grants: Grants::default(),
            is_busy: true,
            sent_to: None,
            is_first: false,
            not_before: 0,
            deferred: Vec::new(),
        };
        self.asks.all.insert(ask_id, ask);
        let weight = waiter.weight();
        self.queue_at(id, 0).asking += weight;
        self.assign(ask_id, id);
    }

    fn assign(&mut self, ask_id: AskId, id: WaiterId) {
        self.ask(ask_id).waiter = id;
        self.waiter(id).ask = Some(ask_id);
        self.follow_ask(id);
    }

    /// Has the waiter do what its ask needs next: wait for a reply or for its turn, ask the next
    /// level, or go.
    pub(super) fn follow_ask(&mut self, id: WaiterId) {
        let (now, waiter) = (self.now, &self.waiters[&id]);
        let Some(ask_id) = waiter.ask else { return };
        let (ask, chain) = (&self.asks.all[&ask_id], waiter.chain.as_ref());
        let (due, expires) = (ask.due(), self.expiry(ask));
        if ask.is_busy {
            self.waiter(id).phase = Phase::Asking;
            return self.set_due(id, NEVER);
        }
        if due > now {
            let wait = Refusal::lasting(Reason::Rate, due - now);
            return if due > waiter.gives_up_at {
                self.refuse(id, wait.because(Reason::Timeout));
            } else if chain.first().0.options.queue_limit == 0 {
                self.refuse(id, wait.because(Reason::QueueFull));
            } else if due > expires {
                // The reply was so slow that its turns cannot be placed.
                self.waiter(id).was_late_by(due - expires);
                self.step_back(id);
            } else {
                self.reserve(id, due);
            };
        }
        match ask.grants.missing_level(chain) {
            Some(_) if now > expires => {
                self.waiter(id).was_late_by(now - due);
                self.step_back(id);
            }
            Some(level) => {
                self.ask(ask_id).is_busy = true;
                self.asks.unsent.push((ask_id, level));
                self.follow_ask(id);
            }
            None => {
                self.waiter(id).phase = Phase::Granted;
                self.wake(id);
                self.set_due(id, expires.max(now.saturating_add(GRACE)));
            }
        }
    }

    fn reserve(&mut self, id: WaiterId, until: u64) {
        self.waiter(id).phase = Phase::Reserved;
        self.set_due(id, until);
        self.wake_for_alarm(id);
    }

    /// Until when the ask's grants may be used. A waiter that is never on time must still pass, so
    /// one that has been late gets longer, unless a command's other turns would then bunch up.
    fn expiry(&self, ask: &Ask) -> u64 {
        let patience = self.waiters[&ask.waiter].patience;
        match patience > 0 && (ask.is_first || !ask.grants.is_ahead()) {
            true => (ask.grants.expires()).max(ask.grants.due().saturating_add(patience)),
            false => ask.grants.expires(),
        }
    }

    /// Puts the unsent asks in the outbox, in one command for each budget.
    pub(super) fn send_asks(&mut self) {
        let mut commands = BTreeMap::<_, (Level, Vec<AskId>)>::new();
        for (ask_id, level) in std::mem::take(&mut self.asks.unsent) {
            if let Some(ask) = self.asks.all.get_mut(&ask_id) {
                ask.sent_to = Some(level.id());
                self.asks.windows.entry(level.id()).or_default().in_flight += 1;
                let command = commands.entry((level.id(), ask.grants.is_empty()));
                command
                    .or_insert_with(|| (level, Vec::new()))
                    .1
                    .push(ask_id);
            }
        }
        for ((_, leads), (level, asks)) in commands {
            for asks in asks.chunks(MAX_CALLS) {
                let first = self.ask(asks[0]);
                first.is_first |= leads;
                let first = first.waiter;
                let now = self.now;
                let waited = now.saturating_sub(*self.waiter(first).first_asked.get_or_insert(now));
                let costs = asks
                    .iter()
                    .map(|it| self.waiters[&self.asks.all[it].waiter].cost.as_ref());
                let request = level.clone().take_each(costs, waited, leads);
                self.outbox.send.push((request, asks.to_vec()));
            }
        }
    }

    /// Takes in the reply to the command that `asks` were sent in.
    pub(in crate::wait) fn take_reply(&mut self, asks: &[AskId], reply: &mut Reply) {
        let (queue_id, mut grants, mut refused) = (reply.level.id(), reply.grants.split(), None);
        for &ask_id in asks {
            let (grant, not_before) = (grants.next(), self.end_of_turn_before(queue_id, ask_id));
            let Some(ask) = self.asks.all.get_mut(&ask_id) else {
                self.outbox.give_back.append(grant.unwrap_or_default());
                continue;
            };
            let Some(grant) = grant else {
                refused.get_or_insert(ask_id);
                continue;
            };
            let window = self.asks.windows.entry(queue_id).or_default();
            window.in_flight -= 1;
            if ask.grants.is_empty() {
                (window.is_ahead, ask.not_before) = (grant.is_ahead(), not_before);
            }
            ask.grants.append(grant);
            (ask.is_busy, ask.sent_to) = (false, None);
            let id = ask.waiter;
            self.follow_ask(id);
            // A turn that came too late to be used counts as refused.
            if self.waiters[&id].phase == Phase::Queued {
                refused.get_or_insert(ask_id);
            }
        }
        let cached = match &reply.refused {
            Some(cached) if cached.refusal.is_final() || !reply.is_stale() => Some(cached.clone()),
            Some(_) => None,
            None => reply.level.cached_refusal(),
        };
        if let Some(queue) = self.queues.get_mut(&queue_id) {
            queue.cached_refusal.clone_from(&cached);
            self.mark_for_review(queue_id);
        }
        // Those behind the refused call must not pass it, and nobody passes a pause.
        if let Some(first) = (reply.is_paused() && !reply.is_stale())
            .then_some(0)
            .or(refused)
        {
            let verdict = cached
                .as_ref()
                .map(|it| it.refusal)
                .filter(Refusal::is_final);
            for id in self.waiters_in_window(queue_id, first) {
                match verdict {
                    Some(refusal) => self.refuse(id, refusal),
                    None => self.step_back(id),
                }
                // It learns that it must wait, the first time.
                if !std::mem::replace(&mut self.waiter(id).was_refused, true) {
                    self.wake(id);
                }
            }
        }
        if let Some(cached) = cached.filter(|_| reply.refused.is_some()) {
            self.refuse_the_late(queue_id, &cached);
        }
    }

    /// Zero unless the ask before this one in the window is still waiting for its turn.
    fn end_of_turn_before(&self, queue_id: QueueId, ask_id: AskId) -> u64 {
        let window = self.asks.windows.get(&queue_id);
        let before = window.and_then(|it| it.asks.range(..ask_id).next_back());
        let before = before.map(|it| &self.asks.all[it]);
        let before = before.filter(|it| self.waiters[&it.waiter].phase == Phase::Reserved);
        before.map_or(0, |it| it.due().saturating_add(1))
    }

    /// Refuses the waiters that have joined with nothing to go by, and now would miss their time.
    fn refuse_the_late(&mut self, queue_id: QueueId, cached: &CachedRefusal) {
        let Some(queue) = self.queues.get_mut(&queue_id) else {
            return;
        };
        let first = std::mem::replace(&mut queue.last_timed, self.sequence) + 1;
        let passes_at = cached.at.saturating_add(cached.refusal.wait);
        let newcomers = self
            .by_budget
            .range((queue_id, first)..=(queue_id, WaiterId::MAX));
        let late = newcomers.map(|it| it.1).filter(|id| {
            let waiter = &self.waiters[id];
            waiter.phase == Phase::Queued
                && waiter.gives_up_at < passes_at
                && cached.covers(waiter.cost.as_ref())
        });
        for id in Vec::from_iter(late) {
            self.refuse(id, Refusal::ending(Some(cached.refusal), Reason::Timeout));
        }
    }

    /// Defers a running task that would pass an earlier one, and says whether it did.
    pub(super) fn defer_if_early(&mut self, id: WaiterId) -> bool {
        let earlier = self.ask_to_wait_for(id);
        earlier.inspect(|&it| self.ask(it).deferred.push(id));
        earlier.is_some()
    }

    /// For a task that has its grants: the last ask before its own on its loop that is for the same
    /// budget, or that has its grants too.
    fn ask_to_wait_for(&self, id: WaiterId) -> Option<AskId> {
        let waiter = &self.waiters[&id];
        let (Phase::Granted, Some(ask_id), DriverId::Loop(on)) =
            (waiter.phase, waiter.ask, waiter.driver)
        else {
            return None;
        };
        // A loop that shuffles its tasks must turn once for each, so only a pace is worth that.
        if !on.in_order && !self.asks.all[&ask_id].grants.has_turn() {
            return None;
        }
        let root = queue_ids(waiter.chain.as_ref()).last()?;
        let earlier = self.asks.windows[&root].asks.range(..ask_id);
        earlier.copied().rfind(|it| {
            let other = self.asks.all[it].waiter;
            let Waiter { driver, phase, .. } = *self.waiters[&other];
            driver == waiter.driver
                && (phase == Phase::Granted || self.queue_id(other, 0) == self.queue_id(id, 0))
        })
    }

    /// Wakes deferred tasks, and those behind them if their loop will run them in that order.
    fn wake_deferred(&mut self, mut deferred: Vec<WaiterId>) {
        while let Some(id) = deferred.pop() {
            let Some(waiter) = self.waiters.get(&id) else {
                continue;
            };
            if matches!(waiter.driver, DriverId::Loop(it) if it.in_order)
                && let Some(ask) = waiter.ask.and_then(|it| self.asks.all.get_mut(&it))
            {
                deferred.append(&mut ask.deferred);
            }
            self.wake(id);
        }
    }

    /// Has a waiter that is running with its grants use them only at their time. Those that have
    /// expired are given back, and the waiters behind it pass theirs forward.
    pub(super) fn check_grants(&mut self, id: WaiterId) {
        while let (Phase::Granted, Some(ask_id)) = (self.waiters[&id].phase, self.waiters[&id].ask)
        {
            let (now, expires) = (self.now, self.expiry(&self.asks.all[&ask_id]));
            if now <= expires {
                // It was sent early for a limit in the process, and the reply was quick.
                let waiter = &self.waiters[&id];
                let own = explain::obstacle(
                    waiter.chain.as_ref(),
                    &mut self.time(),
                    waiter.cost.as_ref(),
                );
                if let Some(own) = own.filter(|it| it.timed && it.wait <= expires - now) {
                    self.reserve(id, now + own.wait);
                }
                return;
            }
            let (mut asks, waiters) = self.peers(id, ask_id);
            let mut lateness = Vec::new();
            asks.retain(|&ask_id| {
                let ask = &self.asks.all[&ask_id];
                let is_late = !ask.is_busy && now > self.expiry(ask);
                lateness.push(is_late.then(|| now.saturating_sub(ask.grants.due())));
                if is_late {
                    self.end_ask(ask_id);
                }
                !is_late
            });
            for (&id, late) in waiters.iter().zip(lateness).skip(asks.len()) {
                late.inspect(|&late| self.waiter(id).was_late_by(late));
            }
            self.deal(&asks, &waiters);
        }
    }

    /// The grants of a waiter that may go.
    pub(in crate::wait) fn take_grants(&mut self, id: WaiterId) -> Grants {
        let Some(ask_id) = self.waiter(id).ask else {
            return Grants::default();
        };
        self.ask(ask_id).is_busy = true;
        self.follow_ask(id);
        std::mem::take(&mut self.ask(ask_id).grants)
    }

    /// Gives back the grants of a waiter that has not used them in time.
    pub(super) fn skip_granted(&mut self, id: WaiterId) {
        let due = self.waiter(id).ask.map(|it| self.ask(it).grants.due());
        self.stop_asking(id);
        let waiter = self.waiter(id);
        (waiter.phase, waiter.late_since) = (Phase::Skipped, due);
        // It is asleep if it was deferred.
        self.wake(id);
    }

    /// Ends the ask of a waiter that leaves. A turn that it had goes to the next, since a store can
    /// take back only the last.
    pub(super) fn pass_on_turn(&mut self, id: WaiterId) {
        if let (Phase::Reserved, Some(ask_id)) = (self.waiter(id).phase, self.waiter(id).ask) {
            let (mut asks, waiters) = self.peers(id, ask_id);
            self.end_ask(asks.pop().unwrap_or(ask_id));
            self.deal(&asks, &waiters[1..]);
        }
    }

    /// The asks and waiters, from this one on, whose grants would serve each other.
    fn peers(&self, id: WaiterId, ask_id: AskId) -> (Vec<AskId>, Vec<WaiterId>) {
        let own = &self.waiters[&id];
        let asks = self.asks.windows[&self.queue_id(id, 0)]
            .asks
            .range(ask_id..);
        let pairs = asks.map(|&it| (it, self.asks.all[&it].waiter));
        let is_alike = |&(_, id): &(AskId, WaiterId)| {
            let other = &self.waiters[&id];
            let (one, another) = (own.cost.as_ref(), other.cost.as_ref());
            one.is_at_least(another)
                && another.is_at_least(one)
                && queue_ids(own.chain.as_ref()).eq(queue_ids(other.chain.as_ref()))
        };
        pairs.filter(is_alike).unzip()
    }

    /// Gives `asks` to the first of `waiters`. The rest return to their places.
    fn deal(&mut self, asks: &[AskId], waiters: &[WaiterId]) {
        for (&ask_id, &id) in asks.iter().zip(waiters) {
            self.assign(ask_id, id);
        }
        waiters[asks.len()..]
            .iter()
            .for_each(|&id| self.step_back(id));
    }

    /// Has all that ask a budget give back their grants and ask again.
    pub(in crate::wait) fn recall(&mut self, queue_id: QueueId) {
        (self.waiters_in_window(queue_id, 0).into_iter()).for_each(|id| self.step_back(id));
    }

    fn waiters_in_window(&self, queue_id: QueueId, first: AskId) -> Vec<WaiterId> {
        let asks = self.asks.windows.get(&queue_id).into_iter();
        let asks = asks.flat_map(|window| window.asks.range(first..));
        asks.map(|it| self.asks.all[it].waiter).collect()
    }

    /// Returns a waiter that has an ask to its place in the queue.
    pub(super) fn step_back(&mut self, id: WaiterId) {
        self.stop_asking(id);
        self.waiter(id).phase = Phase::Queued;
        self.step_in(id, id);
        match self.waiters[&id].gives_up_at <= self.now {
            true => self.wake(id),
            false => self.wake_for_alarm(id),
        }
    }

    /// Ends the waiter's ask, if it has one that has not gone to another.
    pub(super) fn stop_asking(&mut self, id: WaiterId) {
        let waiter = self.waiter(id);
        let (Some(ask_id), weight) = (waiter.ask.take(), waiter.weight()) else {
            return;
        };
        if self.asks.all.get(&ask_id).is_some_and(|it| it.waiter == id) {
            self.end_ask(ask_id);
        }
        self.queue_at(id, 0).asking -= weight;
        self.set_due(id, NEVER);
    }

    /// Takes an ask out of its windows, and gives back what it has.
    fn end_ask(&mut self, ask_id: AskId) {
        let Some(ask) = self.asks.all.remove(&ask_id) else {
            return;
        };
        self.outbox.give_back.append(ask.grants);
        for queue_id in Vec::from_iter(queue_ids(self.waiters[&ask.waiter].chain.as_ref())) {
            let window = self.asks.windows.entry(queue_id).or_default();
            window.asks.remove(&ask_id);
            window.in_flight -= usize::from(ask.sent_to == Some(queue_id));
            if window.asks.is_empty() {
                self.asks.windows.remove(&queue_id);
            }
            self.mark_for_review(queue_id);
        }
        self.wake_deferred(ask.deferred);
    }

    /// Wakes a task whose loop has no alarm, as it need not while its tasks only wait for replies.
    fn wake_for_alarm(&mut self, id: WaiterId) {
        let driver = self.waiter(id).driver;
        if self.needs_alarms()
            && driver != DriverId::Threads
            && self.timers.driver(driver).alarm.is_none()
        {
            self.wake(id);
        }
    }

    fn ask(&mut self, id: AskId) -> &mut Ask {
        let ask = self.asks.all.get_mut(&id);
        ask.expect("waiters and windows name only asks that have not ended")
    }
}
