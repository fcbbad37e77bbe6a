//! Flows written in TypeScript, and Relay's packages.

mod command_line;
mod diagnostics;
mod digests;
mod package;
mod prompts;
mod published;
mod routes;
mod scripts;
