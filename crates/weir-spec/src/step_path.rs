//! The path of a step within a run: `build`, `each[2]` for a `foreach` item, `each[2]/inner` inside a sub-flow.
//!
//! Invariant: only this module parses or formats paths, and no method panics on any string. A malformed path, such as
//! one typed by a user or read from a corrupt journal, has a segment whose id matches no step.

use std::{borrow::Borrow, fmt, ops::Range};

use serde::{Deserialize, Serialize};

use crate::{Digest, Text};

/// Maximum length of an id in the Flow Tool API.
const MAX_API_ID_BYTES: usize = 128;

/// Serialized as its string, in journals and on the wire. The string is also hashed into idempotency keys and wait ids.
///
/// Cloning increments a reference count. Paths compare and hash as their strings do.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StepPath(Text);

/// One `/`-separated component of a [`StepPath`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathSegment<'a> {
    pub id: &'a str,
    pub item_index: Option<u32>,
}

impl<'a> PathSegment<'a> {
    /// Splits `segment` into an id and an index. Without a valid index suffix, the entire segment is the id.
    fn parse(segment: &'a str) -> Self {
        if let Some((id, digits)) = segment.strip_suffix(']').and_then(|rest| rest.split_once('['))
            && let Ok(index) = digits.parse()
        {
            Self { id, item_index: Some(index) }
        } else {
            Self { id: segment, item_index: None }
        }
    }
}

impl StepPath {
    /// The path of step `id` in the sub-flow that `parent` invokes, or in the main flow if `parent` is `None`.
    pub fn new(parent: Option<&Self>, id: &Text, item_index: Option<u32>) -> Self {
        Self(match (parent, item_index) {
            (None, None) => id.clone(),
            (None, Some(index)) => format!("{id}[{index}]").into(),
            (Some(Self(parent)), None) => format!("{parent}/{id}").into(),
            (Some(Self(parent)), Some(index)) => format!("{parent}/{id}[{index}]").into(),
        })
    }

    /// The path of step `id` in the sub-flow that this step invokes.
    pub fn join_child(&self, id: &Text) -> Self {
        Self::new(Some(self), id, None)
    }

    /// The path of step `id` in the same flow invocation as this step.
    pub fn with_step_id(&self, id: &Text) -> Self {
        Self::new(self.parent().as_ref(), id, None)
    }

    /// The path of item `index` of this `foreach` step.
    pub fn with_item_index(&self, index: u32) -> Self {
        Self::new(None, &self.0, Some(index))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The segments, outermost first. There is always at least one.
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = PathSegment<'_>> {
        self.0.split('/').map(PathSegment::parse)
    }

    /// The id of the main flow's step that is, or contains, this step.
    pub fn top_level_id(&self) -> &str {
        self.segments().next().map_or("", |segment| segment.id)
    }

    /// The index of the last segment: `Some(2)` for `each[2]`, but `None` for `each[2]/inner`.
    pub fn item_index(&self) -> Option<u32> {
        self.segments().next_back()?.item_index
    }

    /// Whether any segment is a `foreach` item.
    pub fn is_within_item(&self) -> bool {
        self.segments().any(|segment| segment.item_index.is_some())
    }

    /// The step that invokes this step's flow: `each[2]` for `each[2]/inner`. `None` in the main flow.
    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('/').map(|(parent, _)| parent.into())
    }

    /// The `foreach` step of an item: `each` for `each[2]`. `None` if this path is not an item.
    pub fn foreach_step(&self) -> Option<Self> {
        self.item_index()?;
        self.0.rsplit_once('[').map(|(step, _)| step.into())
    }

    /// The innermost other path that [contains](Self::contains) this one: an item's `foreach` step, otherwise the parent.
    pub fn container(&self) -> Option<Self> {
        self.foreach_step().or_else(|| self.parent())
    }

    /// This path, then its parent, and so on up to the main flow, as in [`std::path::Path::ancestors`].
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// Whether `other` is this step, one of its items, or a step in a sub-flow that either invokes.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.strip_prefix(&*self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with(['[', '/']))
    }

    /// The range of all paths in the sub-flow that this step invokes, at any depth. It excludes this step's items.
    pub fn descendant_range(&self) -> Range<Self> {
        // `0` is the character after `/`.
        Self(format!("{}/", self.0).into())..Self(format!("{}0", self.0).into())
    }

    /// The path that all items share: `each/inner` for `each[2]/inner`.
    pub fn without_item_indexes(&self) -> Self {
        Self(self.segments().map(|segment| segment.id).collect::<Vec<_>>().join("/").into())
    }

    /// The step's id in the Flow Tool API: `each.2.inner` for `each[2]/inner`.
    pub fn to_api_id(&self) -> Text {
        encode_api_id(&self.0)
    }
}

/// Encodes `name`, which may contain a step path, as an id of the Flow Tool API. The result is stored in journals.
///
/// An id longer than 128 bytes is replaced by a hash of `name` and a suffix of the id.
pub fn encode_api_id(name: &str) -> Text {
    let id = name.replace(['[', '/'], ".").replace(']', "");
    if id.len() <= MAX_API_ID_BYTES {
        return id.into();
    }
    let hash_prefix = format!("{:.16}-", Digest::hash_bytes(name).to_hex());
    let suffix_start = id.ceil_char_boundary(id.len() - (MAX_API_ID_BYTES - hash_prefix.len()));
    (hash_prefix + &id[suffix_start..]).into()
}

