//! Windows that `settle` or `update` has put over their count. The model leaves out those of up to
//! 64 permits, which keep only a summary of their debt.

use paceline::Limiter;

use crate::support::*;

const WINDOWS: [&str; 3] = ["10/min", "10/min sliding 4", "10/min fixed"];

/// What it counts as spent, debt included, as an update to a larger limit shows.
fn spent(limiter: &Limiter) -> u64 {
    limiter.update("1000/min").unwrap();
    1000 - limiter.available()
}

#[test]
fn debts_add_up_and_a_refund_pays_them_off_before_it_frees_anything() {
    for limits in WINDOWS {
        for (debt, refund) in (0..=31).flat_map(|debt| (0..=8).map(move |it| (debt, it))) {
            let (limiter, clock) = manual(limits);
            let [mut one, mut other, mut large] =
                [1, 1, 8].map(|cost| limiter.try_acquire(cost).unwrap());
            clock.advance(u32::from(debt % 2 == 1) * SECOND);
            assert!(one.settle(1 + debt) && other.settle(1 + debt) && large.settle(8 - refund));
            let (total, case) = (10 + 2 * debt - refund, (limits, debt, refund));
            assert_eq!(limiter.peek(0), total <= 10, "{case:?}");
            assert!(
                limiter.available() <= 10u64.saturating_sub(total),
                "{case:?}"
            );
            let counted = spent(&limiter);
            // A small window frees only the words that the refunded grant still has.
            let is_exact = debt % 2 == 0 || total >= 10;
            assert!(
                counted >= total && (counted == total || !is_exact),
                "{case:?}: {counted}"
            );
        }
    }
}

#[test]
fn a_debt_too_large_to_count_is_never_worn_down_to_a_fit() {
    for limits in ["64/min", "10000/us", "10000/us sliding 2"] {
        let (limiter, _) = manual(limits);
        let mut large = limiter.try_acquire(limiter.max_cost() - 1).unwrap();
        assert!(limiter.try_acquire(1).unwrap().settle(u64::MAX) && large.settle(0));
        assert!(!limiter.peek(1) && !limiter.peek(0), "{limits}");
    }
}

#[test]
fn a_call_of_no_cost_waits_only_until_the_debt_is_over() {
    for start in [0, 1, 63].map(|nanos| HOUR + nanos * NS) {
        let (limiter, clock) = manual("10/min");
        clock.set(start);
        assert!(limiter.allow(1));
        clock.advance(10 * SECOND);
        assert!(limiter.try_acquire(9).unwrap().settle(10));
        let wait = refused(limiter.try_acquire(0)).1.unwrap();
        assert!(
            (50 * SECOND..50 * SECOND + 64 * NS).contains(&wait),
            "{wait:?}"
        );
        assert_eq!(refused(limiter.try_acquire(1)).1, Some(MINUTE));
        clock.advance(wait - NS);
        assert!(!limiter.allow(0));
        clock.advance(NS);
        assert!(limiter.allow(0) && !limiter.allow(1));
        assert_eq!(spent(&limiter), 10);
    }
}

#[test]
fn a_debt_that_is_over_does_not_add_to_the_next() {
    let (limiter, clock) = manual("10/min");
    for _ in 0..2 {
        clock.advance(MINUTE);
        assert!(limiter.try_acquire(10).unwrap().settle(15));
    }
    assert_eq!(spent(&limiter), 15);
}

#[test]
fn an_update_to_a_smaller_window_and_back_forgets_nothing() {
    for limits in WINDOWS {
        for taken in [9, 10, 11, 25] {
            let (limiter, _) = manual("1000/min");
            assert!(limiter.allow(taken));
            limiter.update(limits).unwrap();
            assert_eq!(limiter.peek(0), taken <= 10, "{limits}");
            assert_eq!(spent(&limiter), taken, "{limits}");
        }
    }
}
