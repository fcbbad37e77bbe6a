//! Formats the step ids that loop unrolling generates, and parses them to recover the loop.
//!
//! A FlowSpec has no loops, so these ids are the only record of one. The loop `L` becomes a marker `L.n` for each
//! iteration, a copy `L.n.x` of each body step, a step `L.again.n` before each delay, and a final `assert` named `L`.
//! If another loop references `x`, a step such as `L.last.x` aggregates it across the iterations.

use crate::{Builtin, Text};

pub fn format_marker_id(loop_id: &str, iteration: usize) -> Text {
    format!("{loop_id}.{iteration}").into()
}

pub fn format_body_step_id(loop_id: &str, iteration: usize, step_id: &str) -> Text {
    format!("{loop_id}.{iteration}.{step_id}").into()
}

/// Returns the id of the step that decides, after `iteration`, whether to delay and run another iteration.
pub fn format_continuation_id(loop_id: &str, iteration: usize) -> Text {
    format!("{loop_id}.again.{iteration}").into()
}

/// How one body step is aggregated across iterations. The variant names are part of step ids, and so are hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum LoopAggregate {
    /// The step's output in the last iteration that ran.
    Last,
    /// No value: the aggregate succeeds only if the step failed in the last iteration that ran.
    Failed,
    /// The step's outputs in all iterations.
    All,
}

pub fn format_aggregate_id(loop_id: &str, aggregate: LoopAggregate, step_id: &str) -> Text {
    format!("{loop_id}.{aggregate}.{step_id}").into()
}

/// The role of an unrolled step in its loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopStepRole<'a> {
    /// Decides whether the given iteration runs.
    Marker(usize),
    /// The given iteration's copy of the body step with the given id.
    Body(usize, &'a str),
    Aggregate,
}

/// Returns whether a flow has the loop `loop_id`. `find_builtin` returns the built-in tool of a step, given its id.
pub fn is_loop(loop_id: &str, find_builtin: impl Fn(&str) -> Option<Builtin>) -> bool {
    find_builtin(loop_id) == Some(Builtin::Assert) && find_builtin(&format_marker_id(loop_id, 1)) == Some(Builtin::Noop)
}

/// Returns the id of the loop that step `id` belongs to, and the step's role. Returns `None` for an id that only
/// resembles a generated one, such as a user-written `build.2`.
pub fn parse_loop_step_id(
    id: &str,
    find_builtin: impl Fn(&str) -> Option<Builtin>,
) -> Option<(&str, LoopStepRole<'_>)> {
    id.match_indices('.').find_map(|(dot, _)| {
        let (loop_id, rest) = (&id[..dot], &id[dot + 1..]);
        let role = match rest.split_once('.') {
            None => LoopStepRole::Marker(rest.parse().ok()?),
            Some(("again", iteration)) => LoopStepRole::Marker(iteration.parse::<usize>().ok()?.checked_add(1)?),
            Some((keyword, _)) if keyword.parse::<LoopAggregate>().is_ok() => LoopStepRole::Aggregate,
            Some((iteration, step_id)) => LoopStepRole::Body(iteration.parse().ok()?, step_id),
        };
        is_loop(loop_id, &find_builtin).then_some((loop_id, role))
    })
}
