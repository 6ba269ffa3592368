//! Waiting without blocking: tickets, and the set that an event loop polls for them.

use std::{
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    time::Duration,
};

use paceline_core::{
    AsCost, Limiter,
    binding::{self, Added, Start, WaitSet},
};

use crate::{
    args::{self, free_handle, nanos, new_handle, output, required, timeout},
    key::paceline_key,
    keyed::paceline_keyed_limiter,
    lease::{lease_if_decided, paceline_lease},
    limiter::paceline_limiter,
    signal::{self, Callback},
    status::{
        Outcome, decision, fail, guard,
        paceline_status::{self, *},
    },
};

/// The waits of one event loop, on any number of limiters. None of its functions blocks, and it has
/// no thread. One thread at a time may use it. The child of a `fork` may only free its parent's.
pub struct paceline_wait_set {
    waits: WaitSet<*mut c_void>,
    fd: Option<c_int>,
}

/// Names a wait in a `paceline_wait_set`. No ticket is 0, and none is used twice.
pub type paceline_ticket = u64;

/// Asks an event loop to call `paceline_wait_set_next` soon. It runs on any thread, inside any
/// paceline call, so it must not block, throw or call paceline. `uv_async_send` is such a function.
pub type paceline_wake_callback = Option<unsafe extern "C" fn(context: *mut c_void)>;

fn usable<T: std::ops::Deref<Target = paceline_wait_set>>(set: Option<T>) -> Outcome<T> {
    let set = required(set, "set")?;
    if set.waits.is_inherited() {
        let why = "the wait set was made before a fork; make one in the child";
        return Err(fail(PACELINE_ERROR_ARGUMENT, why));
    }
    Ok(set)
}

/// Makes a wait set with a descriptor to poll. `*out` is NULL on failure.
#[unsafe(no_mangle)]
pub extern "C" fn paceline_wait_set_new(
    out: Option<&mut MaybeUninit<*mut paceline_wait_set>>,
) -> paceline_status {
    new_handle(out, || {
        let (signal, fd) = signal::descriptor().map_err(|error| {
            let why = format!("cannot open a descriptor for the wait set: {error}");
            fail(PACELINE_ERROR_SYSTEM, why)
        })?;
        let (waits, fd) = (WaitSet::new(signal), Some(fd));
        Ok(paceline_wait_set { waits, fd })
    })
}

/// Makes a wait set that has no descriptor, and calls `wake` where that would become readable. It
/// calls it again only after `paceline_wait_set_next` has returned false. `*out` is NULL on failure.
#[unsafe(no_mangle)]
pub extern "C" fn paceline_wait_set_with_callback(
    wake: paceline_wake_callback,
    context: *mut c_void,
    out: Option<&mut MaybeUninit<*mut paceline_wait_set>>,
) -> paceline_status {
    new_handle(out, || {
        let waits = WaitSet::new(Callback::new(required(wake, "wake")?, context));
        Ok(paceline_wait_set { waits, fd: None })
    })
}

/// Cancels the set's tickets and frees it. Its descriptor is closed, and its callback is not called
/// again. Leases that it gave out stay valid. NULL does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn paceline_wait_set_free(set: Option<Box<paceline_wait_set>>) {
    free_handle(set);
}

/// Reads the descriptor, which is readable while `paceline_wait_set_next` has work. Only poll it:
/// never read or close it. It fails for a set that has a callback.
#[unsafe(no_mangle)]
pub extern "C" fn paceline_wait_set_fd(
    set: Option<&paceline_wait_set>,
    out: Option<&mut MaybeUninit<c_int>>,
) -> paceline_status {
    let why = "the wait set has a callback, and no descriptor";
    output(out, || {
        (usable(set)?.fd).ok_or_else(|| fail(PACELINE_ERROR_ARGUMENT, why))
    })
}

fn time_left(set: Option<&paceline_wait_set>) -> Option<Duration> {
    guard(|| Ok(usable(set)?.waits.timeout())).unwrap_or(None)
}

/// The time after which to call `paceline_wait_set_next` even if nothing wakes the loop, or
/// `PACELINE_NO_TIME`. Read it each time that function has returned false: whatever makes the time
/// earlier afterwards also wakes the loop.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn paceline_wait_set_timeout_ns(set: Option<&paceline_wait_set>) -> i64 {
    nanos(time_left(set))
}