impl From<&str> for StepPath {
    fn from(path: &str) -> Self {
        Self(path.into())
    }
}

impl From<Text> for StepPath {
    fn from(path: Text) -> Self {
        Self(path)
    }
}

impl From<StepPath> for Text {
    fn from(path: StepPath) -> Self {
        path.0
    }
}

impl Borrow<str> for StepPath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for StepPath {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

impl fmt::Debug for StepPath {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(&self.0, formatter)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const SEED_COUNT: u64 = 2_000;

    type Segments = Vec<(Text, Option<u32>)>;

    /// The ids share prefixes, and include the characters that sort next to `/`.
    fn generate_segments(rng: &mut Rng) -> Segments {
        const IDS: [&str; 5] = ["a", "a0", "a.1", "a-b", "b"];
        const INDEXES: [Option<u32>; 4] = [None, None, Some(1), Some(10)];
        (0..rng.usize(1..4)).map(|_| (rng.choice(IDS).unwrap().into(), rng.choice(INDEXES).unwrap())).collect()
    }

    fn build_path(segments: &[(Text, Option<u32>)]) -> Option<StepPath> {
        segments.iter().fold(None, |parent, (id, index)| Some(StepPath::new(parent.as_ref(), id, *index)))
    }

    #[test]
    fn accessors_return_the_segments_that_built_the_path() {
        for seed in 0..SEED_COUNT {
            let segments = generate_segments(&mut Rng::with_seed(seed));
            let path = build_path(&segments).unwrap();
            let ((id, item_index), outer_segments) = segments.split_last().unwrap();

            let parsed: Segments = path.segments().map(|segment| (segment.id.into(), segment.item_index)).collect();
            assert_eq!(parsed, segments);
            assert_eq!(path.top_level_id(), &*segments[0].0);
            assert_eq!(path.item_index(), *item_index);
            assert_eq!(path.is_within_item(), segments.iter().any(|(_, index)| index.is_some()));
            assert_eq!(path.parent(), build_path(outer_segments));
            assert_eq!(path.foreach_step(), item_index.map(|_| path.with_step_id(id)));
            assert_eq!(path.join_child(id).container().as_ref(), Some(&path));
            assert_eq!(path.with_step_id(id).with_item_index(7).container(), Some(path.with_step_id(id)));
            let expected_ancestors = (1..=segments.len()).rev().filter_map(|length| build_path(&segments[..length]));
            assert!(path.ancestors().eq(expected_ancestors), "{path}");
            let unindexed: Segments = segments.iter().map(|(id, _)| (id.clone(), None)).collect();
            assert_eq!(Some(path.without_item_indexes()), build_path(&unindexed));
        }
    }

    #[test]
    fn containment_and_descendant_range_agree_with_traversal() {
        let mut descendant_count = 0;
        for seed in 0..SEED_COUNT {
            let rng = &mut Rng::with_seed(seed);
            let [outer, inner] = [(); 2].map(|()| build_path(&generate_segments(rng)).unwrap());
            let is_contained =
                std::iter::successors(Some(inner.clone()), StepPath::container).any(|path| path == outer);
            let is_descendant = inner.ancestors().skip(1).any(|path| path == outer);
            assert_eq!(outer.contains(&inner), is_contained, "{outer} {inner}");
            assert_eq!(outer.descendant_range().contains(&inner), is_descendant, "{outer} {inner}");
            descendant_count += usize::from(is_descendant);
        }
        assert!(descendant_count > 10, "only {descendant_count} generated paths were descendants");
    }

    #[test]
    fn malformed_paths_do_not_panic() {
        const FRAGMENTS: [&str; 9] = ["a", "/", "[", "]", "[1]", "-1", "99999999999", "é", "日本"];
        for seed in 0..SEED_COUNT {
            let rng = &mut Rng::with_seed(seed);
            let max_length = if seed % 4 == 0 { 120 } else { 6 };
            let string: String = (0..rng.usize(..max_length)).filter_map(|_| rng.choice(FRAGMENTS)).collect();
            let path = StepPath::from(&*string);
            assert!(string.starts_with(path.top_level_id()), "{path}");
            assert_eq!(path.ancestors().count(), path.without_item_indexes().segments().count(), "{path}");
            assert!(path.container().is_none_or(|container| container.contains(&path)), "{path}");
            assert!(path.to_api_id().len() <= MAX_API_ID_BYTES, "{path}");
        }
    }

    #[test]
    fn stored_forms_are_stable() {
        let path = StepPath::from("each").with_item_index(2).join_child(&"inner".into());
        assert_eq!(serde_json::to_string(&path).unwrap(), r#""each[2]/inner""#);
        assert_eq!(serde_json::from_str::<StepPath>(r#""each[2]/inner""#).unwrap(), path);
        assert_eq!(&*path.to_api_id(), "each.2.inner");
        let long_name = "a".repeat(129);
        assert_eq!(
            *encode_api_id(&long_name),
            format!("{:.16}-{}", Digest::hash_bytes(&long_name).to_hex(), "a".repeat(111))
        );
    }
}
