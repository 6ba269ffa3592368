//! Deciding whether a call may pass, and everything that changes the answer.
//!
//! A limiter's own state is a [`Node`], and a [`Chain`] is a node with its ancestors and the
//! caller's key. Its `plan` has the limits of all of them as one list of `step`s. `decide` finds a
//! call's budgets, and an `attempt` runs the steps on them and may `hold` a lease. `dispatch` picks
//! that code as it was compiled for the chain's `shape`. `fast` is `allow` under one limit.
//! Calls enter at `call`, or many at once at `batch`. A call keeps a `lease`, `explain` reads
//! budgets and `control` changes them. `feedback` is what servers say, and a `controller` what a
//! budget is taught in `learning`. `shared` adds what shared memory needs, and `remote` the round
//! trips to a backend.
//!
//! # Races
//!
//! Nearly every protocol has two sides that each write their own word and then read the other's, so
//! at least one sees the other.
//!
//! - A take adds to a segment, then reads which is open. A later take opens the next, then sums the
//!   closed ones. So the take is in the sum, or is made again.
//! - A take charges a slot, then reads its tag. An evictor marks the tag, then checks that the slot
//!   is idle. So a key with something spent keeps its slot.
//! - A key claims a slot, then searches for a twin. The same key claims another. So one claim gives
//!   way.
//! - A take charges an overflow budget, then searches for its key. The key claims a slot, then
//!   copies that budget. So a key cannot spend both.
//! - A take charges, then reads the slow-path flags. `update` raises the flag and publishes new
//!   limits, then reads what was spent. So the take is carried over, or is made again.
//! - A lease enters the packed count, then reads the wide one. A lease that is too large for it
//!   does the reverse. So they cannot both get the last place.
//! - A take charges, then reads the paused bit. `pause` sets the bit, and a release follows. So the
//!   take does not get the released place.
//! - A take charges a shared slot, then reads its tag. A slot for other limits is claimed, marks
//!   that tag, then takes over what was spent. So the take is taken over, or is made again and
//!   charges both.
//! - A lease writes its process's cell, then sums all cells. Another process does the same. So they
//!   cannot both get the last place.
//! - A release frees a place, then reads the slow-path flags. A waiter counts its queue there, then
//!   reads the limits. So the waiter sees the place, or is woken.

mod attempt;
mod batch;
mod budget;
mod call;
mod chain;
mod charge;
pub(crate) mod control;
mod controller;
pub(crate) mod counts;
mod decide;
mod defaults;
mod dispatch;
mod endings;
pub(crate) mod explain;
mod fast;
pub(crate) mod feedback;
mod flags;
mod held_units;
mod hold;
pub(crate) mod learning;
mod lease;
mod node;
mod overrides;
mod plan;
pub(crate) mod remote;
mod saved_key;
mod shape;
mod shared;
mod step;
#[cfg(all(test, not(paceline_loom)))]
mod tests;
mod waiters;

pub(crate) use batch::allow_each;
pub(crate) use call::{allow, allow_key, allow_up_to, available, available_in, peek, try_acquire};
pub(crate) use chain::{Chain, ChainRef};
pub use charge::FollowUp;
pub use controller::Rate;
pub use counts::Stats;
pub(crate) use decide::{Mode, acquire};
pub use lease::Lease;
pub(crate) use node::{Node, NodeOptions};
pub(crate) use waiters::{Change, Hashes, Waiters};

/// Whether a flag or a paused bit sends the chain's calls down the slow path.
#[cfg(test)]
pub(crate) fn is_on_slow_path(chain: ChainRef) -> bool {
    chain.levels().any(|(node, hash)| {
        node.flags.is_raised(hash) || node.table.find_or_overflow(hash).may_be_paused()
    })
}
