//! Stands in for `lookout` where there is no epoll.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;

use super::event_loop::EventLoop;

pub enum Lookout {}

impl Lookout {
    pub fn of(_py: Python<'_>, _running: &EventLoop) -> PyResult<Option<Arc<Self>>> {
        Ok(None)
    }

    pub fn watch(&self, _: &TcpStream, _: Duration, _: &Bound<'_, PyAny>) -> io::Result<()> {
        match *self {}
    }
}
