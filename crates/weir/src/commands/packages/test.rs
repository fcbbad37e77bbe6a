//! `weir test`: its arguments and its output. `weir-fixture` runs the fixtures.

use serde_json::json;
use weir_fixture::{DiscoveryError, FIXTURE_DIRECTORY, FixtureFile, FixtureReport, TestRunner, find_fixtures};
use weir_tools::ToolExecutor;

use crate::{
    commands::block_on,
    config,
    error::{CliError, Result},
    exit_code::ExitCode,
    load::RegistryArgs,
    terminal::{self, GREEN, OutputFormat, RED, errln, indent_continuation_lines, outln},
};

/// Runs a flow's fixtures, with mocks and a virtual clock. No model is called.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir test my-flow")]
pub(crate) struct TestCommand {
    /// A flow file, a package directory or a name
    #[arg(default_value = ".")]
    flow: String,
    /// Run only the fixture with this file name
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

impl TestCommand {
    pub(super) fn execute(self) -> Result {
        let flow = self.registry_args.load_flow(&self.flow)?;
        let Some(flow_directory) = &flow.source_directory else {
            return Err(CliError::usage("a bundle contains no fixtures").with_help("test its source"));
        };
        let files = match find_fixtures(flow_directory, &self.only) {
            Ok(files) => files,
            Err(DiscoveryError::Io(error)) => return Err(error.into()),
            Err(error) => return Err(CliError::usage(error.to_string())),
        };
        let mut runner =
            TestRunner::new(&flow.compiled, &flow.program, ToolExecutor::new(config::load_tool_settings()?).into());
        // An interrupt drops `run_fixtures`, which kills its scripts and deletes its temporary directory.
        let reports = block_on(async {
            tokio::select! {
                reports = self.run_fixtures(&mut runner, &files) => reports,
                _ = tokio::signal::ctrl_c() => Err(CliError::Exit(ExitCode::Interrupted)),
            }
        })?;
        self.print_summary(&reports, &runner.list_unreached_steps())?;
        if reports.iter().all(FixtureReport::has_passed) { Ok(()) } else { Err(CliError::Exit(ExitCode::Failed)) }
    }

    /// In the text format, prints each fixture's result as soon as it completes.
    async fn run_fixtures(&self, runner: &mut TestRunner<'_>, files: &[FixtureFile]) -> Result<Vec<FixtureReport>> {
        let mut reports = Vec::new();
        for file in files {
            let report = runner.run_fixture(file).await;
            let name = &report.name;
            match self.format {
                OutputFormat::Json => {}
                OutputFormat::Text if report.has_passed() => outln!("{GREEN}pass{GREEN:#} {name}"),
                OutputFormat::Text => {
                    outln!("{RED}FAIL{RED:#} {name}\n     {}", indent_continuation_lines(&report.errors.join("\n"), 5))
                }
            }
            reports.push(report);
        }
        Ok(reports)
    }

    fn print_summary(&self, reports: &[FixtureReport], unreached_steps: &[&str]) -> Result {
        let passed_count = reports.iter().filter(|report| report.has_passed()).count();
        let failed_count = reports.len() - passed_count;
        if self.format == OutputFormat::Json {
            let fixtures: Vec<_> = reports
                .iter()
                .map(|report| json!({"name": report.name, "passed": report.has_passed(), "problems": report.errors}))
                .collect();
            terminal::print_json(
                &json!({"passed": passed_count, "failed": failed_count, "fixtures": fixtures, "unreached": unreached_steps}),
            )?;
        } else if reports.is_empty() {
            errln!(
                "There are no fixtures. Each is a file `{FIXTURE_DIRECTORY}/NAME.json`, such as {{\"input\": {{}}}}."
            );
        } else if unreached_steps.is_empty() {
            outln!("{passed_count} passed, {failed_count} failed; every step was reached");
        } else {
            outln!("{passed_count} passed, {failed_count} failed; no fixture reached {}", unreached_steps.join(", "));
        }
        Ok(())
    }
}
