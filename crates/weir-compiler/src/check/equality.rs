//! Detects equality comparisons that can never be true.
//!
//! Unrolling gives each loop iteration its own literal types, so a comparison that is unsatisfiable in the first
//! iteration may be true in the second. In a loop, it is an error only if it is unsatisfiable in every iteration.

use std::collections::BTreeMap;

use weir_spec::{
    Builtin, Text,
    expr::Span,
    loop_ids::{self, LoopStepRole},
};

use crate::{DiagnosticSink, UnlocatedDiagnostic};

#[derive(Default)]
pub(super) struct ComparisonTracker {
    /// The id of the step being checked, if that step belongs to a loop iteration.
    current_loop_step: Option<Text>,
    loop_comparisons: BTreeMap<Span, ComparisonRecord>,
}

struct ComparisonRecord {
    first_step_id: Text,
    is_repeated: bool,
    /// Cleared by any iteration in which the comparison is satisfiable.
    diagnostic: Option<UnlocatedDiagnostic>,
}

impl ComparisonTracker {
    /// Detects a loop iteration from `step_id` alone, so that an unrolled flow has the same diagnostics as its source.
    pub(super) fn enter_step(&mut self, step_id: &Text, find_builtin: impl Fn(&str) -> Option<Builtin>) {
        // The first marker step contains the loop's own `when`, which is checked only once.
        let role =
            loop_ids::parse_loop_step_id(step_id, find_builtin).filter(|(_, role)| *role != LoopStepRole::Marker(1));
        self.current_loop_step = role.map(|_| step_id.clone());
    }

    pub(super) fn exit_step(&mut self) {
        self.current_loop_step = None;
    }

    /// Records the comparison at `span`. `diagnostic` is set if the operands can never be equal in the current step.
    pub(super) fn record_comparison(
        &mut self,
        span: Span,
        diagnostic: Option<UnlocatedDiagnostic>,
        diagnostics: &mut DiagnosticSink,
    ) {
        let Some(step_id) = &self.current_loop_step else {
            if let Some(diagnostic) = diagnostic {
                diagnostics.add_diagnostic(span, diagnostic);
            }
            return;
        };
        let create_record =
            || ComparisonRecord { first_step_id: step_id.clone(), is_repeated: false, diagnostic: diagnostic.clone() };
        let record = self.loop_comparisons.entry(span).or_insert_with(create_record);
        record.is_repeated |= record.first_step_id != *step_id;
        if diagnostic.is_none() {
            record.diagnostic = None;
        }
    }

    pub(super) fn flush_diagnostics(self, diagnostics: &mut DiagnosticSink) {
        for (span, record) in self.loop_comparisons {
            if let ComparisonRecord { diagnostic: Some(diagnostic), is_repeated: true, .. } = record {
                diagnostics.add_diagnostic(span, diagnostic);
            }
        }
    }
}
