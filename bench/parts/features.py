"""The cost of a step, a call, a parked run, a search, a web UI page and a language server request."""

import json
import random
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any

from harness import mock_provider, processes, timing
from harness.flows import (
    INCREMENT_IN_JS,
    RUN_TRUE,
    Step,
    build_chain,
    build_foreach_step,
    write_approval_flow,
    write_file,
    write_flow,
    write_one_step_flow,
)
from harness.http_client import Connection, build_request, read_message
from harness.measurement import Measurement
from harness.server import start_server
from harness.settings import WEIR, build_environment, scale_count, scale_duration


def build_measurement(row: str, value: float, unit: str = "ms") -> Measurement:
    return Measurement("features", row, "Figure", value, unit)


def measure_steps(scratch_directory: Path) -> Iterator[Measurement]:
    """Subtracts a short sequence's time from a long one's, so the result includes each sync but excludes start-up."""
    count, env = scale_count(500), mock_provider.start_mock_provider()

    def measure_step_ms(step: Step) -> float:
        def measure_min_ms(length: int) -> float:
            file = write_flow(scratch_directory, "steps", [build_foreach_step(length, step, concurrency=1)])
            return min(timing.time_command(scratch_directory, WEIR, "run", file, "0", env=env).ms for _ in range(3))

        return (measure_min_ms(count + 1) - measure_min_ms(1)) / count

    def measure_script_ms(**fields: object) -> float:
        return measure_step_ms({**RUN_TRUE, "idempotent": True, "with": {"run": ["/bin/true"], **fields}})

    yield build_measurement("A `js` step", measure_step_ms(INCREMENT_IN_JS))
    yield build_measurement("A `prompt` step, with the mock server's own time", measure_step_ms(mock_provider.PROMPT))
    yield build_measurement("A `script` step", unsandboxed_ms := measure_script_ms())
    yield build_measurement("Added by a `sandbox`", measure_script_ms(sandbox={}) - unsandboxed_ms)
    yield build_measurement(
        "Added by a `sandbox` whose paths hold `.weir`", measure_script_ms(sandbox={"read": ["."]}) - unsandboxed_ms
    )


def measure_serving(scratch_directory: Path) -> Iterator[Measurement]:
    with start_server(
        scratch_directory, write_one_step_flow(scratch_directory), write_approval_flow(scratch_directory)
    ) as server:
        for name, build_call in {"v1": server.build_v1_request, "MCP": server.build_mcp_request}.items():
            calls = [partial(server.assert_result, build_call("one", n), n + 1) for n in range(scale_count(2_000))]
            yield build_measurement(f"A one-step call over {name}", statistics.median(map(timing.time_call_ms, calls)))
    with start_server(scratch_directory, write_approval_flow(scratch_directory)) as server:
        count = scale_count(100_000)
        assert all(receipt["state"] == "parked" for receipt in server.start_runs("gate", count))
        yield build_measurement(
            f"A server with {count:,} parked runs", processes.read_resident_mib([server.pid]), "MiB"
        )
    with start_server(
        scratch_directory, write_flow(scratch_directory, "idle", [{"id": "a", "use": "sleep", "with": {"for": "1h"}}])
    ) as server:
        count, streams = scale_count(10_000), []
        for receipt in server.start_runs("idle", count, "?wait_ms=0"):
            streams.append(Connection(server.port).socket)
            streams[-1].sendall(build_request(receipt["events_url"]))
            assert streams[-1].recv(64).startswith(b"HTTP/1.1 200")
        time.sleep(scale_duration(1))
        initial_cpu_ms = processes.read_cpu_ms(server.pid)
        time.sleep(scale_duration(1))
        idle_cpu_ms, mib = processes.read_cpu_ms(server.pid) - initial_cpu_ms, processes.read_resident_mib([server.pid])
        # The server closes a stream after 25 s, so later measurements would be too low.
        assert not streams[0].recv(65_536).endswith(b"0\r\n\r\n"), "the first stream was closed before the measurement"
        yield build_measurement(f"A server with {count:,} open event streams", mib, "MiB")
        yield build_measurement("Its processor time in an idle second", idle_cpu_ms)


def generate_catalog(count: int) -> str:
    generator = random.Random(1)
    words = ["".join(generator.choices("abcdefghijklmnopqrstuvwxyz", k=generator.randint(3, 9))) for _ in range(5000)]

    def generate_text(length: int) -> str:
        return " ".join(generator.choices(words, k=length))

    flows = [
        {
            "name": f"flow-{index:05}",
            "version": "1.0.0",
            "displayName": generate_text(3),
            "description": generate_text(14),
            "tags": generate_text(4).split(),
            "audience": ["dev"],
            "estimatedCostUsd": {"min": 0.1, "max": 0.5},
            "estimatedDurationMin": {"min": 5, "max": 15},
            "readmeExcerpt": generate_text(100)[:500],
            "dist": {"tarball": f"packages/flow-{index:05}.tgz", "shasum": generator.randbytes(32).hex()},
        }
        for index in range(count)
    ]
    return json.dumps({"version": 1, "flows": flows}, indent=2)


