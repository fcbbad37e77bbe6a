//! The layout of the state directory.
//!
//! ```text
//! weir.db      runs, journals and bundles      blobs/    values above the inline limit
//! runs/<id>/   the directory of one run        logs/     output streams of steps
//! bundles/     extracted bundle files          owners/   a pipe for each live process
//! mcp-calls/   unanswered keyless MCP calls    encryption.key   the key of returned secrets
//! ```
//!
//! Only `weir.db`, `blobs/` and `encryption.key` are required to resume a run.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use weir_spec::Digest;
use weir_tools::env_vars;

#[derive(Clone, Debug)]
pub struct StateDirectory(PathBuf);

impl StateDirectory {
    /// Uses `WEIR_HOME` if it is set and not empty, and otherwise `.weir` in the current directory.
    pub fn from_environment() -> io::Result<Self> {
        Self::from_path(std::env::var_os(env_vars::WEIR_HOME).filter(|path| !path.is_empty()).unwrap_or(".weir".into()))
    }

    pub fn from_path(path: impl AsRef<Path>) -> io::Result<Self> {
        std::path::absolute(path).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn has_database(&self) -> bool {
        self.database_path().exists()
    }

    pub fn run_dir(&self, run_id: &str) -> PathBuf {
        self.runs_dir().join(run_id)
    }

    pub fn database_path(&self) -> PathBuf {
        self.0.join("weir.db")
    }

    pub fn encryption_key_path(&self) -> PathBuf {
        self.0.join("encryption.key")
    }

    pub fn runs_dir(&self) -> PathBuf {
        self.0.join("runs")
    }

    pub fn blobs_dir(&self) -> PathBuf {
        self.0.join("blobs")
    }

    pub fn owners_dir(&self) -> PathBuf {
        self.0.join("owners")
    }

    pub fn bundle_dir(&self, bundle_digest: Digest) -> PathBuf {
        self.0.join("bundles").join(bundle_digest.to_hex())
    }

    pub fn mcp_calls_dir(&self) -> PathBuf {
        self.0.join("mcp-calls")
    }

    pub fn logs_dir(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn log_path(&self, run_id: &str) -> PathBuf {
        self.logs_dir().join(format!("{run_id}.jsonl"))
    }

    /// Creates the directory with mode 0700 and a `.gitignore` if needed, and returns a handle that can be locked.
    pub fn create_and_open(&self) -> io::Result<File> {
        if !self.has_database() {
            create_private_dir(&self.blobs_dir())?;
            if !self.0.join(".gitignore").exists() {
                fs::write(self.0.join(".gitignore"), "*\n")?;
            }
            self.0.parent().map_or(Ok(()), sync_dir)?;
        }
        File::open(&self.0)
    }
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes the entries of the directory at `path` durable.
pub fn sync_dir(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Like [`create_private_dir`], but fails if the parent is missing. A process that is still running must not recreate a
/// state directory that was moved, or the user could not move it back.
pub fn create_private_subdir(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}
