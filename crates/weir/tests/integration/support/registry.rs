//! Publishes packages to a registry directory, and serves that directory over HTTP.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use axum::{body::Body, http::Response};
use futures_util::{StreamExt, stream};
use serde_json::Value as Json;

use super::{mock_server::MockServer, output::CommandOutput, test_dir::TestDir};

impl TestDir {
    /// Publishes the package `name` to `registry/`. Creates it from the blank template if it does not exist.
    pub(crate) fn publish_package(&self, name: &str, version: &str) -> CommandOutput {
        if !self.join(name).exists() {
            self.run_ok(&["new", name]);
        }
        self.edit_json(&format!("{name}/package.json"), |package| package["version"] = version.into());
        self.run_weir(&["publish", name, "--registry", "registry"])
    }

    pub(crate) fn registry_path(&self) -> String {
        self.join("registry").display().to_string()
    }

    pub(crate) fn list_installed_packages(&self) -> Vec<String> {
        format_package_labels(&self.run_json(&["list"], 0))
    }
}

/// Formats each element of the array `packages` as `name@version`.
pub(crate) fn format_package_labels(packages: &Json) -> Vec<String> {
    let format_label =
        |package: &Json| format!("{}@{}", package["name"].as_str().unwrap(), package["version"].as_str().unwrap());
    packages.as_array().unwrap().iter().map(format_label).collect()
}

/// Builds a flow that calls `dependency` and returns its output.
pub(crate) fn build_dependent_flow(name: &str, dependency: &str) -> String {
    format!("name: {name}\nsteps: [{{ id: it, use: '{dependency}' }}]\noutput: ${{{{ steps.it.output }}}}\n")
}

#[derive(Clone, Copy)]
pub(crate) enum RegistryFault {
    /// Closes each connection before sending a response.
    Disconnect,
    /// Closes the connection halfway through each archive.
    TruncateArchives,
}

pub(crate) struct TestRegistry {
    pub(crate) server: MockServer,
    fault: Arc<Mutex<Option<RegistryFault>>>,
}

impl TestRegistry {
    pub(crate) fn serve_directory(directory: impl Into<PathBuf>) -> Self {
        let directory = directory.into();
        let fault = Arc::new(Mutex::new(None));
        let active_fault = fault.clone();
        let server = MockServer::start_async(move |request| {
            let path = directory.join(&request.uri.path()[1..]);
            std::future::ready(build_file_response(&path, *active_fault.lock().unwrap()))
        });
        Self { server, fault }
    }

    pub(crate) fn set_fault(&self, fault: Option<RegistryFault>) {
        *self.fault.lock().unwrap() = fault;
    }
}

/// An error in a body stream makes the server close the connection and discard what it has not flushed.
fn build_file_response(path: &Path, fault: Option<RegistryFault>) -> Response<Body> {
    let abort = || Err::<Vec<u8>, _>(io::Error::from(io::ErrorKind::ConnectionAborted));
    let (status, mut contents) = fs::read(path).map_or((404, Vec::new()), |contents| (200, contents));
    let response = Response::builder().status(status).header("content-length", contents.len());
    let body = match fault {
        Some(RegistryFault::Disconnect) => Body::from_stream(stream::iter([abort()])),
        Some(RegistryFault::TruncateArchives) if path.extension().is_some_and(|extension| extension == "tgz") => {
            contents.truncate(contents.len() / 2);
            let flush_and_abort = stream::once(async move {
                tokio::task::yield_now().await;
                abort()
            });
            Body::from_stream(stream::iter([Ok(contents)]).chain(flush_and_abort))
        }
        _ => Body::from(contents),
    };
    response.body(body).unwrap()
}
