//! The parts of CPython's stable ABI that pyo3 does not wrap. All of the crate's `unsafe` is here.

mod call;
mod frame;
mod pending;
mod ready;
mod thread;
mod unique;

pub use call::Invoke;
pub use frame::Frame;
pub use pending::raise_soon;
pub use ready::{ready, ready_none};
pub use thread::is_python_thread;
pub use unique::is_only_reference;
