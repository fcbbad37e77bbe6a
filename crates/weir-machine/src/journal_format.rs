//! The version of a journal's semantics, which is fixed when its run is admitted.

use serde::{Deserialize, Serialize};
use weir_spec::Value;

/// The rules by which the scheduler produces a run's entries. Serialized as its number, in [`crate::RunConfig`].
///
/// [`crate::verify_journal`] recomputes a stored journal's entries, so a fix that changes a decision or an evaluation
/// needs a new variant, and must apply only to runs with `config.journal_format >= JournalFormat::ThatVariant`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub enum JournalFormat {
    /// The format of an admission that has no `journal_format` field.
    #[default]
    V1 = 1,
    /// Idempotency keys have generations, and an admission records its state directory.
    /// A `prompt` step has a higher default output limit, and a dated model has the price of its alias.
    /// Values keep their key order and their digits, and integer arithmetic is exact.
    V2 = 2,
}

impl JournalFormat {
    /// The format of new runs.
    pub const LATEST: Self = Self::V2;

    pub const fn number(self) -> u32 {
        self as u32
    }

    /// Converts `value`, which comes from outside the run, to what a journal of this format may contain.
    pub fn convert_value(self, value: Value) -> Value {
        if self >= Self::V2 { value } else { value.to_sorted_and_rounded() }
    }

    /// Whether a database, cluster or evidence file with `container_format` may contain journals of this format.
    ///
    /// The first release reads containers of format 1 and ignores an admission's format, so it would
    /// misread any later journal.
    pub const fn is_allowed_in(self, container_format: u32) -> bool {
        matches!(self, Self::V1) || container_format > 1
    }
}

impl From<JournalFormat> for u32 {
    fn from(format: JournalFormat) -> Self {
        format.number()
    }
}

impl TryFrom<u32> for JournalFormat {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        match number {
            1 => Ok(Self::V1),
            2 => Ok(Self::V2),
            _ => Err(format!("unknown journal format {number}")),
        }
    }
}
