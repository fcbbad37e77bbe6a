//! Checks the README, the manual and the examples against the binary.

mod examples;
mod links;
mod page;
mod session;
mod snippets;
