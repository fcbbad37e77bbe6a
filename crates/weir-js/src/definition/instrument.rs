//! Instruments a module to record the source spans of its literals and the variables that its functions capture.
//!
//! Invariant: each wrapper call returns its argument unchanged, so instrumentation preserves the module's semantics.

use std::collections::{BTreeSet, HashMap};

use oxc::{
    allocator::{Allocator, ArenaVec, CloneIn, TakeIn},
    ast::ast::{
        Argument, ArrayExpressionElement, CallExpression, Declaration, ExportDefaultDeclarationKind, Expression,
        Function, IdentifierReference, ObjectExpression, ObjectProperty, PropertyKind, Statement,
    },
    ast_visit::{Visit, VisitMut, walk_mut},
    codegen::{Codegen, CodegenOptions},
    parser::Parser,
    semantic::Scoping,
    span::{GetSpan, SourceType, Span},
};

use super::spanned_value::SourceSpan;

/// The source spans of an object or array literal.
#[derive(Default)]
pub(super) struct LiteralSpans {
    pub(super) span: SourceSpan,
    /// The spans of each field's key and value.
    pub(super) fields: HashMap<String, (SourceSpan, SourceSpan)>,
    /// The spans of the items before the first spread, since the indexes of later items are unknown.
    pub(super) items: Vec<SourceSpan>,
    pub(super) duplicate_key: Option<(String, SourceSpan)>,
    /// If the literal is a call's second argument, the span of the first: the tool of `step.use` or a `branch`
    /// condition.
    pub(super) first_argument: Option<SourceSpan>,
}

pub(super) struct ModuleInstrumenter<'a, 's> {
    pub(super) allocator: &'a Allocator,
    pub(super) scoping: &'s Scoping,
    pub(super) file_index: usize,
    pub(super) literals: &'s mut Vec<LiteralSpans>,
}

impl<'a> ModuleInstrumenter<'a, '_> {
    fn to_source_span(&self, span: Span) -> SourceSpan {
        SourceSpan { file_index: self.file_index, start: span.start, end: span.end }
    }

    fn collect_object_spans(&self, object: &ObjectExpression) -> LiteralSpans {
        let mut literal = LiteralSpans { span: self.to_source_span(object.span), ..LiteralSpans::default() };
        for property in object.properties.iter().filter_map(|property| property.as_property()) {
            let Some(key) = property.key.static_name().filter(|_| property.kind == PropertyKind::Init) else {
                continue;
            };
            let spans = (self.to_source_span(property.key.span()), self.to_source_span(property.value.span()));
            if literal.fields.insert(key.to_string(), spans).is_some() {
                literal.duplicate_key = Some((key.into(), spans.0));
            }
        }
        literal
    }

    fn register_literal(&mut self, literal: LiteralSpans) -> String {
        self.literals.push(literal);
        format!("$weirLiteral({})", self.literals.len() - 1)
    }

    fn format_closure_call(&self, function: &Expression) -> String {
        let mut captures =
            CaptureCollector { scoping: self.scoping, function_span: function.span(), names: BTreeSet::new() };
        captures.visit_expression(function);
        let mut codegen = Codegen::new().with_options(CodegenOptions::minify());
        codegen.print_expression(function);
        let text = serde_json::Value::from(codegen.into_source_text());
        format!("$weirClosure({text}, () => ({{ {} }}))", Vec::from_iter(captures.names).join(", "))
    }

    /// Parses generated `code` and erases its spans, so that it has no entry in the source map.
    fn parse_statement(&self, code: &str) -> Option<Statement<'a>> {
        struct SpanEraser;
        impl VisitMut<'_> for SpanEraser {
            fn visit_span(&mut self, span: &mut Span) {
                *span = Span::default();
            }
        }
        let parsed = Parser::new(self.allocator, self.allocator.alloc_str(code), SourceType::mjs()).parse();
        let mut statement = parsed.program.body.into_iter().next()?;
        SpanEraser.visit_statement(&mut statement);
        Some(statement)
    }

    fn wrap_expression(&self, call: &str, expression: &mut Expression<'a>) {
        if let Some(Statement::ExpressionStatement(mut statement)) = self.parse_statement(call)
            && let Expression::CallExpression(call) = &mut statement.expression
        {
            call.arguments.push(Argument::from(expression.take_in(&self.allocator)));
            *expression = statement.expression.take_in(&self.allocator);
        }
    }

    /// Builds the statement that registers the source and the captures of the function declaration `function`.
    fn build_closure_registration(&self, function: &Function<'a>) -> Option<Statement<'a>> {
        let copy = oxc::allocator::Box::new_in(function.clone_in_with_semantic_ids(self.allocator), &self.allocator);
        let call = self.format_closure_call(&Expression::FunctionExpression(copy));
        self.parse_statement(&format!("{}, {})", call.strip_suffix(')')?, function.id.as_ref()?.name))
    }
}

