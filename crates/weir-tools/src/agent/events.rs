//! Parses an agent's stream of JSON lines into progress logs, usage reports and the transcript.

use std::fmt::Write;

use rust_decimal::Decimal;
use weir_spec::{FailureCode, Value, budget::Usage};

use super::cli::{AgentCli, get_string_at};
use crate::{
    attempt::LogStream,
    context::ToolContext,
    error::{Result, ToolError},
    process::OutputSink,
};

pub(super) struct AgentEventSink<'a> {
    context: &'a ToolContext<'a>,
    cli: &'a mut dyn AgentCli,
    max_cost: Option<Decimal>,
    reported_usage: Usage,
    line_buffer: Vec<u8>,
    transcript: String,
}

impl<'a> AgentEventSink<'a> {
    pub(super) fn new(context: &'a ToolContext, cli: &'a mut dyn AgentCli, max_cost: Option<Decimal>) -> Self {
        Self {
            context,
            cli,
            max_cost,
            reported_usage: Usage::default(),
            line_buffer: Vec::new(),
            transcript: String::new(),
        }
    }

    /// Processes any unterminated last line, and returns the transcript.
    pub(super) fn into_transcript(mut self) -> String {
        // The CLI has exited, so an error has nothing to terminate.
        let _ = self.process_line();
        self.transcript
    }

    fn process_line(&mut self) -> Result<()> {
        let line = std::mem::take(&mut self.line_buffer);
        let Ok(event @ Value::Object(_)) = Value::parse(&String::from_utf8_lossy(&line)) else { return Ok(()) };
        let observer = self.context.attempt.observer;
        for progress in self.cli.handle_event(&event)?.iter().filter(|progress| !progress.trim().is_empty()) {
            observer.write_log(LogStream::Progress, &(self.context.masker.mask_head_excerpt(progress) + "\n"));
        }
        // Deltas duplicate the complete messages, and a secret split across two deltas could not be masked.
        if !matches!(get_string_at(&event, &["type"]), "stream_event" | "content_block_delta") {
            let _ = writeln!(self.transcript, "{}", self.context.masker.mask_value(&event));
        }
        // A run cannot clear `dollars_unmetered`, so only the attempt's final usage may set it.
        let usage = Usage { dollars_unmetered: false, ..self.cli.compute_usage() };
        if self.reported_usage != usage {
            self.reported_usage = usage;
            observer.report_usage(usage);
        }
        Ok(())
    }
}

impl OutputSink for AgentEventSink<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        for fragment in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line_buffer.extend_from_slice(fragment);
            if fragment.ends_with(b"\n") {
                self.process_line()?;
            }
        }
        match self.max_cost {
            Some(limit) if self.reported_usage.dollars > limit && !self.cli.has_result() => {
                let message = format!(
                    "the agent was stopped at ${}, which exceeds its cost limit of ${limit}",
                    self.reported_usage.dollars
                );
                Err(ToolError::permanent(FailureCode::BudgetExceeded, message))
            }
            _ => Ok(()),
        }
    }
}
