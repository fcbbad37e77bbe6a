//! `weir runs`, `show` and `logs`.

use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;
use weir_engine::{Engine, LogLine, RunFilter, RunState, StateDirectory, StepStatus};
use weir_machine::{JournalEntry, JournalRecord};
use weir_spec::{StepPath, duration};
use weir_suggest::find_suggestion;

use crate::{
    engines,
    error::{CliError, Result},
    runs::{self, RunReport, format},
    terminal::{self, BOLD, DIM, OutputFormat, YELLOW, errln, outln},
};

fn format_local_time(timestamp_ms: u64, format: &str) -> String {
    Timestamp::from_millisecond(timestamp_ms as i64)
        .unwrap_or_default()
        .to_zoned_datetime(TimeZone::system())
        .strftime(format)
        .to_string()
}

/// Returns the name of `state`, or "interrupted" if no process owns the unfinished run, which the API calls running.
async fn resolve_display_state(engine: &dyn Engine, run_id: &str, state: RunState) -> Result<String> {
    Ok(if engine.is_interrupted(run_id, state).await? { "interrupted".into() } else { state.to_string() })
}

/// Lists runs, newest first.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir runs --state failed")]
pub(crate) struct RunsCommand {
    /// Only runs of the flow with this name
    #[arg(long, value_name = "NAME")]
    flow: Option<String>,
    /// Only runs that are accepted, running, parked, cancelling, completed, failed or cancelled
    #[arg(long)]
    state: Option<RunState>,
    /// The maximum number of runs to list
    #[arg(long, default_value_t = 100)]
    limit: usize,
    /// Only runs older than this run
    #[arg(long, value_name = "RUN")]
    before: Option<String>,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    engine: engines::EngineArgs,
}

impl RunsCommand {
    pub(crate) async fn execute(self) -> Result {
        if self.engine.get_cluster_urls()?.is_none() && !StateDirectory::from_environment()?.has_database() {
            errln!("No flow has run here yet.");
            return Ok(if self.format == OutputFormat::Json { terminal::write_stdout("[]\n") } else { Ok(()) }?);
        }
        let engine = self.engine.open_existing_engine().await?;
        let before_run_id = match &self.before {
            Some(id_or_prefix) => Some(runs::resolve_run_id(&*engine, Some(id_or_prefix)).await?.to_string()),
            None => None,
        };
        let mut run_summaries = engine
            .list_runs(RunFilter {
                flow_name: self.flow,
                state: self.state,
                before_run_id,
                id_prefix: None,
                limit: self.limit.saturating_add(1),
            })
            .await?;
        let has_more = run_summaries.len() > self.limit;
        run_summaries.truncate(self.limit);
        let mut reports = terminal::JsonArrayPrinter::default();
        for run in &run_summaries {
            if self.format == OutputFormat::Json {
                match RunReport::load(&*engine, &run.id).await {
                    Err(_)
                        if let Err(error @ weir_engine::EngineError::UnsupportedFormat(_)) =
                            engine.watch_run(&run.id).await =>
                    {
                        errln!("{YELLOW}warning{YELLOW:#}: {error}");
                    }
                    // The run was pruned after it was listed.
                    Err(_) if !engine.has_run(&run.id).await? => {}
                    report => reports.print_item(&report?)?,
                }
                continue;
            }
            let state = resolve_display_state(&*engine, &run.id, run.state).await?;
            let style = format::get_state_style(run.state);
            let elapsed = if run.state.is_terminal() {
                duration::format_rounded(run.updated_at_ms.saturating_sub(run.created_at_ms))
            } else {
                String::new()
            };
            let successor_id = engine.find_successor(&run.id, run.state).await?;
            let resumed_by = successor_id.map(|id| format!("  {DIM}resumed by {id}{DIM:#}")).unwrap_or_default();
            outln!(
                "{}  {style}{state:11}{style:#}  {DIM}{}  {elapsed:>7}{DIM:#}  {}{resumed_by}",
                run.id,
                format_local_time(run.created_at_ms, "%F %T"),
                run.flow_name
            );
        }
        if self.format == OutputFormat::Json {
            reports.finish()?;
        }
        if let Some(last) = run_summaries.last().filter(|_| has_more) {
            errln!("For older runs, add `--before {}`.", last.id);
        }
        Ok(())
    }
}

/// Shows a run's status: its steps, waits, artifacts and output.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir show 3f9a --format json")]
pub(crate) struct ShowCommand {
    /// A run id, or a unique prefix of one [default: the latest run]
    run: Option<String>,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    engine: engines::EngineArgs,
}

impl ShowCommand {
    pub(crate) async fn execute(self) -> Result {
        let engine = self.engine.open_existing_engine().await?;
        let run_id = runs::resolve_run_id(&*engine, self.run.as_deref()).await?;
        let report = RunReport::load(&*engine, &run_id).await?;
        if let Err(error) = runs::restore_output_files(&*engine, &run_id).await {
            errln!("The run's artifacts could not be restored: {error}");
        }
        if self.format == OutputFormat::Json {
            return Ok(terminal::print_json(&report)?);
        }
        let status = &report.status;
        let admission = &status.admission;
        let state = resolve_display_state(&*engine, &run_id, status.state).await?;
        let style = format::get_state_style(status.state);
        outln!(
            "{BOLD}{}{BOLD:#} {run_id} {style}{state}{style:#} {DIM}{}{DIM:#}",
            admission.flow,
            format_local_time(admission.at, "%F %T")
        );
        if let Some(predecessor_id) = &admission.resumes {
            outln!("{DIM}resumes {predecessor_id}{DIM:#}");
        }
        for step in report.steps.iter().filter(|step| format::should_display_step(&report.program, step)) {
            outln!("{}", format::format_step_line(&report.program, &report.steps, step));
        }
        for line in format::format_footer_lines(&report, None) {
            outln!("{line}");
        }
        if state == "interrupted" {
            outln!("Continue with `weir resume {run_id}`.");
        }
        if report.steps.iter().all(|step| step.status != StepStatus::Pending)
            && let Some(output) = report.output.as_ref().filter(|output| !output.is_null())
        {
            outln!("{BOLD}output{BOLD:#} {output:#}");
        }
        Ok(())
    }
}

