//! `weir serve`, `weir mcp` and related commands, tested through their public interfaces.

mod admission;
mod client;
mod crashes;
mod deployments;
mod flows;
mod large_results;
pub(crate) mod mcp;
mod operations;
mod receipts;
mod retried_subflow;
mod signing;
