"""Compares Weir's CLI with Relay's, on the same packages."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import timing
from harness.flows import write_file
from harness.measurement import Measurement
from harness.settings import CACHE, WEIR


def write_package(directory: Path, name: str, step_count: int) -> str:
    steps = "".join(
        f"  s{index}: step.script({{ run: ['true'], dependsOn: {[f's{index - 1}'] if index else []} }}),\n"
        for index in range(step_count)
    )
    write_file(
        directory / name / "dist/flow.js",
        "import { defineFlow, step, z } from '@ganderbite/relay-core';\n"
        f"export default defineFlow({{ name: '{name}', version: '0.1.0', input: z.object({{}}),"
        f" steps: {{\n{steps}}} }});",
    )
    write_file(directory / name / "package.json", json.dumps({"name": name, "version": "0.1.0", "type": "module"}))
    return f"./{name}"


def measure_commands(scratch_directory: Path) -> Iterator[Measurement]:
    (scratch_directory / "node_modules").symlink_to(CACHE / "relay/node_modules")
    write_file(
        scratch_directory / ".relay/settings.json",
        json.dumps({"provider": "claude-cli", "telemetry": {"enabled": False}}),
    )
    write_file(scratch_directory / "offline.cjs", "globalThis.fetch = () => Promise.reject(new Error('offline'));")
    # Relay runs `claude` to read its version, even if the flow has no prompt step.
    write_file(scratch_directory / "bin/claude", "#!/bin/sh\necho 2.0.0\n")
    (scratch_directory / "bin/claude").chmod(0o755)
    small_package, large_package = (
        write_package(scratch_directory, "one", 1),
        write_package(scratch_directory, "hundred", 100),
    )
    programs = {"Weir": [str(WEIR)], "Peer": ["node", "--require", "./offline.cjs", "node_modules/.bin/relay"]}
    for row, arguments in {
        "`validate`": ["validate", small_package],
        "`run`, 1 script": ["run", small_package],
        "`run`, 100 scripts": ["run", large_package],
    }.items():
        for column, program in programs.items():
            command = partial(timing.time_command, scratch_directory, *program, *arguments)
            result = timing.select_median(command, budget_ms=4500, max_samples=9)
            yield Measurement("commands", f"{row} (Relay)", column, result.ms, "ms")
            if arguments == ["run", small_package]:
                yield Measurement("commands", f"{row}, peak memory (Relay)", column, result.peak_mib, "MiB")
