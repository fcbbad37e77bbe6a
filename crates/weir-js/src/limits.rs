//! Limits on evaluating a TypeScript definition.

use std::time::Duration;

weir_spec::declare_limits! {
    /// Time to evaluate a definition.
    #[unit(Milliseconds)]
    pub const DEFINITION_TIMEOUT: Duration = Duration::from_secs(5);

    /// Memory to evaluate a definition.
    #[unit(Bytes)]
    pub const MAX_DEFINITION_MEMORY_BYTES: usize = 512 << 20;

    /// Size of one module that a definition imports.
    #[unit(Bytes)]
    pub const MAX_MODULE_BYTES: u64 = 16 << 20;

    /// Nesting depth of brackets in a module.
    #[unit(Count)]
    pub const MAX_BRACKET_DEPTH: usize = 1_000;

    /// Nesting depth of a definition's export.
    #[unit(Count)]
    pub const MAX_EXPORT_DEPTH: usize = 64;

    /// Values in a definition's export; an object that is referenced twice counts twice.
    #[unit(Count)]
    pub const MAX_EXPORT_VALUES: usize = 5_000_000;

    /// Total size of the strings in a definition's export.
    #[unit(Bytes)]
    pub const MAX_EXPORT_BYTES: usize = 256 << 20;

    /// Time to check that a `js` step's `code` is a function.
    #[unit(Milliseconds)]
    pub const FUNCTION_CHECK_TIMEOUT: Duration = Duration::from_secs(1);
}

/// Stack size of the parser thread, which recurses for each bracket. Most of it is reserved but never committed.
pub(crate) const PARSER_STACK_BYTES: usize = 256 << 20;
