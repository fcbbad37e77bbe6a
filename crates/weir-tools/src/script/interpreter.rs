//! Builds the command line that executes a `shell` script.

use std::fs;

use tempfile::TempDir;
use weir_spec::{
    Text,
    shebang::{InterpreterKind, Shebang},
};

use crate::error::{Result, ToolError};

/// Returns the arguments that execute `script`, and the directory that holds it if its interpreter needs a file.
pub(super) fn build_interpreter_argv(script: &str) -> Result<(Vec<Text>, Option<TempDir>)> {
    let Shebang { argv, kind } = Shebang::parse(script)
        .unwrap_or_else(|| Shebang { argv: vec!["/bin/sh".into()], kind: InterpreterKind::PosixShell });
    let append_arguments = |arguments: &[&str]| -> Vec<Text> {
        argv.iter().map(String::as_str).chain(arguments.iter().copied()).map(Text::from).collect()
    };
    match kind {
        InterpreterKind::PosixShell => Ok((append_arguments(&["-e", "-c", "--", script]), None)),
        InterpreterKind::ExtendedShell => Ok((append_arguments(&["-e", "-o", "pipefail", "-c", "--", script]), None)),
        InterpreterKind::Other => {
            // The directory is private, because interpreters import modules from the directory of their script.
            let to_tool_error = |error| ToolError::from_io("write the script to a temporary file", error);
            let directory = tempfile::Builder::new()
                .prefix("weir-")
                .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
                .tempdir()
                .map_err(to_tool_error)?;
            let path = directory.path().join("script");
            fs::write(&path, script.trim_start()).map_err(to_tool_error)?;
            Ok((append_arguments(&[&path.to_string_lossy()]), Some(directory)))
        }
    }
}
