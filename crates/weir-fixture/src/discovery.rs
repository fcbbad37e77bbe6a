//! Finds a flow's fixture files.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

/// Relative to the flow's directory.
pub const FIXTURE_DIRECTORY: &str = "test/fixtures";

pub struct FixtureFile {
    /// The file name without `.json`.
    pub name: String,
    pub path: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error("there is no fixture `{FIXTURE_DIRECTORY}/{0}.json`")]
    UnknownFixture(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Returns the fixtures under `flow_directory`, sorted by path. A non-empty `selected_names` restricts the result to
/// those names, each with or without `.json`.
pub fn find_fixtures(flow_directory: &Path, selected_names: &[String]) -> Result<Vec<FixtureFile>, DiscoveryError> {
    let mut files = list_fixture_files(&flow_directory.join(FIXTURE_DIRECTORY))?;
    let selected_names: Vec<_> = selected_names.iter().map(|name| name.trim_end_matches(".json")).collect();
    if let Some(name) = selected_names.iter().find(|name| files.iter().all(|file| file.name != **name)) {
        return Err(DiscoveryError::UnknownFixture((*name).into()));
    }
    files.retain(|file| selected_names.is_empty() || selected_names.contains(&file.name.as_str()));
    Ok(files)
}

fn list_fixture_files(directory: &Path) -> io::Result<Vec<FixtureFile>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut files = Vec::new();
    for entry in entries {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if path.extension().is_some_and(|extension| extension == "json") && !name.starts_with('.') {
            files.push(FixtureFile { name, path });
        }
    }
    files.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(files)
}
