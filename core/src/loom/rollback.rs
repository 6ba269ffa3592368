//! Giving back: by a call that loses a race midway, and by `settle`.

use super::{SECOND, cases, child, count, explore, key, plain, rival};
use crate::{Limiter, ManualClock};

/// Both calls can take from the first limit, and only one from the second.
fn the_loser_of_a_second_limit_spends_nothing(limits: &'static str) {
    explore(2, move |clock| {
        let limiter = plain(&format!("{limits}; 1/s"), clock);
        let other = rival(&limiter, |it| it.allow(1));
        assert_eq!(count([limiter.allow(1), other.join()]), 1);
        clock.advance(2 * SECOND);
        assert!(limiter.allow(1), "the loser kept its permit");
        clock.advance(2 * SECOND);
        assert!(!limiter.allow(1), "the winner's permit came back");
    });
}

cases!(the_loser_of_a_second_limit_spends_nothing {
    token_bucket: "1/day bucket 2";
    fixed: "2/day fixed";
    sliding: "2/day sliding 2";
    strict: "2/day";
});

fn the_loser_of_a_parent_spends_nothing(limits: &'static str) {
    explore(2, move |clock| {
        let parent = plain("1/s", clock);
        let children = [child(limits, &parent), child(limits, &parent)];
        let other = rival(&children[1], |it| it.try_acquire(1));
        let leases = [children[0].try_acquire(1), other.join()];
        assert_eq!(count(leases.each_ref().map(Result::is_ok)), 1);
        parent.reset();
        for (child, lease) in children.iter().zip(&leases) {
            assert_eq!(child.available(), u64::from(lease.is_err()));
        }
    });
}

cases!(the_loser_of_a_parent_spends_nothing {
    gcra: "1/s burst 1";
    strict: "1/s";
    concurrent: "1 concurrent";
});

/// Both calls are held at every level before either takes the last permit.
fn the_loser_of_a_permit_holds_no_place(build: fn(&ManualClock) -> Limiter) {
    explore(2, move |clock| {
        let limiter = build(clock);
        let other = rival(&limiter, |it| it.try_acquire(1));
        let leases = [limiter.try_acquire(1), other.join()];
        assert_eq!(count(leases.each_ref().map(Result::is_ok)), 1);
        drop(leases);
        limiter.update("2 concurrent").unwrap();
        assert_eq!(limiter.available(), 2);
    });
}

cases!(the_loser_of_a_permit_holds_no_place {
    gcra: |clock| plain("1/s burst 1", clock);
    keyed: |clock| key("1/s burst 1", clock);
    strict: |clock| plain("1/s; 2 concurrent", clock);
    parent: |clock| child("1/s", &plain("2 concurrent", clock));
});

/// The loser may have read room in the daily limit, and find only the other used up.
fn the_loser_is_told_the_longest_wait(build: fn(&ManualClock) -> Limiter) {
    explore(2, move |clock| {
        let limiter = build(clock);
        let other = rival(&limiter, |it| it.try_acquire(1).err());
        let refusal = limiter.try_acquire(1).err().xor(other.join()).unwrap();
        assert_eq!(refusal.retry_after(), Some(86400 * SECOND));
    });
}

cases!(the_loser_is_told_the_longest_wait {
    gcra: |clock| plain("1/day burst 1; 1/s burst 1", clock);
    three: |clock| plain("1/day burst 1; 1/s; 9/min", clock);
    parent: |clock| child("1/day burst 1", &plain("1/s", clock));
});

/// The rival can claim one word of the first limit, miss the other, and put its own back.
#[test]
fn a_first_step_that_puts_a_permit_back_wakes_a_waiter() {
    explore(3, |clock| {
        let limiter = plain("2/s; 9/min burst 9", clock);
        let other = rival(&limiter, |it| it.allow(2));
        let got_one = limiter.allow(1);
        assert!(!got_one || limiter.acquire_blocking(1).is_ok());
        assert!(!(other.join() && got_one));
    });
}

fn a_refund_and_a_take_both_count(limits: &'static str) {
    explore(3, move |clock| {
        let limiter = plain(limits, clock);
        let mut lease = limiter.try_acquire(3).unwrap();
        let other = rival(&limiter, |it| it.allow(1));
        lease.settle(1);
        assert!(other.join());
        assert_eq!(limiter.available(), 2);
    });
}

cases!(a_refund_and_a_take_both_count {
    gcra: "1/s burst 4";
    fixed: "4/s fixed";
    sliding: "4/s sliding 2";
});

fn racing_refunds_both_count(limits: &'static str) {
    explore(3, move |clock| {
        let limiter = plain(limits, clock);
        let [mut first, mut second] = [1, 1].map(|cost| limiter.try_acquire(cost).unwrap());
        let other = rival(&(), move |()| second.settle(0));
        first.settle(0);
        other.join();
        assert_eq!(limiter.available(), 2);
    });
}

cases!(racing_refunds_both_count {
    fixed: "2/s fixed";
    sliding: "2/s sliding 2";
    strict: "2/s";
});

#[test]
fn a_refund_to_a_closed_segment_is_not_hidden_by_the_cached_sum() {
    explore(4, |clock| {
        let limiter = plain("4/2s sliding 2", clock);
        let [mut earlier, mut first, mut second] =
            [1, 2, 1].map(|cost| limiter.try_acquire(cost).unwrap());
        clock.advance(SECOND);
        // The cache is then void already, and each racing refund must still give it a new word.
        assert!(limiter.allow(0) && earlier.settle(0));
        let other = rival(&limiter, |it| it.allow(1));
        first.settle(1);
        second.settle(0);
        assert!(other.join());
        assert_eq!(limiter.available(), 2);
    });
}

/// Once the bucket has been full again, the second lease has nothing left to give back.
#[test]
fn a_grant_knows_of_the_refund_that_it_raced() {
    explore(4, |clock| {
        let limiter = plain("1/s burst 4", clock);
        let mut first = limiter.try_acquire(2).unwrap();
        let other = rival(&limiter, |it| it.try_acquire(1).unwrap());
        first.settle(0);
        let mut second = other.join();
        clock.advance(SECOND);
        assert!(limiter.allow(4));
        second.settle(0);
        assert_eq!(limiter.available(), 0);
    });
}

#[test]
fn a_refund_frees_no_permit_that_racing_debt_needs() {
    explore(3, |clock| {
        let limiter = plain("2/min", clock);
        let mut first = limiter.try_acquire(1).unwrap();
        clock.advance(SECOND);
        let mut second = limiter.try_acquire(1).unwrap();
        clock.advance(SECOND);
        let other = rival(&(), move |()| second.settle(0));
        first.settle(2);
        other.join();
        assert!(!limiter.allow(1));
    });
}

/// A server's rule is undone when a later one refuses.
fn an_undo_frees_only_its_own_permit(limits: &'static str) {
    explore(3, move |clock| {
        let limiter = plain(limits, clock);
        let mut first = limiter.try_acquire(1).unwrap();
        // The first permit has come back by itself.
        clock.advance(SECOND);
        assert!(limiter.allow(2));
        let mut second = limiter.try_acquire(1).unwrap();
        let other = rival(&limiter, move |it| (first.undo(), it.allow(1)).1);
        second.undo();
        let passed = count([limiter.allow(1), other.join()]);
        assert!(limiter.available() + passed <= 1);
    });
}

cases!(an_undo_frees_only_its_own_permit {
    bucket: "1/s burst 3";
    log: "3/s";
});
