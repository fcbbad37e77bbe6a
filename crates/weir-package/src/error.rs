//! The error type for package and registry operations.

use std::{fmt::Display, path::Path};

use weir_compiler::{Diagnostic, DiagnosticCode, Help, UnlocatedDiagnostic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PackageErrorKind {
    /// The requested package, version or path is invalid or does not exist.
    InvalidRequest,
    /// A package failed a check.
    Rejected,
    /// A file system or network operation failed.
    Io,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct PackageError {
    pub kind: PackageErrorKind,
    pub message: String,
    pub help: Option<Help>,
    /// The compiler's diagnostics, if the cause is a flow that does not compile.
    pub diagnostics: Vec<Diagnostic>,
}

pub(crate) type Result<T> = std::result::Result<T, PackageError>;

impl PackageError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { kind: PackageErrorKind::InvalidRequest, message: message.into(), help: None, diagnostics: Vec::new() }
    }

    pub(crate) fn rejected(message: impl Into<String>) -> Self {
        Self { kind: PackageErrorKind::Rejected, ..Self::new(message) }
    }

    pub(crate) fn io(message: impl Into<String>) -> Self {
        Self { kind: PackageErrorKind::Io, ..Self::new(message) }
    }

    pub(crate) fn with_help(self, help: impl Into<Help>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(crate) fn with_diagnostics(self, diagnostics: Vec<Diagnostic>) -> Self {
        Self { diagnostics, ..self }
    }

    pub(crate) fn into_diagnostic(self, code: DiagnosticCode) -> UnlocatedDiagnostic {
        UnlocatedDiagnostic { code, message: self.message, help: self.help }
    }
}

impl From<UnlocatedDiagnostic> for PackageError {
    fn from(diagnostic: UnlocatedDiagnostic) -> Self {
        Self { help: diagnostic.help, ..Self::new(diagnostic.message) }
    }
}

/// Returns a `map_err` callback that converts an error to an I/O error whose message names `path`.
pub(crate) fn with_path_context<E: Display>(path: &Path) -> impl Fn(E) -> PackageError {
    move |error| PackageError::io(format!("`{}`: {error}", path.display()))
}
