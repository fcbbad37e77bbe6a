//! The durability guarantees and limits, tested on the real binary. docs/promises.md has the long forms' commands.

mod approvals;
mod crash_recovery;
mod fault_injection;
mod fsync;
mod full_disk;
mod limits;
mod maintenance;
mod memory;
mod non_utf8;
mod overload;
mod resume;
mod soak;
mod verification;
