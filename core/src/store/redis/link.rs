//! One connection, and one round trip on it by a deadline.

use std::time::{Duration, Instant};

use redis::{Cmd, Connection, ConnectionLike, RedisError, RedisResult, Value};

use super::plain::Plain;

/// A socket's timeout is set again only if it is further than this from the time that is left.
const TIMEOUT_SLACK: Duration = Duration::from_millis(1);

/// It is dropped unless it is given back to its node with every reply read.
pub(super) struct Link {
    wire: Wire,
    timeout: Duration,
}

pub(super) enum Wire {
    Plain(Plain),
    Tls(Box<Connection>),
}

impl Link {
    pub(super) fn new(wire: Wire) -> Self {
        let timeout = Duration::MAX;
        Self { wire, timeout }
    }

    /// One round trip. The server's own errors are errors too.
    pub(super) fn call(&mut self, command: &Cmd, deadline: Instant) -> RedisResult<Value> {
        self.exchange(deadline, |wire| match wire {
            Wire::Plain(plain) => plain.call(command),
            Wire::Tls(connection) => connection.req_command(command),
        })
    }

    /// The second half of one, for a command that was posted.
    pub(super) fn receive(&mut self, deadline: Instant) -> RedisResult<Value> {
        self.exchange(deadline, |wire| match wire {
            Wire::Plain(plain) => plain.receive(),
            Wire::Tls(connection) => connection.recv_response(),
        })
    }

    pub(super) fn plain(&mut self) -> Option<&mut Plain> {
        match &mut self.wire {
            Wire::Plain(plain) => Some(plain),
            Wire::Tls(_) => None,
        }
    }

    fn exchange(
        &mut self,
        deadline: Instant,
        work: impl FnOnce(&mut Wire) -> RedisResult<Value>,
    ) -> RedisResult<Value> {
        let left = time_left(deadline)?;
        if self.timeout.abs_diff(left) > TIMEOUT_SLACK {
            match &self.wire {
                Wire::Plain(plain) => plain.set_timeout(left)?,
                Wire::Tls(connection) => {
                    connection.set_read_timeout(Some(left))?;
                    connection.set_write_timeout(Some(left))?;
                }
            }
            self.timeout = left;
        }
        let _undisturbed = super::signals::hold();
        work(&mut self.wire)?.extract_error()
    }
}

pub(super) fn time_left(deadline: Instant) -> RedisResult<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() {
        Err(timed_out())
    } else {
        Ok(left)
    }
}

pub(super) fn timed_out() -> RedisError {
    std::io::Error::from(std::io::ErrorKind::TimedOut).into()
}
