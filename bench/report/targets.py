"""Weir's performance targets, by table and row."""

# Minimum speedup over the best peer.
MIN_SPEEDUPS = {
    ("engines", "chain10, 64 clients"): 20,
    ("engines", "chain10, 1 client"): 15,
    ("engines", "chain10-exec, 64 clients"): 4,
    ("engines", "chain10-exec, 1 client"): 2,
    ("engines", "chain10-http, 64 clients"): 4,
    ("engines", "chain10-http, 1 client"): 4,
    ("engines", "fan100, 64 clients"): 20,
    ("engines", "Launch to first reply"): 10,
    ("commands", "`check`, 10,000 steps (actionlint)"): 2,
    ("commands", "`validate` (Relay)"): 20,
    ("commands", "`run`, 1 script (Relay)"): 20,
    ("commands", "`run`, 100 scripts (Relay)"): 15,
    ("commands", "`run`, 1 script, peak memory (Relay)"): 4,
    ("cluster", "chain10, 64 clients"): 3,
    ("cluster", "chain10, 1 client"): 3,
    ("cluster", "chain10-exec, 64 clients"): 1,
    ("cluster", "chain10-exec, 1 client"): 1,
}

# Maximum value, in the row's unit.
MAX_VALUES = {
    ("engines", "Memory, idle"): 20,
    ("engines", "Memory, under chain10"): 40,
    ("features", "A `js` step"): 0.3,
    ("features", "A `prompt` step, with the mock server's own time"): 2,
    ("features", "Added by a `sandbox`"): 1,
    ("features", "Added by a `sandbox` whose paths hold `.weir`"): 1,
    ("features", "A one-step call over v1"): 1,
    ("features", "A one-step call over MCP"): 1,
    ("features", "A server with 100,000 parked runs"): 50,
    ("features", "A server with 10,000 open event streams"): 200,
    ("features", "`search`, 10,000 entries that all match"): 50,
    ("features", "`compile`, 50 locked dependencies in YAML"): 50,
    ("features", "`compile`, 50 locked dependencies in TypeScript"): 50,
    ("features", "The slowest page of a run with 10,000 elements, first view"): 50,
    ("features", "The language server's diagnostics, 1,000 steps"): 20,
    ("features", "The language server's completion, 1,000 steps"): 20,
}
