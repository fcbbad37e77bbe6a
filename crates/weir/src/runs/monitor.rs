//! Monitors a run from the command line: prints progress, prompts for answers, handles Ctrl-C, and reports the outcome.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use weir_compiler::CompiledFlow;
use weir_engine::{Engine, RunStatus, RunWatch, StepStateTable, StepStatus};
use weir_machine::{UserInputRequest, WaitAnswer, WaitKind};
use weir_spec::{Program, duration};
use weir_tools::LogStream;

use super::{
    format, identify_operator, progress::ProgressDisplay, prompt::TerminalPrompt, report::RunReport,
    report::restore_output_files,
};
use crate::{
    error::{CliError, Result},
    exit_code::ExitCode,
    signals::ShutdownSignals,
    terminal::{self, CYAN, DIM, OutputFormat, YELLOW, errln},
};

/// Progress is printed in batches at this interval, so that printing does not slow down a short run.
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct RunMonitor<'a> {
    engine: &'a dyn Engine,
    format: OutputFormat,
    signals: ShutdownSignals,
    unknown_outcome_answer: Option<WaitAnswer>,
    compiled_flow: Option<&'a CompiledFlow>,
}

/// Reads the journal and the logs incrementally, and prints step transitions.
struct ProgressReporter {
    program: Arc<Program>,
    steps: StepStateTable,
    sequence: u64,
    /// An earlier command already printed the records up to this sequence number.
    reported_sequence: u64,
    log_offset: u64,
    /// `None` unless standard error is a terminal.
    display: Option<ProgressDisplay>,
}

impl<'a> RunMonitor<'a> {
    /// Installs the signal handlers, after which Ctrl-C leaves the run resumable.
    pub(crate) fn new(engine: &'a dyn Engine, format: OutputFormat) -> Result<Self> {
        Ok(Self { engine, format, signals: ShutdownSignals::new()?, unknown_outcome_answer: None, compiled_flow: None })
    }

    pub(crate) fn with_unknown_outcome_answer(self, answer: Option<WaitAnswer>) -> Self {
        Self { unknown_outcome_answer: answer, ..self }
    }

    /// Sets the flow from which a failed step's source location is printed.
    pub(crate) fn with_source(self, compiled_flow: &'a CompiledFlow) -> Self {
        Self { compiled_flow: Some(compiled_flow), ..self }
    }

    pub(crate) async fn monitor_run(mut self, mut watch: RunWatch, reported_sequence: u64) -> Result {
        let status = watch.status();
        let engine = self.engine;
        let run_id = status.id();
        let program = engine.load_program(status.admission.flow_digest).await?;
        let mut progress = ProgressReporter {
            steps: StepStateTable::new(&program),
            program,
            sequence: 0,
            reported_sequence,
            log_offset: 0,
            display: ProgressDisplay::attach_to_terminal(),
        };
        while reported_sequence > 0
            && let (_, next_offset) = engine.read_logs(run_id, progress.log_offset).await?
            && next_offset != progress.log_offset
        {
            progress.log_offset = next_offset;
        }
        errln!("{CYAN}{:>10}{CYAN:#} {run_id}", "run");
        if let Some(caller) = status.admission.caller.as_ref().filter(|_| status.is_queued) {
            errln!("{CYAN}{:>10}{CYAN:#} behind the other runs of `{}`", "queued", caller.deployment);
        }
        let was_interrupted = tokio::select! {
            result = wait_for_run(engine, &mut watch, &mut progress, self.unknown_outcome_answer.as_ref()) => result.map(|()| false)?,
            () = self.signals.recv() => true,
        };
        let storage_error = watch.status().storage_error.clone();
        engine.shutdown(Duration::ZERO).await;
        progress.print_progress(engine, run_id, None).await?;
        let report = RunReport::new(engine, progress.program, watch.status(), progress.steps).await?;
        // The engine does not fail a run whose artifact is in the journal but cannot be written as a file.
        let has_missing_artifact =
            report.status.artifacts.keys().any(|name| !report.run_dir.join("artifacts").join(&**name).exists());
        if has_missing_artifact
            && report.status.state.is_terminal()
            && let Err(error) = restore_output_files(engine, run_id).await
        {
            let state = report.status.state;
            return Err(CliError::new(
                ExitCode::Io,
                format!("the run is {state}, but an artifact was not written: {error}"),
            )
            .with_help(format!("fix the storage error, then run `weir show {run_id}`, which writes it")));
        }
        self.report_outcome(&report, was_interrupted, storage_error)
    }

