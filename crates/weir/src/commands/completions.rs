//! `weir completions`.

use crate::{error::Result, terminal};

/// Prints the script that completes Weir's commands and options in a shell.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  source <(weir completions bash)\n  weir completions fish > ~/.config/fish/completions/weir.fish"
)]
pub(crate) struct CompletionsCommand {
    shell: clap_complete::Shell,
}

impl CompletionsCommand {
    pub(crate) fn execute(self, mut commands: clap::Command) -> Result {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut commands, "weir", &mut script);
        Ok(terminal::write_stdout(&String::from_utf8_lossy(&script))?)
    }
}
