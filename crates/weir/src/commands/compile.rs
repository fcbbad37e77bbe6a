//! `weir check`, `compile` and `explain`.

use serde_json::json;
use strum::{VariantArray, VariantNames};
use weir_compiler::{Diagnostic, DiagnosticCode, emit, explain};
use weir_suggest::find_suggestion;

use crate::{
    error::{CliError, Result},
    exit_code::ExitCode,
    load::{LockfileMode, RegistryArgs},
    terminal::{self, BOLD, GREEN, OutputFormat, errln, outln},
};

/// Reports every error in a flow, without running it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir check flow.yaml")]
pub(crate) struct CheckCommand {
    /// A flow file, a package directory or a name
    #[arg(default_value = ".")]
    flow: String,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

impl CheckCommand {
    pub(crate) fn execute(self) -> Result {
        let diagnostics = self.registry_args.check_flow(&self.flow)?;
        match (self.format, !diagnostics.iter().any(Diagnostic::is_error)) {
            (OutputFormat::Json, is_valid) => {
                terminal::print_json(&json!({"diagnostics": diagnostics}))?;
                if is_valid { Ok(()) } else { Err(CliError::Exit(ExitCode::InvalidInput)) }
            }
            (OutputFormat::Text, true) => {
                for warning in &diagnostics {
                    terminal::print_diagnostic(warning);
                }
                errln!("{GREEN}ok{GREEN:#} {}", self.flow);
                Ok(())
            }
            (OutputFormat::Text, false) => Err(diagnostics.into()),
        }
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum EmitFormat {
    #[default]
    Json,
    Yaml,
}

/// Prints a flow's canonical FlowSpec.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir compile flow.yaml > flow.json")]
pub(crate) struct CompileCommand {
    /// A flow file, a package directory or a name
    flow: String,
    #[arg(long, value_enum, default_value_t, conflicts_with = "check")]
    emit: EmitFormat,
    /// Write nothing, fail if the lockfile would change, and print the digest
    #[arg(long)]
    check: bool,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

impl CompileCommand {
    pub(crate) fn execute(self) -> Result {
        let lockfile_mode = if self.check { LockfileMode::RequireUnchanged } else { LockfileMode::Write };
        let compiled = match self.registry_args.compile_flow(&self.flow, lockfile_mode) {
            Err(CliError::Diagnostics(diagnostics)) if self.format == OutputFormat::Json => {
                terminal::print_json(&json!({"diagnostics": diagnostics}))?;
                return Err(CliError::Exit(ExitCode::InvalidInput));
            }
            compiled => compiled?,
        };
        Ok(match (self.check, self.format, self.emit) {
            (true, OutputFormat::Json, _) => terminal::print_json(
                &json!({"digest": compiled.spec.digest(), "flow_digest": compiled.bundle.digest()}),
            ),
            (true, OutputFormat::Text, _) => terminal::write_stdout(&format!("{}\n", compiled.spec.digest())),
            (false, _, EmitFormat::Json) => terminal::write_stdout(&(compiled.spec.to_canonical_json() + "\n")),
            (false, _, EmitFormat::Yaml) => terminal::write_stdout(&emit::to_yaml(&compiled.spec)),
        }?)
    }
}

/// Explains a diagnostic's code, with an example and its fix.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir explain unguarded_skip")]
pub(crate) struct ExplainCommand {
    /// A diagnostic code; omit it to list the codes
    code: Option<String>,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

impl ExplainCommand {
    pub(crate) fn execute(self) -> Result {
        let Some(name) = self.code else {
            if self.format == OutputFormat::Json {
                return Ok(terminal::print_json(&<DiagnosticCode as VariantNames>::VARIANTS)?);
            }
            for code in <DiagnosticCode as VariantArray>::VARIANTS {
                outln!(
                    "{BOLD}{:20}{BOLD:#} {}",
                    <&str>::from(code),
                    explain::get_explanation(*code).lines().next().unwrap_or_default()
                );
            }
            return Ok(());
        };
        let code: DiagnosticCode = name.parse().map_err(|_| {
            let hint = find_suggestion(&name, <DiagnosticCode as VariantNames>::VARIANTS.iter().copied());
            CliError::usage(format!("there is no code `{name}`")).with_help(
                hint.map_or_else(|| "`weir explain` lists the codes".into(), |suggestion| suggestion.to_string()),
            )
        })?;
        Ok(match self.format {
            OutputFormat::Json => {
                terminal::print_json(&json!({"code": code, "explanation": explain::get_explanation(code)}))
            }
            OutputFormat::Text => terminal::write_stdout(&format!("# {name}\n\n{}\n", explain::get_explanation(code))),
        }?)
    }
}
