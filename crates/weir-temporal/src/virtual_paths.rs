//! `run.cwd`, `run.dir` and `flow.dir` on a cluster.
//!
//! An expression is evaluated on one machine, and its step may run on another. So the journal contains virtual paths,
//! which the worker that executes an attempt replaces with local paths. They are derived from the run's random seed, so
//! no input can contain a virtual path, accidentally or deliberately.

use std::{convert::Infallible, path::Path};

use weir_engine::{Admission, backend::AttemptRunner};
use weir_machine::{JournalFormat, RunPaths};
use weir_spec::{Digest, Value, expr::VIRTUAL_DIRECTORY_PREFIX};

/// The name of a worker's private state directory, by which a path into a run directory on any worker is recognized.
pub(crate) const WORKER_STATE_DIRECTORY_NAME: &str = "weir-worker";

/// Returns the part of the local path of the directory of `run_id` that is the same on every worker.
pub(crate) fn format_worker_run_dir_suffix(run_id: &str) -> String {
    format!("/{WORKER_STATE_DIRECTORY_NAME}/runs/{run_id}")
}

/// Returns the virtual working directory, parent of the run directory, and bundle directory.
fn derive_virtual_directories(seed: &str, journal_format: JournalFormat) -> [String; 3] {
    let hash = Digest::hash_bytes(format!("places {seed}")).to_hex();
    ["cwd", "runs", "flow"].map(|name| match journal_format {
        JournalFormat::V1 => format!("/weir-{hash:.16}/{name}"),
        _ => format!("{VIRTUAL_DIRECTORY_PREFIX}{hash:.16}-{name}"),
    })
}

pub(crate) fn build_virtual_paths(admission: &Admission) -> RunPaths {
    let [cwd, runs_dir, bundle_dir] =
        derive_virtual_directories(&admission.setup.seed, admission.setup.journal_format).map(Into::into);
    RunPaths { run_id: admission.id.clone(), cwd, runs_dir, bundle_dir }
}

/// Returns `value` with virtual paths replaced by this worker's paths. The blobs of `value` must be loaded.
pub(crate) fn resolve_virtual_paths(value: &Value, admission: &Admission, attempt_runner: &AttemptRunner) -> Value {
    let context = &attempt_runner.context;
    let runs_dir = context.run_dir.parent().unwrap_or(&context.run_dir);
    let local_directories = [&context.cwd, runs_dir, Path::new(attempt_runner.bundle_dir())];
    // A run that resumes one of format 1 has the same seed, and reuses outputs that contain the paths of that format.
    let replacements: Vec<_> = [JournalFormat::V1, JournalFormat::LATEST]
        .into_iter()
        .flat_map(|format| derive_virtual_directories(&admission.setup.seed, format).into_iter().zip(local_directories))
        .collect();
    let Ok(resolved_value) = value.try_map_leaves(&mut |leaf| {
        let mut leaf = leaf.clone();
        for (virtual_directory, local_directory) in &replacements {
            if let Some(string) = leaf.as_str().filter(|string| string.contains(virtual_directory)) {
                leaf = replace_directory(string, virtual_directory, local_directory).into();
            }
        }
        Ok::<_, Infallible>(leaf)
    });
    resolved_value
}

/// Also resolves each `..` that directly follows `virtual_directory`, as `resolvePath` does with a local directory.
fn replace_directory(string: &str, virtual_directory: &str, local_directory: &Path) -> String {
    let mut parts = string.split(virtual_directory);
    let mut result = parts.next().unwrap_or_default().to_owned();
    for mut suffix in parts {
        let mut directory = local_directory;
        while let Some(rest) = suffix.strip_prefix("/..").filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            directory = directory.parent().unwrap_or(directory);
            suffix = rest;
        }
        if directory.parent().is_some() || !suffix.starts_with('/') {
            result += &directory.to_string_lossy();
        }
        result += suffix;
    }
    result
}
