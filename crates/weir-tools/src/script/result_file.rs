//! The file `$WEIR_OUTPUT`, to which a script may write its JSON result.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
};
use weir_spec::{FailureCode, limits::MAX_OUTPUT_BYTES};

use crate::error::{Result, ToolError};

/// A path that does not exist until the script creates it. The file is removed on drop.
pub(super) struct ResultFile(PathBuf);

impl ResultFile {
    /// Chooses a path in `run_dir`, which every sandbox can write. It is unique, so no attempt reads another's result.
    pub(super) fn new(run_dir: &Path) -> Self {
        Self(run_dir.join(format!(".weir-output-{:032x}", fastrand::u128(..))))
    }

    pub(super) fn get_path(&self) -> &Path {
        &self.0
    }

    /// Returns `None` if the script did not create the file.
    pub(super) fn read_text(&self) -> Result<Option<String>> {
        let to_tool_error = |error: io::Error| ToolError::from_io("read `$WEIR_OUTPUT`", error);
        let build_file_type_error = || {
            ToolError::permanent(
                FailureCode::InvalidReply,
                "`$WEIR_OUTPUT` must be a regular file; write the result to it",
            )
        };
        // A symbolic link could name a file outside the sandbox, and opening a named pipe would block.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = match rustix::fs::open(&self.0, flags, Mode::empty()) {
            Ok(descriptor) => File::from(descriptor),
            Err(Errno::NOENT) => return Ok(None),
            Err(Errno::LOOP) => return Err(build_file_type_error()),
            Err(errno) => return Err(to_tool_error(errno.into())),
        };
        if !file.metadata().map_err(to_tool_error)?.is_file() {
            return Err(build_file_type_error());
        }
        let mut bytes = Vec::new();
        file.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(to_tool_error)?;
        if bytes.len() > MAX_OUTPUT_BYTES {
            return Err(ToolError::size_limit_exceeded("the result in `$WEIR_OUTPUT`"));
        }
        let to_encoding_error = |_| ToolError::invalid_encoding("`$WEIR_OUTPUT` is not UTF-8", "write JSON in UTF-8");
        String::from_utf8(bytes).map(Some).map_err(to_encoding_error)
    }
}

impl Drop for ResultFile {
    fn drop(&mut self) {
        // The call normally fails because the script did not create the file.
        let _ = fs::remove_file(&self.0);
    }
}
