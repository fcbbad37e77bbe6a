//! Serves flows as tools.
//!
//! [`control`] authorizes every request and projects a run's journal to wire types. [`http`] and [`mcp`] are transport
//! adapters for it. [`wire`], [`client`] and [`adapters`] implement the protocol for both servers and clients.

pub mod adapters;
mod bearer;
pub mod client;
pub mod control;
pub mod http;
pub mod limits;
mod listener;
pub mod mcp;
mod request_body;
pub mod settings;
pub mod signed_export;
mod strict_json;
pub mod tls;
pub mod ui;
pub mod wire;

/// Writes `line` to standard error. Unlike `eprintln!`, does not panic if standard error is closed.
pub fn log_to_stderr(line: std::fmt::Arguments) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{}", weir_spec::escape_control_characters(&line.to_string()));
}
