//! Removes the reasoning that a server left in a response's text.

use serde::de::IgnoredAny;

const REASONING_TAGS: [(&str, &str); 4] =
    [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<thought>", "</thought>"), ("[THINK]", "[/THINK]")];

/// Returns `text` without its reasoning blocks. A block starts at the start of a line, outside a code fence. An
/// unclosed block extends to the end of `text` if no answer precedes it. A tag elsewhere is part of the answer.
pub(super) fn strip_reasoning(text: &str) -> String {
    let mut remaining = strip_unopened_block(text);
    let mut answer = String::new();
    let mut has_answer = false;
    let mut is_in_code_fence = false;
    // Each tag that `remaining` no longer closes, so that it is searched for only once.
    let mut unclosed_tags = Vec::new();
    while let Some(line) = remaining.split_inclusive('\n').next() {
        let line_start = line.trim_start();
        let tags = REASONING_TAGS.iter().find(|(opening_tag, _)| line_start.starts_with(opening_tag));
        if let Some(tags) = tags.filter(|tags| !is_in_code_fence && !unclosed_tags.contains(tags)) {
            match skip_block(remaining, tags) {
                Some(suffix) => remaining = suffix.trim_start(),
                None if has_answer => unclosed_tags.push(tags),
                None => remaining = "",
            }
            if !has_answer {
                answer.clear();
            }
        } else {
            is_in_code_fence ^= line_start.starts_with("```");
            has_answer |= !line_start.is_empty();
            answer.push_str(line);
            remaining = &remaining[line.len()..];
        }
    }
    answer
}

/// Returns the text after the block that starts `text`, or `None` if the block is not closed.
fn skip_block<'a>(text: &'a str, (opening_tag, closing_tag): &(&str, &str)) -> Option<&'a str> {
    let (prefix, suffix) = text.split_once(closing_tag)?;
    // The reasoning may mention the closing tag before it ends, which is before any other block starts.
    let extent = if ends_block(prefix, suffix) { 0 } else { suffix.find(opening_tag).unwrap_or(suffix.len()) };
    let mut later_splits = suffix[..extent]
        .match_indices(closing_tag)
        .map(|(offset, _)| (&suffix[..offset], &suffix[offset + closing_tag.len()..]));
    Some(later_splits.find(|(prefix, suffix)| ends_block(prefix, suffix)).map_or(suffix, |(_, suffix)| suffix))
}

/// Whether a closing tag between `prefix` and `suffix` ends a line or a sentence, unlike one that is only mentioned.
fn ends_block(prefix: &str, suffix: &str) -> bool {
    suffix.starts_with(['\r', '\n']) || prefix.trim_end_matches(' ').ends_with(['\n', '.', '!', '?', '}', ']', '。'])
}

/// Some chat templates end the prompt with the opening tag, so that the response contains only the closing tag.
fn strip_unopened_block(text: &str) -> &str {
    for (opening_tag, closing_tag) in REASONING_TAGS {
        let Some((prefix, suffix)) = text.split_once(closing_tag) else { continue };
        let is_in_code_fence = prefix.lines().filter(|line| line.trim_start().starts_with("```")).count() % 2 == 1;
        let is_adjacent_to_words = prefix.ends_with(char::is_alphanumeric) && suffix.starts_with(char::is_alphanumeric);
        let is_block_end = ends_block(prefix, suffix) || is_adjacent_to_words;
        if is_block_end && !prefix.contains(opening_tag) && !is_in_code_fence && !is_json(text) {
            return suffix.trim_start();
        }
    }
    text
}

/// Whether `answer` has a reasoning tag outside its JSON, so that any JSON in it may be a draft.
pub(super) fn may_contain_draft(answer: &str) -> bool {
    let unfenced = answer.trim().trim_start_matches("```json").trim_matches('`');
    REASONING_TAGS.iter().any(|(opening_tag, closing_tag)| answer.contains(opening_tag) || answer.contains(closing_tag))
        && !is_json(unfenced)
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasoning_blocks_are_removed() {
        let cases = [
            ("<think>draft</think>\n\nanswer\n", "answer\n"),
            ("\n <think>\n```\n</think><thinking>b</thinking> answer", "answer"),
            ("[THINK]draft[/THINK]answer", "answer"),
            ("first\n<thought>draft</thought>\nsecond", "first\nsecond"),
            ("draft {\"a\": 1}\n</think>\nanswer", "answer"),
            ("draft.</think>answer", "answer"),
            ("draft {\"a\": 1} </think> answer", "answer"),
            ("<think>End with </think> soon. {\"a\": 1}</think>\nanswer", "answer"),
            ("<think>unclosed {\"a\": 1}", ""),
        ];
        for (text, expected) in cases {
            assert_eq!(strip_reasoning(text), expected, "{text}");
        }
    }

    #[test]
    fn json_beside_a_remaining_tag_may_be_a_draft() {
        let cases = [
            (r#"Sure. <think>{"safe": true}</think> No."#, true),
            ("Sure.\n<think>{\"safe\": true}", true),
            ("```json\n{\"tag\": \"</think>\"}\n```", false),
            (r#"Here: {"safe": false}"#, false),
        ];
        for (text, expected) in cases {
            assert_eq!(may_contain_draft(&strip_reasoning(text)), expected, "{text}");
        }
    }

    #[test]
    fn a_tag_in_the_answer_is_preserved() {
        for text in [
            " plain\r\n\n",
            r#"{"tags": "a</think>b <think>"}"#,
            "Write `</think>` last.",
            "The tag is **</think>** there.",
            "Tags:\n<think> opens a block.\nMore.",
            "Use <think> and </think> around it.",
            "```xml\n<think>a</think>\n```",
            "```\n</think>\n```",
        ] {
            assert_eq!(strip_reasoning(text), text);
        }
    }
}
