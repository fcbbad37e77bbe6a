//! Publishes a package to a registry.
//!
//! Invariant: a published package has passed lint, compiles from its archive alone to the same digest as its source
//! directory, and has a new version whose increment is large enough for its changes.

use std::path::Path;

use nodejs_semver::Version;
use weir_compiler::{
    CompiledFlow,
    diff::{VersionBump, diff_programs},
};
use weir_spec::{Digest, Program};

use crate::{
    archive,
    assets::AssetCollector,
    atomic_write::{self, FileTree, StagedDirectory},
    error::{PackageError, Result, with_path_context},
    layout,
    lint::{LintFindings, LintReport, lint_package},
    lock,
    metadata::PackageMetadata,
    project::{McpContractProvider, ProjectWorkspace},
    readme,
    registry::{PackageRelease, Registry},
    resolver::PackageSources,
    specifier::{PackageSpecifier, parse_strict_version},
};

/// The files that an archive includes in addition to those that the flow needs.
const METADATA_FILE_PATTERNS: [&str; 6] =
    ["package.json", readme::README_FILE_NAME, "LICEN[CS]E*", "CHANGELOG*", "NOTICE*", "test/fixtures/*.json"];

/// A package that is ready to be published.
pub struct PreparedRelease {
    release: PackageRelease,
    version: Version,
    program: Program,
    files: FileTree,
    /// The flows that the package uses, each at its pinned version.
    dependencies: Vec<PackageSpecifier>,
}

pub enum PrepareOutcome {
    /// Lint found no error, so `findings` has only warnings.
    Ready {
        candidate: Box<PreparedRelease>,
        findings: LintFindings,
    },
    LintFailed(LintFindings),
}

pub struct PublishResult {
    pub release: PackageRelease,
    pub flow_digest: Digest,
    pub files: Vec<String>,
    /// The flows that the package uses and that the registry lacks, which users must install from another source.
    pub missing_dependencies: Vec<String>,
}

/// Lints the package in `directory` and, if there are no errors, saves its lockfile and collects its files.
pub fn prepare_release(
    directory: &Path,
    package_sources: &PackageSources,
    mcp_servers: &dyn McpContractProvider,
) -> Result<PrepareOutcome> {
    let mut project = ProjectWorkspace::new(package_sources, mcp_servers);
    let LintReport { findings, compiled } = lint_package(directory, &mut project);
    let Some(compiled) = compiled.filter(|_| findings.errors.is_empty()) else {
        return Ok(PrepareOutcome::LintFailed(findings));
    };
    project.save_lockfile()?;
    let directory = directory.canonicalize().map_err(with_path_context(directory))?;
    let files = collect_package_files(&directory, &project)?;
    check_self_contained(&files, &compiled, package_sources, mcp_servers)?;

    let release = build_release_metadata(&directory, &compiled)?;
    let version = parse_strict_version(&release.version)
        .ok_or_else(|| with_path_context(&directory)("the package's version changed after lint"))?;
    let to_exact_specifier = |(key, pin): (&String, &lock::LockedPackage)| {
        PackageSpecifier::new(&key.parse::<PackageSpecifier>()?.name, &pin.version)
    };
    let dependencies = project.used_pins().flows.iter().map(to_exact_specifier).collect::<Result<_>>()?;
    let candidate =
        Box::new(PreparedRelease { release, version, program: load_program(compiled)?, files, dependencies });
    Ok(PrepareOutcome::Ready { candidate, findings })
}

fn load_program(compiled: CompiledFlow) -> Result<Program> {
    Program::new(compiled.bundle).map_err(|error| PackageError::new(error.to_string()))
}

fn collect_package_files(directory: &Path, project: &ProjectWorkspace) -> Result<FileTree> {
    let mut collector = AssetCollector::default();
    let mut files = FileTree::new();
    for pattern in METADATA_FILE_PATTERNS {
        files.extend(collector.collect_matching(directory, pattern)?);
    }
    // Packages that are installed under `directory` are dependencies, so their files are excluded.
    let relative_paths = project.accessed_files().iter().filter_map(|path| path.strip_prefix(directory).ok()?.to_str());
    for path in relative_paths.filter(|path| !path.starts_with(".relay/flows/") && !path.starts_with("node_modules/")) {
        files.insert(path.into(), collector.read_asset(directory, &directory.join(path))?);
    }
    if !project.used_pins().is_empty() {
        files.insert(lock::LOCKFILE_NAME.into(), atomic_write::create_regular_asset(project.used_pins().to_toml()));
    }
    Ok(files)
}

fn check_self_contained(
    files: &FileTree,
    compiled: &CompiledFlow,
    package_sources: &PackageSources,
    mcp_servers: &dyn McpContractProvider,
) -> Result<()> {
    let temp_dir = tempfile::tempdir().map_err(with_path_context(&std::env::temp_dir()))?;
    let unpacked = StagedDirectory::new(
        &archive::unpack_archive(&archive::pack_archive(files)?, &compiled.spec.name)?,
        &temp_dir.path().join("flow"),
    )?;
    let error = PackageError::rejected("the packed package does not compile to the same flow")
        .with_help("a package can use only files inside its directory: list them under `files` in `package.json`");
    match weir_compiler::compile_flow(&mut ProjectWorkspace::new(package_sources, mcp_servers), &unpacked.path()) {
        Ok(recompiled) if recompiled.bundle.digest() == compiled.bundle.digest() => Ok(()),
        outcome => Err(error.with_diagnostics(outcome.err().unwrap_or_default())),
    }
}

