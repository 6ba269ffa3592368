//! What the scheduler's lock guards: who stands in which queue, and moving the heads on.
//!
//! A task whose chain is remote joins its queue before anything is known, so that tasks keep their
//! order. Until the queue meets an obstacle they are not really waiting: the queue limit spares
//! them, and they hold up nobody else.

mod asks;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Waker;
use std::time::Duration;

use self::asks::Asks;
use super::GRACE;
use super::queue::{Queue, QueueId};
use super::timers::{DriverId, LoopId, NextPoll, Timers};
use super::waiter::{Outbox, Phase, Rank, Waiter, WaiterId, Wakeup};
use crate::backend;
use crate::engine::remote::Level;
use crate::engine::{ChainRef, Change, Hashes, Mode, Node, explain};
use crate::meter::NEVER;
use crate::refusal::{Reason, Refusal};
use crate::sys::clock::{Clock, Now};

/// How many waiters behind a notified one are woken with it, at most.
const MAX_BATCH: usize = 256;

pub(super) struct State {
    clock: Clock,
    /// The time at which the lock was taken, or of a later reading.
    pub(super) now: u64,
    /// Orders arrivals, and the moments at which queues start to move.
    sequence: u64,
    waiters: BTreeMap<WaiterId, Box<Waiter>>,
    /// Each waiter under every budget of its chain, whether or not it has reached that queue.
    by_budget: BTreeSet<(QueueId, WaiterId)>,
    queues: BTreeMap<QueueId, Queue>,
    timers: Timers,
    asks: Asks,
    /// The queues whose head must be looked at again.
    to_review: VecDeque<QueueId>,
    /// An upper bound on the waiters' costs.
    highest_cost: u64,
    outbox: Outbox,
}

fn queue_ids(chain: ChainRef<'_>) -> impl Iterator<Item = QueueId> {
    chain.levels().map(|(node, hash)| (node.serial, hash))
}

impl State {
    pub(super) fn new(clock: Clock) -> Self {
        Self {
            clock,
            now: 0,
            sequence: 0,
            waiters: BTreeMap::new(),
            by_budget: BTreeSet::new(),
            queues: BTreeMap::new(),
            timers: Timers::default(),
            asks: Asks::default(),
            to_review: VecDeque::new(),
            highest_cost: 0,
            outbox: Outbox::default(),
        }
    }

    pub(super) fn read_clock(&mut self) {
        self.now = self.clock.now();
    }

    /// Does what is due before the lock is let go, and returns what must be done after that.
    pub(super) fn finish(&mut self) -> Outbox {
        self.catch_up();
        if backend::IS_ANY_BUILT {
            self.send_asks();
        }
        if self.needs_alarms() {
            self.timers.bring_alarms_forward(&mut self.outbox);
            if let Some(watcher) = self.timers.watcher()
                && self.timers.watch_at() < self.waiters[&watcher].sleeps_until
            {
                self.wake(watcher);
            }
        }
        std::mem::take(&mut self.outbox)
    }

    // What a waiter does.

    /// Adds a waiter to its limiter's queue, unless that is full.
    pub(super) fn join(&mut self, waiter: Waiter) -> Option<WaiterId> {
        let chain = waiter.chain.as_ref();
        let (node, hash) = chain.first();
        let is_obstructed = || self.queues_of(chain).any(|it| it.obstacle.is_some());
        if !self.has_room(node, hash, waiter.weight())
            && (!chain.is_remote() || is_obstructed())
            && !self.make_room(node, hash, waiter.weight(), waiter.priority())
        {
            return None;
        }
        // A parent may have been closed since the caller looked, and only its waiters were told.
        let obstacle = explain::obstacle(chain, &mut self.time(), waiter.cost.as_ref());
        let id = self.next_in_sequence();
        self.highest_cost = self.highest_cost.max(waiter.cost.as_ref().largest());
        self.by_budget
            .extend(queue_ids(chain).map(|queue| (queue, id)));
        self.timers.attach(waiter.driver, id, waiter.next_event());
        self.waiters.insert(id, waiter.into());
        self.count_in(id, 0);
        self.step_in(id, id);
        if let Some(refusal) = obstacle.filter(Refusal::is_final) {
            self.refuse(id, refusal);
        }
        Some(id)
    }

