//! The step of a `burst` or `paced` limit: one word, and arithmetic that was worked out beforehand.

use std::sync::Arc;

use super::budget::Budget;
use super::explain;
use crate::meter::{Linear, Meter, Rule};
use crate::refusal::LimitStatus;
use crate::sys::memory::{OwnedWord, Words};
use crate::sys::sync::Word;

#[derive(Clone)]
pub(super) struct LinearStep {
    pub(super) linear: Linear,
    pub(super) rule: Arc<Rule>,
    /// Its word and that of its refunds, if they are the same for every call.
    pub(super) fixed: Option<(OwnedWord, OwnedWord)>,
    /// How far the rule's time is ahead.
    offset: u64,
}

impl LinearStep {
    /// `None` for any other kind of limit. `fixed` has the hot words and the refunds of the only
    /// budget that the step is for.
    pub(super) fn of(
        rule: &Arc<Rule>,
        offset: u64,
        fixed: Option<&(Words, Words)>,
    ) -> Option<Self> {
        let Some(Meter::Bucket(bucket)) = &rule.meter else {
            return None;
        };
        let own = |(hot, refunds): &(Words, Words)| {
            (
                OwnedWord::new(hot, rule.first_word()),
                OwnedWord::new(refunds, rule.index),
            )
        };
        Some(Self {
            linear: bucket.linear(rule.limit.is_weighted(), offset)?,
            rule: rule.clone(),
            fixed: fixed.map(own),
            offset,
        })
    }

    /// Its word in `budget`, and that of its refunds.
    #[inline(always)]
    pub(super) fn words<'a, 'b: 'a>(
        &'a self,
        budget: impl Fn() -> &'a Budget<'b>,
    ) -> (&'a Word, &'a Word) {
        match &self.fixed {
            Some((word, refunds)) => (word, refunds),
            None => {
                let budget = budget();
                (
                    &budget.hot()[self.rule.first_word()],
                    &budget.refunds()[self.rule.index],
                )
            }
        }
    }

    /// How the limit stands with `word`, at a time that is covered.
    #[inline(always)]
    pub(super) fn status(&self, word: u64, now: u64) -> LimitStatus {
        LimitStatus {
            limit: self.rule.capacity,
            remaining: self.linear.remaining(word, now),
            reset_after: self.until(word, now),
        }
    }

    /// The nanoseconds until a call that `word` has no room for fits, if it ever will.
    #[inline(always)]
    pub(super) fn wait(&self, word: u64, now: u64, cost: u64) -> Option<u64> {
        self.until(word - self.linear.slack(cost), now)
    }

    #[inline(always)]
    fn until(&self, parts: u64, now: u64) -> Option<u64> {
        (self.linear.until(parts, now)).or_else(|| self.until_uncovered(parts, now))
    }

    #[cold]
    #[inline(never)]
    fn until_uncovered(&self, parts: u64, now: u64) -> Option<u64> {
        let Some(Meter::Bucket(bucket)) = &self.rule.meter else {
            return None;
        };
        explain::until(bucket.reaches(parts), now.wrapping_add(self.offset))
    }
}
