//! Renders Handlebars templates without escaping, and with support for `.length`.
//!
//! Null renders as an empty string, a list of scalars is joined with commas, and any other list or object is JSON.

mod exact_helpers;

use std::{collections::HashMap, io, sync::LazyLock};

use handlebars::{
    Context, Handlebars, Output, Path, RenderContext, Renderable, Template, TemplateErrorReason, handlebars_helper,
    template::{HelperTemplate, Parameter, Subexpression, TemplateElement},
};
use serde_json::Value as Json;

use crate::{Value, limits};

/// The helpers that a template may call.
pub const ALLOWED_HELPERS: [&str; 16] =
    ["if", "unless", "each", "with", "lookup", "eq", "ne", "gt", "gte", "lt", "lte", "and", "or", "not", "len", "log"];

// These names are not valid identifiers, so a template cannot call them directly.
const DISPLAY_HELPER_NAME: &str = "<show>";
const LENGTH_HELPER_NAME: &str = "<length>";

handlebars_helper!(display_helper: |*values| format_value(values[0]));

fn format_value(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        Json::Array(items) if !items.iter().any(|item| item.is_array() || item.is_object()) => {
            Vec::from_iter(items.iter().map(format_value)).join(",")
        }
        other => other.to_string(),
    }
}

handlebars_helper!(length_helper: |*values| match values[0] {
    Json::Array(items) => items.len().into(),
    Json::String(text) => text.chars().count().into(),
    other => other["length"].clone(),
});

static REGISTRY: LazyLock<Handlebars> = LazyLock::new(|| {
    let mut registry = Handlebars::new();
    registry.register_escape_fn(handlebars::no_escape);
    registry.register_helper(DISPLAY_HELPER_NAME, Box::new(display_helper));
    registry.register_helper(LENGTH_HELPER_NAME, Box::new(length_helper));
    registry
});

/// A template syntax error. `position` is the 1-based line and column.
pub struct TemplateError {
    pub reason: String,
    pub position: (usize, usize),
}

pub fn compile_template(template: &str) -> Result<Template, TemplateError> {
    let mut open_block_count = 0usize;
    let mut max_depth = 0;
    for tag in template.split("{{").skip(1) {
        let tag = tag.split("}}").next().unwrap_or(tag).trim_start_matches(['~', ' ']);
        open_block_count = (open_block_count + usize::from(tag.starts_with(['#', '^'])))
            .saturating_sub(usize::from(tag.starts_with('/')));
        max_depth = max_depth.max(open_block_count + tag.matches(['(', '[', '{']).count());
    }
    // Parsing recurses once for each open block or subexpression.
    if max_depth > limits::MAX_TEMPLATE_DEPTH {
        let reason = format!("the template is nested more than {} levels deep", limits::MAX_TEMPLATE_DEPTH);
        return Err(TemplateError { reason, position: (1, 1) });
    }
    Template::compile(template).map_err(|error| {
        let reason = match error.reason() {
            // The Handlebars message lists grammar rules, which do not help the user.
            TemplateErrorReason::InvalidSyntax(_) => {
                r"a tag or a block is malformed or never closed (a literal `{{` is written `\{{`)".into()
            }
            other => other.to_string(),
        };
        TemplateError { reason, position: error.pos().unwrap_or((1, 1)) }
    })
}

pub(super) fn render_template(template: &str, data: &Value) -> Result<String, String> {
    let mut template = compile_template(template)
        .map_err(|TemplateError { reason, position: (line, _) }| format!("{reason} (line {line} of the template)"))?;
    let needs_exact_helpers = exact_helpers::is_changed_by_copy(data);
    rewrite_template(&mut template, needs_exact_helpers)?;
    let context = Context::from(data.to_json());
    let mut render_context = RenderContext::new(None);
    if needs_exact_helpers {
        exact_helpers::register_helpers(&mut render_context, DISPLAY_HELPER_NAME, data);
    }
    let mut output = BoundedWriter(String::new());
    template
        .render(&REGISTRY, &context, &mut render_context, &mut output)
        .map_err(|error| error.reason().to_string())?;
    Ok(output.0)
}

struct BoundedWriter(String);

impl Output for BoundedWriter {
    fn write(&mut self, segment: &str) -> io::Result<()> {
        if self.0.len() + segment.len() > limits::MAX_OUTPUT_BYTES {
            return Err(io::Error::other(format!("the output is larger than {} MiB", limits::MAX_OUTPUT_BYTES >> 20)));
        }
        self.0.push_str(segment);
        Ok(())
    }
}

/// Wraps each expression in a call of `display_helper`, since Handlebars would print an object as `[object]`.
/// If `checks_operands`, also wraps the operands of each comparison.
fn rewrite_template(template: &mut Template, checks_operands: bool) -> Result<(), String> {
    for element in &mut template.elements {
        match element {
            TemplateElement::RawString(_) | TemplateElement::Comment(_) => {}
            TemplateElement::Expression(call) | TemplateElement::HtmlExpression(call) => {
                let name = std::mem::replace(&mut call.name, Parameter::Name(DISPLAY_HELPER_NAME.into()));
                let params = std::mem::take(&mut call.params);
                call.params = vec![if params.is_empty() { name } else { build_subexpression(name, params) }];
                rewrite_params(call, checks_operands);
            }
            TemplateElement::HelperBlock(block) => {
                rewrite_params(block, checks_operands);
                for body in [&mut block.template, &mut block.inverse].into_iter().flatten() {
                    rewrite_template(body, checks_operands)?;
                }
            }
            _ => return Err("partials and decorators are not supported".into()),
        }
    }
    Ok(())
}

fn rewrite_params(call: &mut HelperTemplate, checks_operands: bool) {
    let is_comparison = matches!(call.name.as_name(), Some("eq" | "ne" | "gt" | "gte" | "lt" | "lte"));
    for param in &mut call.params {
        match param {
            Parameter::Path(Path::Relative((_, raw_path)))
                if let Some(Ok(subject)) = raw_path.strip_suffix(".length").map(Path::parse) =>
            {
                *param =
                    build_subexpression(Parameter::Name(LENGTH_HELPER_NAME.into()), vec![Parameter::Path(subject)]);
            }
            Parameter::Subexpression(inner) => {
                if let TemplateElement::Expression(call) = &mut *inner.element {
                    rewrite_params(call, checks_operands);
                }
            }
            _ => {}
        }
        if checks_operands && is_comparison {
            *param =
                build_subexpression(Parameter::Name(exact_helpers::OPERAND_HELPER_NAME.into()), vec![param.clone()]);
        }
    }
}

fn build_subexpression(name: Parameter, params: Vec<Parameter>) -> Parameter {
    Parameter::Subexpression(Subexpression::new(name, params, HashMap::new()))
}
