//! An error-tolerant YAML parser that recovers keys and values from indentation and brackets. It accepts any input.

use std::ops::Range;

use crate::limits::MAX_SOURCE_DEPTH;

/// An entry of a map or of a list.
pub(super) struct OutlineNode {
    pub(super) parent: Option<usize>,
    /// `None` in a list.
    pub(super) key: Option<Range<usize>>,
    /// `None` unless the value is a scalar.
    pub(super) value: Option<Range<usize>>,
}

pub(super) struct DocumentOutline<'a> {
    pub(super) text: &'a str,
    /// In source order.
    pub(super) nodes: Vec<OutlineNode>,
    /// Insertions, by offset, that repair the YAML syntax: missing closing brackets, and missing colons after keys.
    pub(super) repairs: Vec<(usize, &'static str)>,
}

fn measure_indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// Returns the offset after the closing quote of the string that starts `text`, or the line's end if it is unclosed.
fn find_quoted_end(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut position = 1;
    while position < bytes.len() && bytes[position] != b'\n' {
        match (bytes[0], bytes[position], bytes.get(position + 1)) {
            (b'"', b'\\', Some(b'"' | b'\\')) | (b'\'', b'\'', Some(b'\'')) => position += 2,
            (quote, byte, _) if quote == byte => return position + 1,
            _ => position += 1,
        }
    }
    position
}

/// Returns the offset of the colon if `line` starts with a key.
fn find_key_colon(line: &str) -> Option<usize> {
    let start_offset = if line.starts_with(['"', '\'']) { find_quoted_end(line) } else { 0 };
    let colon = start_offset
        + line[start_offset..].find(": ").or_else(|| line[start_offset..].strip_suffix(':').map(str::len))?;
    (!line.starts_with(['{', '[', '|', '>']) && !line[start_offset..colon].contains("${{")).then_some(colon)
}

