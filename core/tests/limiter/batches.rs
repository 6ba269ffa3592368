//! `allow_each`, which answers as one `allow` after another would.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use paceline::{KeyedLimiter, Lease, Limiter, ManualClock, Stats};

use crate::support::*;

fn each<K: paceline::Key>(keyed: &KeyedLimiter, keys: &[K], cost: u64) -> Vec<bool> {
    // Both values, so that an answer that is not set shows.
    let mut passed = Vec::from_iter((0..keys.len()).map(|index| index % 2 == 0));
    keyed.allow_each(keys, cost, &mut passed);
    passed
}

#[test]
fn a_repeated_key_passes_only_as_often_as_it_may() {
    let (keyed, _) = manual_keyed("1/s burst 70", 100);
    let passed = each(&keyed, &["a"; 200], 1);
    assert_eq!(passed, Vec::from_iter((0..200).map(|index| index < 70)));
    assert!(each(&keyed, &["a"; 0], 1).is_empty());
}

#[test]
fn a_key_that_is_too_long_is_refused_alone() {
    let (keyed, _) = manual_keyed("1/s", 100);
    let keys = ["a", &"k".repeat(4097), "b", "a"];
    assert_eq!(each(&keyed, &keys, 1), [true, false, true, false]);
}

#[test]
fn slices_of_two_lengths_panic_and_spend_nothing() {
    let (keyed, _) = manual_keyed("1/s", 100);
    for len in [1, 3] {
        let call = || keyed.allow_each(&["a", "b"], 1, &mut vec![false; len]);
        assert!(catch_unwind(AssertUnwindSafe(call)).is_err());
    }
    assert!(keyed.peek("a", 1) && keyed.peek("b", 1));
}

/// A key that was given a slot has spent nothing yet when the next is given one.
#[test]
fn more_new_keys_than_slots_are_each_remembered() {
    for limits in ["1/hour", "1/hour burst 1", "1/hour; 9/s"] {
        let (keyed, _) = manual_keyed(limits, 8);
        let keys = Vec::from_iter(0..40);
        let with_room_and_one_more = Vec::from_iter((0..40).map(|key| key < 9));
        assert_eq!(each(&keyed, &keys, 1), with_room_and_one_more, "{limits}");
        assert_eq!(keyed.stats().overflowed, 32, "{limits}");
        assert_eq!(each(&keyed, &keys, 1), [false; 40], "{limits}");
    }
}

#[test]
fn a_table_grows_under_a_batch() {
    let (keyed, _) = manual_keyed("1/hour burst 1", 100_000);
    let keys = Vec::from_iter(0..30_000);
    assert!(!each(&keyed, &keys, 1).contains(&false));
    assert!(!each(&keyed, &keys, 1).contains(&true));
}

#[test]
#[cfg(feature = "tokio")]
fn a_batch_passes_no_waiter() {
    let (keyed, clock) = manual_keyed("1/s burst 5", 100);
    assert!(keyed.allow("a", 4));
    let mut crowd = crate::queue::crowd::Crowd::new(&clock);
    crowd.join(&keyed.key("a").unwrap(), 5);
    assert_eq!(each(&keyed, &["b", "a", "b"], 1), [true, false, true]);
}

const KEYS: usize = 12;
const SEVERAL: [&str; 3] = [
    "10/s burst 20; 30/min",
    "9/s unweighted; 3 concurrent",
    "40/s fixed; 5/s burst 30",
];

/// A keyed limiter, under keyed parents and a plain one if the seed says so.
struct Tree {
    clock: ManualClock,
    root: Option<Limiter>,
    /// The last is the one that is called.
    levels: Vec<KeyedLimiter>,
    leases: Vec<Lease>,
}

fn any_limits(rng: &mut Rng) -> &'static str {
    let all = EVERY_KIND.iter().map(|kind| kind.0).chain(SEVERAL);
    rng.choice(Vec::from_iter(all)).unwrap()
}

fn any_key(rng: &mut Rng) -> String {
    match rng.u8(..100) {
        0 => "k".repeat(4097),
        _ => rng.usize(..KEYS).to_string(),
    }
}

impl Tree {
    fn new(rng: &mut Rng) -> Self {
        let clock = ManualClock::new();
        let root = rng.bool().then(|| {
            let limits = rng.choice(["100/s burst 200", "150/s", "4 concurrent"]);
            let builder = Limiter::builder().limits(limits.unwrap()).clock(&clock);
            builder.stats(true).build().unwrap()
        });
        let mut levels: Vec<KeyedLimiter> = Vec::new();
        for _ in 0..rng.choice([1, 1, 2, 3]).unwrap() {
            // Every key has room, since which of them would not depends on a random secret.
            let builder = KeyedLimiter::builder().limits(any_limits(rng)).max_keys(32);
            let builder = match (levels.last(), &root) {
                (Some(parent), _) => builder.keyed_parent(parent),
                (None, Some(root)) => builder.parent(root),
                (None, None) => builder.clock(&clock),
            };
            levels.push(builder.stats(true).build().unwrap());
        }
        let leases = Vec::new();
        Self {
            clock,
            root,
            levels,
            leases,
        }
    }

