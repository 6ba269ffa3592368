//! Callers that wait.

mod bounds;
mod changes;
pub mod crowd;
mod loops;
mod order;
mod runtimes;
mod stalls;
