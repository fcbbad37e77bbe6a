"""The commands that read a flow or a run, on chains of 1,000 to 100,000 steps."""

import json
from collections.abc import Iterator
from pathlib import Path

from harness import timing
from harness.flows import build_chain, write_file, write_flow
from harness.measurement import Measurement
from harness.settings import scale_count


def measure_commands(scratch_directory: Path) -> Iterator[Measurement]:
    for count in (scale_count(1_000), scale_count(10_000), scale_count(100_000)):
        directory = scratch_directory / str(count)
        file = write_flow(directory, "long", build_chain(count), f"steps.s{count}.output.n")
        older_file = write_flow(directory / "older", "long", build_chain(count - 1))
        write_file(directory / "test/fixtures/zero.json", json.dumps({"input": {"n": 0}, "output": {"result": count}}))
        timing.time_weir(directory, "keygen", "key.pem")
        run_id = json.loads(timing.time_weir(directory, "run", file, "0", "--format", "json").output)["run_id"]
        for command in [
            ["check", file],
            ["compile", file],
            ["inspect", file],
            ["diff", f"older/{older_file}", file],
            ["test", file],
            ["pack", file, "--key", "key.pem"],
            ["show", run_id],
            ["logs", run_id],
            ["verify", run_id],
            ["export", run_id, "--key", "key.pem"],
        ]:
            result = timing.select_median(lambda: timing.time_weir(directory, *command), budget_ms=100, max_samples=5)  # noqa: B023
            yield Measurement("inspection", f"`{command[0]}`", f"{count:,} steps", result.ms, "ms")
