//! `weir token`.

use serde_json::json;
use weir_server::wire::generate_random_token;
use weir_spec::Digest;

use crate::{
    error::{CliError, Result},
    terminal::{self, BOLD, OutputFormat, errln},
};

/// Generates a token, and prints the section of weir.toml that contains its hash.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir token ci --tool release --effect host:write >> weir.toml")]
pub(crate) struct TokenCommand {
    /// The principal's name
    name: String,
    /// A tool that the principal may call, or '*' for all
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<String>,
    /// An effect that the principal's tools may have, or '*' for any [default: read-only effects]
    #[arg(long = "effect", value_name = "EFFECT")]
    effects: Vec<String>,
    /// A tool whose runs, started by others, the principal may read and answer
    #[arg(long, value_name = "NAME")]
    approve: Vec<String>,
    /// Allow the principal to call every tool, and to read, answer and cancel every run
    #[arg(long)]
    operator: bool,
    /// `json` prints the token and the section together
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

impl TokenCommand {
    pub(super) fn execute(self) -> Result {
        let token = generate_random_token();
        let mut grants = toml::Table::from_iter([("token_hash".into(), Digest::hash_bytes(&token).to_string().into())]);
        for (key, names) in [("tools", self.tools), ("effects", self.effects), ("approve", self.approve)] {
            if !names.is_empty() {
                grants.insert(key.into(), names.into());
            }
        }
        if self.operator {
            grants.insert("operator".into(), true.into());
        }
        if grants.len() == 1 {
            return Err(CliError::usage("the token would allow nothing")
                .with_help("add `--tool NAME`, `--approve NAME` or `--operator`"));
        }
        let principals = toml::Table::from_iter([(self.name, grants.into())]);
        let settings = format!("\n{}", toml::Table::from_iter([("principals".into(), principals.into())]));
        if self.format == OutputFormat::Json {
            return Ok(terminal::print_json(&json!({"token": token, "settings": settings}))?);
        }
        errln!("The token is shown only now: {BOLD}{token}{BOLD:#}");
        Ok(terminal::write_stdout(&settings)?)
    }
}
