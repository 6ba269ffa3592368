//! `allow_each`, which finds every key's slot and reads the clock before it decides for any.

use super::{SECOND, cases, count, explore, keyed, plain, rival};
use crate::KeyedLimiter;

fn each<const N: usize>(limiter: &KeyedLimiter, keys: [&str; N]) -> [bool; N] {
    let mut passed = [false; N];
    limiter.allow_each(&keys, 1, &mut passed);
    passed
}

fn racing_batches_get_each_permit_once(limits: &'static str) {
    explore(2, move |clock| {
        let keys = keyed(limits, clock);
        assert!(keys.allow("a", 0));
        let other = rival(&keys, |it| each(&it, ["a", "a"]));
        assert_eq!(count(each(&keys, ["a", "a"])) + count(other.join()), 3);
    });
}

cases!(racing_batches_get_each_permit_once {
    bucket: "1/s burst 3";
    log: "3/s";
    several_limits: "1/s burst 9; 3/s fixed";
});

#[test]
fn the_loser_of_a_parent_spends_nothing() {
    explore(2, |clock| {
        let parent = plain("1/s", clock);
        let keys = KeyedLimiter::builder().limits("1/s burst 1").max_keys(2);
        let keys = keys.parent(&parent).build().unwrap();
        let other = rival(&parent, |it| it.allow(1));
        let [passed] = each(&keys, ["a"]);
        assert_eq!(count([passed, other.join()]), 1);
        parent.reset();
        assert_eq!(keys.allow("a", 1), !passed);
    });
}

/// The slot that the batch found for "a" may go to "new" before it is charged.
#[test]
fn a_slot_is_not_reused_under_a_batch() {
    explore(2, |clock| {
        let keys = keyed("1/s burst 1", clock);
        assert!(keys.allow("a", 0) && keys.allow("busy", 1));
        let other = rival(&keys, |it| it.allow("new", 1));
        let passed = [each(&keys, ["busy", "a"])[1], other.join()];
        for (key, passed) in ["a", "new"].into_iter().zip(passed) {
            assert!(!(passed && keys.allow(key, 1)), "{key} was forgotten");
        }
    });
}

#[test]
fn an_update_keeps_the_takes_of_a_racing_batch() {
    explore(2, |clock| {
        let keys = keyed("1/s burst 3", clock);
        assert!(keys.allow("a", 0));
        let other = rival(&keys, |it| each(&it, ["a", "a"]));
        let key = keys.key("a").unwrap();
        key.update("5/s").unwrap();
        assert_eq!(other.join(), [true; 2]);
        assert!((2..=3).contains(&key.available()));
    });
}

fn a_slow_batch_is_not_refused_for_a_later_take(limits: &'static str) {
    explore(2, move |clock| {
        let keys = keyed(limits, clock);
        assert!(keys.allow("a", 0) && keys.allow("b", 0));
        let other = rival(&keys, |it| each(&it, ["b", "a"]));
        clock.advance(2 * SECOND);
        assert!(keys.allow("a", 1));
        assert_eq!(other.join(), [true; 2]);
    });
}

cases!(a_slow_batch_is_not_refused_for_a_later_take {
    one_limit: "1/s burst 2";
    several_limits: "9/min burst 9; 1/s burst 2";
});

/// A grant that was charged at a time within the pause would have been refilled already.
#[test]
fn a_batch_that_outlasts_a_pause_is_charged_after_it() {
    explore(2, |clock| {
        let keys = keyed("1/s burst 2", clock);
        let key = keys.key("a").unwrap();
        key.pause(4 * SECOND);
        let late = rival(&keys, |it| each(&it, ["b", "a"])[1]);
        clock.advance(5 * SECOND);
        assert!(key.allow(0));
        assert_eq!(count([late.join()]) + key.available(), 2);
    });
}

/// A batch claims a slot without searching again, so only the search for a twin keeps these apart.
fn batches_that_insert_one_key_get_one_budget(idle_keys: &'static [&str]) {
    explore(2, move |clock| {
        let keys = keyed("1/s burst 1", clock);
        assert!(idle_keys.iter().all(|key| keys.allow(key, 0)));
        let other = rival(&keys, |it| each(&it, ["new"]));
        let passed = count(each(&keys, ["new"])) + count(other.join());
        assert_eq!(passed + count([keys.allow("new", 1)]), 1);
    });
}

cases!(batches_that_insert_one_key_get_one_budget {
    in_free_slots: &[];
    in_idle_slots: &["a", "b"];
});

#[test]
fn a_batch_does_not_evict_a_key_under_a_take() {
    explore(3, |clock| {
        let keys = keyed("1/s burst 1", clock);
        assert!(keys.allow("a", 0) && keys.allow("busy", 1));
        let other = rival(&keys, |it| each(&it, ["new"]));
        let passed = keys.allow("a", 1);
        other.join();
        assert!(!(passed && keys.allow("a", 1)), "a was forgotten");
    });
}

/// While the batch looks for room, its key spends, is refilled and loses its slot.
#[test]
fn a_batch_is_not_charged_at_the_time_of_its_search_for_room() {
    explore(2, |clock| {
        let keys = keyed("1/s burst 1", clock);
        assert!(keys.allow("b", 0) && keys.allow("c", 0));
        let late = rival(&keys, |it| each(&it, ["a"]));
        let passed = keys.allow("a", 1);
        clock.advance(2 * SECOND);
        let _ = keys.allow("d", 1);
        assert!(count([passed, late.join()[0], keys.allow("a", 1)]) <= 2);
    });
}
