//! `weir types`.

use std::{fs, path::PathBuf};

use crate::{
    error::{CliError, Result},
    exit_code::ExitCode,
    terminal::errln,
};

/// Writes weir.d.ts, which declares the types of the module `weir` for editors and `tsc`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir types my-flow")]
pub(crate) struct TypesCommand {
    /// The directory that contains flow.ts
    #[arg(default_value = ".")]
    directory: PathBuf,
}

impl TypesCommand {
    pub(crate) fn execute(self) -> Result {
        let path = self.directory.join("weir.d.ts");
        fs::write(&path, weir_package::typescript::TYPE_DECLARATIONS)
            .map_err(|error| CliError::new(ExitCode::Io, format!("`{}` cannot be written: {error}", path.display())))?;
        errln!("wrote {}", path.display());
        Ok(())
    }
}