    /// Notes that the waiter is running, on `driver`, and says how it stands. `was_denied` says that
    /// it has just failed to take its permits in the process. One that is deferred counts as asking.
    pub(super) fn poll(&mut self, id: WaiterId, driver: DriverId, was_denied: bool) -> Phase {
        let now = self.now;
        let waiter = self.waiters.get_mut(&id).expect("it has joined");
        self.outbox.discard.extend(waiter.wakeup.take());
        if waiter.driver != driver {
            let event = waiter.next_event();
            self.timers
                .detach(waiter.driver, id, event, &mut self.outbox);
            self.timers.attach(driver, id, event);
            waiter.driver = driver;
        }
        self.timers.driver(driver).seen = now;
        match waiter.phase {
            Phase::Skipped => {
                if let Some(since) = waiter.late_since.take() {
                    waiter.was_late_by(now.saturating_sub(since));
                }
                waiter.phase = Phase::Queued;
                self.step_in(id, id);
            }
            Phase::Notified if was_denied => self.keep_in_queues(id, 1),
            Phase::Notified | Phase::Granted => self.set_due(id, now.saturating_add(GRACE)),
            Phase::Asking if was_denied => self.step_back(id),
            Phase::Queued | Phase::Asking | Phase::Reserved | Phase::Refused(_) => {}
        }
        if was_denied {
            let queues = Vec::from_iter(queue_ids(self.waiters[&id].chain.as_ref()));
            queues.into_iter().for_each(|it| self.mark_for_review(it));
        }
        self.catch_up();
        if self.defer_if_early(id) {
            return Phase::Asking;
        }
        self.check_grants(id);
        self.catch_up();
        // Its turn may have come only now.
        match self.defer_if_early(id) {
            true => Phase::Asking,
            false => self.waiters[&id].phase,
        }
    }

    /// What the backends have lately said that stops the waiter.
    pub(super) fn remote_obstacle(&self, id: WaiterId) -> Option<Refusal> {
        let (waiter, mut found) = (&self.waiters[&id], None);
        for level in Level::all(waiter.chain.as_ref()) {
            let cached = match self.queues.get(&level.id()) {
                Some(queue) => queue.cached_refusal.clone(),
                None => level.cached_refusal(),
            };
            let cached =
                cached.filter(|it| it.is_believed(self.now) && it.covers(waiter.cost.as_ref()));
            cached.inspect(|it| it.as_of(self.now).join(&mut found));
        }
        found
    }

    /// Puts a thread to sleep, and says for how long at most.
    pub(super) fn park(&mut self, id: WaiterId, wakeup: Wakeup) -> Option<Duration> {
        self.waiter(id).wakeup = Some(wakeup);
        if !self.needs_alarms() {
            return None;
        }
        let is_watcher = self.timers.watcher() == Some(id);
        let watch_at = if is_watcher {
            self.timers.watch_at()
        } else {
            NEVER
        };
        let (now, waiter) = (self.now, self.waiter(id));
        let until = waiter.next_event().min(watch_at);
        waiter.sleeps_until = until;
        (until != NEVER).then(|| Duration::from_nanos(until.saturating_sub(now)))
    }

    /// Puts a task to sleep, and gives the serial of a new alarm if its loop needs one.
    pub(super) fn suspend(&mut self, id: WaiterId, on: LoopId, waker: Waker) -> Option<u64> {
        let waiter = self.waiter(id);
        waiter.wakeup = Some(Wakeup::Task(waker));
        let needs_time = waiter.phase != Phase::Asking || waiter.deadline != NEVER;
        let on = DriverId::Loop(on);
        (needs_time && self.needs_alarms() && self.timers.driver(on).alarm.is_none()).then(|| {
            let serial = self.next_in_sequence();
            *self.timers.driver(on).alarm.insert(serial)
        })
    }

    pub(super) fn leave(&mut self, id: WaiterId) {
        if !matches!(self.waiter(id).phase, Phase::Refused(_)) {
            self.pass_on_turn(id);
            self.stop_asking(id);
            self.keep_in_queues(id, 0);
            self.count_out(id, 0);
        }
        let waiter = self.waiters.remove(&id).expect("it has joined");
        (self.timers).detach(waiter.driver, id, waiter.next_event(), &mut self.outbox);
        for queue in queue_ids(waiter.chain.as_ref()) {
            self.by_budget.remove(&(queue, id));
        }
        self.outbox.discard.extend(waiter.wakeup);
        if self.waiters.is_empty() {
            self.highest_cost = 0;
        }
    }

