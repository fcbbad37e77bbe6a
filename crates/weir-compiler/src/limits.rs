//! Limits on a flow's source, and on what compiling it may generate.

weir_spec::declare_limits! {
    /// Size of one flow file.
    #[unit(Bytes)]
    pub const MAX_SOURCE_BYTES: usize = 64 << 20;

    /// Nesting depth of a flow file.
    #[unit(Count)]
    pub const MAX_SOURCE_DEPTH: usize = 64;

    /// Nodes that YAML aliases may expand to.
    #[unit(Count)]
    pub const MAX_ALIAS_NODES: usize = 2_000_000;

    /// Steps in one flow, with loops unrolled.
    #[unit(Count)]
    pub const MAX_STEPS: usize = 200_000;

    /// Expression nodes and edges that lowering branches and loops may add.
    #[unit(Count)]
    pub const MAX_LOWERED_NODES: usize = 5_000_000;

    /// Nodes in one inferred type.
    #[unit(Count)]
    pub const MAX_TYPE_NODES: usize = 200_000;

    /// Artifacts and handoffs of one flow's sub-flows that are checked for name collisions.
    #[unit(Count)]
    pub const MAX_SUBFLOW_OUTPUT_FILES: usize = 10_000;

    /// Comparisons among one flow's repeated artifact and handoff names; later collisions are not reported.
    #[unit(Count)]
    pub const MAX_NAME_COMPARISONS: usize = 20_000_000;

    /// Iterations of a `repeat`.
    #[unit(Count)]
    pub const MAX_LOOP_ITERATIONS: usize = 1_000;

    /// `concurrency` of a `foreach`.
    #[unit(Count)]
    pub const MAX_FOREACH_CONCURRENCY: usize = 10_000;

    /// `retry` of a step.
    #[unit(Count)]
    pub const MAX_RETRIES: usize = 10_000;
}
