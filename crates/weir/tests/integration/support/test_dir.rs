//! A temporary directory, its files, and the environment of the commands that run in it.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use serde_json::Value as Json;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::mock_server::{MockServer, build_response};

/// Receives the model requests of every test that has no mock provider of its own.
static DEFAULT_PROVIDER: LazyLock<MockServer> =
    LazyLock::new(|| MockServer::start(|_| build_response(404, &[], "this test has no mock provider")));

pub(crate) struct TestDir {
    _guard: TempDir,
    path: PathBuf,
    environment: BTreeMap<String, String>,
}

impl TestDir {
    /// The catalog and the registry are the directory itself and the providers are a mock, so that no command reaches
    /// a public service.
    pub(crate) fn new() -> Self {
        let guard = tempfile::tempdir().unwrap();
        let path = guard.path().canonicalize().unwrap();
        let root = path.display().to_string();
        Self { _guard: guard, path, environment: BTreeMap::new() }
            .with_env("PATH", format!("{root}/bin:/usr/bin:/bin"))
            .with_env("HOME", &root)
            .with_env("USER", "tester")
            .with_env("WEIR_CATALOG", &root)
            .with_env("WEIR_REGISTRY", &root)
            .with_env("ANTHROPIC_BASE_URL", &DEFAULT_PROVIDER.url)
            .with_env("OLLAMA_BASE_URL", &DEFAULT_PROVIDER.url)
            .with_env("OPENAI_BASE_URL", &DEFAULT_PROVIDER.url)
    }

    /// Writes `source` to `flow.yaml`. A flow without a name is named `test`.
    pub(crate) fn with_flow(source: &str) -> Self {
        let header = if source.trim_start().starts_with("name:") { "" } else { "name: test\n" };
        Self::new().with_file("flow.yaml", format!("{header}{source}"))
    }

    /// Sets the environment variable `name` for every later command.
    pub(crate) fn with_env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.environment.insert(name.into(), value.into());
        self
    }

    /// Unsets the default variable `name`, for a test of its absence.
    pub(crate) fn without_env(mut self, name: &str) -> Self {
        self.environment.remove(name);
        self
    }

    pub(crate) fn with_file(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.write(path, contents);
        self
    }

    /// Writes an executable `sh` script. A script in `bin/` is on the `PATH`.
    pub(crate) fn with_script(self, path: &str, body: &str) -> Self {
        self.write_executable(path, &format!("#!/bin/sh\n{body}\n"));
        self
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.path.join(path)
    }

    pub(super) fn environment(&self) -> &BTreeMap<String, String> {
        &self.environment
    }

    pub(crate) fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub(crate) fn write_executable(&self, path: &str, contents: &str) -> &Self {
        self.write(path, contents);
        fs::set_permissions(self.join(path), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// Returns an empty string if `path` does not exist.
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.join(path)).unwrap_or_default()
    }

    pub(crate) fn read_lines(&self, path: &str) -> Vec<String> {
        self.read(path).lines().map(Into::into).collect()
    }

    #[track_caller]
    pub(crate) fn read_json(&self, path: &str) -> Json {
        serde_json::from_str(&self.read(path)).unwrap()
    }

    /// Replaces every occurrence of `old`, which must occur in the file.
    #[track_caller]
    pub(crate) fn replace_text(&self, path: &str, old: &str, new: &str) -> &Self {
        let text = self.read(path);
        assert!(text.contains(old), "{old:?} is not in {path}");
        self.write(path, text.replace(old, new))
    }

    pub(crate) fn edit_json(&self, path: &str, edit: impl FnOnce(&mut Json)) -> &Self {
        let mut json = self.read_json(path);
        edit(&mut json);
        self.write(path, json.to_string())
    }

    /// Removes a file or a directory tree.
    pub(crate) fn remove(&self, path: &str) -> &Self {
        let path = self.join(path);
        fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).unwrap();
        self
    }

    /// Returns every path in the directory with its contents.
    pub(crate) fn take_snapshot(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let entries = WalkDir::new(&self.path).sort_by_file_name().into_iter().map(Result::unwrap);
        entries.map(|entry| (entry.path().to_owned(), fs::read(entry.path()).unwrap_or_default())).collect()
    }

    /// Returns whether any file under `.weir` contains `text`.
    pub(crate) fn state_directory_contains(&self, text: &str) -> bool {
        let mut entries = WalkDir::new(self.join(".weir")).into_iter().map(Result::unwrap);
        entries.any(|entry| fs::read(entry.path()).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text)))
    }
}
