//! Resolves a path or a package name to a flow's bundle: package layout, lockfile, registries, lint and templates.

mod archive;
mod assets;
mod atomic_write;
mod cache;
mod error;
mod fs_workspace;
mod installed;
mod layout;
pub mod limits;
pub mod lint;
mod lock;
mod metadata;
mod overlay;
mod project;
pub mod publish;
mod readme;
pub mod registry;
mod resolver;
pub mod scaffold;
pub mod signing;
pub mod site;
mod spec_cache;
mod specifier;
pub mod typescript;

pub use cache::PackageCache;
pub use error::{PackageError, PackageErrorKind};
pub use fs_workspace::FsWorkspace;
pub use installed::{InstallRecord, InstallResult, InstalledPackage, install_package};
pub use layout::{contains_flow, read_text_file};
pub use lock::LockfileDiff;
pub use metadata::{EstimateRange, PackageMetadata};
pub use project::{McpContractProvider, ProjectWorkspace};
pub use resolver::{LocatedPackage, PackageSources};
pub use specifier::PackageSpecifier;
