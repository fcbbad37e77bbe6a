//! The progress display at the bottom of a terminal, which is redrawn while a run is in progress.
//!
//! Invariant: the display is erased before any other output, so the lines that remain match piped output.

use std::io::{IsTerminal, Write};

use foldhash::HashMap;
use weir_engine::{LogLine, RunStatus, StepState, StepStateTable, StepStatus, StepTotals, StepTotalsMap};
use weir_spec::{Program, StepPath, duration::format_rounded};

use super::format;
use crate::terminal::{self, BOLD, CYAN, DIM, RED};

const SPINNER_FRAMES: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const PROGRESS_BAR_WIDTH: u64 = 20;
const MAX_ROWS: usize = 12;
/// With wrapping disabled, a row of any width occupies one line, so the cursor can move up by the row count.
const DISABLE_LINE_WRAP: &str = "\x1b[?7l";
const ENABLE_LINE_WRAP: &str = "\x1b[?7h";

#[derive(Default)]
pub(super) struct ProgressDisplay {
    pub(super) step_totals: StepTotalsMap,
    /// The last line that each step printed, with its timestamp.
    last_log_lines: HashMap<StepPath, (u64, String)>,
    /// The number of rows currently on the screen.
    drawn_row_count: usize,
    frame_index: usize,
}

impl ProgressDisplay {
    pub(super) fn attach_to_terminal() -> Option<Self> {
        let supports_cursor_movement = || std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        (std::io::stderr().is_terminal() && supports_cursor_movement()).then(Self::default)
    }

    pub(super) fn record_log_lines(&mut self, log_lines: &[LogLine]) {
        for log_line in log_lines {
            if let Some(line) = log_line.text.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty()) {
                self.last_log_lines.insert(
                    log_line.step.clone(),
                    (log_line.at, weir_spec::escape_control_characters(&format!("{line:.300}")).replace('\t', " ")),
                );
            }
        }
    }

    /// Replaces the display with `permanent_lines` followed by `rows`, in a single write to avoid flicker.
    pub(super) fn redraw(&mut self, permanent_lines: &[String], rows: &[String]) {
        let mut text = match std::mem::replace(&mut self.drawn_row_count, rows.len()) {
            0 => String::new(),
            row_count => format!("\r\x1b[{row_count}A\x1b[J"),
        };
        let format_line = |line: &String| terminal::render_for_stream(&std::io::stderr(), &format!("{line}\n"));
        text.extend(permanent_lines.iter().map(format_line));
        if !rows.is_empty() {
            text.extend(
                [DISABLE_LINE_WRAP.into()]
                    .into_iter()
                    .chain(rows.iter().map(format_line))
                    .chain([ENABLE_LINE_WRAP.into()]),
            );
        }
        let _ = std::io::stderr().write_all(text.as_bytes());
    }

    pub(super) fn render_rows(&mut self, program: &Program, steps: &StepStateTable, status: &RunStatus) -> Vec<String> {
        self.frame_index += 1;
        let now_ms = weir_engine::now_ms();
        let (terminal_height, terminal_width) = console::Term::stderr().size();
        let (completed_steps, remaining_steps): (Vec<_>, Vec<_>) = steps
            .iter()
            .filter(|step| !step.path.is_within_item() && format::should_display_step(program, step))
            .partition(|step| step.completed_at_ms.is_some());
        let active_steps: Vec<_> = remaining_steps.iter().filter(|step| step.status != StepStatus::Pending).collect();
        let visible_count = active_steps.len().min(MAX_ROWS).min(usize::from(terminal_height).saturating_sub(3));
        let visible_steps = &active_steps[..visible_count];
        let path_width = visible_steps.iter().map(|step| step.path.as_str().len()).max().unwrap_or(0);
        let mut rows: Vec<_> = visible_steps
            .iter()
            .map(|step| self.render_step_row(step, path_width, terminal_width.into(), now_ms))
            .collect();
        if visible_count < active_steps.len() {
            rows.push(format!("{DIM}{:>10} and {} more{DIM:#}", "", active_steps.len() - visible_count));
        }
        let step_count = completed_steps.len() + remaining_steps.len();
        let summary = join_details([
            Some(format!("{} of {}", completed_steps.len(), terminal::format_count(step_count, "step"))),
            Some(format_rounded(now_ms.saturating_sub(status.admission.at))),
            (!status.usage.is_zero()).then(|| status.usage.to_string()),
        ]);
        let spinner = SPINNER_FRAMES[self.frame_index % SPINNER_FRAMES.len()];
        rows.push(format!("{CYAN}{spinner:>10}{CYAN:#} {BOLD}{summary}{BOLD:#}"));
        rows
    }

    fn render_step_row(&self, step: &StepState, path_width: usize, terminal_width: usize, now_ms: u64) -> String {
        let totals = self.step_totals.get_totals(&step.path);
        let remaining_time = format_rounded(totals.wake_at_ms.saturating_sub(now_ms));
        let details = join_details([
            step.item_count.map(|count| render_progress_bar(&totals, count)),
            match step.status {
                StepStatus::Sleeping => Some(format!("{remaining_time} left")),
                StepStatus::Retrying => Some(format!("attempt {} in {remaining_time}", step.attempt_count + 1)),
                _ => step.started_at_ms.map(|started_at_ms| format_rounded(now_ms.saturating_sub(started_at_ms))),
            },
            (step.status == StepStatus::Running && step.attempt_count > 1)
                .then(|| format!("attempt {}", step.attempt_count)),
            (!totals.usage.is_zero()).then(|| totals.usage.to_string()),
        ]);
        let row = format!("{} {:path_width$}  {details}", format::format_step_status(step.status), step.path);
        let available_width = terminal_width.saturating_sub(terminal::count_displayed_characters(&row) + 3);
        // An older line is from an earlier attempt of the step's sub-flow.
        let is_current = |(logged_at_ms, _): &&(u64, String)| step.started_at_ms <= Some(*logged_at_ms);
        match self.last_log_lines.get(&step.path).filter(is_current).filter(|_| step.status == StepStatus::Running) {
            Some((_, log_line)) => format!("{row}  {DIM}{log_line:.available_width$}{DIM:#}"),
            None => row,
        }
    }
}

fn join_details(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn render_progress_bar(totals: &StepTotals, item_count: u32) -> String {
    let filled_width = (u64::from(totals.completed_item_count) * PROGRESS_BAR_WIDTH)
        .checked_div(item_count.into())
        .unwrap_or(PROGRESS_BAR_WIDTH)
        .min(PROGRESS_BAR_WIDTH);
    let filled_bar = "━".repeat(filled_width as usize);
    let empty_bar = "─".repeat((PROGRESS_BAR_WIDTH - filled_width) as usize);
    let failure_label = if totals.failed_item_count > 0 {
        format!(" {RED}{} failed{RED:#}", totals.failed_item_count)
    } else {
        String::new()
    };
    format!(
        "{CYAN}{filled_bar}{CYAN:#}{DIM}{empty_bar}{DIM:#} {}/{item_count}{failure_label}",
        totals.completed_item_count
    )
}
