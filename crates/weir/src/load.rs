//! Loads the flow that a `FLOW` argument refers to: a file, a package directory, a signed bundle, or a package name.

use std::{
    env,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use weir_compiler::{CompiledFlow, Diagnostic, DiagnosticCode, StepInfo, UnlocatedDiagnostic, types::Type};
use weir_package::{
    EstimateRange, InstalledPackage, LocatedPackage, McpContractProvider, PackageCache, PackageErrorKind,
    PackageMetadata, PackageSources, PackageSpecifier, ProjectWorkspace,
    registry::{RELAY_CATALOG_URL, Registry},
    signing,
};
use weir_spec::{
    Program, Text,
    bundle::{Asset, BundledFlow},
    contract::McpContract,
};
use weir_tools::{ToolExecutor, env_vars, read_non_empty_env_var};

use crate::{
    config,
    error::{CliError, Result},
    exit_code::ExitCode,
    terminal::{self, DIM, errln},
};

/// An argument with one of these suffixes is a path even if the file does not exist, and is never a package name.
const FLOW_FILE_EXTENSIONS: [&str; 7] = [".yaml", ".yml", ".json", ".ts", ".mts", ".js", ".mjs"];

/// The options of every command that takes a `FLOW`.
#[derive(Clone, Default, clap::Args)]
pub(crate) struct RegistryArgs {
    /// A registry's directory or URL [default: WEIR_REGISTRY]
    #[arg(long, value_name = "DIR|URL")]
    pub(crate) registry: Option<String>,
}

/// How to handle a lockfile that differs from the versions that the compiler resolved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LockfileMode {
    Write,
    /// Write nothing, and return an error.
    RequireUnchanged,
    /// Write nothing.
    ReadOnly,
}

pub(crate) struct LoadedFlow {
    pub(crate) compiled: CompiledFlow,
    pub(crate) program: Arc<Program>,
    /// `None` for a signed bundle, which has no source.
    pub(crate) source_directory: Option<PathBuf>,
}

impl LoadedFlow {
    pub(crate) fn read_package_metadata(&self) -> Option<PackageMetadata> {
        PackageMetadata::from_directory(self.source_directory.as_ref()?)
    }

    /// Formats the cost and duration estimates in the package's metadata.
    pub(crate) fn format_estimates(&self) -> Option<String> {
        let metadata = self.read_package_metadata()?;
        let estimates = [
            metadata.estimated_cost_usd.map(EstimateRange::format_dollars),
            metadata.estimated_duration_min.map(EstimateRange::format_minutes),
        ];
        estimates.into_iter().flatten().reduce(|cost, time| format!("{cost}, {time}"))
    }
}

/// Whether the argument `flow` has the syntax of a path. Does not access the file system.
pub(crate) fn is_path(flow: &str) -> bool {
    flow.contains(['/', '\\'])
        || flow.starts_with(['.', '~'])
        || FLOW_FILE_EXTENSIONS.iter().any(|extension| flow.ends_with(extension))
}

impl RegistryArgs {
    /// Builds the package sources, which read and fetch lazily.
    pub(crate) fn build_package_sources(&self) -> Result<PackageSources> {
        let root = env::current_dir()?;
        let user_cache_directory = read_non_empty_env_var(env_vars::XDG_CACHE_HOME)
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache = read_non_empty_env_var(env_vars::WEIR_CACHE)
            .map(PathBuf::from)
            .or(user_cache_directory.map(|user_cache_directory| user_cache_directory.join("weir")));
        let registry = self.registry.clone().or_else(|| read_non_empty_env_var(env_vars::WEIR_REGISTRY));
        Ok(PackageSources {
            cache: PackageCache::new(&root.join(cache.unwrap_or(".weir/cache".into()))),
            registry: registry.as_deref().map(Registry::new).transpose()?,
            catalog: Registry::new_catalog(
                read_non_empty_env_var(env_vars::WEIR_CATALOG).as_deref().unwrap_or(RELAY_CATALOG_URL),
            )?,
            root,
        })
    }

    pub(crate) fn check_flow(&self, flow: &str) -> Result<Vec<Diagnostic>> {
        let package_sources = self.build_package_sources()?;
        let target = resolve_flow(flow, &package_sources)?;
        if signing::is_signed_bundle(target.path()) {
            return load_signed_bundle(target.path()).map(|_| Vec::new());
        }
        Ok(weir_compiler::check_flow(
            &mut ProjectWorkspace::new(&package_sources, &ConfiguredMcpServers),
            target.path(),
        ))
    }