/// The same as `poll` and `epoll_wait` take it: milliseconds, rounded up, or -1.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn paceline_wait_set_timeout_ms(set: Option<&paceline_wait_set>) -> c_int {
    time_left(set).map_or(-1, |time| {
        let milliseconds = time.as_nanos().div_ceil(1_000_000);
        milliseconds.try_into().unwrap_or(c_int::MAX)
    })
}

/// Collects one wait that has ended: stores its `*context`, and fills `*lease` with its grant or
/// refusal. Returns false if there is none. Call it until then, whenever the loop is woken or the
/// timeout has passed. Permits are taken in this call, so use them at once.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn paceline_wait_set_next(
    set: Option<&mut paceline_wait_set>,
    context: Option<&mut MaybeUninit<*mut c_void>>,
    lease: Option<&mut MaybeUninit<paceline_lease>>,
) -> bool {
    let mut has_ended = false;
    lease_if_decided(lease, || {
        let context = required(context, "context")?.write(std::ptr::null_mut());
        Ok(usable(set)?.waits.poll().map(|(own, verdict)| {
            (*context, has_ended) = (own, true);
            verdict
        }))
    });
    has_ended
}

/// Ends a wait, which has then spent nothing and is never collected. Returns false, and does
/// nothing, if the ticket has been collected or cancelled, or is not of this set.
#[unsafe(no_mangle)]
pub extern "C" fn paceline_wait_set_cancel(
    set: Option<&mut paceline_wait_set>,
    ticket: paceline_ticket,
) -> bool {
    decision(|| Ok(usable(set)?.waits.cancel(ticket)))
}

/// `paceline_limiter_acquire` for an event loop: the same queue, and it never blocks, whatever the
/// store. Returns a ticket, and `paceline_wait_set_next` later gives `context` with the outcome.
///
/// Returns 0 if the call is decided at once, or has a bad argument. `*lease` then has the grant or
/// the refusal. With a timeout of 0 it waits only for a store's reply.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn paceline_limiter_enqueue(
    limiter: Option<&paceline_limiter>,
    cost: u64,
    timeout_ns: i64,
    set: Option<&mut paceline_wait_set>,
    context: *mut c_void,
    lease: Option<&mut MaybeUninit<paceline_lease>>,
) -> paceline_ticket {
    enqueue(set, context, lease, || {
        let limiter = &required(limiter, "limiter")?.0;
        Ok(start(limiter, args::cost(cost)?, timeout_ns))
    })
}

/// As `paceline_limiter_enqueue`, for one key.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn paceline_keyed_limiter_enqueue(
    limiter: Option<&paceline_keyed_limiter>,
    key: paceline_key,
    cost: u64,
    timeout_ns: i64,
    set: Option<&mut paceline_wait_set>,
    context: *mut c_void,
    lease: Option<&mut MaybeUninit<paceline_lease>>,
) -> paceline_ticket {
    enqueue(set, context, lease, || {
        // SAFETY: C promises that the key's bytes last for this call.
        let key = unsafe { key.read() }?;
        let view = required(limiter, "limiter")?.0.key(key)?;
        Ok(start(&view, args::cost(cost)?, timeout_ns))
    })
}

pub(crate) fn start(limiter: &Limiter, cost: impl AsCost, timeout_ns: i64) -> Start {
    binding::start(limiter, cost, timeout(timeout_ns))
}

/// The body of an `enqueue`.
pub(crate) fn enqueue(
    set: Option<&mut paceline_wait_set>,
    context: *mut c_void,
    lease: Option<&mut MaybeUninit<paceline_lease>>,
    start: impl FnOnce() -> Outcome<Start>,
) -> paceline_ticket {
    let mut id = 0;
    lease_if_decided(lease, || {
        let set = usable(set)?;
        Ok(match start()? {
            Start::Done(verdict) => Some(verdict),
            Start::Wait(ticket) => match set.waits.add(ticket, context) {
                Added::Done(verdict) => Some(verdict),
                Added::Waiting(ticket) => {
                    id = ticket;
                    None
                }
            },
        })
    });
    id
}
