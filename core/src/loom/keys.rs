//! Keys that get, keep and lose slots in a table of two.

use super::{SECOND, cases, count, explore, keyed, rival};
use crate::{KeyedLimiter, ManualClock};

/// A table in which "a" has a slot that could be reused, and "busy" has the other.
fn with_an_idle_key(limits: &str, clock: &ManualClock) -> KeyedLimiter {
    let keys = keyed(limits, clock);
    assert!(keys.allow("a", 0));
    std::mem::forget(keys.try_acquire("busy", 1).unwrap());
    keys
}

#[test]
fn two_threads_that_insert_one_key_get_one_budget() {
    explore(3, |clock| {
        let keys = keyed("1/s", clock);
        let other = rival(&keys, |it| it.allow("a", 1));
        assert_eq!(count([keys.allow("a", 1), other.join()]), 1);
    });
}

#[test]
fn two_threads_that_evict_for_one_key_get_one_budget() {
    explore(2, |clock| {
        let keys = keyed("1/s burst 1", clock);
        assert!(keys.allow("a", 0) && keys.allow("b", 0));
        let other = rival(&keys, |it| it.allow("c", 1));
        assert!(count([keys.allow("c", 1), other.join()]) <= 1);
        assert!(!keys.allow("c", 1));
    });
}

fn a_slot_is_not_reused_under_a_take(limits: &'static str) {
    explore(3, move |clock| {
        let keys = with_an_idle_key(limits, clock);
        let other = rival(&keys, |it| it.allow("new", 1));
        let passed = [keys.allow("a", 1), other.join()];
        for (key, passed) in ["a", "new"].into_iter().zip(passed) {
            assert!(!(passed && keys.allow(key, 1)), "{key} was forgotten");
        }
    });
}

cases!(a_slot_is_not_reused_under_a_take {
    bucket: "1/s burst 1";
    log: "1/s";
    window: "1/s sliding 2";
});

#[test]
fn a_look_at_a_key_never_sees_what_the_slots_next_key_spent() {
    explore(2, |clock| {
        let keys = with_an_idle_key("1/s burst 1", clock);
        let other = rival(&keys, |it| it.allow("new", 1));
        assert!(keys.peek("a", 1));
        assert!(other.join());
    });
}

#[test]
fn the_loser_of_a_keys_second_limit_spends_nothing() {
    explore(2, |clock| {
        let keys = with_an_idle_key("2/day fixed; 1/s burst 1", clock);
        let other = rival(&keys, |it| it.allow("a", 1));
        assert_eq!(count([keys.allow("a", 1), other.join()]), 1);
        clock.advance(SECOND);
        assert!(keys.allow("a", 1), "the loser kept its permit");
    });
}

fn a_slot_is_not_reused_under_a_lease(limits: &'static str) {
    explore(3, move |clock| {
        let keys = with_an_idle_key(limits, clock);
        let other = rival(&keys, |it| it.allow("new", 1));
        let lease = keys.try_acquire("a", 1);
        other.join();
        assert!(!(lease.is_ok() && keys.allow("a", 1)), "a was forgotten");
        drop(lease);
        clock.advance(SECOND);
        assert!(
            keys.allow("new", 1),
            "a stray lease is still counted as held"
        );
    });
}

cases!(a_slot_is_not_reused_under_a_lease {
    concurrent: "1 concurrent";
    bucket: "1/s burst 1";
});

#[test]
fn a_slot_is_not_reused_under_a_pause() {
    explore(3, |clock| {
        let keys = with_an_idle_key("1/s", clock);
        let other = rival(&keys, |it| it.allow("new", 1));
        keys.key("a").unwrap().pause(SECOND);
        other.join();
        assert!(!keys.allow("a", 1));
    });
}

