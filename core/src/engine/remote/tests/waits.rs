//! A queue's dealings with its store: order, bounds, and what is given back.

use super::*;

fn tasks(limiter: &Limiter, count: usize) -> Vec<Task> {
    (0..count).map(|_| Task::new(limiter, 1)).collect()
}

#[test]
fn a_queue_asks_once_for_all_that_can_go_and_at_the_time_that_it_was_told() {
    let fixture = Fixture::new();
    let limiter = fixture.limiter("5/s", 5);
    let mut tasks = tasks(&limiter, 7);
    assert_eq!(fixture.takes(), [1, 1]);
    fixture.clock.advance(SECOND - NS);
    assert_eq!(
        (run(&mut tasks), fixture.takes()),
        (vec![Waiting; 7], vec![])
    );
    fixture.clock.advance(NS);
    assert_eq!(fixture.takes(), [5]);
    assert_eq!(run(&mut tasks)[4..], [Granted, Waiting, Waiting]);
}

#[test]
fn a_cheaper_call_neither_passes_a_costly_one_nor_goes_by_what_that_was_told() {
    let fixture = Fixture::new();
    let (limiter, other) = (fixture.limiter("9/min", 0), fixture.limiter("9/min", 8));
    fixture.store.hold();
    let (mut costly, mut cheap) = (Task::new(&limiter, 2), Task::new(&limiter, 1));
    fixture.store.deliver();
    assert_eq!(
        (costly.run(), cheap.run(), other.available()),
        (Waiting, Waiting, 1)
    );
    drop(costly);
    assert_eq!(cheap.run(), Granted);
}

#[test]
fn a_task_holds_up_other_calls_only_once_it_has_had_to_wait() {
    let fixture = Fixture::new();
    let limiter = fixture.limiter("4/min", 0);
    fixture.store.hold();
    let mut first = Task::new(&limiter, 1);
    let mut passing = Task::of(Ticket::try_once(limiter.chain(), 1.into()));
    assert!(first.ticket.as_mut().unwrap().take_obstacle().is_none());
    fixture.store.deliver();
    assert_eq!((first.run(), passing.run()), (Granted, Granted));
    let mut costly = Task::new(&limiter, 3);
    let obstacle = costly.ticket.as_mut().unwrap().take_obstacle().unwrap();
    assert_eq!(obstacle.retry_after(), Some(MINUTE));
    assert!(!limiter.allow(1));
    assert!(limiter.with_priority(1).allow(1));
}

#[test]
fn the_queue_limit_counts_only_those_who_must_wait() {
    let fixture = Fixture::new();
    let limiter = fixture.builder("2/min").queue_limit(2).build().unwrap();
    fixture.store.hold();
    let mut tasks = tasks(&limiter, 6);
    fixture.store.deliver();
    run(&mut tasks);
    let full = Refused(Reason::QueueFull);
    assert_eq!(
        run(&mut tasks),
        [Granted, Granted, Waiting, Waiting, full, full]
    );
    assert_eq!(Task::new(&limiter, 1).run(), full);
}

#[test]
fn a_wait_fails_as_soon_as_it_is_known_to_miss_its_timeout() {
    let fixture = Fixture::new();
    let limiter = fixture.limiter("1/min", 1);
    let join = || [MINUTE - NS, MINUTE].map(|it| Task::of(start(&limiter, 1, Some(it))));
    fixture.store.hold();
    let (_head, before_the_answer) = (Task::new(&limiter, 1), join());
    fixture.store.deliver();
    for mut tasks in [before_the_answer, join()] {
        assert_eq!(run(&mut tasks), [Refused(Reason::Timeout), Waiting]);
    }
}

#[test]
fn a_waiter_hears_of_a_reset_here_at_once_and_of_one_elsewhere_within_a_second() {
    let fixture = Fixture::new();
    let (limiter, other) = (fixture.limiter("1/day", 1), fixture.limiter("1/day", 0));
    let mut tasks = tasks(&limiter, 2);
    limiter.reset();
    assert_eq!(run(&mut tasks), [Granted, Waiting]);
    other.reset();
    fixture.clock.advance(SECOND);
    assert_eq!(tasks[1].run(), Granted);
}

