//! Whether anything else refers to an object.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// Whether `object` is the only reference. Always false without the GIL, where the count has two
/// parts that cannot be read at once.
#[inline]
pub fn is_only_reference<T>(object: &Bound<'_, T>) -> bool {
    static HAS_GIL: PyOnceLock<bool> = PyOnceLock::new();
    let has_gil = HAS_GIL.get_or_init(object.py(), || {
        !Python::version_str().contains("free-threading")
    });
    // SAFETY: the object is alive.
    *has_gil && unsafe { ffi::Py_REFCNT(object.as_ptr()) } == 1
}
