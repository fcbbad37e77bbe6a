//! Formats runs and steps for the terminal.

use weir_compiler::{CompiledFlow, StepInfo};
use weir_engine::{RunState, StepState, StepStateTable, StepStatus};
use weir_machine::{SkipReason, UserInputRequest, WaitKind};
use weir_spec::{Builtin, Failure, Program, StepPath, budget::Usage, duration::format_rounded, loop_ids};

use super::report::RunReport;
use crate::terminal::{self, BOLD, CYAN, DIM, GREEN, RED, Style, YELLOW, indent_continuation_lines};

pub(crate) fn get_state_style(state: RunState) -> Style {
    match state {
        RunState::Completed => GREEN,
        RunState::Failed => RED,
        RunState::Parked | RunState::Cancelling | RunState::Cancelled => YELLOW,
        RunState::Accepted | RunState::Running => CYAN,
    }
}

/// Hides `foreach` items, loop iterations that never ran and a loop's generated steps, which would obscure the other
/// steps. A step that has failed, is retrying or is waiting is always displayed.
pub(crate) fn should_display_step(program: &Program, step: &StepState) -> bool {
    let Some((flow, step_index)) = program.locate_step(&step.path) else { return true };
    let loop_step = loop_ids::parse_loop_step_id(&flow.steps[step_index as usize].id, |id| flow.find_step_builtin(id));
    let is_in_loop = loop_step.is_some();
    let is_marker =
        matches!(loop_step, Some((_, loop_ids::LoopStepRole::Marker(_) | loop_ids::LoopStepRole::Aggregate)));
    match step.status {
        StepStatus::Failed | StepStatus::Retrying | StepStatus::Waiting => true,
        StepStatus::Skipped | StepStatus::Pending if is_in_loop => false,
        _ => !step.path.is_within_item() && !is_marker,
    }
}

pub(super) fn format_step_status(status: StepStatus) -> String {
    let style = match status {
        StepStatus::Succeeded => GREEN,
        StepStatus::Failed => RED,
        StepStatus::Retrying | StepStatus::Waiting => YELLOW,
        StepStatus::Running | StepStatus::Sleeping => CYAN,
        StepStatus::Pending | StepStatus::Skipped => DIM,
    };
    format!("{style}{:>10}{style:#}", status.to_string())
}

/// Formats why `step` was skipped. The compiler adds an approval to the `when` of each dependent step, so in that case
/// the message names the approval instead of a condition that the author did not write.
fn format_skip_reason(program: &Program, steps: &StepStateTable, step: &StepState) -> Option<String> {
    let reason = step.skip_reason.as_ref()?;
    let find_missing_approval = || {
        let (flow, step_index) = program.locate_step(&step.path).filter(|_| *reason == SkipReason::WhenFalse)?;
        let references = &flow.steps[step_index as usize].references;
        references.iter().map(|index| &flow.steps[*index as usize]).find(|dependency| {
            let status = steps.get(step.path.with_step_id(&dependency.id).as_str()).map(|approval| approval.status);
            dependency.builtin() == Some(Builtin::Approve) && status != Some(StepStatus::Succeeded)
        })
    };
    Some(match find_missing_approval() {
        Some(approval) => format!("`{}` was not approved", approval.id),
        None => reason.to_string(),
    })
}

pub(crate) fn format_step_line(program: &Program, steps: &StepStateTable, step: &StepState) -> String {
    let details = [
        step.is_reused.then(|| "from the earlier run".to_owned()),
        step.item_count.map(|count| terminal::format_count(count as usize, "item")),
        (step.attempt_count > 1).then(|| format!("attempt {}", step.attempt_count)),
        step.started_at_ms
            .zip(step.completed_at_ms)
            .filter(|(start_ms, end_ms)| end_ms > start_ms)
            .map(|(start_ms, end_ms)| format_rounded(end_ms - start_ms)),
        format_skip_reason(program, steps, step),
        step.error
            .as_ref()
            .and_then(|error| Some(format!("{:.200}", error.message.lines().next()?.trim_end_matches(':')))),
    ];
    let details = details.into_iter().flatten().collect::<Vec<_>>().join(", ");
    format!(
        "{} {}{}",
        format_step_status(step.status),
        step.path,
        if details.is_empty() { details } else { format!(" {DIM}({details}){DIM:#}") }
    )
}

fn format_usage(usage: &Usage) -> String {
    let dollars = match (usage.dollars_unmetered, usage.dollars.is_zero()) {
        (true, true) => "no price known".into(),
        (is_unmetered, _) => format!("{}${}", if is_unmetered { "at least " } else { "" }, usage.dollars.round_dp(6)),
    };
    format!("{} tokens in, {} out, {dollars}", usage.tokens_in, usage.tokens_out)
}