#[test]
fn a_wait_that_is_dropped_gives_back_its_grant_before_or_after_the_reply() {
    for (is_answered, only_tries) in [(false, false), (true, false), (false, true), (true, true)] {
        let fixture = Fixture::new();
        let limiter = fixture.limiter("1/min; 1 concurrent", 0);
        fixture.store.hold();
        let task = match only_tries {
            true => Task::of(Ticket::try_once(limiter.chain(), 1.into())),
            false => Task::new(&limiter, 1),
        };
        if is_answered {
            fixture.store.deliver();
            assert_eq!(limiter.available(), 0);
        }
        drop(task);
        fixture.store.deliver();
        assert_eq!(limiter.available(), 1);
    }
}

#[test]
fn a_stalled_loop_does_not_use_old_grants_beside_new_ones() {
    let fixture = Fixture::new();
    let limiter = fixture.limiter("3/s", 0);
    fixture.store.hold();
    let mut tasks = tasks(&limiter, 6);
    fixture.store.deliver();
    fixture.clock.advance(2 * SECOND);
    run(&mut tasks);
    assert_eq!(
        run(&mut tasks).iter().filter(|it| **it == Granted).count(),
        3
    );
}

#[test]
fn a_loop_that_is_always_late_still_passes() {
    for limits in ["100/s", "100/s paced"] {
        let fixture = Fixture::new();
        let limiter = fixture.limiter(limits, 0);
        fixture.store.hold();
        let mut task = Task::new(&limiter, 1);
        for _ in 0..2 {
            fixture.store.deliver_after(Duration::ZERO);
            fixture.clock.advance(300 * MS);
            task.run();
        }
        assert_eq!(task.state, Granted, "{limits}");
    }
}

/// Tasks at 250 a second, of which the first has gone and the next have their turns, 4 ms apart.
fn reserved(fixture: &Fixture) -> (Limiter, Vec<Task>) {
    let limiter = fixture.limiter("250/s burst 1", 0);
    let mut tasks = tasks(&limiter, 6);
    assert_eq!(run(&mut tasks)[..2], [Granted, Waiting]);
    tasks.remove(0);
    (limiter, tasks)
}

#[test]
fn the_turn_of_a_waiter_that_leaves_goes_to_the_next() {
    let fixture = Fixture::new();
    let (_limiter, mut tasks) = reserved(&fixture);
    tasks.remove(0);
    for gone in 1..=4 {
        fixture.clock.advance(4 * MS);
        assert_eq!(
            run(&mut tasks).iter().filter(|it| **it == Granted).count(),
            gone
        );
    }
}

#[test]
fn turns_that_were_fetched_do_not_pass_a_pause() {
    let fixture = Fixture::new();
    let (limiter, mut tasks) = reserved(&fixture);
    limiter.pause(SECOND);
    for _ in 0..999 {
        fixture.clock.advance(MS);
        assert_eq!(run(&mut tasks), [Waiting; 5]);
    }
    fixture.clock.advance(MS);
    assert_eq!(run(&mut tasks)[..2], [Granted, Waiting]);
}

#[test]
fn a_higher_priority_gets_the_first_turn_that_was_not_fetched() {
    let fixture = Fixture::new();
    let (limiter, mut tasks) = reserved(&fixture);
    let mut urgent = Task::new(&limiter.with_priority(1), 1);
    for _ in 0..12 {
        fixture.clock.advance(MS);
        run(&mut tasks);
    }
    assert_eq!((urgent.run(), tasks[2].run()), (Granted, Waiting));
}

#[test]
fn an_update_keeps_what_was_spent_and_reaches_the_waiters() {
    let fixture = Fixture::new();
    let limiter = fixture.limiter("10/min", 10);
    let mut tasks = tasks(&limiter, 3);
    limiter.update("9/min").unwrap();
    assert_eq!(run(&mut tasks), [Waiting; 3]);
    limiter.update("12/min").unwrap();
    run(&mut tasks);
    assert_eq!(run(&mut tasks), [Granted, Granted, Waiting]);
    assert_eq!(
        (limiter.limits().to_string(), limiter.max_cost()),
        ("12/min".into(), 12)
    );
}

