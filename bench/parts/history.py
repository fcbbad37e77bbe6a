"""Latency as the database grows, and the time that a server takes to recover runs after a crash."""

import json
import signal
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import processes, timing
from harness.flows import write_approval_flow, write_flow, write_one_step_flow
from harness.http_client import Connection, build_request
from harness.load import Endpoint, generate_load
from harness.measurement import Measurement
from harness.server import start_server
from harness.settings import SERVICE_URL, WEIR, scale_count

CLIENT_COUNT = 64
PAGES = ["/runs", "/runs?state=parked", "/runs?flow=gate", "/runs?flow=one&state=failed", "/inbox"]


def measure_growth(scratch_directory: Path) -> Iterator[Measurement]:
    flow_file, stored_count = write_one_step_flow(scratch_directory), 0
    parked = timing.time_command(
        scratch_directory, WEIR, "run", write_approval_flow(scratch_directory), "0", "--format", "json", exit_code=75
    )
    oldest_run_id = json.loads(parked.output)["run_id"]
    for target_count in (scale_count(10_000), scale_count(100_000), scale_count(1_000_000)):

        def build_measurement(
            row: str, value: float, unit: str = "ms", column: str = f"{target_count:,} runs"
        ) -> Measurement:
            return Measurement("history", row, column, value, unit)

        with start_server(scratch_directory, flow_file) as server:
            add_runs = partial(generate_load, Endpoint(server.port, "/tools/one", 1, 1), CLIENT_COUNT, 600)
            stored_count += add_runs(target_count - target_count // 2 - stored_count).run_count
            load = add_runs(target_count - stored_count)
            stored_count += load.run_count
            yield build_measurement(f"Admitting the later half, {CLIENT_COUNT} clients", load.runs_per_second, "runs/s")
            # The server may have closed its first connection as idle during the load.
            connection = Connection(server.port)
            page_fetchers = [
                partial(connection.send_request, build_request(path, token=server.operator_token)) for path in PAGES
            ]
            yield build_measurement("The slowest list page, first view", max(map(timing.time_call_ms, page_fetchers)))
        start_time = time.perf_counter()
        with start_server(scratch_directory, flow_file) as server:
            server.assert_result(build_request("/tools/one", {"n": 0}), 1)
            yield build_measurement("Launch to first reply, after `kill -9`", (time.perf_counter() - start_time) * 1e3)
        for row, arguments in {
            "`run`": ["run", flow_file, "0"],
            "`runs`": ["runs"],
            "`runs --state parked`": ["runs", "--state", "parked"],
            "`show ID`": ["show", oldest_run_id],
            "`show PREFIX`": ["show", oldest_run_id[:10]],
            "`prune`, with nothing old enough": ["prune"],
        }.items():
            yield build_measurement(
                row,
                timing.select_median(
                    partial(timing.time_weir, scratch_directory, *arguments), budget_ms=200, max_samples=9
                ).ms,
            )
        yield build_measurement("On disk", (scratch_directory / ".weir/weir.db").stat().st_size / 2**20, "MiB")


def measure_recovery(scratch_directory: Path) -> Iterator[Measurement]:
    for count in (scale_count(1_000), scale_count(10_000)):
        directory = scratch_directory / str(count)
        file = write_flow(directory, "fetch", [{"id": "get", "use": "http", "with": {"url": SERVICE_URL}}])

        def count_runs(state: str, limit: int, directory: Path = directory) -> int:
            return timing.time_weir(
                directory, "runs", "--state", state, "--limit", str(limit), "--format", "json"
            ).output.count('"run_id"')

        with processes.start_service() as service, start_server(directory, file) as server:
            service.send_signal(signal.SIGSTOP)
            server.start_runs("fetch", count, "?wait_ms=0")
        assert not count_runs("completed", 1), "a run completed before the crash"
        with processes.start_service():
            start_time = time.perf_counter()
            with start_server(directory, file):
                while count_runs("running", 1):
                    time.sleep(0.02)
                ms = (time.perf_counter() - start_time) * 1e3
        assert count_runs("completed", count) == count
        yield Measurement(
            "features", f"Restart, and finish {count:,} runs that were in an `http` step", "Figure", ms, "ms"
        )
