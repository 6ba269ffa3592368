//! A budget for each key.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::limiter::cost_on;
use super::{KeyedBuilder, Limiter};
use crate::engine::{self, Chain, ChainRef, Stats, control, explain};
use crate::key::MAX_KEY_BYTES;
use crate::{AsCost, Cancel, Cost, Error, Key, Lease, Limit, Limits, Reason, Refusal};

/// The same limits for each of many keys. Clones share its state.
///
/// Memory follows the live keys, with no clean-up job. A key of over 4096 bytes is refused.
#[derive(Clone)]
pub struct KeyedLimiter {
    /// The chain that all keys share, with no key filled in.
    pub(super) template: Chain,
    /// How many levels, from the first on, get the caller's key.
    pub(super) keyed: usize,
}

impl KeyedLimiter {
    /// A builder, for options. With none, parse the limits: `"2/5s".parse::<KeyedLimiter>()`.
    pub fn builder() -> KeyedBuilder {
        KeyedBuilder::default()
    }

    /// Runs `call` on the key's chain. `None` if the key is too long.
    #[inline(always)]
    pub(crate) fn with_chain<R>(
        &self,
        key: &impl Key,
        call: impl FnOnce(ChainRef) -> R,
    ) -> Option<R> {
        (self.template).with_key(key, self.keyed, |chain| Some(call(chain)), || None)
    }

    /// [`Limiter::is_remote`].
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn is_remote(&self) -> bool {
        self.template.as_ref().is_remote()
    }

    /// Counts a call whose key is too long.
    #[cold]
    fn too_long(&self) -> Refusal {
        self.template.as_ref().count(false);
        Refusal::outright(Reason::TooLarge)
    }

    fn view(&self, key: impl Key) -> Result<Limiter, Refusal> {
        self.key(key).map_err(|_| self.too_long())
    }

    /// One key as a [`Limiter`], through which it can also be read, paused, updated or be a
    /// parent. The view holds the key and no room.
    pub fn key(&self, key: impl Key) -> Result<Limiter, Error> {
        let too_long = || Error::TooLarge(format!("a key can have at most {MAX_KEY_BYTES} bytes"));
        let view = self.with_chain(&key, |chain| Limiter(chain.to_owned()));
        view.ok_or_else(too_long)
    }

    /// [`Limiter::with_priority`] for every key.
    #[must_use]
    pub fn with_priority(&self, priority: i32) -> Self {
        Self {
            template: self.template.with_priority(priority),
            keyed: self.keyed,
        }
    }

    /// [`Limiter::cost`] for any key.
    pub fn cost(
        &self,
        amounts: impl IntoIterator<Item = (impl AsRef<str>, u64)>,
    ) -> Result<Cost, Error> {
        cost_on(self.template.as_ref(), amounts)
    }

    /// [`Limiter::allow`] for one key.
    #[inline]
    #[must_use]
    pub fn allow(&self, key: impl Key, cost: impl AsCost) -> bool {
        engine::allow_key(&self.template, self.keyed, &key, cost.as_cost())
    }

    /// Sets each of `passed` as if [`allow`](Self::allow) were called on each of `keys` in turn,
    /// in less time than such a loop.
    ///
    /// ```
    /// let sources: paceline::KeyedLimiter = "1/s".parse()?;
    /// let mut passed = [false; 3];
    /// sources.allow_each(&["a", "b", "a"], 1, &mut passed);
    /// assert_eq!(passed, [true, true, false]);
    /// # Ok::<(), paceline::Error>(())
    /// ```
    ///
    /// # Panics
    /// If the two slices differ in length. Nothing is spent then.
    pub fn allow_each<K: Key>(&self, keys: &[K], cost: impl AsCost, passed: &mut [bool]) {
        assert_eq!(
            keys.len(),
            passed.len(),
            "allow_each needs one answer for each key"
        );
        engine::allow_each(&self.template, self.keyed, keys, cost.as_cost(), passed);
    }

    /// [`Limiter::peek`] for one key. It gives a new key no room.
    #[must_use]
    pub fn peek(&self, key: impl Key, cost: impl AsCost) -> bool {
        self.with_chain(&key, |chain| engine::peek(chain, cost.as_cost())) == Some(true)
    }

