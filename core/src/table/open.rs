//! Making a limiter's table, in the process or in shared memory.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::block::{Block, BlockId, COUNTS};
use super::layout::{FIRST_LEVEL_SETS, Layout, SlotSize, WAYS};
use super::name::{InUse, Name};
use super::tag::Tag;
use super::{Identity, MemoryName, SlotId, TABLE_FIELDS, Table, TableField};
use crate::key::Secret;
use crate::meter::{NEVER, Rules};
use crate::sys::clock::{Clock, Now, Wall};
use crate::sys::memory::Words;
use crate::sys::sync::Word;
use crate::{Error, Limits};

pub(super) const DEFAULT_MAX_KEYS: u64 = 1_000_000;
pub(crate) const MAX_KEYS: u64 = 1_000_000_000;
/// The words that a table gets before its keys need them: a megabyte.
const INITIAL_WORDS: u64 = 1 << 17;

/// What a builder asks for.
pub(crate) struct Request<'a> {
    pub(crate) limits: Limits,
    /// Zero for a plain limiter, and `None` for a keyed one that does not say.
    pub(crate) max_keys: Option<u64>,
    pub(crate) clock: &'a Clock,
}

impl Request<'_> {
    pub(super) fn max_keys(&self) -> u64 {
        self.max_keys.unwrap_or(DEFAULT_MAX_KEYS)
    }

    pub(crate) fn in_process(&self) -> Result<Table, Error> {
        self.with_rules(|rules| rules, |_| Box::default())
    }

    /// The table of a limiter whose permits are in a backend. It keeps only what stays in the
    /// process: held leases, queues and a server's feedback.
    pub(crate) fn beside_backend(&self) -> Result<Table, Error> {
        self.with_rules(Rules::unenforced, |_| Box::default())
    }

    pub(super) fn with_rules(
        &self,
        adapt: impl FnOnce(Rules) -> Rules,
        cell_rows: impl FnOnce(&Rules) -> Box<[Range<usize>]>,
    ) -> Result<Table, Error> {
        let fields = Words::on_heap(TABLE_FIELDS);
        let wall = wall_of(self.clock, 0, &fields);
        let origin = self.clock.now().min(self.clock.wall());
        let rules = adapt(Rules::new(self.limits.clone(), origin, &wall));
        let cell_rows = cell_rows(&rules);
        let slot = SlotSize::of(&rules, &cell_rows);
        let words_of = |sets: u64| sets * WAYS as u64 * slot.words();
        let mut sets = FIRST_LEVEL_SETS;
        while words_of(sets) > INITIAL_WORDS && sets >= 4 {
            sets /= 4;
        }
        let layout = Layout::new(self.max_keys(), slot, sets);
        let mut table = Table {
            first_level: None,
            first: Block::allocate(layout.first_block(), 0, slot, 1).map_err(no_room)?,
            levels: layout.levels.iter().map(|_| OnceBox::new()).collect(),
            overflow: Arc::default(),
            secret: Secret::random()?,
            max_keys: self.max_keys(),
            offset: 0,
            file: None,
            id: 0,
            cell_rows,
            name: None,
            _in_use: None,
            retry_growth_at: Word::new(0),
            rules,
            wall,
            layout,
            fields,
        };
        let is_small = table.slots() as u64 * slot.words() <= INITIAL_WORDS;
        let levels = table
            .levels
            .len()
            .min(if is_small { usize::MAX } else { 1 });
        if !(0..levels).all(|level| table.grow(level, 0)) {
            return Err(no_room(io::ErrorKind::OutOfMemory.into()));
        }
        table.first_level = table.level(0).cloned();
        if is_small && table.layout.overflow > 1 {
            table.reserve(BlockId::Overflow, &table.overflow, table.layout.overflow);
        }
        Ok(table)
    }

    pub(crate) fn in_file(
        &self,
        directory: Option<&Path>,
        identity: &Identity,
    ) -> Result<Table, Error> {
        let name = open_name(directory, identity, self.clock)?;
        let joined = name.join(&self.limits, self.max_keys)?;
        if !joined.is_keyed() && name.has_old_tables() {
            joined.migrate(&name, 0, &|_| Some(0));
        }
        // Leases and queues are counted for each limiter.
        let counts = Words::zeroed((joined.slots() * COUNTS) as u64).map_err(no_room)?;
        let with_counts = |block: &OnceBox<Block>| match block.get() {
            Some(block) => OnceBox::with_value(block.with_counts(&counts).into()),
            None => OnceBox::new(),
        };
        Ok(Table {
            rules: joined.rules_shown_as(&self.limits),
            first: joined.first.with_counts(&counts),
            levels: joined.levels.iter().map(with_counts).collect(),
            first_level: joined.level(0).map(|it| it.with_counts(&counts)),
            overflow: with_counts(&joined.overflow).into(),
            ..joined.joined(name, Box::new(joined.clone()))
        })
    }

    pub(crate) fn in_memory(&self, name: &MemoryName) -> Result<Table, Error> {
        let joined = name.0.join(&self.limits, self.max_keys)?;
        Ok(Table {
            rules: joined.rules_shown_as(&self.limits),
            ..joined.joined(name.0.clone(), Box::new(joined.clone()))
        })
    }
}

