use std::sync::Mutex;

use paceline::{Reason, Refusal, binding};
use pyo3::exceptions::PyResourceWarning;
use pyo3::prelude::*;

use crate::args::seconds;
use crate::cost::Cost;
use crate::cpython::{ready, ready_none};
use crate::errors::{from_core, rate_limited};
use crate::feedback::{Headers, Observed, Status};
use crate::holder::Holder;
use crate::interpreter::{attached, has_running_loop};
use crate::sync::lock;

/// The answer to a call: permits that were granted or, if it is falsy, a refusal.
// Waking a waiter, logging and a round trip all let Python code run, and that code (a signal
// handler, a finalizer) may use this lease. So none of them happens under the mutex.
#[pyclass(frozen, module = "paceline")]
pub struct Lease(Result<Mutex<Granted>, Refusal>);

struct Granted {
    /// Boxed, because it is large and pyo3 copies an object several times as it makes it.
    lease: Box<paceline::Lease>,
    is_released: bool,
    holder: Option<Holder>,
    /// Tells the open block that holds this lease of a release before its exit.
    on_release: Option<Box<dyn FnOnce() + Send>>,
}

impl Drop for Granted {
    fn drop(&mut self) {
        if self.lease.is_awaited() {
            attached(warn_unreleased);
        }
    }
}

/// Off an event loop this waits for any store, since the process may end with no word to it, as the
/// children of `multiprocessing` do.
fn run(follow_up: Box<binding::FollowUp>) {
    let has_no_loop = |py: Python<'_>| matches!(has_running_loop(py), Ok(false));
    match follow_up.is_remote() && Python::try_attach(has_no_loop) == Some(true) {
        true => follow_up.run_blocking(),
        false => follow_up.run(),
    }
}

#[cold]
fn warn_unreleased(py: Python<'_>) -> PyResult<()> {
    let message = c"a paceline.Lease was collected before it was released: \
        use it in a `with` block, or call release()";
    if let Err(error) = PyErr::warn(py, &py.get_type::<PyResourceWarning>(), message, 1) {
        error.write_unraisable(py, None);
    }
    Ok(())
}

impl Lease {
    #[inline]
    pub fn granted(lease: paceline::Lease) -> Self {
        Self(Ok(Mutex::new(Granted {
            holder: Holder::of(&lease),
            lease: Box::new(lease),
            is_released: false,
            on_release: None,
        })))
    }

    /// Makes a released lease, to which nothing else refers, stand for a new grant.
    #[inline(always)]
    pub fn renew(&self, lease: paceline::Lease) {
        let mut granted = lock(self.0.as_ref().expect("a released lease was granted"));
        *granted.lease = lease;
        (granted.holder, granted.is_released) = (Holder::of(&granted.lease), false);
    }

    /// The result of `try_acquire`: a refusal is a falsy lease, unless the cost can never fit or a
    /// store rejected the call.
    #[inline]
    pub fn tried(
        outcome: Result<paceline::Lease, Refusal>,
        too_large: impl FnOnce(Refusal) -> PyErr,
    ) -> PyResult<Self> {
        match outcome {
            Ok(lease) => Ok(Self::granted(lease)),
            Err(refusal) if refusal.reason() == Reason::TooLarge => Err(too_large(refusal)),
            Err(refusal) => match refusal.store_error() {
                Some(error) => Err(from_core(error)),
                None => Ok(Self(Err(refusal))),
            },
        }
    }

    /// What a response needs to know of it.
    pub fn permit(&self, py: Python<'_>) -> PyResult<binding::Permit> {
        let granted = self.0.as_ref().map_err(|it| rate_limited(py, *it))?;
        Ok((&*lock(granted).lease).into())
    }

    /// Has the first `release` call `listener`. A lease has at most one.
    pub fn on_release(&self, listener: impl FnOnce() + Send + 'static) {
        if let Ok(granted) = &self.0 {
            lock(granted).on_release = Some(Box::new(listener));
        }
    }
}