    // What an event loop's alarm does.

    pub(super) fn poll_alarm(&mut self, id: LoopId, serial: u64, waker: &Waker) -> NextPoll {
        let Some(driver) = self.timers.owner_of_alarm(id, serial) else {
            return NextPoll::Done;
        };
        driver.seen = self.now;
        let old_waker = driver.waker.replace(waker.clone());
        self.outbox.discard.extend(old_waker.map(Wakeup::Task));
        self.catch_up();
        self.timers.arm(id, self.now)
    }

    /// The loop has dropped its alarm. Waiters that still run will ask for another.
    pub(super) fn drop_alarm(&mut self, id: LoopId, serial: u64) {
        if let Some(driver) = self.timers.owner_of_alarm(id, serial) {
            driver.alarm = None;
            self.outbox
                .discard
                .extend(driver.waker.take().map(Wakeup::Task));
            driver
                .waiters
                .clone()
                .into_iter()
                .for_each(|it| self.wake(it));
        }
    }

    // What the engine asks and tells.

    pub(super) fn waiting(&self, node: &Node, hash: u64) -> u64 {
        let queue = self.queues.get(&(node.serial, hash));
        queue.map_or(0, |queue| queue.permits.try_into().unwrap_or(u64::MAX))
    }

    pub(super) fn in_shared_queue(&self, chain: ChainRef) -> bool {
        for id in queue_ids(chain) {
            match self.queues.get(&id) {
                Some(_) if id.1 == 0 => return true,
                Some(queue) if queue.obstacle.is_none() => {}
                _ => break,
            }
        }
        false
    }

    /// Whether the head of a queue along `chain` waits for a release.
    pub(super) fn needs_release(&self, chain: ChainRef) -> bool {
        let mut obstacles = self.queues_of(chain).filter_map(|it| it.obstacle);
        obstacles.any(|it| it.needs_release())
    }

    pub(super) fn waiter_ahead(&mut self, chain: ChainRef, mode: Mode) -> Option<Refusal> {
        // A call that may wait joins the queue whatever is due, and may be what shows its loop alive.
        if mode == Mode::NoWait {
            self.catch_up();
        }
        let mut found = None;
        for (node, hash) in chain.levels() {
            let Some(queue) = self.queues.get(&(node.serial, hash)) else {
                continue;
            };
            let Some((head, _)) = queue.first() else {
                if mode == Mode::MayWait {
                    Refusal::lasting(Reason::Rate, 1).join(&mut found);
                }
                continue;
            };
            let has_rate = node.table.rules.limits.iter().any(|it| it.period > 0);
            let head = &self.waiters[&head];
            if head.priority() < chain.plan.priority {
                continue;
            }
            if mode == Mode::NoWait && head.is_remote() && !queue.was_obstructed() {
                continue;
            }
            match queue.obstacle {
                Some(obstacle) if obstacle.timed => {
                    let wait = queue.clears_at.min(head.deadline).saturating_sub(self.now);
                    Refusal::lasting(obstacle.reason, wait.max(1))
                }
                Some(obstacle) => Refusal::outright(obstacle.reason),
                None if has_rate => Refusal::lasting(Reason::Rate, 1),
                None => Refusal::outright(Reason::Concurrency),
            }
            .join(&mut found);
        }
        found
    }

    pub(super) fn review_later(&mut self, node: &Node, keys: Hashes) {
        let queues = (self.queues).range((node.serial, *keys.start())..=(node.serial, *keys.end()));
        let queues = Vec::from_iter(queues.map(|(&id, _)| id));
        queues.into_iter().for_each(|it| self.mark_for_review(it));
    }

    /// Refuses the waiters that can no longer pass after `change`, wherever they stand. It looks at
    /// no waiter whose chain does not have the budgets that changed.
    pub(super) fn refuse_the_hopeless(&mut self, node: &Node, change: &Change) {
        if change
            .hopeless_from
            .is_none_or(|cost| cost > self.highest_cost)
        {
            return;
        }
        let [first, last] =
            [change.keys.start(), change.keys.end()].map(|&hash| (node.serial, hash));
        let concerned = self.by_budget.range((first, 0)..=(last, WaiterId::MAX));
        let now = &mut self.time();
        let hopeless = concerned.filter_map(|&(_, id)| {
            let waiter = &self.waiters[&id];
            let refusal = explain::obstacle(waiter.chain.as_ref(), now, waiter.cost.as_ref())?;
            let is_news = refusal.is_final() && !matches!(waiter.phase, Phase::Refused(_));
            is_news.then_some((id, refusal))
        });
        for (id, refusal) in hopeless.collect::<Vec<_>>() {
            self.refuse(id, refusal);
        }
    }

