//! Stands in for `bell` where there are no Unix sockets.

use std::sync::Arc;

use pyo3::prelude::*;

use super::event_loop::{EventLoop, Job};

pub enum Bell {}

impl Bell {
    pub fn of(_py: Python<'_>, _running: &EventLoop) -> PyResult<Option<Arc<Self>>> {
        Ok(None)
    }

    pub fn ring(&self, _job: impl Job) {
        match *self {}
    }
}
