//! The exit codes of `weir`, which match Relay's.

/// The manual's table of exit codes is generated from the variants' doc comments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumMessage, strum::VariantArray)]
#[repr(u8)]
pub(crate) enum ExitCode {
    /// The run failed or was cancelled, or a package failed a check. An `assert` step may specify another code.
    Failed = 1,
    /// The flow, its input or the command line is invalid, and no step ran.
    InvalidInput = weir_compiler::exit_code::INVALID_INPUT,
    /// A model provider or an agent rejected the credentials.
    Authentication = 3,
    /// A model or an agent returned no JSON that matches the schema.
    InvalidResponse = 4,
    /// A step or a wait timed out.
    Timeout = 5,
    /// A model's provider is unknown or has no API key, or an agent is not installed.
    NoProvider = 6,
    /// The state directory, a file or a registry cannot be read or written.
    Io = 7,
    /// A model or an agent exceeded a rate limit.
    RateLimited = 8,
    /// A loop reached its iteration limit.
    LoopLimit = weir_compiler::exit_code::LOOP_LIMIT,
    /// The run is parked: it is waiting for user input.
    Parked = 75,
    /// The run was interrupted, and can be resumed.
    Interrupted = 130,
}
