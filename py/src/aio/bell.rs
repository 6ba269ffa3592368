//! Getting work onto a loop without the GIL: a channel, and a socket that the loop watches.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;

use super::event_loop::{EventLoop, Job};
use super::fixture::{Fixtures, lock};

static BELLS: Fixtures<Bell> = Fixtures::new();

pub struct Bell {
    jobs: Sender<Box<dyn Job>>,
    /// It keeps both ends, so that a write cannot raise `SIGPIPE`.
    writer: UnixStream,
    reader: UnixStream,
}

/// The loop's callback for the socket, which only the loop refers to.
#[pyclass(frozen, module = "paceline._native")]
struct Listener {
    bell: Arc<Bell>,
    jobs: Mutex<Receiver<Box<dyn Job>>>,
}

impl Bell {
    /// The bell of the running loop. `None` if that cannot watch a socket, or none is to be had.
    pub fn of(py: Python<'_>, running: &EventLoop) -> PyResult<Option<Arc<Self>>> {
        BELLS.of(py, running, || Self::hang(py, running))
    }

    fn hang(py: Python<'_>, running: &EventLoop) -> PyResult<Arc<Self>> {
        let ((writer, reader), (sender, receiver)) = (UnixStream::pair()?, mpsc::channel());
        writer.set_nonblocking(true)?;
        reader.set_nonblocking(true)?;
        let bell = Arc::new(Self {
            jobs: sender,
            writer,
            reader,
        });
        let listener = Listener {
            bell: bell.clone(),
            jobs: Mutex::new(receiver),
        };
        running.add_reader(py, bell.reader.as_raw_fd(), listener)?;
        Ok(bell)
    }

    /// Has the loop run `job` on its next turn. If the loop is closed, the job is dropped.
    pub fn ring(&self, job: impl Job) {
        match self.jobs.send(Box::new(job)) {
            Ok(()) => self.sound(),
            // With the GIL, or its task would keep its permits until the next call from Python.
            Err(unsent) => _ = Python::try_attach(|_| drop(unsent)),
        }
    }

    fn sound(&self) {
        // A socket that is full is readable already.
        let _ = (&self.writer).write(&[0]);
    }
}

#[pymethods]
impl Listener {
    fn __call__(&self, py: Python<'_>) -> PyResult<()> {
        // The socket first: a job that comes after this look at the channel rings again.
        let _ = (&self.bell.reader).read(&mut [0; 256]);
        let next = || lock(&self.jobs).try_recv().ok();
        let outcome = std::iter::from_fn(next).try_for_each(|job| job(py));
        outcome.inspect_err(|_| self.bell.sound())
    }
}
