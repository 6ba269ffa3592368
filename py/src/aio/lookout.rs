//! Has a loop wait for sockets that change with every call. The loop watches one epoll instance
//! for good, since its own `add_reader` and `call_later` would cost as much as a round trip.

use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::event_loop::{EventLoop, finish};
use super::fixture::{Fixtures, lock};

static LOOKOUTS: Fixtures<Lookout> = Fixtures::new();

/// The token of the timer's events. Each watch has another, which is never used again.
const TIMER: u64 = 0;
const AT_ONCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 0,
};

pub struct Lookout {
    epoll: OwnedFd,
    timer: OwnedFd,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By token. Nothing else keeps these futures, so closing the loop frees their tasks.
    watches: BTreeMap<u64, (Py<PyAny>, Instant)>,
    last_token: u64,
    /// It is left to ring for a watch that has ended, so that few calls have to set it.
    rings_at: Option<Instant>,
}

/// The loop's callback, which only the loop refers to.
#[pyclass(frozen, module = "paceline._native")]
struct Watcher(Arc<Lookout>);

impl Lookout {
    /// That of the running loop. `None` if it cannot have one.
    pub fn of(py: Python<'_>, running: &EventLoop) -> PyResult<Option<Arc<Self>>> {
        LOOKOUTS.of(py, running, || {
            let lookout = Arc::new(Self::new()?);
            running.add_reader(py, lookout.epoll.as_raw_fd(), Watcher(lookout.clone()))?;
            Ok(lookout)
        })
    }

    fn new() -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let on_each_ring = EventFlags::IN | EventFlags::ET;
        epoll::add(&epoll, &timer, EventData::new_u64(TIMER), on_each_ring)?;
        let state = Mutex::default();
        Ok(Self {
            epoll,
            timer,
            state,
        })
    }

    /// Resolves `future` when `socket` is readable, or after `patience`.
    pub fn watch(
        &self,
        socket: &TcpStream,
        patience: Duration,
        future: &Bound<'_, PyAny>,
    ) -> io::Result<()> {
        let (mut state, due) = (lock(&self.state), Instant::now() + patience);
        state.last_token += 1;
        let token = state.last_token;
        // A socket stays in the set until it is closed, and is silent there after one event.
        let (data, once) = (
            EventData::new_u64(token),
            EventFlags::IN | EventFlags::ONESHOT,
        );
        epoll::modify(&self.epoll, socket, data, once)
            .or_else(|_| epoll::add(&self.epoll, socket, data, once))?;
        self.ring_by(&mut state, due)?;
        state.watches.insert(token, (future.clone().unbind(), due));
        Ok(())
    }

    fn ring_by(&self, state: &mut State, due: Instant) -> io::Result<()> {
        if state.rings_at.is_none_or(|rings_at| due < rings_at) {
            // A time of zero would stop the timer.
            let left = due.saturating_duration_since(Instant::now()) + Duration::from_nanos(1);
            let setting = Itimerspec {
                it_interval: AT_ONCE,
                it_value: left.try_into().map_err(io::Error::other)?,
            };
            time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)?;
            state.rings_at = Some(due);
        }
        Ok(())
    }

    /// Ends the watches whose socket is readable or whose time has come, and gives their futures.
    fn ended(&self) -> io::Result<Vec<Py<PyAny>>> {
        let mut events = [MaybeUninit::uninit(); 64];
        let (events, _) = epoll::wait(&self.epoll, &mut events, Some(&AT_ONCE))?;
        let mut tokens: Vec<_> = events.iter().map(|event| event.data.u64()).collect();
        let mut state = lock(&self.state);
        if tokens.contains(&TIMER) {
            let now = Instant::now();
            let dues = state.watches.iter().map(|(&token, &(_, due))| (token, due));
            let (over, open): (Vec<_>, Vec<_>) = dues.partition(|&(_, due)| due <= now);
            tokens.extend(over.iter().map(|&(token, _)| token));
            state.rings_at = None;
            if let Some(next) = open.iter().map(|&(_, due)| due).min() {
                self.ring_by(&mut state, next)?;
            }
        }
        let watches = tokens.iter().filter_map(|it| state.watches.remove(it));
        Ok(watches.map(|(future, _)| future).collect())
    }
}

#[pymethods]
impl Watcher {
    fn __call__(&self, py: Python<'_>) -> PyResult<()> {
        // One that fails, by a signal handler's error say, must not strand the others.
        let outcomes = self.0.ended()?.into_iter().map(|it| finish(it.bind(py)));
        outcomes.fold(Ok(()), Result::and)
    }
}
