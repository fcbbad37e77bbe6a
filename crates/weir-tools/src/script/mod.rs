//! The `script` tool.

mod interpreter;
mod result_file;

use std::time::Duration;

use tempfile::TempDir;
use weir_spec::{FailureCode, Schema, Value, duration};

use self::result_file::ResultFile;
use crate::{
    attempt::LogStream,
    context::{AttemptUsage, ToolContext},
    env_vars,
    error::{Result, ToolError},
    input::AcceptedCodes,
    mock::{MockAdapter, MockCall, MockFallback},
    output,
    process::{self, CommandSpec, EnvInheritance, MINIMAL_ENV_VARS, OutputCapture, ProcessSandbox},
};

pub(crate) async fn run_script(context: &ToolContext<'_>, attempt_usage: &mut AttemptUsage) -> Result<Value> {
    let input = context.input();
    let stdin = input.read_string("stdin")?.unwrap_or_default();
    let ok_codes = input.read_accepted_codes("ok_codes")?;
    let (mut command_spec, _script_directory) = build_command(context)?;
    let result_file = ResultFile::new(&context.attempt.run.run_dir);
    command_spec.command.env(env_vars::WEIR_OUTPUT, result_file.get_path());
    let [mut stdout, mut stderr] = [LogStream::Stdout, LogStream::Stderr]
        .map(|stream| OutputCapture::new(context.masker, context.attempt.observer, stream));
    let exit_result = process::supervise_child(context, &mut command_spec, stdin, &mut stdout, &mut stderr).await;
    attempt_usage.captured_outputs = vec![stdout.finish(), stderr.finish()];
    let [stdout, stderr] = [0, 1].map(|index| &*attempt_usage.captured_outputs[index].bytes);
    let step = context.attempt.step;
    // The log of a failed script may contain a secret that only its result file identifies.
    let attach_result = |mut error: ToolError| {
        if error.rejected_data.is_none() && !step.secret_fields.is_empty() {
            error.rejected_data = result_file.read_text().ok().flatten().and_then(|text| Value::parse(&text).ok());
        }
        error
    };
    let exit_code = exit_result.map_err(attach_result)?;
    let output = ProcessOutput { exit_code, stdout, stderr, result_file: Some(&result_file) };
    accept_output(output, ok_codes, step.schema.as_ref(), step.requires_utf8, || {
        let detail = if stderr.trim_ascii().is_empty() { stdout } else { stderr };
        build_exit_error(output.exit_code, format_exit_message(output.exit_code, &command_spec))
            .with_detail(&context.masker.mask_tail_excerpt(detail))
    })
    .map_err(attach_result)
}

pub(crate) static MOCK_ADAPTER: MockAdapter = MockAdapter {
    fallback: MockFallback::RunConfined,
    text_field: Some("stdout"),
    status_field: Some("exit_code"),
    build_defaults: || Value::object([("exit_code", 0.into()), ("stderr", "".into()), ("stdout", "".into())]),
    build_error: |message| build_exit_error(1, message.into()),
    accept: accept_mock,
};

fn accept_mock(call: MockCall) -> Result<Value> {
    let exit_code = call.read_integer("exit_code")?;
    let stdout = call.read_string("stdout")?.as_bytes();
    let stderr = call.read_string("stderr")?.as_bytes();
    let ok_codes = call.read_accepted_codes("ok_codes")?;
    // Users' fixtures contain this message in their expected outputs.
    let build_rejection = || build_exit_error(exit_code, format!("it exited with code {exit_code}"));
    accept_output(
        ProcessOutput { exit_code, stdout, stderr, result_file: None },
        ok_codes,
        call.schema,
        false,
        build_rejection,
    )
}

#[derive(Clone, Copy)]
struct ProcessOutput<'a> {
    exit_code: i32,
    stdout: &'a [u8],
    stderr: &'a [u8],
    result_file: Option<&'a ResultFile>,
}

