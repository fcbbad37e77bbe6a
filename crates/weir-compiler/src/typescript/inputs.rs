//! A flow's inputs, and the generated steps that enforce the rules of `input` that JSON Schema cannot express.

use weir_spec::{
    Text,
    expr::{self, Expr, ExprKind, RootVariable, Span},
};

use super::node_builder::{self, MapBuilder, as_string, format_literal, get_map_entries, is_true, map_strings};
use crate::{DiagnosticCode, read::FlowReader, source::SourceNode};

const CHECK_STEP_ID: &str = "inputs.check";
const VALID_STEP_ID: &str = "inputs.valid";
const CONVERTED_STEP_ID: &str = "inputs.converted";

pub(super) struct DefinitionInputs {
    pub(super) declarations: Option<SourceNode>,
    /// Source of a function that validates the inputs. It returns `messages` and, if that list is empty, the converted
    /// inputs as `data`.
    validator_code: Option<SourceNode>,
    /// The schema of the validator's `data`, if `data` can differ from the raw inputs.
    converted_schema: Option<SourceNode>,
    secret_names: Vec<Text>,
}

impl DefinitionInputs {
    pub(super) fn from_definition(definition: &SourceNode, reader: &mut FlowReader) -> Self {
        let input = definition.get("input");
        let get_input_field = |key| input.and_then(|input| input.get(key)).cloned();
        if let Some(input) = input.filter(|_| get_input_field("slots").is_none()) {
            let diagnostic =
                reader.diagnostics.report_error(DiagnosticCode::TypeMismatch, input.span, "`input` must be a schema");
            diagnostic.set_help("write `z.object({ … })`, or declare each input under `inputs`, as in YAML");
        } else if let (Some(_), Some(inputs)) = (input, definition.get("inputs")) {
            reader.diagnostics.report_error(DiagnosticCode::Syntax, inputs.span, "set `input` or `inputs`, not both");
        }
        let declarations = get_input_field("slots").or_else(|| definition.get("inputs").cloned());
        let secrets =
            declarations.iter().flat_map(get_map_entries).filter(|(_, declaration)| is_true(declaration.get("secret")));
        let secret_names = secrets.map(|(name, _)| name.text.clone()).collect();
        Self {
            declarations,
            validator_code: get_input_field("code"),
            converted_schema: get_input_field("converted"),
            secret_names,
        }
    }

    pub(super) fn is_secret(&self, name: &str) -> bool {
        self.secret_names.iter().any(|secret| **secret == *name)
    }

    /// Returns an expression for the unconverted inputs, excluding secret inputs.
    fn format_raw_inputs(&self) -> String {
        if self.secret_names.is_empty() {
            return "inputs".into();
        }
        let names = self.declarations.iter().flat_map(get_map_entries).map(|(name, _)| &*name.text);
        let fields = names
            .filter(|name| !self.is_secret(name))
            .map(format_literal)
            .map(|name| format!("{name}: inputs[{name}]"));
        format!("{{{}}}", Vec::from_iter(fields).join(", "))
    }

    /// Returns an expression for the inputs that steps read (converted, if applicable), excluding secret inputs.
    pub(super) fn format_effective_inputs(&self) -> String {
        if self.converted_schema.is_some() {
            format!("{}.output.data", node_builder::format_step_reference(CONVERTED_STEP_ID))
        } else {
            self.format_raw_inputs()
        }
    }

    /// Returns a copy of `node` whose expressions read the converted inputs instead of `inputs`.
    pub(super) fn rewrite_input_references(&self, node: &SourceNode) -> SourceNode {
        let Some(converted) =
            self.converted_schema.as_ref().and_then(|_| expr::parse_expr(&self.format_effective_inputs()).ok())
        else {
            return node.clone();
        };
        map_strings(node, &|text, span| match expr::parse_interpolation(text.trim(), 0) {
            Ok(mut parsed) if parsed.contains_node(&|part| part.kind == ExprKind::Root(RootVariable::Inputs)) => {
                self.substitute_inputs(&mut parsed, &converted);
                let Some((before, after)) = text.split_once(text.trim()) else {
                    return SourceNode::new_string(text, span);
                };
                let template = parsed.to_template();
                SourceNode::new_string(
                    template
                        .as_str()
                        .map_or_else(|| format!("${{{{ {parsed} }}}}"), |text| format!("{before}{text}{after}")),
                    span,
                )
            }
            _ => SourceNode::new_string(text, span),
        })
    }

    fn substitute_inputs(&self, expr: &mut Expr, converted: &Expr) {
        match &expr.kind {
            ExprKind::Root(RootVariable::Inputs) => *expr = converted.clone(),
            ExprKind::Field(receiver, name)
                if receiver.kind == ExprKind::Root(RootVariable::Inputs) && self.is_secret(&name.text) => {}
            _ => expr.for_each_child_mut(|child| self.substitute_inputs(child, converted)),
        }
    }

    /// Returns `steps`, preceded by the steps that validate and convert the inputs.
    pub(super) fn prepend_validation_steps(&self, steps: Vec<SourceNode>, span: Span) -> SourceNode {
        let steps = SourceNode::new_list(steps, span);
        let Some((code, span)) = self.validator_code.as_ref().and_then(|code| Some((as_string(code)?, code.span)))
        else {
            return steps;
        };
        let check_result = format!("{}.output.data", node_builder::format_step_reference(CHECK_STEP_ID));
        let check_input =
            MapBuilder::new(span).with_string("code", code).with_expression("input", &self.format_raw_inputs());
        let assert_input = MapBuilder::new(span)
            .with_expression("that", &format!("length({check_result}.messages) == 0"))
            // This message is hashed in FlowSpecs: rewording it changes flow digests.
            .with_expression("message", &format!("'the input is not valid: ' + join({check_result}.messages, '; ')"))
            .with_plain_scalar("exit_code", crate::exit_code::INVALID_INPUT);
        let converted = self
            .converted_schema
            .as_ref()
            .map(|schema| (CONVERTED_STEP_ID, "js", build_schema_check_input(&format!("{check_result}.data"), schema)));
        let guards =
            [(CHECK_STEP_ID, "js", check_input), (VALID_STEP_ID, "assert", assert_input)].into_iter().chain(converted);
        let guards = guards
            .map(|(id, tool, with)| MapBuilder::for_step(id, tool, span).with_field("with", with.build()).build());
        // A branch on `true` lets the flow's steps run concurrently with each other, but after the guards.
        let concurrent_steps = MapBuilder::new(span).with_plain_scalar("branch", true).with_field("yes", steps).build();
        SourceNode::new_list(
            [MapBuilder::new(span)
                .with_field("sequence", SourceNode::new_list(guards.chain([concurrent_steps]), span))
                .build()],
            span,
        )
    }
}

/// Builds the `with` of a `js` step that validates the expression `value` against `schema`, and so types its output.
pub(super) fn build_schema_check_input(value: &str, schema: &SourceNode) -> MapBuilder {
    let fields = MapBuilder::new(schema.span).with_string("code", "value => value").with_expression("input", value);
    fields.with_field("schema", map_strings(schema, &node_builder::build_literal_node))
}
