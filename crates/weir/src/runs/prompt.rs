//! Interactive prompts that answer a wait from the terminal.

use std::io::{IsTerminal, Write};

use tokio::sync::mpsc;
use weir_machine::{UserInputRequest, WaitAnswer, WaitKind};
use weir_spec::{
    Value,
    question::{Question, QuestionKind},
    schema::SchemaViolation,
};

use super::format::format_wait_prompt;
use crate::terminal::{self, BOLD, DIM, RED, YELLOW, errln};

pub(super) struct TerminalPrompt {
    /// Requests one line from the reader thread. Lines are read only on request, so input typed ahead for the shell is
    /// not consumed.
    read_request_sender: std::sync::mpsc::Sender<()>,
    line_receiver: mpsc::UnboundedReceiver<Option<String>>,
    is_reading: bool,
}

fn parse_confirmation(line: &str) -> Option<bool> {
    match line.trim().to_lowercase().as_str() {
        "y" | "yes" => Some(true),
        "n" | "no" => Some(false),
        _ => None,
    }
}

impl TerminalPrompt {
    pub(super) fn attach_to_terminal() -> Option<Self> {
        if !(std::io::stdin().is_terminal() && std::io::stderr().is_terminal()) {
            return None;
        }
        let (read_request_sender, read_requests) = std::sync::mpsc::channel();
        let (line_sender, line_receiver) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            read_requests
                .iter()
                .try_for_each(|()| line_sender.send(std::io::stdin().lines().next().and_then(Result::ok)))
        });
        Some(Self { read_request_sender, line_receiver, is_reading: false })
    }

    /// Prints `prompt` and reads a line. Returns `None` at the end of input.
    async fn read_line(&mut self, prompt: &str) -> Option<String> {
        // A line typed for a wait that was then answered elsewhere must not answer the next one.
        self.is_reading &= self.line_receiver.try_recv().is_err();
        let styled_prompt = format!("{BOLD}{:>10}{BOLD:#} {prompt} ", "?");
        let _ = write!(std::io::stderr(), "{}", terminal::render_for_stream(&std::io::stderr(), &styled_prompt));
        if !std::mem::replace(&mut self.is_reading, true) {
            self.read_request_sender.send(()).ok()?;
        }
        let line = self.line_receiver.recv().await?;
        self.is_reading = false;
        line
    }

    /// Prompts for the answer to `wait`. Returns `None` if the user defers the answer by closing standard input.
    pub(super) async fn prompt_for_answer(&mut self, wait: &UserInputRequest) -> Option<WaitAnswer> {
        if wait.kind == WaitKind::Ask {
            let mut answers = Vec::new();
            for question in wait.parse_questions() {
                answers.push((question.id.clone(), self.prompt_for_value(question).await?));
            }
            return Some(WaitAnswer::Values(Value::object(answers)));
        }
        errln!(
            "{YELLOW}{:>10}{YELLOW:#} {}",
            "asks",
            terminal::indent_continuation_lines(&format_wait_prompt(wait), 11)
        );
        let prompt =
            if wait.kind == WaitKind::Approve { "Approve? [y/n]" } else { "Repeat it? No fails the step. [y/n]" };
        loop {
            match parse_confirmation(&self.read_line(prompt).await?) {
                Some(true) => return Some(WaitAnswer::Yes { note: String::new() }),
                Some(false) => return Some(WaitAnswer::No { note: String::new() }),
                None => errln!("{DIM}{:>10} Type y or n, or Ctrl-D to answer later.{DIM:#}", ""),
            }
        }
    }

    async fn prompt_for_value(&mut self, question: Question) -> Option<Value> {
        for (option, number) in question.options.iter().zip(1..) {
            errln!("{DIM}{number:>10}{DIM:#} {option}");
        }
        let hint = match question.kind {
            QuestionKind::Confirm => " [y/n]",
            QuestionKind::Multiline => " (end with a line that contains only a dot)",
            QuestionKind::Multiselect => " (separate with commas)",
            _ => "",
        };
        let resolve_option = |token: &str| {
            let numbered_option =
                token.parse::<usize>().ok().and_then(|number| question.options.get(number.checked_sub(1)?));
            Value::from(
                numbered_option
                    .filter(|_| !question.options.iter().any(|option| option == token))
                    .map_or(token, String::as_str),
            )
        };
        loop {
            let mut line = self.read_line(&format!("{}{hint}", question.label)).await?;
            while question.kind == QuestionKind::Multiline
                && !line.is_empty()
                && let next_line = self.read_line("").await?
                && next_line != "."
            {
                line = format!("{line}\n{next_line}");
            }
            let value = match question.kind {
                QuestionKind::Multiselect => {
                    Value::list(line.split(',').map(str::trim).filter(|token| !token.is_empty()).map(resolve_option))
                }
                _ if line.trim().is_empty() => Value::Null,
                QuestionKind::Text | QuestionKind::Multiline => line.into(),
                QuestionKind::Select => resolve_option(line.trim()),
                QuestionKind::Confirm => parse_confirmation(&line).map_or(line.into(), Value::from),
                QuestionKind::Number => Value::parse(&line).unwrap_or(line.into()),
            };
            let answers = Value::object((!value.is_null()).then(|| (question.id.as_str(), value.clone())));
            match Question::validate_and_apply_defaults_answers(std::slice::from_ref(&question), &answers) {
                Ok(_) => return Some(value),
                Err(violations) => {
                    errln!("{RED}{:>10}{RED:#} {}", "invalid", SchemaViolation::format_list(&violations))
                }
            }
        }
    }
}