    pub(super) fn forget_refusal(&mut self, node: &Node, hash: u64) {
        if let Some(queue) = self.queues.get_mut(&(node.serial, hash)) {
            queue.cached_refusal = None;
            self.mark_for_review((node.serial, hash));
        }
    }

    // Moving the queues on.

    /// Acts on every event that is due, whoever its driver, and on the changes that were reported.
    fn catch_up(&mut self) {
        let now = self.now;
        while let Some((_, id)) = self.timers.first().filter(|&(time, _)| time <= now) {
            let waiter = self.waiter(id);
            if waiter.deadline <= now {
                // The waiter decides when it runs: its turn may have come at the same moment.
                self.retime(id, |waiter| waiter.deadline = NEVER);
                self.wake(id);
            } else if waiter.phase == Phase::Notified {
                self.skip(id);
            } else if waiter.phase == Phase::Reserved {
                self.follow_ask(id);
            } else if waiter.phase == Phase::Granted {
                self.skip_granted(id);
            } else {
                let top = waiter.ranks.len().checked_sub(1);
                self.set_due(id, NEVER);
                top.inspect(|&level| _ = self.queue_at(id, level));
            }
        }
        while let Some(queue) = self.to_review.pop_front() {
            self.review(queue);
        }
    }

    /// Compares the head of a queue with the limits, and moves it up, back or out.
    fn review(&mut self, queue_id: QueueId) {
        let queue = self.queue(queue_id);
        queue.needs_review = false;
        let (overtaken, head) = (queue.renew_head(), queue.head);
        if queue.permits == 0 {
            self.queues
                .remove(&queue_id)
                .into_iter()
                .for_each(Queue::close);
            return;
        }
        if let Some((overtaken, level)) = overtaken {
            self.keep_in_queues(overtaken, level + 1);
        }
        let Some((id, level)) = head else {
            return;
        };
        // A reading of its own: beside an earlier one, a take made since would seem to block.
        self.read_clock();
        let (head, queues) = (&self.waiters[&id], self.queues.len());
        let queue = self.queues.get_mut(&queue_id).expect("it has a head");
        let was_obstructed = queue.obstacle.is_some();
        let due = queue.find_obstacle(head, level, self.now, queues);
        match queue.obstacle {
            Some(refusal) if refusal.is_final() => self.refuse(id, refusal),
            Some(refusal) => {
                self.keep_in_queues(id, level + 1);
                self.set_due(id, due);
                if self.waiters[&id].is_remote() {
                    self.enforce_queue_limits(id, refusal);
                }
            }
            None => {
                if was_obstructed {
                    self.queue(queue_id).moving_since = self.next_in_sequence();
                }
                let since = self.queue(queue_id).moving_since;
                match !self.waiters[&id].is_remote() || self.window_has_room(id, level) {
                    true => self.move_up(id, level, since),
                    false => self.keep_in_queues(id, level + 1),
                }
            }
        }
    }

    /// Moves on a head that the limits at `level` would let through.
    fn move_up(&mut self, id: WaiterId, level: usize, since: u64) {
        let waiter = &self.waiters[&id];
        if waiter.ranks.len() > level + 1 || waiter.phase == Phase::Notified {
            return;
        }
        let Some((parent, hash)) = waiter.chain.as_ref().level(level + 1) else {
            return self.notify(id);
        };
        let (since, weight) = (waiter.ranks[level].since.max(since), waiter.weight());
        // The bound is on waiting, so it spares a call that can go with those ahead of it.
        let permits = self
            .waiting(parent, hash)
            .saturating_add(waiter.cost.as_ref().largest());
        if !self.has_room(parent, hash, weight)
            && explain::obstacle_at(parent, hash, &mut self.time(), permits.into()).is_some()
            && !self.make_room(&parent.clone(), hash, weight, waiter.priority())
        {
            return self.refuse_as_full(id);
        }
        self.set_due(id, NEVER);
        self.count_in(id, level + 1);
        self.step_in(id, since);
    }