/// Formats the message or the questions of `wait`, whose blobs must already be resolved.
pub(super) fn format_wait_prompt(wait: &UserInputRequest) -> String {
    let format_question = |question: &weir_spec::question::Question| {
        let options =
            if question.options.is_empty() { String::new() } else { format!(" ({})", question.options.join(", ")) };
        format!("{}: {}{options}", question.id, question.label)
    };
    wait.prompt.as_str().map_or_else(
        || wait.parse_questions().iter().map(format_question).collect::<Vec<_>>().join("\n"),
        str::to_owned,
    )
}

/// Formats the lines that follow the steps: artifacts, usage, open waits, the failure, and the next command to run.
pub(crate) fn format_footer_lines(report: &RunReport, compiled_flow: Option<&CompiledFlow>) -> Vec<String> {
    const MAX_LISTED_ITEMS: usize = 20;
    let status = &report.status;
    let run_id = status.id();
    let format_line = |style: Style, label: &str, text: &str| {
        format!("{style}{label:>10}{style:#} {}", indent_continuation_lines(text, 11))
    };
    let mut lines = Vec::new();
    for name in status.artifacts.keys().take(MAX_LISTED_ITEMS) {
        let path = report.run_dir.join("artifacts").join(&**name);
        let cwd = std::env::current_dir().unwrap_or_default();
        lines.push(format_line(BOLD, "artifact", &path.strip_prefix(cwd).unwrap_or(&path).display().to_string()));
    }
    if !status.usage.is_zero() {
        lines.push(format_line(BOLD, "spent", &format_usage(&status.usage)));
    }
    for wait in report.open_waits.iter().take(MAX_LISTED_ITEMS) {
        lines.push(format_line(YELLOW, "waits", &format_wait_prompt(wait)));
        lines.push(format_line(
            CYAN,
            "next",
            &match wait.kind {
                WaitKind::Approve => format!("weir answer {run_id} {} --yes   (or --no)", wait.id),
                WaitKind::Ask => format!("weir answer {run_id} {} --json '{{…}}'", wait.id),
                WaitKind::OutcomeUnknown => format!("weir resume {run_id} --retry   (or --fail)"),
            },
        ));
    }
    if report.open_waits.len() > MAX_LISTED_ITEMS {
        let omitted_count = report.open_waits.len() - MAX_LISTED_ITEMS;
        lines.push(format_line(YELLOW, "waits", &format!("and {omitted_count} more; `--format json` lists all")));
    }
    if let Some(failure) = status.failure().filter(|_| status.state == RunState::Failed) {
        let step_prefix = failure.step.as_ref().map(|step| format!("{step}: ")).unwrap_or_default();
        lines.push(format_line(RED, "error", &format!("{step_prefix}{}", failure.message)));
        if let Some(compiled_flow) = compiled_flow
            && let Some(step) = &failure.step
        {
            lines.extend(format_source_excerpt(compiled_flow, step));
        }
        if let Some(step) = &failure.step
            && has_multiline_message(failure)
        {
            let step = if step.is_within_item() { format!("'{step}'") } else { step.to_string() };
            lines.push(format_line(CYAN, "logs", &format!("weir logs {run_id} --step {step}")));
        }
    }
    if let Some(successor_id) = &report.resumed_by {
        lines.push(format_line(CYAN, "resumed by", successor_id));
    } else if status.state == RunState::Failed {
        // A run is bound to the flow version that it started with, so resuming does not apply an edit.
        lines.push(format_line(
            CYAN,
            "next",
            &format!("weir resume {run_id}   (or, once the flow is edited, run it again)"),
        ));
    }
    lines
}

/// Whether the message of `failure` spans several lines, as it does when it ends with an excerpt of the step's output.
///
/// The journal stores the excerpt inside `message`, with no field that marks it. The result depends on no wording.
fn has_multiline_message(failure: &Failure) -> bool {
    failure.message.contains('\n')
}

/// Formats the source location and line of the step at `path`, or of the top-level step that contains it.
fn format_source_excerpt(compiled_flow: &CompiledFlow, path: &StepPath) -> Option<String> {
    let id = path.top_level_id();
    let (_, StepInfo { file, line, .. }) =
        compiled_flow.spec.steps.iter().zip(&compiled_flow.steps).find(|(step, _)| *step.id == *id)?;
    let location = format!("{CYAN}{:>10}{CYAN:#} {file}:{line}", "at");
    let text = std::fs::read_to_string(file).unwrap_or_default();
    Some(match text.lines().nth(line.saturating_sub(1)) {
        Some(text) => {
            format!("{location}\n{DIM}{line:>10} │{DIM:#} {:.160}", text.trim())
        }
        None => location,
    })
}
