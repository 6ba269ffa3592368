//! What a call passes through: a plan, and the caller's key at each of its levels.

use std::sync::Arc;

use super::plan::{MAX_LEVELS, Plan};
use super::{Node, Waiters};
use crate::backend::{self, key_text};
use crate::sys::clock::{Clock, Now};
use crate::{Error, Key};

/// A key at each level of a chain.
#[derive(Clone, Default)]
pub(crate) struct Keys {
    /// Zero at a plain limiter.
    pub(super) hashes: [u64; MAX_LEVELS],
    /// The keys themselves, which a backend needs. Only a remote chain has them.
    pub(super) texts: Option<Arc<[Arc<str>; MAX_LEVELS]>>,
}

#[derive(Clone)]
pub(crate) struct Chain {
    pub(super) plan: Arc<Plan>,
    pub(super) keys: Keys,
}

impl Chain {
    /// The chain of `node` under `parent`, whose clock and waiters these are.
    pub(crate) fn new(
        node: Node,
        parent: Option<ChainRef>,
        clock: Clock,
        waiters: Arc<dyn Waiters>,
    ) -> Result<Self, Error> {
        let node = Arc::new(node);
        let above = parent.into_iter().flat_map(ChainRef::levels_with_texts);
        let levels = [(&node, 0, None)].into_iter().chain(above);
        Self::link(&levels.collect::<Vec<_>>(), clock, waiters)
    }

    /// A chain whose calls pass `below` and then `above`.
    pub(crate) fn join(below: ChainRef, above: ChainRef) -> Result<Self, Error> {
        let (plan, other) = (below.plan, above.plan);
        let is_above = |node| other.nodes.iter().any(|it| Arc::ptr_eq(it, node));
        if !Arc::ptr_eq(&plan.waiters, &other.waiters) || plan.nodes.iter().any(is_above) {
            let why = "a cap must be built beside the limiter, and share no parent with it";
            return Err(Error::InvalidOption(why.into()));
        }
        let levels = below.levels_with_texts().chain(above.levels_with_texts());
        Self::link(
            &levels.collect::<Vec<_>>(),
            plan.clock.clone(),
            plan.waiters.clone(),
        )
    }

    fn link(levels: &[Level], clock: Clock, waiters: Arc<dyn Waiters>) -> Result<Self, Error> {
        let nodes: Vec<_> = levels.iter().map(|level| level.0).collect();
        let plan = Arc::new(Plan::compile(&nodes, clock, waiters)?);
        let text = |level: usize| levels.get(level).and_then(|it| it.2).cloned();
        let texts = || std::array::from_fn(|level| text(level).unwrap_or_default()).into();
        let keys = Keys {
            hashes: std::array::from_fn(|level| levels.get(level).map_or(0, |it| it.1)),
            texts: plan.is_remote.then(texts),
        };
        Ok(Self { plan, keys })
    }

    pub(crate) fn with_priority(&self, priority: i32) -> Self {
        let mut chain = self.clone();
        if priority != self.plan.priority {
            Arc::make_mut(&mut chain.plan).priority = priority;
        }
        chain
    }

    #[inline(always)]
    pub(crate) fn as_ref(&self) -> ChainRef<'_> {
        let Self { plan, keys } = self;
        ChainRef { plan, keys }
    }

    /// Runs `call` on this chain with `key` at the first `levels`, or else `too_long`.
    // Returning an `Option` would have the compiler copy a lease twice.
    #[inline(always)]
    pub(crate) fn with_key<R>(
        &self,
        key: &impl Key,
        levels: usize,
        call: impl FnOnce(ChainRef) -> R,
        too_long: impl FnOnce() -> R,
    ) -> R {
        let Some(hash) = self.plan.nodes[0].table.hash(key) else {
            return too_long();
        };
        let mut keys = Keys {
            hashes: self.keys.hashes,
            texts: None,
        };
        keys.hashes[0] = hash;
        if levels > 1 || self.keys.texts.is_some() {
            self.complete(&mut keys, key, levels);
        }
        let plan = &self.plan;
        call(ChainRef { plan, keys: &keys })
    }

    /// Puts `key` into `keys` at the `levels` after the first, and as text where that is needed.
    #[inline(never)]
    fn complete(&self, keys: &mut Keys, key: &impl Key, levels: usize) {
        for (hash, node) in keys.hashes[..levels]
            .iter_mut()
            .zip(&self.plan.nodes)
            .skip(1)
        {
            *hash = node.table.hash(key).expect("the first level took it");
        }
        keys.texts = self.keys.texts.as_deref().map(|texts| {
            let mut texts = texts.clone();
            texts[..levels].fill(key_text(key).into());
            texts.into()
        });
    }
}

/// A node, and the key's hash and text there.
type Level<'a> = (&'a Arc<Node>, u64, Option<&'a Arc<str>>);

#[derive(Clone, Copy)]
pub(crate) struct ChainRef<'a> {
    pub(crate) plan: &'a Arc<Plan>,
    pub(super) keys: &'a Keys,
}

impl<'a> ChainRef<'a> {
    #[inline(always)]
    pub(crate) fn to_owned(self) -> Chain {
        Chain {
            plan: self.plan.clone(),
            keys: self.keys.clone(),
        }
    }

    /// Each node with the key's hash there, the limiter's own first.
    #[inline(always)]
    pub(crate) fn levels(self) -> impl Iterator<Item = (&'a Arc<Node>, u64)> + Clone {
        let nodes = self.plan.nodes.iter().enumerate();
        nodes.map(move |(level, node)| (node, self.keys.hashes[level % MAX_LEVELS]))
    }

    pub(super) fn levels_with_texts(self) -> impl Iterator<Item = Level<'a>> {
        let text = move |level: usize| Some(&self.keys.texts.as_ref()?[level]);
        (self.levels().enumerate()).map(move |(level, (node, hash))| (node, hash, text(level)))
    }

    #[inline(always)]
    pub(crate) fn level(self, level: usize) -> Option<(&'a Arc<Node>, u64)> {
        Some((self.plan.nodes.get(level)?, self.keys.hashes[level]))
    }

    /// The limiter's own level as a chain.
    pub(crate) fn first_alone(self) -> Chain {
        let first = Vec::from_iter(self.levels_with_texts().take(1));
        let chain = Chain::link(&first, self.plan.clock.clone(), self.plan.waiters.clone());
        chain.expect("one level is not too many")
    }

    /// The limiter's own level.
    #[inline(always)]
    pub(crate) fn first(self) -> (&'a Arc<Node>, u64) {
        (&self.plan.nodes[0], self.keys.hashes[0])
    }

    #[inline(always)]
    pub(crate) fn now(self) -> Now<'a> {
        Now::new(&self.plan.clock)
    }

    /// Whether a call takes a round trip.
    #[inline(always)]
    pub(crate) fn is_remote(self) -> bool {
        backend::IS_ANY_BUILT && self.plan.is_remote
    }

    /// Counts the end of a call, where stats are kept.
    #[inline(always)]
    pub(crate) fn count(self, granted: bool) {
        self.plan.count(granted);
    }
}
