//! Decides whether this worker can execute an attempt, or should leave it to another worker.

use weir_machine::StartAttempt;
use weir_spec::{
    Value,
    prerequisite::{Prerequisite, iter_step_prerequisites},
    program::Step,
    secret_fields::EncryptedSecret,
};
use weir_tools::{RunContext, ToolExecutor};

use crate::limits::MAX_ATTEMPTS_FOR_MISSING_SERVICE;

/// Returns the cause and the fix if this process lacks a secret or another prerequisite that `start` needs. The
/// blobs of its input must be loaded.
pub(super) fn find_missing_prerequisite(
    tool_executor: &ToolExecutor,
    context: &RunContext,
    step: &Step,
    start: &StartAttempt,
) -> Option<String> {
    let declares_secret = step.secret_fields.iter().any(|field| field.is_declared);
    let mut prerequisites = Vec::from_iter(declares_secret.then_some(Prerequisite::EncryptionKey));
    start.input.contains_value(&mut |node| {
        match node {
            Value::Secret(reference) if EncryptedSecret::parse_reference(reference).is_some() => {
                prerequisites.push(Prerequisite::EncryptionKey);
            }
            // No worker can read a secret that the policy denies, and a name that ends with `?` is optional.
            Value::Secret(name) if !name.ends_with('?') && context.policy.allows_secret(name) => {
                prerequisites.push(Prerequisite::Secret(name.clone()));
            }
            _ => {}
        }
        false
    });
    // A flow may handle the failure of a step whose service is not configured, so the wait for a worker is bounded.
    prerequisites
        .extend(iter_step_prerequisites(step).filter(|_| (start.attempt as usize) < MAX_ATTEMPTS_FOR_MISSING_SERVICE));
    prerequisites
        .iter()
        .find_map(|prerequisite| tool_executor.check_prerequisite(prerequisite, &context.policy, &context.cwd).err())
}
