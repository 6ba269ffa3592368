//! Classes whose slots are written by hand, and whose objects hold one other.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr::null_mut;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

#[repr(C)]
pub struct Wrapper {
    base: PyObject,
    /// A strong reference, which never changes and which the collector does not see.
    value: *mut PyObject,
}

impl Wrapper {
    /// # Safety
    /// Each function must have its slot's signature.
    pub unsafe fn class(
        py: Python<'_>,
        name: &'static CStr,
        slots: &[(c_int, *mut c_void)],
    ) -> PyResult<Py<PyAny>> {
        let last = [
            (ffi::Py_tp_dealloc, dealloc as *mut c_void),
            (0, null_mut()),
        ];
        let slots = slots.iter().chain(&last);
        let mut slots =
            Vec::from_iter(slots.map(|&(slot, pfunc)| ffi::PyType_Slot { slot, pfunc }));
        let mut spec = ffi::PyType_Spec {
            name: name.as_ptr(),
            basicsize: size_of::<Self>() as c_int,
            itemsize: 0,
            flags: (ffi::Py_TPFLAGS_DEFAULT
                | ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION
                | ffi::Py_TPFLAGS_IMMUTABLETYPE) as c_uint,
            slots: slots.as_mut_ptr(),
        };
        // SAFETY: the list ends in a zero, and the name is static.
        unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&raw mut spec)) }
            .map(Bound::unbind)
    }

    /// # Safety
    /// `class` must come from [`Wrapper::class`].
    #[inline]
    pub unsafe fn around<'py>(
        value: Bound<'py, PyAny>,
        class: &Py<PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: its objects have this layout, and nothing sees this one before its field is set.
        unsafe {
            let object = ffi::PyObject_New(class.as_ptr().cast());
            let object = Bound::from_owned_ptr_or_err(value.py(), object)?;
            (*object.as_ptr().cast::<Self>()).value = value.into_ptr();
            Ok(object)
        }
    }

    /// # Safety
    /// `this` must be a live object from [`Wrapper::around`].
    #[inline]
    pub unsafe fn value(this: *mut PyObject) -> *mut PyObject {
        // SAFETY: the caller's promise.
        unsafe { (*this.cast::<Self>()).value }
    }
}

unsafe extern "C" fn dealloc(this: *mut PyObject) {
    // SAFETY: this was the last reference to an object from `PyObject_New`, which owns one
    // reference to its value and one to its class.
    unsafe {
        let (value, class) = (Wrapper::value(this), ffi::Py_TYPE(this));
        ffi::PyObject_Free(this.cast());
        ffi::Py_DECREF(value);
        ffi::Py_DECREF(class.cast());
    }
}
