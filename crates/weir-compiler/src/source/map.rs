//! Maps all files of a compilation into one offset space, so that a span does not need a file id.
//!
//! A string that differs from its source text (because of escapes, folding or indentation) is assigned its own range
//! of offsets. Those offsets are mapped back to the file only when a diagnostic is reported.

use std::{cell::OnceCell, ops::Range, rc::Rc};

use weir_spec::{Text, expr::Span};

use super::ScalarKind;
use crate::fix::FixTarget;

#[derive(Default)]
pub struct SourceMap {
    /// Each segment with its base offset, in ascending order.
    segments: Vec<(usize, SourceSegment)>,
    next_offset: usize,
    /// Spans of the single-quoted scalars that contain expressions.
    single_quoted_scalars: Vec<Span>,
}

enum SourceSegment {
    File(SourceFile),
    Decoded { text: Text, origin: Span, style: ScalarKind },
}

struct SourceFile {
    name: String,
    text: Rc<str>,
    line_starts: OnceCell<Vec<usize>>,
}

pub struct SourceLocation<'a> {
    pub file: &'a str,
    pub line: usize,
    pub column: usize,
    pub end_line: usize,
    pub end_column: usize,
    pub line_text: &'a str,
    pub line_range: Range<usize>,
}

impl SourceMap {
    fn push_segment(&mut self, length: usize, segment: SourceSegment) -> usize {
        let base_offset = self.next_offset;
        // The gap of one byte keeps a segment's exclusive end offset within that segment.
        self.next_offset += length + 1;
        self.segments.push((base_offset, segment));
        base_offset
    }

    /// Adds a file, removing its byte-order mark and normalizing line endings to LF. Returns the normalized text and
    /// its base offset.
    pub fn add_file(&mut self, name: impl Into<String>, text: &str) -> (Rc<str>, usize) {
        let text = text.trim_start_matches('\u{feff}');
        let text: Rc<str> =
            if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text.into() };
        let file = SourceFile { name: name.into(), text: text.clone(), line_starts: OnceCell::new() };
        (text.clone(), self.push_segment(text.len(), SourceSegment::File(file)))
    }

    fn find_segment(&self, offset: u32) -> Option<&(usize, SourceSegment)> {
        self.segments[..self.segments.partition_point(|(base_offset, _)| *base_offset <= offset as usize)].last()
    }

    /// Returns the source text under `span`, or an empty string if `span` is not in a file segment.
    fn get_source_text(&self, span: Span) -> &str {
        let Some((base_offset, SourceSegment::File(file))) = self.find_segment(span.start) else { return "" };
        file.text
            .get(span.start as usize - base_offset..(span.end as usize).saturating_sub(*base_offset))
            .unwrap_or_default()
    }

    /// Returns the offset of the first byte of the scalar `text`, adding a segment if it differs from its source.
    pub(crate) fn map_scalar_offset(&mut self, text: &Text, origin: Span, style: ScalarKind) -> usize {
        if style == ScalarKind::SingleQuoted {
            self.single_quoted_scalars.push(origin);
        }
        let quote_length = usize::from(matches!(style, ScalarKind::SingleQuoted | ScalarKind::DoubleQuoted));
        if self.get_source_text(origin).get(quote_length..quote_length + text.len()) == Some(text) {
            return origin.start as usize + quote_length;
        }
        self.push_segment(text.len(), SourceSegment::Decoded { text: text.clone(), origin, style })
    }

    /// Returns the source text under `span`, which must be a result of [`Self::resolve_file_span`].
    pub(crate) fn find_fix_target(&self, span: Span) -> FixTarget<'_> {
        let file_start = self.find_segment(span.start).map_or(0, |(base_offset, _)| *base_offset);
        let is_single_quoted =
            self.single_quoted_scalars.iter().any(|scalar| scalar.to_range().contains(&(span.start as usize)));
        FixTarget { text: self.get_source_text(span), offset: span.start as usize - file_start, is_single_quoted }
    }

    /// Maps a `span` in a decoded scalar to the corresponding span in its file. Other spans are returned unchanged.
    pub(crate) fn resolve_file_span(&self, span: Span) -> Span {
        let Some((base_offset, SourceSegment::Decoded { text, origin, style })) = self.find_segment(span.start) else {
            return span;
        };
        let decoded_range =
            span.start as usize - base_offset..(span.end as usize).saturating_sub(*base_offset).min(text.len());
        let start = origin.start as usize;
        map_range_to_source(self.get_source_text(*origin), *style, text, decoded_range)
            .map_or(*origin, |range| Span::new(start + range.start, start + range.end))
    }

    /// Finds the first `needle` in `span` after skipping `skip_count` occurrences of `marker`. Falls back to `span`.
    pub(crate) fn find_in_span(&self, span: Span, marker: &str, skip_count: usize, needle: &str) -> Span {
        let span = self.resolve_file_span(span);
        let text = self.get_source_text(span);
        let search_start = text.match_indices(marker).nth(skip_count).map_or(0, |(index, _)| index);
        let match_start = text[search_start..].find(needle).map(|index| span.start as usize + search_start + index);
        match_start.map_or(span, |start| Span::new(start, start + needle.len()))
    }

    pub fn locate_span(&self, span: Span) -> SourceLocation<'_> {
        let span = self.resolve_file_span(span);
        let Some((base_offset, SourceSegment::File(file))) = self.find_segment(span.start) else {
            return SourceLocation {
                file: "",
                line: 1,
                column: 1,
                end_line: 1,
                end_column: 1,
                line_text: "",
                line_range: 0..0,
            };
        };
        let line_starts = file
            .line_starts
            .get_or_init(|| [0].into_iter().chain(file.text.match_indices('\n').map(|(index, _)| index + 1)).collect());
        let locate_offset = |offset: u32| {
            let offset = file.text.floor_char_boundary(offset.max(span.start) as usize - base_offset);
            let line = line_starts.partition_point(|start| *start <= offset);
            (line, file.text[line_starts[line - 1]..offset].chars().count() + 1, offset)
        };
        let (line, column, start) = locate_offset(span.start);
        let (end_line, end_column, end) = locate_offset(span.end);
        let line_start = line_starts[line - 1];
        let line_text = file.text[line_start..].lines().next().unwrap_or_default();
        let line_range = start - line_start..(end - line_start).min(line_text.len());
        SourceLocation { file: &file.name, line, column, end_line, end_column, line_text, line_range }
    }
}