impl<'a> VisitMut<'a> for ModuleInstrumenter<'a, '_> {
    fn visit_expression(&mut self, expression: &mut Expression<'a>) {
        let call = match &*expression {
            Expression::ObjectExpression(object) => Some(self.register_literal(self.collect_object_spans(object))),
            Expression::ArrayExpression(list) => {
                let items_before_spread =
                    list.elements.iter().take_while(|item| !matches!(item, ArrayExpressionElement::SpreadElement(_)));
                let items = items_before_spread.map(|item| self.to_source_span(item.span())).collect();
                Some(self.register_literal(LiteralSpans {
                    span: self.to_source_span(list.span),
                    items,
                    ..LiteralSpans::default()
                }))
            }
            Expression::ArrowFunctionExpression(_) | Expression::FunctionExpression(_) => {
                Some(self.format_closure_call(expression))
            }
            _ => None,
        };
        walk_mut::walk_expression(self, expression);
        if let Some(call) = call {
            self.wrap_expression(&call, expression);
        }
    }

    fn visit_call_expression(&mut self, call: &mut CallExpression<'a>) {
        self.visit_expression(&mut call.callee);
        let first_argument_span = call.arguments.first().map(|argument| self.to_source_span(argument.span()));
        for (index, argument) in call.arguments.iter_mut().enumerate() {
            let literal_index = self.literals.len();
            let is_object = matches!(argument, Argument::ObjectExpression(_));
            self.visit_argument(argument);
            if index == 1 && is_object {
                self.literals[literal_index].first_argument = first_argument_span;
            }
        }
    }

    fn visit_argument(&mut self, argument: &mut Argument<'a>) {
        match argument.as_expression_mut() {
            Some(expression) => self.visit_expression(expression),
            None => walk_mut::walk_argument(self, argument),
        }
    }

    /// The function of a method or a getter is not an expression, so it cannot be wrapped.
    fn visit_object_property(&mut self, property: &mut ObjectProperty<'a>) {
        if property.method || property.kind != PropertyKind::Init {
            walk_mut::walk_expression(self, &mut property.value);
        } else {
            walk_mut::walk_object_property(self, property);
        }
    }

    fn visit_statements(&mut self, statements: &mut ArenaVec<'a, Statement<'a>>) {
        let registrations: Vec<_> = statements
            .iter()
            .filter_map(|statement| self.build_closure_registration(as_function_declaration(statement)?))
            .collect();
        walk_mut::walk_statements(self, statements);
        statements.splice(..0, registrations);
    }
}

fn as_function_declaration<'s, 'a>(statement: &'s Statement<'a>) -> Option<&'s Function<'a>> {
    match statement {
        Statement::FunctionDeclaration(function) => Some(function),
        Statement::ExportDeclaration(export) => match &export.declaration {
            Declaration::FunctionDeclaration(function) => Some(function),
            _ => None,
        },
        Statement::ExportDefaultDeclaration(export) => match &export.declaration {
            ExportDefaultDeclarationKind::FunctionDeclaration(function) => Some(function),
            _ => None,
        },
        _ => None,
    }
}

/// Collects the variables that a function references and that the module declares outside the function.
struct CaptureCollector<'s> {
    scoping: &'s Scoping,
    function_span: Span,
    names: BTreeSet<&'s str>,
}

impl Visit<'_> for CaptureCollector<'_> {
    fn visit_identifier_reference(&mut self, identifier: &IdentifierReference) {
        let symbol = identifier.reference_id.get().and_then(|id| self.scoping.get_reference(id).symbol_id());
        let captured_symbol =
            symbol.filter(|symbol| !self.function_span.contains_inclusive(self.scoping.symbol_span(*symbol)));
        self.names.extend(captured_symbol.map(|symbol| self.scoping.symbol_name(symbol)));
    }
}
