//! The state of all of a URL's jobs and connections. Nothing here blocks or calls back.
//!
//! A job waits in the queue until its server's connection takes it, and is then in flight. A reply
//! ends it, or puts it back in its old place in the queue. The jobs of one slot stay in order: they
//! leave the queue in order, are in flight to one server at a time, and once one of them has come
//! back, none leaves until the rest have been answered.
//!
//! A command whose connection breaks is sent again, and the script knows it by its id, so it counts
//! once. If over 32 other changes reached the key in between, `on_store_error` may apply instead.
//! After a call that timed out, the next try waits at least one timeout. A stop of the process
//! counts for at most 0.13 s towards a call's timeout. A script that the server has forgotten is
//! sent again.

mod receive;

use std::collections::{HashMap, HashSet};
use std::mem::{replace, take};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use mio::Token;

use super::clock::{Clock, Time};
use super::connection::{Connection, Purpose};
use super::fault::{Fault, Kind};
use super::job::{Job, Outcome};
use super::outage_log::{OutageLog, Report};
use super::router::{Route, Router};
use super::server::{MAX_IDLE, ServerId};
use super::stream::{Borrower, Poller};
use super::url::Url;

/// Bounds a job's redirections and resends, as its deadline also does.
const MAX_SENDS: u8 = 6;
/// The longest sleep while the pipeline is in use. A stop of the process costs jobs at most this.
const MAX_TICK: Duration = Duration::from_millis(100);
/// How long after its last job the pipeline counts as in use.
const LINGER: Duration = Duration::from_secs(1);

/// The jobs of one slot that are in flight.
struct InFlight {
    server: ServerId,
    count: usize,
    /// Whether one has come back to the queue.
    is_draining: bool,
}

pub(super) struct Pipeline {
    url: Arc<Url>,
    poller: Poller,
    router: Router,
    log: OutageLog,
    clock: Clock,
    now: Time,
    #[allow(clippy::vec_box, reason = "a job moves between queues")]
    queue: Vec<Box<Job>>,
    in_flight: HashMap<u16, InFlight>,
    outcomes: Vec<Outcome>,
    jobs_begun: u64,
    last_begun: Time,
    /// No job's deadline is earlier.
    next_deadline: Time,
    /// Whether the I/O thread will wake by itself in time for a new job's deadline.
    is_ticking: bool,
}

impl Pipeline {
    pub(super) fn new(url: Arc<Url>, poller: Poller, log: OutageLog) -> Self {
        Self {
            router: Router::new(&url),
            url,
            poller,
            log,
            clock: Clock::new(),
            now: Time::ZERO,
            queue: Vec::new(),
            in_flight: HashMap::new(),
            outcomes: Vec::new(),
            jobs_begun: 0,
            last_begun: Time::ZERO,
            next_deadline: Time::MAX,
            is_ticking: false,
        }
    }

    /// Writes the only job to its connection, if that is ready. Otherwise it gives the job back.
    /// With a `borrower`, the poll does not watch that connection until the loan ends.
    pub(super) fn try_write(
        &mut self,
        mut job: Box<Job>,
        borrower: Option<Borrower>,
    ) -> Result<ServerId, Box<Job>> {
        let is_ready = |id: &ServerId| {
            let server = &self.router.servers[id];
            server.is_healthy() && (server.connection.as_ref()).is_some_and(Connection::takes_jobs)
        };
        let owner = self.router.owner(job.slot).filter(is_ready);
        let Some(id) = owner.filter(|_| self.is_ticking) else {
            return Err(job);
        };
        self.now = self.clock.now();
        self.recall_from_loop();
        if let Some(connection) = self.router.server(id).connection.as_mut() {
            connection.stream.lent_to = borrower;
            // Before the write, or the I/O thread could be woken for the reply.
            let _ = connection.stream.watch(&self.poller, Token(id));
        }
        self.begin(&mut job);
        self.send(id, job);
        self.flush();
        Ok(id)
    }

    pub(super) fn duplicate_socket(&mut self, id: ServerId) -> Option<Arc<TcpStream>> {
        self.connection(id)?.stream.duplicate()
    }

    pub(super) fn is_lent(&mut self, id: ServerId, to: Borrower) -> bool {
        (self.connection(id)).is_some_and(|it| it.stream.lent_to == Some(to))
    }

    /// Reads a connection for its borrower, if that `reads`. Unless it `keeps` the connection, the
    /// poll watches that again.
    pub(super) fn serve_borrower(
        &mut self,
        id: ServerId,
        reads: bool,
        keeps: bool,
    ) -> Vec<Outcome> {
        if reads {
            self.now = self.clock.now();
            self.receive(id);
        }
        if let Some(connection) = self.connection(id).filter(|_| !keeps) {
            connection.stream.lent_to = None;
        }
        self.flush();
        take(&mut self.outcomes)
    }

