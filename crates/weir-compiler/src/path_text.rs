//! Finds where a bundled file's path may end in a string that can continue after it, such as a command line.

/// The number of delimiters that a path may contain. Each one costs a file system lookup.
const MAX_PATH_DELIMITERS: usize = 32;

/// Returns whether `character` usually ends a path.
pub(crate) fn is_path_delimiter(character: char) -> bool {
    character.is_whitespace() || "\"';|&<>():$".contains(character)
}

/// Returns the prefixes of `text` that contain a delimiter, such as a space, and end at a later one, shortest first.
/// Only the file system can tell whether one is a path. None contains a wildcard, whose match could scan a large tree.
pub(crate) fn list_paths_with_delimiters(text: &str) -> impl Iterator<Item = &str> {
    let line = text.split(['\n', '"', '*', '?', '[', '{']).next().unwrap_or_default();
    let end_offsets = line.match_indices(is_path_delimiter).map(|(offset, _)| offset).chain([line.len()]);
    end_offsets.skip(1).take(MAX_PATH_DELIMITERS).map(move |end_offset| &line[..end_offset])
}