    fn report_outcome(&self, report: &RunReport, was_interrupted: bool, storage_error: Option<String>) -> Result {
        let status = &report.status;
        let run_id = status.id();
        if status.state.is_terminal() {
            let style = format::get_state_style(status.state);
            errln!(
                "{style}{:>10}{style:#} in {}",
                status.state.to_string(),
                duration::format_rounded(status.updated_at_ms.saturating_sub(status.admission.at))
            );
        }
        for line in format::format_footer_lines(report, self.compiled_flow) {
            errln!("{line}");
        }
        match (self.format, &report.output) {
            (OutputFormat::Json, _) => terminal::print_json(report)?,
            (OutputFormat::Text, Some(output)) => terminal::print_json(output)?,
            (OutputFormat::Text, None) => {}
        }
        match (&status.outcome, storage_error) {
            (Some(outcome), _) => outcome.result.as_ref().map(drop).map_err(CliError::from_run_failure),
            (None, Some(storage_error)) => Err(CliError::new(ExitCode::Io, storage_error)
                .with_help(format!("fix the storage error, then run `weir resume {run_id}`"))),
            (None, None) if was_interrupted => {
                errln!("{YELLOW}{:>10}{YELLOW:#} continue with `weir resume {run_id}`", "stopped");
                Err(CliError::Exit(ExitCode::Interrupted))
            }
            (None, None) => Err(CliError::Exit(ExitCode::Parked)),
        }
    }
}

/// A queued run is also idle, but the engine starts it without user input.
fn is_parked_without_work(status: &RunStatus) -> bool {
    status.is_idle && !status.is_queued
}

