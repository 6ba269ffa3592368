//! Limiters on a store in memory, whose replies the tests delay on a manual clock.

mod leases;
mod outages;
mod refusals;
mod round_trips;
mod waits;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Wake, Waker};
use std::time::Duration;

use crate::backend::{Command, Memory};
use crate::binding::{LoopId, Start, Ticket, TicketPoll, start};
use crate::{
    Builder, KeyedBuilder, KeyedLimiter, Lease, Limiter, ManualClock, OnStoreError, Reason,
};
use State::{Granted, Refused, Waiting};

const NS: Duration = Duration::from_nanos(1);
const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

struct Fixture {
    clock: ManualClock,
    store: Arc<Memory>,
}

impl Fixture {
    fn new() -> Self {
        let clock = ManualClock::new();
        clock.advance(1000 * MINUTE);
        let store = Memory::new(&clock);
        Self { clock, store }
    }

    fn builder(&self, limits: &str) -> Builder {
        let builder = Limiter::builder().limits(limits).clock(&self.clock);
        (builder.store(&self.store.url).name("test")).on_store_error(OnStoreError::Deny)
    }

    fn keyed(&self, limits: &str) -> KeyedBuilder {
        let builder = KeyedLimiter::builder().limits(limits).clock(&self.clock);
        (builder.store(&self.store.url).name("keys")).on_store_error(OnStoreError::Deny)
    }

    fn limiter(&self, limits: &str, spent: u64) -> Limiter {
        let limiter = self.builder(limits).build().unwrap();
        assert!(spent == 0 || limiter.allow(spent));
        limiter
    }

    /// How many calls each take since the last look has asked for.
    fn takes(&self) -> Vec<usize> {
        let calls = |command| match command {
            Command::Take(take) => Some(take.calls.len()),
            _ => None,
        };
        let commands = self.store.take_commands().into_iter();
        commands.filter_map(calls).collect()
    }
}

#[derive(Default)]
struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Granted,
    Refused(Reason),
}

struct Task {
    ticket: Option<Ticket>,
    woken: Arc<WakeFlag>,
    lease: Option<Lease>,
    state: State,
    on: LoopId,
}

impl Task {
    fn new(limiter: &Limiter, cost: u64) -> Self {
        Self::of(start(limiter, cost, None))
    }

    fn of(start: Start) -> Self {
        Self::on(LoopId::in_order(0), start)
    }

    fn on(on: LoopId, start: Start) -> Self {
        let mut task = Self {
            ticket: None,
            woken: Arc::new(WakeFlag(true.into())),
            lease: None,
            state: Waiting,
            on,
        };
        match start {
            Start::Wait(ticket) => task.ticket = Some(ticket),
            Start::Done(outcome) => task.end(outcome),
        }
        task.run();
        task
    }

    fn end(&mut self, outcome: Result<Lease, crate::Refusal>) {
        self.state = outcome
            .as_ref()
            .map_or_else(|it| Refused(it.reason()), |_| Granted);
        (self.ticket, self.lease) = (None, outcome.ok());
    }

    /// Polls the task for as long as it is woken.
    fn run(&mut self) -> State {
        while let Some(ticket) = self
            .ticket
            .as_mut()
            .filter(|_| self.woken.0.swap(false, SeqCst))
        {
            let waker = Waker::from(self.woken.clone());
            if let TicketPoll::Done(outcome) = ticket.poll(self.on, &waker) {
                self.end(outcome);
            }
        }
        self.state
    }
}

fn run(tasks: &mut [Task]) -> Vec<State> {
    tasks.iter_mut().map(Task::run).collect()
}
