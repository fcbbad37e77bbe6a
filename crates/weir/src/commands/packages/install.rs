//! `weir install`, `upgrade` and `list`.

use std::path::Path;

use serde_json::{Value as Json, json};
use weir_package::{
    InstallRecord, InstalledPackage, PackageSources, PackageSpecifier, ProjectWorkspace,
    registry::{PackageRelease, Registry},
};

use super::output::{print_table, print_warning};
use crate::{
    error::{CliError, Result},
    load::{self, ConfiguredMcpServers, RegistryArgs},
    terminal::{self, GREEN, OutputFormat, errln, outln},
};

#[derive(clap::Args)]
struct InstallOptions {
    /// Replace a package directory that was modified, or that Weir did not install
    #[arg(long)]
    force: bool,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

impl InstallOptions {
    fn install_release(
        &self,
        package_sources: &PackageSources,
        registry: &Registry,
        specifier: &PackageSpecifier,
        release: &PackageRelease,
    ) -> Result<Json> {
        let result = weir_package::install_package(
            &package_sources.root,
            &package_sources.cache,
            registry,
            specifier,
            release,
            self.force,
        )?;
        for reason in &result.missing_dependencies {
            print_warning(&format!("{} uses a flow that you must install yourself: {reason}", release.format_label()));
        }
        let directory = format_relative_path(&result.package.directory, package_sources);
        self.print_if_text_format(&format!(
            "{GREEN}installed{GREEN:#} {} in {directory}, from {}",
            release.format_label(),
            registry
        ));
        Ok(
            json!({"name": release.name, "version": release.version, "path": directory, "registry": registry.to_string()}),
        )
    }

    fn print_if_text_format(&self, line: &str) {
        if self.format == OutputFormat::Text {
            outln!("{line}");
        }
    }

    /// Calls `process` on every item, even after a failure. Returns the last error, and prints the earlier errors.
    fn process_items<T>(&self, items: impl IntoIterator<Item = T>, process: impl Fn(T) -> Result<Json>) -> Result {
        let mut results = Vec::new();
        let mut last_error: Option<CliError> = None;
        for item in items {
            match process(item) {
                Ok(result) => results.push(result),
                Err(error) => {
                    if let Some(previous_error) = last_error.replace(error) {
                        let _ = previous_error.print_to_stderr();
                    }
                }
            }
        }
        if self.format == OutputFormat::Json {
            terminal::print_json(&results)?;
        }
        last_error.map_or(Ok(()), Err)
    }
}

fn format_relative_path(directory: &Path, package_sources: &PackageSources) -> String {
    directory.strip_prefix(&package_sources.root).unwrap_or(directory).display().to_string()
}

/// Installs packages in .relay/flows.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir install 'my-flow@^1.2' --registry https://example.com/flows")]
pub(crate) struct InstallCommand {
    #[arg(value_name = "NAME[@RANGE]", required = true)]
    packages: Vec<String>,
    #[command(flatten)]
    options: InstallOptions,
}

impl InstallCommand {
    pub(super) fn execute(self) -> Result {
        let package_sources = self.options.registry_args.build_package_sources()?;
        let registry = package_sources.registry_or_catalog();
        let specifiers =
            self.packages.iter().map(|text| Ok(text.parse::<PackageSpecifier>()?)).collect::<Result<Vec<_>>>()?;
        self.options.process_items(&specifiers, |specifier| {
            self.options.install_release(&package_sources, registry, specifier, registry.select_release(specifier)?)
        })
    }
}

/// Upgrades installed packages to the newest versions in their ranges, or regenerates a flow's weir.lock.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  weir upgrade                every installed package\n  weir upgrade ./flow.yaml    the pins of that flow"
)]
pub(crate) struct UpgradeCommand {
    /// An installed package's name, or a flow's path
    #[arg(value_name = "NAME|FLOW")]
    targets: Vec<String>,
    #[command(flatten)]
    options: InstallOptions,
}

