//! Waiting on a thread, with the GIL released.

use std::time::Duration;

use paceline::binding::{self, Start, Ticket};
use paceline::{Cost, Lease, Limiter};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::args::Timeout;
use crate::asyncio::Outcome;
use crate::errors::refused;
use crate::holder::Holder;
use crate::interpreter::{detached, has_running_loop, on_main_thread};

/// How often the main thread, the only one that runs signal handlers, looks for Ctrl+C, and an
/// event loop's thread for a deadlock.
const CHECK_INTERVAL: Duration = Duration::from_millis(40);

/// What a wait does if it could deadlock the event loop of its thread.
#[derive(Clone, Copy, PartialEq)]
pub enum Deadlock {
    Raise,
    Ignore,
}

/// Blocks this thread until a lease is granted. `before_wait` runs only if there is a wait.
#[inline]
pub fn acquire(
    py: Python<'_>,
    limiter: &Limiter,
    cost: &Cost,
    timeout: Timeout,
    deadlock: Deadlock,
    before_wait: impl FnOnce(&mut Ticket) -> PyResult<()>,
) -> PyResult<Lease> {
    let refusal = match binding::start_blocking(limiter, cost, timeout.0) {
        Start::Done(Ok(lease)) => return Ok(lease),
        Start::Done(Err(refusal)) => refusal,
        Start::Wait(mut ticket) => {
            before_wait(&mut ticket)?;
            match wait(py, ticket, deadlock)? {
                Ok(lease) => return Ok(lease),
                Err(refusal) => refusal,
            }
        }
    };
    Err(refused(py, limiter, cost, refusal))
}

#[inline(never)]
fn wait(py: Python<'_>, mut ticket: Ticket, deadlock: Deadlock) -> PyResult<Outcome> {
    let blocks_loop = deadlock == Deadlock::Raise && has_running_loop(py)?;
    let slice = (blocks_loop || on_main_thread(py)?).then_some(CHECK_INTERVAL);
    loop {
        if blocks_loop && let Some(need) = need_of_this_thread(&ticket) {
            return Err(PyRuntimeError::new_err(format!(
                "this call would block the running event loop until {need}, which may take that \
                 loop: use `await limiter.acquire_async()` or `async with limiter`"
            )));
        }
        match detached(py, || ticket.block(slice)) {
            Some(outcome) => return Ok(outcome),
            None => py.check_signals()?,
        }
    }
}

/// What the wait needs that perhaps only this thread's tasks can do.
///
/// A lease of any limiter counts: two limiters may share a budget in a store, and the holder that
/// this call waits for may itself be waiting for that lease. Tasks that are ahead in the queue do
/// not count, since the scheduler skips a waiter that does not run.
fn need_of_this_thread(ticket: &Ticket) -> Option<&'static str> {
    if ticket.has_manual_clock() {
        return Some("its ManualClock is advanced");
    }
    let needs_own_lease =
        !ticket.has_deadline() && Holder::is_this_thread() && ticket.needs_release();
    needs_own_lease.then_some("a lease is released")
}
