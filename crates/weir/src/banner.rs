//! The banner printed before a run: the flow's effects and, for a package, its source directory and estimates.

use std::{env, path::Path};

use crate::{
    load::{self, LoadedFlow},
    terminal::{BOLD, DIM, errln},
};

pub(crate) fn print_banner(flow: &LoadedFlow) {
    let package_directory =
        flow.source_directory.as_deref().filter(|directory| directory.join("package.json").is_file());
    let version = package_directory.map(|_| format!(" {}", flow.program.metadata.version)).unwrap_or_default();
    errln!(
        "{BOLD}{}{BOLD:#}{version} {DIM}({}){DIM:#}",
        flow.compiled.spec.name,
        load::format_program_effects(&flow.program)
    );
    let Some(directory) = package_directory else { return };
    let relative_path =
        env::current_dir().ok().and_then(|cwd| Some(Path::new(".").join(directory.strip_prefix(cwd).ok()?)));
    errln!("  {DIM}source{DIM:#}    {}", relative_path.as_deref().unwrap_or(directory).to_string_lossy());
    if let Some(estimates) = flow.format_estimates() {
        errln!("  {DIM}estimate{DIM:#}  {estimates}");
    }
}
