//! A service that applies each idempotency key once, and the check that each step has the effects that its user expects.

use std::collections::{BTreeMap, BTreeSet};

use weir_machine::StartAttempt;
use weir_spec::StepPath;

#[derive(Default)]
pub(crate) struct DeduplicatingService {
    path_by_applied_key: BTreeMap<String, StepPath>,
    effect_counts: BTreeMap<StepPath, u32>,
    /// The number of times that `--from` covered each step after the step had succeeded.
    rerun_counts: BTreeMap<StepPath, u32>,
    /// The steps with a journaled success since their last rerun.
    succeeded_paths: BTreeSet<StepPath>,
}

impl DeduplicatingService {
    pub(crate) fn apply_request(&mut self, request: &StartAttempt) {
        let path = &request.path;
        match self.path_by_applied_key.insert(request.idempotency_key.clone(), path.clone()) {
            Some(previous_path) => assert_eq!(previous_path, *path, "two steps share a key"),
            None => *self.effect_counts.entry(path.clone()).or_default() += 1,
        }
        assert_eq!(
            self.effect_counts[path],
            1 + self.rerun_counts.get(path).unwrap_or(&0),
            "the service applied `{path}` the wrong number of times"
        );
    }

    pub(crate) fn record_success(&mut self, path: &StepPath) {
        if self.effect_counts.contains_key(path) {
            self.succeeded_paths.insert(path.clone());
        }
    }

    /// Expects one more effect of each step that has succeeded and for which `is_rerun` is true. Returns those steps.
    pub(crate) fn record_resume(&mut self, is_rerun: impl Fn(&StepPath) -> bool) -> Vec<StepPath> {
        let rerun_paths: Vec<_> = self.succeeded_paths.extract_if(.., |path| is_rerun(path)).collect();
        for path in &rerun_paths {
            *self.rerun_counts.entry(path.clone()).or_default() += 1;
        }
        rerun_paths
    }
}
