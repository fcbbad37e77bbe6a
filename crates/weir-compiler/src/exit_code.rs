//! The `exit_code` of each generated `assert` step. The values are part of FlowSpecs and their digests.

/// The input of a TypeScript flow fails its schema's refinements.
pub const INVALID_INPUT: u8 = 2;
/// A loop reaches `max` iterations before `until` is true.
pub const LOOP_LIMIT: u8 = 9;
