//! What the clients and the mock service observed, and the checks on it.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::support::Effect;

/// Each tool with its deployment's `concurrency`.
pub(super) const TOOL_LIMITS: [(&str, Option<usize>); 3] = [("serial", Some(1)), ("pair", Some(2)), ("open", None)];

/// The steps that are not idempotent. Each sends a request to `/<run id>/<call number>/<step>-slow`.
const EFFECT_STEPS: [&str; 2] = ["charge", "ship"];

/// An acknowledged call. Its index in [`History::calls`] is its input and its idempotency key.
pub(super) struct Call {
    pub(super) tool: &'static str,
    pub(super) is_over_mcp: bool,
    pub(super) run_id: String,
}

#[derive(Default)]
pub(super) struct History {
    pub(super) calls: Vec<Call>,
    /// The latest report of each run that has been listed, including pruned runs.
    reports: BTreeMap<String, Json>,
    pub(super) pruned_run_ids: Vec<String>,
}

pub(super) fn is_terminal(report: &Json) -> bool {
    matches!(report["state"].as_str(), Some("completed" | "failed" | "cancelled"))
}

fn parse_effect(effect: &Effect) -> (&str, usize, &str) {
    let [run_id, call_number, step] = effect.path.split('/').collect::<Vec<_>>()[..] else { panic!("{effect:?}") };
    (run_id, call_number.parse().unwrap(), step.trim_end_matches("-slow"))
}

pub(super) fn count_effects(effects: &[Effect], call_number: usize, step: &str) -> usize {
    effects.iter().map(parse_effect).filter(|effect| (effect.1, effect.2) == (call_number, step)).count()
}

impl History {
    pub(super) fn record_reports(&mut self, reports: &[Json]) {
        self.reports.extend(reports.iter().map(|report| (report["run_id"].as_str().unwrap().into(), report.clone())));
    }

    /// Returns the number of the call that started `run_id`, or the run that it resumes.
    pub(super) fn find_call_number(&self, run_id: &str) -> usize {
        match self.reports[run_id]["resumes"].as_str() {
            Some(resumed_run_id) => self.find_call_number(resumed_run_id),
            None => self.calls.iter().position(|call| call.run_id == run_id).expect("a call started a second run"),
        }
    }

    /// `final_reports` lists the runs that remain, all of which have finished.
    pub(super) fn check_runs(&self, final_reports: &[Json], effects: &[Effect]) {
        for run_id in self.calls.iter().map(|call| &call.run_id).chain(self.reports.keys()) {
            let is_stored = final_reports.iter().any(|report| report["run_id"] == **run_id);
            assert!(is_stored || self.pruned_run_ids.contains(run_id), "the run {run_id} was lost");
        }
        for (run_id, report) in &self.reports {
            let call_number = self.find_call_number(run_id);
            for step in EFFECT_STEPS {
                let effect_count = count_effects(effects, call_number, step);
                assert!(effect_count <= 1, "`{step}` of call {call_number} had {effect_count} effects");
                assert!(effect_count == 1 || report["state"] != "completed", "`{step}` had no effect in {report}");
            }
            assert!(report["state"] != "failed" || report["error"]["step"] == "check", "a run failed: {report}");
        }
    }

    /// A run holds its permit at least from its first effect to its last.
    pub(super) fn check_limits(&self, effects: &[Effect]) {
        let mut spans = BTreeMap::new();
        for (index, (run_id, call_number, _)) in effects.iter().map(parse_effect).enumerate() {
            spans.entry((self.calls[call_number].tool, run_id)).or_insert(index..index).end = index + 1;
        }
        for (tool, limit) in TOOL_LIMITS {
            for index in 0..effects.len() {
                let holders: Vec<_> =
                    spans.iter().filter(|(run, span)| run.0 == tool && span.contains(&index)).collect();
                assert!(limit.is_none_or(|limit| holders.len() <= limit), "`{tool}` exceeded its limit: {holders:?}");
            }
        }
    }

    pub(super) fn format_summary(&self) -> String {
        let count_runs =
            |is_counted: fn(&Json) -> bool| self.reports.values().filter(|report| is_counted(report)).count();
        format!(
            "{} calls, {} runs, {} resumed, {} cancelled, {} pruned",
            self.calls.len(),
            self.reports.len(),
            count_runs(|report| report["resumes"].is_string()),
            count_runs(|report| report["state"] == "cancelled"),
            self.pruned_run_ids.len()
        )
    }
}
