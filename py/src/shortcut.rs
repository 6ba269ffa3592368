//! Spares `async with limiter` the two bound methods that Python would make for each statement,
//! which are a fifth of its time.

use pyo3::intern;
use pyo3::prelude::*;

use crate::door::Door;
use crate::limiter::Limiter;
use crate::raw::{Getter, getter, leaver};

const NAMES: [&str; 2] = ["__aenter__", "__aexit__"];

/// A door's methods of those names. They are bound to it and not to its limiter, so the limiter
/// can keep them without a cycle.
pub struct Methods([Py<PyAny>; 2]);

impl Methods {
    pub fn of(door: &Bound<'_, Door>) -> PyResult<Self> {
        let enter = door.getattr(intern!(door.py(), NAMES[0]))?;
        Ok(Self([enter.unbind(), leaver(door)?.unbind()]))
    }
}

/// Stands in the class in place of one of those methods.
#[pyclass(frozen, module = "paceline._native")]
struct Shortcut {
    /// What the class itself gives, as it does to an `AsyncExitStack`.
    method: Py<PyAny>,
    index: usize,
}

#[pymethods]
impl Shortcut {
    fn __get__<'py>(
        &self,
        instance: &Bound<'py, PyAny>,
        _class: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = instance.py();
        let method = match instance.cast_exact::<Limiter>() {
            Ok(limiter) => &limiter.get().async_methods(py)?.0[self.index],
            Err(_) => &self.method,
        };
        Ok(method.bind(py).clone())
    }
}

impl Getter for Shortcut {
    #[inline]
    fn get<'a>(&self, instance: &'a Bound<'_, PyAny>) -> Option<&'a Py<PyAny>> {
        let limiter = instance.cast_exact::<Limiter>().ok()?.get();
        limiter.async_methods.get()?.0.get(self.index)
    }
}

pub fn install(py: Python<'_>) -> PyResult<()> {
    let class = py.get_type::<Limiter>();
    for (index, name) in NAMES.into_iter().enumerate() {
        let method = class.getattr(name)?.unbind();
        let shortcut = Bound::new(py, Shortcut { method, index })?;
        class.setattr(name, getter(shortcut)?)?;
    }
    Ok(())
}