#[pymethods]
impl Lease {
    /// End the lease. Doing so again, or on a refusal, does nothing.
    pub fn release(&self) {
        let Ok(granted) = &self.0 else { return };
        let (listener, follow_up) = {
            let mut granted = lock(granted);
            granted.is_released = true;
            granted.holder = None;
            (
                granted.on_release.take(),
                binding::begin_release(&mut granted.lease),
            )
        };
        if let Some(listener) = listener {
            listener();
        }
        if let Some(follow_up) = follow_up {
            run(follow_up);
        }
    }

    /// Replace the estimated cost by the actual one, before or after release.
    ///
    /// Returns False, and changes nothing, if the lease was refused or is already settled.
    fn settle(&self, actual: Cost) -> PyResult<bool> {
        let Ok(granted) = &self.0 else {
            return Ok(false);
        };
        let actual = actual.on_any(|| Ok([binding::limiter_of(&lock(granted).lease)]))?;
        let (is_settled, follow_up) = binding::begin_settle(&mut lock(granted).lease, actual);
        if let Some(follow_up) = follow_up {
            run(follow_up);
        }
        Ok(is_settled)
    }

    /// `Limiter.observe` for the response to this lease's own request. Call it before the release.
    #[pyo3(signature = (status, headers = Headers::default()))]
    #[pyo3(text_signature = "($self, status, headers=None)")]
    fn observe(&self, py: Python<'_>, status: Status, headers: Headers) -> PyResult<Observed> {
        let granted = self.0.as_ref().map_err(|it| rate_limited(py, *it))?;
        let observe = binding::observer(&lock(granted).lease);
        Ok(Observed(observe(status.0, &headers.0)))
    }

    /// `Limiter.observe_timeout` for this lease's own request. Call it before the release.
    fn observe_timeout(&self, py: Python<'_>) -> PyResult<Observed> {
        let granted = self.0.as_ref().map_err(|it| rate_limited(py, *it))?;
        let observe = binding::timeout_observer(&lock(granted).lease);
        Ok(Observed(observe()))
    }

    /// Why the call was refused; None if it was granted.
    #[getter]
    fn reason(&self) -> Option<&'static str> {
        Some(self.0.as_ref().err()?.reason().as_str())
    }

    /// Seconds until the refused call can pass; None if it was granted or time alone cannot help.
    #[getter]
    fn retry_after(&self) -> Option<f64> {
        self.0.as_ref().err()?.retry_after().map(seconds)
    }

    /// The size of the tightest limit.
    #[getter]
    fn limit(&self) -> u64 {
        match &self.0 {
            Ok(granted) => lock(granted).lease.limit(),
            Err(refusal) => refusal.limit(),
        }
    }

    /// What this decision left of the tightest limit.
    #[getter]
    fn remaining(&self) -> u64 {
        match &self.0 {
            Ok(granted) => lock(granted).lease.remaining(),
            Err(refusal) => refusal.remaining(),
        }
    }

    /// Seconds from this decision until the tightest limit is full; None for concurrency.
    #[getter]
    fn reset_after(&self) -> Option<f64> {
        let span = match &self.0 {
            Ok(granted) => lock(granted).lease.reset_after(),
            Err(refusal) => refusal.reset_after(),
        };
        span.map(seconds)
    }

    fn __bool__(&self) -> bool {
        self.0.is_ok()
    }

    fn __enter__(slf: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        match slf.get().0 {
            Ok(_) => Ok(slf),
            Err(refusal) => Err(rate_limited(slf.py(), refusal)),
        }
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) {
        self.release();
    }

    fn __aenter__(slf: Bound<'_, Self>) -> PyResult<Bound<'_, PyAny>> {
        ready(Self::__enter__(slf)?.into_any())
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __aexit__<'py>(
        &self,
        py: Python<'py>,
        _kind: &Bound<'py, PyAny>,
        _error: &Bound<'py, PyAny>,
        _traceback: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.release();
        ready_none(py)
    }

    fn __repr__(&self) -> String {
        match &self.0 {
            Ok(granted) => {
                let Granted {
                    lease, is_released, ..
                } = &*lock(granted);
                let state = if *is_released { "released" } else { "granted" };
                format!(
                    "<Lease {state}: {} of {} remaining>",
                    lease.remaining(),
                    lease.limit()
                )
            }
            Err(refusal) => format!("<Lease refused: {refusal}>"),
        }
    }
}
