//! Waiting on an asyncio event loop.
//!
//! Each waiting task has a [`Wait`], which sleeps on a future. Each limiter tree has one `timer`
//! on each loop that waits for it. The core wakes both from any thread, through `event_loop`.
//! A round trip to Redis, which must be quick, wakes its task through the loop's `bell`.

#[cfg_attr(not(unix), path = "no_bell.rs")]
mod bell;
mod event_loop;
mod timer;
mod wait;

pub use event_loop::{current_task, report, running_loop};
pub use wait::Wait;
