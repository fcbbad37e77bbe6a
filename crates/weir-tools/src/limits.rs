//! Limits on a step's attempts.

use std::time::Duration;

weir_spec::declare_limits! {
    /// Concurrent scripts, agents and MCP calls in one process; more are queued.
    #[unit(Count)]
    pub const MAX_CHILD_PROCESSES: usize = 256;

    /// Concurrent HTTP and model requests in one process; more are queued.
    #[unit(Count)]
    pub const MAX_CONCURRENT_HTTP_REQUESTS: usize = 1_024;

    /// Concurrent `js` steps in one process; more are queued.
    #[unit(Count)]
    pub const MAX_CONCURRENT_JS_STEPS: usize = 16;

    /// Live log of one stream of an attempt; the rest is in the step's output, or is logged if the attempt fails.
    #[unit(Bytes)]
    pub const MAX_LIVE_LOG_BYTES: usize = 1 << 20;

    /// Part of a run's log that is read into memory at a time.
    #[unit(Bytes)]
    pub const LOG_PAGE_BYTES: usize = 4 << 20;

    /// Output or response that a failure's message quotes.
    #[unit(Bytes)]
    pub const MAX_EXCERPT_BYTES: usize = 1_000;

    /// Redirects that an `http` step follows.
    #[unit(Count)]
    pub const MAX_REDIRECTS: usize = 10;

    /// Memory for a `js` step.
    #[unit(Bytes)]
    pub const MAX_JS_MEMORY_BYTES: usize = 256 << 20;

    /// Time for a `js` step that has no `timeout`.
    #[unit(Milliseconds)]
    pub const DEFAULT_JS_TIMEOUT_MS: usize = 10_000;

    /// Time for an `http`, `prompt` or MCP step that has no `timeout`.
    #[unit(Milliseconds)]
    pub const DEFAULT_REQUEST_TIMEOUT_MS: u64 = 600_000;

    /// Time for a step to connect.
    #[unit(Milliseconds)]
    pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

    /// Time from SIGTERM to SIGKILL, for a step that has no `kill_timeout`.
    #[unit(Milliseconds)]
    pub const TERMINATION_GRACE_PERIOD: Duration = Duration::from_secs(2);

    /// Time after a signal terminates a step's program within which Weir's own shutdown makes that an interruption.
    #[unit(Milliseconds)]
    pub const SHUTDOWN_SIGNAL_WINDOW: Duration = Duration::from_secs(2);

    /// Time that a program's descendants may hold its output open after it exits.
    #[unit(Milliseconds)]
    pub const PIPE_CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

    /// Time that an additional MCP server, started for a run's concurrent calls, stays open while idle.
    #[unit(Milliseconds)]
    pub const MCP_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

    /// Size of one message from an MCP server.
    #[unit(Bytes)]
    pub const MAX_MCP_MESSAGE_BYTES: usize = 16 << 20;

    /// Idle MCP servers in the pool.
    #[unit(Count)]
    pub const MAX_IDLE_MCP_SESSIONS: usize = 32;

    /// Time for an MCP server to list its tools, outside a step.
    #[unit(Milliseconds)]
    pub const MCP_LIST_TOOLS_TIMEOUT: Duration = Duration::from_secs(60);

    /// Time for an agent's CLI to report its version to `weir doctor`.
    #[unit(Milliseconds)]
    pub const VERSION_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

    /// Nesting depth of a schema that a provider enforces; Weir still validates against a deeper one.
    #[unit(Count)]
    pub const MAX_STRICT_SCHEMA_DEPTH: usize = 10;

    /// Nodes in a schema that a provider enforces; Weir still validates against a larger one.
    #[unit(Count)]
    pub const MAX_STRICT_SCHEMA_NODES: usize = 5_000;

    /// Total size of the secrets that one attempt returns.
    #[unit(Bytes)]
    pub const MAX_RETURNED_SECRET_BYTES: usize = 64 << 10;

    /// Minimum characters of an encryption key.
    #[unit(Count)]
    pub const MIN_ENCRYPTION_KEY_CHARS: usize = 32;
}
