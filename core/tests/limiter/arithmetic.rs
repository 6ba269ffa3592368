//! Exactness at the ends of the range, and under a clock that misbehaves.

use std::time::Duration;

use paceline::Reason;

use crate::support::*;

#[test]
fn a_cost_that_can_never_fit_fails_at_once_and_spends_nothing() {
    let (limiter, _) = manual("10/min");
    assert!(limiter.allow(5));
    assert_eq!(refused(limiter.try_acquire(100)), (Reason::TooLarge, None));
    assert_eq!(
        refused(limiter.acquire_blocking(100)),
        (Reason::TooLarge, None)
    );
    assert_eq!((limiter.available(), limiter.max_cost()), (5, 10));
}

#[test]
fn a_huge_cost_never_wraps_into_free_permits() {
    for (limits, at_once) in EVERY_KIND {
        for cost in [u64::MAX, 1 << 63, 1 << 48, 1 << 32] {
            let (limiter, _) = manual(&format!("{limits} weighted"));
            let fits = cost <= limiter.max_cost();
            assert_eq!(limiter.allow(cost), fits, "{limits}, cost {cost}");
            let left = if fits { 0 } else { at_once };
            assert_eq!(drain(&limiter).len() as u64, left, "{limits}, cost {cost}");
        }
    }
}

#[test]
fn a_whole_burst_passes_at_one_instant() {
    assert_eq!(passes(&manual("6000/s burst 6000").0, 7000), 6000);
}

#[test]
fn a_rate_near_one_a_nanosecond_is_not_rounded() {
    let (limiter, clock) = manual("300000000/s burst 300000000");
    let mut total = limiter.allow_up_to(u64::MAX);
    for _ in 0..10_000 {
        clock.advance(MS);
        total += limiter.allow_up_to(u64::MAX);
    }
    assert!((3_299_997_000..=3_300_000_000).contains(&total), "{total}");
}

#[test]
fn permits_accrue_within_a_nanosecond_of_the_rate_over_ten_years() {
    for (count, period) in [
        (1, YEAR),
        (7, HOUR),
        (3, SECOND),
        (999_983, 7 * SECOND),
        (9_999_999_967, SECOND),
        (10_000_000_000, SECOND),
    ] {
        let due = |time: Duration| (count * time.as_nanos() / period.as_nanos()) as u64;
        let burst = due(YEAR) + 1;
        let (limiter, clock) = manual(&format!("{count}/{}s burst {burst}", period.as_secs()));
        assert!(limiter.allow(burst));
        let mut total = 0;
        while clock.now() < 10 * YEAR {
            clock.advance(YEAR / 100 + 7 * NS);
            total += limiter.allow_up_to(u64::MAX);
            let (least, most) = (due(clock.now() - NS), due(clock.now() + NS));
            assert!((least..=most).contains(&total), "{count}/{period:?}");
        }
    }
}

#[test]
fn a_whole_period_brings_the_whole_count() {
    for count in 1..=40 {
        for period in [1001, 1_000_000_007] {
            let (limiter, clock) = manual(&format!("{count}/{period}ns burst {count}"));
            for _ in 0..3 {
                assert!(
                    limiter.allow(count) && !limiter.allow(1),
                    "{count}/{period}ns"
                );
                clock.advance(period * NS);
            }
        }
    }
}

#[test]
fn a_limiter_is_full_after_any_idle_time() {
    let fast = [
        ("1000000/s burst 10", 10),
        ("10000000000/s burst 10", 10),
        ("100/us", 100),
    ];
    for (limits, at_once) in EVERY_KIND.into_iter().chain(fast) {
        let (limiter, clock) = manual(limits);
        for idle in [Duration::ZERO, 12 * HOUR, 10 * YEAR] {
            clock.advance(idle);
            assert_eq!(
                drain(&limiter).len() as u64,
                at_once,
                "{limits} after {idle:?}"
            );
        }
    }
}

