//! Converts source nodes to values and expressions.

use weir_spec::{
    Value,
    bundle::is_portable_path,
    expr::{self, Expr, ExprKind, Function, ParseErrorKind, Span},
    value::Number,
};

use super::FlowReader;
use crate::{
    DiagnosticCode, Help, UnlocatedDiagnostic,
    ast::create_error_expr,
    fix::QuickFix,
    limits,
    source::{ScalarKind, SourceNode, SourceNodeKind},
};

/// Parses a plain scalar with YAML 1.2's core schema. Returns `None` for a string, an infinity or NaN.
pub(super) fn parse_plain_scalar(node: &SourceNode) -> Option<Value> {
    match &node.kind {
        SourceNodeKind::Scalar(text, ScalarKind::Plain) => {
            if node.is_null() {
                Some(Value::Null)
            } else {
                parse_boolean_or_number(text)
            }
        }
        _ => None,
    }
}

pub(crate) fn parse_boolean_or_number(text: &str) -> Option<Value> {
    match text.as_bytes() {
        b"true" | b"True" | b"TRUE" => Some(true.into()),
        b"false" | b"False" | b"FALSE" => Some(false.into()),
        [b'0', b'x', b'0'..=b'9' | b'a'..=b'f' | b'A'..=b'F', ..] => {
            u64::from_str_radix(&text[2..], 16).ok().map(Value::from)
        }
        [b'0', b'o', b'0'..=b'7', ..] => u64::from_str_radix(&text[2..], 8).ok().map(Value::from),
        // An integer that overflows `i64` saturates to `i64::MAX`, which is also rejected as inexact.
        [b'-' | b'+', digits @ ..] | digits if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) => {
            Some(text.parse::<i64>().unwrap_or(i64::MAX).into())
        }
        [b'0'..=b'9' | b'-' | b'+' | b'.', ..] => Value::number(text.parse().ok()?),
        _ => None,
    }
}

