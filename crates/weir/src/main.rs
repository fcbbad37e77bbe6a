//! The `weir` command. Results go to standard output, and everything else to standard error.

mod arguments;
mod banner;
mod commands;
mod config;
mod engines;
mod error;
mod exit_code;
mod load;
mod lsp;
#[cfg(test)]
mod manual;
mod runs;
mod signals;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

/// Compiling and serving both make many small allocations, and free many of them on another thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Type-checks multi-step workflows, runs them with crash recovery, and serves them to agents as tools.
#[derive(Parser)]
#[command(name = "weir", version, after_help = "Example:\n  weir run flow.yaml --since v1.2.0")]
struct Cli {
    #[command(subcommand)]
    command: commands::CliCommand,
}

fn main() -> ExitCode {
    weir_tools::run_reaper_if_requested();
    weir_server::tls::install_crypto_provider();
    let result = Cli::parse().command.execute().and_then(|()| Ok(terminal::check_stdout_lines()?));
    result.map_or_else(error::CliError::print_to_stderr, |()| ExitCode::SUCCESS)
}
