//! Getting work onto a loop without the GIL: a channel, and a socket pair that the loop watches.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

#[cfg(target_os = "linux")]
use paceline::binding::ReplyReader;
use pyo3::prelude::*;

use super::event_loop::{EventLoop, Job};
use super::per_loop::PerLoop;
use crate::interpreter::{flush_logs, on_deferred_log};
use crate::sync::lock;

pub struct WakePipe {
    jobs: Sender<Box<dyn Job>>,
    /// Whether the loop has been woken and has not yet begun to drain. Further jobs need no write.
    is_woken: AtomicBool,
    /// Both ends are kept together, so that a write cannot raise `SIGPIPE`.
    writer: UnixStream,
    reader: UnixStream,
    /// Gets the reply to a lone try, which then needs no store's thread.
    #[cfg(target_os = "linux")]
    pub replies: Arc<ReplyReader>,
}

impl WakePipe {
    /// The pipe of the running loop. `None` if that cannot watch a socket, or none can be opened.
    pub fn of(py: Python<'_>, running: &EventLoop) -> PyResult<Option<Arc<Self>>> {
        static PIPES: PerLoop<WakePipe> = PerLoop::new();
        PIPES.get_or_install(py, running, || {
            let ((writer, reader), (jobs, receiver)) = (UnixStream::pair()?, mpsc::channel());
            writer.set_nonblocking(true)?;
            reader.set_nonblocking(true)?;
            let pipe = Arc::new(Self {
                jobs,
                is_woken: AtomicBool::new(false),
                writer,
                reader,
                #[cfg(target_os = "linux")]
                replies: ReplyReader::new()?,
            });
            #[cfg(target_os = "linux")]
            {
                let replies = pipe.replies.clone();
                running.add_reader(py, replies.as_raw_fd(), move |_: Python<'_>| {
                    replies.read();
                    Ok(())
                })?;
            }
            // Only the loop keeps the receiver, so closing the loop drops the jobs in the channel.
            let (this, receiver) = (pipe.clone(), Mutex::new(receiver));
            let drain = move |py: Python<'_>| this.drain(py, &receiver);
            running.add_reader(py, pipe.reader.as_raw_fd(), drain)?;
            let weak = Arc::downgrade(&pipe);
            on_deferred_log(move || _ = weak.upgrade().map(|pipe| pipe.send(flush_logs)));
            Ok(pipe)
        })
    }

    /// Has the loop run `job` on its next turn. False if the loop is closed.
    pub fn send(&self, job: impl Job) -> bool {
        self.jobs.send(Box::new(job)).map(|()| self.wake()).is_ok()
    }

    fn wake(&self) {
        if !self.is_woken.swap(true, SeqCst) {
            let _ = (&self.writer).write(&[0]);
        }
    }

    /// Runs the jobs that have been sent. After an error, the next turn of the loop runs the rest.
    fn drain(&self, py: Python<'_>, jobs: &Mutex<Receiver<Box<dyn Job>>>) -> PyResult<()> {
        // The socket is read first, so a job that comes after the last `try_recv` wakes the loop
        // again.
        let _ = (&self.reader).read(&mut [0; 256]);
        self.is_woken.store(false, SeqCst);
        let next = || lock(jobs).try_recv().ok();
        let outcome = std::iter::from_fn(next).try_for_each(|job| job(py));
        outcome.inspect_err(|_| self.wake())
    }
}
