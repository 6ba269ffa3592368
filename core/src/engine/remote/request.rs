//! One command to one budget, and what the process makes of the backend's response or its silence.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::fallback::Receipts;
use super::refusals::{Answer, BELIEVED_FOR};
use super::{CachedRefusal, Grants, Level, RemoteGrant, State, Terms, keeper, wrapped};
use crate::backend::{Amounts, Command, Response, StoreError};
use crate::engine::counts::Count;
use crate::engine::explain::Measure;
use crate::refusal::Refusal;

pub(crate) struct Request {
    level: Level,
    command: Command,
    /// Whether another level times the call.
    follows: bool,
    /// What the fallback gave for the grant that the command corrects, if that came from there.
    receipts: Vec<Receipts>,
}

/// A level's response, or what its policy gives in its place.
pub(crate) struct Reply {
    pub(crate) level: Level,
    /// The calls that were taken.
    pub(crate) grants: Grants,
    /// What stopped the first call that was not.
    pub(crate) refused: Option<CachedRefusal>,
    pub(super) response: Response,
    pub(super) error: Option<StoreError>,
    /// The level's count of changes before it was asked.
    changes: u64,
}

impl Reply {
    /// Whether this process has changed the budget since it was asked.
    pub(crate) fn is_stale(&self) -> bool {
        self.level.changes().load(SeqCst) != self.changes
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.response.pause > 0
    }

    pub(super) fn obstacle(&self) -> Option<Refusal> {
        self.refused.as_ref().map(|it| it.refusal)
    }

    /// The lowest `measure` of any limit's room, or zero during a pause.
    pub(super) fn least_room(&self, measure: Measure) -> u64 {
        let statuses = self.level.terms.limits.iter().zip(&self.response.statuses);
        let rooms = statuses.map(|(limit, it)| measure(&limit.unit, it.remaining));
        rooms.min().filter(|_| !self.is_paused()).unwrap_or(0)
    }
}

impl Request {
    pub(super) fn new(level: Level, command: Command) -> Self {
        Self {
            level,
            command,
            follows: false,
            receipts: Vec::new(),
        }
    }

    pub(super) fn following(self, follows: bool) -> Self {
        Self { follows, ..self }
    }

    pub(super) fn with_receipts(self, receipts: Vec<Receipts>) -> Self {
        Self { receipts, ..self }
    }

    /// Blocks for the reply.
    pub(crate) fn execute(self) -> Reply {
        let (level, command) = (&self.level, self.command.clone());
        let (changes, sent) = (level.changes().load(SeqCst), level.now());
        let outcome = wrapped(|| level.terms.backend.execute(&level.key, command));
        self.reply(changes, sent, outcome)
    }

    /// Gives the reply to `done`, on any thread or before this returns.
    pub(crate) fn submit(self, done: impl FnOnce(Reply) + Send + 'static) {
        let (level, command) = (&self.level, self.command.clone());
        let (changes, sent) = (level.changes().load(SeqCst), level.now());
        let (terms, key) = (level.terms.clone(), level.key.clone());
        let done = move |outcome| done(self.reply(changes, sent, outcome));
        terms.backend.submit(&key, command, Box::new(done));
    }

    fn reply(self, changes: u64, sent: u64, outcome: Result<Response, StoreError>) -> Reply {
        let (level, remote, now) = (&self.level, self.level.remote(), self.level.now());
        let error = outcome.as_ref().err().cloned();
        let usual = match error {
            None => self.note_round_trip(now.saturating_sub(sent)),
            Some(_) => u64::MAX,
        };
        let (response, grants, refused) = remote.with_state(|state| {
            let is_stale = level.changes().load(SeqCst) != changes;
            let (mut response, receipts) = match outcome {
                Ok(response) => {
                    level.mirror(&self.command, &response, is_stale);
                    (response, Vec::new())
                }
                Err(error) => level.respond_alone(&self.command, &self.receipts, &error, state),
            };
            for grant in response
                .grants
                .iter()
                .filter(|_| matches!(self.command, Command::Take(_)))
            {
                state.leases.hold(level, grant);
            }
            let refused = self.refusal(state, &response, error.is_none(), (sent, now));
            if error.is_none() && !is_stale {
                self.remember(state, &response, refused.as_ref(), now);
            }
            // A reply that was slow may have been slow on its way back, which makes its turns late.
            let delay = now.saturating_sub(sent).saturating_sub(usual);
            let grants = self.grants(&mut response, receipts, (now, delay));
            (response, grants, refused)
        });
        if matches!(error, Some(StoreError::Unavailable(_)))
            && matches!(self.command, Command::Take(_) | Command::TakeUpTo(_))
        {
            let calls = grants.0.len().max(1) as u64;
            level.node().options.counts.add(Count::WithoutStore, calls);
        }
        keeper::note_use(level);
        Reply {
            level: self.level,
            grants,
            refused,
            response,
            error,
            changes,
        }
    }