    /// Ends any loan to an event loop. It returns the server, whose input may be unread.
    fn recall_from_loop(&mut self) -> Option<ServerId> {
        self.router.servers.iter_mut().find_map(|(&id, server)| {
            let lent_to = &mut server.connection.as_mut()?.stream.lent_to;
            lent_to.take_if(|it| *it != Borrower::Thread).map(|_| id)
        })
    }

    /// Does all that there is to do, given the servers whose sockets are `ready` and the `new` jobs.
    pub(super) fn advance(
        &mut self,
        ready: impl Iterator<Item = ServerId>,
        new: impl Iterator<Item = Box<Job>>,
    ) -> Vec<Outcome> {
        self.now = self.clock.now();
        // Neither another job nor a deadline waits for an event loop.
        let recalled = self.recall_from_loop();
        ready.chain(recalled).for_each(|id| self.receive(id));
        self.check_connections();
        self.expire_jobs();
        for mut job in new {
            self.begin(&mut job);
            self.queue.push(job);
        }
        self.send_queue();
        if let Some(sentinels) = &mut self.router.sentinels
            && self.now < self.last_begun + MAX_IDLE
        {
            sentinels.ask(&mut self.router.servers, &self.url, &self.poller, self.now);
        }
        self.flush();
        take(&mut self.outcomes)
    }

    /// How long the I/O thread may sleep before it calls [`advance`](Self::advance) again.
    pub(super) fn plan_sleep(&mut self) -> Option<Duration> {
        let now = self.clock.now();
        let has_jobs = !self.queue.is_empty() || !self.in_flight.is_empty();
        self.is_ticking = has_jobs || now < self.last_begun + LINGER;
        let tick = (self.is_ticking).then(|| now + MAX_TICK.min(self.url.timeout / 4));
        let deadline = has_jobs.then_some(self.next_deadline);
        let sentinels =
            (self.router.sentinels.as_ref()).filter(|_| now < self.last_begun + MAX_IDLE);
        let question = sentinels.map(|it| it.next_question);
        let connections = (self.router.servers.values()).filter_map(|it| it.connection.as_ref());
        let checks = connections.map(|it| it.next_due().unwrap_or(idle_at(it, &self.url)));
        let wake_at = checks
            .chain([tick, deadline, question].into_iter().flatten())
            .min();
        let sleep = wake_at.map(|it| it.saturating_sub(now));
        self.clock.run_for(sleep);
        sleep
    }

    /// The outcome of a job for which there is no room.
    pub(super) fn refuse(&mut self, job: Box<Job>) -> Outcome {
        let fault = Fault::new(Kind::Unavailable, "too many calls are waiting for it");
        let report = (self.log).call_failed(job.request.key(), &self.url.hosts[0], &fault);
        failure(job, report)
    }

    pub(super) fn close_all(&mut self) {
        let servers = self.router.servers.values_mut();
        (servers.filter_map(|it| it.connection.take()))
            .for_each(|it| it.stream.close(&self.poller));
    }

    fn begin(&mut self, job: &mut Job) {
        (job.number, job.deadline) = (self.jobs_begun, self.now + self.url.timeout);
        (self.jobs_begun, self.last_begun) = (self.jobs_begun + 1, self.now);
        self.next_deadline = self.next_deadline.min(job.deadline);
    }

    /// Ends the connections that have failed to open, are overdue with a reply, or are idle.
    fn check_connections(&mut self) {
        let mut ended = Vec::new();
        for (&id, server) in &mut self.router.servers {
            let Some(connection) = &mut server.connection else {
                continue;
            };
            let opened = connection.stream.finish_connecting(&self.poller, Token(id));
            match (opened, connection.next_due()) {
                (Err(fault), _) => ended.push((id, Some(fault))),
                (_, Some(due)) if due <= self.now => ended.push((id, Some(Fault::timed_out()))),
                (_, None) if idle_at(connection, &self.url) <= self.now => ended.push((id, None)),
                _ => {}
            }
        }
        for (id, fault) in ended {
            self.disconnect(id, fault);
        }
    }

