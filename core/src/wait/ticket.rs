//! One wait from start to end: the same state machine for threads and for every kind of event loop,
//! with or without a backend.

use std::task::Waker;
use std::time::Duration;

use super::one_try::OneTry;
use super::state::State;
use super::timers::{DriverId, LoopId};
use super::waiter::{Phase, Waiter, WaiterId, Wakeup};
use super::{Alarm, Scheduler};
use crate::engine::counts::Count;
use crate::engine::remote::{Grants, Step, Try};
use crate::engine::{self, Chain, ChainRef, Lease, Mode, explain};
use crate::limit::{Cost, CostRef};
use crate::meter::NEVER;
use crate::refusal::{Reason, Refusal};
use crate::sys::clock::nanos;
use crate::sys::fork;
use crate::sys::sync::{current_thread, park};

/// How a call that may wait begins.
pub enum Start {
    /// The call needed no wait, or no wait could help.
    Done(Result<Lease, Refusal>),
    /// The call must wait.
    Wait(Ticket),
}

/// The state of a wait after a poll.
#[expect(clippy::large_enum_variant, reason = "a grant must not allocate")]
pub enum TicketPoll {
    /// The wait is over.
    Done(Result<Lease, Refusal>),
    /// The waker will be woken. If there is an alarm, the loop must run it.
    Pending(Option<Alarm>),
}

#[expect(clippy::large_enum_variant, reason = "a grant must not allocate")]
enum Progress<S> {
    Done(Result<Lease, Refusal>),
    /// What `sleep` returned, or none if it is a reply that will wake the waiter.
    Sleep(Option<S>),
}

/// What the queue has a waiter do.
enum Verdict<S> {
    /// Take its permits in the process, having these from any backends.
    Go(Grants),
    /// Try once more, and then end for this reason.
    LastTry(Reason),
    Fail(Refusal),
    Sleep(S),
}

/// A wait. It joins the queue when it is first polled or blocked on, and leaves it when dropped.
pub struct Ticket {
    chain: Chain,
    cost: Cost,
    deadline: u64,
    /// The waiter's id in the scheduler, and the generation of the process in which that is valid.
    place: Option<(WaiterId, u8)>,
    /// Why the call has to wait, from when that is known until `take_obstacle` reports it.
    obstacle: Option<Refusal>,
    /// When the call was first found to have to wait, and in which generation of the process.
    waiting_since: Option<(u64, u8)>,
    /// The refusal of the last try in the process, until the queue is told.
    denial: Option<Box<Refusal>>,
    /// When it asked a backend, if it did so before joining the queue.
    first_asked: Option<u64>,
    /// The try that ends the wait, while that waits for a backend, and the reason if it fails.
    last_try: Option<(Box<OneTry>, Option<Reason>)>,
}

impl Ticket {
    fn new(chain: ChainRef, cost: CostRef, timeout: Option<Duration>) -> Self {
        let deadline = |timeout| chain.now().get().saturating_add(nanos(timeout));
        Self {
            chain: chain.to_owned(),
            cost: cost.to_owned(),
            deadline: timeout.map_or(NEVER, deadline),
            place: None,
            obstacle: None,
            waiting_since: None,
            denial: None,
            last_try: None,
            first_asked: None,
        }
    }

    /// Takes `cost` at once if that passes nobody, and otherwise prepares to wait for it. It makes a
    /// round trip only if the caller `may_block`.
    #[inline]
    pub(crate) fn start(
        chain: ChainRef,
        cost: CostRef,
        timeout: Option<Duration>,
        may_block: bool,
    ) -> Start {
        if !chain.is_remote()
            && let Ok(grant) = engine::acquire(chain, cost, Mode::MayWait)
        {
            chain.count(true);
            return Start::Done(Ok(grant));
        }
        Self::new(chain, cost, timeout).issue(timeout, may_block)
    }

    /// `try_acquire` for a caller that must not block. It joins no queue.
    pub(crate) fn try_once(chain: ChainRef, cost: CostRef) -> Start {
        if !chain.is_remote() {
            return Start::Done(engine::try_acquire(chain, cost));
        }
        Self::for_attempt(Try::new(true), chain, cost)
    }

    /// Makes the round trips of `attempt` without blocking.
    pub(crate) fn for_attempt(mut attempt: Try, chain: ChainRef, cost: CostRef) -> Start {
        match attempt.step(chain, cost, None) {
            Step::Done(outcome) => {
                chain.count(outcome.is_ok());
                Start::Done(outcome)
            }
            Step::Ask(request) => {
                let mut ticket = Self::new(chain, cost, None);
                ticket.last_try = Some((OneTry::new(attempt, request), None));
                Start::Wait(ticket)
            }
        }
    }

