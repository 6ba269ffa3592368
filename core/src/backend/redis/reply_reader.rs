//! Lets an event loop read the reply to its job, if that is the only one, as a thread that blocks
//! does. The reply then wakes one thread and not two.
//!
//! The loop watches one epoll, which holds the socket that it was last lent. A loop may be busy or
//! have stopped, so the I/O thread ends the loan whenever it wakes: for any other job, and at least
//! every 100 ms.

use std::cell::RefCell;
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use super::io_thread::Shared;
use super::lock;
use super::server::ServerId;
use super::stream::Borrower;
use crate::sys::fork;

thread_local! {
    static CURRENT: RefCell<Option<Arc<ReplyReader>>> = const { RefCell::new(None) };
}

/// A file for an event loop to watch. Whenever it is readable, the loop calls [`read`](Self::read).
pub struct ReplyReader {
    epoll: OwnedFd,
    /// Only the loop's thread takes this lock.
    loan: Mutex<Option<Loan>>,
    generation: u8,
}

#[derive(Clone)]
struct Loan {
    lender: Arc<Shared>,
    server: ServerId,
    socket: Arc<TcpStream>,
}

impl ReplyReader {
    /// One that has been lent nothing.
    ///
    /// # Errors
    ///
    /// If the process can open no more files.
    pub fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            loan: Mutex::default(),
            generation: fork::generation(),
        }))
    }

    /// Runs `work` on the loop's thread. If that sends a job that is alone, this reads the reply.
    pub fn during<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self.clone()));
        let result = work();
        CURRENT.set(outer);
        result
    }

    /// Wakes the task whose reply has come. It does not block.
    pub fn read(&self) {
        let Some(loan) = lock(&self.loan).clone() else {
            return;
        };
        if !self.is_ours() || !loan.lender.read_for(self.borrower(), loan.server) {
            self.replace(None);
        }
    }

    /// The one whose [`during`](Self::during) this thread is in.
    pub(super) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(|it| it.borrow().clone()).ok()?
    }

    pub(super) fn borrower(&self) -> Borrower {
        Borrower::Loop(std::ptr::from_ref(self).addr())
    }

    /// Watches a socket that has been lent, in place of any other. False if that fails.
    pub(super) fn watch(
        &self,
        lender: &Arc<Shared>,
        server: ServerId,
        socket: Arc<TcpStream>,
    ) -> bool {
        if (lock(&self.loan).as_ref()).is_some_and(|it| Arc::ptr_eq(&it.socket, &socket)) {
            return true;
        }
        if epoll::add(&self.epoll, &socket, EventData::new_u64(0), EventFlags::IN).is_err() {
            return false;
        }
        let old = self.replace(Some(Loan {
            lender: lender.clone(),
            server,
            socket,
        }));
        if let Some(old) = old.filter(|it| !Arc::ptr_eq(&it.lender, lender)) {
            old.lender.wake();
        }
        true
    }

    fn replace(&self, next: Option<Loan>) -> Option<Loan> {
        let old = std::mem::replace(&mut *lock(&self.loan), next);
        old.inspect(|it| _ = epoll::delete(&self.epoll, &it.socket))
    }

    /// The child of a `fork` leaves the reply to its parent.
    fn is_ours(&self) -> bool {
        self.generation == fork::generation()
    }
}

impl AsRawFd for ReplyReader {
    fn as_raw_fd(&self) -> RawFd {
        self.epoll.as_raw_fd()
    }
}

/// Leaves any reply to the I/O thread.
impl Drop for ReplyReader {
    fn drop(&mut self) {
        if self.is_ours() {
            self.replace(None).inspect(|it| it.lender.wake());
        }
    }
}
