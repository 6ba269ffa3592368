//! The thread that drives a URL's pipeline, and the way that jobs reach it.
//!
//! Jobs gather in an inbox, so those that come together share a write. A job that is alone is
//! written by its own thread, which saves it the wait for the I/O thread to wake. If that thread
//! blocks for the reply, or is an event loop with a `ReplyReader`, it is lent the socket and reads
//! the reply too, unless that is long in coming.
//!
//! The thread starts with the first call and ends with the last limiter, and the child of a `fork`
//! makes its own.

use std::cell::Cell;
use std::io;
use std::mem::take;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mio::{Events, Poll, Token, Waker};

use super::job::{Job, Outcome, Recipient};
use super::lock;
use super::outage_log::OutageLog;
use super::pipeline::Pipeline;
use super::server::ServerId;
use super::stream::{Borrower, Poller, await_input};
use super::url::Url;

/// The most jobs without an outcome. More fail at once.
pub(super) const MAX_JOBS: usize = 100_000;
/// No server has this id.
const WAKER: Token = Token(usize::MAX);

thread_local! {
    static IS_IO_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn is_current() -> bool {
    IS_IO_THREAD.get()
}

/// Once this is dropped, the thread finishes its jobs and ends.
pub(super) struct IoThread(Arc<Shared>);

pub(super) struct Shared {
    /// Held during system calls, though none that blocks. Submitters do not wait for it.
    pipeline: Mutex<Pipeline>,
    #[allow(clippy::vec_box, reason = "a job moves between queues")]
    inbox: Mutex<Vec<Box<Job>>>,
    /// The jobs in the inbox and in the pipeline.
    jobs: AtomicUsize,
    is_dropped: AtomicBool,
    waker: Arc<Waker>,
}

impl IoThread {
    pub(super) fn start(url: Arc<Url>, log: OutageLog) -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let poller = Poller {
            registry: poll.registry().try_clone()?,
            waker: waker.clone(),
        };
        let shared = Arc::new(Shared {
            pipeline: Pipeline::new(url, poller, log).into(),
            inbox: Mutex::default(),
            jobs: AtomicUsize::new(0),
            is_dropped: AtomicBool::new(false),
            waker,
        });
        let (thread, own) = (std::thread::Builder::new(), shared.clone());
        thread
            .name("paceline-redis".into())
            .spawn(move || own.run(poll))?;
        Ok(Self(shared))
    }

    pub(super) fn submit(&self, mut job: Box<Job>) {
        let shared = &*self.0;
        let earlier = shared.jobs.fetch_add(1, SeqCst);
        if earlier >= MAX_JOBS {
            shared.jobs.fetch_sub(1, SeqCst);
            let outcome = lock(&shared.pipeline).refuse(job);
            return outcome.deliver();
        }
        if earlier == 0 {
            match self.write_alone(job) {
                Ok(()) => return,
                Err(unsent) => job = unsent,
            }
        }
        let mut inbox = lock(&shared.inbox);
        inbox.push(job);
        let is_first = inbox.len() == 1;
        drop(inbox);
        if is_first {
            shared.wake();
        }
    }

    /// Writes the only job, and lends the socket to a thread or a loop that will read the reply.
    fn write_alone(&self, job: Box<Job>) -> Result<(), Box<Job>> {
        let Ok(mut pipeline) = self.0.pipeline.try_lock() else {
            return Err(job);
        };
        if let Recipient::Caller(_) = job.recipient {
            let server = pipeline.try_write(job, Some(Borrower::Thread))?;
            let socket = pipeline.duplicate_socket(server);
            drop(pipeline);
            socket.inspect(|it| await_input(it));
            self.0.read_for(Borrower::Thread, server);
            return Ok(());
        }
        #[cfg(target_os = "linux")]
        if let Some(reader) = super::ReplyReader::current() {
            let server = pipeline.try_write(job, Some(reader.borrower()))?;
            let socket = pipeline.duplicate_socket(server);
            drop(pipeline);
            // A job that came meanwhile may have been sent already, and must not wait for the loop.
            let is_alone = self.0.jobs.load(SeqCst) == 1;
            if !(is_alone && socket.is_some_and(|it| reader.watch(&self.0, server, it))) {
                self.0.wake();
            }
            return Ok(());
        }
        pipeline.try_write(job, None).map(drop)
    }
}

/// It takes no lock and waits for nothing, so it is safe on an event loop, on the I/O thread, and
/// in the child of a `fork`.
impl Drop for IoThread {
    fn drop(&mut self) {
        self.0.is_dropped.store(true, SeqCst);
        self.0.wake();
    }
}

impl Shared {
    pub(super) fn wake(&self) {
        let _ = self.waker.wake();
    }

    /// Hands over the reply on a lent connection, if that has come. True if the loan goes on.
    pub(super) fn read_for(&self, borrower: Borrower, server: ServerId) -> bool {
        let pipeline = match borrower {
            Borrower::Thread => Some(lock(&self.pipeline)),
            Borrower::Loop(_) => self.pipeline.try_lock().ok(),
        };
        let Some(mut pipeline) = pipeline else {
            self.wake();
            return false;
        };
        if !pipeline.is_lent(server, borrower) {
            return false;
        }
        // Other jobs' replies are left to the I/O thread, which hands them over in order.
        let reads = self.jobs.load(SeqCst) == 1;
        let keeps = reads && borrower != Borrower::Thread;
        let outcomes = pipeline.serve_borrower(server, reads, keeps);
        drop(pipeline);
        if self.jobs.fetch_sub(outcomes.len(), SeqCst) > outcomes.len() {
            self.wake();
        }
        outcomes.into_iter().for_each(Outcome::deliver);
        keeps
    }

    fn run(&self, mut poll: Poll) {
        IS_IO_THREAD.set(true);
        let (mut events, mut sleep) = (Events::with_capacity(256), None);
        while !(self.is_dropped.load(SeqCst) && self.jobs.load(SeqCst) == 0) {
            // A stop of the process interrupts the poll. Replies that came meanwhile are in time.
            if poll.poll(&mut events, sleep).is_err() {
                let _ = poll.poll(&mut events, Some(Duration::ZERO));
            }
            let mut pipeline = lock(&self.pipeline);
            let new = take(&mut *lock(&self.inbox));
            let ready = events.iter().map(|event| event.token().0);
            let outcomes = pipeline.advance(ready, new.into_iter());
            sleep = pipeline.plan_sleep();
            drop(pipeline);
            self.jobs.fetch_sub(outcomes.len(), SeqCst);
            outcomes.into_iter().for_each(Outcome::deliver);
        }
        lock(&self.pipeline).close_all();
    }
}
