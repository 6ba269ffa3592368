//! A non-blocking stream of bytes to a server, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{self, Shutdown, ToSocketAddrs};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token, Waker};
use rustls::ClientConnection;

use super::address::Address;
use super::fault::{Fault, Kind};
use super::url::Url;

/// The most input that is kept, and so the longest reply.
const MAX_INPUT: usize = 16 << 20;

/// What streams need of the I/O thread's poll.
pub(super) struct Poller {
    pub(super) registry: Registry,
    pub(super) waker: Arc<Waker>,
}

enum Socket {
    Connecting(mpsc::Receiver<io::Result<TcpStream>>),
    Open(TcpStream),
}

/// Who waits for a socket in place of the I/O thread.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Borrower {
    /// A thread that blocks, and gives the socket back within 2 ms.
    Thread,
    /// An event loop, by the address of its `ReplyReader`.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    Loop(usize),
}

pub(super) struct Stream {
    socket: Socket,
    /// What the I/O thread's poll watches the socket for.
    watched: Option<Interest>,
    pub(super) lent_to: Option<Borrower>,
    duplicate: Option<Arc<net::TcpStream>>,
    tls: Option<Box<ClientConnection>>,
    /// Bytes for the server, which go out at the next [`flush`](Self::flush).
    pub(super) output: Vec<u8>,
    /// With TLS, the records that the socket has not taken yet.
    records: Vec<u8>,
    pub(super) input: Vec<u8>,
    /// What each read fills.
    buffer: Box<[u8]>,
}

impl Stream {
    /// Starts to connect, on a thread of its own because a DNS look-up blocks.
    pub(super) fn open(address: &Address, url: &Url, poller: &Poller) -> Result<Self, Fault> {
        let tls = url.tls.as_ref().map(|tls| tls.session(address.host()));
        let tls = tls.transpose()?.map(Box::new);
        let (sender, receiver) = mpsc::channel();
        let (address, timeout, waker) = (address.clone(), url.timeout, poller.waker.clone());
        let thread = std::thread::Builder::new().name("paceline-connect".into());
        thread.spawn(move || {
            let _ = sender.send(connect(&address, timeout).and_then(|socket| {
                socket.set_nonblocking(true)?;
                Ok(TcpStream::from_std(socket))
            }));
            let _ = waker.wake();
        })?;
        Ok(Self {
            socket: Socket::Connecting(receiver),
            watched: None,
            lent_to: None,
            duplicate: None,
            tls,
            output: Vec::new(),
            records: Vec::new(),
            input: Vec::new(),
            buffer: vec![0; 16 << 10].into(),
        })
    }

    /// Takes over the socket, if that has just connected.
    pub(super) fn finish_connecting(&mut self, poller: &Poller, token: Token) -> Result<(), Fault> {
        if let Socket::Connecting(receiver) = &self.socket
            && let Ok(socket) = receiver.try_recv()
        {
            self.socket = Socket::Open(socket?);
            self.watch(poller, token)?;
        }
        Ok(())
    }

    /// Has the poll watch for replies, and for room if there is output, unless the socket is lent.
    pub(super) fn watch(&mut self, poller: &Poller, token: Token) -> io::Result<()> {
        let Socket::Open(socket) = &mut self.socket else {
            return Ok(());
        };
        let wanted = match self.output.is_empty() && self.records.is_empty() {
            true => Some(Interest::READABLE).filter(|_| self.lent_to.is_none()),
            false => Some(Interest::READABLE | Interest::WRITABLE),
        };
        match (self.watched, wanted) {
            (old, new) if old == new => {}
            (_, None) => poller.registry.deregister(socket)?,
            (None, Some(new)) => poller.registry.register(socket, token, new)?,
            (Some(_), Some(new)) => poller.registry.reregister(socket, token, new)?,
        }
        self.watched = wanted;
        Ok(())
    }

