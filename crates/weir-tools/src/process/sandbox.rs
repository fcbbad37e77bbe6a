//! Builds the sandbox policy of a script.
//!
//! Invariant: under a step's `sandbox`, within Weir's state directory, only the run's directory, its input and the flow's files are accessible.
//! Landlock rules can only allow access, and apply recursively. So if an allowed directory contains the state
//! directory, a mount masks the state directory; if the OS forbids the mount, each other entry is allowed individually.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use tokio::process::Command;
use weir_spec::FailureCode;

use super::os::{self, MaskedDirectory, PathAccess, SandboxPolicy};
use crate::{
    attempt::AttemptRequest,
    error::{Result, ToolError},
    input::ToolInput,
};

pub(crate) struct ProcessSandbox {
    policy: SandboxPolicy,
    state_dir: PathBuf,
    temp_dir: TempDirectory,
    /// Whether the script may read paths in the home directory.
    uses_home: bool,
    /// A directory in `write` that contains the unmasked state directory, and in which no entry can be created.
    pub no_create_directory: Option<PathBuf>,
}

enum TempDirectory {
    /// For a step that has a `sandbox`. It is removed after the attempt.
    Private(TempDir),
    /// The run's `scratch_dir`, for a step that has no `sandbox`.
    Shared(PathBuf),
}

fn build_sandbox_error(message: String) -> ToolError {
    ToolError::permanent(FailureCode::SandboxUnavailable, message)
}

fn canonicalize_path(path: &Path) -> Result<PathBuf> {
    fs::canonicalize(path).map_err(|error| ToolError::from_io(&format!("resolve {}", path.display()), error))
}

impl ProcessSandbox {
    /// `input` is the step's `sandbox` field, whose paths are relative to `cwd`.
    pub(crate) fn new(attempt: &AttemptRequest, input: ToolInput, program: &Path, cwd: &Path) -> Result<Self> {
        let run = attempt.run;
        let read = input.read_string_list("read")?.unwrap_or_default();
        let write = input.read_string_list("write")?.unwrap_or_default();
        let temp_dir =
            TempDir::with_prefix("weir-").map_err(|error| ToolError::from_io("create a temporary directory", error))?;
        let mut run_paths = vec![
            (canonicalize_path(&run.run_dir)?, PathAccess::Write),
            (canonicalize_path(attempt.flow_dir)?, PathAccess::Read),
        ];
        let input_file = canonicalize_path(&run.input_file)?;
        if !input_file.starts_with(&run_paths[0].0) {
            run_paths.push((input_file, PathAccess::Read));
        }
        // Without access to `.gitignore`, `git status` would list the state directory.
        if let Ok(gitignore) = canonicalize_path(&run.state_dir.join(".gitignore")) {
            run_paths.push((gitignore, PathAccess::Read));
        }
        let temp_paths =
            [canonicalize_path(temp_dir.path())?, "/dev/null".into()].map(|path| (path, PathAccess::Write));
        let policy = SandboxPolicy {
            masked_directory: None,
            paths: [&run_paths, &temp_paths[..]].concat(),
            allow_network: input.read_boolean("net")? && run.scratch_dir.is_none(),
        };
        let mut sandbox = Self {
            policy,
            state_dir: canonicalize_path(&run.state_dir)?,
            temp_dir: TempDirectory::Private(temp_dir),
            uses_home: false,
            no_create_directory: None,
        };

        let program =
            fs::canonicalize(program).ok().filter(|path| path.is_file() && !path.starts_with(&sandbox.state_dir));
        let mut requested_paths: Vec<_> =
            resolve_system_paths().iter().cloned().chain(program).map(|path| (path, PathAccess::Read)).collect();
        let store_dir = run.store_dir.as_deref().map(canonicalize_path).transpose()?;
        for (key, names, access) in [("read", read, PathAccess::Read), ("write", write, PathAccess::Write)] {
            for name in names {
                let home_path =
                    Path::new(&*name).strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
                sandbox.uses_home |= home_path.is_some();
                let build_path_error =
                    |reason: &str| build_sandbox_error(format!("`sandbox.{key}` names `{name}`, which {reason}"));
                let path = fs::canonicalize(home_path.unwrap_or_else(|| cwd.join(&*name)))
                    .map_err(|error| build_path_error(&format!("must exist before the step starts: {error}")))?;
                if store_dir
                    .as_ref()
                    .is_some_and(|store_dir| store_dir.starts_with(&path) || path.starts_with(store_dir))
                {
                    return Err(build_path_error("overlaps the cluster's store; move the store, or narrow the path"));
                }
                let grants_access = |(allowed_path, allowed_access): &(PathBuf, PathAccess)| {
                    path.starts_with(allowed_path) && [PathAccess::Write, access].contains(allowed_access)
                };
                if !path.starts_with(&sandbox.state_dir) {
                    let is_read_only =
                        run.scratch_dir.as_ref().is_some_and(|scratch_dir| !path.starts_with(scratch_dir));
                    requested_paths.push((path, if is_read_only { PathAccess::Read } else { access }));
                } else if !run_paths.iter().any(grants_access) {
                    return Err(build_path_error("is in Weir's own state directory; remove it"));
                }
            }
        }
        if requested_paths.iter().any(|(path, _)| sandbox.state_dir.starts_with(path))
            && os::supports_mount_namespace(&sandbox.state_dir)
        {
            run_paths.retain(|(path, _)| path.starts_with(&sandbox.state_dir));
            sandbox.policy.masked_directory =
                Some(MaskedDirectory { directory: sandbox.state_dir.clone(), exposed_paths: run_paths });
        }
        for (path, access) in requested_paths {
            sandbox.allow_path(path, access);
        }
        Ok(sandbox)
    }

