//! How many levels and steps an attempt has. For a short chain the compiler is told, so that it
//! unrolls the attempt's loops and keeps their lists in registers. The code is the same either way.

use arrayvec::ArrayVec;

use super::Node;
use super::budget::Budget;
use super::plan::{MAX_LEVELS, MAX_STEPS};

pub(super) trait Shape {
    /// The number of levels and of steps, if the compiler knows them.
    const SIZE: Option<(usize, usize)>;
    type PerLevel<T: Copy>: List<T>;
    type PerStep<T: Copy>: List<T>;

    /// Runs `call`, which is seldom made, on `budgets` without having them kept in memory for it.
    fn with_budgets<R>(budgets: &[Budget], call: impl FnOnce(&[Budget]) -> R) -> R;

    fn is_keyed(level: usize, node: &Node) -> bool;

    /// The level of the step at `index`, which the plan has `listed`.
    fn level_of(index: usize, listed: usize) -> usize;
}

/// That of every chain.
pub(super) struct AnyShape;

impl Shape for AnyShape {
    const SIZE: Option<(usize, usize)> = None;
    type PerLevel<T: Copy> = ArrayVec<T, MAX_LEVELS>;
    type PerStep<T: Copy> = ArrayVec<T, MAX_STEPS>;

    #[inline(always)]
    fn with_budgets<R>(budgets: &[Budget], call: impl FnOnce(&[Budget]) -> R) -> R {
        call(budgets)
    }

    #[inline(always)]
    fn is_keyed(_: usize, node: &Node) -> bool {
        node.table.is_keyed()
    }

    #[inline(always)]
    fn level_of(_: usize, listed: usize) -> usize {
        listed
    }
}

/// One or two `LEVELS`, of which the first are `KEYED`, and up to four `STEPS`, of which the first are
/// the limiter's `OWN`.
pub(super) struct Short<
    const KEYED: usize,
    const LEVELS: usize,
    const OWN: usize,
    const STEPS: usize,
>;

impl<const KEYED: usize, const LEVELS: usize, const OWN: usize, const STEPS: usize> Shape
    for Short<KEYED, LEVELS, OWN, STEPS>
{
    const SIZE: Option<(usize, usize)> = {
        assert!(LEVELS <= 2 && STEPS <= 4);
        Some((LEVELS, STEPS))
    };
    type PerLevel<T: Copy> = Option<[T; LEVELS]>;
    type PerStep<T: Copy> = Option<[T; STEPS]>;

    #[inline(always)]
    fn with_budgets<R>(budgets: &[Budget], call: impl FnOnce(&[Budget]) -> R) -> R {
        match budgets {
            [own] => call(&[own.cold()]),
            _ => call(&[budgets[0].cold(), budgets[1].cold()]),
        }
    }

    #[inline(always)]
    fn is_keyed(level: usize, _: &Node) -> bool {
        level < KEYED
    }

    #[inline(always)]
    fn level_of(index: usize, _: usize) -> usize {
        usize::from(index >= OWN)
    }
}

/// Whether `test` holds for each index below `count`, the number of levels or of steps. It stops at
/// the first for which it does not.
#[inline(always)]
pub(super) fn all<S: Shape>(count: usize, mut test: impl FnMut(usize) -> bool) -> bool {
    if S::SIZE.is_some() {
        return all_unrolled(count, test);
    }
    for index in 0..count {
        if !test(index) {
            return false;
        }
    }
    true
}

#[inline(always)]
fn all_unrolled(count: usize, mut test: impl FnMut(usize) -> bool) -> bool {
    (count < 1 || test(0))
        && (count < 2 || test(1))
        && (count < 3 || test(2))
        && (count < 4 || test(3))
}

/// Runs `visit` on each index below `count`.
#[inline(always)]
pub(super) fn for_each<S: Shape>(count: usize, mut visit: impl FnMut(usize)) {
    all::<S>(
        count,
        #[inline(always)]
        |index| {
            visit(index);
            true
        },
    );
}

/// A list on the stack, which starts empty.
pub(super) trait List<T: Copy>: Default {
    /// Fills it with the `item` for each index below `count`, unless one is `None`.
    fn fill(&mut self, count: usize, item: impl FnMut(usize) -> Option<T>) -> Option<&mut [T]>;
}

impl<T: Copy, const MAX: usize> List<T> for ArrayVec<T, MAX> {
    #[inline(always)]
    fn fill(&mut self, count: usize, mut item: impl FnMut(usize) -> Option<T>) -> Option<&mut [T]> {
        for index in 0..count {
            self.push(item(index)?);
        }
        self.get_mut(..count)
    }
}

impl<T: Copy, const LEN: usize> List<T> for Option<[T; LEN]> {
    #[inline(always)]
    fn fill(&mut self, _: usize, mut item: impl FnMut(usize) -> Option<T>) -> Option<&mut [T]> {
        if LEN == 0 {
            return Some(&mut []);
        }
        let items = self.insert([item(0)?; LEN]);
        let is_full = all_unrolled(
            LEN,
            #[inline(always)]
            |index| index == 0 || item(index).map(|it| items[index] = it).is_some(),
        );
        is_full.then_some(items)
    }
}
