//! A front for a class's `allow`. It answers a call of cost 1 itself, since pyo3's way in takes
//! longer than the decision, and passes any other to pyo3's method.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use pyo3::PyClass;
use pyo3::exceptions::PySystemError;
use pyo3::ffi::{self, PyMethodDef, PyObject};
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;

use super::front::contents;

pub type Original = OnceLock<ffi::PyCFunctionFastWithKeywords>;

pub trait Allow: PyClass<Frozen = True> + Sync {
    /// A place, of this class alone, for pyo3's method.
    fn original() -> &'static Original;

    /// The answer to a call with no argument or with one, unless that is for pyo3's method to give.
    fn allow_one(&self, argument: Option<Borrowed<'_, '_, PyAny>>) -> Option<bool>;
}

/// Puts the front in the class, with the name, signature and text of the method.
pub fn install_allow<T: Allow>(py: Python<'_>) -> PyResult<()> {
    // Behind the front, the core's callbacks attach anew, which hangs in a sub-interpreter.
    // SAFETY: the thread is attached, so it has an interpreter.
    if unsafe { ffi::PyInterpreterState_GetID(ffi::PyInterpreterState_Get()) } != 0 {
        return Ok(());
    }
    let class = py.get_type::<T>();
    // SAFETY: the slot is null, or a list of definitions that ends in one with no name.
    let found = unsafe {
        let first = ffi::PyType_GetSlot(class.as_type_ptr(), ffi::Py_tp_methods);
        let each =
            (0..).map_while(|index| first.cast::<PyMethodDef>().wrapping_add(index).as_ref());
        each.take_while(|it| !it.ml_name.is_null())
            .find(|it| std::ffi::CStr::from_ptr(it.ml_name) == c"allow")
    };
    let found = found.filter(|it| it.ml_flags == ffi::METH_FASTCALL | ffi::METH_KEYWORDS);
    let mut definition = *found.ok_or_else(|| PySystemError::new_err("`allow` has changed"))?;
    // SAFETY: the flags say which kind of function it is, and the front is of the same kind. The
    // definition is never freed, as pyo3's own name and text are not.
    let method = unsafe {
        T::original().get_or_init(|| definition.ml_meth.PyCFunctionFastWithKeywords);
        definition.ml_meth.PyCFunctionFastWithKeywords = allow::<T>;
        let method = ffi::PyDescr_NewMethod(class.as_type_ptr(), Box::leak(Box::new(definition)));
        Bound::from_owned_ptr_or_err(py, method)?
    };
    class.setattr("allow", method)
}

unsafe extern "C" fn allow<T: Allow>(
    this: *mut PyObject,
    arguments: *const *mut PyObject,
    count: ffi::Py_ssize_t,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: CPython calls this attached, with a `T` and `count` live arguments.
    unsafe {
        let py = Python::assume_attached();
        if keywords.is_null() && count <= 1 {
            let argument = (count == 1).then(|| Borrowed::from_ptr(py, *arguments));
            let answer = AssertUnwindSafe(|| contents::<T>(py, this).allow_one(argument));
            if let Ok(Some(passed)) = catch_unwind(answer) {
                return pyo3::types::PyBool::new(py, passed).to_owned().into_ptr();
            }
        }
        T::original().wait()(this, arguments, count, keywords)
    }
}
