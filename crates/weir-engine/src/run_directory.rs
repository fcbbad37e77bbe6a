//! The files that scripts access: the run directory and the extracted bundle. All of them can be recreated from the
//! journal, so none is synced.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, renameat, unlinkat};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;
use weir_machine::{JournalEntry, JournalRecord, OutputFileKind};
use weir_spec::{Program, StoredValue, Value, bundle::is_portable_path, program::Flow, value::BlobAccess};

use crate::{RunArtifact, blobs::BlobStore, state_directory::create_private_dir};

pub const INPUT_FILE_NAME: &str = "input.json";

/// Returns the parent directory and the file name of `path`, without following any symlink below `dir`. A sandboxed
/// script can create symlinks there, and must not be able to redirect Weir's writes with them.
fn open_parent_no_follow<'a>(dir: &Path, path: &'a str) -> io::Result<(File, &'a str)> {
    let (parent_path, file_name) = path.rsplit_once('/').unwrap_or(("", path));
    let mut parent = File::open(dir)?;
    for component in parent_path.split('/').filter(|component| !component.is_empty()) {
        // `mkdirat` fails if the entry exists; `openat` then checks that the entry is a directory and not a symlink.
        let _ = mkdirat(&parent, component, Mode::RWXU);
        parent =
            openat(&parent, component, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into();
    }
    Ok((parent, file_name))
}

fn write_file_no_follow(dir: &Path, path: &str, bytes: &[u8]) -> io::Result<()> {
    let (parent, file_name) = open_parent_no_follow(dir, path)?;
    let create_file = || {
        openat(
            &parent,
            file_name,
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            Mode::RUSR | Mode::WUSR,
        )
    };
    let remove_file = || unlinkat(&parent, file_name, AtFlags::empty());
    let mut file = File::from(create_file().or_else(|_| remove_file().and_then(|()| create_file()))?);
    // A missing file is restored from the journal, whereas a truncated file could be mistaken for the whole.
    file.write_all(bytes).inspect_err(|_| _ = remove_file())
}

/// Creates `dir`, its `handoffs` subdirectory, and an input file with the `inputs` that are not secrets.
pub fn prepare_run_dir(dir: &Path, inputs: &Value, blobs: &dyn BlobAccess) -> io::Result<()> {
    create_private_dir(dir)?;
    create_private_dir(&dir.join("handoffs"))?;
    let inputs = inputs.resolve_blobs(blobs)?;
    let non_secret_inputs = inputs
        .as_object()
        .into_iter()
        .flat_map(|inputs| inputs.iter())
        .filter(|(_, value)| !matches!(value, Value::Secret(_)));
    let fields = non_secret_inputs.map(|(name, value)| (name.clone(), value.clone())).collect();
    write_file_no_follow(
        dir,
        INPUT_FILE_NAME,
        Value::from(weir_spec::Object::from_ordered(fields)).to_string().as_bytes(),
    )
}

/// A file that a journal entry creates in the run directory. Serialized in Temporal payloads.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OutputFile {
    pub path: String,
    content: StoredValue,
}

impl OutputFile {
    pub fn from_entry(entry: &JournalEntry) -> Option<Self> {
        let (path, content) = match entry {
            JournalEntry::Kept { kind: OutputFileKind::Artifact, name, content, .. } => {
                (format!("artifacts/{name}"), content)
            }
            JournalEntry::Kept { kind: OutputFileKind::Handoff, name, content, .. } => {
                (format!("handoffs/{name}.json"), content)
            }
            JournalEntry::Kept { kind: OutputFileKind::Transcript, name, content, .. } => {
                (format!("transcripts/{name}.jsonl"), content)
            }
            JournalEntry::Oversized { content } => {
                (format!("artifacts/{}", RunArtifact::OVERSIZED_RESULT_FILE_NAME), content)
            }
            _ => return None,
        };
        is_portable_path(&path).then(|| Self { path, content: content.clone() })
    }

    pub(crate) fn is_handoff(&self) -> bool {
        self.path.starts_with("handoffs/")
    }

    pub(crate) fn encode_content(&self, blobs: &dyn BlobAccess) -> io::Result<Vec<u8>> {
        let content = self.content.resolve_blobs(blobs)?;
        Ok(if self.is_handoff() {
            format!("{content:#}\n").into_bytes()
        } else {
            RunArtifact::encode_content(&self.path, &content)
        })
    }

