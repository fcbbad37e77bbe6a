//! Size-limited reads from a file, an HTTP server or npm.

use std::{
    error::Error,
    fs::{self, File},
    io::{self, Read},
    path::Path,
    process::{Command, Stdio},
    sync::OnceLock,
    thread,
};

use reqwest::{Url, blocking::Client};

use crate::limits;

fn read_with_limit(source: impl Read, expected_bytes: u64, max_bytes: u64) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other(format!("it is larger than {} MiB", max_bytes >> 20));
    if expected_bytes > max_bytes {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(expected_bytes as usize + 1);
    source.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes { Err(too_large()) } else { Ok(bytes) }
}

pub(super) fn read_file(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    read_with_limit(File::open(path)?, metadata.len(), max_bytes)
}

pub(super) fn download_url(url: &Url, max_bytes: u64) -> io::Result<Vec<u8>> {
    let get = || -> Result<_, Box<dyn Error>> {
        let response =
            get_http_client(url.scheme() == "https")?.get(url.clone()).send().map_err(reqwest::Error::without_url)?;
        if !response.status().is_success() {
            return Err(format!("the server returned HTTP {}", response.status()).into());
        }
        let expected_bytes = response.content_length().unwrap_or(0);
        Ok(read_with_limit(response, expected_bytes, max_bytes)?)
    };
    let root_cause = |error: Box<dyn Error>| {
        let causes = std::iter::successors(Some(&*error), |error| (*error).source());
        io::Error::other(causes.last().map(ToString::to_string).unwrap_or_default())
    };
    // The caller may be inside an async runtime, where the blocking client cannot be used.
    thread::scope(|scope| scope.spawn(|| get().map_err(root_cause)).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Returns a shared client. Plain HTTP has a separate client, which avoids loading the system's root certificates.
fn get_http_client(tls: bool) -> reqwest::Result<&'static Client> {
    static HTTP_CLIENTS: [OnceLock<Client>; 2] = [const { OnceLock::new() }; 2];
    let cell = &HTTP_CLIENTS[usize::from(tls)];
    if let Some(client) = cell.get() {
        return Ok(client);
    }
    let builder = Client::builder()
        .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
        .timeout(limits::REGISTRY_READ_TIMEOUT);
    let client = if tls { builder.https_only(true) } else { builder.tls_certs_only([]) }.build()?;
    Ok(cell.get_or_init(|| client))
}

/// Downloads `package` with `npm pack`, which applies the user's registry, mirror and credentials.
pub(super) fn download_npm_package(package: &str) -> io::Result<Vec<u8>> {
    let temp_dir = tempfile::tempdir()?;
    let mut command = Command::new("npm");
    command.args(["pack", "--ignore-scripts", "--loglevel=error", "--pack-destination"]).arg(temp_dir.path());
    let output = command.arg(package).stdin(Stdio::null()).output();
    let output = output.map_err(|error| io::Error::other(format!("it is on npm, and `npm` cannot be run: {error}")))?;
    match fs::read_dir(temp_dir.path())?.next() {
        Some(archive) if output.status.success() => read_file(&archive?.path(), limits::MAX_ARCHIVE_BYTES),
        _ => {
            let stderr = String::from_utf8_lossy(&output.stderr);
            Err(io::Error::other(format!("`npm pack {package}` failed: {:.600}", stderr.trim())))
        }
    }
}
