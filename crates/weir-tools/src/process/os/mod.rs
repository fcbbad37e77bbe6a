//! Linux-specific process management, and its fallback for other Unix systems.
//!
//! Invariant: no code outside this module is specific to Linux. The `portable` feature selects the fallback on Linux,
//! so that it can be compiled and tested without a second OS.

mod process_tag;
mod sandbox_policy;
#[cfg_attr(all(target_os = "linux", not(feature = "portable")), path = "linux/mod.rs")]
#[cfg_attr(any(not(target_os = "linux"), feature = "portable"), path = "unix.rs")]
mod system;

pub(super) use process_tag::ProcessTag;
pub(super) use sandbox_policy::{MaskedDirectory, PathAccess, SandboxPolicy};
pub(super) use system::*;
