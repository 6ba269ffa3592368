//! A clock for tests, which moves only when told to.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::nanos;
use crate::sync::{Mutex, Word};

/// Something that must hear when a manual clock moves, since no timer will tell it.
pub(crate) trait Listener: Send + Sync {
    fn clock_moved(&self);
}

/// A clock that starts at the Unix epoch and stands still. Moving it wakes the waiters that are
/// due. Clones share one time.
#[derive(Clone, Default)]
pub struct ManualClock(Arc<Shared>);

#[derive(Default)]
struct Shared {
    time: Word,
    /// The latest time from which it has been set.
    highest: Word,
    listeners: Mutex<Vec<Weak<dyn Listener>>>,
}

impl ManualClock {
    /// A clock at the Unix epoch.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// The time since the Unix epoch.
    #[must_use]
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.nanos())
    }

    /// Moves the clock forward.
    pub fn advance(&self, by: Duration) {
        let time = &self.0.time;
        time.change(|old| Some(old.saturating_add(nanos(by))));
        self.announce();
    }

    /// Sets the time since the Unix epoch, which may be a step back.
    pub fn set(&self, to: Duration) {
        self.0.time.change(|old| {
            self.0.highest.raise(old);
            Some(nanos(to))
        });
        self.announce();
    }

    pub(super) fn nanos(&self) -> u64 {
        self.0.time.get()
    }

    pub(super) fn highest(&self) -> u64 {
        self.0.highest.get()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn subscribe(&self, listener: Weak<dyn Listener>) {
        let mut listeners = self.0.listeners.lock();
        if listeners.len() == listeners.capacity() {
            listeners.retain(|listener| listener.strong_count() > 0);
        }
        listeners.push(listener);
    }

    fn announce(&self) {
        // Copied, so that a listener may move the clock or build a limiter on it.
        let listeners = self.0.listeners.lock().clone();
        for listener in listeners.iter().filter_map(Weak::upgrade) {
            listener.clock_moved();
        }
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManualClock").field(&self.now()).finish()
    }
}
