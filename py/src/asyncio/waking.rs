//! Running a job on an event loop from whichever thread the core wakes it on.

use std::sync::Arc;

use paceline::binding;
use pyo3::prelude::*;

use super::event_loop::{EventLoop, Job};
use super::relay::Relay;
#[cfg(unix)]
use super::wake_pipe::WakePipe;
use crate::cpython::is_python_thread;

/// A loop, with the way by which a store's thread reaches it without touching Python.
#[derive(Clone)]
pub struct LoopHandle {
    pub event_loop: Arc<EventLoop>,
    route: Route,
}

#[derive(Clone)]
enum Route {
    /// The process has no store, so only Python's own threads wake the loop.
    Direct,
    #[cfg(unix)]
    Pipe(Arc<WakePipe>),
    Relay(Arc<Relay>),
}

impl LoopHandle {
    /// For the running loop.
    pub fn new(py: Python<'_>, event_loop: EventLoop) -> PyResult<Self> {
        let route = || -> PyResult<_> {
            if !binding::has_backends() {
                return Ok(Route::Direct);
            }
            #[cfg(unix)]
            if let Some(pipe) = WakePipe::of(py, &event_loop)? {
                return Ok(Route::Pipe(pipe));
            }
            Relay::get(py).map(Route::Relay)
        };
        Ok(Self {
            route: route()?,
            event_loop: Arc::new(event_loop),
        })
    }

    /// Runs `poll`, and has the loop itself read the reply to what that sends, where it can.
    pub fn reading_reply<T>(&self, poll: impl FnOnce() -> T) -> T {
        match &self.route {
            #[cfg(target_os = "linux")]
            Route::Pipe(pipe) => pipe.replies.during(poll),
            _ => poll(),
        }
    }

    /// Has the loop run `job` on its next turn, after the jobs that are in its pipe.
    pub fn send(&self, py: Python<'_>, job: impl Job) -> PyResult<()> {
        #[cfg(unix)]
        if let Route::Pipe(pipe) = &self.route {
            pipe.send(job);
            return Ok(());
        }
        self.event_loop.send(py, job)
    }

    /// Runs `job` on the loop, at once if the caller is inside it. False if the loop is known to be
    /// gone.
    pub fn run(&self, job: impl Job) -> bool {
        match &self.route {
            #[cfg(unix)]
            Route::Pipe(pipe) if !is_python_thread() => pipe.send(job),
            Route::Relay(relay) if !is_python_thread() => {
                let event_loop = self.event_loop.clone();
                relay.send(move || _ = event_loop.run(job));
                true
            }
            _ => self.event_loop.run(job),
        }
    }
}
