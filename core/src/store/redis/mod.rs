//! Budgets that live in Redis or Valkey: one key each, and one script call for each decision.
//!
//! `script` speaks to the Lua in `lua/`. `client` gets a call through, by way of `routes` to a
//! `node` and one `link` of that, and `news` logs it when that fails. An event loop gets by without
//! blocking where its order can be `posted`.

mod client;
mod deadline;
mod link;
mod news;
mod node;
mod plain;
mod posted;
mod routes;
mod script;
mod signals;
#[cfg(test)]
mod tests;
mod url;

use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use client::Client;
pub(crate) use posted::Posted;
use script::{Request, Rules};

use super::order::fresh_id;
use super::{Answer, Identity, Order};
use crate::{Error, Key, Limits};

/// Names the format of keys and values. Another format takes another prefix.
const PREFIX: &str = "paceline:1:";
/// What is escaped in a user's key. Braces are, so that no key picks its own slot in a cluster.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b':')
    .remove(b'/')
    .remove(b'@');

/// The budgets of one limiter.
pub(crate) struct Redis {
    client: Arc<Client>,
    /// In the order of the stored states.
    limits: Limits,
    rules: Rules,
    stem: String,
}

impl Redis {
    pub(crate) fn new(url: &str, identity: &Identity) -> Result<Self, Error> {
        Ok(Self {
            client: Client::of(url)?,
            limits: identity.limits.clone(),
            rules: Rules::new(&identity.limits)?,
            stem: format!("{PREFIX}{}", identity.label()),
        })
    }

    /// Carries out `order` on the budget whose Redis key ends in `suffix`, which is empty for a
    /// plain limiter, or finishes it if it was `posted`. `None` means that the store failed.
    pub(crate) fn run(&self, suffix: &str, order: Order, posted: Option<Posted>) -> Option<Answer> {
        let id = posted.as_ref().map_or_else(fresh_id, |it| Some(it.id))?;
        let reply = self.with_request(suffix, order, id, |it| self.client.run(it, posted))?;
        script::answer(&reply, &self.limits)
    }

    /// Sends `order` without blocking. `None` means that it was not sent.
    pub(crate) fn post(&self, suffix: &str, order: Order) -> Option<Box<Posted>> {
        self.with_request(suffix, order, fresh_id()?, |it| {
            self.client.post(it).map(Box::new)
        })
    }

    /// What [`run`](Self::run) would give, if that needs no wait.
    pub(crate) fn collect(&self, posted: Box<Posted>) -> Result<Option<Answer>, Box<Posted>> {
        Ok(script::answer(&self.client.collect(posted)?, &self.limits))
    }

    fn with_request<R>(
        &self,
        suffix: &str,
        order: Order,
        id: u64,
        work: impl FnOnce(&Request) -> R,
    ) -> R {
        work(&Request {
            key: &[self.stem.as_bytes(), suffix.as_bytes()].concat(),
            rules: &self.rules,
            order,
            id,
        })
    }

    /// The longest that a call takes.
    pub(crate) fn timeout(&self) -> Duration {
        self.client.url.timeout
    }

    /// How a user's key ends the Redis key.
    pub(crate) fn suffix(key: &(impl Key + ?Sized)) -> String {
        if let Some(bytes) = key.as_plain() {
            let mut suffix = String::with_capacity(3 + bytes.len());
            suffix.extend([":s:"].into_iter().chain(percent_encode(bytes, ESCAPED)));
            return suffix;
        }
        let mut suffix = String::from(":x:");
        key.encode(&mut |bytes| {
            bytes
                .iter()
                .for_each(|byte| _ = write!(suffix, "{byte:02x}"))
        });
        suffix
    }
}

/// The standard library's lock, which shares nothing with other locks that a fork could leave held.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
