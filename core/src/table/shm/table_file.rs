//! The file of one table: making it, and mapping it in any format.
//!
//! # The table
//!
//! A table is the tags of all its slots, then their hot words, then their cold words. All zeros are
//! a full budget. A plain limiter has one slot. A keyed one has sets of 8 slots: set 0, whose first
//! slot is the overflow budget if there is only one, and then the sets of each level. `layout`
//! derives the levels from `max_keys`, and a key's set in each level from its hash. A level beyond
//! *levels* counts as empty, and is not read.
//!
//! The bits of a tag:
//!
//! - 16 to 63: those bits of the key's hash.
//! - 3 to 15: a generation, raised by every change.
//! - 2: whether the slot may be paused, has a twin in another table, or counts leases.
//! - 0 and 1: 0 free, 1 pending, 2 dying, 3 live.
//!
//! A slot's hot words are those of each limit, in sorted order. With more than two hot words a
//! slot, the hot and the cold words are arranged by place in the set and then by set; otherwise by
//! slot.
//!
//! Each limit's words:
//!
//! - `burst`, `paced`, `bucket`, `fixed`. Hot word: the supply, in parts of a permit since the
//!   origin, at which it is full again. Cold word: the sum of refunds.
//! - Strict, up to 64. Hot words: debt and when it ends, and then one for each permit: when it
//!   comes back. Cold word: unused.
//! - Strict above 64, `sliding`. Hot words: the open segment, a cached sum, and a (lap, amount)
//!   cell for each segment: 51 if strict. Cold word: unused.
//!
//! `meter` has their arithmetic. A slot's cold words are these ten, then one for each limit, and
//! then the *cells* of each `concurrent` or `from release` limit: as many as its count, up to 256
//! in a keyed table and 1024 in a plain one, and one more. A cell has a holder's number above 40
//! bits of what it holds. The last cell is that of holder 1, whose leases never come back by
//! themselves.
//!
//! The ten cold words:
//!
//! - 0: when the pause ends.
//! - 1: when the part of it that a server asked for ends.
//! - 2: the number of resets.
//! - 3: pins, which keep the slot from reuse: their number in the low 16 bits, and above them those
//!   bits of the time at which they lapse.
//! - 4: when a reset or a refund last made the budget full.
//! - 5: 1 while leases of its overflow budget may be the key's.
//! - 6: zero.
//! - 7: until when some process has feedback on the key, which also keeps the slot. For an update,
//!   2^63 plus the number at offset 2016.
//! - 8, 9: whose turn it is among waiting processes: since when that waiter has been first in its
//!   queue, with the low bit set if it waits for a lease, and when its permit is due.
//!
//! # Overflow budgets
//!
//! Above 32 keys, a table is followed by `max_keys` more slots: their tags, then their hot words,
//! then their cold words, always arranged by slot. Only as many as *overflow budgets* says are
//! used. With n of them, a key's is number hash × n / 2^64, rounded down. If n is 1, it is the
//! first slot of set 0.

use std::fs::File;
use std::io;
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::header::{self, Fault, Header};
use super::name_file::NameFile;
use super::space::{self, Pages};
use super::{file, time_of};
use crate::Limits;
use crate::key::Secret;
use crate::meter::Rules;
use crate::sys::clock::Wall;
use crate::sys::memory::Words;
use crate::sys::sync::Word;
use crate::table::block::{Block, BlockId, COUNTS};
use crate::table::identity::digest;
use crate::table::layout::{FIRST_LEVEL_SETS, Layout, SlotSize};
use crate::table::{Identity, SlotField, SlotRef, TABLE_FIELDS, Table, TableField, holders};

/// What starts the identity of each table that `identity`'s name has in the current format.
pub(super) fn owner(identity: &Identity) -> [u8; 8] {
    digest(&identity.name_bytes()).to_le_bytes()
}

/// What follows from a table's header.
struct Shape {
    rules: Rules,
    cell_rows: Box<[std::ops::Range<usize>]>,
    layout: Layout,
}

impl Shape {
    fn new(header: &Header, limits: Limits, wall: &Wall) -> Self {
        let rules = Rules::new(limits, header.origin, wall);
        let cell_rows = holders::rows(&rules, header.max_keys > 0);
        let mut layout = Layout::new(
            header.max_keys,
            SlotSize::of(&rules, &cell_rows),
            FIRST_LEVEL_SETS,
        );
        if header.version == 1 {
            layout.overflow = 1;
        }
        Self {
            rules,
            cell_rows,
            layout,
        }
    }
}

