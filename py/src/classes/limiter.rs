use std::sync::OnceLock;

use paceline::binding::{self, Start};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::clock::ManualClock;
use super::hold::Hold;
use super::limit;
use super::options::build;
use super::stats::Stats;
use crate::args::{Count, Priority, Seconds, Timeout, seconds, take_obstacle, wrong_type};
use crate::asyncio::{Outcome, Wait};
use crate::blocking::{self, Deadlock};
use crate::context::Context;
use crate::cost::{AnyCost, Cost};
use crate::cpython::Invoke;
use crate::errors::{always_fits, check_fits, from_core, refused, unless_rejected};
use crate::feedback::{Headers, Observed, Status};
use crate::lease::Lease;
use crate::sync::get_or_make;

/// A budget that threads, tasks and event loops share: `Limiter("10/s", "5 concurrent")`.
///
/// Use it in `with` or `async with`, as a decorator, or through its methods.
// The coroutine methods are in `paceline/_coroutines.py`, and those for `with` in
// `context_methods`.
#[pyclass(frozen, weakref, module = "paceline")]
pub struct Limiter {
    pub core: paceline::Limiter,
    /// Serves `with` and `async with`. It is made on first use, since most views of a key need
    /// none.
    context: OnceLock<Context>,
}

impl From<paceline::Limiter> for Limiter {
    fn from(core: paceline::Limiter) -> Self {
        Self {
            core,
            context: OnceLock::new(),
        }
    }
}

impl Limiter {
    #[inline]
    pub fn context(&self, py: Python<'_>) -> PyResult<&Context> {
        get_or_make(&self.context, || {
            Context::new(py, self.core.clone(), 1.into(), Timeout(None))
        })
    }

    /// Returns `passed`, but raises `ValueError` for a call that could never pass.
    #[inline]
    fn check_result(&self, passed: bool, cost: &paceline::Cost) -> PyResult<bool> {
        if !passed && !always_fits(cost) {
            check_fits(&self.core, cost)?;
        }
        if passed {
            Ok(true)
        } else {
            unless_rejected(false)
        }
    }
}

#[pymethods]
impl Limiter {
    #[new]
    #[allow(clippy::too_many_arguments, reason = "they are keywords")]
    #[pyo3(signature = (*limits, queue_limit = None, parent = None, store = None, name = None, on_store_error = None, clock = None, stats = false, max_pause = None, lease_timeout = None))]
    fn new(
        limits: &Bound<'_, PyTuple>,
        queue_limit: Option<Count>,
        parent: Option<&Bound<'_, PyAny>>,
        store: Option<&str>,
        name: Option<&str>,
        on_store_error: Option<&str>,
        clock: Option<&Bound<'_, ManualClock>>,
        stats: bool,
        max_pause: Option<Timeout>,
        lease_timeout: Option<Seconds>,
    ) -> PyResult<Self> {
        let mut builder = paceline::Limiter::builder();
        if let Some(parent) = parent {
            let rule = "the parent of a Limiter must be a Limiter, such as keyed[key]";
            let parent = parent
                .cast::<Self>()
                .map_err(|_| wrong_type(rule, parent))?;
            builder = builder.parent(&parent.get().core);
        }
        build!(
            builder,
            limits,
            queue_limit,
            store,
            name,
            on_store_error,
            clock,
            stats,
            max_pause,
            lease_timeout
        )
        .map(Self::from)
    }

    /// Take `cost` permits if they are there now, as a lease that is released at once.
    #[pyo3(signature = (cost = Cost::one()), text_signature = "($self, cost=1)")]
    fn allow(&self, cost: Cost) -> PyResult<bool> {
        let cost = cost.on(&self.core)?;
        self.check_result(self.core.allow(cost), cost)
    }

    /// Whether `allow` would pass now. Spends nothing.
    #[pyo3(signature = (cost = Cost::one()), text_signature = "($self, cost=1)")]
    fn peek(&self, cost: Cost) -> PyResult<bool> {
        let cost = cost.on(&self.core)?;
        self.check_result(self.core.peek(cost), cost)
    }

    /// Take as many permits as are there, up to `most`, and say how many.
    fn allow_up_to(&self, most: Count) -> PyResult<u64> {
        unless_rejected(self.core.allow_up_to(most.0))
    }

    /// Take a lease without waiting. It is falsy if the call was refused.
    #[pyo3(signature = (cost = Cost::one()), text_signature = "($self, cost=1)")]
    fn try_acquire(&self, py: Python<'_>, cost: Cost) -> PyResult<Lease> {
        let cost = cost.on(&self.core)?;
        let outcome = self.core.try_acquire(cost);
        Lease::tried(outcome, |refusal| refused(py, &self.core, cost, refusal))
    }

