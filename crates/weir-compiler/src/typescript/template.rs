//! Splits a Handlebars template of `run` or `env` into literal text and interpolated values.
//!
//! The injection checks must know which parts of an argument are literal, so a template is rendered as one unit only
//! where it cannot be split.

use super::node_builder::format_literal;

/// A block nested deeper than this is rendered as one unit, and the renderer's own depth limit applies.
const MAX_BLOCK_DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum TemplateSegment<'a> {
    Literal(&'a str),
    /// A tag, or an entire block.
    Value(&'a str),
    /// An `if` or `unless` block: its opening tag, the helper's name, and the two arms.
    Conditional {
        opening_tag: &'a str,
        helper: &'a str,
        arms: [Vec<TemplateSegment<'a>>; 2],
    },
}

pub(super) fn parse_template(template: &str) -> Vec<TemplateSegment<'_>> {
    parse_segments(template, 0)
}

fn parse_segments(template: &str, depth: usize) -> Vec<TemplateSegment<'_>> {
    let mut segments = Vec::new();
    let mut rest = template;
    while let Some(tag_start) = rest.find("{{") {
        if let Some(before) = rest[..tag_start].strip_suffix('\\') {
            segments.extend([TemplateSegment::Literal(before), TemplateSegment::Literal("{{")]);
            rest = &rest[tag_start + 2..];
            continue;
        }
        let (segment, length) = parse_tag_or_block(&rest[tag_start..], depth)
            .unwrap_or((TemplateSegment::Value(&rest[tag_start..]), rest.len() - tag_start));
        let (source, after) = rest[tag_start..].split_at(length);
        segments.extend([
            TemplateSegment::Literal(if source.starts_with("{{~") {
                rest[..tag_start].trim_end()
            } else {
                &rest[..tag_start]
            }),
            segment,
        ]);
        rest = if source.ends_with("~}}") { after.trim_start() } else { after };
    }
    segments.push(TemplateSegment::Literal(rest));
    segments.retain(|segment| *segment != TemplateSegment::Literal(""));
    segments
}

/// Parses the tag at the start of `text`. Returns its length and the content between its braces.
fn parse_tag(text: &str) -> Option<(usize, &str)> {
    let close = if text.starts_with("{{{") {
        "}}}"
    } else if text.starts_with("{{!--") {
        "--}}"
    } else {
        "}}"
    };
    let end = text.find(close)?;
    Some((end + close.len(), text[..end].trim_matches(['{', '~', ' '])))
}

/// Parses the tag or block at the start of `text`. Returns the segment and its length.
fn parse_tag_or_block(text: &str, depth: usize) -> Option<(TemplateSegment<'_>, usize)> {
    let (open_end, content) = parse_tag(text)?;
    let Some(call) = content.strip_prefix('#') else {
        return Some((TemplateSegment::Value(&text[..open_end]), open_end));
    };
    let mut offset = open_end;
    let mut level = 1;
    let mut else_range = None;
    let mut is_simple = depth < MAX_BLOCK_DEPTH;
    let close_start = loop {
        let start = offset + text[offset..].find("{{")?;
        let (length, content) = parse_tag(&text[start..])?;
        offset = start + length;
        level = level + usize::from(content.starts_with('#')) - usize::from(content.starts_with('/'));
        match (level, content) {
            (0, _) => break start,
            (1, "else") => else_range = Some(start..offset),
            (1, _) if content.starts_with("else ") || content == "^" => is_simple = false,
            _ => {}
        }
    };
    let source = &text[..offset];
    let helper = call.split_whitespace().next()?;
    if !is_simple || !matches!(helper, "if" | "unless") || source.contains('~') {
        return Some((TemplateSegment::Value(source), offset));
    }
    let else_range = else_range.unwrap_or(close_start..close_start);
    let arms = [&text[open_end..else_range.start], &text[else_range.end..close_start]]
        .map(|arm| parse_segments(arm, depth + 1));
    Some((TemplateSegment::Conditional { opening_tag: &text[..open_end], helper, arms }, offset))
}

/// The variables that a step's templates can read, each with an expression for its value.
pub(super) struct TemplateVariables(pub(super) Vec<(String, String)>);

impl TemplateVariables {
    /// Returns an expression that renders a template with these variables. `template` is itself an expression.
    pub(super) fn format_render_call(&self, template: &str) -> String {
        let fields = self.0.iter().map(|(name, value)| format!("{}: {value}", format_literal(&**name)));
        format!("render({template}, {{{}}})", Vec::from_iter(fields).join(", "))
    }

    /// Returns the expression for `tag` if it names one of the run's directories.
    pub(super) fn resolve_directory_tag(&self, tag: &str) -> Option<&str> {
        let name = tag.trim_matches(['{', '}', '~', ' ']);
        let entry = self
            .0
            .iter()
            .find(|(variable, _)| variable == name && matches!(name, "flowDir" | "runDir" | "handoffsDir"));
        entry.map(|(_, value)| &**value)
    }

    pub(super) fn format_block_condition(&self, opening_tag: &str, helper: &str) -> String {
        format!("{} == 'yes'", self.format_render_call(&format_literal(format!("{opening_tag}yes{{{{/{helper}}}}}"))))
    }

    /// Returns an expression for the concatenation of `segments`.
    pub(super) fn format_segments(&self, segments: &[TemplateSegment]) -> String {
        let parts: Vec<_> = segments.iter().map(|segment| self.format_segment(segment)).collect();
        if parts.is_empty() { format_literal("") } else { parts.join(" + ") }
    }

    pub(super) fn format_segment(&self, segment: &TemplateSegment) -> String {
        match segment {
            TemplateSegment::Literal(text) => format_literal(*text),
            TemplateSegment::Value(tag) => self
                .resolve_directory_tag(tag)
                .map_or_else(|| self.format_render_call(&format_literal(*tag)), str::to_owned),
            TemplateSegment::Conditional { opening_tag, helper, arms: [then_arm, else_arm] } => {
                format!(
                    "({} ? {} : {})",
                    self.format_block_condition(opening_tag, helper),
                    self.format_segments(then_arm),
                    self.format_segments(else_arm)
                )
            }
        }
    }
}
