"""Compares `weir check` with actionlint, on a job in which each step reads the previous step's output."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import timing
from harness.flows import format_expression, write_file
from harness.measurement import Measurement
from harness.settings import WEIR


def generate_weir_flow(step_count: int) -> str:
    def format_step(index: int) -> str:
        source = format_expression(f"steps.s{index - 1}.output.stdout" if index else "run.id")
        return (
            f'  - id: s{index}\n    use: script\n    with:\n      shell: echo "x=$X"\n      env:\n        X: {source}\n'
        )

    return "name: chain\nsteps:\n" + "".join(map(format_step, range(step_count)))


def generate_actions_workflow(step_count: int) -> str:
    def format_step(index: int) -> str:
        source = format_expression(f"steps.s{index - 1}.outputs.x" if index else "github.run_id")
        return f'      - id: s{index}\n        run: echo "x={source}" >> "$GITHUB_OUTPUT"\n'

    return "on: push\njobs:\n  chain:\n    runs-on: ubuntu-latest\n    steps:\n" + "".join(
        map(format_step, range(step_count))
    )


def measure_checkers(scratch_directory: Path) -> Iterator[Measurement]:
    checkers = [
        ("Weir", generate_weir_flow, [str(WEIR), "check"], 2),
        ("Peer", generate_actions_workflow, ["actionlint", "-shellcheck=", "-pyflakes="], 1),
    ]
    for step_count in (10, 1_000, 10_000):
        for column, generate_source, command, error_exit_code in checkers:
            run_checker = partial(timing.time_command, scratch_directory, *command, "job.yml")
            # An error in the last step verifies that the checker reads the entire file.
            write_file(
                scratch_directory / "job.yml",
                generate_source(step_count).replace(f"steps.s{step_count - 2}.", "steps.missing."),
            )
            run_checker(exit_code=error_exit_code)
            write_file(scratch_directory / "job.yml", generate_source(step_count))
            row = f"`check`, {step_count:,} steps (actionlint)"
            yield Measurement("commands", row, column, timing.select_median(run_checker, budget_ms=1500).ms, "ms")
