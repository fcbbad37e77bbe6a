"""Times child processes and function calls."""

import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .settings import WEIR, build_environment, get_tool_path, scale_duration


class CommandResult(NamedTuple):
    ms: float
    peak_mib: float
    output: str


def time_command(
    directory: Path, *command: str | Path, exit_code: int = 0, env: dict[str, str] | None = None
) -> CommandResult:
    """Redirects stdout and stderr to files, so that `command` never blocks on a full pipe."""
    report_path, stdout_path, stderr_path = (directory / f".timed-{name}" for name in ("report", "output", "errors"))
    with stdout_path.open("wb") as stdout, stderr_path.open("wb") as stderr:
        actual_exit_code = subprocess.call(
            [get_tool_path("timed"), report_path, *command],
            cwd=directory,
            env=build_environment(directory) | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
    if actual_exit_code != exit_code:
        raise RuntimeError(
            f"{' '.join(map(str, command))} exited with {actual_exit_code}: {stderr_path.read_text()[-600:]}"
        )
    ms, kib = map(float, report_path.read_text().split())
    return CommandResult(ms, kib / 1024, stdout_path.read_text())


def time_weir(directory: Path, *arguments: str) -> CommandResult:
    return time_command(directory, WEIR, *arguments)


def select_median(measure: Callable[[], CommandResult], budget_ms: float = 500, max_samples: int = 41) -> CommandResult:
    """Calls `measure` at least once, until `budget_ms` or `max_samples` is reached, and returns the median sample."""
    samples = [measure()]
    while len(samples) < max_samples and sum(sample.ms for sample in samples) < scale_duration(budget_ms):
        samples.append(measure())
    return sorted(samples)[len(samples) // 2]


def time_weir_median(directory: Path, *arguments: str) -> CommandResult:
    return select_median(lambda: time_weir(directory, *arguments))


def time_call_ms(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return (time.perf_counter() - start_time) * 1e3


def time_call_median_ms(function: Callable[[], object], count: int = 9) -> float:
    return statistics.median(time_call_ms(function) for _ in range(count))
