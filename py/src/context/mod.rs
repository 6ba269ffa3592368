//! `with` and `async with`, for `Limiter` and `Hold`. A block holds its lease from entry to exit.

mod blocks;
mod caller;

use std::sync::OnceLock;

use paceline::binding::{self, Start, Ticket};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

use self::blocks::Blocks;
use self::caller::Caller;
pub use self::caller::opcode_roles;
use crate::args::Timeout;
use crate::asyncio::Wait;
use crate::blocking::{self, Deadlock};
use crate::cpython::{Invoke, ready, ready_none};
use crate::errors::refused;
use crate::lease::Lease;
use crate::sync::get_or_make;

/// The methods of a context manager.
pub const METHODS: [&str; 4] = ["__enter__", "__exit__", "__aenter__", "__aexit__"];

/// A [`ContextManager`] and its bound [`METHODS`], each made on first use. They refer to the
/// manager and not to the object that keeps them, so there is no cycle.
pub struct Context {
    pub manager: Py<ContextManager>,
    methods: [OnceLock<Py<PyAny>>; 4],
}

impl Context {
    pub fn new(
        py: Python<'_>,
        limiter: paceline::Limiter,
        cost: paceline::Cost,
        timeout: Timeout,
    ) -> PyResult<Self> {
        let manager = ContextManager {
            limiter,
            cost,
            timeout,
            blocks: Blocks::default(),
        };
        Ok(Self {
            manager: Py::new(py, manager)?,
            methods: Default::default(),
        })
    }

    /// The bound method whose name is `METHODS[index]`.
    #[inline]
    pub fn method<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Bound<'py, PyAny>> {
        static NAMES: PyOnceLock<[Py<PyString>; 4]> = PyOnceLock::new();
        let method = get_or_make(&self.methods[index], || {
            let names =
                NAMES.get_or_init(py, || METHODS.map(|it| PyString::intern(py, it).unbind()));
            self.manager.getattr(py, &names[index])
        })?;
        Ok(method.bind(py).clone())
    }
}

/// What each block asks of a limiter, and the leases of the blocks that are open.
#[pyclass(frozen, module = "paceline._native")]
pub struct ContextManager {
    pub limiter: paceline::Limiter,
    pub cost: paceline::Cost,
    timeout: Timeout,
    blocks: Blocks,
}

#[pymethods]
impl ContextManager {
    fn __enter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let caller = Caller::current(py)?;
        let (limiter, cost) = (&self.limiter, &self.cost);
        let lease =
            blocking::acquire(py, limiter, cost, self.timeout, Deadlock::Raise, |_| Ok(()))?;
        self.open_block(py, caller, lease)
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        py: Python<'_>,
        _kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        self.close_block(py)
    }

    /// A statement awaits the result at once. Any other caller may not, and takes nothing until
    /// then.
    fn __aenter__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let caller = Caller::current(slf.py())?;
        if let Caller::Statement(_) = caller {
            return Self::start(slf, caller);
        }
        let manager = slf.clone().unbind();
        Bound::new(slf.py(), DeferredEntry { manager, caller }).map(Bound::into_any)
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __aexit__<'py>(
        &self,
        py: Python<'py>,
        _kind: &Bound<'py, PyAny>,
        _error: &Bound<'py, PyAny>,
        _traceback: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.close_block(py)?;
        ready_none(py)
    }
}

impl ContextManager {
    /// Asks for a lease, and returns an awaitable that ends when the block is open.
    #[inline]
    fn start<'py>(slf: &Bound<'py, Self>, caller: Caller) -> PyResult<Bound<'py, PyAny>> {
        let (py, this) = (slf.py(), slf.get());
        match binding::start(&this.limiter, &this.cost, this.timeout.0) {
            Start::Done(Ok(lease)) => ready(this.open_block(py, caller, lease)?),
            Start::Done(Err(refusal)) => Err(refused(py, &this.limiter, &this.cost, refusal)),
            Start::Wait(ticket) => Self::wait(slf, caller, ticket),
        }
    }

    #[inline(never)]
    fn wait<'py>(
        slf: &Bound<'py, Self>,
        caller: Caller,
        ticket: Ticket,
    ) -> PyResult<Bound<'py, PyAny>> {
        static FINISH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (py, manager) = (slf.py(), slf.clone().unbind());
        let wait = Wait::create(py, ticket, move |py, outcome| {
            let this = manager.get();
            let lease = outcome.map_err(|it| refused(py, &this.limiter, &this.cost, it))?;
            (this.open_block(py, caller, lease)).map(Bound::unbind)
        })?;
        (FINISH.import(py, "paceline._coroutines", "finish")?).invoke((wait,))
    }

    #[inline(always)]
    fn open_block<'py>(
        &self,
        py: Python<'py>,
        caller: Caller,
        lease: paceline::Lease,
    ) -> PyResult<Bound<'py, PyAny>> {
        let lease = match self.blocks.take_spare(py) {
            Some(spare) => {
                spare.get().renew(lease);
                spare
            }
            None => Bound::new(py, Lease::granted(lease))?,
        };
        self.blocks.enter(caller, lease.clone().unbind());
        Ok(lease.into_any())
    }

    #[inline]
    fn close_block(&self, py: Python<'_>) -> PyResult<()> {
        self.blocks.exit(py)?.into_bound(py).get().release();
        Ok(())
    }
}

/// What `__aenter__` returns to a caller that is not a statement. Any task may await it.
#[pyclass(frozen, module = "paceline._native")]
struct DeferredEntry {
    manager: Py<ContextManager>,
    caller: Caller,
}

#[pymethods]
impl DeferredEntry {
    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        ContextManager::start(self.manager.bind(py), self.caller)?
            .call_method0(intern!(py, "__await__"))
    }
}
