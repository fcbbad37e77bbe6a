//! The error type of commands, and its mapping to exit codes.

use weir_compiler::Diagnostic;
use weir_spec::{Failure, FailureCode, TerminalReason};

use crate::{
    exit_code::ExitCode,
    terminal::{self, BOLD, CYAN, RED, errln},
};

pub(crate) type Result<T = ()> = std::result::Result<T, CliError>;

#[derive(Debug)]
pub(crate) enum CliError {
    Message {
        exit_code: ExitCode,
        message: String,
        help: Option<String>,
    },
    Diagnostics(Vec<Diagnostic>),
    /// The command has already printed the error.
    Exit(ExitCode),
    /// Like `Exit`, with the code that a failed `assert` step specifies.
    CustomExit(u8),
}

impl CliError {
    pub(crate) fn new(exit_code: ExitCode, message: impl ToString) -> Self {
        Self::Message { exit_code, message: message.to_string(), help: None }
    }

    pub(crate) fn usage(message: impl ToString) -> Self {
        Self::new(ExitCode::InvalidInput, message)
    }

    /// Selects the exit code for a run that failed with `failure`, which has already been printed.
    pub(crate) fn from_run_failure(failure: &Failure) -> Self {
        let is_model_or_agent =
            matches!(failure.terminal_reason, TerminalReason::ModelFailed | TerminalReason::AgentFailed);
        let exit_code = match failure.code {
            FailureCode::AssertionFailed if let Some(Ok(code)) = failure.exit_code.map(u8::try_from) => {
                return Self::CustomExit(code);
            }
            FailureCode::Timeout => ExitCode::Timeout,
            FailureCode::Authentication if is_model_or_agent => ExitCode::Authentication,
            FailureCode::InvalidReply if is_model_or_agent => ExitCode::InvalidResponse,
            FailureCode::NoProvider if is_model_or_agent => ExitCode::NoProvider,
            FailureCode::RateLimited if is_model_or_agent => ExitCode::RateLimited,
            _ => ExitCode::Failed,
        };
        Self::Exit(exit_code)
    }

    pub(crate) fn with_help(mut self, text: impl Into<String>) -> Self {
        if let Self::Message { help, .. } = &mut self {
            *help = Some(text.into());
        }
        self
    }

    pub(crate) fn print_to_stderr(self) -> std::process::ExitCode {
        let exit_code = match self {
            Self::CustomExit(code) => return code.into(),
            Self::Exit(code) => code,
            Self::Message { exit_code, message, help } => {
                errln!("{RED}error{RED:#}{BOLD}: {message}{BOLD:#}");
                if let Some(help) = help {
                    errln!("  {CYAN}help{CYAN:#}: {help}");
                }
                exit_code
            }
            Self::Diagnostics(diagnostics) => {
                for diagnostic in &diagnostics {
                    terminal::print_diagnostic(diagnostic);
                }
                if let Some(first) = diagnostics.first() {
                    let error_count = terminal::format_count(
                        diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count(),
                        "error",
                    );
                    errln!(
                        "{BOLD}{error_count}.{BOLD:#} For more on a code, run `weir explain {}`.",
                        <&str>::from(first.code)
                    );
                }
                ExitCode::InvalidInput
            }
        };
        (exit_code as u8).into()
    }
}

impl From<Vec<Diagnostic>> for CliError {
    fn from(diagnostics: Vec<Diagnostic>) -> Self {
        Self::Diagnostics(diagnostics)
    }
}

impl From<std::io::Error> for CliError {
    fn from(error: std::io::Error) -> Self {
        Self::new(ExitCode::Io, error)
    }
}

impl From<weir_spec::bundle::BundleError> for CliError {
    fn from(error: weir_spec::bundle::BundleError) -> Self {
        Self::usage(error)
    }
}

impl From<weir_engine::EngineError> for CliError {
    fn from(error: weir_engine::EngineError) -> Self {
        use weir_engine::EngineError::*;
        match &error {
            Storage(_) | Corrupt(_) | UnsupportedFormat(_) | Unavailable(_) | Overloaded => {
                Self::new(ExitCode::Io, error)
            }
            MissingSecrets(_) => {
                Self::usage(error).with_help("each secret is read from the environment variable of that name")
            }
            NoSuchRun(_) => Self::usage(error).with_help("`weir runs` lists the runs"),
            OwnedByOtherProcess { run, .. } => Self::usage(&error)
                .with_help(format!("follow it with `weir logs -f {run}`, or stop it with `weir cancel {run}`")),
            _ => Self::usage(error),
        }
    }
}