impl UpgradeCommand {
    pub(super) fn execute(self) -> Result {
        let package_sources = self.options.registry_args.build_package_sources()?;
        let mut names = self.targets.clone();
        if names.is_empty() {
            let is_installed_by_weir = |package: &InstalledPackage| !matches!(package.read_install_record(), Ok(None));
            names.extend(
                InstalledPackage::list_all(&package_sources.root)
                    .into_iter()
                    .filter(is_installed_by_weir)
                    .map(|package| package.name),
            );
        }
        if names.is_empty() {
            errln!("Weir has installed no packages here. To regenerate a flow's lockfile, specify the flow's path.");
        }
        self.options.process_items(&names, |name| {
            match InstalledPackage::find_copies(&package_sources.root, name).next().filter(|_| !load::is_path(name)) {
                Some(package) => self.upgrade_package(&package_sources, &package),
                None if load::is_path(name) || Path::new(name).exists() => {
                    self.upgrade_lockfile(&package_sources, name)
                }
                None => Err(CliError::usage(format!("`{name}` is not installed"))
                    .with_help("`weir list` lists the installed packages")),
            }
        })
    }

    fn upgrade_package(&self, package_sources: &PackageSources, package: &InstalledPackage) -> Result<Json> {
        let InstalledPackage { name, version, .. } = package;
        let InstallRecord { registry: origin, range, .. } = package.read_install_record()?.ok_or_else(|| {
            CliError::usage(format!(
                "`{}` was not installed by Weir",
                format_relative_path(&package.directory, package_sources)
            ))
            .with_help("upgrade it with the tool that installed it")
        })?;
        // The same name in another registry is a different package, so only `--registry` can change the registry.
        let is_eligible =
            |registry: &&Registry| self.options.registry_args.registry.is_some() || registry.to_string() == origin;
        let recorded_registry = Registry::new(&origin)?;
        let registry = package_sources
            .registry
            .iter()
            .chain([&package_sources.catalog])
            .find(is_eligible)
            .unwrap_or(&recorded_registry);
        let specifier = PackageSpecifier::new(name, &range)?;
        let release = registry.select_release(&specifier)?;
        let mut result = if release.is_newer_than(version) {
            self.options.install_release(package_sources, registry, &specifier, release)?
        } else {
            self.options.print_if_text_format(&format!("{name}@{version} is up to date"));
            json!({"name": name, "version": version})
        };
        result["previous"] = version.as_str().into();
        if let Some(newest) = registry
            .select_release(&PackageSpecifier::new(name, "*")?)
            .ok()
            .filter(|newest| newest.is_newer_than(&release.version))
        {
            errln!(
                "{} is outside the range `{}`; to install it, run `weir install {name}`",
                newest.format_label(),
                range
            );
        }
        Ok(result)
    }

    fn upgrade_lockfile(&self, package_sources: &PackageSources, flow: &str) -> Result<Json> {
        let mut project = ProjectWorkspace::without_lockfile(package_sources, &ConfiguredMcpServers);
        weir_compiler::compile_flow(&mut project, Path::new(flow))?;
        let changes = project.save_lockfile()?.map(|change| change.format_changes()).unwrap_or_default();
        self.options.print_if_text_format(&if changes.is_empty() {
            format!("the pins of {flow} are up to date")
        } else {
            changes.join("\n")
        });
        Ok(json!({"flow": flow, "changes": changes}))
    }
}

/// Lists the installed packages.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir list --format json")]
pub(crate) struct ListCommand {
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

impl ListCommand {
    pub(super) fn execute(self) -> Result {
        let package_sources = self.registry_args.build_package_sources()?;
        let packages: Vec<_> = InstalledPackage::list_all(&package_sources.root)
            .into_iter()
            .map(|package| (format_relative_path(&package.directory, &package_sources), package))
            .collect();
        if self.format == OutputFormat::Json {
            let package_to_json = |(path, package): &(String, InstalledPackage)| {
                let (registry, range) =
                    package.read_install_record()?.map(|record| (record.registry, record.range)).unzip();
                let InstalledPackage { name, version, description, .. } = package;
                Ok(
                    json!({"name": name, "version": version, "description": description, "path": path, "registry": registry, "range": range}),
                )
            };
            return Ok(terminal::print_json(&packages.iter().map(package_to_json).collect::<Result<Vec<_>>>()?)?);
        }
        if packages.is_empty() {
            errln!("No package is installed here. Find packages with `weir search`.");
        }
        Ok(print_table(
            &packages
                .iter()
                .map(|(path, package)| [&*package.name, &package.version, path, &package.description])
                .collect::<Vec<_>>(),
        )?)
    }
}
