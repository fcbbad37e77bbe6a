//! A run's log file, to which all of its attempts append.

use std::{
    fs::{File, OpenOptions},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use weir_engine::{LogLine, backend::create_private_subdir};
use weir_tools::limits::LOG_PAGE_BYTES;

/// Opens the file on the first write.
pub(crate) struct LogFile {
    path: PathBuf,
    file: Option<File>,
}

impl LogFile {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, file: None }
    }
}

impl Write for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let open_file = || OpenOptions::new().create(true).append(true).open(&self.path);
        let file = match self.file.take() {
            Some(file) => file,
            None => open_file()
                .or_else(|_| self.path.parent().map_or(Ok(()), create_private_subdir).and_then(|()| open_file()))?,
        };
        self.file.insert(file).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns about `LOG_PAGE_BYTES` of complete lines from byte `offset`, and the offset for the next call, which reads
/// any partial last line.
pub(crate) fn read_log_lines(path: &Path, offset: u64) -> io::Result<(Vec<LogLine>, u64)> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((Vec::new(), offset)),
        result => result?,
    };
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    Read::by_ref(&mut file).take(LOG_PAGE_BYTES as u64).read_to_end(&mut bytes)?;
    if bytes.len() == LOG_PAGE_BYTES {
        BufReader::new(file).read_until(b'\n', &mut bytes)?;
    }
    let complete_lines = &bytes[..bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |index| index + 1)];
    Ok((LogLine::parse_lines(complete_lines).collect(), offset + complete_lines.len() as u64))
}
