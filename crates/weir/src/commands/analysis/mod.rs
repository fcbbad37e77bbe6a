//! The commands that analyze flows without running them.

mod inspect;

use weir_compiler::{diff::diff_programs, editor_schema::build_editor_schema};

use crate::{
    error::Result,
    load::RegistryArgs,
    terminal::{self, BOLD, OutputFormat, outln},
};

#[derive(clap::Subcommand)]
pub(crate) enum AnalysisCommand {
    #[command(visible_alias = "dry-run")]
    Inspect(inspect::InspectCommand),
    /// Lists the changes between two versions of a flow, and the version bump that they require.
    #[command(after_help = "Example:\n  weir diff my-flow@1.2.0 ./my-flow")]
    Diff {
        /// A flow file, a package directory, a bundle or a name
        old: String,
        new: String,
        /// The output format; `json` is machine-readable
        #[arg(long, value_enum, default_value_t)]
        format: OutputFormat,
        #[command(flatten)]
        registry_args: RegistryArgs,
    },
    /// Prints a JSON Schema of flow files, for editors.
    #[command(after_help = "Example:\n  weir schema > weir.schema.json")]
    Schema,
}

impl AnalysisCommand {
    pub(crate) fn execute(self) -> Result {
        match self {
            Self::Inspect(command) => command.execute(),
            Self::Schema => Ok(terminal::print_json(&build_editor_schema())?),
            Self::Diff { old, new, format, registry_args } => {
                let diff = diff_programs(
                    &registry_args.load_flow_read_only(&old)?.program,
                    &registry_args.load_flow_read_only(&new)?.program,
                );
                if format == OutputFormat::Json {
                    return Ok(terminal::print_json(&diff)?);
                }
                for change in &diff.changes {
                    outln!("{:5}  {}", change.bump, change.message);
                }
                outln!("{BOLD}bump: {}{BOLD:#}", diff.bump);
                Ok(())
            }
        }
    }
}
