//! Limits of the HTTP API and MCP. Limits on inputs and results are in [`weir_spec::limits`].

use std::{num::NonZeroU32, time::Duration};

weir_spec::declare_limits! {
    /// Requests per second for one principal, unless `requests_per_second` is set.
    #[unit(Count)]
    pub const DEFAULT_REQUESTS_PER_SECOND: NonZeroU32 = NonZeroU32::new(250_000).unwrap();

    /// Open connections; more wait in the listen backlog.
    #[unit(Count)]
    pub const MAX_CONNECTIONS: usize = 50_000;

    /// File descriptors reserved for steps and the journal, or half of the system's limit if that is less.
    #[unit(Count)]
    pub const RESERVED_FILE_DESCRIPTORS: usize = 4_096;

    /// Size of a request's headers.
    #[unit(Bytes)]
    pub const MAX_HEADER_BYTES: usize = 64 << 10;

    /// Size of a request's body.
    #[unit(Bytes)]
    pub const MAX_REQUEST_BYTES: usize = 1 << 20;

    /// Time for a TLS handshake, a request's headers (including the idle time before them), or its body.
    #[unit(Milliseconds)]
    pub const READ_TIMEOUT: Duration = Duration::from_secs(120);

    /// Time that a call may ask to wait for its run.
    #[unit(Milliseconds)]
    pub const MAX_WAIT: Duration = Duration::from_secs(25);

    /// Time that a call waits by default, and that an event stream stays open.
    #[unit(Milliseconds)]
    pub const DEFAULT_WAIT: Duration = Duration::from_millis(24_500);

    /// Time for responses in progress to finish at shutdown.
    #[unit(Milliseconds)]
    pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

    /// Queued runs of one deployment, unless it sets `queue`.
    #[unit(Count)]
    pub const DEFAULT_QUEUE_CAPACITY: usize = 1_000;

    /// Runs in a listing.
    #[unit(Count)]
    pub const MAX_LISTED_RUNS: usize = 200;

    /// Most recent runs that a listing scans.
    #[unit(Count)]
    pub const MAX_SCANNED_RUNS: usize = 2_000;

    /// Nesting depth of any message.
    #[unit(Count)]
    pub const MAX_MESSAGE_DEPTH: usize = 64;

    /// JSON values in a catalog or a receipt.
    #[unit(Count)]
    pub const MAX_ENVELOPE_NODES: usize = 266_240;

    /// Size of a catalog or a receipt.
    #[unit(Bytes)]
    pub const MAX_ENVELOPE_BYTES: usize = 17_039_360;

    /// UTF-16 code units in a tool's description.
    #[unit(Count)]
    pub const MAX_DESCRIPTION_UTF16_UNITS: usize = 4_096;

    /// Tools in the v1 catalog, and a tool's effects, gates and verdicts.
    #[unit(Count)]
    pub const MAX_CATALOG_ITEMS: usize = 64;

    /// Gates, or artifacts, in a receipt; its `report` lists all of them.
    #[unit(Count)]
    pub const MAX_RECEIPT_ITEMS: usize = 128;

    /// Transcripts in a receipt.
    #[unit(Count)]
    pub const MAX_RECEIPT_TRANSCRIPTS: usize = 64;

    /// UTF-16 code units in one event.
    #[unit(Count)]
    pub const MAX_EVENT_UTF16_UNITS: usize = 65_536;

    /// Data sent on one connection of an event stream.
    #[unit(Bytes)]
    pub const MAX_EVENT_STREAM_BYTES: usize = 4 << 20;

    /// Flows that MCP lists; with more, it lists one tool to find a flow and one to run it.
    #[unit(Count)]
    pub const MAX_MCP_LISTED_FLOWS: usize = 25;

    /// MCP sessions of one principal.
    #[unit(Count)]
    pub const MAX_MCP_SESSIONS: usize = 4_096;

    /// Time that an MCP session may be idle.
    #[unit(Milliseconds)]
    pub const MCP_SESSION_IDLE_TIMEOUT: Duration = Duration::from_secs(3_600);

    /// One message to `weir mcp`.
    #[unit(Bytes)]
    pub const MAX_MCP_LINE_BYTES: usize = 16 << 20;

    /// Finished steps that await an MCP progress notification; older ones get none.
    #[unit(Count)]
    pub const MAX_MCP_PROGRESS_BACKLOG: usize = 1_000;

    /// Part of an artifact in one MCP response.
    #[unit(Bytes)]
    pub const MAX_MCP_ARTIFACT_BYTES: usize = 48 << 10;

    /// Time that a dropped MCP call waits for its retry.
    #[unit(Milliseconds)]
    pub const MCP_RETRY_WINDOW: Duration = Duration::from_secs(600);

    /// Dropped MCP calls of one principal that wait for a retry.
    #[unit(Count)]
    pub const MAX_DROPPED_MCP_CALLS: usize = 10_000;

    /// Finished runs whose spans wait for the collector; the spans of more are dropped with a warning.
    #[unit(Count)]
    pub const MAX_QUEUED_TRACES: usize = 100_000;

    /// Time that a batch of spans is retried before it is dropped with a warning.
    #[unit(Milliseconds)]
    pub const SPAN_RETRY_TIMEOUT: Duration = Duration::from_secs(60);

    /// Time for sending the queued spans at shutdown.
    #[unit(Milliseconds)]
    pub const TRACE_FLUSH_TIMEOUT: Duration = Duration::from_secs(9);
}

/// Nesting depth of an input, which is one level inside an invoke body.
pub(crate) const MAX_INPUT_DEPTH: usize = MAX_MESSAGE_DEPTH - 1;

/// Nesting depth of a manifest, which is three levels inside a catalog.
pub(crate) const MAX_MANIFEST_DEPTH: usize = MAX_MESSAGE_DEPTH - 3;
