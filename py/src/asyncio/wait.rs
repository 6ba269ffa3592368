//! One task's place in a queue.

use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use paceline::binding::{Ticket, TicketPoll};
use paceline::{Lease, Refusal};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use super::event_loop::{EventLoop, Job, resolve};
use super::timer::Timer;
use super::waking::LoopHandle;
use crate::args::take_obstacle;
use crate::interpreter::flush_logs;
use crate::sync::lock;

/// A wait for a lease, driven by a coroutine in `paceline/_coroutines.py`.
///
/// The permits are taken inside `poll`, by the task itself, and reach it with no suspension in
/// between. So a cancellation never finds them on their way.
#[pyclass(module = "paceline._native")]
pub struct Wait {
    /// Never locked: the mutex only makes the ticket `Sync`.
    ticket: Option<Mutex<Ticket>>,
    waker: Arc<TaskWaker>,
    convert: Box<Convert>,
}

/// How a wait ends in the core.
pub type Outcome = Result<Lease, Refusal>;

/// Makes a wait's result, or its exception, of the core's outcome.
type Convert = dyn Fn(Python<'_>, Outcome) -> PyResult<Py<PyAny>> + Send + Sync;

impl Wait {
    /// A new `Wait` on the running loop, as a Python object.
    pub fn create(
        py: Python<'_>,
        ticket: Ticket,
        convert: impl Fn(Python<'_>, Outcome) -> PyResult<Py<PyAny>> + Send + Sync + 'static,
    ) -> PyResult<Py<PyAny>> {
        let wait = Self {
            ticket: Some(Mutex::new(ticket)),
            waker: Arc::new(TaskWaker {
                on: LoopHandle::new(py, EventLoop::running(py)?)?,
                state: Mutex::new(State::Polling),
            }),
            convert: Box::new(convert),
        };
        wait.into_py_any(py)
    }
}

#[pymethods]
impl Wait {
    /// The reason for the wait and the least time that it will take, once, when they are known.
    fn obstacle(&mut self) -> PyResult<Option<(&'static str, Option<f64>)>> {
        live(&mut self.ticket).map(take_obstacle)
    }

    /// The result, or a future to await before polling again.
    fn poll<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        flush_logs(py)?;
        drop(self.waker.replace(State::Polling));
        let (ticket, event_loop) = (live(&mut self.ticket)?, &self.waker.on.event_loop);
        let waker = Waker::from(self.waker.clone());
        // A reply for a queue must not wait for this loop, since others stand in that queue too.
        let is_one_try = ticket.is_one_try();
        let mut poll = || ticket.poll(event_loop.id(), &waker);
        match event_loop.polling(|| match is_one_try {
            true => self.waker.on.reading_reply(poll),
            false => poll(),
        }) {
            TicketPoll::Done(outcome) => Ok((self.convert)(py, outcome)?.into_bound(py)),
            TicketPoll::Pending(alarm) => {
                if let Some(alarm) = alarm {
                    Timer::start(py, self.waker.on.clone(), alarm)?;
                }
                self.waker.sleep(py)
            }
        }
    }

    /// Leave the queue, if still in it.
    fn close(&mut self) {
        // A thread that has the lock is setting `Woken` too, or was when this process was forked.
        let state = self.waker.state.try_lock().ok();
        drop(state.map(|mut state| std::mem::replace(&mut *state, State::Woken)));
        self.ticket = None;
    }
}

/// The ticket of a wait that has not been closed.
fn live(ticket: &mut Option<Mutex<Ticket>>) -> PyResult<&mut Ticket> {
    let ticket = ticket.as_mut().and_then(|it| it.get_mut().ok());
    ticket.ok_or_else(|| PyRuntimeError::new_err("this wait has ended"))
}

/// Wakes a waiting task, by resolving the future that it awaits.
struct TaskWaker {
    on: LoopHandle,
    /// No Python code runs under this lock.
    state: Mutex<State>,
}

enum State {
    Polling,
    /// The task awaits this future.
    Asleep(Py<PyAny>),
    Woken,
}

impl TaskWaker {
    /// Makes the future that the next wake-up resolves.
    fn sleep<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let future = self.on.event_loop.create_future(py)?;
        if let State::Woken = self.replace(State::Asleep(future.clone().unbind())) {
            // The wake-up came during the poll. Still let the loop turn, so that no task spins.
            self.on.send(py, resolver(future.clone().unbind()))?;
        }
        Ok(future)
    }

    fn replace(&self, state: State) -> State {
        std::mem::replace(&mut lock(&self.state), state)
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        // On a closed loop this drops the future, and the collector can then end the task.
        if let State::Asleep(future) = self.replace(State::Woken) {
            self.on.run(resolver(future));
        }
    }
}

fn resolver(future: Py<PyAny>) -> impl Job {
    move |py: Python<'_>| resolve(future.bind(py))
}
