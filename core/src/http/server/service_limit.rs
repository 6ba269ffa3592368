//! What is left of a limit, as the IETF's `RateLimit` field states it.

use std::time::Duration;

use smallvec::SmallVec;

use super::policy::{MAX_INTEGER, Policy};

/// The field's name.
pub const SERVICE_LIMIT_HEADER: &str = "ratelimit";

/// Enough for the value of all but a limit with a very long text.
const USUAL_BYTES: usize = 128;

/// The field's value.
#[derive(Debug)]
pub struct ServiceLimit<'a> {
    name: &'a str,
    left: u64,
    window: Option<u64>,
    weight: u64,
}

impl<'a> ServiceLimit<'a> {
    /// Only a key with limits of its own has no `policy`.
    #[inline]
    pub(super) fn new(
        policy: Option<&'a Policy>,
        remaining: u64,
        window: Option<u64>,
        cost: u64,
    ) -> Self {
        Self {
            name: policy.map_or("default", |policy| &policy.name),
            left: remaining.min(MAX_INTEGER),
            window,
            weight: weight(policy, cost).min(MAX_INTEGER),
        }
    }

    pub(super) fn text(&self) -> String {
        let mut text = String::with_capacity(USUAL_BYTES);
        self.write(|part| text.push_str(part));
        text
    }

    /// The same, on the stack.
    #[inline(always)]
    #[must_use]
    pub fn bytes(&self) -> SmallVec<[u8; USUAL_BYTES]> {
        let mut bytes = SmallVec::new();
        self.write(|part| append(&mut bytes, part));
        bytes
    }

    /// Gives `put` its text in parts, since every response has it and `format!` is slow.
    ///
    /// Draft 12 renamed `r` and `t` to `a` and `w`, and a client ignores the parameters that it
    /// does not know, so both pairs are given.
    #[inline]
    fn write(&self, mut put: impl FnMut(&str)) {
        let [mut left, mut window, mut weight] = [itoa::Buffer::new(); 3];
        let left = Some(left.format(self.left));
        let window = self.window.map(|seconds| window.format(seconds));
        let weight = (self.weight != 1).then(|| weight.format(self.weight));
        let parts = [
            ("\"", Some(self.name)),
            ("\";a=", left),
            (";w=", window),
            (";r=", left),
            (";t=", window),
            (";c=", weight),
        ];
        for (key, value) in parts {
            if let Some(value) = value {
                put(key);
                put(value);
            }
        }
    }
}

/// A server's caches are cold by each request, so one copy of this is quicker than twelve.
#[inline(never)]
fn append(bytes: &mut SmallVec<[u8; USUAL_BYTES]>, part: &str) {
    bytes.extend_from_slice(part.as_bytes());
}

#[inline]
fn weight(policy: Option<&Policy>, cost: u64) -> u64 {
    match policy {
        Some(policy) if !policy.weighted => 1,
        _ => cost,
    }
}

/// How many more requests of `cost` fit.
#[inline]
pub(super) fn room(policy: Option<&Policy>, remaining: u64, cost: u64) -> u64 {
    match weight(policy, cost) {
        0 | 1 => remaining,
        weight => remaining / weight,
    }
}

/// Whole seconds, rounded up, and never 0, which would invite a retry at once.
#[inline]
pub(super) fn seconds(time: Duration) -> u64 {
    let rounded = time.as_secs() + u64::from(time.subsec_nanos() > 0);
    rounded.clamp(1, MAX_INTEGER)
}