    pub(crate) fn compile_flow(&self, flow: &str, lockfile_mode: LockfileMode) -> Result<CompiledFlow> {
        let package_sources = self.build_package_sources()?;
        Ok(compile_path(resolve_flow(flow, &package_sources)?.path(), &package_sources, lockfile_mode)?.compiled)
    }

    /// Loads `flow` for inspection: writes no lockfile, and asks for no confirmation.
    pub(crate) fn load_flow_read_only(&self, flow: &str) -> Result<LoadedFlow> {
        let package_sources = self.build_package_sources()?;
        load_path(resolve_flow(flow, &package_sources)?.path(), &package_sources, LockfileMode::ReadOnly)
    }

    /// Loads `flow` to run or serve it: updates the lockfile, and requires confirmation for an uninstalled package.
    pub(crate) fn load_flow(&self, flow: &str) -> Result<LoadedFlow> {
        let package_sources = self.build_package_sources()?;
        let target = resolve_flow(flow, &package_sources)?;
        let flow = load_path(target.path(), &package_sources, LockfileMode::Write)?;
        if let FlowTarget::Package(package) = &target
            && !package.is_installed
        {
            require_confirmation(package, &flow.program)?;
        }
        Ok(flow)
    }
}

/// What a `FLOW` argument refers to.
enum FlowTarget {
    Path(PathBuf),
    Package(LocatedPackage),
}

impl FlowTarget {
    fn path(&self) -> &Path {
        match self {
            Self::Path(path) => path,
            Self::Package(package) => &package.directory,
        }
    }
}

/// Resolves the argument `flow`. If it is a package name, prints which source supplies the package.
fn resolve_flow(flow: &str, package_sources: &PackageSources) -> Result<FlowTarget> {
    let path = Path::new(flow);
    if is_path(flow) {
        return Ok(FlowTarget::Path(path.into()));
    }
    if path.is_file() || weir_package::contains_flow(path) || signing::is_signed_bundle(path) {
        if InstalledPackage::find_copies(&package_sources.root, flow).next().is_some() {
            errln!("{DIM}using ./{flow}; the installed package is {flow}@latest{DIM:#}");
        }
        return Ok(FlowTarget::Path(path.into()));
    }
    let package = package_sources.resolve_package(&flow.parse::<PackageSpecifier>()?)?;
    errln!("{DIM}using {}@{} from {}{DIM:#}", package.name, package.version, package.source);
    Ok(FlowTarget::Package(package))
}

fn require_confirmation(package: &LocatedPackage, program: &Program) -> Result {
    let label = format!("{}@{}", package.name, package.version);
    let not_installed_error =
        CliError::usage(format!("{label} is not installed, and running it requires confirmation"))
            .with_help(format!("review it with `weir inspect {label}`, then run `weir install {label}`"));
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(not_installed_error);
    }
    errln!("{label} is not installed. It was downloaded, and has {}. Run it? [y/N]", format_program_effects(program));
    let mut response = String::new();
    io::stdin().read_line(&mut response)?;
    if matches!(&*response.trim().to_lowercase(), "y" | "yes") { Ok(()) } else { Err(not_installed_error) }
}

pub(crate) fn format_program_effects(program: &Program) -> String {
    format_effects(&Vec::from_iter(program.collect_effects()))
}

pub(crate) fn format_effects(effects: &[Text]) -> String {
    if effects.is_empty() { "no effects".into() } else { effects.join(", ") }
}

fn load_path(path: &Path, package_sources: &PackageSources, lockfile_mode: LockfileMode) -> Result<LoadedFlow> {
    let CompileOutput { compiled, source_directory } = compile_path(path, package_sources, lockfile_mode)?;
    Ok(LoadedFlow { program: Program::new(compiled.bundle.clone())?.into(), compiled, source_directory })
}

struct CompileOutput {
    compiled: CompiledFlow,
    /// `None` for a signed bundle, which has no source.
    source_directory: Option<PathBuf>,
}