def measure_packages(scratch_directory: Path) -> Iterator[Measurement]:
    for count in (scale_count(1_000), scale_count(10_000)):
        write_file(scratch_directory / "registry.json", generate_catalog(count))
        result = timing.time_weir_median(scratch_directory, "search", "flow", "--registry", ".")
        yield build_measurement(f"`search`, {count:,} entries that all match", result.ms)
    for language in ("YAML", "TypeScript"):
        directory, names = scratch_directory / language, [f"part-{index}" for index in range(scale_count(50))]
        uses = "".join(f"  - {{ id: {name}, use: {name}@^0.1.0 }}\n" for name in names)
        write_file(directory / "all.yaml", f"name: all\nsteps:\n{uses}")
        for name in names:
            timing.time_weir(directory, "new", name, "--template", "linear", "--language", language.lower())
            timing.time_weir(directory, "publish", name, "--registry", "registry")
            timing.time_weir(directory, "install", name, "--registry", "registry")
        timing.time_weir(directory, "compile", "all.yaml")
        # Compilation must use only the lock file and the cache.
        for source_name in ("registry", ".relay"):
            (directory / source_name).rename(directory / f"{source_name}-unused")
        result = timing.time_weir_median(directory, "compile", "all.yaml", "--check")
        yield build_measurement(f"`compile`, {len(names)} locked dependencies in {language}", result.ms)


def measure_pages(scratch_directory: Path) -> Iterator[Measurement]:
    for count in (scale_count(1_000), scale_count(10_000)):
        file = write_flow(scratch_directory, "wide", [build_foreach_step(count, INCREMENT_IN_JS)])
        run_id = json.loads(timing.time_weir(scratch_directory, "run", file, "0", "--format", "json").output)["run_id"]
        first_view_ms, later_view_ms = [], []
        for query in ("", "?step=each", f"?step=each%5B{count - 1}%5D"):
            with start_server(scratch_directory, file) as server:
                fetch_page = partial(
                    server.connection.send_request, build_request(f"/runs/{run_id}{query}", token=server.operator_token)
                )
                first_view_ms.append(timing.time_call_ms(fetch_page))
                later_view_ms.append(timing.time_call_median_ms(fetch_page))
        yield build_measurement(f"The slowest page of a run with {count:,} elements, first view", max(first_view_ms))
        yield build_measurement(f"The slowest page of a run with {count:,} elements, later views", max(later_view_ms))


class LspClient:
    """A client of the language server, with one file open."""

    def __init__(self, server: "subprocess.Popen[bytes]", path: Path) -> None:
        assert server.stdin and isinstance(server.stdout, BufferedReader)
        self.input, self.output = server.stdin, server.stdout
        self.document = {"uri": path.as_uri(), "version": 1}
        self.send_and_receive("initialize", {"capabilities": {}}, id=1)
        self.send_message("initialized", {})
        opened_document = {**self.document, "languageId": "yaml", "text": path.read_text()}
        self.send_and_receive("textDocument/didOpen", {"textDocument": opened_document})

    def send_message(self, method: str, params: object, **extra_fields: int) -> None:
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **extra_fields}).encode()
        self.input.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.input.flush()

    def send_and_receive(self, method: str, params: object, **extra_fields: int) -> Any:
        self.send_message(method, params, **extra_fields)
        return json.loads(read_message(self.output)[1])

    def replace_text(self, text: str, expected_diagnostic_count: int) -> None:
        response = self.send_and_receive(
            "textDocument/didChange", {"textDocument": self.document, "contentChanges": [{"text": text}]}
        )
        assert len(response["params"]["diagnostics"]) == expected_diagnostic_count, response

    def complete_at_end(self, text: str) -> None:
        position = {"line": text.count("\n"), "character": len(text.rsplit("\n", 1)[1])}
        response = self.send_and_receive(
            "textDocument/completion", {"textDocument": self.document, "position": position}, id=2
        )
        assert response["result"][0]["label"] == "n"


def measure_language_server(scratch_directory: Path) -> Iterator[Measurement]:
    for count in (scale_count(1_000), scale_count(10_000)):
        path = scratch_directory / write_flow(scratch_directory, "flow", build_chain(count))
        prefix = path.read_text().rsplit("output: ", 1)[0] + "output: ${{ steps."
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [WEIR, "lsp"], cwd=scratch_directory, env=build_environment(scratch_directory), stdin=pipe, stdout=pipe
        ) as server:
            client, incomplete_text = LspClient(server, path), f"{prefix}s{count}.output."
            insert_typo = partial(client.replace_text, prefix + "s1x.output }}", 1)
            yield build_measurement(
                f"The language server's diagnostics, {count:,} steps", timing.time_call_median_ms(insert_typo)
            )
            client.replace_text(incomplete_text, 1)
            request_completion = partial(client.complete_at_end, incomplete_text)
            yield build_measurement(
                f"The language server's completion, {count:,} steps", timing.time_call_median_ms(request_completion)
            )