/// Maps `decoded_range` in a scalar's `text` to a range in its `source`. Folding and indentation change only
/// whitespace, so the nth non-whitespace character of `text` corresponds to the nth of `source`.
fn map_range_to_source(
    source: &str,
    style: ScalarKind,
    text: &str,
    decoded_range: Range<usize>,
) -> Option<Range<usize>> {
    if style == ScalarKind::Computed {
        return source.find(text).map(|index| index + decoded_range.start..index + decoded_range.end);
    }
    let count_visible = |text: &str| text.chars().filter(|c| !c.is_whitespace()).count();
    let preceding_count = count_visible(text.get(..decoded_range.start)?);
    let range_count = count_visible(text.get(decoded_range)?);
    let mut characters = iter_visible_characters(source, style).skip(preceding_count);
    let first = characters.next()?;
    Some(
        first.start
            ..range_count
                .checked_sub(2)
                .and_then(|skip_count| characters.nth(skip_count))
                .map_or(first.end, |last| last.end),
    )
}

fn iter_visible_characters(source: &str, style: ScalarKind) -> impl Iterator<Item = Range<usize>> {
    let mut offset = match style {
        ScalarKind::SingleQuoted | ScalarKind::DoubleQuoted => 1,
        ScalarKind::Block => source.find('\n').unwrap_or(0),
        ScalarKind::Plain | ScalarKind::Computed => 0,
    };
    std::iter::from_fn(move || {
        loop {
            let rest = source.get(offset..)?;
            let mut chars = rest.chars();
            let (length, is_visible) = match (style, chars.next()?, chars.next()) {
                (ScalarKind::SingleQuoted, '\'', Some('\'')) => (2, true),
                (ScalarKind::DoubleQuoted, '\\', Some(kind @ ('x' | 'u' | 'U'))) => {
                    let length = match kind {
                        'x' => r"\x00".len(),
                        'u' => r"\u0000".len(),
                        _ => r"\U00000000".len(),
                    };
                    let decoded = u32::from_str_radix(rest.get(2..length)?, 16).ok().and_then(char::from_u32);
                    (length, !decoded?.is_whitespace())
                }
                (ScalarKind::DoubleQuoted, '\\', Some(escaped)) => {
                    (1 + escaped.len_utf8(), !escaped.is_whitespace() && !"tnvfrN_LP".contains(escaped))
                }
                (_, other, _) => (other.len_utf8(), !other.is_whitespace()),
            };
            offset += length;
            if is_visible {
                return Some(offset - length..offset);
            }
        }
    })
}
