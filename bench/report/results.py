"""The results file, in JSON Lines: for each part, a header with the run's metadata, then one line per measurement."""

import json
from pathlib import Path
from typing import NamedTuple

from harness.measurement import Measurement

FORMAT_VERSION = 1


class PartResult(NamedTuple):
    """All fields except `measurements` are serialized, by name, in the part's header line."""

    date: str
    commit: str
    machine: str
    seconds: int
    # The number of cores that other processes were using just before the part started.
    busy_cores: float
    failure: str | None
    measurements: list[Measurement]


Results = dict[str, PartResult]


def load_results(path: Path) -> Results:
    results: Results = {}
    measurements: list[Measurement] = []
    for line in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        if isinstance(line, list):
            measurements.append(Measurement(*line))
        elif (version := line.pop("format")) != FORMAT_VERSION:
            raise SystemExit(f"{path} has format {version}, expected format {FORMAT_VERSION}")
        else:
            part, measurements = line.pop("part"), []
            results[part] = PartResult(**line, measurements=measurements)
    return results


def save_results(path: Path, results: Results) -> None:
    lines: list[object] = []
    for part, part_result in results.items():
        header = {"format": FORMAT_VERSION, "part": part, **part_result._asdict()}
        measurements = header.pop("measurements")
        lines += [header, *measurements]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def group_by_cell(results: Results, table: str) -> dict[str, dict[str, Measurement]]:
    """Returns the measurements of `table`, keyed by row and then by column."""
    rows: dict[str, dict[str, Measurement]] = {}
    for part_result in results.values():
        for measurement in part_result.measurements:
            if measurement.table == table:
                rows.setdefault(measurement.row, {})[measurement.column] = measurement
    return rows


def compute_speedup(weir_measurement: Measurement, peer_measurement: Measurement) -> float:
    """Returns the ratio of the two values, oriented so that a ratio above 1 favours Weir."""
    return (
        weir_measurement.value / peer_measurement.value
        if weir_measurement.unit == "runs/s"
        else peer_measurement.value / weir_measurement.value
    )


def format_number(value: float) -> str:
    """Rounds `value` to about three significant digits, since a fourth would be noise."""
    return f"{value:,.{0 if value >= 100 or value == 0 else 1 if value >= 10 else 2}f}"


def format_measurement(measurement: Measurement) -> str:
    return f"{format_number(measurement.value)} {measurement.unit}".strip()


def format_ratio(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 20 else 1}f}×"
