//! An awaitable whose result is already there.
//!
//! A pyo3 class can give its result only by raising `StopIteration`, which costs more than the rest
//! of an `async with` that does not wait. This type also has the `am_send` slot, which returns it.

use std::ffi::c_void;
use std::ptr::null_mut;

use pyo3::ffi::{self, PyObject, PySendResult};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::wrapper::Wrapper;

/// Wraps `value`: a lease or None. It must refer to no other object, since the collector does not
/// look inside, and be neither a tuple nor an exception, which `StopIteration` would unpack.
#[inline]
pub fn ready(value: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyAny>> {
    static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = value.py();
    let class = CLASS.get_or_try_init(py, || make_class(py))?;
    // SAFETY: that is one of `Wrapper`'s classes.
    unsafe { Wrapper::around(value, class) }
}

/// One serves all, since awaiting does not change it.
static NONE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

#[inline]
pub(super) fn made_ready_none(py: Python<'_>) -> Option<&Py<PyAny>> {
    NONE.get(py)
}

#[inline]
pub fn ready_none(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let make = || ready(py.None().into_bound(py)).map(Bound::unbind);
    Ok(NONE.get_or_try_init(py, make)?.bind(py).clone())
}

fn make_class(py: Python<'_>) -> PyResult<Py<PyAny>> {
    let slots = [
        (ffi::Py_am_await, ffi::PyObject_SelfIter as *mut c_void),
        (ffi::Py_tp_iter, ffi::PyObject_SelfIter as *mut c_void),
        (ffi::Py_am_send, send as *mut c_void),
        (ffi::Py_tp_iternext, next as *mut c_void),
    ];
    // SAFETY: each function has its slot's signature.
    unsafe { Wrapper::class(py, c"paceline._native.Ready", &slots) }
}

unsafe extern "C" fn send(
    this: *mut PyObject,
    _sent: *mut PyObject,
    result: *mut *mut PyObject,
) -> PySendResult {
    // SAFETY: CPython passes a live `Ready`, and a place for a new reference.
    unsafe { *result = ffi::Py_NewRef(Wrapper::value(this)) };
    PySendResult::PYGEN_RETURN
}

unsafe extern "C" fn next(this: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython passes a live `Ready`. Ending with no exception set means a result of None.
    unsafe {
        let value = Wrapper::value(this);
        if value != ffi::Py_None() {
            ffi::PyErr_SetObject(ffi::PyExc_StopIteration, value);
        }
    }
    null_mut()
}