#[cfg(paceline_loom)]
use super::loom_directory::open_name;
#[cfg(all(target_os = "linux", not(paceline_loom)))]
use super::shm::open_name;

#[cfg(not(any(target_os = "linux", paceline_loom)))]
fn open_name(_: Option<&Path>, _: &Identity, _: &Clock) -> Result<Arc<Name>, Error> {
    Err(Error::Store("the `shm:` store needs Linux".into()))
}

/// A budget's slot in the table of the limits that it was updated to.
#[derive(Clone)]
pub(crate) struct UpdatedSlot {
    pub(crate) table: Arc<Table>,
    pub(crate) slot: SlotId,
    /// Its tag when it was found, unless it is kept.
    tag: Option<Tag>,
}

impl UpdatedSlot {
    /// The slot for a key to spend from, which is not kept.
    pub(crate) fn find(table: &Arc<Table>, hash: u64, clock: &Clock) -> Self {
        let slot = table.find_or_insert(hash, clock);
        Self {
            table: table.clone(),
            slot: slot.id(),
            tag: Some(slot.tag),
        }
    }

    /// Whether what was charged to it counts for the key, and no twin has come meanwhile.
    pub(crate) fn still_serves(&self, hash: u64) -> bool {
        let slot = self.table.slot(self.slot);
        self.tag
            .is_none_or(|tag| tag.0 == slot.tag.0 && self.table.still_serves(hash, slot))
    }
}

impl Table {
    /// The key's slot under other `limits`, which it keeps. `None` unless this is in shared memory.
    pub(crate) fn slot_under(
        &self,
        limits: &Limits,
        hash: u64,
    ) -> Result<Option<UpdatedSlot>, Error> {
        let Some(name) = &self.name else {
            return Ok(None);
        };
        let table = name.join(limits, Some(self.max_keys))?;
        let slot = table.pinned(hash, &mut Now::new(&name.clock), |slot| {
            table.keep(slot, NEVER);
            slot.id()
        });
        match slot.is_overflow() {
            true => Err(Error::NoRoom),
            false => Ok(Some(UpdatedSlot {
                table,
                slot,
                tag: None,
            })),
        }
    }

    /// A table for the same keys under other `limits`. In shared memory it is a sibling.
    #[cfg(any(feature = "config", paceline_loom))]
    pub(crate) fn under(&self, limits: &Limits, clock: &Clock) -> Result<Arc<Self>, Error> {
        let (limits, max_keys) = (limits.clone(), Some(self.max_keys));
        match &self.name {
            Some(name) => name.join(&limits, max_keys),
            None => Request {
                limits,
                max_keys,
                clock,
            }
            .in_process()
            .map(Arc::new),
        }
    }

    /// Its rules, which keep their order, with `limits` to show in the caller's.
    pub(crate) fn rules_shown_as(&self, limits: &Limits) -> Rules {
        Rules {
            limits: limits.clone(),
            list: self.rules.list.clone(),
            ..self.rules
        }
    }

    /// The same table for calls to use.
    pub(super) fn joined(&self, name: Arc<Name>, in_use: InUse) -> Self {
        Self {
            rules: self.rules_shown_as(&self.rules.limits),
            secret: Secret(self.secret.0, self.secret.1),
            wall: self.wall.clone(),
            layout: self.layout.clone(),
            fields: self.fields.clone(),
            first: self.first.clone(),
            levels: self.levels.clone(),
            first_level: self.level(0).cloned(),
            overflow: self.overflow.clone(),
            retry_growth_at: Word::new(0),
            file: self.file.clone(),
            cell_rows: self.cell_rows.clone(),
            name: Some(name),
            _in_use: Some(in_use),
            ..*self
        }
    }
}

fn no_room(why: io::Error) -> Error {
    Error::TooLarge(format!("cannot reserve room for keys: {why}"))
}

pub(super) fn wall_of(clock: &Clock, offset: u64, fields: &Words) -> Wall {
    let peak = TableField::WallPeak as usize;
    Wall::new(clock, offset, fields.part(peak..peak + 1))
}
