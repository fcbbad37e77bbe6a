//! The commands that serve flows as tools, call them, and sign and verify what was served.

mod call;
mod certificate;
mod deployments;
mod lifecycle;
mod serve;
mod signed_export;
mod signing;
mod token;
mod tools;
mod worker;

use super::block_on;
use crate::error::Result;

#[derive(clap::Subcommand)]
pub(crate) enum ServingCommand {
    Serve(serve::ServeCommand),
    Mcp(serve::McpCommand),
    Worker(worker::WorkerCommand),
    Tools(tools::ToolsCommand),
    Call(call::CallCommand),
    Token(token::TokenCommand),
    Keygen(signing::KeygenCommand),
    Pack(signing::PackCommand),
    Export(signed_export::ExportCommand),
    Verify(signed_export::VerifyCommand),
}

impl ServingCommand {
    pub(crate) fn execute(self) -> Result {
        match self {
            Self::Serve(command) => command.execute(),
            Self::Mcp(command) => command.execute(),
            Self::Worker(command) => command.execute(),
            Self::Tools(command) => command.execute(),
            Self::Call(command) => block_on(command.execute()),
            Self::Token(command) => command.execute(),
            Self::Keygen(command) => command.execute(),
            Self::Pack(command) => command.execute(),
            Self::Export(command) => block_on(command.execute()),
            Self::Verify(command) => block_on(command.execute()),
        }
    }
}