fn compile_path(path: &Path, package_sources: &PackageSources, lockfile_mode: LockfileMode) -> Result<CompileOutput> {
    if signing::is_signed_bundle(path) {
        return Ok(CompileOutput { compiled: load_signed_bundle(path)?, source_directory: None });
    }
    let mut project = ProjectWorkspace::new(package_sources, &ConfiguredMcpServers);
    let compiled = weir_compiler::compile_flow(&mut project, path)?;
    for warning in &compiled.warnings {
        terminal::print_diagnostic(warning);
    }
    match lockfile_mode {
        LockfileMode::Write => {
            project.cache_specs(&compiled.bundle);
            if let Some(change) = project.save_lockfile()? {
                for line in change.format_changes() {
                    errln!("{DIM}{line}{DIM:#}");
                }
            }
        }
        LockfileMode::RequireUnchanged => {
            if let Some(change) = project.diff_lockfile()? {
                let message =
                    format!("`weir.lock` is out of date; compiling would have {}", change.format_changes().join(", "));
                let diagnostic = UnlocatedDiagnostic::new(DiagnosticCode::LockMismatch, message)
                    .with_help("run `weir compile` without `--check`, and commit the lockfile");
                return Err(vec![Diagnostic::for_file(path.display().to_string(), diagnostic)].into());
            }
        }
        LockfileMode::ReadOnly => {}
    }
    Ok(CompileOutput { compiled, source_directory: project.main_flow().map(|flow| flow.directory.clone()) })
}

/// Loads the signed bundle at `path`. A bundle preserves the flow's output type, but not the types of its steps.
fn load_signed_bundle(path: &Path) -> Result<CompiledFlow> {
    let bundle = signing::read_signed_bundle(path).map_err(|error| CliError::new(ExitCode::Failed, error))?.bundle;
    let spec = bundle.read_spec(None)?;
    let program = Program::new(bundle.clone())?;
    let flow = program.main_flow();
    let build_asset = |(name, bytes): (&str, &[u8])| {
        let is_executable = program.metadata.executable.contains(&format!("{}/{name}", flow.assets_directory));
        (name.to_owned(), Asset { bytes: bytes.into(), is_executable })
    };
    let bundled_flow =
        BundledFlow { spec, assets: program.iter_assets(flow).map(build_asset).collect(), mcp_contracts: Vec::new() };
    let build_step_info = |_| StepInfo { output_type: Type::Any, file: path.display().to_string(), line: 1 };
    Ok(CompiledFlow {
        contract_digest: bundled_flow.compute_contract_digest(),
        steps: bundled_flow.spec.steps.iter().map(build_step_info).collect(),
        output_type: weir_compiler::diff::derive_output_type(&program),
        spec: bundled_flow.spec,
        bundle,
        warnings: Vec::new(),
    })
}

/// Prints the error's diagnostics as a side effect.
impl From<weir_package::PackageError> for CliError {
    fn from(weir_package::PackageError { kind, message, help, diagnostics }: weir_package::PackageError) -> Self {
        for diagnostic in &diagnostics {
            terminal::print_diagnostic(diagnostic);
        }
        let exit_code = match kind {
            PackageErrorKind::InvalidRequest => ExitCode::InvalidInput,
            PackageErrorKind::Rejected => ExitCode::Failed,
            PackageErrorKind::Io => ExitCode::Io,
        };
        Self::Message { exit_code, message, help: help.map(|help| help.text) }
    }
}

/// The MCP servers in `weir.toml`. The file is read only if a flow uses an MCP tool.
pub(crate) struct ConfiguredMcpServers;

impl McpContractProvider for ConfiguredMcpServers {
    fn fetch_contract(&self, server: &str, tool: &str) -> std::result::Result<McpContract, String> {
        let fetch = || {
            let settings = config::load_tool_settings().map_err(|error| match error {
                CliError::Message { message, .. } => message,
                _ => "`weir.toml` cannot be read".into(),
            })?;
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .map_err(|error| error.to_string())?;
            let cwd = env::current_dir().map_err(|error| error.to_string())?;
            runtime.block_on(async { ToolExecutor::new(settings).fetch_mcp_contract(server, tool, &cwd).await })
        };
        // A server may call this from inside its own Tokio runtime, where `block_on` would panic.
        thread::scope(|scope| scope.spawn(fetch).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn is_read_only(&self, server: &str, tool: &str) -> Option<bool> {
        Some(config::load_tool_settings().ok()?.mcp.get(server)?.is_read_only(tool))
    }
}