    fn notify(&mut self, id: WaiterId) {
        let (now, waiter) = (self.now, self.waiter(id));
        let (driver, was_asleep, is_remote) =
            (waiter.driver, waiter.wakeup.is_some(), waiter.is_remote());
        let is_stalled = self.timers.driver(driver).is_stalled(now);
        if is_remote && !is_stalled {
            return self.begin_ask(id);
        }
        self.waiter(id).phase = Phase::Notified;
        self.wake(id);
        if is_stalled {
            return self.skip(id);
        }
        self.set_due(id, now.saturating_add(GRACE));
        if was_asleep && matches!(driver, DriverId::Loop(it) if it.in_order) {
            self.batch_behind(id)
                .into_iter()
                .for_each(|it| self.wake(it));
        }
    }

    /// The waiters that can go right after `id` on its loop. Woken together they run in one turn
    /// of the loop, in order, and each finds itself notified. Waking one too many costs only time.
    fn batch_behind(&self, id: WaiterId) -> Vec<WaiterId> {
        let first = &self.waiters[&id];
        let mut queues = self.queues_of(first.chain.as_ref()).map(|it| &it.waiters);
        let own = queues.next().filter(|it| it.len() > 1);
        let Some(own) = own.filter(|_| queues.all(|above| above.len() == 1)) else {
            return Vec::new();
        };
        let mut room = u128::from(explain::available(first.chain.as_ref(), &mut self.time()));
        let batch = own.iter().take_while(|&(&(_, id), &level)| {
            let waiter = &self.waiters[&id];
            let left = room.checked_sub(waiter.weight());
            room = left.unwrap_or(0);
            left.is_some() && level == 0 && waiter.driver == first.driver
        });
        batch
            .skip(1)
            .take(MAX_BATCH)
            .map(|(&(_, id), _)| id)
            .collect()
    }

    /// Lets others pass a notified waiter. It has been woken, so it needs no timer.
    fn skip(&mut self, id: WaiterId) {
        self.keep_in_queues(id, 0);
        self.waiter(id).phase = Phase::Skipped;
    }

    fn refuse(&mut self, id: WaiterId, refusal: Refusal) {
        self.stop_asking(id);
        self.keep_in_queues(id, 0);
        self.count_out(id, 0);
        self.waiter(id).phase = Phase::Refused(refusal);
        self.wake(id);
    }

    fn refuse_as_full(&mut self, id: WaiterId) {
        let waiter = &self.waiters[&id];
        let own = explain::obstacle(
            waiter.chain.as_ref(),
            &mut self.time(),
            waiter.cost.as_ref(),
        );
        self.refuse(id, Refusal::ending(own, Reason::QueueFull));
    }

    /// Refuses the last waiters of a full queue, if those below `priority` make room for `weight`.
    fn make_room(&mut self, node: &Node, hash: u64, weight: u128, priority: i32) -> bool {
        let Some(queue) = self.queues.get(&(node.serial, hash)) else {
            return false;
        };
        let mut excess =
            (queue.permits - queue.asking + weight).saturating_sub(node.options.queue_limit.into());
        let mut displaced = Vec::new();
        for id in queue.last_first() {
            let waiter = &self.waiters[&id];
            if excess == 0 || waiter.priority() >= priority {
                break;
            }
            excess = excess.saturating_sub(waiter.weight());
            displaced.push(id);
        }
        if excess == 0 {
            displaced.into_iter().for_each(|it| self.refuse_as_full(it));
        }
        excess == 0
    }

    /// A remote waiter has met `obstacle`, so the limits of its queues now apply: to the last first.
    fn enforce_queue_limits(&mut self, id: WaiterId, obstacle: Refusal) {
        let waiter = &self.waiters[&id];
        let (chain, queues) = (waiter.chain.clone(), waiter.ranks.len());
        for (node, hash) in chain.as_ref().levels().take(queues) {
            while !self.has_room(node, hash, 0) {
                let Some(newest) = self.queues[&(node.serial, hash)].last_first().next() else {
                    break;
                };
                self.refuse(newest, Refusal::ending(Some(obstacle), Reason::QueueFull));
            }
        }
    }

    // Keeping the queues and the timers in step with the waiters.

