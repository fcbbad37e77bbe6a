//! The abstract syntax tree of a flow: typed fields and parsed expressions, before branches and loops are lowered.

use weir_spec::{
    Builtin, Text,
    expr::{Expr, ExprKind, Identifier, Span},
    flowspec::{ErrorPolicy, InputSpec, RetrySpec},
    property_order::PropertyOrder,
};

#[derive(Default)]
pub(crate) struct FlowAst {
    pub(crate) name: Option<Text>,
    pub(crate) description: Option<Text>,
    pub(crate) version: Option<Text>,
    pub(crate) files: Vec<Identifier>,
    pub(crate) inputs: Vec<InputSpec>,
    pub(crate) entries: Vec<FlowEntry>,
    pub(crate) output: Option<Expr>,
}

pub(crate) enum FlowEntry {
    Step(Box<StepAst>),
    Sequence(Vec<FlowEntry>),
    Branch { condition: Expr, then_entries: Vec<FlowEntry>, else_entries: Vec<FlowEntry> },
    Repeat(Box<RepeatAst>),
}

pub(crate) struct RepeatAst {
    pub(crate) id: Identifier,
    pub(crate) body: Vec<FlowEntry>,
    pub(crate) until: Expr,
    pub(crate) max_iterations: usize,
    pub(crate) interval_ms: Option<u64>,
    pub(crate) when: Option<Expr>,
    pub(crate) needs: Vec<Identifier>,
    pub(crate) on_error: Option<ErrorPolicy>,
}

#[derive(Clone)]
pub(crate) struct StepAst {
    pub(crate) id: Identifier,
    /// Empty if `use` is missing, which the reader has reported.
    pub(crate) tool: Identifier,
    pub(crate) with: Expr,
    pub(crate) when: Option<Expr>,
    pub(crate) foreach: Option<Expr>,
    pub(crate) concurrency: Option<u32>,
    pub(crate) needs: Vec<Identifier>,
    pub(crate) retry: Option<RetrySpec>,
    pub(crate) timeout_ms: Option<u64>,
    pub(crate) on_error: Option<ErrorPolicy>,
    pub(crate) always: bool,
    pub(crate) idempotent: Option<bool>,
    pub(crate) artifact: Option<Identifier>,
    pub(crate) handoff: Vec<Identifier>,
    pub(crate) property_order: PropertyOrder,
}

impl StepAst {
    pub(crate) fn new(id: Identifier, tool: Identifier) -> Self {
        Self {
            with: Expr::from_fields(Vec::new(), tool.span),
            id,
            tool,
            when: None,
            foreach: None,
            concurrency: None,
            needs: Vec::new(),
            retry: None,
            timeout_ms: None,
            on_error: None,
            always: false,
            idempotent: None,
            artifact: None,
            handoff: Vec::new(),
            property_order: PropertyOrder::default(),
        }
    }

    pub(crate) fn iter_expressions(&self) -> impl Iterator<Item = &Expr> {
        self.when.iter().chain(&self.foreach).chain([&self.with])
    }

    pub(crate) fn iter_expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.when.iter_mut().chain(&mut self.foreach).chain([&mut self.with])
    }

    pub(crate) fn as_builtin(&self) -> Option<Builtin> {
        Builtin::from_reference(&self.tool.text)
    }

    pub(crate) fn continues_on_error(&self) -> bool {
        self.on_error == Some(ErrorPolicy::Continue)
    }
}

/// Creates a placeholder for an expression whose error has been reported. Its type is `Any`, so errors do not cascade.
pub(crate) fn create_error_expr(span: Span) -> Expr {
    Expr::new(ExprKind::Param("".into()), span)
}

pub(crate) fn is_error_expr(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Param(name) if name.is_empty())
}
