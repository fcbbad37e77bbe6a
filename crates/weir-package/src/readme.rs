//! Processes a package's README: extracts its headings and a plain-text excerpt, and renders sanitized HTML.

use pulldown_cmark::{CowStr, Event, Options, Parser, Tag, TagEnd, html};

pub(crate) const README_FILE_NAME: &str = "README.md";
const MAX_EXCERPT_CHARS: usize = 500;

fn parse_markdown(markdown: &str) -> Parser<'_> {
    Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH)
}

fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Returns the text of each block whose end tag satisfies `predicate`, in order.
fn extract_blocks(markdown: &str, predicate: impl Fn(TagEnd) -> bool) -> Vec<String> {
    let mut blocks = Vec::new();
    let mut text = String::new();
    for event in parse_markdown(markdown) {
        match event {
            Event::Start(tag) if predicate(tag.to_end()) => text.clear(),
            Event::End(tag) if predicate(tag) => blocks.push(collapse_whitespace(&text)),
            Event::Text(fragment) | Event::Code(fragment) => text += &fragment,
            Event::SoftBreak | Event::HardBreak => text.push(' '),
            _ => {}
        }
    }
    blocks
}

pub(crate) fn extract_headings(markdown: &str) -> Vec<String> {
    extract_blocks(markdown, |tag| matches!(tag, TagEnd::Heading(_)))
}

pub(crate) fn extract_excerpt(markdown: &str) -> String {
    extract_blocks(markdown, |tag| tag == TagEnd::Paragraph).join(" ").chars().take(MAX_EXCERPT_CHARS).collect()
}

/// Returns whether `url` is an HTTP, HTTPS, `mailto:` or fragment link.
pub(crate) fn is_safe_link(url: &str) -> bool {
    ["https://", "http://", "mailto:", "#"].iter().any(|prefix| url.starts_with(prefix))
}

/// Renders `markdown` as HTML. Raw HTML is escaped. Images become links, so that the author cannot track page views.
pub(crate) fn to_html(markdown: &str) -> String {
    let mut link_stack = Vec::new();
    let sanitized_events = parse_markdown(markdown).filter_map(|event| match event {
        Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
        Event::Start(Tag::HtmlBlock) => Some(Event::Start(Tag::Paragraph)),
        Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::Paragraph)),
        Event::Start(Tag::Link { link_type, dest_url, title, .. } | Tag::Image { link_type, dest_url, title, .. }) => {
            let is_allowed = is_safe_link(&dest_url) && !link_stack.contains(&true);
            link_stack.push(is_allowed);
            is_allowed.then_some(Event::Start(Tag::Link { link_type, dest_url, title, id: CowStr::Borrowed("") }))
        }
        Event::End(TagEnd::Link | TagEnd::Image) => link_stack.pop()?.then_some(Event::End(TagEnd::Link)),
        other => Some(other),
    });
    let mut page = String::new();
    html::push_html(&mut page, sanitized_events);
    page
}
