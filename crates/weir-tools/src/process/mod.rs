//! Child processes.
//!
//! Invariant: no child outlives its step's timeout, a cancellation or Weir. Each child leads a process group and has a
//! tag in its environment. The group identifies descendants that clear their environment, and the tag identifies
//! descendants that leave the group.

mod capture;
mod child;
mod command;
mod environment;
mod os;
mod reaper;
mod sandbox;
mod supervise;

pub(crate) use capture::{CapturedOutput, OutputCapture};
pub(crate) use child::ChildProcess;
pub(crate) use command::CommandSpec;
pub(crate) use environment::{EnvInheritance, MINIMAL_ENV_VARS};
pub use reaper::run_reaper_if_requested;
pub(crate) use sandbox::ProcessSandbox;
pub use sandbox::check_sandbox_support;
pub(crate) use supervise::{OutputSink, supervise_child};
