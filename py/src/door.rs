//! Entering and leaving `with` and `async with` blocks, which `Limiter` and `Hold` share.

use paceline::binding::{self, Start};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::aio::{Purpose, Wait};
use crate::args::Timeout;
use crate::blocking;
use crate::blocks::{Blocks, Form};
use crate::errors::refused;
use crate::lease::Lease;
use crate::raw::{FrameId, Invoke, Leaver, ready, ready_none};

/// What a block asks of a limiter, and where its lease is kept until it exits.
///
/// It is also what `__aenter__` returns, so that allocates nothing, and takes nothing until it is
/// awaited.
#[pyclass(frozen, module = "paceline._native")]
pub struct Door {
    limiter: paceline::Limiter,
    pub cost: u64,
    pub timeout: Timeout,
    blocks: Blocks,
}

impl Door {
    pub fn new(
        py: Python<'_>,
        limiter: &paceline::Limiter,
        cost: u64,
        timeout: Timeout,
    ) -> PyResult<Py<Self>> {
        let door = Self {
            limiter: limiter.clone(),
            cost,
            timeout,
            blocks: Blocks::default(),
        };
        Py::new(py, door)
    }

    pub fn enter<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Lease>> {
        let lease = blocking::acquire(py, &self.limiter, self.cost, self.timeout)?;
        self.blocks.enter(py, Box::new(lease), Form::With, None)
    }

    pub fn exit(&self, py: Python<'_>) -> PyResult<()> {
        self.blocks.exit(py, Form::With)
    }

    #[inline]
    pub fn exit_async<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.blocks.exit(py, Form::AsyncWith)?;
        ready_none(py)
    }

    #[inline(never)]
    fn wait<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        static ENTER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (py, door) = (slf.py(), slf.get());
        match binding::start(&door.limiter, door.cost, door.timeout.0) {
            Start::Done(Ok(lease)) => door.go_in(py, Box::new(lease)),
            Start::Done(Err(refusal)) => Err(refused(py, &door.limiter, door.cost, refusal)),
            Start::Wait(ticket) => {
                // The wait ends in another frame than the statement's, so note that one now.
                let block = PendingBlock {
                    door: slf.clone().unbind(),
                    frame: FrameId::current(py),
                };
                let wait = Wait::new(py, ticket, &door.limiter, door.cost, Purpose::Enter(block))?;
                ENTER
                    .import(py, "paceline._coroutines", "enter")?
                    .invoke((wait,))
            }
        }
    }

    #[inline(always)]
    fn go_in<'py>(
        &self,
        py: Python<'py>,
        lease: Box<paceline::Lease>,
    ) -> PyResult<Bound<'py, PyAny>> {
        ready(
            self.blocks
                .enter(py, lease, Form::AsyncWith, None)?
                .into_any(),
        )
    }
}

impl Leaver for Door {
    #[inline]
    fn leave(&self) -> bool {
        self.blocks.exit_quickly()
    }
}

#[pymethods]
impl Door {
    fn __aenter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __aexit__<'py>(
        &self,
        py: Python<'py>,
        _kind: &Bound<'py, PyAny>,
        _error: &Bound<'py, PyAny>,
        _traceback: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.exit_async(py)
    }

    fn __await__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let door = slf.get();
        match binding::boxed_at_once(&door.limiter, door.cost) {
            Some(lease) => door.go_in(slf.py(), lease),
            None => Self::wait(slf),
        }
    }
}

/// An `async with` statement that waits for its lease.
pub struct PendingBlock {
    door: Py<Door>,
    frame: FrameId,
}

impl PendingBlock {
    pub fn enter<'py>(
        &self,
        py: Python<'py>,
        lease: paceline::Lease,
    ) -> PyResult<Bound<'py, Lease>> {
        let blocks = &self.door.get().blocks;
        blocks.enter(py, Box::new(lease), Form::AsyncWith, Some(self.frame))
    }
}
