//! Fronts for a pyo3 descriptor and a pyo3 method. Each answers the usual case itself, since pyo3's
//! way in costs more than that answer, and passes any other on.
//!
//! pyo3 does not know of these calls, so an answer must not panic, fail or drop a Python object.

use std::ffi::c_void;
use std::ptr::null_mut;

use pyo3::PyClass;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;

use super::ready::made_ready_none;
use super::wrapper::Wrapper;

/// A class with a `__get__`.
pub trait Getter: PyClass<Frozen = True> + Sync {
    /// What that would give, if it is at hand.
    fn get<'a>(&self, instance: &'a Bound<'_, PyAny>) -> Option<&'a Py<PyAny>>;
}

/// A class with an `__aexit__`.
pub trait Leaver: PyClass<Frozen = True> + Sync {
    /// Does all that that would, or nothing, and says which.
    fn leave(&self) -> bool;
}

/// A descriptor that acts as `inner` does.
pub fn getter<T: Getter>(inner: Bound<'_, T>) -> PyResult<Bound<'_, PyAny>> {
    let slots = [(ffi::Py_tp_descr_get, get::<T> as *mut c_void)];
    // SAFETY: the function has its slot's signature, and the class is made for this object.
    unsafe {
        let class = Wrapper::class(inner.py(), c"paceline._native.Getter", &slots)?;
        Wrapper::around(inner.into_any(), &class)
    }
}

unsafe extern "C" fn get<T: Getter>(
    this: *mut PyObject,
    instance: *mut PyObject,
    class: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: CPython calls this attached, with an object from `getter`, and an instance or null.
    // What it wraps is a `T`, whose `__get__` fills the same slot.
    unsafe {
        let (py, inner) = (Python::assume_attached(), Wrapper::value(this));
        if let Some(instance) = Borrowed::from_ptr_or_opt(py, instance)
            && let Some(found) = contents::<T>(py, inner).get(&instance)
        {
            return ffi::Py_NewRef(found.as_ptr());
        }
        let slot = ffi::PyType_GetSlot(ffi::Py_TYPE(inner), ffi::Py_tp_descr_get);
        std::mem::transmute::<*mut c_void, ffi::descrgetfunc>(slot)(inner, instance, class)
    }
}

/// A function that acts as `object.__aexit__` does.
pub fn leaver<'py, T: Leaver>(object: &Bound<'py, T>) -> PyResult<Bound<'py, PyAny>> {
    let py = object.py();
    let definition: &'static ffi::PyMethodDef = const {
        &ffi::PyMethodDef {
            ml_name: c"__aexit__".as_ptr(),
            ml_meth: ffi::PyMethodDefPointer {
                PyCFunctionFast: leave::<T>,
            },
            ml_flags: ffi::METH_FASTCALL,
            ml_doc: c"__aexit__($self, kind, error, traceback, /)\n--\n\n".as_ptr(),
        }
    };
    let method = object.as_any().getattr(pyo3::intern!(py, "__aexit__"))?;
    let both = (object, method).into_pyobject(py)?;
    // SAFETY: the definition is static, CPython only reads it, and `leave` expects this pair.
    unsafe {
        let definition = std::ptr::from_ref(definition).cast_mut();
        let function = ffi::PyCFunction_NewEx(definition, both.as_ptr(), null_mut());
        Bound::from_owned_ptr_or_err(py, function)
    }
}

unsafe extern "C" fn leave<T: Leaver>(
    both: *mut PyObject,
    arguments: *mut *mut PyObject,
    count: ffi::Py_ssize_t,
) -> *mut PyObject {
    // SAFETY: CPython calls this attached, with the pair from `leaver` and `count` live arguments.
    unsafe {
        let py = Python::assume_attached();
        if count != 3 {
            let message = c"__aexit__() takes 3 positional arguments";
            ffi::PyErr_SetString(ffi::PyExc_TypeError, message.as_ptr());
            return null_mut();
        }
        if let Some(none) = made_ready_none(py)
            && contents::<T>(py, ffi::PyTuple_GetItem(both, 0)).leave()
        {
            return ffi::Py_NewRef(none.as_ptr());
        }
        let (method, end) = (ffi::PyTuple_GetItem(both, 1), null_mut::<PyObject>());
        let [kind, error, traceback] = *arguments.cast::<[*mut PyObject; 3]>();
        ffi::PyObject_CallFunctionObjArgs(method, kind, error, traceback, end)
    }
}

/// # Safety
/// `object` must be a `T` that lives for as long as the result is used.
#[inline(always)]
pub(super) unsafe fn contents<T>(py: Python<'_>, object: *mut PyObject) -> &T
where
    T: PyClass<Frozen = True> + Sync,
{
    // SAFETY: the caller's promise.
    unsafe { Borrowed::from_ptr(py, object).cast_unchecked::<T>().get() }
}
