//! The parts of CPython's stable ABI that pyo3 does not wrap. All of the crate's `unsafe` is here.

mod allow;
mod call;
mod front;
mod ready;
mod wrapper;

use std::ffi::{c_int, c_void};

use pyo3::ffi;
use pyo3::prelude::*;

pub use allow::{Allow, Original, install_allow};
pub use call::Invoke;
pub use front::{Getter, Leaver, getter, leaver};
pub use ready::{ready, ready_none};

/// The UTF-8 of an exact `str` that has any. pyo3's own conversion takes three calls longer.
#[inline(always)]
pub fn text_of<'a>(value: Borrowed<'a, '_, PyAny>) -> Option<&'a [u8]> {
    let mut len = 0;
    // SAFETY: the thread is attached, and the bytes live as long as the string does.
    unsafe {
        if ffi::PyUnicode_CheckExact(value.as_ptr()) == 0 {
            return None;
        }
        let start = ffi::PyUnicode_AsUTF8AndSize(value.as_ptr(), &raw mut len);
        if start.is_null() {
            ffi::PyErr_Clear();
            return None;
        }
        Some(std::slice::from_raw_parts(start.cast(), len as usize))
    }
}

/// Names a running function call, generator or coroutine, without keeping it alive.
///
/// The address of a frame is reused once it has returned, so its code's address goes with it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FrameId(usize, usize);

impl FrameId {
    /// The Python frame that called us.
    pub fn current(_attached: Python<'_>) -> Self {
        // SAFETY: the thread is attached. The frame is null or borrowed from the running call, and
        // `PyFrame_GetCode` returns a new reference that is never null.
        unsafe {
            let frame = ffi::PyEval_GetFrame();
            if frame.is_null() {
                return Self(0, 0);
            }
            let code = ffi::PyFrame_GetCode(frame);
            ffi::Py_DECREF(code.cast());
            Self(frame.addr(), code.addr())
        }
    }
}

/// Raises `error` in the main thread when it next runs Python code, as a signal handler would.
pub fn raise_soon(py: Python<'_>, error: PyErr) {
    extern "C" fn raise(error: *mut c_void) -> c_int {
        // SAFETY: a pending call runs once, attached, and owns the exception that it was given.
        let error = unsafe { Bound::from_owned_ptr(Python::assume_attached(), error.cast()) };
        let py = error.py();
        PyErr::from_value(error).restore(py);
        -1
    }

    let exception = error.clone_ref(py).into_value(py);
    // SAFETY: `raise` has the signature of a pending call, and expects this argument.
    if unsafe { ffi::Py_AddPendingCall(Some(raise), exception.as_ptr().cast()) } == 0 {
        // The reference now belongs to `raise`.
        let _ = exception.into_ptr();
    } else {
        error.write_unraisable(py, None);
    }
}
