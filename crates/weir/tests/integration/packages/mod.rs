//! Packages, from `weir new` to a pinned dependency, through the real binary.

mod archives;
mod catalog;
mod fixtures;
mod inspect;
mod lint;
mod lock;
mod registry;
mod templates;
