//! Limiters in shared memory. Two limiters on one file share nothing else, as two processes do.
#![cfg(target_os = "linux")]

mod budgets;
mod files;
mod format;
mod keys;
mod kills;
mod support;
mod waiting;
