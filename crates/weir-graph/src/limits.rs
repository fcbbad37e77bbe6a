//! Limits on a rendered graph.

weir_spec::declare_limits! {
    /// Steps drawn in a graph; the rest are only counted.
    #[unit(Count)]
    pub const MAX_DRAWN_STEPS: usize = 300;
}
