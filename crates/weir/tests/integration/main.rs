//! Tests of the real binary. Each area is a module, so a name filter such as `formats::` selects it.
//!
//! They are one test binary because each further binary would compile the harness and link Weir's libraries again.

mod cluster;
mod core;
mod docs;
mod durability;
mod formats;
mod operations;
mod packages;
mod serving;
mod support;
mod tools;
mod typescript;
mod ui;
