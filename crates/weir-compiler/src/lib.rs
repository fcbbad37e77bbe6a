//! Compiles a flow's source to a FlowSpec and a bundle, or returns all of its diagnostics.
//!
//! The passes, in order: `yaml` or [`typescript`] (parse to a [`source`] tree), `read` (build the AST), `lower`
//! (convert branches and loops to `when` conditions and edges), `graph`, `check` (types, secrets, scripts),
//! `reachability`, `output_files`, `script_lints` and `canonical`. The compiler performs no I/O: it accesses files and the registry through
//! [`Workspace`].

mod ast;
mod canonical;
mod check;
mod compile;
pub mod cost;
pub mod diagnostic;
pub mod diff;
pub mod editor_schema;
pub mod emit;
pub mod exit_code;
pub mod explain;
mod fix;
mod graph;
pub mod ide;
pub mod limits;
mod lower;
mod output_files;
mod path_text;
mod reachability;
mod read;
mod script_lints;
pub mod source;
mod tool;
pub mod types;
pub mod typescript;
pub mod workspace;
mod yaml;

pub use compile::{CompiledFlow, StepInfo, check_flow, compile_flow};
pub use diagnostic::{CompileError, Diagnostic, DiagnosticCode, DiagnosticSink, Help, Severity, UnlocatedDiagnostic};
pub use fix::SuggestedEdit;
pub use workspace::Workspace;