#[test]
fn an_update_of_one_key_lasts_until_its_reset() {
    let fixture = Fixture::new();
    let keyed = fixture.keyed("2/min").build().unwrap();
    assert!(keyed.allow("a", 2));
    keyed
        .key("a")
        .unwrap()
        .update("5/min; 1 concurrent")
        .unwrap();
    let lease = keyed.try_acquire("a", 3).unwrap();
    assert_eq!(
        keyed.try_acquire("b", 3).unwrap_err().reason(),
        Reason::TooLarge
    );
    assert_eq!(
        keyed.try_acquire("a", 0).unwrap_err().reason(),
        Reason::Concurrency
    );
    drop(lease);
    keyed.key("a").unwrap().reset();
    assert_eq!(keyed.allow_up_to("a", 9), 2);
}

#[test]
fn a_turn_that_comes_free_does_not_let_a_later_waiter_pass() {
    let fixture = Fixture::new();
    let limiter = fixture.limiter("1000/s paced", 1);
    let mut tasks = tasks(&limiter, 5);
    fixture.limiter("1000/s paced", 0).reset();
    tasks.push(Task::new(&limiter, 1));
    for _ in 0..200 {
        let granted = Vec::from_iter(run(&mut tasks).into_iter().map(|it| it == Granted));
        assert!(granted.is_sorted_by(|one, next| one >= next), "{granted:?}");
        fixture.clock.advance(MS / 10);
    }
    assert_eq!(run(&mut tasks), [Granted; 6]);
}

#[test]
fn tasks_that_are_woken_out_of_order_go_in_order() {
    for (limits, on) in [
        ("100/s", LoopId::in_order(0)),
        ("1000/s paced", LoopId::in_order(0)),
        ("1000/s paced", LoopId::any_order(0)),
    ] {
        let fixture = Fixture::new();
        let limiter = fixture.limiter(limits, 0);
        fixture.store.hold();
        let mut tasks = [(); 4].map(|()| Task::on(on, start(&limiter, 1, None)));
        fixture.store.deliver();
        for _ in 0..20 {
            fixture.clock.advance(2 * MS);
            for index in (0..4).rev() {
                tasks[index].run();
                let is_sorted = tasks.is_sorted_by_key(|it| it.state != Granted);
                assert!(is_sorted, "{limits}: task {index} went early");
            }
        }
        assert_eq!(run(&mut tasks), [Granted; 4]);
    }
}

#[test]
fn a_task_that_never_runs_holds_up_the_next_only_for_a_while() {
    let fixture = Fixture::new();
    let limiter = fixture.limiter("100/s", 0);
    fixture.store.hold();
    let mut tasks = tasks(&limiter, 2);
    fixture.store.deliver();
    assert_eq!(tasks[1].run(), Waiting);
    fixture.clock.advance(101 * MS);
    assert_eq!(tasks[1].run(), Granted);
}

#[test]
fn a_task_whose_reply_was_too_slow_for_its_turn_is_not_passed() {
    let fixture = Fixture::new();
    let limiter = fixture.limiter("250/s burst 1", 0);
    fixture.store.hold();
    let mut first = Task::new(&limiter, 1);
    fixture.clock.advance(MS);
    fixture.store.deliver();
    assert_eq!(first.run(), Granted);
    fixture.store.hold();
    let mut tasks = tasks(&limiter, 1);
    let slow_reply = fixture.store.take_held();
    fixture.clock.advance(20 * MS);
    fixture.store.hold();
    tasks.push(Task::new(&limiter, 1));
    slow_reply();
    fixture.store.deliver();
    for _ in 0..50 {
        assert_ne!(run(&mut tasks), [Waiting, Granted]);
        fixture.clock.advance(MS);
    }
    assert_eq!(run(&mut tasks), [Granted; 2]);
}

#[test]
fn a_task_that_is_answered_first_does_not_pass_an_earlier_one() {
    let fixture = Fixture::new();
    let limiter = fixture.limiter("100/s", 0);
    fixture.store.hold();
    let mut tasks = tasks(&limiter, 1);
    let reply = fixture.store.take_held();
    tasks.push(Task::new(&limiter, 1));
    assert_eq!(run(&mut tasks), [Waiting; 2]);
    reply();
    assert_eq!(run(&mut tasks), [Granted; 2]);
}
