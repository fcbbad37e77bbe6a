"""The operating system's baseline costs: one synced write, and one process spawn."""

from collections.abc import Iterator
from pathlib import Path

from harness import timing
from harness.measurement import Measurement
from harness.settings import get_tool_path


def measure_baselines(scratch_directory: Path) -> Iterator[Measurement]:
    rows = ["Appending 256 bytes, and syncing them", "Starting `/bin/true`, and waiting for it"]
    for row, ms in zip(
        rows, timing.time_command(scratch_directory, get_tool_path("baselines")).output.split(), strict=True
    ):
        yield Measurement("floors", row, "Median", float(ms), "ms")
