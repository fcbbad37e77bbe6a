//! `weir resume`, `answer` and `cancel`.

use std::time::Duration;

use weir_engine::{
    Engine, EngineError, ResumeOptions, ResumeOutcome, RunFilter, RunOwnership, RunState, RunStatus, RunWatch,
};
use weir_machine::{UserInputRequest, WaitKind};
use weir_spec::{Text, budget::Budget};

use super::run::BudgetArgs;
use crate::{
    arguments, engines,
    error::{CliError, Result},
    runs::{self, RunMonitor, RunReport},
    terminal::{self, OutputFormat, errln},
};

/// Resumes an interrupted or parked run, or restarts a failed run from the step that failed.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  weir resume\n  weir resume 3f9a --retry")]
pub(crate) struct ResumeCommand {
    /// A run id, or a unique prefix of one [default: the latest run]
    run: Option<String>,
    /// Repeat the steps whose outcome is unknown
    #[arg(long, conflicts_with = "fail")]
    retry: bool,
    /// Fail the steps whose outcome is unknown
    #[arg(long)]
    fail: bool,
    /// For a failed run: also rerun this step and all steps downstream of it
    #[arg(long, value_name = "STEP")]
    from: Option<String>,
    #[command(flatten)]
    budget_args: BudgetArgs,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    engine: engines::EngineArgs,
}

fn reject_inapplicable_options(options: &ResumeOptions, status: &RunStatus) -> Result {
    if status.state.is_unsuccessful() || options.from_step.is_none() && options.budget == Budget::default() {
        return Ok(());
    }
    let error = CliError::usage(format!(
        "`--from` and new limits apply only to a failed run, but {} is {}",
        status.id(),
        status.state
    ));
    Err(if status.state.is_terminal() {
        error
    } else {
        error.with_help("resume it without these options, or cancel it first")
    })
}

impl ResumeCommand {
    pub(crate) async fn execute(self) -> Result {
        let engine = self.engine.open_existing_engine().await?;
        let monitor = RunMonitor::new(&*engine, self.format)?;
        let mut watch = engine.watch_run(&runs::resolve_run_id(&*engine, self.run.as_deref()).await?).await?;
        let operator = runs::identify_operator();
        let options = ResumeOptions { from_step: self.from, budget: self.budget_args.to_budget() };
        let answer = match (self.retry, self.fail) {
            (true, _) => Some(weir_machine::WaitAnswer::Yes { note: String::new() }),
            (_, true) => Some(weir_machine::WaitAnswer::No { note: String::new() }),
            _ => None,
        };
        let status = loop {
            let status = watch.status();
            reject_inapplicable_options(&options, &status)?;
            let unknown_outcomes = status.open_waits.values().filter(|wait| wait.kind == WaitKind::OutcomeUnknown);
            match (engine.resume_run(&status, &operator, &options).await, &answer) {
                (Ok(ResumeOutcome::SameRun), _) => break status,
                (Ok(ResumeOutcome::NewSuccessor(watch)), _) => return monitor.monitor_run(watch, 0).await,
                // A server owns its parked runs, so it receives the answers.
                (Err(EngineError::OwnedByOtherProcess { .. }), Some(answer))
                    if unknown_outcomes.clone().count() > 0 =>
                {
                    for wait in unknown_outcomes {
                        engine.answer_wait(&status, &operator, &wait.id, answer.clone()).await?;
                        errln!("Answered `{}`. Another process is executing the run.", wait.id);
                    }
                    return print_json_report(&*engine, status.id(), self.format).await;
                }
                (Err(error), _) => return Err(error.into()),
                (Ok(ResumeOutcome::ExistingSuccessor(successor)), _) => {
                    errln!("The run {} was already resumed, as {successor}.", status.id());
                    watch = engine.watch_run(&successor).await?;
                }
            }
        };
        monitor.with_unknown_outcome_answer(answer).monitor_run(watch, status.sequence).await
    }
}

/// Answers a wait, and resumes the run if no other process owns it.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  weir answer 3f9a --yes\n  weir answer 3f9a details --json '{\"region\": \"eu\"}'")]
#[command(group(clap::ArgGroup::new("answer").required(true).args(["yes", "no", "json"])))]
pub(crate) struct AnswerCommand {
    /// A run id, or a unique prefix of one [default: the parked run, if there is exactly one]
    run: Option<String>,
    /// The wait's id or step path; required only if several waits are open
    wait: Option<String>,
    /// Approve, or repeat a step whose outcome is unknown
    #[arg(long)]
    yes: bool,
    /// Reject, which fails the step
    #[arg(long)]
    no: bool,
    /// The answers to an `ask`, by id: JSON, or @FILE
    #[arg(long, value_name = "ANSWERS")]
    json: Option<String>,
    /// A note to record with `--yes` or `--no`
    #[arg(long, default_value = "", hide_default_value = true)]
    note: String,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    engine: engines::EngineArgs,
}

