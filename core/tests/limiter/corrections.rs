//! Settling a lease, and updating the limits of a limiter in use.

use paceline::{Limiter, Reason};

use crate::support::*;

#[test]
fn settling_for_less_gives_back_the_difference_once() {
    let (limiter, _) = manual("1000/min");
    let mut lease = limiter.try_acquire(800).unwrap();
    assert!(lease.settle(100));
    assert!(!lease.settle(0));
    assert_eq!(limiter.available(), 900);
}

#[test]
fn settling_for_more_leaves_a_debt() {
    let (limiter, clock) = manual("1000/min");
    assert!(limiter.try_acquire(800).unwrap().settle(1200));
    assert_eq!(limiter.available(), 0);
    clock.advance(MINUTE - NS);
    assert!(!limiter.allow(1));
    clock.advance(2 * MINUTE);
    assert_eq!(limiter.available(), 1000);

    let (limiter, _) = manual("1000/min burst 1000");
    assert!(limiter.try_acquire(800).unwrap().settle(1200));
    assert_eq!(refused(limiter.try_acquire(1)).1, Some(201 * 60 * MS));
}

#[test]
fn a_debt_must_be_paid_off_before_a_refund_frees_anything() {
    for (limits, tenth) in [
        ("10/min", 1),
        ("1000/min", 100),
        ("1000/min sliding 4", 100),
    ] {
        let (limiter, _) = manual(limits);
        let mut low = limiter.try_acquire(5 * tenth).unwrap();
        let mut high = limiter.try_acquire(3 * tenth).unwrap();
        assert!(low.settle(9 * tenth) && high.settle(0));
        assert!(limiter.available() <= tenth, "{limits}");
    }
}

#[test]
fn a_debt_counts_from_the_moment_of_settling() {
    let (limiter, clock) = manual("10/min");
    let mut lease = limiter.try_acquire(2).unwrap();
    lease.release();
    clock.advance(30 * SECOND);
    assert!(lease.settle(7));
    for (time, available) in [(59, 3), (60, 5), (89, 5), (90, 10)] {
        clock.set(time * SECOND);
        assert_eq!(limiter.available(), available, "at {time} s");
    }
}

#[test]
fn the_largest_debt_never_wraps() {
    for (limits, _) in EVERY_KIND
        .into_iter()
        .filter(|(text, _)| text.contains('/'))
    {
        let (limiter, clock) = manual(limits);
        clock.advance(HOUR);
        for mut lease in drain(&limiter) {
            assert!(lease.settle(u64::MAX));
        }
        clock.advance(500 * MS);
        assert!(!limiter.allow(1), "{limits}");
    }
}

#[test]
fn a_debt_that_outlasts_the_clock_names_no_time() {
    let (limiter, _) = manual("10/s burst 10");
    assert!(limiter.try_acquire(1).unwrap().settle(u64::MAX));
    assert_eq!(refused(limiter.try_acquire(1)), (Reason::Rate, None));
}

#[test]
fn a_cost_too_large_to_count_is_not_settled_down_to_nothing() {
    let (limiter, _) = manual("10/s paced");
    assert!(limiter.try_acquire(u64::MAX).unwrap().settle(1));
    assert!(!limiter.allow(1));
}

#[test]
fn a_bucket_gives_back_nothing_that_has_already_been_refilled() {
    let (limiter, clock) = manual("1/s burst 10");
    let mut first = limiter.try_acquire(5).unwrap();
    clock.advance(5 * SECOND);
    assert!(limiter.allow(10));
    assert!(first.settle(0));
    assert!(!limiter.allow(1));
}

#[test]
fn a_bucket_gives_back_nothing_that_later_refunds_and_refill_have_covered() {
    let (limiter, clock) = manual("1/s burst 10");
    let [mut small, mut large] = [1, 9].map(|cost| limiter.try_acquire(cost).unwrap());
    assert!(large.settle(0));
    clock.advance(SECOND);
    assert!(limiter.allow(10) && small.settle(0));
    assert!(!limiter.allow(1));
}

#[test]
fn a_window_gives_back_no_old_grant_while_the_clock_has_stepped_back() {
    for limits in ["10/s", "100/s", "10/s fixed", "10/s sliding 2"] {
        let (limiter, clock) = manual(limits);
        clock.set(MINUTE);
        let mut old = limiter.try_acquire(10).unwrap();
        clock.set(HOUR);
        assert!(limiter.allow(limiter.max_cost()));
        clock.set(SECOND);
        assert!(old.settle(0));
        clock.set(HOUR);
        assert!(!limiter.allow(1), "{limits}");
    }
}

