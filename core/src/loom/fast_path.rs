//! Calls that start on the fast path, and whatever changes under them.

use super::{
    Build, SECOND, WIDE, cases, child, count, explore, key, keyed, plain, queued, rival, shared,
    wait_out,
};
use crate::KeyedLimiter;

/// The rival may lose its first swap to the other take, and make its second after the update.
fn an_update_keeps_a_take_that_tried_again(build: Build) {
    explore(2, move |clock| {
        let limiter = build("1/s burst 3", clock);
        assert!(limiter.allow(0));
        let other = rival(&limiter, |it| it.allow(1));
        assert!(limiter.allow(1));
        limiter.update("4/s").unwrap();
        assert!(other.join());
        assert!((1..=2).contains(&limiter.available()));
    });
}

cases!(an_update_keeps_a_take_that_tried_again {
    of_a_limiter: plain;
    of_a_key: key;
});

/// Beside a reading of the clock that is older than the word, the bucket would look overdrawn.
#[test]
fn a_slow_call_is_not_refused_for_a_later_take() {
    explore(3, |clock| {
        let limiter = plain("1/s burst 2", clock);
        let other = rival(&limiter, |it| it.allow(1));
        clock.advance(2 * SECOND);
        assert_eq!(count([limiter.allow(1), other.join()]), 2);
    });
}

/// There is a permit for the rival at every moment, but not always the same one. A small strict
/// window does not promise this: it would have to read the clock twice for each refusal.
fn a_slow_call_is_not_refused_while_there_is_always_room(limits: &'static str, cost: u64) {
    explore(2, move |clock| {
        let limiter = plain(limits, clock);
        for _ in 0..2 {
            assert!(limiter.allow(cost));
            clock.advance(SECOND / 2);
        }
        let other = rival(&limiter, move |it| it.allow(cost));
        clock.advance(2 * SECOND);
        assert_eq!(count([limiter.allow(cost), other.join()]), 2);
    });
}

cases!(a_slow_call_is_not_refused_while_there_is_always_room {
    second_bucket: "9/min burst 9; 1/s burst 2", 1;
    fixed: "2/s fixed", 1;
    large_strict: "100/s", 50;
    sliding: "2/s sliding 2", 1;
});

/// The clock is read before the word that is swapped, so the reading can be older than that.
mod an_early_reading {
    use super::*;

    #[test]
    fn refuses_nothing() {
        explore(3, |clock| {
            let limiter = shared("1/s burst 3", clock);
            assert!(limiter.allow(1));
            let other = rival(&limiter, |it| it.allow(1));
            clock.advance(5 * SECOND);
            assert_eq!(count([limiter.allow(1), other.join()]), 2);
        });
    }

    #[test]
    fn gives_the_last_permit_once() {
        explore(3, |clock| {
            let limiter = shared("1/s burst 2", clock);
            assert!(limiter.allow(1));
            let other = rival(&limiter, |it| it.allow(1));
            assert_eq!(count([limiter.allow(1), other.join()]), 1);
        });
    }

    /// The debt leaves no permit before the reset, so a grant is one of the two after it.
    #[test]
    fn is_charged_in_full_after_a_reset() {
        explore(3, |clock| {
            let limiter = shared("1/s burst 2", clock);
            limiter.try_acquire(1).unwrap().settle(100);
            let other = rival(&limiter, |it| it.allow(1));
            clock.advance(5 * SECOND);
            limiter.reset();
            assert_eq!(count([other.join()]) + limiter.available(), 2);
        });
    }
}

/// A grant that was charged at a time within the pause would have been refilled already.
fn a_call_that_outlasts_a_pause_is_charged_after_it(
    build: Build,
    is_resumed: bool,
    by_child: bool,
) {
    explore(3, move |clock| {
        let limiter = build("1/s burst 2", clock);
        assert!(limiter.allow(1));
        limiter.pause(if is_resumed { 100 * SECOND } else { 4 * SECOND });
        let caller = by_child.then(|| child("100/s burst 100", &limiter));
        let late = rival(caller.as_ref().unwrap_or(&limiter), |it| it.allow(1));
        clock.advance(5 * SECOND);
        if is_resumed {
            limiter.resume();
        }
        assert!(limiter.allow(0));
        assert_eq!(count([late.join()]) + limiter.available(), 2);
    });
}

