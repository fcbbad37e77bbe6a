//! `weir keygen` and `weir pack`.

use std::path::PathBuf;

use serde_json::json;
use weir_package::signing::{self, SigningKey};

use crate::{
    error::{CliError, Result},
    exit_code::ExitCode,
    load::RegistryArgs,
    terminal::{self, OutputFormat, errln},
};

/// Generates a key pair for signing bundles and evidence, and prints the public key.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir keygen signing.pem")]
pub(crate) struct KeygenCommand {
    /// The file to write the private key to
    file: PathBuf,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

impl KeygenCommand {
    pub(super) fn execute(self) -> Result {
        let key = SigningKey::generate();
        key.create_pem_file(&self.file).map_err(CliError::usage)?;
        Ok(match self.format {
            OutputFormat::Json => {
                terminal::print_json(&json!({"file": self.file, "public_key": key.encode_public_key()}))
            }
            OutputFormat::Text => terminal::write_stdout(&format!("{}\n", key.encode_public_key())),
        }?)
    }
}

/// Packs a flow as a signed bundle, and prints its path.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir pack flow.yaml --key signing.pem")]
pub(crate) struct PackCommand {
    flow: String,
    /// A key from `weir keygen` [default: an ephemeral key, which no server trusts]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The output directory for the bundle
    #[arg(long, value_name = "DIR", default_value = "dist")]
    out: PathBuf,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

impl PackCommand {
    pub(super) fn execute(self) -> Result {
        let key = self.key.as_deref().map(SigningKey::from_pem_file).transpose().map_err(CliError::usage)?;
        let program = self.registry_args.load_flow(&self.flow)?.program;
        let key = key.unwrap_or_else(|| {
            errln!("Signing with an ephemeral key. For a bundle that servers can trust, pass `--key`.");
            SigningKey::generate()
        });
        let path = signing::write_signed_bundle(&program.bundle, &program.main_flow().name, &key, &self.out)
            .map_err(|error| CliError::new(ExitCode::Io, error))?;
        Ok(match self.format {
            OutputFormat::Json => terminal::print_json(
                &json!({"path": path, "flow_digest": program.bundle.digest(), "signer": key.encode_public_key()}),
            ),
            OutputFormat::Text => terminal::write_stdout(&format!("{}\n", path.display())),
        }?)
    }
}
