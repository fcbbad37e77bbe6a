//! The commands. Each parses its arguments, calls a library, and prints.

mod analysis;
mod compile;
mod completions;
mod health_check;
mod history;
mod lsp;
mod maintenance;
mod packages;
mod run;
mod run_control;
mod serving;
mod types;
mod ui;

use clap::Subcommand;

use crate::error::Result;

#[derive(Subcommand)]
pub(crate) enum CliCommand {
    Run(run::RunCommand),
    #[command(visible_alias = "validate")]
    Check(compile::CheckCommand),
    Compile(compile::CompileCommand),
    Explain(compile::ExplainCommand),
    #[command(flatten)]
    Analysis(analysis::AnalysisCommand),
    Resume(run_control::ResumeCommand),
    Answer(run_control::AnswerCommand),
    Cancel(run_control::CancelCommand),
    Runs(history::RunsCommand),
    Show(history::ShowCommand),
    Logs(history::LogsCommand),
    Ui(ui::UiCommand),
    Prune(maintenance::PruneCommand),
    Backup(maintenance::BackupCommand),
    #[command(flatten)]
    Serving(serving::ServingCommand),
    #[command(flatten)]
    Packages(packages::PackageCommand),
    Types(types::TypesCommand),
    Doctor(health_check::DoctorCommand),
    Lsp(lsp::LspCommand),
    Completions(completions::CompletionsCommand),
}

impl CliCommand {
    pub(crate) fn execute(self) -> Result {
        match self {
            Self::Run(command) => command.execute(),
            Self::Check(command) => command.execute(),
            Self::Compile(command) => command.execute(),
            Self::Explain(command) => command.execute(),
            Self::Analysis(command) => command.execute(),
            Self::Resume(command) => block_on(command.execute()),
            Self::Answer(command) => block_on(command.execute()),
            Self::Cancel(command) => block_on(command.execute()),
            Self::Runs(command) => block_on(command.execute()),
            Self::Show(command) => block_on(command.execute()),
            Self::Logs(command) => block_on(command.execute()),
            Self::Prune(command) => block_on(command.execute()),
            Self::Backup(command) => block_on(command.execute()),
            Self::Serving(command) => command.execute(),
            Self::Packages(command) => command.execute(),
            Self::Types(command) => command.execute(),
            Self::Doctor(command) => command.execute(),
            Self::Ui(command) => command.execute(),
            Self::Lsp(command) => command.execute(),
            Self::Completions(command) => command.execute(Self::augment_subcommands(clap::Command::new("weir"))),
        }
    }
}

/// Runs `future` on a single-threaded runtime, which is sufficient for one run and starts fastest.
pub(crate) fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future)
}