#[test]
fn the_largest_counts_are_kept_to_the_permit() {
    for (limits, count) in [
        ("1000000000000000000/10years", 10u64.pow(18)),
        ("1000000000000000000/10years fixed", 10u64.pow(18)),
        ("1000000000000000000/10years sliding 1000", 10u64.pow(18)),
        ("10000000000/s burst 1000000000000000000", 10u64.pow(18)),
        ("10000000000/s bucket 1000000000000000000", 10u64.pow(18)),
        ("100000000000000/day from release", 10u64.pow(14)),
        ("100000000000000 concurrent weighted", 10u64.pow(14)),
    ] {
        let (limiter, _) = manual(limits);
        let _most = limiter.try_acquire(count - 1).expect(limits);
        assert!(!limiter.allow(2), "{limits}");
        assert_eq!(drain(&limiter).len(), 1, "{limits}");
    }
}

#[test]
fn a_window_of_any_count_remembers_each_of_its_segments() {
    for count in (4..=59).map(|bits| 1u64 << bits) {
        for gap in [1, 2, 4, 8, 16] {
            let (limiter, clock) = manual(&format!("{count}/10years sliding 100"));
            for taken in 1..=4 {
                assert!(limiter.allow(1));
                assert_eq!(limiter.available(), count - taken, "{count}, gap {gap}");
                clock.advance(gap * YEAR / 10);
            }
        }
    }
}

#[test]
fn past_its_range_a_limiter_never_wraps() {
    for (limits, at_once) in EVERY_KIND
        .into_iter()
        .chain([("10000000000/s burst 10", 10), ("5000/us", 5000)])
    {
        let (limiter, clock) = manual(limits);
        for time in [60 * YEAR, 300 * YEAR, 584 * YEAR, 600 * YEAR, Duration::MAX] {
            clock.set(time);
            assert_eq!(limiter.peek(0), limiter.allow(0), "{limits} at {time:?}");
            assert!(
                drain(&limiter).len() as u64 <= at_once,
                "{limits} at {time:?}"
            );
        }
    }
}

#[test]
fn a_retry_passes_at_the_stated_time_and_not_a_nanosecond_earlier() {
    for limits in [
        "3/s",
        "100/7s",
        "3/s from release",
        "100/7s from release",
        "3/s burst 4",
        "999983/7s burst 5",
        "7/s paced 3.3%",
        "2/s bucket 7",
        "3/s fixed",
        "10/s sliding 7",
        "3/s burst 4; 5/2s fixed; 20/min",
    ] {
        let (limiter, clock) = manual(limits);
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            clock.advance(rng.u32(..50_000_000) * NS);
            let cost = rng.u64(1..=3);
            while limiter.allow(cost) {}
            clock.advance(refused(limiter.try_acquire(cost)).1.unwrap() - NS);
            assert!(!limiter.allow(cost), "{limits} at {:?}", clock.now());
            clock.advance(NS);
            assert!(limiter.allow(cost), "{limits} at {:?}", clock.now());
        }
    }
}

#[test]
fn a_clock_that_steps_back_and_returns_gives_nothing_new() {
    let (limiter, clock) = manual("10/s burst 1");
    let passed = [1000, 500, 1000].map(|millis| {
        clock.set(millis * MS);
        limiter.allow(1)
    });
    assert_eq!(passed, [true, false, false]);

    for (limits, at_once) in EVERY_KIND {
        let (limiter, clock) = manual(limits);
        let mut leases = Vec::new();
        for millis in [9000, 8500, 9000, 2000, 9000] {
            clock.set(millis * MS);
            leases.extend(drain(&limiter));
        }
        assert_eq!(leases.len() as u64, at_once, "{limits}");
    }
}

#[test]
fn leases_of_the_largest_cost_fill_only_the_limit_that_counts_them() {
    let (limiter, _) = manual("1000 concurrent");
    let leases = (0..2000).flat_map(|_| limiter.try_acquire(u64::MAX));
    assert_eq!(leases.collect::<Vec<_>>().len(), 1000);
}

#[test]
fn a_window_does_not_take_a_very_old_sum_for_a_new_one() {
    for bits in 16..34 {
        let (limiter, clock) = manual("100/s");
        clock.set(10 * MS);
        assert!(limiter.allow(1));
        clock.set(20 * MS * (1 << (bits - 2)) * 4);
        assert!(limiter.allow(100));
        clock.advance(10 * MS);
        assert!(!limiter.peek(1) && !limiter.allow(1), "{bits}");
        assert!(limiter.try_acquire(1).is_err(), "{bits}");
    }
}
