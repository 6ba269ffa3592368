//! Getting work onto an event loop from any of Python's threads.

use std::cell::Cell;

use paceline::binding::LoopId;
use pyo3::exceptions::PyRuntimeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::cpython::Invoke;
use crate::interpreter::{attached, is_imported, running_loop, trio_task};

/// The task that this thread is running.
pub fn current_task(py: Python<'_>) -> PyResult<Option<Bound<'_, PyAny>>> {
    let task = running_loop(py)?.map_or(Ok(None), |running| task_of(&running))?;
    task.map_or_else(|| trio_task(py), |task| Ok(Some(task)))
}

fn task_of<'py>(running: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    static GET: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    GET.import(running.py(), "asyncio", "current_task")?
        .invoke((running,))
        .map(|it| (!it.is_none()).then_some(it))
}

thread_local! {
    /// The address of the loop on whose behalf this thread is polling the core, or 0.
    static POLLING: Cell<usize> = const { Cell::new(0) };
}

fn polling_for<T>(address: usize, poll: impl FnOnce() -> T) -> T {
    let outer = POLLING.replace(address);
    let result = poll();
    POLLING.set(outer);
    result
}

/// An event loop, which may be running on another thread.
pub struct EventLoop {
    object: Py<PyAny>,
    /// Trio shuffles the tasks that are ready.
    runs_in_order: bool,
}

impl EventLoop {
    /// The loop of the caller's task.
    pub fn running(py: Python<'_>) -> PyResult<Self> {
        static TRIO_LOOP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (object, runs_in_order) = match running_loop(py)? {
            // A Trio that is the guest of an asyncio loop runs its tasks outside that loop's.
            Some(running)
                if !is_imported(intern!(py, "trio"))?
                    || task_of(&running)?.is_some()
                    || trio_task(py)?.is_none() =>
            {
                (running, true)
            }
            _ if trio_task(py)?.is_some() => {
                let get = TRIO_LOOP.import(py, "paceline._trio", "running_loop")?;
                (get.invoke(())?, false)
            }
            _ => {
                let why = "an async wait needs a running asyncio event loop, or Trio";
                return Err(PyRuntimeError::new_err(why));
            }
        };
        Ok(Self {
            object: object.unbind(),
            runs_in_order,
        })
    }

    /// The loop's name in the core. Its address is unique, since each user of the id keeps it
    /// alive.
    pub fn id(&self) -> LoopId {
        match self.runs_in_order {
            true => LoopId::in_order(self.address() as u64),
            false => LoopId::any_order(self.address() as u64),
        }
    }

    pub fn address(&self) -> usize {
        self.object.as_ptr().addr()
    }

    /// Runs `poll`, which is called by this loop. Wake-ups from inside it need not ask where they
    /// are.
    pub fn polling<T>(&self, poll: impl FnOnce() -> T) -> T {
        polling_for(self.address(), poll)
    }

    /// Whether the caller is code that this loop is running. Being on its thread is not enough:
    /// a signal handler runs there while the loop sleeps, and must wake it like another thread.
    /// Under Trio only a poll counts.
    fn is_inside(&self, py: Python<'_>) -> PyResult<bool> {
        if POLLING.get() == self.address() {
            return Ok(true);
        }
        match running_loop(py)? {
            Some(running) if running.is(&self.object) => Ok(task_of(&running)?.is_some()),
            _ => Ok(false),
        }
    }

    /// Runs `job` on this loop, at once if the caller is inside it. False if the loop is gone.
    ///
    /// Any thread may call it, attached to the interpreter or not, and destructors too.
    pub fn run(&self, job: impl Job) -> bool {
        let mut alive = false;
        attached(|py| {
            let sent = (self.is_inside(py))
                .and_then(|inside| if inside { job(py) } else { self.send(py, job) });
            alive = sent.is_ok() || self.is_open(py);
            if alive { sent } else { Ok(()) }
        });
        alive
    }

    /// Has the loop run `job` on its next turn.
    pub fn send(&self, py: Python<'_>, job: impl Job) -> PyResult<()> {
        let (this, callback) = (self.object.bind(py), Callback(Box::new(job)));
        (this.invoke_method(intern!(py, "call_soon_threadsafe"), (callback,))).map(drop)
    }

    /// Has the loop run `job` after a delay, and returns the handle that cancels it.
    pub fn call_later(&self, py: Python<'_>, seconds: f64, job: impl Job) -> PyResult<Py<PyAny>> {
        let (this, callback) = (self.object.bind(py), Callback(Box::new(job)));
        (this.invoke_method(intern!(py, "call_later"), (seconds, callback))).map(Bound::unbind)
    }

    /// Has the loop run `job` whenever `file` is readable. It keeps the job until it is closed.
    #[cfg(unix)]
    pub fn add_reader(
        &self,
        py: Python<'_>,
        file: std::os::fd::RawFd,
        job: impl Job,
    ) -> PyResult<()> {
        let address = self.address();
        let job = move |py: Python<'_>| polling_for(address, || job(py));
        // In an empty context, or the loop would keep this task's variables until it is closed.
        let context = py.import("contextvars")?.invoke_method("Context", ())?;
        let add_reader = self.object.bind(py).getattr("add_reader")?;
        (context.invoke_method("run", (add_reader, file, Callback(Box::new(job))))).map(drop)
    }

    pub fn create_future<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        (self.object.bind(py)).invoke_method(intern!(py, "create_future"), ())
    }

    fn is_open(&self, py: Python<'_>) -> bool {
        let closed = self.object.bind(py).invoke_method("is_closed", ());
        matches!(closed.and_then(|it| it.is_truthy()), Ok(false))
    }
}

/// Resolves a future of the running loop. It is done already if its task was cancelled.
pub fn resolve(future: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = future.py();
    if !future.invoke_method(intern!(py, "done"), ())?.is_truthy()? {
        future.invoke_method(intern!(py, "set_result"), (py.None(),))?;
    }
    Ok(())
}

/// Work for a loop to run.
pub trait Job: Fn(Python<'_>) -> PyResult<()> + Send + Sync + 'static {}

impl<F: Fn(Python<'_>) -> PyResult<()> + Send + Sync + 'static> Job for F {}

/// A [`Job`] as a Python callable.
#[pyclass(frozen, module = "paceline._native")]
struct Callback(Box<dyn Job>);

#[pymethods]
impl Callback {
    fn __call__(&self, py: Python<'_>) -> PyResult<()> {
        (self.0)(py)
    }
}