    /// Block this thread until a lease is granted, or raise `RateLimited`.
    #[pyo3(signature = (cost = Cost::one(), timeout = Timeout(None), *, priority = Priority(0)))]
    #[pyo3(text_signature = "($self, cost=1, timeout=None, *, priority=0)")]
    pub fn acquire(
        &self,
        py: Python<'_>,
        cost: Cost,
        timeout: Timeout,
        priority: Priority,
    ) -> PyResult<Lease> {
        let cost = cost.on(&self.core)?;
        let limiter = priority.view(&self.core);
        blocking::acquire(py, &limiter, cost, timeout, Deadlock::Raise, |_| Ok(()))
            .map(Lease::granted)
    }

    /// `acquire`, which calls `on_wait(reason, retry_after)` if it has to wait. With `on_loop` it
    /// waits even where that could deadlock the thread's event loop.
    fn _acquire_reporting(
        &self,
        cost: Cost,
        timeout: Timeout,
        priority: Priority,
        on_wait: &Bound<'_, PyAny>,
        on_loop: bool,
    ) -> PyResult<Lease> {
        let cost = cost.on(&self.core)?;
        let lease = blocking::acquire(
            on_wait.py(),
            &priority.view(&self.core),
            cost,
            timeout,
            if on_loop {
                Deadlock::Ignore
            } else {
                Deadlock::Raise
            },
            |ticket| take_obstacle(ticket).map_or(Ok(()), |why| on_wait.invoke(why).map(drop)),
        );
        lease.map(Lease::granted)
    }