    fn expire_jobs(&mut self) {
        if self.now < self.next_deadline {
            return;
        }
        let mut next = Time::MAX;
        let mut is_late = |job: &Job| {
            if job.deadline > self.now {
                next = next.min(job.deadline);
            }
            job.deadline <= self.now
        };
        let queued: Vec<_> = self.queue.extract_if(.., |job| is_late(job)).collect();
        let connections =
            (self.router.servers.values_mut()).filter_map(|it| it.connection.as_mut());
        let sent: Vec<_> = (connections.flat_map(|it| &mut it.awaited))
            .filter(|(purpose, _)| matches!(purpose, Purpose::Job(job) if is_late(job)))
            .map(|(purpose, _)| replace(purpose, Purpose::Nothing))
            .collect();
        self.next_deadline = next;
        for purpose in sent {
            if let Purpose::Job(job) = purpose {
                self.end_flight(job.slot);
                self.fail(job, &Fault::timed_out());
            }
        }
        for job in queued {
            self.fail(job, &Fault::timed_out());
        }
    }

    /// Sends each queued job that can go, and fails those whose server is backed off.
    fn send_queue(&mut self) {
        self.queue.sort_by_key(|job| job.number);
        let mut held_slots = HashSet::new();
        for mut job in take(&mut self.queue) {
            match self.route(&mut job) {
                Route::Failed(id) => {
                    let fault = self.router.server(id).fault().cloned();
                    self.fail(job, &fault.unwrap_or_else(Fault::timed_out));
                }
                Route::To(id) if !held_slots.contains(&job.slot) && self.may_send(id, job.slot) => {
                    self.send(id, job);
                }
                _ => {
                    held_slots.insert(job.slot);
                    self.queue.push(job);
                }
            }
        }
    }

    /// Finds the job's server, and starts to connect to it if need be.
    fn route(&mut self, job: &mut Job) -> Route {
        let route = self.router.route(job, self.now);
        if let Route::To(id) | Route::Failed(id) = route {
            job.server = id;
        }
        if let Route::To(id) = route
            && (self
                .router
                .server(id)
                .connect(&self.url, &self.poller, self.now))
            .is_none()
        {
            return Route::Failed(id);
        }
        route
    }

    fn may_send(&self, id: ServerId, slot: u16) -> bool {
        (self.router.servers[&id].connection.as_ref()).is_some_and(Connection::takes_jobs)
            && (self.in_flight.get(&slot)).is_none_or(|it| it.server == id && !it.is_draining)
    }

    fn send(&mut self, server: ServerId, mut job: Box<Job>) {
        let first = InFlight {
            server,
            count: 0,
            is_draining: false,
        };
        self.in_flight.entry(job.slot).or_insert(first).count += 1;
        job.server = server;
        let connection = self.router.server(server).connection.as_mut();
        (connection.expect("it takes jobs")).send_job(job, self.now + self.url.timeout);
    }

    fn flush(&mut self) {
        for (&id, server) in &mut self.router.servers {
            if let Some(connection) = &mut server.connection {
                connection.stream.flush();
                // If this fails, the connection's jobs time out, which closes it.
                let _ = connection.stream.watch(&self.poller, Token(id));
            }
        }
    }

    /// Notes that a job of `slot` is no longer in flight.
    fn end_flight(&mut self, slot: u16) {
        match self.in_flight.get_mut(&slot) {
            Some(in_flight) if in_flight.count > 1 => in_flight.count -= 1,
            _ => _ = self.in_flight.remove(&slot),
        }
    }

    /// Queues a job again, whose flight has ended.
    fn retry(&mut self, job: Box<Job>) {
        if job.sends >= MAX_SENDS {
            let fault = Fault::new(Kind::Unavailable, "it was redirected or resent too often");
            return self.fail_call(job, &fault);
        }
        (self.in_flight.entry(job.slot)).and_modify(|it| it.is_draining = true);
        self.queue.push(job);
    }

    /// Ends a job for which its server is unavailable.
    fn fail(&mut self, job: Box<Job>, fault: &Fault) {
        let server = self.router.servers.get(&job.server);
        let address = server.map_or(&self.url.hosts[0], |it| &it.address);
        let report = self.log.server_failed(job.slot, address, fault);
        self.outcomes.push(failure(job, report));
    }

    /// Ends a job that has failed by itself.
    fn fail_call(&mut self, job: Box<Job>, fault: &Fault) {
        let address = &self.router.server(job.server).address;
        let report = self.log.call_failed(job.request.key(), address, fault);
        self.outcomes.push(failure(job, report));
    }
}

fn failure(job: Box<Job>, (error, message): Report) -> Outcome {
    let reply = Err(error);
    Outcome {
        job,
        reply,
        message,
    }
}

/// When a connection that awaits nothing is closed.
fn idle_at(connection: &Connection, url: &Url) -> Time {
    connection.last_due.saturating_sub(url.timeout) + MAX_IDLE
}
