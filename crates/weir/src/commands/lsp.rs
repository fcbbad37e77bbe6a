//! `weir lsp`.

use crate::{error::Result, load::RegistryArgs, lsp};

/// Runs the language server for flows, over standard input and output.
#[derive(clap::Args)]
#[command(
    after_help = "Example, in Neovim:\n  vim.lsp.config('weir', { cmd = { 'weir', 'lsp' }, filetypes = { 'yaml' } })"
)]
pub(crate) struct LspCommand {
    /// Ignored. Some editors always pass this flag.
    #[arg(long, hide = true)]
    stdio: bool,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

impl LspCommand {
    pub(crate) fn execute(self) -> Result {
        lsp::serve_stdio(self.registry_args.build_package_sources()?)
    }
}
