//! With nobody waiting, deciding and releasing allocate nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::task::Waker;

use paceline::binding::{self, LoopId, Start};
use paceline::{KeyedLimiter, Limiter, ManualClock};

use crate::support::*;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system allocator unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the contract of `GlobalAlloc::alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Counts on a new thread, so that state set up lazily for each thread is counted too.
fn allocations(work: impl FnOnce() + Send) -> u64 {
    let count = || {
        let before = ALLOCATIONS.get();
        work();
        ALLOCATIONS.get() - before
    };
    std::thread::scope(|scope| scope.spawn(count).join().unwrap())
}

/// Moves the clock, which is no part of deciding.
fn advance(clock: &ManualClock) {
    let before = ALLOCATIONS.get();
    clock.advance(MINUTE);
    ALLOCATIONS.set(before);
}

/// Grants, refusals and releases, on a clock that moves if it is given.
fn allocations_in_deciding(limiter: &Limiter, clock: Option<&ManualClock>) -> u64 {
    allocations(|| {
        for _ in 0..3 {
            for _ in 0..60 {
                let held = [(); 6].map(|()| limiter.try_acquire(1));
                black_box((
                    &held,
                    limiter.allow(1),
                    limiter.peek(1),
                    limiter.allow_up_to(3),
                ));
            }
            clock.inspect(|clock| advance(clock));
        }
    })
}

#[test]
fn the_counter_sees_an_allocation() {
    assert_eq!(allocations(|| drop(black_box(Box::new(1)))), 1);
}

#[test]
fn no_kind_allocates() {
    for (limits, _) in EVERY_KIND {
        let (limiter, clock) = manual(limits);
        assert_eq!(
            allocations_in_deciding(&limiter, Some(&clock)),
            0,
            "{limits}"
        );
        let real = Limiter::builder()
            .limits(limits)
            .stats(true)
            .build()
            .unwrap();
        assert_eq!(
            allocations_in_deciding(&real, None),
            0,
            "{limits}, real clock"
        );
    }
}

#[test]
fn new_keys_do_not_allocate_even_when_they_overflow() {
    for (limits, _) in EVERY_KIND {
        let (keyed, clock) = manual_keyed(limits, 100);
        let long = "k".repeat(4096);
        let count = allocations(|| {
            for key in 0..2000_u64 {
                black_box((
                    keyed.allow(key, 1),
                    keyed.try_acquire(("user", key), 1).is_ok(),
                ));
                if key % 1000 == 0 {
                    black_box((keyed.peek(&long, 1), keyed.try_acquire(&long, 1).is_ok()));
                    advance(&clock);
                }
            }
        });
        assert_eq!(count, 0, "{limits}");
    }
}

#[test]
fn a_batch_does_not_allocate() {
    for (limits, _) in EVERY_KIND {
        let (keyed, _) = manual_keyed(limits, 100);
        let (keys, mut passed) = (Vec::from_iter(0..300), [false; 300]);
        let count = allocations(|| keyed.allow_each(&keys, 1, &mut passed));
        assert_eq!((count, passed[0]), (0, true), "{limits}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn shared_memory_does_not_allocate_even_while_its_file_grows() {
    let directory = tempfile::tempdir().unwrap();
    let store = format!("shm://{}", directory.path().display());
    let plain = Limiter::builder().limits("50/s").store(&store).name("a");
    let keyed = KeyedLimiter::builder().limits("1/hour").store(&store);
    let (plain, keyed) = (plain.build().unwrap(), keyed.name("a").build().unwrap());
    assert_eq!(allocations_in_deciding(&plain, None), 0);
    let count = allocations(|| assert!((0..5000).all(|key| keyed.allow(key, 1))));
    assert_eq!(count, 0);
}

#[test]
fn several_limits_under_parents_do_not_allocate() {
    for (limits, _) in EVERY_KIND {
        let (root, clock) = manual(limits);
        let tenants = keyed_child("500/min; 90000/min unweighted; 50 concurrent", &root);
        let users = KeyedLimiter::builder()
            .limits(limits)
            .keyed_parent(&tenants);
        let user = users.build().unwrap().key("ann").unwrap();
        assert_eq!(allocations_in_deciding(&user, Some(&clock)), 0, "{limits}");
    }
}

#[test]
fn a_release_that_no_limit_awaits_leaves_a_parents_queue_alone() {
    let (parent, _clock) = manual("1/s burst 1");
    let lease = child("100/s burst 100", &parent).try_acquire(1).unwrap();
    let Start::Wait(mut ticket) = binding::start(&parent, 1, None) else {
        panic!("the call did not have to wait");
    };
    let _ = ticket.poll(LoopId::in_order(0), Waker::noop());
    assert_eq!(parent.waiting(), 1);
    let before = ALLOCATIONS.get();
    drop(lease);
    assert_eq!(ALLOCATIONS.get(), before);
}

#[test]
fn the_deepest_chain_with_sixteen_rate_limits_does_not_allocate() {
    let limits = "50/s; 500/min; 9 concurrent";
    let leaf = (1..8).fold(manual(limits).0, |parent, _| child(limits, &parent));
    let count = allocations(|| {
        assert!(leaf.allow(1) && leaf.try_acquire(49).is_ok() && !leaf.allow(1));
    });
    assert_eq!(count, 0);
}

#[test]
fn an_updated_limiter_or_key_allocates_at_most_once_for_each_thread() {
    for (limits, _) in EVERY_KIND {
        let (plain, clock) = manual("3/s");
        let key = keyed_child("3/s", &plain).key("ann").unwrap();
        for limiter in [plain, key] {
            limiter.update(limits).unwrap();
            let count = allocations_in_deciding(&limiter, Some(&clock));
            assert!(count <= 1, "{limits}: {count}");
        }
    }
}
