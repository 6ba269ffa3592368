//! Stores outside the process, behind one trait.
//!
//! The engine gives a [`Backend`] one [`Command`] for one budget, and gets a [`Response`]. What a
//! call does when there is none is the limiter's [`OnStoreError`].

mod command;
#[cfg(any(
    feature = "memcached",
    feature = "sqlite",
    all(test, not(paceline_loom))
))]
mod driver;
#[cfg(feature = "memcached")]
mod memcached;
mod options;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(
    feature = "memcached",
    feature = "redis",
    feature = "sqlite",
    all(test, not(paceline_loom))
))]
mod timeout;

use std::sync::{Arc, mpsc};
use std::time::Duration;

pub(crate) use command::{
    Amounts, Command, Grant, RemoteWaiter, Response, StoreError, Take, fresh_id,
};
#[cfg(all(test, not(paceline_loom)))]
pub(crate) use driver::Memory;
pub use options::OnStoreError;
pub(crate) use options::{Location, StoreOptions};

#[cfg(all(feature = "redis", target_os = "linux"))]
pub use self::redis::ReplyReader;
use crate::key::StoredKey;
use crate::table::Identity;
use crate::{Error, Key, Limits};

/// Whether this build has any backend. Where it has none, a test of this lets the compiler leave out
/// the code that makes round trips.
pub(crate) const IS_ANY_BUILT: bool = cfg!(any(
    feature = "memcached",
    feature = "redis",
    feature = "sqlite",
    all(test, not(paceline_loom))
));

/// Gets the outcome of a command. It may wake tasks and submit commands, and must not block.
pub(crate) type Done = Box<dyn FnOnce(Result<Response, StoreError>) + Send>;

/// The budgets of one name in a store, under one caller's limits. A `key` is from [`key_text`], or
/// is empty for a plain limiter.
pub(crate) trait Backend: Send + Sync {
    /// Starts `command` without blocking. `done` is called once, within the store's timeout,
    /// on any thread or before this returns, and with no lock held. A process's commands for one
    /// budget are carried out in order. The child of a `fork` calls none of its parent's.
    fn submit(&self, key: &str, command: Command, done: Done);

    /// Carries out `command`, and blocks for its outcome.
    fn execute(&self, key: &str, command: Command) -> Result<Response, StoreError> {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.submit(key, command, Box::new(move |it| _ = sender.send(it)));
        let dropped = |_| {
            Err(StoreError::Unavailable(
                "the store's thread has ended".into(),
            ))
        };
        receiver.recv().unwrap_or_else(dropped)
    }

    /// The same budgets, over the same connections, under other limits in the order given.
    fn with_limits(&self, limits: &Limits) -> Result<Arc<dyn Backend>, Error>;
}

/// The backend at `url`. It connects to nothing yet, so a store that is down does not stop a start.
/// A lease that is not renewed for `lease_timeout` is released.
#[allow(unused_variables, reason = "every backend is behind a feature")]
pub(crate) fn open(
    url: &str,
    identity: &Identity,
    lease_timeout: Duration,
) -> Result<Arc<dyn Backend>, Error> {
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let without = |kind: &str, feature: &str| -> Result<Arc<dyn Backend>, Error> {
        let why = format!("{kind} store needs paceline's Cargo feature `{feature}`");
        Err(Error::InvalidOption(why))
    };
    match scheme {
        #[cfg(all(test, not(paceline_loom)))]
        "memory" => Ok(Memory::open(url, identity, lease_timeout)),
        #[cfg(feature = "sqlite")]
        "sqlite" => Ok(driver::open(
            sqlite::Sqlite::new(rest)?,
            identity,
            lease_timeout,
        )),
        #[cfg(not(feature = "sqlite"))]
        "sqlite" => without("an SQLite", "sqlite"),
        #[cfg(feature = "memcached")]
        "memcached" => Ok(driver::open(
            memcached::Memcached::new(rest)?,
            identity,
            lease_timeout,
        )),
        #[cfg(not(feature = "memcached"))]
        "memcached" => without("a Memcached", "memcached"),
        #[cfg(feature = "redis")]
        _ => Ok(Arc::new(redis::Redis::new(url, identity, lease_timeout)?)),
        #[cfg(not(feature = "redis"))]
        _ => without("a Redis", "redis"),
    }
}

/// A user's key as printable ASCII, as docs/formats.md gives it. Braces are among the bytes that
/// are escaped, so that no key picks its own slot in a Redis cluster.
pub(crate) fn key_text(key: &(impl Key + ?Sized)) -> String {
    use std::fmt::Write;

    let Some(bytes) = key.as_plain() else {
        let mut text = String::from(":x:");
        key.encode(&mut |bytes| bytes.iter().for_each(|it| _ = write!(text, "{it:02x}")));
        return text;
    };
    let mut text = String::with_capacity(3 + bytes.len());
    text.push_str(":s:");
    for &byte in bytes {
        match byte.is_ascii_alphanumeric() || b"-._:/@".contains(&byte) {
            true => text.push(byte.into()),
            false => _ = write!(text, "%{byte:02X}"),
        }
    }
    text
}

/// The inverse of [`key_text`].
pub(crate) fn key_from_text(text: &str) -> Option<StoredKey> {
    let (kind, mut rest) = text.split_at_checked(3)?;
    let (is_plain, mut bytes) = (kind == ":s:", Vec::new());
    while let Some(&first) = rest.as_bytes().first() {
        if is_plain && first != b'%' {
            bytes.push(first);
            rest = rest.get(1..)?;
        } else {
            let digits;
            (digits, rest) = rest.trim_start_matches('%').split_at_checked(2)?;
            bytes.push(u8::from_str_radix(digits, 16).ok()?);
        }
    }
    Some(StoredKey { is_plain, bytes })
}