/// One call finds no room, and the other finds the slot that a release has just freed.
fn a_key_that_leaves_the_overflow_budget_spends_once(limits: &'static str) {
    explore(2, move |clock| {
        let keys = keyed(limits, clock);
        let [first, _second] = ["a", "b"].map(|key| keys.try_acquire(key, 0).unwrap());
        let other = rival(&keys, |it| it.try_acquire("c", 1));
        drop(first);
        let leases = [keys.try_acquire("c", 1), other.join()];
        assert!(count(leases.each_ref().map(Result::is_ok)) <= 1);
    });
}

cases!(a_key_that_leaves_the_overflow_budget_spends_once {
    bucket: "1/s burst 1";
    log: "1/s";
    window: "1/s sliding 2";
    concurrent: "1 concurrent";
});

#[test]
fn a_release_in_the_overflow_budget_follows_its_key() {
    explore(2, |clock| {
        let keys = keyed("1/s from release", clock);
        let [first, _second] = ["a", "b"].map(|key| keys.try_acquire(key, 0).unwrap());
        let lease = keys.try_acquire("c", 1).unwrap();
        drop(first);
        let other = rival(&keys, |it| it.allow("c", 1));
        drop(lease);
        assert!(!other.join() && !keys.allow("c", 1));
    });
}

#[test]
fn a_release_in_the_overflow_budget_wakes_a_key_that_inherited_it() {
    explore(2, |clock| {
        let keys = keyed("1 concurrent", clock);
        let [first, _second, shared] = ["a", "b", "c"].map(|key| keys.try_acquire(key, 1).unwrap());
        drop(first);
        let waiter = rival(&keys, |it| it.acquire_blocking("d", 1).is_ok());
        drop(shared);
        assert!(waiter.join());
    });
}

/// "new" takes over the slot that "a" is about to count its lease in, and waits behind that.
#[test]
fn a_stray_lease_in_a_reused_slot_strands_no_waiter() {
    explore(3, |clock| {
        let keys = with_an_idle_key("1 concurrent", clock);
        let other = rival(&keys, |it| {
            !it.allow("new", 1) || it.acquire_blocking("new", 1).is_ok()
        });
        let _lease = keys.try_acquire("a", 1);
        assert!(other.join());
    });
}

/// "c" has spent in the overflow budget, and takes over the slot that "a" is about to charge.
fn undoing_a_stray_take_leaves_what_the_new_key_inherited(limits: &'static str) {
    explore(3, move |clock| {
        let keys = keyed(limits, clock);
        let [first, _second] = ["a", "b"].map(|key| keys.try_acquire(key, 0).unwrap());
        assert!(keys.allow("c", 1));
        drop(first);
        let other = rival(&keys, |it| it.try_acquire("c", 0));
        drop(keys.try_acquire("a", 1));
        let _keeps_the_slot = other.join();
        assert!(!keys.allow("c", 1));
    });
}

cases!(undoing_a_stray_take_leaves_what_the_new_key_inherited {
    bucket: "1/s burst 1";
    log: "1/s";
    window: "1/s sliding 2";
});

#[test]
fn a_pause_follows_a_key_out_of_the_overflow_budget() {
    explore(2, |clock| {
        let keys = keyed("1/s burst 9", clock);
        let [first, _second] = ["a", "b"].map(|key| keys.try_acquire(key, 0).unwrap());
        let pauser = rival(&keys, |it| it.key("c").unwrap().pause(SECOND));
        drop(first);
        let _ = keys.allow("c", 1);
        pauser.join();
        assert!(!keys.allow("c", 1));
    });
}

/// The evictor reads the time in one window, and "a" then spends in the window before.
#[test]
fn a_key_is_not_evicted_after_the_wall_clock_steps_back() {
    explore(2, |clock| {
        let keys = keyed("1/min fixed", clock);
        assert!(keys.allow("a", 0) && keys.allow("busy", 0));
        keys.key("busy").unwrap().pause(9999 * SECOND);
        clock.advance(601 * SECOND);
        let other = rival(&keys, |it| it.allow("new", 0));
        clock.set(590 * SECOND);
        let passed = keys.allow("a", 1);
        other.join();
        assert!(!(passed && keys.allow("a", 1)), "a was forgotten");
    });
}
