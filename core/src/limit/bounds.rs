//! The range within which every limit is computed exactly.

use super::unit::{MICROSECOND, SECOND, YEAR};
use super::{Kind, Limit, MILLION};
use crate::Error;
use crate::error::Quoted;

const MAX_COUNT: u64 = 10u64.pow(18);
const MAX_HELD: u64 = 10u64.pow(14);
const MAX_PER_SECOND: u128 = 10u128.pow(10);
const MAX_SEGMENTS: u32 = 1000;

/// A bound that a limit breaks, in words.
pub(super) enum Broken {
    Under(&'static str),
    Over(&'static str),
}
use Broken::{Over, Under};

pub(super) const LONG_PERIOD: Broken = Over("the period can be at most 10 years");

impl Broken {
    /// The error for the limit that was written as `text`.
    pub(super) fn about(self, text: &str) -> Error {
        let text = Quoted(text);
        match self {
            Under(rule) => Error::InvalidLimit(format!("bad limit {text}: {rule}")),
            Over(rule) => Error::TooLarge(format!("bad limit {text}: {rule}")),
        }
    }
}

pub(super) fn check(limit: &Limit) -> Result<(), Broken> {
    check_count(limit)?;
    if limit.kind != Kind::Concurrent {
        check_rate(limit)?;
    }
    let (count, period) = (u128::from(limit.count), u128::from(limit.period));
    let capacity = u128::from(limit.capacity());
    match limit.kind {
        Kind::Gcra { burst: 0 } => {
            Err(Under("the burst must be at least 1, as in `10/s burst 20`"))
        }
        Kind::TokenBucket { size: 0 } => Err(Under(
            "the bucket must hold at least 1, as in `2/min bucket 10`",
        )),
        Kind::Sliding { segments: 0 } => Err(Under(
            "the window needs at least 1 segment, as in `100/2h sliding 4`",
        )),
        Kind::Sliding { segments } if segments > MAX_SEGMENTS => {
            Err(Over("the window can have at most 1000 segments"))
        }
        Kind::Paced { margin_ppm } if margin_ppm > MILLION => {
            Err(Over("the margin can be at most 100%"))
        }
        _ if limit.capacity() > MAX_COUNT => Err(Over("a burst or bucket can be at most 10^18")),
        Kind::Gcra { .. } => check_refill((capacity * period).div_ceil(count)),
        Kind::TokenBucket { .. } => check_refill(capacity.div_ceil(count) * period),
        _ => Ok(()),
    }
}

fn check_count(limit: &Limit) -> Result<(), Broken> {
    match (limit.kind, limit.count) {
        (Kind::Concurrent, 0) => Err(Under("the count must be at least 1, as in `5 concurrent`")),
        (_, 0) => Err(Under(
            "the count must be above 0, as in `10/s`; to let nothing pass, pause the limiter",
        )),
        (Kind::Concurrent | Kind::FromRelease, count) if count > MAX_HELD => Err(Over(
            "the count of a limit that waits for a release can be at most 10^14",
        )),
        (_, count) if count > MAX_COUNT => Err(Over("the count can be at most 10^18")),
        _ => Ok(()),
    }
}

fn check_rate(limit: &Limit) -> Result<(), Broken> {
    if limit.period < MICROSECOND {
        Err(Under(
            "the period must be at least 1 microsecond, as in `10/s` or `1/100ms`",
        ))
    } else if limit.period > 10 * YEAR {
        Err(LONG_PERIOD)
    } else if u128::from(limit.count) * u128::from(SECOND)
        > MAX_PER_SECOND * u128::from(limit.period)
    {
        Err(Over("the rate can be at most 10^10 a second"))
    } else {
        Ok(())
    }
}

fn check_refill(nanos: u128) -> Result<(), Broken> {
    if nanos > u128::from(30 * YEAR) {
        return Err(Over(
            "a whole burst or bucket can take at most 30 years to refill",
        ));
    }
    Ok(())
}
