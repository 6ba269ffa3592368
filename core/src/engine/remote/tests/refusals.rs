//! Refusals that are remembered.

use super::*;

#[test]
fn a_flood_reaches_the_store_once_a_second_and_is_told_the_exact_wait() {
    let fixture = Fixture::new();
    let parent = fixture.limiter("100/min", 0);
    let keyed = fixture.keyed("1/min").parent(&parent).build().unwrap();
    assert!((0..10).all(|key| keyed.allow(key, 1)));
    fixture.store.take_commands();
    for step in 0..20 {
        for key in 0..10 {
            let wait = keyed.try_acquire(key, 1).unwrap_err().retry_after();
            assert_eq!(wait, Some(MINUTE - step * 100 * MS));
            assert!(!keyed.allow(key, 1));
            let without_a_wait = Ticket::try_once(keyed.key(key).unwrap().chain(), 1.into());
            assert!(matches!(without_a_wait, Start::Done(Err(_))));
        }
        fixture.clock.advance(100 * MS);
    }
    // In each second, a take for each key and one look at the parent.
    assert_eq!(fixture.store.take_commands().len(), 2 * 11);
}

#[test]
fn a_refusal_ends_at_its_time_and_stops_no_cheaper_call() {
    let fixture = Fixture::new();
    let limiter = fixture.limiter("3/100ms", 2);
    assert!(!limiter.allow(2) && limiter.allow(1) && !limiter.allow(1));
    fixture.clock.advance(100 * MS);
    assert!(limiter.allow(3));
}

#[test]
fn what_this_process_gives_back_or_sees_ends_a_refusal() {
    let fixture = Fixture::new();
    let (limiter, other) = (fixture.limiter("3/day", 0), fixture.limiter("3/day", 0));
    let mut lease = limiter.try_acquire(3).unwrap();
    assert!(!limiter.allow(1) && lease.settle(2) && limiter.allow(1) && !limiter.allow(1));
    other.reset();
    assert!(!limiter.allow(1) && limiter.available() == 3 && limiter.allow(1));
    limiter.pause(MINUTE);
    assert!(!limiter.allow(1));
    limiter.resume();
    assert!(limiter.allow(1));
}

#[test]
fn a_refusal_that_a_reset_has_overtaken_is_not_remembered() {
    let fixture = Fixture::new();
    let limiter = fixture.limiter("1/day", 1);
    fixture.store.hold();
    let mut early = Task::of(Ticket::try_once(limiter.chain(), 1.into()));
    let reply = fixture.store.take_held();
    limiter.reset();
    reply();
    assert_eq!(
        (early.run(), limiter.allow(1)),
        (Refused(Reason::Rate), true)
    );
}

#[test]
fn a_refusal_that_is_read_late_stops_no_call_after_its_end() {
    let fixture = Fixture::new();
    let limiter = fixture.limiter("1/50ms", 1);
    fixture.store.hold();
    let mut late = Task::of(Ticket::try_once(limiter.chain(), 1.into()));
    let reply = fixture.store.take_held();
    fixture.clock.advance(60 * MS);
    reply();
    assert_eq!(late.run(), Refused(Reason::Rate));
    assert!(limiter.allow(1));
}

#[test]
fn only_so_many_refusals_are_kept() {
    let fixture = Fixture::new();
    let keyed = fixture.keyed("1/min").build().unwrap();
    let keys = 2 * super::super::refusals::GENERATION as u64 + 1;
    assert!((0..keys).all(|key| keyed.allow(key, 1) && !keyed.allow(key, 1)));
    fixture.store.take_commands();
    assert!(!keyed.allow(keys - 1, 1) && fixture.takes().is_empty());
    assert!(!keyed.allow(0, 1) && fixture.takes() == [1]);
}
