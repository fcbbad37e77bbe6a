//! The type checker: visits the steps in topological order and infers the type of each output.

mod bind;
mod equality;
mod functions;
mod infer;
mod interpreters;
mod narrow;
mod script;
mod template;
mod tools;
mod version;

use std::{cell::LazyCell, rc::Rc, sync::LazyLock};

use foldhash::{HashMap, HashSet};
use weir_spec::{
    Builtin, Text,
    bundle::is_portable_path,
    expr::{Expr, ExprKind, RootVariable, StepProperty},
    flowspec::{InputSpec, is_valid_id},
};
use weir_suggest::Suggestion;

use self::version::NewerOutputReads;
use crate::{
    DiagnosticCode, DiagnosticSink,
    ast::StepAst,
    read::ID_SYNTAX_HELP,
    source::SourceMap,
    tool::ResolvedTool,
    types::{AdditionalFields, ObjectField, SchemaUsage, Type},
};

/// Reading this field of a value stores the value's type in `DiagnosticSink::probed_type`, for editor features.
pub(crate) const PROBE_FIELD: &str = "__weir_probe";

pub(crate) struct InferredTypes {
    /// By step index.
    pub(crate) step_outputs: Vec<Type>,
    pub(crate) free_text: Vec<Vec<u32>>,
    pub(crate) output: Type,
    /// The operands of `??` that may be null or missing even if every step that they read has an output.
    pub(crate) nullable_operands: HashSet<*const Expr>,
}

struct TypeChecker<'a> {
    inputs: Type,
    secret_inputs: HashSet<Text>,
    /// By step index: the output type, and whether the step has the `errors` property.
    steps: Vec<(Type, bool)>,
    item: Option<Type>,
    params: Vec<(Text, Type)>,
    /// The types implied by the conditions that enclose the current expression, innermost last.
    narrowings: Vec<(Expr, Type)>,
    in_coalesce: bool,
    /// Whether an access in the current operand of the nearest `??` may yield a missing value.
    may_be_missing: bool,
    nullable_operands: HashSet<*const Expr>,
    comparisons: equality::ComparisonTracker,
    newer_output_reads: NewerOutputReads,
    sources: &'a SourceMap,
    diagnostics: &'a mut DiagnosticSink,
}

/// Checks `steps` and `output`, and replaces each built-in in `tools` with the version that its step compiles to.
pub(crate) fn check_types(
    inputs: &[InputSpec],
    steps: &[StepAst],
    tools: &mut [Option<Rc<ResolvedTool>>],
    topological_order: &[u32],
    output: Option<&Expr>,
    sources: &SourceMap,
    diagnostics: &mut DiagnosticSink,
) -> InferredTypes {
    let run_pass = |tools: &mut [Option<Rc<ResolvedTool>>],
                    newer_output_reads: NewerOutputReads,
                    diagnostics: &mut DiagnosticSink| {
        let checker = TypeChecker {
            inputs: build_inputs_type(inputs),
            secret_inputs: inputs.iter().filter(|input| input.secret).map(|input| input.name.clone()).collect(),
            steps: steps.iter().map(|step| (Type::Any, step.foreach.is_some())).collect(),
            item: None,
            params: Vec::new(),
            narrowings: Vec::new(),
            in_coalesce: false,
            may_be_missing: false,
            nullable_operands: HashSet::default(),
            comparisons: equality::ComparisonTracker::default(),
            newer_output_reads,
            sources,
            diagnostics,
        };
        checker.check_flow(steps, tools, topological_order, output)
    };
    let requirements = NewerOutputReads::find_candidates(steps, tools, output).map(|candidates| {
        run_pass(&mut tools.to_vec(), candidates, &mut DiagnosticSink::default()).1.into_requirements()
    });
    run_pass(tools, requirements.unwrap_or_default(), diagnostics).0
}

fn build_inputs_type(inputs: &[InputSpec]) -> Type {
    let build_field = |input: &InputSpec| {
        let ty = Type::from_schema(&input.schema, SchemaUsage::Read);
        ObjectField {
            name: input.name.clone(),
            ty: if input.optional { ty.union_with(Type::Null) } else { ty },
            optional: input.optional,
        }
    };
    Type::new_object(inputs.iter().map(build_field).collect(), AdditionalFields::Forbidden)
}