/// Prints a run's journal entries and the output of its steps.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir logs -f --step tests")]
pub(crate) struct LogsCommand {
    /// A run id, or a unique prefix of one [default: the latest run]
    run: Option<String>,
    /// Keep printing until the run finishes, or no process owns it
    #[arg(short, long)]
    follow: bool,
    /// Only this step, with its `foreach` items and nested steps
    #[arg(long)]
    step: Option<StepPath>,
    /// `json` prints one object on each line
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    engine: engines::EngineArgs,
}

enum TimelineEntry {
    Journal(JournalRecord),
    StepOutput(LogLine),
}

impl LogsCommand {
    pub(crate) async fn execute(self) -> Result {
        let engine = self.engine.open_existing_engine().await?;
        let run_id = runs::resolve_run_id(&*engine, self.run.as_deref()).await?;
        if let Some(step) = &self.step {
            let program = engine.load_program(engine.watch_run(&run_id).await?.status().admission.flow_digest).await?;
            if !program
                .main_flow()
                .steps
                .iter()
                .any(|candidate| self.matches_step_filter(Some(&candidate.id.clone().into())))
                && program.locate_step(step).is_none()
            {
                let hint = find_suggestion(step.as_str(), program.main_flow().steps.iter().map(|step| &*step.id));
                return Err(CliError::usage(format!("the flow has no step `{step}`")).with_help(
                    hint.map_or_else(|| "`weir show` lists its steps".into(), |suggestion| suggestion.to_string()),
                ));
            }
        }
        let mut sequence = 0;
        let mut log_offset = 0;
        loop {
            // Checked before reading, so that everything the owner wrote before it exited is still printed.
            let should_continue = self.follow && engine.has_live_owner(&run_id).await?;
            let mut records = engine.read_journal(&run_id, sequence).await?;
            sequence = records.last().map_or(sequence, |record| record.sequence);
            while let (log_lines, next_offset) = engine.read_logs(&run_id, log_offset).await?
                && next_offset != log_offset
            {
                log_offset = next_offset;
                // The later records may follow lines of the next page.
                let page_end_ms = log_lines.last().map_or(0, |line| line.at);
                let is_in_page = |record: &JournalRecord| {
                    record.at < page_end_ms
                        || record.at == page_end_ms && matches!(record.entry, JournalEntry::Started { .. })
                };
                let record_count = records.iter().rposition(is_in_page).map_or(0, |index| index + 1);
                self.print_timeline(records.drain(..record_count).collect(), log_lines)?;
            }
            self.print_timeline(records, Vec::new())?;
            if !should_continue {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn matches_step_filter(&self, path: Option<&StepPath>) -> bool {
        let Some(filter) = &self.step else { return true };
        let Some(path) = path else { return false };
        // Step `x` of the loop `poll` has the id `poll.3.x` in the journal, and either name selects it.
        filter.contains(path)
            || path.as_str().starts_with(&format!("{filter}."))
            || path.as_str().ends_with(&format!(".{filter}"))
    }

    fn print_timeline(&self, records: Vec<JournalRecord>, log_lines: Vec<LogLine>) -> Result {
        let mut log_lines = log_lines.into_iter().peekable();
        let mut timeline = Vec::new();
        for record in records {
            // Within one millisecond, a step's output comes after its start and before its end.
            let precedes_record = |line: &LogLine| {
                record.entry.step_path() == Some(&line.step) && !matches!(record.entry, JournalEntry::Started { .. })
            };
            timeline.extend(
                std::iter::from_fn(|| {
                    log_lines.next_if(|line| line.at < record.at || (line.at == record.at && precedes_record(line)))
                })
                .map(TimelineEntry::StepOutput),
            );
            timeline.push(TimelineEntry::Journal(record));
        }
        for entry in timeline.into_iter().chain(log_lines.map(TimelineEntry::StepOutput)) {
            let (timestamp_ms, step) = match &entry {
                TimelineEntry::Journal(record) => (record.at, record.entry.step_path()),
                TimelineEntry::StepOutput(line) => (line.at, Some(&line.step)),
            };
            let format_label = || {
                format!(
                    "{DIM}{}{DIM:#} {BOLD}{}{BOLD:#}",
                    format_local_time(timestamp_ms, "%T%.3f"),
                    step.map_or("run", StepPath::as_str)
                )
            };
            match (&entry, self.format) {
                _ if !self.matches_step_filter(step) => {}
                (TimelineEntry::Journal(record), OutputFormat::Json) => {
                    terminal::write_stdout(&(serde_json::to_string(record).map_err(std::io::Error::from)? + "\n"))?
                }
                (TimelineEntry::StepOutput(line), OutputFormat::Json) => {
                    terminal::write_stdout(&format!("{}\n", json!(line)))?
                }
                (TimelineEntry::Journal(record), OutputFormat::Text) => {
                    if let Some(text) = weir_engine::describe_record(record) {
                        outln!("{} {}", format_label(), terminal::indent_continuation_lines(&text, 15));
                    }
                }
                (TimelineEntry::StepOutput(line), OutputFormat::Text) => {
                    let label = format_label();
                    for text in line.text.lines() {
                        outln!("{label} {DIM}|{DIM:#} {text}");
                    }
                }
            }
        }
        Ok(())
    }
}
