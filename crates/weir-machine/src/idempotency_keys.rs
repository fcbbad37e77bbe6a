//! Selects the idempotency keys that a resume replaces.
//!
//! A service that has applied a key ignores later requests with that key. So a step that has succeeded and must have
//! its effect again needs a new key, and any other repeat needs the same key.

use std::collections::BTreeMap;

use weir_spec::{
    Program, StepPath,
    contract::Executor,
    program::{Step, StepTool},
};

use crate::journal::{InheritedKey, JournalEntry, JournalRecord};

/// Returns the keys that the successor of the run with `records` inherits. `is_rerun` selects the steps that `--from`
/// covers, and `is_reused` the steps whose successful result the successor inherits.
pub(crate) fn select_inherited_keys(
    program: &Program,
    records: &[JournalRecord],
    is_rerun: impl Fn(&StepPath) -> bool,
    is_reused: impl Fn(&StepPath) -> bool,
) -> Vec<InheritedKey> {
    let mut keys = BTreeMap::new();
    for record in records {
        let step = match &record.entry {
            JournalEntry::KeyInherited(key) => {
                // The step's inherited result, if any, precedes this entry.
                let has_succeeded = key.has_succeeded || keys.contains_key(&key.step);
                keys.insert(&key.step, InheritedKey { has_succeeded, ..key.clone() });
                continue;
            }
            JournalEntry::Inherited(reused) if reused.result.is_ok() && !reused.needs_same_input => &reused.step,
            JournalEntry::Succeeded { step, .. } => step,
            _ => continue,
        };
        if program.find_step(step).is_some_and(|definition| sends_key(definition, step)) {
            let build_first_key = || InheritedKey { step: step.clone(), generation: 0, has_succeeded: false };
            keys.entry(step).or_insert_with(build_first_key).has_succeeded = true;
        }
    }
    let advance_key = |key: InheritedKey| match key.has_succeeded {
        true if is_rerun(&key.step) => InheritedKey { generation: key.generation + 1, has_succeeded: false, ..key },
        // A reused result already shows that its step has succeeded.
        has_succeeded => InheritedKey { has_succeeded: has_succeeded && !is_reused(&key.step), ..key },
    };
    keys.into_values().map(advance_key).filter(|key| key.generation > 0 || key.has_succeeded).collect()
}

/// Whether `path`, which refers to `step`, has attempts that can pass their key to a service.
fn sends_key(step: &Step, path: &StepPath) -> bool {
    step.traits().executor == Executor::Attempt && !step.traits().is_pure && is_leaf_task(step, path)
}

/// Whether `path`, which refers to `step`, is neither a sub-flow nor an entire `foreach`.
pub(crate) fn is_leaf_task(step: &Step, path: &StepPath) -> bool {
    !matches!(step.tool, StepTool::Flow(_)) && (step.foreach.is_none() || path.item_index().is_some())
}