    /// The first step of `acquire_async`: a `Lease`, or a `Wait` for one.
    fn _start(
        &self,
        py: Python<'_>,
        cost: Cost,
        timeout: Timeout,
        priority: Priority,
    ) -> PyResult<Py<PyAny>> {
        let cost = cost.on(&self.core)?;
        let convert = |py: Python<'_>, limiter: &_, cost: &_, outcome: Outcome| {
            let lease = outcome.map_err(|refusal| refused(py, limiter, cost, refusal))?;
            Lease::granted(lease).into_py_any(py)
        };
        match binding::start(&priority.view(&self.core), cost, timeout.0) {
            Start::Done(outcome) => convert(py, &self.core, cost, outcome),
            Start::Wait(ticket) => {
                let (limiter, cost) = (self.core.clone(), cost.clone());
                Wait::create(py, ticket, move |py, outcome| {
                    convert(py, &limiter, &cost, outcome)
                })
            }
        }
    }

    /// The first step of `try_acquire_async`: a `Lease`, or a `Wait` for a store's reply.
    fn _attempt(&self, py: Python<'_>, cost: Cost) -> PyResult<Py<PyAny>> {
        let on = cost.on(&self.core)?;
        let ticket = match binding::attempt(&self.core, on) {
            Start::Wait(ticket) => ticket,
            Start::Done(outcome) => {
                return Lease::tried(outcome, |it| refused(py, &self.core, on, it))?
                    .into_py_any(py);
            }
        };
        let (limiter, cost) = (self.core.clone(), on.clone());
        Wait::create(py, ticket, move |py, outcome| {
            Lease::tried(outcome, |refusal| refused(py, &limiter, &cost, refusal))?.into_py_any(py)
        })
    }

    /// Whether this limiter or a parent is in a store outside the process, so that its calls block for a round trip.
    #[getter]
    fn _remote(&self) -> bool {
        self.core.is_remote()
    }

    /// This limiter with options, for `with`, `async with` or as a decorator.
    #[pyo3(signature = (cost = Cost::one(), timeout = Timeout(None), *, priority = Priority(0)))]
    #[pyo3(text_signature = "($self, cost=1, timeout=None, *, priority=0)")]
    fn hold(
        &self,
        py: Python<'_>,
        cost: Cost,
        timeout: Timeout,
        priority: Priority,
    ) -> PyResult<Hold> {
        Hold::new(py, self.core.with_priority(priority.0), cost, timeout)
    }

    /// The items of an iterable or an async iterable, each handed on when it has its permits.
    ///
    /// `cost` is a cost, or a function of the item such as `len`.
    #[pyo3(signature = (items, /, cost = None), text_signature = "($self, items, /, cost=1)")]
    fn throttle<'py>(
        slf: &Bound<'py, Self>,
        items: &Bound<'py, PyAny>,
        cost: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let cost = cost.map_or_else(|| 1.into_bound_py_any(slf.py()), Ok)?;
        (slf.py().import("paceline._throttle")?).invoke_method("Throttled", (slf, items, cost))
    }

    /// A stand-in for a file object, sync or async, in which each byte costs one permit.
    #[pyo3(signature = (file, /))]
    fn throttle_bytes<'py>(
        slf: &Bound<'py, Self>,
        file: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        (slf.py().import("paceline._throttle")?).invoke_method("throttle_bytes", (slf, file))
    }

    /// How much of `owed` to take in the next call, for bytes or for an item that costs `item`.
    fn _next_piece(&self, owed: Count, item: Option<Count>) -> u64 {
        match item {
            Some(cost) => binding::next_piece_of_item(&self.core, cost.0, owed.0),
            None => binding::next_piece(&self.core, owed.0),
        }
    }

    /// Permits that could be taken now.
    #[getter]
    fn available(&self) -> PyResult<u64> {
        unless_rejected(self.core.available())
    }

    /// `available` among the limits that count `unit`.
    fn available_in(&self, unit: &str) -> PyResult<u64> {
        unless_rejected(self.core.available_in(unit).map_err(from_core)?)
    }

    /// Permits that callers are waiting for.
    #[getter]
    fn waiting(&self) -> u64 {
        self.core.waiting()
    }

    /// Seconds since the limiter became full; None while it is not.
    #[getter]
    fn idle_for(&self) -> PyResult<Option<f64>> {
        unless_rejected(self.core.idle_for().map(seconds))
    }

    /// The limits now in force, without the parent's.
    #[getter]
    fn limits<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        limit::to_tuple(py, &self.core.limits())
    }

    /// The largest cost that can ever fit, here and in the parents.
    #[getter]
    fn max_cost(&self) -> u64 {
        self.core.max_cost()
    }

    /// The largest amount of `unit` that can ever fit, here and in the parents.
    fn max_cost_in(&self, unit: &str) -> PyResult<u64> {
        self.core.max_cost_in(unit).map_err(from_core)
    }

    /// Raises for a cost that it could never grant. It asks no store.
    fn _check_cost(&self, cost: Cost) -> PyResult<()> {
        check_fits(&self.core, cost.on(&self.core)?)
    }

    /// Counts of granted and refused calls, which are kept only with `stats=True`.
    fn stats(&self) -> Stats {
        self.core.stats().into()
    }

    /// Grant nothing for this long. Refill goes on, and a longer pause is never shortened.
    ///
    /// Like `resume` and `reset`, it returns False if a store missed the change, which then holds
    /// only in this process.
    pub fn pause(&self, seconds: Seconds) -> PyResult<bool> {
        unless_rejected(self.core.try_pause(seconds.0).is_ok())
    }

    /// Follow what a response says about rate limits. A malformed header is ignored.
    #[pyo3(signature = (status, headers = Headers::default()))]
    #[pyo3(text_signature = "($self, status, headers=None)")]
    fn observe(&self, status: Status, headers: Headers) -> Observed {
        Observed(self.core.observe(status.0, headers.0))
    }

    /// Take a request that timed out as a sign of overload.
    fn observe_timeout(&self) -> Observed {
        Observed(self.core.observe_timeout())
    }

    /// The permits a second that it has learnt to keep to; None while only the limits hold it back.
    #[getter]
    fn learnt_rate(&self) -> Option<f64> {
        self.core.learnt_rate().map(paceline::Rate::per_second)
    }

    /// The same for the number of leases at once, under an `auto` limit.
    #[getter]
    fn learnt_concurrency(&self) -> Option<u64> {
        self.core.learnt_concurrency()
    }

    /// End a pause.
    pub fn resume(&self) -> PyResult<bool> {
        unless_rejected(self.core.try_resume().is_ok())
    }

    /// Replace the limits. What was spent is kept, as if taken now, and waiters are re-timed.
    #[pyo3(signature = (*limits))]
    pub fn update(&self, limits: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.core
            .update(limit::from_args(limits)?)
            .map_err(from_core)
    }

    /// Become full again. A pause and held leases stay; a key also drops its own `update`.
    pub fn reset(&self) -> PyResult<bool> {
        unless_rejected(self.core.try_reset().is_ok())
    }

    /// Refuse the waiters and all later calls, those of descendants too.
    fn close(&self) {
        self.core.close();
    }

    #[pyo3(signature = (function, /))]
    fn __call__<'py>(&self, function: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let hold = self.hold(function.py(), Cost::one(), Timeout(None), Priority(0))?;
        Hold::__call__(Bound::new(function.py(), hold)?, function)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        super::pickling::reduce(py, binding::portable(&self.core))
    }

    fn __repr__(&self) -> String {
        format!("Limiter('{}')", self.core.limits())
    }
}

/// `cost` for each of `limiters`, one of which must count each of its units.
#[pyfunction]
pub fn shared_cost(cost: Cost, limiters: Vec<PyRef<'_, Limiter>>) -> PyResult<AnyCost> {
    let limiters = || Ok(Vec::from_iter(limiters.iter().map(|it| it.core.clone())));
    cost.on_any(limiters).cloned().map(AnyCost)
}