impl AnswerCommand {
    pub(crate) async fn execute(self) -> Result {
        let engine = self.engine.open_existing_engine().await?;
        let monitor = RunMonitor::new(&*engine, self.format)?;
        let run_id = match &self.run {
            Some(id_or_prefix) => runs::resolve_run_id(&*engine, Some(id_or_prefix)).await?,
            None => find_single_parked_run(&*engine).await?,
        };
        let watch = engine.watch_run(&run_id).await?;
        let status = watch.status();
        let wait = self.select_wait(&status)?;
        let answer = match (&self.json, self.yes) {
            (Some(json), _) => weir_machine::WaitAnswer::Values(arguments::read_json_argument("--json", json)?),
            (None, true) => weir_machine::WaitAnswer::Yes { note: self.note },
            (None, false) => weir_machine::WaitAnswer::No { note: self.note },
        };
        let was_unowned = engine.read_ownership(status.id()).await? == RunOwnership::Unowned;
        let answer_result = engine.answer_wait(&status, &runs::identify_operator(), &wait.id, answer).await;
        if let Err(error @ EngineError::InvalidInput(_)) = answer_result {
            let help = if wait.kind == WaitKind::Ask {
                format!("`weir show {run_id}` lists the questions; give the answers with `--json`")
            } else {
                "use `--yes` or `--no`".into()
            };
            return Err(CliError::from(error).with_help(help));
        }
        let was_delivered = matches!(answer_result, Ok(()) | Err(EngineError::NoSuchWait(_)));
        let is_claimed = match engine.read_ownership(status.id()).await? {
            RunOwnership::ThisProcess => true,
            // This process may have finished the run already.
            RunOwnership::Unowned => was_unowned && was_delivered,
            RunOwnership::OtherProcess => false,
        };
        if is_claimed || was_delivered && watch.status().is_idle {
            // This process now owns the run, so it monitors the run even if the wait had just timed out.
            if let Err(error) = &answer_result {
                errln!("The answer came too late: {error}.");
            }
            return monitor.monitor_run(watch, status.sequence).await;
        }
        answer_result?;
        errln!("Answered `{}`. Another process is executing the run.", wait.id);
        print_json_report(&*engine, status.id(), self.format).await
    }

    fn select_wait<'a>(&self, status: &'a RunStatus) -> Result<&'a UserInputRequest> {
        let matches_argument = |wait: &&UserInputRequest| {
            self.wait.as_ref().is_none_or(|name| *wait.id == **name || wait.step.as_str() == name)
        };
        let format_open_ids =
            || status.open_waits.values().map(|wait| format!("`{}`", wait.id)).take(20).collect::<Vec<_>>().join(", ");
        match (&status.open_waits.values().filter(matches_argument).collect::<Vec<_>>()[..], &self.wait) {
            ([wait], _) => Ok(wait),
            _ if status.open_waits.is_empty() => {
                Err(CliError::usage(format!("the run {} is {}, and has no open wait", status.id(), status.state)))
            }
            ([], Some(name)) => Err(CliError::from(EngineError::NoSuchWait(name.as_str().into()))
                .with_help(format!("the open waits are {}", format_open_ids()))),
            _ => {
                Err(CliError::usage("several waits are open")
                    .with_help(format!("specify one of {}", format_open_ids())))
            }
        }
    }
}

async fn find_single_parked_run(engine: &dyn Engine) -> Result<Text> {
    match &engine.list_runs(RunFilter { state: Some(RunState::Parked), limit: 2, ..RunFilter::default() }).await?[..] {
        [run] => Ok(run.id.clone()),
        [] => Err(CliError::usage("no run is waiting for an answer")),
        _ => Err(CliError::usage("several runs are waiting for an answer")
            .with_help("specify a run id from `weir runs --state parked`")),
    }
}

async fn print_json_report(engine: &dyn Engine, run_id: &str, format: OutputFormat) -> Result {
    if format == OutputFormat::Json {
        terminal::print_json(&RunReport::load(engine, run_id).await?)?;
    }
    Ok(())
}

/// Cancels a run. Its `always` steps still run.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir cancel 3f9a")]
pub(crate) struct CancelCommand {
    /// A run id, or a unique prefix of one
    run: String,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    engine: engines::EngineArgs,
}

/// How long `weir cancel` waits for another process to finish cancelling a run that it owns.
const OWNER_CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

impl CancelCommand {
    pub(crate) async fn execute(self) -> Result {
        let engine = self.engine.open_existing_engine().await?;
        let run_id = runs::resolve_run_id(&*engine, Some(&self.run)).await?;
        let mut watch: RunWatch = engine.watch_run(&run_id).await?;
        let initial_status = watch.status();
        engine.cancel_run(&initial_status, &runs::identify_operator()).await?;
        let timeout = if engine.read_ownership(&run_id).await? == RunOwnership::ThisProcess {
            Duration::MAX
        } else {
            OWNER_CANCEL_TIMEOUT
        };
        let _ = tokio::time::timeout(
            timeout,
            watch.wait_until(|status| status.state.is_terminal() || status.is_idle || status.storage_error.is_some()),
        )
        .await;
        engine.shutdown(Duration::ZERO).await;
        errln!(
            "The run {run_id} {} {}.",
            if initial_status.state.is_terminal() { "had already finished:" } else { "is" },
            watch.status().state
        );
        print_json_report(&*engine, &run_id, self.format).await
    }
}
