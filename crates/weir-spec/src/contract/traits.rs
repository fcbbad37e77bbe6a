//! The properties of a built-in tool that other crates query instead of matching on its name.
//!
//! Traits apply to every version of a tool. They are not part of the contract, because the contract is hashed.

use super::BuiltinContract;
use crate::{Value, expr::Expr};

#[derive(Debug)]
pub struct ToolTraits {
    pub executor: Executor,
    /// Whether the step's result is listed under `gates` in a receipt.
    pub is_gate: bool,
    /// Whether the tool performs no I/O, so that an attempt may start before its `started` entry is committed.
    pub is_pure: bool,
    pub model_usage: Option<ModelUsage>,
    /// Whether the tool may access the run directory and the flow's assets.
    pub uses_files: bool,
    /// Whether the tool writes to the `progress` log stream.
    pub reports_progress: bool,
    /// Whether `with` is arbitrary data, in which Weir interprets no field name.
    pub has_free_form_input: bool,
    /// The input fields whose scalars keep their source spelling, so that `3.10` does not become `3.1`.
    pub verbatim_fields: &'static [&'static str],
    /// The pairs of input fields of which a step may set at most one.
    pub exclusive_fields: &'static [(&'static str, &'static str)],
    /// The paths of the inputs that are credentials. A step's output that is bound to one is treated as a secret.
    pub credential_fields: &'static [&'static [&'static str]],
    /// `artifact` and `handoff` store the first of these fields that is present in the output.
    pub primary_output_fields: &'static [&'static str],
    pub narrow_effects: Option<EffectNarrowingFn>,
}

/// Returns the effects of a step whose `with` proves that it only reads, or `None` if the contract's effects apply.
pub type EffectNarrowingFn = fn(&BuiltinContract, &Expr) -> Option<&'static [&'static str]>;

/// The component that produces a step's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executor {
    /// The scheduler, as soon as it has evaluated `with`.
    Scheduler,
    Timer,
    UserApproval,
    UserAnswers,
    /// A tool that is registered in `weir-tools`.
    Attempt,
}

/// How a tool calls a model, which decides how a budget applies to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelUsage {
    /// One request, whose maximum cost follows from `model`, `system`, `prompt` and `max_tokens`, and is reserved.
    SingleRequest,
    /// Any number of requests, whose cost is reported after each one and is limited by `max_cost`.
    Session,
}

impl ToolTraits {
    /// The traits of an ordinary tool, and of a step that uses an MCP tool or a flow.
    pub const DEFAULT: Self = Self {
        executor: Executor::Attempt,
        is_gate: false,
        is_pure: false,
        model_usage: None,
        uses_files: false,
        reports_progress: false,
        has_free_form_input: false,
        verbatim_fields: &[],
        exclusive_fields: &[],
        credential_fields: &[],
        primary_output_fields: &["data", "stdout", "text"],
        narrow_effects: None,
    };

    pub fn waits_for_user(&self) -> bool {
        matches!(self.executor, Executor::UserApproval | Executor::UserAnswers)
    }

    /// Returns the primary field of `output`, or all of `output` if there is none.
    pub fn select_primary_output<'a>(&self, output: &'a Value) -> &'a Value {
        self.primary_output_fields.iter().find_map(|field| output.get(field)).unwrap_or(output)
    }
}
