//! The open blocks of one context manager, and the lease that each of them holds.
//!
//! Python tells `__exit__` nothing about the `__enter__` that it belongs to, and many tasks and
//! threads are inside one limiter at once. So an exit takes the first of these that exists:
//!
//! 1. The innermost `with` statement of its own frame. That is exact for every statement, also in
//!    a generator that another task or thread finishes.
//! 2. The newest explicit entry of its task or thread: an `ExitStack`, or a wrapper class.
//! 3. An explicit entry whose lease is released already, or else any. All have the same cost, so
//!    the number of held permits is right.
//! 4. The innermost statement of a calling frame, for a wrapper that overrides only `__exit__`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::{Arc, Mutex, OnceLock};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use super::caller::{Caller, FrameId, TaskId};
use crate::cpython::{Frame, is_only_reference};
use crate::lease::Lease;
use crate::sync::lock;

/// The open blocks. No Python code runs under these locks, and no lease is dropped there.
#[derive(Default)]
pub struct Blocks {
    statements: Mutex<Statements>,
    explicit: OnceLock<Arc<Mutex<ExplicitEntries>>>,
}

/// The leases of the open `with` statements.
#[derive(Default)]
struct Statements {
    /// The last to enter, which needs no hashing if it is also the next to exit.
    newest: Option<(FrameId, Py<Lease>)>,
    /// The others of each frame, the innermost last.
    older: HashMap<FrameId, Vec<Py<Lease>>, BuildHasherDefault<AddressHasher>>,
    /// The lease of the last to exit, whose object the next block may use again.
    spare: Option<Py<Lease>>,
}

impl Statements {
    #[inline]
    fn pop(&mut self, frame: FrameId) -> Option<Py<Lease>> {
        if let Some((_, lease)) = self.newest.take_if(|(it, _)| *it == frame) {
            return Some(lease);
        }
        let leases = self.older.get_mut(&frame)?;
        let lease = leases.pop();
        if leases.is_empty() {
            self.older.remove(&frame);
        }
        lease
    }
}

/// The leases of the blocks that were not entered by a statement, by task and serial number.
#[derive(Default)]
struct ExplicitEntries {
    last_serial: u64,
    leases: BTreeMap<(TaskId, u64), Py<Lease>>,
    /// The keys of the leases that were released before their exit.
    released: BTreeSet<(TaskId, u64)>,
}

impl Blocks {
    /// The lease of a block that has ended, if the program has not kept it.
    #[inline]
    pub fn take_spare<'py>(&self, py: Python<'py>) -> Option<Bound<'py, Lease>> {
        let spare = lock(&self.statements).spare.take()?;
        Some(spare.into_bound(py)).filter(is_only_reference)
    }

    /// Opens a block that holds `lease`.
    #[inline]
    pub fn enter(&self, caller: Caller, lease: Py<Lease>) {
        match caller {
            Caller::Statement(frame) => self.push_statement(frame, lease),
            Caller::Explicit(task) => self.push_explicit(task, lease),
        }
    }

    /// Closes the block that the running `__exit__` belongs to, and returns its lease.
    #[inline]
    pub fn exit(&self, py: Python<'_>) -> PyResult<Py<Lease>> {
        match self.pop_statement(py, FrameId::current(py)) {
            Some(lease) => Ok(lease),
            None => self.exit_from_another_frame(py),
        }
    }

    fn exit_from_another_frame(&self, py: Python<'_>) -> PyResult<Py<Lease>> {
        if let Some(lease) = self.pop_explicit(TaskId::current(py)?) {
            return Ok(lease);
        }
        let mut next = Frame::current(py);
        while let Some(frame) = next {
            if let Some(lease) = self.pop_statement(py, FrameId::of(&frame)) {
                return Ok(lease);
            }
            next = frame.back()?;
        }
        Err(PyRuntimeError::new_err(
            "exit from a `with` block that was not entered on this object",
        ))
    }

    #[inline]
    fn push_statement(&self, frame: FrameId, lease: Py<Lease>) {
        let mut statements = lock(&self.statements);
        if let Some((frame, lease)) = statements.newest.replace((frame, lease)) {
            statements.older.entry(frame).or_default().push(lease);
        }
    }

    #[inline]
    fn pop_statement(&self, py: Python<'_>, frame: FrameId) -> Option<Py<Lease>> {
        let mut statements = lock(&self.statements);
        let lease = statements.pop(frame)?;
        let _unused = statements.spare.replace(lease.clone_ref(py));
        drop(statements);
        Some(lease)
    }

    fn push_explicit(&self, task: TaskId, lease: Py<Lease>) {
        let shared = self.explicit.get_or_init(Arc::default);
        let (weak, mut entries) = (Arc::downgrade(shared), lock(shared));
        entries.last_serial += 1;
        let key = (task, entries.last_serial);
        lease.get().on_release(move || {
            if let Some(shared) = weak.upgrade() {
                let mut entries = lock(&shared);
                if entries.leases.contains_key(&key) {
                    entries.released.insert(key);
                }
            }
        });
        entries.leases.insert(key, lease);
    }

    fn pop_explicit(&self, task: TaskId) -> Option<Py<Lease>> {
        let mut entries = lock(self.explicit.get()?);
        let mut own = entries.leases.range((task, 0)..=(task, u64::MAX));
        let key = *(own.next_back().map(|(key, _)| key))
            .or_else(|| entries.released.first())
            .or_else(|| entries.leases.keys().next())?;
        entries.released.remove(&key);
        entries.leases.remove(&key)
    }
}

/// Hashes an address with one multiplication. Addresses are not chosen by an attacker.
#[derive(Default)]
struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("an address is hashed as a usize");
    }

    fn write_usize(&mut self, address: usize) {
        // The product's low bits are poor, since addresses are aligned.
        self.0 = (address as u64)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(26);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