fn build_release_metadata(directory: &Path, compiled: &CompiledFlow) -> Result<PackageRelease> {
    let package = layout::try_read_package_json(directory).unwrap_or_default();
    let metadata = PackageMetadata::from_directory(directory).unwrap_or_default();
    let repository = package["repository"]["url"].as_str().or(package["repository"].as_str());
    Ok(PackageRelease {
        name: compiled.spec.name.to_string(),
        version: package["version"].as_str().unwrap_or_default().into(),
        description: package["description"]
            .as_str()
            .or(compiled.spec.description.as_deref())
            .unwrap_or_default()
            .into(),
        display_name: metadata.display_name,
        tags: metadata.tags,
        audience: metadata.audience,
        estimated_cost_usd: metadata.estimated_cost_usd,
        estimated_duration_min: metadata.estimated_duration_min,
        readme_excerpt: readme::extract_excerpt(&layout::read_text_file(&directory.join(readme::README_FILE_NAME))?),
        repo_url: repository.map(|url| url.trim_start_matches("git+").into()),
        dist: None,
    })
}

impl PreparedRelease {
    /// Adds the release to `registry`. With `dry_run`, runs every check but adds nothing.
    pub fn publish(
        self,
        registry: &Registry,
        package_sources: &PackageSources,
        mcp_servers: &dyn McpContractProvider,
        dry_run: bool,
    ) -> Result<PublishResult> {
        let writer = registry.open_for_writing()?;
        self.check_version(&writer.registry, package_sources, mcp_servers)?;
        let missing_dependencies =
            self.dependencies.iter().filter(|dependency| writer.registry.select_release(dependency).is_err());
        let missing_dependencies = missing_dependencies.map(ToString::to_string).collect();
        let release = if dry_run {
            self.release
        } else {
            writer.add_release(self.release, &archive::pack_archive(&self.files)?)?
        };
        Ok(PublishResult {
            release,
            flow_digest: self.program.bundle.digest(),
            files: self.files.into_keys().collect(),
            missing_dependencies,
        })
    }

    fn check_version(
        &self,
        registry: &Registry,
        package_sources: &PackageSources,
        mcp_servers: &dyn McpContractProvider,
    ) -> Result<()> {
        let versions = registry.load_index()?.find_versions(&self.release.name);
        if let Some((_, existing)) = versions.iter().find(|(version, _)| *version == self.version) {
            let error = PackageError::rejected(format!(
                "{} is already in {registry}, and a version is never replaced",
                existing.format_label()
            ));
            return Err(error.with_help("increase `version` in `package.json`"));
        }
        let previous_release = versions.iter().find(|(version, _)| *version < self.version && !version.is_prerelease());
        let Some((old, previous_release)) =
            previous_release.filter(|(old, _)| !is_sufficient_bump(old, &self.version, VersionBump::Major))
        else {
            return Ok(());
        };
        let (directory, _) = package_sources.cache.fetch_release(registry, previous_release)?;
        let compiled =
            weir_compiler::compile_flow(&mut ProjectWorkspace::new(package_sources, mcp_servers), &directory).map_err(
                |diagnostics| {
                    PackageError::rejected(format!(
                        "{} does not compile, so the required version bump cannot be computed",
                        previous_release.format_label()
                    ))
                    .with_help(format!(
                        "set `version` to {} or later to skip the comparison",
                        compute_min_version(old, VersionBump::Major)
                    ))
                    .with_diagnostics(diagnostics)
                },
            )?;
        let diff = diff_programs(&load_program(compiled)?, &self.program);
        if is_sufficient_bump(old, &self.version, diff.bump) {
            return Ok(());
        }
        let reasons: String = diff
            .changes
            .iter()
            .filter(|change| change.bump == diff.bump)
            .map(|change| format!("\n  {change}"))
            .collect();
        let error = PackageError::rejected(format!(
            "{} is too small an increment from {old} for a {} change:{reasons}",
            self.version, diff.bump
        ));
        Err(error.with_help(format!("set `version` in `package.json` to {}", compute_min_version(old, diff.bump))))
    }
}

/// Returns the lowest version after `old` that permits a change of size `bump`. Below 1.0, as for npm's `^`, the first
/// nonzero component acts as the major version.
fn compute_min_version(old: &Version, bump: VersionBump) -> Version {
    let major = old.major();
    let minor = old.minor();
    let patch = old.patch();
    Version::from(match bump {
        VersionBump::Major if major > 0 => (major + 1, 0, 0),
        VersionBump::Major if minor > 0 => (0, minor + 1, 0),
        VersionBump::Minor if major > 0 => (major, minor + 1, 0),
        _ => (major, minor, patch + 1),
    })
}

/// Returns whether `old` to `new` permits a change of size `bump`. A prerelease counts as its release version.
fn is_sufficient_bump(old: &Version, new: &Version, bump: VersionBump) -> bool {
    Version::from((new.major(), new.minor(), new.patch())) >= compute_min_version(old, bump)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_increment_bounds_the_allowed_bump() {
        // (old version, new version, largest permitted bump)
        let cases = [
            ("1.2.3", "1.2.4", VersionBump::Patch),
            ("1.2.3", "1.3.0", VersionBump::Minor),
            ("1.2.3", "1.3.0-beta.1", VersionBump::Minor),
            ("1.2.3", "2.0.0-rc.1", VersionBump::Major),
            ("0.2.3", "0.2.4", VersionBump::Minor),
            ("0.2.3", "0.3.0", VersionBump::Major),
            ("0.0.3", "0.0.4", VersionBump::Major),
        ];
        for (old, new, max_bump) in cases {
            for bump in [VersionBump::None, VersionBump::Patch, VersionBump::Minor, VersionBump::Major] {
                let allowed = is_sufficient_bump(&old.parse().unwrap(), &new.parse().unwrap(), bump);
                assert_eq!(allowed, bump <= max_bump, "{old} to {new} for {bump}");
            }
        }
    }
}
