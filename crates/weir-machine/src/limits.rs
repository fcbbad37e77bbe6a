//! Limits on one run.

weir_spec::declare_limits! {
    /// Items of a `foreach`.
    #[unit(Count)]
    pub const MAX_FOREACH_ITEMS: usize = 1_000_000;

    /// Steps and `foreach` items in one run, including sub-flows.
    #[unit(Count)]
    pub const MAX_RUN_TASKS: usize = 5_000_000;

    /// Size of a served result, as compact JSON, unless v1's `invoke` started the run.
    #[unit(Bytes)]
    pub const MAX_LARGE_RESULT_BYTES: usize = 16 << 20;

    /// Nesting depth of a served result (an input may have one more level).
    #[unit(Count)]
    pub const MAX_WIRE_RESULT_DEPTH: usize = 62;
}
