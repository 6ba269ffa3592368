//! The steps of a whole chain, and the kinds that they can all be of.

use std::sync::Arc;

use super::{AnyStep, Call, LinearStep, MeterStep, Step, Steps};
use crate::meter::Covered;

/// Each step with its level.
type List<K> = Arc<[(usize, K)]>;

#[derive(Clone)]
pub(in crate::engine) struct ChainSteps {
    any: List<AnyStep>,
    /// The same again if all are of that kind, and otherwise empty.
    linear: List<LinearStep>,
    meter: List<MeterStep>,
    covered: Covered,
}

impl ChainSteps {
    pub(in crate::engine) fn new<'a>(levels: impl Iterator<Item = &'a Steps>) -> Self {
        let of_level = |(level, steps): (usize, &'a Steps)| {
            steps.list.iter().map(move |step| (level, step.clone()))
        };
        let any: List<_> = levels.enumerate().flat_map(of_level).collect();
        Self {
            linear: all_as(&any, AnyStep::as_linear).unwrap_or_default(),
            meter: all_as(&any, AnyStep::as_meter).unwrap_or_default(),
            covered: AnyStep::covered(any.iter().map(|it| &it.1)),
            any,
        }
    }

    pub(in crate::engine) fn are_all<K: Kind>(&self) -> bool {
        K::list(self).len() == self.any.len()
    }
}

fn all_as<K: Clone>(steps: &List<AnyStep>, kind: fn(&AnyStep) -> Option<&K>) -> Option<List<K>> {
    let convert = |(level, step): &(usize, _)| Some((*level, kind(step)?.clone()));
    steps.iter().map(convert).collect()
}

/// A kind of step that a whole chain can have, so that an attempt need not ask each what it is.
pub(in crate::engine) trait Kind: Step + Sized + 'static {
    /// Whether a lease is always held first. That costs nothing where even the first step is checked.
    const HOLDS_FIRST: bool = false;

    fn list(steps: &ChainSteps) -> &[(usize, Self)];

    /// `call` as these steps need it, if they can decide it.
    fn accept<'a>(steps: &ChainSteps, call: Call<'a>) -> Option<Call<'a>>;
}

impl Kind for LinearStep {
    const HOLDS_FIRST: bool = true;

    #[inline(always)]
    fn list(steps: &ChainSteps) -> &[(usize, Self)] {
        &steps.linear
    }

    #[inline(always)]
    fn accept<'a>(steps: &ChainSteps, call: Call<'a>) -> Option<Call<'a>> {
        Some(call.within(&steps.covered)).filter(|it| it.is_covered)
    }
}

impl Kind for MeterStep {
    #[inline(always)]
    fn list(steps: &ChainSteps) -> &[(usize, Self)] {
        &steps.meter
    }

    #[inline(always)]
    fn accept<'a>(_: &ChainSteps, call: Call<'a>) -> Option<Call<'a>> {
        Some(call)
    }
}

impl Kind for AnyStep {
    #[inline(always)]
    fn list(steps: &ChainSteps) -> &[(usize, Self)] {
        &steps.any
    }

    #[inline(always)]
    fn accept<'a>(steps: &ChainSteps, call: Call<'a>) -> Option<Call<'a>> {
        Some(call.within(&steps.covered))
    }
}
