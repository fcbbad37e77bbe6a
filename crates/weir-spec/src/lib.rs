//! The types that all Weir crates share: values, expressions, the FlowSpec, tool contracts and bundles.
//!
//! This crate performs no I/O, and is independent of a flow's source language.

pub mod budget;
pub mod bundle;
pub mod contract;
mod control_characters;
pub mod digest;
pub mod duration;
pub mod expr;
pub mod failure;
pub mod flowspec;
pub mod legacy_digests;
pub mod limits;
pub mod loop_ids;
pub mod output_reads;
pub mod policy;
pub mod prerequisite;
mod price;
pub mod program;
pub mod property_order;
pub mod question;
pub mod schema;
pub mod schema_version;
pub mod secret_fields;
pub mod shebang;
pub mod signature;
pub mod step_path;
mod utf8_usage;
pub mod value;

pub use bundle::Bundle;
pub use contract::Builtin;
pub use control_characters::escape_control_characters;
pub use digest::Digest;
pub use failure::{Failure, FailureCode, TerminalReason};
pub use flowspec::FlowSpec;
pub use policy::Policy;
pub use program::Program;
pub use schema::Schema;
pub use schema_version::SchemaVersion;
pub use step_path::StepPath;
pub use value::{Object, StoredValue, Text, Value};
