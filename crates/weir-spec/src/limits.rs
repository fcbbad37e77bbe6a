//! Limits on values and expressions, and [`declare_limits!`](crate::declare_limits), with which every crate declares
//! its own in its `limits.rs`.

use std::{
    num::{NonZeroU32, NonZeroUsize},
    time::Duration,
};

/// One row of docs/limits.md.
pub struct Limit {
    pub description: &'static str,
    pub unit: Unit,
    pub value: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Count,
    Bytes,
    Milliseconds,
}

/// The type of a limit's constant.
pub trait LimitValue {
    fn to_u64(self) -> u64;
}

impl LimitValue for u64 {
    fn to_u64(self) -> u64 {
        self
    }
}

impl LimitValue for usize {
    fn to_u64(self) -> u64 {
        self as u64
    }
}

impl LimitValue for NonZeroU32 {
    fn to_u64(self) -> u64 {
        self.get().into()
    }
}

impl LimitValue for NonZeroUsize {
    fn to_u64(self) -> u64 {
        self.get() as u64
    }
}

/// In milliseconds.
impl LimitValue for Duration {
    fn to_u64(self) -> u64 {
        self.as_millis() as u64
    }
}

/// Declares constants, and a `list_limits` function that returns a [`Limit`] for each. Every constant needs a [`Unit`]
/// and a doc comment, which is its description in the manual.
#[macro_export]
macro_rules! declare_limits {
    ($($(#[doc = $doc:literal])+ #[unit($unit:ident)] pub const $name:ident: $type:ty = $value:expr;)+) => {
        $($(#[doc = $doc])+ pub const $name: $type = $value;)+

        /// Returns the limits of this module that the manual lists.
        pub fn list_limits() -> Vec<$crate::limits::Limit> {
            vec![$($crate::limits::Limit {
                description: concat!($($doc),+).trim(),
                unit: $crate::limits::Unit::$unit,
                value: $crate::limits::LimitValue::to_u64($name),
            }),+]
        }
    };
}

declare_limits! {
    /// Nesting depth of an expression.
    #[unit(Count)]
    pub const MAX_EXPRESSION_DEPTH: usize = 100;

    /// Nesting depth of a template.
    #[unit(Count)]
    pub const MAX_TEMPLATE_DEPTH: usize = 64;

    /// Nesting depth of sub-flows.
    #[unit(Count)]
    pub const MAX_FLOW_DEPTH: usize = 32;

    /// Minimum characters of a secret that is masked in every step's output.
    #[unit(Count)]
    pub const MIN_LONG_SECRET_CHARS: usize = 16;

    /// A run's most recent returned secrets, which are also masked in the steps that do not receive them.
    #[unit(Count)]
    pub const MAX_MASKED_RETURNED_SECRETS: usize = 16;

    /// Size of one value.
    #[unit(Bytes)]
    pub const MAX_VALUE_BYTES: usize = 512 << 20;

    /// Nesting depth of a value.
    #[unit(Count)]
    pub const MAX_VALUE_DEPTH: usize = 100;

    /// JSON values in an input file, or in a step's output or response.
    #[unit(Count)]
    pub const MAX_PARSED_NODES: usize = 1 << 25;

    /// Memory for a template's data, or for an MCP call's arguments or structured result; an object needs 640 bytes.
    #[unit(Bytes)]
    pub const MAX_JSON_COPY_BYTES: usize = 1 << 30;

    /// Size of indented JSON in an artifact or a download; larger JSON is not indented.
    #[unit(Bytes)]
    pub const MAX_INDENTED_JSON_BYTES: usize = 512 << 20;

    /// Memory that one expression may allocate or scan.
    #[unit(Bytes)]
    pub const MAX_EVALUATION_BYTES: usize = 1 << 30;

    /// Size of standard output, standard error, `$WEIR_OUTPUT`, a decompressed HTTP response or a rendered template.
    #[unit(Bytes)]
    pub const MAX_OUTPUT_BYTES: usize = 128 << 20;

    /// A script's `kill_timeout`.
    #[unit(Milliseconds)]
    pub const MAX_KILL_TIMEOUT_MS: u64 = 3_600_000;

    /// Size of a served input, or of the result of v1's `invoke`, as canonical JSON.
    #[unit(Bytes)]
    pub const MAX_WIRE_BYTES: usize = 256 << 10;

    /// JSON values in a served input, or in the result of v1's `invoke`.
    #[unit(Count)]
    pub const MAX_WIRE_NODES: usize = 4_096;
}

/// Maximum size of an inline value. A larger value is written to the blob store and passed by reference.
pub const MAX_INLINE_BYTES: usize = 64 << 10;
