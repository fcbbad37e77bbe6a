//! Finds a flow's entry file, and determines whether its directory is a package.

use std::{
    fs,
    path::{Path, PathBuf},
};

use weir_compiler::{DiagnosticCode, UnlocatedDiagnostic, limits, workspace::FlowLocation};

/// Entry file names, in lookup order.
pub(crate) const ENTRY_FILE_NAMES: [&str; 4] = ["flow.yaml", "flow.yml", "flow.ts", "dist/flow.js"];

pub(crate) fn build_read_error(path: &Path, error: impl std::fmt::Display) -> UnlocatedDiagnostic {
    UnlocatedDiagnostic::new(DiagnosticCode::UnknownReference, format!("`{}` cannot be read: {error}", path.display()))
}

/// Reads the UTF-8 file at `path`, removing any byte order mark.
pub fn read_text_file(path: &Path) -> Result<String, UnlocatedDiagnostic> {
    let metadata = fs::metadata(path).map_err(|error| build_read_error(path, error))?;
    if !metadata.is_file() {
        return Err(build_read_error(path, "it is not a regular file"));
    }
    if metadata.len() > limits::MAX_SOURCE_BYTES as u64 {
        return Err(UnlocatedDiagnostic::new(
            DiagnosticCode::LimitExceeded,
            format!("`{}` is larger than {} MiB", path.display(), limits::MAX_SOURCE_BYTES >> 20),
        ));
    }
    match encoding_rs::UTF_8.decode(&fs::read(path).map_err(|error| build_read_error(path, error))?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(UnlocatedDiagnostic::new(DiagnosticCode::Syntax, format!("`{}` is not UTF-8 text", path.display()))
            .with_help("save it as UTF-8")),
    }
}

pub fn contains_flow(directory: &Path) -> bool {
    ENTRY_FILE_NAMES.iter().any(|entry| directory.join(entry).is_file())
}

pub(crate) fn is_package(flow: &FlowLocation) -> bool {
    ENTRY_FILE_NAMES.iter().any(|entry| flow.entry_path == flow.directory.join(entry))
        && (flow.entry_path.extension().is_some_and(|extension| extension == "ts" || extension == "js")
            || flow.directory.join("package.json").is_file())
}

pub(crate) fn try_read_package_json(directory: &Path) -> Option<serde_json::Value> {
    read_package_json(directory).ok()
}

/// Parses the `package.json` in `directory`. Returns null if the file does not exist.
pub(crate) fn read_package_json(directory: &Path) -> Result<serde_json::Value, UnlocatedDiagnostic> {
    let path = directory.join("package.json");
    if !path.exists() {
        return Ok(serde_json::Value::Null);
    }
    serde_json::from_str(&read_text_file(&path)?).map_err(|error| {
        UnlocatedDiagnostic::new(DiagnosticCode::Syntax, format!("`{}` is not valid JSON: {error}", path.display()))
    })
}

pub(crate) fn locate_flow(path: &Path) -> Result<FlowLocation, UnlocatedDiagnostic> {
    let mut display_path = path.to_owned();
    if path.is_dir() {
        display_path =
            ENTRY_FILE_NAMES.iter().map(|entry| path.join(entry)).find(|entry| entry.is_file()).ok_or_else(|| {
                let diagnostic = UnlocatedDiagnostic::new(
                    DiagnosticCode::UnknownReference,
                    format!("there is no flow in `{}`", path.display()),
                );
                diagnostic.with_help("a package has `flow.yaml`, `flow.ts` or `dist/flow.js`")
            })?;
    }
    let entry = fs::canonicalize(&display_path).map_err(|error| build_read_error(&display_path, error))?;
    let directory: PathBuf =
        entry.ancestors().nth(if entry.ends_with("dist/flow.js") { 2 } else { 1 }).unwrap_or(&entry).into();
    // A sub-flow is located by an absolute path, which is needlessly long in a diagnostic.
    if let Some(relative_path) =
        std::env::current_dir().ok().and_then(|cwd| entry.strip_prefix(cwd).ok()).filter(|_| display_path.is_absolute())
    {
        display_path = relative_path.into();
    }
    let mut flow = FlowLocation { entry_path: entry, display_path, directory, version: None };
    if is_package(&flow) {
        flow.version =
            try_read_package_json(&flow.directory).and_then(|package| Some(package["version"].as_str()?.to_owned()));
    }
    Ok(flow)
}