    /// Fails a wait that cannot succeed even with nobody ahead.
    #[inline(never)]
    fn issue(mut self, timeout: Option<Duration>, may_block: bool) -> Start {
        let (chain, cost) = (self.chain.as_ref(), self.cost.as_ref());
        let is_remote = chain.is_remote();
        let own = if is_remote && may_block && explain::waiter_ahead(chain, Mode::MayWait).is_none()
        {
            self.first_asked = Some(chain.now().get());
            match Try::before_waiting().run(chain, cost) {
                Ok(grant) => return Start::Done(self.finish(Ok(grant))),
                Err(refusal) => Some(refusal),
            }
        } else {
            explain::obstacle(chain, &mut chain.now(), cost)
        };
        let may_wait = chain.first().0.options.queue_limit >= self.cost.as_ref().largest().max(1);
        let refusal = match own {
            Some(own) if own.is_final() => own,
            Some(own) if timeout.is_some_and(|it| own.wait.max(1) > nanos(it)) => {
                own.because(Reason::Timeout)
            }
            Some(own) if !may_wait => own.because(Reason::QueueFull),
            // A backend has yet to be asked.
            None if is_remote => return Start::Wait(self),
            _ => {
                self.must_wait(own);
                return Start::Wait(self);
            }
        };
        Start::Done(self.finish(Err(refusal)))
    }

    fn must_wait(&mut self, own: Option<Refusal>) {
        if self.waiting_since.is_none() {
            self.obstacle = own.or(Some(Refusal::outright(Reason::Rate)));
            self.waiting_since = Some((self.count_wait(None), fork::generation()));
        }
    }

    /// Counts the start of the wait, or the end of one that began at `since`, and returns the time.
    fn count_wait(&self, since: Option<u64>) -> u64 {
        // No decision reads these counts, and loom would explore their every order.
        if cfg!(paceline_loom) {
            return 0;
        }
        let chain = self.chain.as_ref();
        let now = chain.now().get();
        for counts in chain.levels().map(|(node, _)| &node.options.counts) {
            match since {
                None => counts.waiting().add(1),
                Some(since) => {
                    counts.waiting().sub(1);
                    counts.add(Count::TimeWaited, now.saturating_sub(since) / 1000);
                }
            }
        }
        now
    }

    fn end_wait(&mut self) {
        self.leave();
        if let Some((since, _)) = self
            .waiting_since
            .take()
            .filter(|it| it.1 == fork::generation())
        {
            self.count_wait(Some(since));
        }
    }

    /// Tells, once, what makes the call wait: a limit, a pause, or else earlier waiters. A task
    /// whose limiter is remote learns that only from a poll.
    pub fn take_obstacle(&mut self) -> Option<Refusal> {
        self.obstacle.take()
    }

    /// Whether only a release can let the call, or a waiter ahead of it, pass.
    #[must_use]
    pub fn needs_release(&self) -> bool {
        let chain = self.chain.as_ref();
        let own = explain::obstacle(chain, &mut chain.now(), self.cost.as_ref());
        own.is_some_and(|it| it.needs_release())
            || Scheduler::of(chain).with_lock(|state| state.needs_release(chain))
    }

    /// Whether the call is in no queue and waits only for a backend, whose replies concern nobody
    /// else.
    #[must_use]
    pub fn is_one_try(&self) -> bool {
        self.last_try.is_some()
    }

    /// Whether the wait has a timeout.
    #[must_use]
    pub fn has_deadline(&self) -> bool {
        self.deadline != NEVER
    }

    /// Whether its time passes only when the program moves a clock.
    #[must_use]
    pub fn has_manual_clock(&self) -> bool {
        self.chain.as_ref().plan.clock.as_manual().is_some()
    }

    /// Takes the permits if the call's turn has come. `waker` is woken when that may have changed.
    pub fn poll(&mut self, on: LoopId, waker: &Waker) -> TicketPoll {
        let sleep = |state: &mut State, id| state.suspend(id, on, waker.clone());
        match self.advance(DriverId::Loop(on), Some(waker), sleep) {
            Progress::Done(outcome) => TicketPoll::Done(outcome),
            Progress::Sleep(serial) => TicketPoll::Pending(serial.flatten().map(|serial| Alarm {
                scheduler: self.chain.as_ref().plan.waiters.clone(),
                owner: on,
                serial,
                generation: fork::generation(),
            })),
        }
    }

    /// Goes on if its turn has come. Otherwise it sleeps until that may have changed, or for at
    /// most `slice`, and returns `None` to be called again.
    pub fn block(&mut self, slice: Option<Duration>) -> Option<Result<Lease, Refusal>> {
        let sleep = |state: &mut State, id| state.park(id, Wakeup::Thread(current_thread()));
        let needed = match self.advance(DriverId::Threads, None, sleep) {
            Progress::Done(outcome) => return Some(outcome),
            Progress::Sleep(needed) => needed.flatten(),
        };
        park(needed.into_iter().chain(slice).min());
        None
    }