/// Fills in an empty file.
pub(super) fn make(
    name: &NameFile,
    file: &File,
    id: u64,
    limits: &Limits,
    max_keys: u64,
) -> io::Result<Table> {
    let header = Header {
        max_keys,
        identity: [&owner(&name.identity)[..], limits.to_string().as_bytes()].concat(),
        ..name.header.clone()
    };
    let words = space::words(&Shape::new(&header, limits.clone(), &name.wall).layout);
    file::make(file, &header, &[(max_keys > 0).into()], words, || {
        map(name, file, id, &header)
    })
}

/// The limits of a table, if it is one of this name's.
fn limits_of(name: &NameFile, header: &Header) -> io::Result<Limits> {
    let foreign = || io::Error::other("it holds another budget");
    if header.version < header::VERSION {
        return (name.identity.former())
            .limits_in(&header.identity)
            .ok_or_else(foreign);
    }
    let text = header.identity.strip_prefix(&owner(&name.identity));
    let is_ours = (header.secret, header.origin) == (name.header.secret, name.header.origin);
    let text = String::from_utf8_lossy(text.filter(|_| is_ours).ok_or_else(foreign)?);
    text.parse().map_err(|why| {
        io::Error::other(format!("its limits may be those of a later release: {why}"))
    })
}

/// Maps a whole file. One of an earlier format keeps its own time, and is not shared by calls.
pub(super) fn map(name: &NameFile, file: &File, id: u64, header: &Header) -> io::Result<Table> {
    let (limits, is_old) = (limits_of(name, header)?, header.version < header::VERSION);
    let layout = Shape::new(header, limits.clone(), &name.wall).layout;
    let (fields, words) = file::map(file, TABLE_FIELDS, space::words(&layout))?;
    let field = |field: TableField| fields[field as usize].load();
    let (levels, budgets) = (
        field(TableField::Levels),
        field(TableField::OverflowBudgets),
    );
    let keyed = name.identity.keyed;
    if layout.levels.is_empty() == keyed
        || !(keyed.into()..=layout.levels.len() as u64).contains(&levels)
        || budgets > layout.overflow as u64
    {
        return Err(Fault::Damaged("its header does not describe a table").into());
    }

    let counts =
        Words::zeroed(((layout.start_of(BlockId::Overflow) + layout.overflow) * COUNTS) as u64)?;
    let block = |id| {
        let (start, placement) = space::place(&layout, id);
        let area = words.part(start..start + placement.words() as usize);
        Block::over(id, layout.start_of(id), &area, placement, counts.clone()).with_counts(&counts)
    };
    let (first, pages) = (block(layout.first_block()), Pages::of(&words)?);
    pages.allocate(&first.tags)?;
    let slot = SlotRef::read(&first, 0);
    [slot.hot(), slot.cold()]
        .iter()
        .try_for_each(|it| pages.allocate(it))?;
    if keyed {
        pages.allocate(&block(BlockId::Level(0)).tags)?;
    }
    if !has_its_zeros(slot) {
        return Err(Fault::Damaged("its table has been overwritten").into());
    }

    let (offset, wall) = match is_old {
        true => time_of(header, &fields, &name.clock),
        false => (name.offset, name.wall.clone()),
    };
    let Shape {
        rules, cell_rows, ..
    } = Shape::new(header, limits, &wall);
    let filled = |id| OnceBox::with_value(block(id).into());
    Ok(Table {
        levels: (0..layout.levels.len() as u8)
            .map(|it| filled(BlockId::Level(it)))
            .collect(),
        overflow: filled(BlockId::Overflow).into(),
        secret: Secret(header.secret[0], header.secret[1]),
        max_keys: header.max_keys,
        file: (!is_old).then(|| Arc::new(pages) as _),
        first_level: None,
        retry_growth_at: Word::new(0),
        name: None,
        _in_use: None,
        id,
        rules,
        cell_rows,
        offset,
        wall,
        layout,
        fields,
        first,
    })
}

/// Whether a table's first slot is zero where nothing writes to it. No checksum can cover words
/// that change, but this notices a table that was overwritten wholesale.
fn has_its_zeros(first: SlotRef) -> bool {
    let unused = [SlotField::InheritedCalls, SlotField::InheritedCost];
    first.tag.has_hash(0) && unused.iter().all(|&it| first.field(it).load() == 0)
}
