//! Things of which each loop has one, kept alive by that loop until it is closed.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use paceline::binding::PerProcess;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use super::event_loop::EventLoop;

/// By the loop's address, which no fixture outlives.
type Register<T> = Mutex<BTreeMap<usize, Weak<T>>>;

/// The child of a fork installs its own.
pub struct Fixtures<T>(LazyLock<PerProcess<Register<T>>>);

impl<T> Fixtures<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(PerProcess::default))
    }

    /// The one of the running loop. `None` if it has none yet, and `install` fails.
    pub fn of(
        &self,
        py: Python<'_>,
        running: &EventLoop,
        install: impl FnOnce() -> PyResult<Arc<T>>,
    ) -> PyResult<Option<Arc<T>>> {
        let all = self.0.get(Mutex::default);
        if let Some(known) = lock(&all).get(&running.address()).and_then(Weak::upgrade) {
            return Ok(Some(known));
        }
        let fixture = match install() {
            Ok(fixture) => fixture,
            Err(error) if error.is_instance_of::<PyException>(py) => return Ok(None),
            Err(error) => return Err(error),
        };
        let mut all = lock(&all);
        all.retain(|_, it| it.strong_count() > 0);
        all.insert(running.address(), Arc::downgrade(&fixture));
        Ok(Some(fixture))
    }
}

/// No Python code runs under a fixture's locks, and only attached threads take them, so a fork
/// finds them free.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