    /// Counts the waiter's permits in the queue at `level`, which is opened if need be.
    fn count_in(&mut self, id: WaiterId, level: usize) {
        let waiter = &self.waiters[&id];
        let (node, hash) = waiter
            .chain
            .as_ref()
            .level(level)
            .expect("it is on the chain");
        let open = || {
            let mut queue = Queue::open(node, hash, &mut Now::at(&self.clock, self.now));
            let remote = Level::at(waiter.chain.as_ref(), level);
            queue.cached_refusal = remote.and_then(|it| it.cached_refusal());
            queue
        };
        self.queues
            .entry((node.serial, hash))
            .or_insert_with(open)
            .permits += waiter.weight();
    }

    fn count_out(&mut self, id: WaiterId, level: usize) {
        let weight = self.waiter(id).weight();
        self.queue_at(id, level).permits -= weight;
    }

    /// Puts the waiter in the next queue of its chain.
    fn step_in(&mut self, id: WaiterId, since: u64) {
        let waiter = self.waiter(id);
        let (level, priority) = (waiter.ranks.len(), Reverse(waiter.priority()));
        let rank = Rank { priority, since };
        waiter.ranks.push(rank);
        self.queue_at(id, level).waiters.insert((rank, id), level);
    }

    /// Takes the waiter out of all but its first `queues`, and takes back its notification. Its own
    /// limiter's queue still counts its permits.
    fn keep_in_queues(&mut self, id: WaiterId, queues: usize) {
        // The lowest first, so that its successor moves up before the parent's queue moves on.
        for level in queues..self.waiter(id).ranks.len() {
            let rank = self.waiter(id).ranks[level];
            let queue = self.queue_at(id, level);
            queue.waiters.remove(&(rank, id));
            queue.head.take_if(|(head, _)| *head == id);
            if level > 0 {
                self.count_out(id, level);
            }
        }
        let waiter = self.waiter(id);
        waiter.ranks.truncate(queues);
        if waiter.phase == Phase::Notified {
            waiter.phase = Phase::Queued;
        }
        self.set_due(id, NEVER);
    }

    fn set_due(&mut self, id: WaiterId, due: u64) {
        self.retime(id, |waiter| waiter.due = due);
    }

    fn retime(&mut self, id: WaiterId, change: impl FnOnce(&mut Waiter)) {
        let waiter = self.waiter(id);
        let before = waiter.next_event();
        change(waiter);
        let (driver, after) = (waiter.driver, waiter.next_event());
        if after < waiter.sleeps_until {
            self.wake(id);
        }
        self.timers.driver(driver).reschedule(id, before, after);
    }

    fn wake(&mut self, id: WaiterId) {
        let wakeup = self.waiter(id).wakeup.take();
        self.outbox.wake.extend(wakeup);
    }

    fn mark_for_review(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(&id)
            && !std::mem::replace(&mut queue.needs_review, true)
        {
            self.to_review.push_back(id);
        }
    }

    /// Whether the queue limit lets `weight` more permits wait.
    fn has_room(&self, node: &Node, hash: u64, weight: u128) -> bool {
        let queue = self.queues.get(&(node.serial, hash));
        let permits = queue.map_or(0, |it| it.permits - it.asking) + weight;
        let limit = node.options.queue_limit;
        limit == u64::MAX || permits <= limit.into()
    }

    /// A manual clock reports its moves, so nobody sleeps by it.
    fn needs_alarms(&self) -> bool {
        self.clock.as_manual().is_none()
    }

    fn time(&self) -> Now<'_> {
        Now::at(&self.clock, self.now)
    }

    fn next_in_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    fn waiter(&mut self, id: WaiterId) -> &mut Waiter {
        let waiter = self.waiters.get_mut(&id);
        waiter.expect("queues and timers name only waiters that have not left")
    }

    fn queue(&mut self, id: QueueId) -> &mut Queue {
        let queue = self.queues.get_mut(&id);
        queue.expect("a queue exists while it counts a waiter")
    }

    fn queue_id(&self, id: WaiterId, level: usize) -> QueueId {
        let queue = queue_ids(self.waiters[&id].chain.as_ref()).nth(level);
        queue.expect("the level is on its chain")
    }

    /// The waiter's queue at `level`, which is marked for review.
    fn queue_at(&mut self, id: WaiterId, level: usize) -> &mut Queue {
        let queue_id = self.queue_id(id, level);
        self.mark_for_review(queue_id);
        self.queue(queue_id)
    }

    /// The open queues along `chain`.
    fn queues_of<'a>(&'a self, chain: ChainRef<'a>) -> impl Iterator<Item = &'a Queue> {
        queue_ids(chain).filter_map(|id| self.queues.get(&id))
    }
}