cases!(a_call_that_outlasts_a_pause_is_charged_after_it {
    resumed: plain, true, false;
    of_a_key: key, true, false;
    shared_and_resumed: shared, true, false;
    shared_and_expired: shared, false, false;
    of_a_parent_resumed: plain, true, true;
    of_a_parent_expired: plain, false, true;
});

fn a_refill_goes_to_the_waiter_and_not_to_a_newcomer(limits: &'static str) {
    explore(2, move |clock| {
        let limiter = plain(limits, clock);
        assert!(limiter.allow(1));
        let ticket = queued(&limiter, None);
        let newcomer = rival(&limiter, |it| it.allow(1));
        clock.advance(SECOND);
        assert!(!newcomer.join());
        assert!(wait_out(ticket).is_ok());
    });
}

cases!(a_refill_goes_to_the_waiter_and_not_to_a_newcomer {
    gcra: "1/s burst 1";
    bucket: "1/s fixed";
    log: "1/s";
    window: "1/s sliding 2";
});

/// The first take leaves the sum of the closed segments in the cache.
fn a_take_on_a_cached_sum_counts_once(limits: &'static str, capacity: u64) {
    explore(3, move |clock| {
        let limiter = plain(limits, clock);
        clock.advance(SECOND / 2);
        assert!(limiter.allow(capacity - 1));
        let other = rival(&limiter, |it| it.allow(1));
        clock.advance(SECOND);
        assert_eq!(count([limiter.allow(1), other.join()]), 1);
    });
}

cases!(a_take_on_a_cached_sum_counts_once {
    sliding: "2/2s sliding 2", 2;
    large_strict: "100/2s", 100;
});

#[test]
fn a_release_by_a_known_key_wakes_a_waiter() {
    explore(2, |clock| {
        let key = key("1 concurrent", clock);
        assert!(key.allow(1));
        let lease = key.try_acquire(1).unwrap();
        let waiter = rival(&key, |it| it.acquire_blocking(1).is_ok());
        drop(lease);
        assert!(waiter.join());
    });
}

/// "c" holds its place in the overflow budget, and gets a slot of its own meanwhile.
#[test]
fn a_key_with_a_new_slot_gets_no_second_place() {
    explore(2, |clock| {
        let keys = keyed("1 concurrent", clock);
        let [first, _second, _shared] = ["a", "b", "c"].map(|it| keys.try_acquire(it, 1).unwrap());
        drop(first);
        let other = rival(&keys, |it| it.try_acquire("c", 1).is_ok());
        assert!(keys.try_acquire("c", 1).is_err() && !other.join());
    });
}

/// A lease is counted as held, finds the wide one in its place, and is taken out again.
#[test]
fn a_place_that_is_put_back_wakes_a_waiter() {
    explore(3, |clock| {
        let limiter = plain("1 concurrent", clock);
        let waiter = rival(&limiter, |it| {
            drop(it.try_acquire(WIDE));
            it.acquire_blocking(1).is_ok()
        });
        drop(limiter.try_acquire(1));
        assert!(waiter.join());
    });
}

/// The key's take loses the parent's place and wins it on the next try.
#[test]
fn a_lease_from_a_second_try_is_released_at_every_level() {
    explore(3, |clock| {
        let parent = plain("1 concurrent", clock);
        let keys = KeyedLimiter::builder().limits("9 concurrent").max_keys(2);
        let key = keys.parent(&parent).build().unwrap().key("a").unwrap();
        assert!(key.allow(0));
        let other = rival(&parent, |it| it.try_acquire(1).is_ok());
        drop(key.try_acquire(1));
        other.join();
        assert_eq!(parent.available(), 1);
    });
}
