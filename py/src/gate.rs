//! The short path of `paceline.server`: a whole request's question, in one call.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::raw::Invoke;
use crate::server::{Decision, Guard};

/// The keys that lead to a value in an ASGI scope, and that value. What is missing counts as None.
type Mark = (Vec<Py<PyString>>, Py<PyAny>);

/// One route and cost under a guard, for the requests whose scopes have all of `marks`.
#[pyclass(frozen, module = "paceline._native")]
pub struct Gate {
    guard: Py<Guard>,
    route: String,
    cost: u64,
    /// Makes a key of the peer's address.
    key: Py<PyAny>,
    marks: Vec<Mark>,
}

#[pymethods]
impl Gate {
    #[new]
    fn new(guard: Py<Guard>, route: String, cost: u64, key: Py<PyAny>, marks: Vec<Mark>) -> Self {
        Self {
            guard,
            route,
            cost,
            key,
            marks,
        }
    }

    /// None, with nothing spent, for a request that lacks a mark or a peer.
    #[pyo3(signature = (scope, /))]
    fn check(&self, scope: &Bound<'_, PyAny>) -> PyResult<Option<Decision>> {
        let py = scope.py();
        let has = |(keys, value): &Mark| {
            let found = keys
                .iter()
                .try_fold(scope.clone(), |it, key| item(&it, key.bind(py)));
            found.map_or(value.is_none(py), |found| found.is(value))
        };
        let client = item(scope, intern!(py, "client"));
        let peer = client.and_then(|it| it.cast_exact::<PyTuple>().ok()?.get_item(0).ok());
        let Some(peer) = peer.filter(|it| it.is_exact_instance_of::<PyString>()) else {
            return Ok(None);
        };
        if !self.marks.iter().all(has) {
            return Ok(None);
        }
        let key = self.key.bind(py).invoke((peer,))?;
        let key = key.cast::<PyBytes>()?.as_bytes();
        (self.guard.get().check(py, &self.route, key, self.cost)).map(Some)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.key)?;
        self.marks
            .iter()
            .try_for_each(|(_, value)| visit.call(value))
    }
}

fn item<'py>(dict: &Bound<'py, PyAny>, key: &Bound<'py, PyString>) -> Option<Bound<'py, PyAny>> {
    dict.cast_exact::<PyDict>().ok()?.get_item(key).ok()?
}
