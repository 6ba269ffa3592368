//! Budgets in Redis or Valkey: one key for each budget, and one script call for each command.
//!
//! `budgets` and `script` turn a command into a `request` for the Lua in `lua/`. The rest is the
//! transport: a URL's `client` hands a `job` to its `io_thread`, whose `pipeline` asks the `router`
//! for a `server`, and sends the job on that server's one `connection`.

mod address;
mod budgets;
mod client;
mod clock;
mod connection;
mod fault;
mod greeting;
mod io_thread;
mod job;
mod merge;
mod migration;
mod outage_log;
mod pipeline;
mod replies;
#[cfg(target_os = "linux")]
mod reply_reader;
mod request;
mod router;
mod script;
mod sentinel;
mod server;
mod stream;
#[cfg(test)]
mod tests;
mod tls;
mod url;
mod verifier;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use budgets::Redis;
#[cfg(target_os = "linux")]
pub use reply_reader::ReplyReader;

/// Locks `mutex`, even if a panic has poisoned it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