#[test]
fn a_window_gives_back_nothing_once_the_grant_has_left_it() {
    for limits in [
        "10/s",
        "100/s",
        "10/s fixed",
        "10/s sliding 2",
        "10/s from release",
    ] {
        let (limiter, clock) = manual(limits);
        let mut old = limiter.try_acquire(10).unwrap();
        old.release();
        clock.advance(2 * SECOND);
        assert!(limiter.allow_up_to(100) >= 10);
        assert!(old.settle(0));
        assert!(!limiter.allow(1), "{limits}");
    }
}

#[test]
fn settling_reaches_parents_and_leaves_counts_of_calls_alone() {
    let (parent, _) = manual("1000/min");
    let limiter = child("2/min unweighted", &parent);
    assert!(limiter.try_acquire(800).unwrap().settle(0));
    assert_eq!(parent.available(), 1000);
    assert_eq!(passes(&limiter, 5), 1);
}

#[test]
fn an_update_keeps_what_was_spent_as_if_taken_now() {
    let (limiter, clock) = manual("10/min");
    assert!(limiter.allow(6));
    clock.advance(50 * SECOND);
    limiter.update("8/min").unwrap();
    assert_eq!(limiter.limits().to_string(), "8/min");
    assert_eq!(limiter.available(), 2);
    assert_eq!(
        refused(limiter.try_acquire(3)),
        (Reason::Rate, Some(MINUTE))
    );
}

#[test]
fn of_two_limits_with_one_period_an_update_follows_the_one_of_its_kind() {
    for (limits, available) in [("30/min", 20), ("30/min burst 30", 25)] {
        let (limiter, clock) = manual("10/min; 10/min burst 10");
        assert!(limiter.allow(10));
        clock.advance(30 * SECOND);
        limiter.update(limits).unwrap();
        assert_eq!(limiter.available(), available, "{limits}");
    }
}

/// On the real clock, where time passes during the update.
#[test]
fn an_update_leaves_an_idle_limiter_idle() {
    let limiter: paceline::Limiter = "5/s burst 5".parse().unwrap();
    std::thread::sleep(20 * MS);
    limiter.update("9/s burst 9").unwrap();
    assert!(limiter.idle_for() >= Some(10 * MS));
}

#[test]
fn leases_stay_held_across_an_update() {
    let (limiter, _) = manual("3 concurrent");
    let mut leases = drain(&limiter);
    limiter.update("2 concurrent; 100/s").unwrap();
    leases.pop();
    assert!(!limiter.peek(1));
    leases.clear();
    assert_eq!(drain(&limiter).len(), 2);
}

#[test]
fn a_lease_from_before_an_update_or_a_reset_gets_no_refund() {
    let (limiter, _) = manual("10/min burst 10");
    let mut lease = limiter.try_acquire(6).unwrap();
    limiter.update("20/min burst 10").unwrap();
    assert!(lease.settle(0));
    let mut lease = limiter.try_acquire(4).unwrap();
    assert!(!limiter.peek(1));
    limiter.reset();
    assert!(limiter.allow(10) && lease.settle(0));
    assert!(!limiter.peek(1));
}

#[test]
fn a_bad_update_changes_nothing() {
    let (limiter, _) = manual("10/min");
    assert!(limiter.allow(4));
    assert!(limiter.update("10/M").is_err());
    assert_eq!(
        (limiter.limits().to_string().as_str(), limiter.available()),
        ("10/min", 6)
    );
}

#[test]
fn a_refund_gains_nothing_from_a_clock_that_has_stepped_back() {
    for limits in [
        "10/min burst 10",
        "10/min bucket 10",
        "10/min fixed",
        "10/min",
    ] {
        let (limiter, clock) = manual(limits);
        clock.set(MINUTE);
        let mut early = limiter.try_acquire(10).unwrap();
        clock.set(HOUR);
        assert!(limiter.allow(10));
        clock.set(MINUTE);
        assert!(early.settle(0));
        clock.set(HOUR);
        assert!(!limiter.allow(1), "{limits}");
    }
}

#[test]
fn a_step_back_from_before_a_limiter_was_built_costs_it_no_refund() {
    let (_earlier, clock) = manual("1/s");
    clock.set(HOUR);
    clock.set(MINUTE);
    let builder = Limiter::builder().limits("10/min burst 10").clock(&clock);
    let limiter = builder.build().unwrap();
    assert!(limiter.try_acquire(10).unwrap().settle(0));
    assert_eq!(limiter.available(), 10);
}