    /// The socket, for a borrower to wait on without the pipeline's lock.
    pub(super) fn duplicate(&mut self) -> Option<Arc<net::TcpStream>> {
        #[cfg(unix)]
        if let (Socket::Open(socket), None) = (&self.socket, &self.duplicate) {
            let file = std::os::fd::AsFd::as_fd(socket).try_clone_to_owned();
            self.duplicate = Some(Arc::new(file.ok()?.into()));
        }
        self.duplicate.clone()
    }

    /// Writes as much as the socket takes. An error is left for [`fill`](Self::fill) to find, which
    /// first reads what the server said before it hung up.
    pub(super) fn flush(&mut self) {
        let Socket::Open(socket) = &mut self.socket else {
            return;
        };
        let mut bytes = &mut self.output;
        if let Some(tls) = &mut self.tls {
            // rustls does not get the socket, since its vectored writes can raise SIGPIPE.
            let _ = tls.writer().write_all(bytes);
            bytes.clear();
            bytes = &mut self.records;
            while tls.wants_write() && tls.write_tls(bytes).is_ok() {}
        }
        while !bytes.is_empty() {
            match socket.write(bytes) {
                Ok(written @ 1..) => drop(bytes.drain(..written)),
                _ => return,
            }
        }
    }

    /// Adds all that has arrived to `input`, which may grow even if this fails.
    pub(super) fn fill(&mut self) -> Result<(), Fault> {
        let Socket::Open(socket) = &mut self.socket else {
            return Ok(());
        };
        let buffer = &mut *self.buffer;
        while self.input.len() <= MAX_INPUT {
            let read = match &mut self.tls {
                Some(tls) => tls.read_tls(socket),
                None => socket.read(buffer),
            };
            match (read, &mut self.tls) {
                (Err(error), _) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                (Err(error), _) => return Err(error.into()),
                (Ok(0), _) => return Err(Fault::new(Kind::Disconnected, "it hung up")),
                (Ok(length), None) => {
                    self.input.extend(&buffer[..length]);
                    // The I/O thread's poll reports input only once, so that thread must read on
                    // until it finds none. A borrower need not.
                    if self.watched.is_none() && length < buffer.len() {
                        return Ok(());
                    }
                }
                (Ok(_), Some(tls)) => {
                    tls.process_new_packets()?;
                    while let Ok(length @ 1..) = tls.reader().read(buffer) {
                        self.input.extend(&buffer[..length]);
                    }
                }
            }
        }
        Err(Fault::new(Kind::Unavailable, "its reply is over 16 MiB"))
    }

    /// Dropping would not be enough, since the child of a `fork` may have the socket too.
    pub(super) fn close(self, poller: &Poller) {
        if let Socket::Open(mut socket) = self.socket {
            let _ = poller.registry.deregister(&mut socket);
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

/// Blocks until `socket` has input, for up to 2 ms.
#[allow(unused_variables, reason = "only Unix has duplicates")]
pub(super) fn await_input(socket: &net::TcpStream) {
    #[cfg(unix)]
    if let Ok(timeout) = Duration::from_millis(2).try_into() {
        use rustix::event::{PollFd, PollFlags, poll};

        let _ = poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&timeout));
    }
}

fn connect(address: &Address, timeout: Duration) -> io::Result<net::TcpStream> {
    match address {
        Address::Tcp { host, port } => {
            let resolved: Vec<_> = (&**host, *port).to_socket_addrs()?.collect();
            let mut socket = Err(ErrorKind::AddrNotAvailable.into());
            for (index, address) in resolved.iter().enumerate() {
                // An address that drops packets must leave time for the next.
                let share = timeout / if index + 1 < resolved.len() { 2 } else { 1 };
                socket = socket.or_else(|_| net::TcpStream::connect_timeout(address, share));
            }
            socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket))
        }
        // `TcpStream` reads and writes any stream socket, and its writes never raise SIGPIPE.
        #[cfg(unix)]
        Address::Unix(path) => {
            let socket = std::os::unix::net::UnixStream::connect(path)?;
            Ok(std::os::fd::OwnedFd::from(socket).into())
        }
        #[cfg(not(unix))]
        Address::Unix(_) => Err(ErrorKind::Unsupported.into()),
    }
}
