//! Parses YAML 1.2, with anchors and `<<` merge keys, to a source tree.
//!
//! Invariant: the tree's depth is at most `MAX_SOURCE_DEPTH` and its aliases expand to at most `MAX_ALIAS_NODES` nodes,
//! so later passes can recurse over it without further checks.

mod lints;

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Tag};
use weir_spec::{
    Text,
    expr::{Identifier, Span},
};

use crate::{
    DiagnosticCode, DiagnosticSink, UnlocatedDiagnostic, limits,
    source::{ScalarKind, SourceNode, SourceNodeKind},
};

/// Parses `text`, which [`crate::source::SourceMap::add_file`] returned together with `base_offset`.
pub(crate) fn parse_yaml(text: &str, base_offset: usize, diagnostics: &mut DiagnosticSink) -> Option<SourceNode> {
    let mut builder = YamlTreeBuilder {
        text,
        base_offset,
        multibyte_characters: if text.is_ascii() { Vec::new() } else { index_multibyte_characters(text) },
        diagnostics,
        open_collections: Vec::new(),
        children: Vec::new(),
        entries: Vec::new(),
        interned_keys: HashSet::default(),
        anchors: HashMap::default(),
        expanded_node_count: 0,
        root: None,
    };
    let result = Parser::new_from_str(text).try_for_each(|event| match event {
        Ok((event, span)) => builder
            .handle_event(event, builder.to_byte_offset(span.start.index())..builder.to_byte_offset(span.end.index())),
        Err(error) => Err(builder.diagnose_scan_error(&error)),
    });
    match (result, builder.root) {
        (Ok(()), Some(root)) => return Some(root),
        (Ok(()), None) => diagnostics
            .report_error(DiagnosticCode::Syntax, Span::new(base_offset, base_offset), "this file is empty")
            .set_help("a flow requires a `name` and `steps`"),
        (Err((range, diagnostic)), _) => {
            diagnostics.add_diagnostic(Span::new(base_offset + range.start, base_offset + range.end), diagnostic)
        }
    };
    None
}

/// Returns, for each multibyte character, its character index and the cumulative count of continuation bytes.
fn index_multibyte_characters(text: &str) -> Vec<(usize, usize)> {
    let multibyte_characters = text.char_indices().enumerate().filter(|(_, (_, c))| !c.is_ascii());
    multibyte_characters.map(|(index, (offset, c))| (index, offset + c.len_utf8() - 1 - index)).collect()
}

#[derive(Clone, Copy, Default)]
struct SubtreeSize {
    node_count: usize,
    height: usize,
}

struct OpenCollection {
    is_map: bool,
    start: usize,
    anchor_id: usize,
    /// Index of the collection's first child in [`YamlTreeBuilder::children`].
    first_child_index: usize,
    size: SubtreeSize,
}

struct YamlTreeBuilder<'a> {
    text: &'a str,
    base_offset: usize,
    multibyte_characters: Vec<(usize, usize)>,
    diagnostics: &'a mut DiagnosticSink,
    open_collections: Vec<OpenCollection>,
    /// The children of all open collections, outermost first.
    children: Vec<SourceNode>,
    /// Scratch buffer that `build_map` reuses.
    entries: Vec<(Identifier, SourceNode)>,
    /// Every step repeats the same few keys, so they share one allocation.
    interned_keys: HashSet<Text>,
    anchors: HashMap<usize, (SourceNode, SubtreeSize)>,
    expanded_node_count: usize,
    root: Option<SourceNode>,
}

fn build_depth_limit_error(range: Range<usize>) -> lints::YamlLint {
    (
        range,
        UnlocatedDiagnostic::new(
            DiagnosticCode::LimitExceeded,
            format!("this is nested more than {} levels deep", limits::MAX_SOURCE_DEPTH),
        ),
    )
}

