//! Limits on what one page displays, so that its cost does not grow with a run or with the number of runs.

use std::num::NonZeroUsize;

weir_spec::declare_limits! {
    /// Runs in one page of a list.
    #[unit(Count)]
    pub const RUNS_PER_PAGE: usize = 50;

    /// Steps in one page of a timeline.
    #[unit(Count)]
    pub const STEPS_PER_PAGE: usize = 200;

    /// Items, iterations or nested steps in one page of a step.
    #[unit(Count)]
    pub const CHILD_STEPS_PER_PAGE: usize = 50;

    /// Parked runs in one page of the inbox.
    #[unit(Count)]
    pub const PARKED_RUNS_PER_PAGE: usize = 20;

    /// Most recent journal entries displayed for a step.
    #[unit(Count)]
    pub const MAX_DISPLAYED_ENTRIES: usize = 100;

    /// Open waits displayed for one run; the others appear as these are answered.
    #[unit(Count)]
    pub const MAX_DISPLAYED_WAITS: usize = 20;

    /// Displayed part of a value, or of the end of a step's log; the entire value can be downloaded.
    #[unit(Bytes)]
    pub const MAX_DISPLAYED_BYTES: usize = 16 << 10;

    /// Signed-in browsers; one more evicts the least recently used session.
    #[unit(Count)]
    pub const MAX_SESSIONS: NonZeroUsize = NonZeroUsize::new(1_024).unwrap();

    /// Size of the sign-in form.
    #[unit(Bytes)]
    pub const MAX_SIGN_IN_BYTES: usize = 16 << 10;
}

/// Largest count that the inbox's badge displays.
pub(super) const MAX_BADGE_COUNT: usize = 99;

/// A larger value is not loaded from the blob store for a page.
pub(super) const MAX_LOADED_BYTES: usize = 1 << 20;

/// An object with more fields is displayed as one JSON document.
pub(super) const MAX_DISPLAYED_FIELDS: usize = 24;

/// Runs whose journals are cached, so that a page that polls one reads only new entries.
pub(super) const MAX_CACHED_RUNS: NonZeroUsize = NonZeroUsize::new(8).unwrap();
