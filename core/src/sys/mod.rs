//! Everything that depends on the platform: clocks, `fork`, mapped memory, atomics and locks.

pub(crate) mod clock;
#[cfg(any(
    feature = "memcached",
    feature = "redis",
    feature = "sqlite",
    all(test, not(paceline_loom))
))]
pub(crate) mod exit;
pub(crate) mod fork;
pub(crate) mod memory;
pub(crate) mod simd;
pub(crate) mod sync;