/// Waits until the run is terminal, has a storage error, or is idle with no wait that this process can answer.
async fn wait_for_run(
    engine: &dyn Engine,
    watch: &mut RunWatch,
    progress: &mut ProgressReporter,
    unknown_outcome_answer: Option<&WaitAnswer>,
) -> Result {
    let mut terminal_prompt = None;
    let mut can_prompt = true;
    let mut answered_wait_ids = BTreeSet::new();
    loop {
        let status = watch.status();
        if status.state.is_terminal() || status.storage_error.is_some() {
            return Ok(());
        }
        if can_prompt && !status.open_waits.is_empty() && terminal_prompt.is_none() {
            terminal_prompt = TerminalPrompt::attach_to_terminal();
            can_prompt = terminal_prompt.is_some();
        }
        let get_preset_answer =
            |wait: &UserInputRequest| unknown_outcome_answer.filter(|_| wait.kind == WaitKind::OutcomeUnknown);
        let mut unanswered_waits = status.open_waits.values().filter(|wait| !answered_wait_ids.contains(&wait.id));
        let Some(wait) = unanswered_waits
            .clone()
            .find(|wait| get_preset_answer(wait).is_some())
            .or_else(|| unanswered_waits.find(|_| can_prompt))
        else {
            if is_parked_without_work(&status) {
                return Ok(());
            }
            let needs_attention = |latest: &RunStatus| {
                latest.state.is_terminal()
                    || is_parked_without_work(latest)
                    || latest.storage_error.is_some()
                    || (can_prompt && latest.open_waits.len() > status.open_waits.len())
            };
            if tokio::time::timeout(REFRESH_INTERVAL, watch.wait_until(needs_attention)).await.is_err() {
                progress.print_progress(engine, status.id(), Some(&watch.status())).await?;
            }
            continue;
        };
        let answer = match (get_preset_answer(wait), &mut terminal_prompt) {
            (None, Some(terminal_prompt)) => {
                progress.print_progress(engine, status.id(), None).await?;
                let resolved_wait = UserInputRequest {
                    prompt: weir_spec::StoredValue(engine.resolve_blobs(&wait.prompt).await?),
                    ..wait.clone()
                };
                tokio::select! {
                    answer = terminal_prompt.prompt_for_answer(&resolved_wait) => {
                        can_prompt &= answer.is_some();
                        answer
                    }
                    _ = watch.wait_until(|latest| {
                        latest.open_waits.get(&wait.step).is_none_or(|open_wait| open_wait.id != wait.id)
                    }) => None,
                }
            }
            (preset_answer, _) => preset_answer.cloned(),
        };
        let Some(answer) = answer else {
            errln!("");
            continue;
        };
        answered_wait_ids.insert(wait.id.clone());
        match engine.answer_wait(&status, &identify_operator(), &wait.id, answer).await {
            Ok(()) | Err(weir_engine::EngineError::NoSuchWait(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

impl ProgressReporter {
    /// Prints the step transitions since the previous call. If `running_status` is set, draws the display below them.
    async fn print_progress(
        &mut self,
        engine: &dyn Engine,
        run_id: &str,
        running_status: Option<&RunStatus>,
    ) -> Result {
        let records = engine.read_journal(run_id, self.sequence).await?;
        let mut output_lines = self.read_agent_progress_lines(engine, run_id, running_status.is_some()).await?;
        let mut step_lines: Vec<(weir_spec::StepPath, StepStatus, String)> = Vec::new();
        for record in &records {
            self.sequence = record.sequence;
            if let Some(display) = &mut self.display {
                display.step_totals.apply_record(record);
            }
            if let Some(step) = self
                .steps
                .apply_record(record)
                .filter(|step| {
                    record.sequence > self.reported_sequence && format::should_display_step(&self.program, step)
                })
                .cloned()
            {
                step_lines.push((
                    step.path.clone(),
                    step.status,
                    format::format_step_line(&self.program, &self.steps, &step),
                ));
            }
        }
        // A `Running` line is printed only if it is the step's latest status and no progress display shows it.
        let mut seen_paths = BTreeSet::new();
        let has_display = self.display.is_some();
        step_lines.reverse();
        step_lines.retain(|(path, status, _)| match (seen_paths.insert(path.clone()), status) {
            (is_latest, StepStatus::Running) => is_latest && !has_display,
            (_, StepStatus::Sleeping) => !has_display,
            _ => true,
        });
        output_lines.extend(step_lines.into_iter().rev().map(|(.., line)| line));
        match &mut self.display {
            Some(display) => {
                let rows = running_status.map(|status| display.render_rows(&self.program, &self.steps, status));
                display.redraw(&output_lines, &rows.unwrap_or_default());
            }
            None if output_lines.is_empty() => {}
            None => errln!("{}", output_lines.join("\n")),
        }
        Ok(())
    }

    /// Returns the new progress messages of agents, and passes all new log lines to the progress display.
    async fn read_agent_progress_lines(
        &mut self,
        engine: &dyn Engine,
        run_id: &str,
        is_running: bool,
    ) -> Result<Vec<String>> {
        let reports_progress = self.program.iter_steps().any(|step| step.traits().reports_progress);
        if !(reports_progress || is_running && self.display.is_some()) {
            return Ok(Vec::new());
        }
        let mut progress_lines = Vec::new();
        while let (log_lines, next_offset) = engine.read_logs(run_id, self.log_offset).await?
            && next_offset != self.log_offset
        {
            self.log_offset = next_offset;
            if let Some(display) = &mut self.display {
                display.record_log_lines(&log_lines);
            }
            progress_lines.extend(log_lines.into_iter().filter(|line| line.stream == LogStream::Progress));
        }
        Ok(progress_lines
            .iter()
            .map(|line| {
                format!("{DIM}{:>10} {}: {}{DIM:#}", "", line.step, terminal::indent_continuation_lines(&line.text, 11))
            })
            .collect())
    }
}