impl<'a> DocumentOutline<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let mut outline = Self { text, nodes: Vec::new(), repairs: Vec::new() };
        let mut stack = Vec::new();
        let mut position = 0;
        while position < text.len() {
            position = outline.parse_line(position, &mut stack) + 1;
        }
        outline
    }

    fn find_line_end(&self, position: usize) -> usize {
        self.text[position..].find('\n').map_or(self.text.len(), |length| position + length)
    }

    fn add_node(&mut self, parent: Option<usize>, key: Option<Range<usize>>) -> usize {
        self.nodes.push(OutlineNode { parent, key, value: None });
        self.nodes.len() - 1
    }

    /// Parses the line at `start` and its continuation lines, and returns their end offset. `stack` holds the column
    /// and index of each enclosing node.
    fn parse_line(&mut self, start: usize, stack: &mut Vec<(usize, usize)>) -> usize {
        let text = self.text;
        let end = self.find_line_end(start);
        let mut position = start + measure_indent(&text[start..end]);
        let mut entry = None;
        if position == end || text[position..].starts_with('#') || text[start..].starts_with("---") {
            return end;
        }
        while (text[position..end].starts_with("- ") || &text[position..end] == "-") && stack.len() < MAX_SOURCE_DEPTH {
            // A list may start in the same column as its key.
            let column = position - start;
            while stack
                .pop_if(|(node_column, node)| {
                    *node_column > column || *node_column == column && self.nodes[*node].key.is_none()
                })
                .is_some()
            {}
            entry = Some(*stack.push_mut((column, self.add_node(stack.last().map(|(_, node)| *node), None))));
            position += 1 + measure_indent(&text[position + 1..end]);
        }
        let column = position - start;
        let colon = find_key_colon(&text[position..end]);
        if let (Some((column, node)), None) = (entry, colon) {
            return self.parse_value(node, column, position);
        }
        while stack.pop_if(|(node_column, _)| *node_column >= column).is_some() {}
        let parent = stack.last().copied();
        match (colon, parent) {
            _ if stack.len() >= MAX_SOURCE_DEPTH => end,
            (Some(colon), _) => {
                let node = self.add_node(parent.map(|(_, node)| node), Some(position..position + colon));
                stack.push((column, node));
                self.parse_value(node, column, position + colon + 1)
            }
            (None, Some((column, node))) if text[position..].starts_with(['{', '[', '"', '\'', '$']) => {
                self.parse_value(node, column, position)
            }
            (None, _) => {
                let key = position..position + text[position..end].trim_end().len();
                self.repairs.push((key.end, ":"));
                self.add_node(parent.map(|(_, node)| node), Some(key));
                end
            }
        }
    }

    /// Parses the value of `node`, whose key or dash is in `column`, and returns the end offset of its last line.
    fn parse_value(&mut self, node: usize, column: usize, start_offset: usize) -> usize {
        let text = self.text;
        let mut end = self.find_line_end(start_offset);
        let mut first_line = text[start_offset..end].trim_start();
        if first_line.starts_with('&') {
            first_line = first_line.trim_start_matches(|c| c != ' ').trim_start();
        }
        if first_line.is_empty() || first_line.starts_with('#') {
            return end;
        }
        let start = end - first_line.len();
        let is_plain = !first_line.starts_with(['{', '[', '|', '>']);
        let mut line_end = end;
        while line_end < text.len() {
            let line = &text[line_end + 1..self.find_line_end(line_end + 1)];
            line_end += 1 + line.len();
            let rest = line.trim_start();
            let is_continuation = measure_indent(line) > column || rest.starts_with(['}', ']']);
            match rest {
                "" => {}
                _ if is_continuation && !(is_plain && (find_key_colon(rest).is_some() || rest.starts_with('#'))) => {
                    end = line_end
                }
                _ => break,
            }
        }
        let value_text = text[start..end].trim_end();
        if first_line.starts_with(['{', '[']) {
            self.parse_collection(node, start, start + value_text.len(), 0);
        } else {
            let comment = value_text
                .rfind(" #")
                .filter(|position| is_plain && !value_text[*position..].contains(['"', '\'', '}']));
            self.nodes[node].value =
                Some(start..start + value_text[..comment.unwrap_or(value_text.len())].trim_end().len());
        }
        end
    }

    /// Parses the `{}` or `[]` collection at `start`, and returns its end offset.
    fn parse_collection(&mut self, parent: usize, start: usize, end: usize, depth: usize) -> usize {
        let text = self.text;
        let is_map = text[start..].starts_with('{');
        let mut position = start + 1;
        let mut pending_key_node = None;
        while let Some(next) = text[position..end].chars().next().filter(|_| depth < MAX_SOURCE_DEPTH) {
            match next {
                '}' | ']' => return position + 1,
                ',' => {
                    position += 1;
                    pending_key_node = None;
                }
                '#' => position = self.find_line_end(position).min(end),
                _ if next == ':' || next.is_whitespace() => position += next.len_utf8(),
                '{' | '[' => {
                    let node = pending_key_node.take().unwrap_or_else(|| self.add_node(Some(parent), None));
                    position = self.parse_collection(node, position, end, depth + 1);
                }
                _ => {
                    let scalar = position..position + measure_scalar(&text[position..end]);
                    position = scalar.end;
                    match pending_key_node.take() {
                        None if is_map => pending_key_node = Some(self.add_node(Some(parent), Some(scalar))),
                        node => {
                            let node = node.unwrap_or_else(|| self.add_node(Some(parent), None));
                            self.nodes[node].value = Some(scalar);
                        }
                    }
                }
            }
        }
        self.repairs.push((end, if is_map { "}" } else { "]" }));
        end
    }

    /// Returns the first node whose key or value contains `offset` or ends at `offset`.
    pub(super) fn find_node_at(&self, offset: usize) -> Option<usize> {
        let contains_offset = |range: &Range<usize>| (range.start..=range.end).contains(&offset);
        self.nodes.iter().position(|node| node.key.iter().chain(&node.value).any(contains_offset))
    }

    fn strip_quotes(&self, range: &Option<Range<usize>>) -> Option<&'a str> {
        Some(self.text[range.clone()?].trim_matches(['"', '\'']))
    }

    pub(super) fn get_key(&self, node: usize) -> Option<&'a str> {
        self.strip_quotes(&self.nodes[node].key)
    }

    pub(super) fn get_scalar(&self, node: usize) -> Option<&'a str> {
        self.strip_quotes(&self.nodes[node].value)
    }

    pub(super) fn iter_children(&self, parent: Option<usize>) -> impl Iterator<Item = usize> {
        let is_descendant = move |node: &usize| self.nodes[*node].parent >= parent;
        (parent.map_or(0, |parent| parent + 1)..self.nodes.len())
            .take_while(is_descendant)
            .filter(move |node| self.nodes[*node].parent == parent)
    }

    pub(super) fn find_child(&self, parent: Option<usize>, key: &str) -> Option<usize> {
        self.iter_children(parent).find(|node| self.get_key(*node) == Some(key))
    }

    pub(super) fn find_field_value(&self, parent: usize, key: &str) -> Option<&'a str> {
        self.get_scalar(self.find_child(Some(parent), key)?)
    }

    /// Iterates over `node` and then its ancestors, innermost first.
    pub(super) fn iter_ancestors(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |node| self.nodes[*node].parent)
    }

    /// Returns whether `node` is an item of a step list: a step, or a construct such as a branch.
    pub(super) fn is_step(&self, node: usize) -> bool {
        let list = self.nodes[node].parent.filter(|_| self.nodes[node].key.is_none());
        list.is_some_and(|list| match (self.get_key(list), self.nodes[list].parent) {
            (Some("steps"), None) => true,
            (Some("sequence" | "yes" | "no" | "repeat"), Some(construct)) => self.is_step(construct),
            _ => false,
        })
    }

    /// Iterates over the node index and id of each step that has an id.
    pub(super) fn iter_steps(&self) -> impl Iterator<Item = (usize, &'a str)> {
        (0..self.nodes.len())
            .filter(|node| self.is_step(*node))
            .filter_map(|step| Some((step, self.find_field_value(step, "id")?)))
    }
}

/// Returns the length of the scalar at the start of `text`, inside a `{}` or `[]` collection. A `${{ }}` expression is
/// included entirely, although YAML would end the scalar inside it.
fn measure_scalar(text: &str) -> usize {
    if text.starts_with(['"', '\'']) {
        return find_quoted_end(text);
    }
    let mut position = 0;
    while let Some(next) = text[position..].chars().next() {
        let rest = &text[position..];
        position += match next {
            ',' | '}' | ']' | '\n' => break,
            ':' if rest[1..].starts_with([' ', '\n']) => break,
            '$' if rest.starts_with("${{") => {
                let line = rest.lines().next().unwrap_or(rest);
                line.find("}}").map_or(line.len(), |length| length + 2)
            }
            _ => next.len_utf8(),
        };
    }
    text[..position].trim_end().len()
}