impl YamlTreeBuilder<'_> {
    /// Converts the parser's character `index` to the byte offset that spans use.
    fn to_byte_offset(&self, index: usize) -> usize {
        let preceding = &self.multibyte_characters
            [..self.multibyte_characters.partition_point(|(character_index, _)| *character_index < index)];
        (index + preceding.last().map_or(0, |(_, extra_bytes)| *extra_bytes)).min(self.text.len())
    }

    fn to_span(&self, range: Range<usize>) -> Span {
        Span::new(self.base_offset + range.start, self.base_offset + range.end)
    }

    fn diagnose_scan_error(&self, error: &ScanError) -> lints::YamlLint {
        let offset = self.to_byte_offset(error.marker().index());
        if is_recursion_limit_error(error) {
            return build_depth_limit_error(offset..offset);
        }
        lints::diagnose_syntax_error(self.text, offset).unwrap_or_else(|| {
            (
                offset..offset,
                UnlocatedDiagnostic::new(DiagnosticCode::Syntax, format!("this is not valid YAML: {}", error.info())),
            )
        })
    }

    fn handle_event(&mut self, event: Event, range: Range<usize>) -> Result<(), lints::YamlLint> {
        match event {
            Event::Scalar(text, style, anchor_id, tag) => {
                let style = match style {
                    ScalarStyle::Plain if tag.as_ref().is_some_and(|tag| tag.suffix == "str") => ScalarKind::Computed,
                    ScalarStyle::Plain => ScalarKind::Plain,
                    ScalarStyle::SingleQuoted => ScalarKind::SingleQuoted,
                    ScalarStyle::DoubleQuoted => ScalarKind::DoubleQuoted,
                    ScalarStyle::Literal | ScalarStyle::Folded => ScalarKind::Block,
                };
                check_tag(tag.as_deref(), &range)?;
                let is_key = self.expects_key();
                if style == ScalarKind::Plain && !text.is_empty() {
                    self.lint_scalar(&text, is_key, range.clone())?;
                }
                // A long string counts as several nodes, because each alias to it is parsed and printed again.
                let size = SubtreeSize { node_count: 1 + text.len() / 32, height: 0 };
                let text = if is_key { self.intern_key(&text) } else { Text::from(&*text) };
                self.add_node(
                    SourceNode { kind: SourceNodeKind::Scalar(text, style), span: self.to_span(range.clone()) },
                    size,
                    anchor_id,
                    range,
                )
            }
            Event::SequenceStart(anchor_id, ref tag) | Event::MappingStart(anchor_id, ref tag) => {
                check_tag(tag.as_deref(), &range)?;
                if self.open_collections.len() == limits::MAX_SOURCE_DEPTH {
                    return Err(build_depth_limit_error(range));
                }
                let is_map = matches!(event, Event::MappingStart(..));
                self.open_collections.push(OpenCollection {
                    is_map,
                    start: range.start,
                    anchor_id,
                    first_child_index: self.children.len(),
                    size: SubtreeSize { node_count: 1, height: 0 },
                });
                Ok(())
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(collection) = self.open_collections.pop() else { return Ok(()) };
                // The parser places a block collection's end marker at the following token.
                let is_flow_style = self.text[collection.start..].starts_with(['[', '{']);
                let end = self.children[collection.first_child_index..]
                    .last()
                    .filter(|_| !is_flow_style)
                    .map_or(range.end, |last_child| last_child.span.end as usize - self.base_offset);
                let range = collection.start..end.max(collection.start);
                let kind = if collection.is_map {
                    self.build_map(collection.first_child_index)
                } else {
                    SourceNodeKind::List(self.children.drain(collection.first_child_index..).collect())
                };
                self.add_node(
                    SourceNode { kind, span: self.to_span(range.clone()) },
                    collection.size,
                    collection.anchor_id,
                    range,
                )
            }
            Event::Alias(anchor_id) => {
                let Some((node, size)) = self.anchors.get(&anchor_id).cloned() else {
                    return Err((
                        range,
                        UnlocatedDiagnostic::new(
                            DiagnosticCode::Syntax,
                            "an alias cannot appear inside its own anchor",
                        ),
                    ));
                };
                self.expanded_node_count += size.node_count;
                if self.expanded_node_count > limits::MAX_ALIAS_NODES {
                    return Err((
                        range,
                        UnlocatedDiagnostic::new(
                            DiagnosticCode::LimitExceeded,
                            format!("aliases expand to more than {} nodes", limits::MAX_ALIAS_NODES),
                        ),
                    ));
                }
                if self.open_collections.len() + size.height > limits::MAX_SOURCE_DEPTH {
                    return Err(build_depth_limit_error(range));
                }
                self.add_node(node, size, 0, range)
            }
            _ => Ok(()),
        }
    }

    fn expects_key(&self) -> bool {
        self.open_collections.last().is_some_and(|collection| {
            collection.is_map && (self.children.len() - collection.first_child_index).is_multiple_of(2)
        })
    }

    fn intern_key(&mut self, text: &str) -> Text {
        self.interned_keys.get(text).cloned().unwrap_or_else(|| {
            let key = Text::from(text);
            self.interned_keys.insert(key.clone());
            key
        })
    }

    fn lint_scalar(&self, scalar: &str, is_key: bool, range: Range<usize>) -> Result<(), lints::YamlLint> {
        if is_key
            && scalar.bytes().any(|byte| byte == b'$')
            && scalar.contains("${{")
            && !scalar.contains("}}")
            && let Some(lint) = lints::lint_unquoted_expression(self.text, range.start)
        {
            return Err(lint);
        }
        lints::lint_plain_scalar(self.text, range).map_or(Ok(()), Err)
    }

    fn add_node(
        &mut self,
        node: SourceNode,
        size: SubtreeSize,
        anchor_id: usize,
        range: Range<usize>,
    ) -> Result<(), lints::YamlLint> {
        if anchor_id != 0 {
            self.anchors.insert(anchor_id, (node.clone(), size));
        }
        match self.open_collections.last_mut() {
            Some(parent) => {
                parent.size = SubtreeSize {
                    node_count: parent.size.node_count + size.node_count,
                    height: parent.size.height.max(size.height + 1),
                };
                self.children.push(node);
            }
            // An extra `---` before or after the flow creates an empty document.
            None if node.is_null() => {}
            None if self.root.is_none() => self.root = Some(node),
            None => {
                return Err((
                    range,
                    UnlocatedDiagnostic::new(DiagnosticCode::Syntax, "this is a second YAML document")
                        .with_help("a file must contain exactly one flow"),
                ));
            }
        }
        Ok(())
    }

    fn build_map(&mut self, first_child_index: usize) -> SourceNodeKind {
        const MAX_LINEAR_SCAN_KEYS: usize = 16;
        let entries = &mut self.entries;
        let mut merge_sources = Vec::new();
        let mut overflow_keys = None;
        let mut register_key = |entries: &[(Identifier, SourceNode)], key: &Identifier| {
            entries.iter().take(MAX_LINEAR_SCAN_KEYS).all(|(name, _)| name != key)
                && (entries.len() < MAX_LINEAR_SCAN_KEYS
                    || overflow_keys.get_or_insert_with(HashSet::default).insert(key.text.clone()))
        };
        let mut children = self.children.drain(first_child_index..);
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            let SourceNodeKind::Scalar(text, style) = key.kind else {
                self.diagnostics
                    .report_error(DiagnosticCode::Syntax, key.span, "a key must be a string")
                    .set_help("an expression is written `${{ … }}`, with the `$`");
                continue;
            };
            let key = Identifier { text, span: key.span };
            if &*key.text == "<<" && style == ScalarKind::Plain {
                merge_sources.extend(if let SourceNodeKind::List(maps) = &value.kind {
                    maps.to_vec()
                } else {
                    vec![value]
                });
            } else if register_key(entries, &key) {
                entries.push((key, value));
            } else {
                self.diagnostics.report_error(
                    DiagnosticCode::Syntax,
                    key.span,
                    format!("the key `{}` appears twice", key.text),
                );
            }
        }
        for source in merge_sources {
            let SourceNodeKind::Map(inherited) = &source.kind else {
                self.diagnostics.report_error(
                    DiagnosticCode::Syntax,
                    source.span,
                    "the value of `<<` must be a map or a list of maps",
                );
                continue;
            };
            for entry in inherited.iter() {
                if register_key(entries, &entry.0) {
                    entries.push(entry.clone());
                }
            }
        }
        SourceNodeKind::Map(entries.drain(..).collect())
    }
}

/// `ScanError` has no error kind, so only its message identifies the scanner's nesting limit.
fn is_recursion_limit_error(error: &ScanError) -> bool {
    error.info().contains("recursion limit")
}

fn check_tag(tag: Option<&Tag>, range: &Range<usize>) -> Result<(), lints::YamlLint> {
    if tag.is_none_or(Tag::is_yaml_core_schema) {
        return Ok(());
    }
    let diagnostic = UnlocatedDiagnostic::new(DiagnosticCode::Syntax, "YAML parses the `!` before this value as a tag");
    Err((range.clone(), diagnostic.with_help("quote the value; a negated condition is written `${{ !x }}`")))
}
