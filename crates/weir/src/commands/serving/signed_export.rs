//! `weir export` and `weir verify`.

use std::path::{Path, PathBuf};

use serde_json::json;
use weir_package::signing::{self, SigningKey};
use weir_server::signed_export::{self, ExportError};
use weir_spec::{Object, Program, Value};

use crate::{
    arguments, engines,
    error::{CliError, Result},
    exit_code::ExitCode,
    runs,
    terminal::{self, GREEN, OutputFormat, outln},
};

fn build_verification_error(cause: impl ToString) -> CliError {
    CliError::new(ExitCode::Failed, cause)
}

/// Prints a finished run's evidence as one signed file, which `weir verify` can check on any machine.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir export 3f9a --key signing.pem > evidence.json")]
pub(crate) struct ExportCommand {
    /// A run id, or a unique prefix of one
    run: String,
    /// A key from `weir keygen`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    engine: engines::EngineArgs,
}

impl ExportCommand {
    pub(super) async fn execute(self) -> Result {
        let key = SigningKey::from_pem_file(&self.key).map_err(CliError::usage)?;
        let engine = self.engine.open_existing_engine().await?;
        let run_id = runs::resolve_run_id(&*engine, Some(&self.run)).await?;
        match signed_export::export_evidence(&*engine, &run_id, |digest| key.sign_digest(digest)).await {
            Ok(file) => Ok(terminal::print_json(&file)?),
            Err(error @ ExportError::RunNotFinished(_)) => Err(CliError::usage(error)),
            Err(ExportError::Engine(error)) => Err(error.into()),
            Err(ExportError::Replay(error)) => Err(build_verification_error(error)),
        }
    }
}

/// Verifies a signed bundle, a stored run, or exported evidence.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir verify evidence.json")]
pub(crate) struct VerifyCommand {
    /// A bundle's directory, a run's id, or a file from `weir export`
    #[arg(value_name = "BUNDLE|RUN|FILE")]
    target: String,
    /// The public key of the required signer; if repeated, any one of the keys is accepted
    #[arg(long = "signer", value_name = "KEY")]
    signers: Vec<String>,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    engine: engines::EngineArgs,
}

impl VerifyCommand {
    pub(super) async fn execute(self) -> Result {
        let path = Path::new(&self.target);
        let report = match path.metadata() {
            Ok(metadata) if metadata.is_dir() => self.verify_bundle(path)?,
            Ok(_) => self.verify_evidence()?,
            Err(error) if self.target.contains(['/', '.']) => {
                return Err(CliError::usage(format!("{}: {error}", self.target)));
            }
            Err(_) => self.verify_run().await?,
        };
        if self.format == OutputFormat::Json {
            return Ok(terminal::print_json(&report)?);
        }
        outln!("{GREEN}Verified{GREEN:#} {}", self.target);
        for (name, value) in report.as_object().into_iter().flat_map(|fields| fields.iter()) {
            if let Some(value) = value.as_str() {
                outln!("  {name:<15} {value}");
            }
        }
        Ok(())
    }

    fn verify_bundle(&self, path: &Path) -> Result<Value> {
        let signed_bundle = signing::read_signed_bundle(path).map_err(build_verification_error)?;
        signed_bundle.signature.require_signer(&self.signers).map_err(build_verification_error)?;
        let mut report =
            json!({"flow_digest": signed_bundle.bundle.digest(), "signer": signed_bundle.signature.pubkey_b64});
        // A bundle from another implementation has the same signature format, although Weir cannot run it.
        if let Ok(program) = Program::new(signed_bundle.bundle) {
            report["flow"] = format!("{} {}", program.main_flow().name, program.metadata.version).into();
        }
        Ok(Value::from_data(&report))
    }

    fn verify_evidence(&self) -> Result<Value> {
        let file = arguments::read_text_file(&self.target)?;
        let verified = signed_export::verify_evidence(&file, &self.signers).map_err(build_verification_error)?;
        let report = build_verification_report(&verified.status);
        Ok(report.with_field("signer", verified.signer.into()).with_field("receipt", verified.receipt).into())
    }

    async fn verify_run(&self) -> Result<Value> {
        if !self.signers.is_empty() {
            return Err(CliError::usage("a run is not signed until it is exported").with_help("omit `--signer`"));
        }
        let engine = self.engine.open_existing_engine().await?;
        let run_id = runs::resolve_run_id(&*engine, Some(&self.target)).await?;
        let status = engine.verify_run(&run_id).await.map_err(build_verification_error)?;
        Ok(build_verification_report(&status).into())
    }
}

fn build_verification_report(status: &weir_engine::RunStatus) -> Object {
    Object::from_iter([
        ("run_id", status.id().clone().into()),
        ("flow", status.admission.flow.clone().into()),
        ("state", Value::from_data(&status.state)),
        ("flow_digest", Value::from_data(&status.admission.flow_digest)),
        ("journal_digest", Value::from_data(&status.journal_digest)),
    ])
}