impl TypeChecker<'_> {
    fn check_flow(
        mut self,
        steps: &[StepAst],
        tools: &mut [Option<Rc<ResolvedTool>>],
        topological_order: &[u32],
        output: Option<&Expr>,
    ) -> (InferredTypes, NewerOutputReads) {
        let mut free_text = vec![Vec::new(); steps.len()];
        // Lazy, because only ids that contain a dot are looked up, and most flows have none.
        let builtins =
            LazyCell::new(|| HashMap::from_iter(steps.iter().map(|step| (&*step.id.text, step.as_builtin()))));
        for step_index in topological_order.iter().map(|step_index| *step_index as usize) {
            let step = &steps[step_index];
            self.comparisons.enter_step(&step.id.text, |id| *builtins.get(id)?);
            self.steps[step_index].0 =
                self.check_step(step_index, step, tools[step_index].as_mut(), &mut free_text[step_index]);
            self.item = None;
            self.narrowings = Vec::new();
        }
        self.comparisons.exit_step();
        let output = output.map_or(Type::Null, |output| self.infer_type(output));
        self.comparisons.flush_diagnostics(self.diagnostics);
        let step_outputs = self.steps.into_iter().map(|(output, _)| output).collect();
        let types = InferredTypes { step_outputs, free_text, output, nullable_operands: self.nullable_operands };
        (types, self.newer_output_reads)
    }

    fn check_step(
        &mut self,
        step_index: usize,
        step: &StepAst,
        tool: Option<&mut Rc<ResolvedTool>>,
        free_text: &mut Vec<u32>,
    ) -> Type {
        if let Some(when) = &step.when {
            self.check_condition(when);
            self.assume_condition(when, true);
        }
        if let Some(foreach) = &step.foreach {
            self.item = Some(self.infer_element_type(foreach, "`foreach`"));
        }
        if let Some(name) = step.artifact.as_ref().filter(|name| !is_valid_id(&name.text)) {
            self.diagnostics
                .report_error(
                    DiagnosticCode::Syntax,
                    name.span,
                    format!("`{:.60}` is not a valid artifact name", name.text),
                )
                .set_help(ID_SYNTAX_HELP);
        }
        for name in
            step.handoff.iter().filter(|name| !is_portable_path(&name.text) || !name.text.split('/').all(is_valid_id))
        {
            self.diagnostics
                .report_error(
                    DiagnosticCode::Syntax,
                    name.span,
                    format!("`{:.60}` is not a valid handoff name", name.text),
                )
                .set_help(ID_SYNTAX_HELP);
        }
        let output = match tool {
            Some(tool) if tool.as_builtin() == Some(Builtin::Set) => self.infer_set_output(&step.with),
            Some(tool) => {
                *tool = self.select_version(step_index, step, tool);
                self.check_tool_input(step, tool);
                tool.as_builtin().map_or_else(
                    || tool.output_type.clone(),
                    |builtin| self.check_builtin(builtin, step, &tool.output_type, free_text),
                )
            }
            None => {
                self.check_untyped_binding(&step.with);
                Type::Any
            }
        };
        match (&step.foreach, step.continues_on_error()) {
            (None, _) => output,
            (Some(foreach), continues_on_error) => self.check_type_size(
                Type::new_list(if continues_on_error { output.union_with(Type::Null) } else { output }),
                foreach.span,
            ),
        }
    }

    fn infer_set_output(&mut self, with: &Expr) -> Type {
        let ty = self.infer_opaque_type(with);
        if ty.members().iter().all(|member| matches!(member, Type::Object(_) | Type::Any)) {
            return ty;
        }
        self.diagnostics
            .report_error(
                DiagnosticCode::TypeMismatch,
                with.span,
                format!("`set` requires an object, but this is {}", ty.to_description()),
            )
            .set_help("write `with: { value: … }`");
        Type::Any
    }

    /// Returns whether `expr` is a bare secret reference, which is the only form in which a secret can be bound.
    fn is_secret(&mut self, expr: &Expr) -> bool {
        match &expr.kind {
            ExprKind::Secret(name) => {
                if name.starts_with("WEIR_") {
                    self.diagnostics
                        .report_error(
                            DiagnosticCode::SecretLeak,
                            expr.span,
                            "a flow cannot read Weir's own environment variables",
                        )
                        .set_help("give the secret a name that does not start with `WEIR_`");
                }
                true
            }
            ExprKind::Field(subject, name) => {
                subject.kind == ExprKind::Root(RootVariable::Inputs) && self.secret_inputs.contains(&name.text)
            }
            _ => false,
        }
    }

    fn infer_step_property(&mut self, step_index: u32, property: StepProperty, expr: &Expr) -> Type {
        let (output, has_errors) = &self.steps[step_index as usize];
        match property {
            StepProperty::Output => output.clone(),
            StepProperty::Status => STEP_STATUS_TYPE.clone(),
            StepProperty::Error => STEP_ERROR_TYPE.clone(),
            StepProperty::Errors if *has_errors => Type::new_list(Type::new_record([
                ("index", Type::Number),
                ("code", Type::String),
                ("message", Type::String),
            ])),
            StepProperty::Errors => {
                self.diagnostics
                    .report_error(
                        DiagnosticCode::UnknownReference,
                        expr.span,
                        "only a step with `foreach` has `errors`",
                    )
                    .set_help(Suggestion::Closest("error".into()));
                Type::Any
            }
        }
    }
}

static STEP_STATUS_TYPE: LazyLock<Type> =
    LazyLock::new(|| Type::new_union(["succeeded", "skipped", "failed"].map(|status| Type::Literal(status.into()))));

static STEP_ERROR_TYPE: LazyLock<Type> = LazyLock::new(|| {
    let build_required_field = |name: &str| ObjectField { name: name.into(), ty: Type::String, optional: false };
    let build_optional_field =
        |name: &str| ObjectField { name: name.into(), ty: Type::Number.union_with(Type::Null), optional: true };
    let fields = vec![
        build_required_field("code"),
        build_required_field("message"),
        build_optional_field("exit_code"),
        build_optional_field("status"),
    ];
    Type::new_object(fields, AdditionalFields::Forbidden).union_with(Type::Null)
});
