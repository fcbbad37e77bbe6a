"""Closed-loop load from native/loadgen.c. Each request has a new idempotency key, and each response is validated."""

import json
import subprocess
from collections.abc import Callable
from typing import NamedTuple

from .settings import TOKEN, get_tool_path


class Endpoint(NamedTuple):
    """An endpoint whose response to `{"n": N}` contains `{"result": N * multiplier + addend}`."""

    port: int
    path: str
    multiplier: int
    addend: int


class LoadResult(NamedTuple):
    run_count: int
    runs_per_second: float
    median_ms: float


class LoadError(Exception):
    pass


def generate_load(
    endpoint: Endpoint,
    client_count: int,
    duration_seconds: float,
    max_runs: int = 10_000_000,
    on_poll: Callable[[int], object] = lambda generator_pid: None,
) -> LoadResult:
    """Calls `on_poll` every 0.5 s with the load generator's process id."""
    headers = (
        f"POST {endpoint.path} HTTP/1.1\r\nHost: 127.0.0.1:{endpoint.port}\r\ncontent-type: application/json\r\n"
        f"authorization: Bearer {TOKEN}\r\nidempotency-key: {{id}}\r\n"
    )
    numeric_arguments = map(
        str, (endpoint.port, client_count, duration_seconds, max_runs, endpoint.multiplier, endpoint.addend)
    )
    command = [str(get_tool_path("loadgen")), *numeric_arguments, headers, '{"n":{n}}', '{"result":{expected}}']
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as generator:
        while True:
            try:
                output, stderr = generator.communicate(timeout=0.5)
                break
            except subprocess.TimeoutExpired:
                on_poll(generator.pid)
    counts = json.loads(output or "{}")
    if not counts.get("ok") or counts["mismatches"] or counts["errors"] or counts["unfinished"]:
        raise LoadError(f"{endpoint.path}: {output} {stderr}")
    return LoadResult(counts["ok"], counts["runs_per_s"], counts["p50_ms"])
