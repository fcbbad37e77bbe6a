//! Runs a child to completion: writes its stdin, forwards its output, and terminates it on timeout or cancellation.

use std::{io, pin::pin, process::Stdio, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    time::{Instant, sleep},
};
use weir_spec::{FailureCode, limits::MAX_OUTPUT_BYTES};

use super::{
    child::{is_shutdown_exit_code, to_exit_code},
    command::CommandSpec,
    sandbox::ProcessSandbox,
};
use crate::{
    context::ToolContext,
    error::{Result, ToolError},
    limits::{PIPE_CLOSE_TIMEOUT, SHUTDOWN_SIGNAL_WINDOW},
};

const TTY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Receives a child's output as it arrives. An error from `write` terminates the child.
pub(crate) trait OutputSink: Send {
    fn write(&mut self, bytes: &[u8]) -> Result<()>;
}

/// Spawns `command_spec` with `input` as its stdin, waits for it to exit, and returns its exit code.
pub(crate) async fn supervise_child(
    context: &ToolContext<'_>,
    command_spec: &mut CommandSpec,
    input: &str,
    stdout: &mut dyn OutputSink,
    stderr: &mut dyn OutputSink,
) -> Result<i32> {
    if !input.is_empty() {
        command_spec.command.stdin(Stdio::piped());
    }
    let mut child = command_spec.spawn_child()?;
    let stdin_pipe = child.process.stdin.take();
    let stdout_pipe = child.process.stdout.take();
    let stderr_pipe = child.process.stderr.take();
    let mut write_stdin = pin!(async {
        if let Some(mut pipe) = stdin_pipe {
            // A program may exit without reading its stdin.
            let _ = pipe.write_all(input.as_bytes()).await;
        }
    });
    let mut drain_output = pin!(async {
        tokio::try_join!(
            drain_pipe(stdout_pipe, stdout, "standard output"),
            drain_pipe(stderr_pipe, stderr, "standard error")
        )
    });
    let mut interrupted = pin!(context.wait_for_interrupt());
    let mut tty_check_timer = pin!(sleep(TTY_CHECK_INTERVAL));
    let mut is_stdin_written = false;
    let mut is_drained = false;
    let exit_result = loop {
        tokio::select! {
            biased;
            status = child.process.wait() => break status.map_err(|error| ToolError::from_io("wait for the child process", error)),
            error = &mut interrupted => break Err(error),
            () = &mut write_stdin, if !is_stdin_written => is_stdin_written = true,
            result = &mut drain_output, if !is_drained => {
                is_drained = true;
                if let Err(error) = result {
                    break Err(error);
                }
            }
            () = &mut tty_check_timer => {
                if child.is_stopped_on_tty() {
                    let message = "the program tried to use the terminal, which a step does not have; \
                        pass its input through `stdin`, `env` or an argument";
                    break Err(ToolError::permanent(FailureCode::Io, message));
                }
                tty_check_timer.as_mut().reset(Instant::now() + TTY_CHECK_INTERVAL);
            }
        }
    };
    let status = match exit_result {
        Ok(status) => status,
        Err(error) => {
            // Draining continues during termination, so that the final output is read and a full pipe cannot block
            // exit.
            let mut terminated = pin!(child.terminate());
            tokio::select! {
                biased;
                _ = &mut drain_output, if !is_drained => terminated.await,
                () = &mut terminated => {}
            }
            return Err(error);
        }
    };
    let exit_code = to_exit_code(status);
    if !is_drained && let Ok(result) = tokio::time::timeout(PIPE_CLOSE_TIMEOUT, &mut drain_output).await {
        result?;
        is_drained = true;
    }
    if is_drained {
        child.kill_remaining_processes(
            context.timeout_ms.is_some() || command_spec.sandbox.as_ref().is_some_and(ProcessSandbox::is_declared),
        );
    } else {
        // A descendant holds the output pipes open. Kill it, and read the output that is already buffered.
        drop(child);
        tokio::time::timeout(PIPE_CLOSE_TIMEOUT, drain_output).await.unwrap_or(Ok(((), ())))?;
    }
    if is_shutdown_exit_code(exit_code) {
        context.check_for_shutdown(SHUTDOWN_SIGNAL_WINDOW).await?;
    }
    Ok(exit_code)
}

async fn drain_pipe(pipe: Option<impl AsyncRead + Unpin>, sink: &mut dyn OutputSink, stream_name: &str) -> Result<()> {
    const MAX_READ_BYTES: usize = 64 * 1024;
    let Some(mut pipe) = pipe else { return Ok(()) };
    let mut buffer = Vec::with_capacity(512);
    let mut total_bytes = 0;
    let to_read_error = |error: io::Error| ToolError::from_io(&format!("read {stream_name}"), error);
    while pipe.read_buf(&mut buffer).await.map_err(to_read_error)? > 0 {
        total_bytes += buffer.len();
        if total_bytes > MAX_OUTPUT_BYTES {
            return Err(ToolError::size_limit_exceeded(stream_name));
        }
        sink.write(&buffer)?;
        let was_full = buffer.len() == buffer.capacity();
        buffer.clear();
        if was_full {
            buffer.reserve(MAX_READ_BYTES);
        }
    }
    Ok(())
}
