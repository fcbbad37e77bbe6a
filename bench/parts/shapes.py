"""Flows of many shapes, each at two sizes, through the CLI, the v1 API and MCP. Every result is validated."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness import mock_provider, processes, timing
from harness.flows import (
    INCREMENT_IN_JS,
    RUN_TRUE,
    Step,
    build_chain,
    build_foreach_step,
    build_set_step,
    format_expression,
    write_file,
    write_flow,
)
from harness.measurement import Measurement
from harness.server import start_server
from harness.settings import CACHE, SERVICE_URL, WEIR, scale_count

# Writes a flow named `shape` of the given size. Returns its file name and its expected result for the input 0.
FlowWriter = Callable[[Path, int], tuple[str, int]]
BYTES_PER_READER = 50_000


def write_chain(directory: Path, count: int) -> tuple[str, int]:
    return write_flow(directory, "shape", build_chain(count), f"steps.s{count}.output.n"), count


def write_conditional_chain(directory: Path, count: int) -> tuple[str, int]:
    steps = [
        {**step, "when": format_expression(f"inputs.n <= {index}")} for index, step in enumerate(build_chain(count))
    ]
    return write_flow(directory, "shape", steps, f"steps.s{count}.output.n ?? 0"), count


def create_foreach_writer(
    step: Step, item_expression: str, compute_expected: Callable[[int], int] = lambda count: count
) -> FlowWriter:
    def write_shape(directory: Path, count: int) -> tuple[str, int]:
        total = f"sum(map(steps.each.output, it => {item_expression}))"
        return write_flow(directory, "shape", [build_foreach_step(count, step)], total), compute_expected(count)

    return write_shape


def sum_to(count: int) -> int:
    return count * (count + 1) // 2


def write_artifact_chain(directory: Path, count: int) -> tuple[str, int]:
    steps = [{**step, "artifact": f"{step['id']}.json"} for step in build_chain(count)]
    return write_flow(directory, "shape", steps, f"steps.s{count}.output.n"), count


def write_nested_flows(directory: Path, count: int) -> tuple[str, int]:
    inner = write_flow(directory, "inner", build_chain(1), "steps.s1.output.n")
    subflow_step = {"id": "down", "use": f"./{inner}", "with": {"n": format_expression("inputs.n")}}
    middle = write_flow(directory, "middle", [subflow_step], "steps.down.output.result")
    outer_step = {"use": f"./{middle}", "with": {"n": format_expression("item")}}
    return create_foreach_writer(outer_step, "it.result", sum_to)(directory, count)


def build_counter_loop(name: str, iteration_count: int, increment: str) -> Step:
    body = build_set_step(name, f"(previous.{name}.output.n ?? 0) + {increment}")
    return {
        "id": f"{name}s",
        "max": iteration_count,
        "until": format_expression(f"round == {iteration_count}"),
        "repeat": [body],
    }


def write_loop(directory: Path, iteration_count: int) -> tuple[str, int]:
    steps = [build_counter_loop("x", iteration_count, "1")]
    return write_flow(directory, "shape", steps, "steps.x.output.n"), iteration_count


def write_dependent_loops(directory: Path, iteration_count: int) -> tuple[str, int]:
    steps = [
        build_counter_loop("x", iteration_count, "1"),
        build_counter_loop("y", iteration_count, "steps.x.output.n"),
    ]
    return write_flow(directory, "shape", steps, "steps.y.output.n"), iteration_count * iteration_count


def write_blob_readers(directory: Path, reader_count: int) -> tuple[str, int]:
    """The blob's size scales with `reader_count`, so a per-reader cost that depends on the size is quadratic."""
    rows = [{"id": n, "text": "x" * 1000} for n in range(reader_count * BYTES_PER_READER // 1000)]
    write_file(directory / "large.json", json.dumps({"rows": rows}))
    returns = {"rows": {"type": "array", "items": {"fields": {"id": "integer", "text": "string"}}}}
    source = {"id": "large", "use": "script", "with": {"run": ["cat", "large.json"]}, "returns": returns}
    steps = [build_set_step(f"r{n}", f"steps.large.output.data.rows[{n}].id") for n in range(reader_count)]
    return write_flow(directory, "shape", [source, *steps], f"steps.r{reader_count - 1}.output.n"), reader_count - 1


def write_zod_flow(directory: Path, count: int) -> tuple[str, int]:
    (directory / "node_modules").symlink_to(CACHE / "relay/node_modules")
    write_file(
        directory / "flow.ts",
        f"""import {{ defineFlow, step }} from 'weir';
        import {{ z }} from 'zod';
        const increment = (from: string) => step.use('js', {{
          with: {{ code: (n: number) => ({{ n: n + 1 }}), input: '${{{{ ' + from + '.n }}}}' }},
          returns: z.object({{ n: z.int().min(0) }}),
        }});
        const steps = Array.from({{ length: {count} }}, (_, i) =>
          ['s' + (i + 1), increment(i ? `steps.s${{i}}.output.data` : 'inputs')]);
        export default defineFlow({{
          name: 'shape', input: z.object({{ n: z.int() }}), steps: Object.fromEntries(steps),
          output: {{ result: '{format_expression(f"steps.s{count}.output.data.n")}' }},
        }});""",
    )
    return "flow.ts", count


_POST: Step = {"use": "http", "with": {"url": SERVICE_URL, "method": "POST", "json": {"n": format_expression("item")}}}
SHAPES: list[tuple[str, FlowWriter, int]] = [
    ("A chain of {:,} steps", write_chain, 10_000),
    ("A chain of {:,} conditions", write_conditional_chain, 1_000),
    ("A `foreach` of {:,}", create_foreach_writer(build_set_step("", "item + 1"), "it.n", sum_to), 10_000),
    ("{:,} flows, each within a flow", write_nested_flows, 1_000),
    ("A loop of {:,} rounds", write_loop, 100),
    ("A loop of {:,} rounds that reads another", write_dependent_loops, 100),
    ("{:,} steps that read one value, of 50 kB for each", write_blob_readers, 100),
    ("{:,} `js` steps", create_foreach_writer(INCREMENT_IN_JS, "it.data.n", sum_to), 500),
    ("{:,} `script` steps", create_foreach_writer(RUN_TRUE, "it.exit_code + 1"), 100),
    ("{:,} `http` steps", create_foreach_writer({**_POST, "returns": {"n": "integer"}}, "it.data.n", sum_to), 500),
    ("{:,} `prompt` steps", create_foreach_writer(mock_provider.PROMPT, "it.data.n"), 100),
    ("{:,} artifacts", write_artifact_chain, 100),
    ("TypeScript with real zod, {:,} `js` steps", write_zod_flow, 100),
]


def measure_interfaces(
    directory: Path, row: str, file: str, expected: int, env: dict[str, str]
) -> Iterator[Measurement]:
    command_result = timing.select_median(
        partial(timing.time_command, directory, WEIR, "run", file, "0", env=env), budget_ms=200, max_samples=5
    )
    assert json.loads(command_result.output) == {"result": expected}, command_result.output
    yield Measurement("shapes", row, "`weir run`", command_result.ms, "ms")
    yield Measurement("shapes", row, "Its peak memory", command_result.peak_mib, "MiB")
    with start_server(directory, file, env=env) as server:
        # The first call also stores the bundle.
        for column, build_call in [
            (None, server.build_v1_request),
            ("v1", server.build_v1_request),
            ("MCP", server.build_mcp_request),
        ]:
            ms = timing.time_call_ms(partial(server.assert_result, build_call("shape", 0), expected))
            if column:
                yield Measurement("shapes", row, column, ms, "ms")


def measure_shapes(scratch_directory: Path) -> Iterator[Measurement]:
    env, failures = mock_provider.start_mock_provider(), []
    with processes.start_service():
        for index, (title, write_shape, base_count) in enumerate(SHAPES):
            for count in (scale_count(base_count), scale_count(base_count) * 10):
                directory, row = scratch_directory / f"{index}-{count}", title.format(count)
                directory.mkdir()
                try:
                    yield from measure_interfaces(directory, row, *write_shape(directory, count), env)
                except (AssertionError, RuntimeError) as error:
                    failures.append(f"{row}: {error}")
    if failures:
        raise RuntimeError("\n".join(failures))
