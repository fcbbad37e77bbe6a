"""Flow generators. Each flow takes the integer input `n` and outputs `{"result": …}`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

Step = Mapping[str, object]


def format_expression(source: object) -> str:
    return f"${{{{ {source} }}}}"


def write_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_flow(directory: Path, name: str, steps: Sequence[Step], result: str = "inputs.n") -> str:
    """Returns the file name. Each step is written as one line of JSON, which is valid YAML."""
    lines = "".join(f"  - {json.dumps(step)}\n" for step in steps)
    output = json.dumps({"result": format_expression(result)})
    write_file(directory / f"{name}.yaml", f"name: {name}\ninputs: {{ n: integer }}\nsteps:\n{lines}output: {output}\n")
    return f"{name}.yaml"


def build_set_step(step_id: str, expression: str) -> Step:
    return {"id": step_id, "use": "set", "with": {"n": format_expression(expression)}}


def build_foreach_step(count: int, step: Step, **extra_fields: object) -> Step:
    return {**step, "id": "each", "foreach": format_expression(f"range({count})"), **extra_fields}


def build_chain(length: int) -> list[Step]:
    """Returns `length` steps, in which step `sN` outputs `n + N`."""
    return [build_set_step(f"s{i + 1}", f"{f'steps.s{i}.output' if i else 'inputs'}.n + 1") for i in range(length)]


def write_one_step_flow(directory: Path) -> str:
    return write_flow(directory, "one", build_chain(1), "steps.s1.output.n")


def write_approval_flow(directory: Path) -> str:
    return write_flow(directory, "gate", [{"id": "ok", "use": "approve", "with": {"message": "Go?"}}])


RUN_TRUE: Step = {"use": "script", "with": {"run": ["/bin/true"]}}
INCREMENT_IN_JS: Step = {
    "use": "js",
    "with": {"code": "n => ({ n: n + 1 })", "input": format_expression("item")},
    "returns": {"n": "integer"},
}
