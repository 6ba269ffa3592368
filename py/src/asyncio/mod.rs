//! Waiting on an asyncio event loop, or on Trio, which `paceline/_trio.py` makes look like one.
//!
//! Each waiting task has a [`Wait`], which sleeps on a future. Each limiter tree has one `Timer`
//! on each loop that waits for it. The core wakes both from any thread, through a `LoopHandle`.
//!
//! A store's thread never takes the GIL. It leaves its jobs in the loop's `WakePipe`, and the loop
//! runs all that have come in one turn. On Linux, a loop reads the reply to a lone try itself, through
//! its `ReplyReader`.

mod event_loop;
#[cfg(unix)]
mod per_loop;
mod relay;
mod timer;
mod wait;
#[cfg(unix)]
mod wake_pipe;
mod waking;

pub use event_loop::current_task;
pub use wait::{Outcome, Wait};