    /// Adds a sample to the usual round trip, and returns what that was. A first or slow sample
    /// may include connecting or a stall, so the estimate falls faster than it rises.
    fn note_round_trip(&self, sample: u64) -> u64 {
        let estimate = &self.level.remote().round_trip;
        let usual = Some(estimate.load(Relaxed)).filter(|&it| it > 0);
        let usual = usual.unwrap_or(sample);
        let next = match sample < usual / 2 {
            true => sample,
            false => usual - usual / 8 + sample.min(3 * usual) / 8,
        };
        estimate.store(next, Relaxed);
        usual
    }

    /// The amounts of the call that `response` has an obstacle for, or would have.
    fn call_after(&self, response: &Response) -> Option<Amounts> {
        match &self.command {
            Command::Look(amounts) => Some(amounts.clone()),
            Command::Take(take) => take.calls.get(response.grants.len()).cloned(),
            Command::TakeUpTo(_) if response.grants.is_empty() => {
                Some(self.level.terms.amounts(1.into()))
            }
            _ => None,
        }
    }

    fn refusal(
        &self,
        state: &State,
        response: &Response,
        is_heard: bool,
        (sent, now): (u64, u64),
    ) -> Option<CachedRefusal> {
        let (level, amounts) = (&self.level, self.call_after(response)?);
        let mut refusal = response.obstacle?;
        refusal.futile = refusal.imposed > level.node().options.max_pause;
        let ahead = match &self.command {
            Command::Take(take) => take.ahead,
            _ => 0,
        };
        let is_filled_here = || {
            let mut limits = level
                .terms
                .limits
                .iter()
                .zip(state.leases.held(level))
                .zip(&amounts);
            limits.any(|((limit, held), amount)| {
                limit.awaits_release() && held.saturating_add(*amount) > limit.count
            })
        };
        Some(CachedRefusal {
            awaits_others: !refusal.timed && !is_filled_here(),
            terms: level.terms.clone(),
            amounts,
            refusal,
            at: now,
            asked_at: sent,
            is_expected: false,
            // A permit that was within reach and not granted is another process's turn.
            may_ask_early: is_heard && response.pause == 0 && refusal.wait > ahead,
        })
    }

    fn remember(
        &self,
        state: &mut State,
        response: &Response,
        refused: Option<&CachedRefusal>,
        now: u64,
    ) {
        let (level, cache) = (&self.level, &mut state.refusals);
        let is_short = refused.is_some() || response.grants.iter().any(|it| it.due_in > 0);
        if is_short && level.terms.is_smooth && matches!(self.command, Command::Take(_)) {
            (level.remote().contended_until).store(now.saturating_add(BELIEVED_FOR), Relaxed);
        }
        let has_room_for = |amounts: &[u64]| {
            let mut rooms = response.statuses.iter().zip(amounts);
            rooms.all(|(status, &amount)| status.remaining >= amount)
        };
        match (refused, &self.command, response.grants.last()) {
            (Some(refused), ..) => cache.insert(level.hash, Answer::Refused(refused.clone())),
            (None, Command::Look(amounts), _) => {
                let stands =
                    |it: &CachedRefusal| it.amounts != *amounts && !has_room_for(&it.amounts);
                if !cache.refused(level.hash).is_some_and(stands) {
                    let status = Terms::tightest(&response.statuses, amounts).status();
                    cache.insert(level.hash, Answer::Fits(amounts.clone(), now, status));
                }
            }
            // A refusal at this level would waste a turn of the leading one.
            (None, _, Some(last)) if self.follows && !has_room_for(&last.amounts) => {
                match level.expected_refusal(&last.amounts, now) {
                    Some(expected) => cache.insert(level.hash, Answer::Refused(expected)),
                    None => cache.forget(level.hash),
                }
            }
            (None, _, Some(_)) => cache.forget(level.hash),
            (None, ..) => {}
        }
    }

    /// Takes the grants out of the response to a take.
    fn grants(
        &self,
        response: &mut Response,
        receipts: Vec<Receipts>,
        (now, delay): (u64, u64),
    ) -> Grants {
        let mut grants = Grants::default();
        if matches!(self.command, Command::Take(_) | Command::TakeUpTo(_)) {
            let (mut statuses, mut receipts) = (response.statuses.clone(), receipts);
            // Backwards, since the statuses are those after the last.
            for grant in response.grants.drain(..).rev() {
                let tightest = Terms::tightest(&statuses, &grant.amounts);
                for (status, amount) in statuses
                    .iter_mut()
                    .zip(&grant.amounts)
                    .filter(|_| grant.due_in == 0)
                {
                    status.remaining = status.remaining.saturating_add(*amount).min(status.limit);
                }
                grants.0.push(RemoteGrant::new(
                    self.level.clone(),
                    grant,
                    receipts.pop(),
                    tightest,
                    (now, delay),
                ));
            }
            grants.0.reverse();
        }
        grants
    }
}