impl FlowReader<'_> {
    pub(super) fn read_value(&mut self, node: &SourceNode) -> Expr {
        self.read_tree(node, &mut |reader, scalar| reader.read_scalar(scalar, true))
    }

    /// Reads `node` without interpreting `${{ }}` expressions.
    pub(super) fn read_literal_value(&mut self, node: &SourceNode) -> Expr {
        self.read_tree(node, &mut |reader, scalar| reader.read_scalar(scalar, false))
    }

    /// Reads command-line or request arguments. Plain scalars such as `3.10` and `007` are preserved as strings.
    pub(super) fn read_arguments(&mut self, node: &SourceNode) -> Expr {
        self.read_tree(node, &mut |reader, scalar| match &scalar.kind {
            SourceNodeKind::Scalar(text, ScalarKind::Plain) if !scalar.is_null() && !text.contains("${{") => {
                Expr::from_value(text.clone(), scalar.span)
            }
            _ => reader.read_scalar(scalar, true),
        })
    }

    /// Reads a condition or a list, trimming a block scalar's whitespace so that the result is not a string.
    pub(super) fn read_trimmed_value(&mut self, node: &SourceNode) -> Expr {
        let SourceNodeKind::Scalar(text, style) = &node.kind else { return self.read_value(node) };
        if !text.contains("${{") {
            return self.read_value(node);
        }
        let offset = self.sources.map_scalar_offset(text, node.span, *style);
        self.parse_expression(text.trim(), offset + text.len() - text.trim_start().len(), node.span)
    }

    fn read_tree(&mut self, node: &SourceNode, read_leaf: &mut impl FnMut(&mut Self, &SourceNode) -> Expr) -> Expr {
        match &node.kind {
            SourceNodeKind::Scalar(..) => read_leaf(self, node),
            SourceNodeKind::List(items) => {
                Expr::new(ExprKind::List(items.iter().map(|item| self.read_tree(item, read_leaf)).collect()), node.span)
            }
            SourceNodeKind::Map(entries) => {
                for (key, _) in entries.iter().filter(|(key, _)| key.text.starts_with("${{")) {
                    self.diagnostics.report_error(DiagnosticCode::Syntax, key.span, "a key cannot be an expression");
                }
                Expr::from_fields(
                    entries.iter().map(|(key, value)| (key.clone(), self.read_tree(value, read_leaf))).collect(),
                    node.span,
                )
            }
        }
    }

    fn read_scalar(&mut self, node: &SourceNode, allows_expressions: bool) -> Expr {
        let SourceNodeKind::Scalar(text, style) = &node.kind else { return create_error_expr(node.span) };
        match parse_plain_scalar(node) {
            Some(number) if number.is_inexact_integer() => {
                let diagnostic = self.diagnostics.report_error(
                    DiagnosticCode::Syntax,
                    node.span,
                    "this integer exceeds 2^53 and would lose precision",
                );
                diagnostic.set_help(Help::with_fix(format!("quote it: `\"{text:.40}\"`"), QuickFix::QuoteLiteral));
                create_error_expr(node.span)
            }
            Some(Value::Number(number))
                if Number::parse_text(text).is_some_and(|exact| exact.is_rounded_by_double()) =>
            {
                let diagnostic =
                    UnlocatedDiagnostic::new(DiagnosticCode::Syntax, format!("this number is rounded to {number}"));
                let help = format!("to keep every digit, write `${{{{ number('{text:.60}') }}}}`");
                self.diagnostics.add_warning(node.span, diagnostic.with_help(help));
                Expr::from_value(number, node.span)
            }
            Some(value) => Expr::from_value(value, node.span),
            None if allows_expressions && text.contains("${{") => {
                let offset = self.sources.map_scalar_offset(text, node.span, *style);
                self.parse_expression(text, offset, node.span)
            }
            None => Expr::from_value(text.clone(), node.span),
        }
    }

    fn parse_expression(&mut self, text: &str, offset: usize, span: Span) -> Expr {
        match expr::parse_interpolation(text, offset) {
            Ok(mut expr) => {
                if text.contains("file") {
                    self.inline_file_calls(&mut expr);
                }
                expr
            }
            Err(error) => {
                let code = match error.kind {
                    ParseErrorKind::Syntax => DiagnosticCode::Syntax,
                    ParseErrorKind::UnknownIdentifier => DiagnosticCode::UnknownReference,
                    ParseErrorKind::DepthLimitExceeded => DiagnosticCode::LimitExceeded,
                };
                self.diagnostics.report_error(code, error.span, error.message).set_optional_help(error.help);
                create_error_expr(span)
            }
        }
    }

    /// Replaces each `file()` call in `expr` with a literal. The literal's span is in the loaded file, so template
    /// errors are reported there.
    fn inline_file_calls(&mut self, expr: &mut Expr) {
        expr.for_each_child_mut(|child| self.inline_file_calls(child));
        if let ExprKind::Call(Function::File, arguments) = &expr.kind {
            let span = arguments[0].span;
            *expr = self.read_file_literal(&arguments[0]).unwrap_or_else(|diagnostic| {
                self.diagnostics.add_diagnostic(span, diagnostic);
                create_error_expr(span)
            });
        }
        expr.normalize_node();
    }

    fn read_file_literal(&mut self, path: &Expr) -> Result<Expr, UnlocatedDiagnostic> {
        let path = path.as_str().ok_or_else(|| {
            UnlocatedDiagnostic::new(
                DiagnosticCode::TypeMismatch,
                "`file` is evaluated at compile time, so its path must be a string literal",
            )
        })?;
        let path = path.trim_start_matches("./");
        if !is_portable_path(path) {
            return Err(UnlocatedDiagnostic::new(
                DiagnosticCode::UnknownReference,
                format!("`{path}` is not a path inside the flow's directory"),
            ));
        }
        if !self.file_cache.contains_key(path) {
            let text = self.workspace.read_text_file(self.location, path)?;
            let (text, base_offset) = self.sources.add_file(self.location.format_display_path(path), &text);
            self.file_cache.insert(path.into(), ((*text).into(), Span::new(base_offset, base_offset + text.len())));
        }
        let (text, span) = &self.file_cache[path];
        self.inlined_bytes += text.len();
        if self.inlined_bytes > limits::MAX_SOURCE_BYTES {
            return Err(UnlocatedDiagnostic::new(
                DiagnosticCode::LimitExceeded,
                format!("`file` adds more than {} MiB to this flow", limits::MAX_SOURCE_BYTES >> 20),
            ));
        }
        Ok(Expr::from_value(text.clone(), *span))
    }
}