/// Converts a real or mocked process's output to the step's output. Calls `build_rejection` if `ok_codes` does not
/// contain the exit code.
fn accept_output(
    ProcessOutput { exit_code, stdout, stderr, result_file }: ProcessOutput,
    ok_codes: Option<AcceptedCodes>,
    schema: Option<&Schema>,
    requires_utf8: bool,
    build_rejection: impl FnOnce() -> ToolError,
) -> Result<Value> {
    if !ok_codes.is_some_and(|codes| codes.contains(exit_code)) {
        return Err(build_rejection());
    }
    let result_text = result_file.filter(|_| schema.is_some()).map(ResultFile::read_text).transpose()?.flatten();
    if requires_utf8 || (schema.is_some() && result_text.is_none()) {
        validate_utf8(stdout)?;
    }
    let stdout = String::from_utf8_lossy(stdout);
    let stderr = String::from_utf8_lossy(stderr);
    let mut output = vec![("exit_code", exit_code.into()), ("stderr", (*stderr).into()), ("stdout", (*stdout).into())];
    if let Some(schema) = schema {
        let (text, subject) =
            result_text.as_deref().map_or((&*stdout, "standard output"), |text| (text, "`$WEIR_OUTPUT`"));
        output.push(("data", output::parse_and_validate_output(schema, text, subject)?));
    }
    Ok(Value::object(output))
}

fn build_exit_error(exit_code: i32, message: String) -> ToolError {
    let mut error = ToolError::transient(FailureCode::ExitCode, message);
    error.failure.exit_code = Some(exit_code);
    error
}

/// Fails if `stdout` is not UTF-8. A truncated last character is allowed, since scripts limit output with `head -c`.
fn validate_utf8(stdout: &[u8]) -> Result<()> {
    match str::from_utf8(stdout) {
        Err(error) if error.error_len().is_some() => Err(ToolError::invalid_encoding(
            &format!("standard output is not UTF-8 at byte {}", error.valid_up_to()),
            "write it to a file, or pipe it through `base64`, or `iconv -c -t UTF-8` to drop such bytes",
        )),
        _ => Ok(()),
    }
}

/// Also returns the directory that holds a `shell` script as a file, which must outlive the process.
fn build_command(context: &ToolContext) -> Result<(CommandSpec, Option<TempDir>)> {
    let input = context.input();
    let (argv, script_directory) = match (input.read_string_list("run")?, input.read_string("shell")?) {
        (Some(argv), None) if !argv.is_empty() => (argv, None),
        (None, Some(text)) => interpreter::build_interpreter_argv(text)?,
        _ => {
            return Err(ToolError::invalid_input("a script needs either `run`, with at least the program, or `shell`"));
        }
    };
    let sandbox = input.read_object("sandbox")?;
    let is_trusted = sandbox.is_none() && !context.attempt.run.policy.served;
    let mut command_spec = CommandSpec::for_step(
        context,
        &argv[0],
        if is_trusted { EnvInheritance::All } else { EnvInheritance::Only(MINIMAL_ENV_VARS) },
    )?;
    command_spec.command.args(argv[1..].iter().map(|argument| &**argument));
    if let Some(text) = input.read_string("kill_timeout")? {
        let timeout_ms = duration::parse_kill_timeout_ms(text).map_err(ToolError::invalid_input)?;
        command_spec.kill_timeout = Duration::from_millis(timeout_ms);
    }
    let sandbox = match (sandbox, &context.attempt.run.scratch_dir) {
        (Some(input), _) => {
            Some(ProcessSandbox::new(context.attempt, input, command_spec.program_path(), &command_spec.cwd)?)
        }
        (None, Some(scratch_dir)) => Some(ProcessSandbox::for_scratch_dir(context.attempt, scratch_dir)?),
        (None, None) => None,
    };
    if let Some(mut sandbox) = sandbox {
        if let Some(directory) = &script_directory {
            sandbox.allow_reading(directory.path())?;
        }
        let is_unset =
            |name: &str| input.read_object("env").ok().flatten().and_then(|env| env.get_field(name)).is_none();
        command_spec.command.envs(sandbox.iter_env_vars().filter(|(name, _)| is_unset(name)));
        command_spec.sandbox = Some(sandbox);
    }
    Ok((command_spec, script_directory))
}

fn format_exit_message(exit_code: i32, command_spec: &CommandSpec) -> String {
    let Some(sandbox) = command_spec.sandbox.as_ref().filter(|sandbox| sandbox.is_declared()) else {
        return format!("the script exited with code {exit_code}");
    };
    let note = sandbox.no_create_directory.as_ref().map(|directory| {
        let directory = directory.display();
        format!(" (it cannot create files directly in {directory}, which contains Weir's state directory; write to a subdirectory, or move WEIR_HOME)")
    });
    format!("the sandboxed script exited with code {exit_code}{}", note.unwrap_or_default())
}
