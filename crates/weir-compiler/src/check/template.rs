//! Checks the paths in a literal Handlebars template against the type of its data.

use ::handlebars::{
    Path, PathSeg, Template,
    template::{BlockParam, HelperTemplate, Parameter, TemplateElement},
};
use weir_spec::expr::{Expr, Span, handlebars};
use weir_suggest::find_suggestion;

use super::{
    TypeChecker,
    infer::{compute_value_type, resolve_field_type, suggest_field},
};
use crate::{DiagnosticCode, Help, UnlocatedDiagnostic, types::Type};

impl TypeChecker<'_> {
    pub(super) fn check_template(&mut self, template: &Expr, data: &Type) {
        let Some(text) = template.as_str() else { return };
        let mut checker = TemplateChecker {
            text,
            contexts: vec![data.clone()],
            locals: Vec::new(),
            position: (1, 1),
            diagnostics: Vec::new(),
        };
        match handlebars::compile_template(text) {
            Ok(parsed) => checker.check_template(&parsed),
            Err(handlebars::TemplateError { reason, position }) => {
                checker.position = position;
                checker.report_error(
                    DiagnosticCode::Syntax,
                    "{{",
                    format!("this template is not valid: {reason}"),
                    None,
                );
                // The parser reports a position after the start of the invalid tag.
                checker.diagnostics[0].0 = checker.diagnostics[0].0.saturating_sub(1);
            }
        }
        for (preceding_tag_count, needle, diagnostic) in checker.diagnostics {
            let span: Span = self.sources.find_in_span(template.span, "{{", preceding_tag_count, &needle);
            self.diagnostics.add_diagnostic(span, diagnostic);
        }
    }
}

struct TemplateChecker<'a> {
    text: &'a str,
    /// The type of `this` in each enclosing block.
    contexts: Vec<Type>,
    /// The block parameters declared with `as |x|`.
    locals: Vec<(String, Type)>,
    position: (usize, usize),
    diagnostics: Vec<(usize, String, UnlocatedDiagnostic)>,
}

impl TemplateChecker<'_> {
    fn report_error(&mut self, code: DiagnosticCode, needle: &str, message: String, help: Option<Help>) -> Type {
        const MAX_TEMPLATE_DIAGNOSTICS: usize = 50;
        if self.diagnostics.len() < MAX_TEMPLATE_DIAGNOSTICS {
            let (line, column) = self.position;
            let line_start: usize = self.text.split_inclusive('\n').take(line - 1).map(str::len).sum();
            let preceding_text = self.text[line_start..]
                .char_indices()
                .nth(column - 1)
                .map_or(self.text, |(index, _)| &self.text[..line_start + index]);
            self.diagnostics.push((
                preceding_text.matches("{{").count(),
                needle.into(),
                UnlocatedDiagnostic { code, message, help },
            ));
        }
        Type::Any
    }

    fn check_template(&mut self, template: &Template) {
        for (index, element) in template.elements.iter().enumerate() {
            if let Some(mapping) = template.mapping.get(index) {
                self.position = (mapping.0.max(1), mapping.1.max(1));
            }
            match element {
                TemplateElement::RawString(_) | TemplateElement::Comment(_) => {}
                TemplateElement::Expression(call) | TemplateElement::HtmlExpression(call) if call.params.is_empty() => {
                    self.infer_parameter(&call.name);
                }
                TemplateElement::Expression(call)
                | TemplateElement::HtmlExpression(call)
                | TemplateElement::HelperBlock(call) => self.check_helper(call),
                _ => {
                    self.report_error(
                        DiagnosticCode::Syntax,
                        "{{",
                        "partials and decorators are not supported".into(),
                        None,
                    );
                }
            }
        }
    }

    fn check_helper(&mut self, call: &HelperTemplate) {
        let name = call.name.as_name().unwrap_or_default();
        if !handlebars::ALLOWED_HELPERS.contains(&name) {
            self.report_error(
                DiagnosticCode::UnknownReference,
                name,
                format!("a template has no helper `{name}`"),
                find_suggestion(name, handlebars::ALLOWED_HELPERS[..5].iter().copied()).map(Help::from),
            );
            return;
        }
        let types: Vec<Type> = call.params.iter().map(|param| self.infer_parameter(param)).collect();
        let subject = types.first().map_or(Type::Any, Type::without_null);
        let context = match name {
            "each" => Some(subject.element_type().unwrap_or_else(|| compute_value_type(&subject))),
            "with" => Some(subject),
            _ => None,
        };
        let outer_context_count = self.contexts.len();
        let outer_local_count = self.locals.len();
        let names = match &call.block_param {
            Some(BlockParam::Single(value)) => vec![(value, context.clone())],
            Some(BlockParam::Pair((value, key))) => vec![(value, context.clone()), (key, None)],
            _ => Vec::new(),
        };
        self.locals.extend(
            names
                .into_iter()
                .map(|(name, ty)| (name.as_name().unwrap_or_default().to_owned(), ty.unwrap_or(Type::Any))),
        );
        self.contexts.extend(context);
        if let Some(body) = &call.template {
            self.check_template(body);
        }
        self.contexts.truncate(outer_context_count);
        self.locals.truncate(outer_local_count);
        if let Some(body) = &call.inverse {
            self.check_template(body);
        }
    }

    fn infer_parameter(&mut self, parameter: &Parameter) -> Type {
        match parameter {
            Parameter::Path(Path::Relative((segments, raw_path))) => self.infer_path(segments, raw_path),
            Parameter::Subexpression(inner) => {
                if let TemplateElement::Expression(call) = inner.as_element() {
                    self.check_helper(call);
                }
                Type::Any
            }
            _ => Type::Any,
        }
    }

    fn infer_path(&mut self, segments: &[PathSeg], raw_path: &str) -> Type {
        let mut names = segments
            .iter()
            .filter_map(|segment| if let PathSeg::Named(name) = segment { Some(name.as_str()) } else { None })
            .peekable();
        let context_index = if raw_path.starts_with("@root") {
            0
        } else {
            self.contexts.len().saturating_sub(1 + raw_path.matches("../").count())
        };
        let mut ty = match self.locals.iter().rfind(|(local, _)| names.peek() == Some(&local.as_str())) {
            Some((_, ty)) => names.next().map_or(Type::Any, |_| ty.clone()),
            None => self.contexts[context_index].clone(),
        };
        for name in names {
            let subject = ty.without_null();
            ty = match (resolve_field_type(&subject, name), subject.element_type()) {
                (Ok(field), _) => field,
                (_, Some(element)) if name.parse::<usize>().is_ok() => element,
                _ if name == "length"
                    && subject.is_assignable_to(&Type::String.union_with(Type::new_list(Type::Any))) =>
                {
                    Type::Number
                }
                (Err(member), _) => {
                    let message =
                        format!("the template reads `{raw_path}`, but its data has no field `{name}` at that path");
                    return self.report_error(
                        DiagnosticCode::UnknownReference,
                        name,
                        message,
                        suggest_field(member, name),
                    );
                }
            };
        }
        ty
    }
}
