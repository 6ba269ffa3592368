//! The threads on which tasks' round trips to Redis block. They exist only while there is work.
//!
//! They are Python's own threads, since a job may wake a task or log, which runs Python code. But
//! they take the GIL only for that: passing it to and from a loop costs as much as a round trip.

use std::collections::VecDeque;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use paceline::binding::PerProcess;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::raw::Invoke;
use crate::remote;

const MAX_THREADS: usize = 32;
const MAX_IDLE: Duration = Duration::from_secs(2);

/// A parent's jobs are neither run nor dropped in its child, where they would wake its tasks.
static CREW: LazyLock<PerProcess<Crew>> = LazyLock::new(PerProcess::default);

#[derive(Default)]
struct Crew {
    /// No job is run or dropped under this lock.
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    unfinished: usize,
}

/// Has `job` run, without the GIL. If a thread is needed and cannot be started, it is dropped.
pub fn submit(py: Python<'_>, job: impl FnOnce() + Send + 'static) -> PyResult<()> {
    let crew = CREW.get(Crew::default);
    let mut state = crew.lock();
    state.unfinished += 1;
    if state.threads < state.unfinished.min(MAX_THREADS) {
        state.threads += 1;
        drop(state);
        let started = start_thread(py);
        state = crew.lock();
        if started.is_err() {
            state.threads -= 1;
            state.unfinished -= 1;
            drop(state);
            return started;
        }
    }
    state.jobs.push_back(Box::new(job));
    drop(state);
    crew.has_work.notify_one();
    Ok(())
}

/// Has `function` called on a thread where it may block.
#[pyfunction]
pub fn call_aside(py: Python<'_>, function: Py<PyAny>) -> PyResult<()> {
    submit(py, move || {
        remote::attached(|py| function.into_bound(py).invoke(()).map(drop));
    })
}

fn start_thread(py: Python<'_>) -> PyResult<()> {
    let options = PyDict::new(py);
    options.set_item("target", wrap_pyfunction!(work, py)?)?;
    options.set_item("name", "paceline-redis")?;
    options.set_item("daemon", true)?;
    let class = py.import("threading")?.getattr("Thread")?;
    let thread = class.invoke_with((), Some(&options))?;
    thread.invoke_method("start", ()).map(drop)
}

#[pyfunction]
fn work(py: Python<'_>) {
    remote::detached(py, || CREW.get(Crew::default).work());
}

impl Crew {
    fn work(&self) {
        let mut state = self.lock();
        loop {
            let is_idle = |state: &mut State| state.jobs.is_empty();
            let waited = self.has_work.wait_timeout_while(state, MAX_IDLE, is_idle);
            (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            if let Some(job) = state.jobs.pop_front() {
                drop(state);
                job();
                state = self.lock();
                state.unfinished -= 1;
            } else if state.threads > state.unfinished {
                state.threads -= 1;
                return;
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