    /// Appends `~` to the name of the file in `dir`, and returns its new path.
    pub(crate) fn rename_to_backup(&self, dir: &Path) -> io::Result<PathBuf> {
        let (parent, file_name) = open_parent_no_follow(dir, &self.path)?;
        renameat(&parent, file_name, &parent, format!("{file_name}~"))?;
        Ok(dir.join(format!("{}~", self.path)))
    }

    pub fn write_to_directory(&self, dir: &Path, blobs: &dyn BlobAccess) -> io::Result<()> {
        let bytes = self.encode_content(blobs)?;
        create_private_dir(dir)?;
        write_file_no_follow(dir, &self.path, &bytes)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", dir.join(&self.path).display())))
    }
}

/// Iterates over the output files in `records`. If several files have the same path, yields only the latest.
pub fn iter_latest_output_files(records: &[JournalRecord]) -> impl Iterator<Item = OutputFile> {
    let mut seen_paths = BTreeSet::new();
    let files = records.iter().rev().filter_map(|record| OutputFile::from_entry(&record.entry));
    files.filter(move |file| seen_paths.insert(file.path.clone()))
}

pub async fn write_output_files(files: Vec<OutputFile>, dir: PathBuf, blobs: &Arc<BlobStore>) -> io::Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let blobs = blobs.clone();
    tokio::task::spawn_blocking(move || files.iter().try_for_each(|file| file.write_to_directory(&dir, &*blobs)))
        .await?
}

/// Writes a read-only copy of the bundle's assets to `dir`, replacing each file that is missing or modified.
pub fn extract_bundle_assets(program: &Program, dir: &Path) -> io::Result<()> {
    for flow in &program.flows {
        let assets_dir = dir.join(&flow.assets_directory);
        if needs_assets_dir(flow) {
            create_private_dir(&assets_dir)?;
        }
        for (name, bytes) in program.iter_assets(flow).filter(|(name, _)| is_portable_path(name)) {
            let path = assets_dir.join(name);
            if fs::read(&path).is_ok_and(|stored| stored == bytes) {
                continue;
            }
            let parent = path.parent().unwrap_or(&assets_dir);
            create_private_dir(parent)?;
            let mut file = tempfile::NamedTempFile::new_in(parent)?;
            file.write_all(bytes)?;
            let is_executable = program.metadata.executable.contains(&format!("{}/{name}", flow.assets_directory));
            file.as_file().set_permissions(fs::Permissions::from_mode(if is_executable { 0o500 } else { 0o400 }))?;
            file.persist(&path)?;
        }
    }
    Ok(())
}

pub(crate) fn has_bundle_assets(program: &Program, dir: &Path) -> bool {
    program.flows.iter().all(|flow| {
        let assets_dir = dir.join(&flow.assets_directory);
        (!needs_assets_dir(flow) || assets_dir.exists())
            && program.iter_assets(flow).all(|(name, _)| !is_portable_path(name) || assets_dir.join(name).exists())
    })
}

/// A step with effects may use `flow.dir` even if its flow has no assets.
fn needs_assets_dir(flow: &Flow) -> bool {
    flow.steps.iter().any(|step| !step.effect_profile.effects.is_empty())
}

/// Copies `source` to `destination` recursively, except sockets and pipes. A symlink is copied as a symlink, which
/// points into `destination` if it pointed into `source`.
pub fn copy_dir(source: &Path, destination: &Path) -> io::Result<()> {
    for entry in WalkDir::new(source).into_iter().filter(|_| source.exists()) {
        let entry = entry?;
        let target = destination.join(entry.path().strip_prefix(source).map_err(io::Error::other)?);
        let file_type = entry.file_type();
        if file_type.is_dir() {
            create_private_dir(&target)?;
        } else if file_type.is_symlink() {
            let link = fs::read_link(entry.path())?;
            symlink(link.strip_prefix(source).map_or_else(|_| link.clone(), |rest| destination.join(rest)), target)?;
        } else if file_type.is_file() {
            fs::copy(entry.path(), &target)?;
            // Tools such as `make` compare modification times.
            File::open(target)?.set_modified(entry.metadata()?.modified()?)?;
        }
    }
    Ok(())
}
