//! The permit, deadline and secret masker of a running attempt.

use std::{borrow::Cow, time::Duration};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use weir_spec::{FailureCode, budget::Usage, duration};

use crate::{
    attempt::AttemptRequest,
    error::{Result, ToolError},
    input::ToolInput,
    permits::ResourcePermit,
    process::CapturedOutput,
    secrets::SecretMasker,
};

pub(crate) struct ToolContext<'a> {
    pub attempt: &'a AttemptRequest<'a>,
    pub masker: &'a SecretMasker,
    shutdown_token: &'a CancellationToken,
    started_at: Instant,
    pub timeout_ms: Option<u64>,
    _permit: ResourcePermit,
}

/// The usage and transcript of an attempt, which are recorded whether it succeeds or fails.
#[derive(Default)]
pub(crate) struct AttemptUsage {
    pub usage: Usage,
    pub transcript: Option<String>,
    /// The streams of a child process, whose remainders are logged if the attempt fails.
    pub captured_outputs: Vec<CapturedOutput>,
}

pub(crate) fn build_canceled_error() -> ToolError {
    ToolError::permanent(FailureCode::Canceled, "the step was canceled")
}

impl<'a> ToolContext<'a> {
    /// Waits for `permit`. The attempt's timeout starts when the permit is acquired.
    pub(crate) async fn acquire_permit(
        attempt: &'a AttemptRequest<'a>,
        masker: &'a SecretMasker,
        shutdown_token: &'a CancellationToken,
        permit: impl Future<Output = ResourcePermit>,
        default_timeout_ms: Option<u64>,
    ) -> Result<Self> {
        let permit = tokio::select! {
            biased;
            () = attempt.cancel_token.cancelled() => return Err(build_canceled_error()),
            permit = permit => permit,
        };
        Ok(Self {
            attempt,
            masker,
            shutdown_token,
            started_at: Instant::now(),
            timeout_ms: attempt.step.timeout_ms.or(default_timeout_ms),
            _permit: permit,
        })
    }

    /// Call when a shutdown signal may have terminated the attempt's child. Reports the attempt as canceled if Weir
    /// also starts to shut down within `window`, because a service manager signals the processes of a
    /// service in no particular order.
    pub(crate) async fn check_for_shutdown(&self, window: Duration) -> Result<()> {
        let interruption = self.shutdown_token.run_until_cancelled(self.attempt.cancel_token.cancelled());
        match tokio::time::timeout(window, interruption).await {
            Ok(_) => Err(build_canceled_error()),
            Err(_) => Ok(()),
        }
    }

    pub(crate) fn input(&self) -> ToolInput<'a> {
        let schema = self.attempt.step.contract().map(|contract| &contract.input);
        let run = self.attempt.run;
        ToolInput { value: &self.attempt.input, schema, policy: &run.policy, encryption: run.encryption.as_ref() }
    }

    /// Waits until the attempt is canceled or times out, and returns the corresponding error.
    pub(crate) async fn wait_for_interrupt(&self) -> ToolError {
        let cancellation = self.attempt.cancel_token.cancelled();
        let Some(timeout_ms) = self.timeout_ms else {
            cancellation.await;
            return build_canceled_error();
        };
        if tokio::time::timeout_at(self.started_at + Duration::from_millis(timeout_ms), cancellation).await.is_ok() {
            return build_canceled_error();
        }
        let help = if self.attempt.step.timeout_ms.is_some() { "" } else { "; set `timeout` to increase the limit" };
        ToolError::transient(
            FailureCode::Timeout,
            format!("the step timed out after {}{help}", duration::format_exact(timeout_ms)),
        )
    }

    /// Awaits `future`, and drops it if the attempt is canceled or times out first. `future` must be cancel-safe.
    pub(crate) async fn with_deadline<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = future => result,
            error = self.wait_for_interrupt() => Err(error),
        }
    }

    /// Returns `prompt`, followed by the previous attempt's error message if its response was invalid.
    pub(crate) fn append_previous_error<'p>(&self, prompt: &'p str) -> Cow<'p, str> {
        match self.attempt.previous_failure.filter(|failure| failure.code == FailureCode::InvalidReply) {
            Some(failure) => format!(
                "{prompt}\n\nYour last reply was rejected: {}\nReply again, with only the JSON.",
                self.masker.mask_head_excerpt(&failure.message)
            )
            .into(),
            None => prompt.into(),
        }
    }
}
