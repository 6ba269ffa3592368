//! A connection without TLS. The `redis` crate packs its commands and parses its replies, but the
//! socket is ours: the crate's own connections hide theirs, so no event loop could watch them.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use redis::{Cmd, ErrorKind, Parser, RedisConnectionInfo, RedisResult, Value};

use super::url::Address;

/// Holds the reply about the most limits that a budget can have.
const REPLY_BYTES: usize = 2048;

pub(super) struct Plain {
    pub(super) socket: TcpStream,
    is_blocking: bool,
    parser: Parser,
    /// What `collect` has read and not understood.
    unparsed: Vec<u8>,
}

impl Plain {
    /// Connects and logs in. `timeout` bounds each step but the look-up of the name.
    pub(super) fn open(
        address: &Address,
        login: &RedisConnectionInfo,
        timeout: Duration,
    ) -> RedisResult<Self> {
        let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
        for place in (&*address.host, address.port).to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&place, timeout));
        }
        let mut plain = Self {
            socket: socket?,
            is_blocking: true,
            parser: Parser::new(),
            unparsed: Vec::new(),
        };
        plain.socket.set_nodelay(true)?;
        plain.set_timeout(timeout)?;
        if let Some(password) = login.password() {
            let reply = plain.call(redis::cmd("AUTH").arg(login.username()).arg(password))?;
            if reply != Value::Okay {
                return Err((ErrorKind::AuthenticationFailed, "refused").into());
            }
        }
        match login.db() {
            // Any answer shows that the server is not frozen.
            0 => plain.call(&redis::cmd("TIME"))?,
            db => plain.call(redis::cmd("SELECT").arg(db))?.extract_error()?,
        };
        Ok(plain)
    }

    pub(super) fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.socket.set_read_timeout(Some(timeout))?;
        self.socket.set_write_timeout(Some(timeout))
    }

    pub(super) fn call(&mut self, command: &Cmd) -> RedisResult<Value> {
        self.set_blocking(true)?;
        self.socket.write_all(&command.get_packed_command())?;
        self.receive()
    }

    /// Waits for the reply to the last command.
    pub(super) fn receive(&mut self) -> RedisResult<Value> {
        self.set_blocking(true)?;
        let unparsed = std::mem::take(&mut self.unparsed);
        self.parser.parse_value(unparsed.chain(&self.socket))
    }

    /// Sends `command` without blocking. After an error the server has less than all of it.
    pub(super) fn post(&mut self, command: &Cmd) -> io::Result<()> {
        self.set_blocking(false)?;
        // A write would succeed though the server has hung up. A whole burst of orders would then
        // be in doubt, and the script can tell of only a few whether it has had them.
        match self.socket.peek(&mut [0]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => return Err(io::ErrorKind::ConnectionReset.into()),
        }
        self.socket.write_all(&command.get_packed_command())
    }

    /// The reply to a posted command, if it is all there and is a list of numbers. Anything else
    /// is left for [`receive`](Self::receive).
    pub(super) fn collect(&mut self) -> Option<Vec<i64>> {
        let mut buffer = [0; REPLY_BYTES];
        let length = self.socket.read(&mut buffer).ok()?;
        let numbers = match self.unparsed.is_empty() {
            true => numbers_in(&buffer[..length]),
            false => None,
        };
        if numbers.is_none() {
            self.unparsed.extend(&buffer[..length]);
        }
        numbers
    }

    fn set_blocking(&mut self, blocking: bool) -> io::Result<()> {
        if self.is_blocking != blocking {
            self.socket.set_nonblocking(!blocking)?;
            self.is_blocking = blocking;
        }
        Ok(())
    }
}

fn numbers_in(reply: &[u8]) -> Option<Vec<i64>> {
    let value = redis::parse_redis_value(reply).ok()?;
    redis::from_redis_value(value.extract_error().ok()?).ok()
}
