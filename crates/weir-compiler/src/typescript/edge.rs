//! The edges between the steps of a definition, and each step's failure policy.

use weir_spec::expr::Span;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum FailurePolicy {
    #[default]
    Abort,
    Continue,
    /// The run continues, but only along the step's failure route.
    Route,
}

#[derive(Clone)]
pub(super) struct StepEdge {
    pub(super) from: usize,
    pub(super) kind: EdgeKind,
    pub(super) span: Span,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum EdgeKind {
    /// An ordering that `needs` or a sequence already enforces.
    Ordering,
    Dependency,
    /// Taken if this expression, a test of the source step's exit code, is true.
    ExitCode(String),
    Failure,
    /// From the fork of a parallel step to one of its branches.
    Fork,
    /// From a branch to the join of its parallel step.
    Join,
}

impl StepEdge {
    pub(super) fn new_ordering(from: usize, span: Span) -> Self {
        Self { from, kind: EdgeKind::Ordering, span }
    }

    pub(super) fn is_route(&self) -> bool {
        matches!(self.kind, EdgeKind::ExitCode(_) | EdgeKind::Failure | EdgeKind::Fork)
    }
}
