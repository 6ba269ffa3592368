//! The open `with` blocks of one object, and which lease each of them holds.
//!
//! Python tells `__exit__` nothing about the `__enter__` that it belongs to, and one limiter is
//! entered by many tasks and threads at once. So an exit looks for its lease in this order:
//!
//! 1. The newest one entered by the same frame. That is exact for every `with` statement, also in
//!    a generator that another task or thread finishes.
//! 2. None, if a block is open whose lease no limit waits for. Those are only counted.
//! 3. The newest one entered by the same task or thread: an `ExitStack`, or a wrapper class.
//! 4. One that was released already, or else any. All have the same cost, so the count is right.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::aio;
use crate::lease::Lease;
use crate::raw::FrameId;

#[derive(Default)]
pub struct Blocks {
    /// How many open blocks have nothing to release.
    untracked: AtomicUsize,
    /// Whether `tracked` has entries. Written under its lock; a block reads its own write.
    tracking: AtomicBool,
    /// No Python code runs under this lock.
    tracked: Mutex<Tracked>,
}

/// Which statement opens or closes the block.
#[derive(Clone, Copy)]
pub enum Form {
    With,
    AsyncWith,
}

/// A task or a thread, by an address that is its own while it lives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Owner(usize);

impl Owner {
    fn current(py: Python<'_>, form: Form) -> PyResult<Self> {
        thread_local!(static MARK: u8 = const { 0 });
        let task = match form {
            Form::With => None,
            Form::AsyncWith => aio::current_task(py)?,
        };
        Ok(Self(match task {
            Some(task) => task.as_ptr().addr(),
            None => MARK.with(|mark| std::ptr::from_ref(mark).addr()),
        }))
    }
}

/// The `u64` of each key is the order of entry.
#[derive(Default)]
struct Tracked {
    entered: u64,
    by_frame: BTreeMap<(FrameId, u64), (Owner, Py<Lease>)>,
    by_owner: BTreeMap<(Owner, u64), FrameId>,
}

impl Tracked {
    fn newest_of_frame(&self, frame: FrameId) -> Option<(FrameId, u64)> {
        let (key, _) = self
            .by_frame
            .range((frame, 0)..=(frame, u64::MAX))
            .next_back()?;
        Some(*key)
    }

    fn newest_of_owner(&self, owner: Owner) -> Option<(FrameId, u64)> {
        let ((_, order), frame) = self
            .by_owner
            .range((owner, 0)..=(owner, u64::MAX))
            .next_back()?;
        Some((*frame, *order))
    }

    fn safest(&self) -> Option<(FrameId, u64)> {
        let held_then_age =
            |key: &(FrameId, u64), lease: &Py<Lease>| (!lease.get().is_released(), key.1);
        let (key, _) = self
            .by_frame
            .iter()
            .min_by_key(|(key, (_, lease))| held_then_age(key, lease))?;
        Some(*key)
    }
}

impl Blocks {
    /// Opens a block that holds `lease`, in `frame` or else in the caller's.
    #[inline(always)]
    pub fn enter<'py>(
        &self,
        py: Python<'py>,
        lease: Box<paceline::Lease>,
        form: Form,
        frame: Option<FrameId>,
    ) -> PyResult<Bound<'py, Lease>> {
        // While any block is tracked all are, or an inner exit could take its outer block's lease.
        if !lease.is_awaited() && !self.tracking.load(Relaxed) {
            let lease = Bound::new(py, Lease::untracked(lease))?;
            self.untracked.fetch_add(1, Relaxed);
            return Ok(lease);
        }
        self.track(py, lease, form, frame)
    }

    #[inline(never)]
    fn track<'py>(
        &self,
        py: Python<'py>,
        lease: Box<paceline::Lease>,
        form: Form,
        frame: Option<FrameId>,
    ) -> PyResult<Bound<'py, Lease>> {
        let frame = frame.unwrap_or_else(|| FrameId::current(py));
        let owner = Owner::current(py, form)?;
        let lease = Bound::new(py, Lease::boxed(lease))?;
        let mut tracked = self.lock();
        tracked.entered += 1;
        let order = tracked.entered;
        tracked
            .by_frame
            .insert((frame, order), (owner, lease.clone().unbind()));
        tracked.by_owner.insert((owner, order), frame);
        self.tracking.store(true, Relaxed);
        Ok(lease)
    }

    /// Closes the caller's block and releases its lease.
    #[inline]
    pub fn exit(&self, py: Python<'_>, form: Form) -> PyResult<()> {
        if self.tracking.load(Relaxed) {
            let frame = FrameId::current(py);
            if self.release(py, |tracked| tracked.newest_of_frame(frame)) {
                return Ok(());
            }
        }
        if self.uncount() {
            return Ok(());
        }
        let owner = Owner::current(py, form)?;
        if self.release(py, |tracked| {
            tracked.newest_of_owner(owner).or_else(|| tracked.safest())
        }) {
            return Ok(());
        }
        Err(PyRuntimeError::new_err(
            "exit from a `with` block that was not entered on this object",
        ))
    }

    /// [`exit`](Self::exit), if there is no lease to look for.
    #[inline]
    pub fn exit_quickly(&self) -> bool {
        !self.tracking.load(Relaxed) && self.uncount()
    }

    #[inline]
    fn uncount(&self) -> bool {
        let one_less = |open: usize| open.checked_sub(1);
        (self.untracked.fetch_update(Relaxed, Relaxed, one_less)).is_ok()
    }

    /// Releases the lease that `pick` names, if it names one.
    fn release(
        &self,
        py: Python<'_>,
        pick: impl FnOnce(&Tracked) -> Option<(FrameId, u64)>,
    ) -> bool {
        let mut tracked = self.lock();
        let found = pick(&tracked).and_then(|key| tracked.by_frame.remove_entry(&key));
        let Some(((_, order), (owner, lease))) = found else {
            return false;
        };
        tracked.by_owner.remove(&(owner, order));
        self.tracking.store(!tracked.by_frame.is_empty(), Relaxed);
        drop(tracked);
        lease.get().release(py);
        true
    }

    fn lock(&self) -> MutexGuard<'_, Tracked> {
        self.tracked.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