    /// [`Limiter::allow_up_to`] for one key.
    #[must_use]
    pub fn allow_up_to(&self, key: impl Key, most: u64) -> u64 {
        let taken = self.with_chain(&key, |chain| engine::allow_up_to(chain, most));
        taken.ok_or_else(|| self.too_long()).unwrap_or(0)
    }

    /// [`Limiter::try_acquire`] for one key.
    #[inline]
    pub fn try_acquire(&self, key: impl Key, cost: impl AsCost) -> Result<Lease, Refusal> {
        let call = |chain: ChainRef| engine::try_acquire(chain, cost.as_cost());
        (self.template).with_key(&key, self.keyed, call, || Err(self.too_long()))
    }

    /// [`Limiter::try_acquire_async`] for one key.
    #[cfg(feature = "tokio")]
    pub async fn try_acquire_async(
        &self,
        key: impl Key,
        cost: impl AsCost,
    ) -> Result<Lease, Refusal> {
        match self.is_remote() {
            true => self.view(key)?.try_acquire_async(cost).await,
            false => self.try_acquire(key, cost),
        }
    }

    /// [`Limiter::acquire_blocking`] for one key.
    pub fn acquire_blocking(&self, key: impl Key, cost: impl AsCost) -> Result<Lease, Refusal> {
        self.view(key)?.acquire_blocking(cost)
    }

    /// [`Limiter::acquire_blocking_timeout`] for one key.
    pub fn acquire_blocking_timeout(
        &self,
        key: impl Key,
        cost: impl AsCost,
        timeout: Duration,
    ) -> Result<Lease, Refusal> {
        self.view(key)?.acquire_blocking_timeout(cost, timeout)
    }

    /// [`Limiter::acquire_blocking_cancellable`] for one key.
    pub fn acquire_blocking_cancellable(
        &self,
        key: impl Key,
        cost: impl AsCost,
        timeout: Option<Duration>,
        cancel: &Cancel,
    ) -> Result<Lease, Refusal> {
        let view = self.view(key)?;
        view.acquire_blocking_cancellable(cost, timeout, cancel)
    }

    /// [`Limiter::acquire`] for one key.
    #[cfg(feature = "tokio")]
    pub async fn acquire(&self, key: impl Key, cost: impl AsCost) -> Result<Lease, Refusal> {
        self.view(key)?.acquire(cost).await
    }

    /// [`Limiter::acquire_timeout`] for one key.
    #[cfg(feature = "tokio")]
    pub async fn acquire_timeout(
        &self,
        key: impl Key,
        cost: impl AsCost,
        timeout: Duration,
    ) -> Result<Lease, Refusal> {
        self.view(key)?.acquire_timeout(cost, timeout).await
    }

    /// Refuses the waiters and all later calls of every key, and those of its descendants.
    pub fn close(&self) {
        control::close(self.template.as_ref(), true);
    }

    /// How the calls of all keys have ended.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.template.as_ref().first().0.stats()
    }

    /// The limits that a key has unless it was updated.
    #[must_use]
    pub fn limits(&self) -> Limits {
        self.template.as_ref().first().0.limits()
    }

    /// Replaces the limits of every key that has not been updated itself.
    #[cfg(any(feature = "config", paceline_loom))]
    pub(crate) fn update(&self, limits: &Limits) -> Result<(), Error> {
        control::update_all_keys(self.template.as_ref(), limits)
    }

    /// The [`limits`](Self::limits), and then those of each ancestor.
    pub(crate) fn limits_with_ancestors(&self) -> Vec<Limit> {
        explain::limits_along(self.template.as_ref())
    }

    /// The number of keys that it has room for.
    #[must_use]
    pub fn max_keys(&self) -> u64 {
        self.template.as_ref().first().0.table.max_keys
    }
}

impl FromStr for KeyedLimiter {
    type Err = Error;

    fn from_str(limits: &str) -> Result<Self, Error> {
        Self::builder().limits(limits).build()
    }
}

impl fmt::Debug for KeyedLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits = self.limits().to_string();
        f.debug_tuple("KeyedLimiter").field(&limits).finish()
    }
}
