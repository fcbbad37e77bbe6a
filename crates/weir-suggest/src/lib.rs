//! Spelling suggestions for unknown names, used in the error messages of every layer.

use std::fmt;

/// Maximum number of candidates to compare, which bounds the cost of one lookup in a very large flow.
const MAX_CANDIDATES: usize = 5_000;

/// Maximum number of candidates in [`Suggestion::Choices`].
const MAX_CHOICES: usize = 12;

/// Weir's fields, tools and functions, each with its lowercase names in other workflow and programming languages.
const ALIASES: [(&str, &[&str]); 15] = [
    ("concurrency", &["parallel", "parallelism", "max-parallel", "max_parallel"]),
    ("contains", &["includes"]),
    ("foreach", &["loop", "matrix", "with_items"]),
    ("http", &["fetch", "request"]),
    ("length", &["len", "size", "count"]),
    ("needs", &["after", "depends", "depends_on", "dependson", "dependencies", "requires"]),
    ("on_error", &["continue-on-error", "continue_on_error", "ignore_errors"]),
    ("prompt", &["llm", "model", "chat"]),
    ("retry", &["retries", "max_retries", "maxretries"]),
    ("round", &["tofixed"]),
    ("script", &["bash", "shell", "exec", "command"]),
    ("steps", &["jobs", "tasks"]),
    ("timeout", &["timeout-minutes"]),
    ("when", &["if", "condition"]),
    ("with", &["args", "params", "parameters"]),
];

/// The valid names to offer for an unknown name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Suggestion {
    /// The candidate with the most similar spelling.
    Closest(String),
    /// Every candidate, because none is similar.
    Choices(Vec<String>),
}

impl Suggestion {
    pub fn into_names(self) -> Vec<String> {
        match self {
            Self::Closest(name) => vec![name],
            Self::Choices(names) => names,
        }
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Closest(name) => write!(f, "did you mean `{name}`?"),
            Self::Choices(names) => write!(f, "the choices are `{}`", names.join("`, `")),
        }
    }
}

/// Returns the candidate that `name` is an alias of, or else the one within the smallest edit distance of `name`.
pub fn find_closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let max_distance = (name.len() / 3).clamp(1, 4);
    let alias_target = ALIASES.iter().find(|(_, aliases)| aliases.contains(&&*name)).map(|(target, _)| *target);
    let compute_distance = |candidate: &str| {
        if alias_target == Some(candidate) {
            return Some(0);
        }
        (candidate.len().abs_diff(name.len()) <= max_distance)
            .then(|| strsim::osa_distance(&name, &candidate.to_lowercase()))
    };
    candidates
        .into_iter()
        .take(MAX_CANDIDATES)
        .filter_map(|candidate| Some((compute_distance(candidate)?, candidate)))
        .filter(|(distance, _)| *distance <= max_distance)
        .min()
        .map(|(_, candidate)| candidate)
}

/// Returns the candidate closest to `name`, or else all `candidates` if there are at most `MAX_CHOICES`.
pub fn find_suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str> + Clone) -> Option<Suggestion> {
    if let Some(closest) = find_closest(name, candidates.clone()) {
        return Some(Suggestion::Closest(closest.into()));
    }
    let mut choices: Vec<String> = candidates.into_iter().take(MAX_CHOICES + 1).map(String::from).collect();
    // Journals store failure messages that list the choices in the order of their quoted forms.
    choices.sort_by_cached_key(|choice| format!("`{choice}`"));
    (1..=MAX_CHOICES).contains(&choices.len()).then_some(Suggestion::Choices(choices))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_the_closest_name_or_lists_the_choices() {
        let cases: [(&str, &[&str], Option<&str>); 5] = [
            ("Retyr", &["retry", "when"], Some("did you mean `retry`?")),
            ("if", &["id", "when"], Some("did you mean `when`?")),
            ("xyz", &["url", "id", "id_2"], Some("the choices are `id_2`, `id`, `url`")),
            ("xyz", &["name"; MAX_CHOICES + 1], None),
            ("xyz", &[], None),
        ];
        for (name, candidates, expected) in cases {
            let suggestion = find_suggestion(name, candidates.iter().copied());
            assert_eq!(suggestion.map(|suggestion| suggestion.to_string()).as_deref(), expected, "{name}");
        }
    }
}
