//! The specification of a child process: its program, working directory, environment and sandbox.

use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::process::Command;
use weir_spec::FailureCode;

use super::{child::ChildProcess, environment::EnvInheritance, reaper::ReaperSlot, sandbox::ProcessSandbox};
use crate::{
    context::ToolContext,
    env_vars,
    error::{Result, ToolError},
    limits::TERMINATION_GRACE_PERIOD,
};

/// The search path for programs if `PATH` is unset.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub(crate) struct CommandSpec {
    pub command: Command,
    pub cwd: PathBuf,
    pub sandbox: Option<ProcessSandbox>,
    /// The time from SIGTERM to SIGKILL.
    pub kill_timeout: Duration,
    program_name: String,
}

impl CommandSpec {
    /// Resolves the program `name` in `PATH`, or relative to `cwd` if it contains `/`. Fails if it is not in `PATH`.
    pub(crate) fn new(name: &str, cwd: PathBuf, inheritance: EnvInheritance, env: &[(&str, &OsStr)]) -> Result<Self> {
        if let Some((key, _)) = env.iter().find(|(key, _)| key.is_empty() || key.contains('=')) {
            return Err(ToolError::invalid_input(format!("`{key}` is not a valid environment variable name")));
        }
        let parent_path = std::env::var_os("PATH");
        let path = env.iter().rfind(|(key, _)| *key == "PATH").map(|(_, value)| *value).or(parent_path.as_deref());
        // Given a bare name and a modified environment, std would use `fork`, whose cost grows with Weir's memory size.
        let program = if name.contains('/') {
            cwd.join(name)
        } else {
            which::which_in(name, Some(path.unwrap_or(DEFAULT_PATH.as_ref())), &cwd).map_err(|_| {
                let help = if name.contains(' ') {
                    "pass each argument as a separate item of `run`"
                } else {
                    "install it, or specify its path"
                };
                ToolError::permanent(FailureCode::SpawnFailed, format!("there is no program `{name}` in PATH; {help}"))
            })?
        };
        let mut command = Command::new(program);
        command.arg0(name).current_dir(&cwd).process_group(0).env_clear();
        command.envs(inheritance.iter_env_vars().map(|(key, value)| (key, value)));
        if matches!(inheritance, EnvInheritance::All) {
            command.env("PWD", &cwd);
        }
        command.envs(env.iter().copied()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(Self { command, cwd, sandbox: None, kill_timeout: TERMINATION_GRACE_PERIOD, program_name: name.to_owned() })
    }

    /// Creates the specification of the program `name`, with the step's `cwd` and `env`, and the run's variables.
    pub(crate) fn for_step(context: &ToolContext, name: &str, inheritance: EnvInheritance) -> Result<Self> {
        let attempt = context.attempt;
        let run = attempt.run;
        let cwd = context.input().read_string("cwd")?.map_or_else(|| run.cwd.clone(), |cwd| run.cwd.join(cwd));
        let handoffs_dir = run.run_dir.join("handoffs");
        let step_env = context.input().read_string_pairs("env")?;
        let mut env: Vec<(&str, &OsStr)> = vec![
            (env_vars::RELAY_RUN_DIR, run.run_dir.as_ref()),
            (env_vars::RELAY_FLOW_DIR, attempt.flow_dir.as_ref()),
            (env_vars::RELAY_HANDOFFS_DIR, handoffs_dir.as_ref()),
            (env_vars::RELAY_INPUT_JSON, run.input_file.as_ref()),
            (env_vars::WEIR_IDEMPOTENCY_KEY, attempt.idempotency_key.as_ref()),
        ];
        env.extend(step_env.iter().map(|(key, value)| (*key, OsStr::new(&**value))));
        Self::new(name, cwd, inheritance, &env)
    }

    pub(crate) fn program_path(&self) -> &Path {
        self.command.as_std().get_program().as_ref()
    }

    pub(crate) fn spawn_child(&mut self) -> Result<ChildProcess> {
        crate::system::raise_nofile_limit_once();
        let reaper_slot = ReaperSlot::new().map_err(|error| ToolError::from_io("start the reaper process", error))?;
        let spawn_result = match &self.sandbox {
            Some(sandbox) => {
                sandbox.spawn_sandboxed(&mut self.command, |command| ChildProcess::spawn(command, reaper_slot))?
            }
            None => ChildProcess::spawn(&mut self.command, reaper_slot),
        };
        let mut child = spawn_result.map_err(|error| self.build_spawn_error(&error))?;
        child.kill_timeout = self.kill_timeout;
        Ok(child)
    }

    fn build_spawn_error(&self, error: &io::Error) -> ToolError {
        const EXEC_FORMAT_ERRNO: i32 = rustix::io::Errno::NOEXEC.raw_os_error();
        let cause = match error.kind() {
            _ if !self.cwd.is_dir() => &format!("the working directory {} does not exist", self.cwd.display()),
            io::ErrorKind::NotFound if self.program_path().exists() => {
                "the interpreter on its `#!` line does not exist, or the file has CRLF line endings"
            }
            io::ErrorKind::NotFound => &format!("{} does not exist", self.program_path().display()),
            io::ErrorKind::PermissionDenied => "permission denied; try `chmod +x`",
            io::ErrorKind::ArgumentListTooLong => {
                "its arguments or environment exceed the system's size limit; pass large values through `stdin`"
            }
            io::ErrorKind::InvalidInput => {
                "an argument or variable contains a NUL byte; pass that value through `stdin`"
            }
            _ if error.raw_os_error() == Some(EXEC_FORMAT_ERRNO) => {
                "it is not in an executable format; start a script with a `#!` line"
            }
            _ => &error.to_string(),
        };
        ToolError::transient(FailureCode::SpawnFailed, format!("could not start `{}`: {cause}", self.program_name))
    }
}