    fn leaf(&self) -> &KeyedLimiter {
        self.levels.last().unwrap()
    }

    /// Moves the clock, or changes one budget at any level.
    fn disturb(&mut self, rng: &mut Rng) {
        let level = &self.levels[rng.usize(..self.levels.len())];
        let key = level.key(rng.usize(..KEYS).to_string()).unwrap();
        let limiter = self.root.as_ref().filter(|_| rng.u8(..8) == 0);
        let limiter = limiter.unwrap_or(&key);
        match rng.u8(..16) {
            0 => limiter.pause(rng.u32(..2000) * MS),
            1 => limiter.resume(),
            2 => limiter.update(any_limits(rng)).unwrap(),
            3 => limiter.reset(),
            4 => _ = limiter.observe(200, [("RateLimit", "limit=9, remaining=3, reset=2")]),
            5 if rng.u8(..4) == 0 => key.close(),
            5..9 => self.leases.extend(limiter.try_acquire(rng.u64(..3))),
            9 => self.leases.clear(),
            _ => self.clock.advance(rng.u32(..1500) * MS),
        }
    }

    /// The stats of each level, and what each of its keys has left.
    fn state(&self) -> Vec<(Stats, Vec<u64>)> {
        let of_level = |level: &KeyedLimiter| {
            let available = |key: usize| level.key(key.to_string()).unwrap().available();
            (level.stats(), (0..KEYS).map(available).collect())
        };
        let root = self
            .root
            .iter()
            .map(|it| (it.stats(), vec![it.available()]));
        self.levels.iter().map(of_level).chain(root).collect()
    }
}

#[test]
fn a_batch_does_what_one_call_after_another_does() {
    let mut outcomes = [0; 2];
    for seed in 0..120 {
        let [mut batched, mut single] = [(); 2].map(|()| Tree::new(&mut Rng::with_seed(seed)));
        let rng = &mut Rng::with_seed(!seed);
        for step in 0..20 {
            for _ in 0..3 {
                let twin = rng.fork();
                batched.disturb(&mut twin.clone());
                single.disturb(&mut twin.clone());
            }
            let len = rng.choice([1, 5, 20, 64, 65, 150]).unwrap();
            let keys = Vec::from_iter((0..len).map(|_| any_key(rng)));
            let cost = rng.choice([0, 1, 1, 1, 2, 7, u64::MAX]).unwrap();
            let expected = Vec::from_iter(keys.iter().map(|key| single.leaf().allow(key, cost)));
            let context = format!("seed {seed}, step {step}");
            assert_eq!(each(batched.leaf(), &keys, cost), expected, "{context}");
            assert_eq!(batched.state(), single.state(), "{context}");
            expected
                .iter()
                .for_each(|&it| outcomes[usize::from(it)] += 1);
        }
    }
    assert!(outcomes.iter().all(|&it| it > 20_000), "{outcomes:?}");
}

#[test]
fn a_new_key_does_not_take_the_slot_of_an_idle_key_before_it() {
    let clock = ManualClock::new();
    let keys = KeyedLimiter::builder()
        .limits("1/hour")
        .max_keys(8)
        .clock(&clock);
    let keys = keys.build().unwrap();
    assert!(keys.allow(0, 1));
    clock.advance(30 * MINUTE);
    // The last of these spends the overflow budget.
    assert!((1..=8).all(|key| keys.allow(key, 1)));
    clock.advance(31 * MINUTE);
    let mut passed = [false; 2];
    keys.allow_each(&[0, 9], 1, &mut passed);
    assert_eq!(passed, [true, false]);
}

#[test]
fn new_keys_get_the_idle_slots_in_the_order_of_the_batch() {
    for limits in ["1/min burst 2", "2/min", "9/s burst 9; 2/min fixed"] {
        let (clock, rng) = (ManualClock::new(), &mut Rng::with_seed(1));
        let [batched, single] = [(); 2].map(|()| {
            let keys = KeyedLimiter::builder().limits(limits).max_keys(16);
            keys.clock(&clock).build().unwrap()
        });
        for step in 0..200 {
            let distinct = rng.u32(1..40);
            let keys = Vec::from_iter((0..rng.usize(..100)).map(|_| rng.u32(..distinct)));
            let expected = Vec::from_iter(keys.iter().map(|key| single.allow(key, 1)));
            assert_eq!(each(&batched, &keys, 1), expected, "{limits}, step {step}");
            assert_eq!(batched.stats(), single.stats(), "{limits}, step {step}");
            clock.advance(3 * MINUTE);
        }
    }
}