    /// Creates the sandbox of a step without a `sandbox` field, in a run that has `scratch_dir`. Every file is readable,
    /// since such a step may use any program that the user has installed.
    pub(crate) fn for_scratch_dir(attempt: &AttemptRequest, scratch_dir: &Path) -> Result<Self> {
        let mut paths = vec![("/".into(), PathAccess::Read)];
        for path in [scratch_dir, &attempt.run.run_dir, attempt.flow_dir, Path::new("/dev/null")] {
            paths.push((canonicalize_path(path)?, PathAccess::Write));
        }
        Ok(Self {
            policy: SandboxPolicy { masked_directory: None, paths, allow_network: false },
            state_dir: attempt.run.state_dir.clone(),
            temp_dir: TempDirectory::Shared(scratch_dir.into()),
            uses_home: true,
            no_create_directory: None,
        })
    }

    /// Grants read access to `path`, which Weir has created for the attempt.
    pub(crate) fn allow_reading(&mut self, path: &Path) -> Result<()> {
        self.policy.paths.push((canonicalize_path(path)?, PathAccess::Read));
        Ok(())
    }

    /// Returns whether the step has a `sandbox` field.
    pub(crate) fn is_declared(&self) -> bool {
        matches!(self.temp_dir, TempDirectory::Private(_))
    }

    /// Returns the variables that point to `temp_dir`. They include `HOME` unless `uses_home` is set, since `git` and
    /// other programs fail if the home directory is unreadable.
    pub(crate) fn iter_env_vars(&self) -> impl Iterator<Item = (&str, &Path)> {
        let path = match &self.temp_dir {
            TempDirectory::Private(directory) => directory.path(),
            TempDirectory::Shared(path) => path,
        };
        ["TMPDIR"].into_iter().chain((!self.uses_home).then_some("HOME")).map(move |name| (name, path))
    }

    /// Grants `access` to the canonical `path`, excluding the state directory.
    fn allow_path(&mut self, path: PathBuf, access: PathAccess) {
        // A mount point cannot be renamed, but renaming its ancestor would move the state directory.
        let is_protected_by_mount = self.policy.masked_directory.is_some()
            && (access == PathAccess::Read || self.state_dir.parent() == Some(&path));
        if is_protected_by_mount || !self.state_dir.starts_with(&path) {
            self.policy.paths.push((path, access));
            return;
        }
        for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
            // A rule on a symbolic link would grant access to its target.
            if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) && entry.path() != self.state_dir {
                self.allow_path(entry.path(), access);
            }
        }
        if access == PathAccess::Write {
            self.no_create_directory = Some(path.clone());
        }
        self.policy.paths.push((path, PathAccess::List));
    }

    /// Calls `spawn` so that `command` and its descendants run under `self.policy`.
    pub(super) fn spawn_sandboxed<T: Send>(
        &self,
        command: &mut Command,
        spawn: impl FnOnce(&mut Command) -> T + Send,
    ) -> Result<T> {
        os::spawn_sandboxed(&self.policy, command, spawn)
            .map_err(|reason| build_sandbox_error(format!("the step requires a sandbox, but {reason}")))
    }
}

/// Fails with the reason if this host cannot enforce a sandbox.
pub fn check_sandbox_support() -> std::result::Result<(), String> {
    os::spawn_sandboxed(&SandboxPolicy::default(), &mut Command::new("/"), |_| ())
}

fn resolve_system_paths() -> &'static [PathBuf] {
    static CANONICAL_PATHS: std::sync::LazyLock<Vec<PathBuf>> = std::sync::LazyLock::new(|| {
        let mut paths: Vec<_> = os::SYSTEM_PATHS.iter().filter_map(|path| fs::canonicalize(path).ok()).collect();
        paths.sort();
        paths.dedup_by(|later, earlier| later.starts_with(earlier));
        paths
    });
    &CANONICAL_PATHS
}