    /// Tries for the permits whenever the queue says so, until it has them or must sleep. `sleep`
    /// runs under the lock that decides that it must. A thread has no `waker`.
    fn advance<S>(
        &mut self,
        driver: DriverId,
        waker: Option<&Waker>,
        sleep: impl Fn(&mut State, WaiterId) -> S,
    ) -> Progress<S> {
        let (outcome, reason) = loop {
            if crate::backend::IS_ANY_BUILT
                && let Some((attempt, reason)) = &mut self.last_try
            {
                let (chain, cost) = (self.chain.as_ref(), self.cost.as_ref());
                let outcome = match waker.filter(|_| attempt.is_ours()) {
                    Some(waker) => attempt.poll(chain, cost, waker),
                    None => Some(Try::new(reason.is_none()).run(chain, cost)),
                };
                match outcome {
                    Some(outcome) => break (outcome, *reason),
                    None => return Progress::Sleep(None),
                }
            }
            let verdict = self.ask_queue(driver, &sleep);
            if self.chain.as_ref().is_remote() && matches!(verdict, Verdict::LastTry(_)) {
                self.leave();
            }
            let (chain, cost) = (self.chain.as_ref(), self.cost.as_ref());
            let outcome = match verdict {
                Verdict::Sleep(sleep) => return Progress::Sleep(Some(sleep)),
                Verdict::Fail(refusal) => break (Err(refusal), None),
                Verdict::LastTry(reason) if chain.is_remote() => {
                    let mut attempt = Try::new(false);
                    match attempt.step(chain, cost, None) {
                        Step::Ask(request) => {
                            self.last_try = Some((OneTry::new(attempt, request), Some(reason)))
                        }
                        Step::Done(outcome) => break (outcome, Some(reason)),
                    }
                    continue;
                }
                Verdict::LastTry(reason) => {
                    break (engine::acquire(chain, cost, Mode::NoWait), Some(reason));
                }
                Verdict::Go(grants) if chain.is_remote() => grants.into_lease(chain, cost),
                Verdict::Go(_) => engine::acquire(chain, cost, Mode::Notified),
            };
            match outcome {
                Err(refusal) if !refusal.is_final() => self.denial = Some(refusal.into()),
                outcome => break (outcome, None),
            }
        };
        let end = |refusal| reason.map_or(refusal, |it| Refusal::ending(Some(refusal), it));
        Progress::Done(self.finish(outcome.map_err(end)))
    }

    /// Joins the queue if need be, and asks it what to do.
    fn ask_queue<S>(
        &mut self,
        driver: DriverId,
        sleep: impl Fn(&mut State, WaiterId) -> S,
    ) -> Verdict<S> {
        let (chain, denial) = (self.chain.as_ref(), self.denial.take().map(|it| *it));
        // Set if the call must wait for more than a reply, with what stops it if that is known.
        let mut waits = None;
        let verdict = Scheduler::of(chain).with_lock(|state| {
            let place = self.place.filter(|it| it.1 == fork::generation());
            let join = || {
                let mut waiter =
                    Waiter::new(chain.to_owned(), self.cost.clone(), self.deadline, driver);
                waiter.first_asked = self.first_asked;
                state.join(waiter)
            };
            // The queue may have had no room for a call that no longer needs it.
            let Some(id) = place.map(|it| it.0).or_else(join) else {
                return Verdict::LastTry(Reason::QueueFull);
            };
            self.place = Some((id, fork::generation()));
            let mut phase = state.poll(id, driver, denial.is_some());
            while phase == Phase::Skipped {
                // That was its own slowness under the lock. It is running, so it steps back in.
                state.read_clock();
                phase = state.poll(id, driver, false);
            }
            let remote =
                (chain.is_remote() && phase == Phase::Queued).then(|| state.remote_obstacle(id));
            match (phase, remote.flatten()) {
                (Phase::Notified | Phase::Granted, _) => Verdict::Go(state.take_grants(id)),
                (Phase::Refused(refusal), _) => Verdict::Fail(refusal),
                // The reply decides, even after the deadline.
                (Phase::Asking, _) => Verdict::Sleep(sleep(state, id)),
                (_, Some(refusal)) if state.now.saturating_add(refusal.wait) > self.deadline => {
                    Verdict::Fail(Refusal::ending(Some(refusal), Reason::Timeout))
                }
                _ if self.deadline <= state.now => Verdict::LastTry(Reason::Timeout),
                (_, remote) => {
                    waits = Some(denial.or(remote));
                    Verdict::Sleep(sleep(state, id))
                }
            }
        });
        waits.into_iter().for_each(|why| self.must_wait(why));
        verdict
    }

    pub(super) fn finish(&mut self, outcome: Result<Lease, Refusal>) -> Result<Lease, Refusal> {
        self.end_wait();
        self.chain.as_ref().count(outcome.is_ok());
        outcome
    }

    fn leave(&mut self) {
        if let Some((id, _)) = self.place.take().filter(|it| it.1 == fork::generation()) {
            Scheduler::of(self.chain.as_ref()).with_lock(|state| state.leave(id));
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.end_wait();
    }
}
