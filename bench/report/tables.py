"""Regenerates each `<!-- figures: NAME -->` block of a Markdown page."""

import re

from harness.measurement import Measurement

from .results import Results, compute_speedup, format_measurement, format_ratio, group_by_cell
from .targets import MAX_VALUES, MIN_SPEEDUPS

BLOCK_PATTERN = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PEERS = ["Restate", "Restate, 1 partition", "DBOS", "LangGraph", "Temporal"]
MAX_BUSY_CORES = 0.25

# For each comparison table: the table that stores its measurements, Weir's column, and the peers' columns.
COMPARISONS = {
    "engines": ("engines", "Weir", PEERS),
    "slow": ("slow", "Weir", PEERS),
    "cluster": ("engines", "Weir on Temporal", ["Temporal"]),
    "commands": ("commands", "Weir", ["Peer"]),
}


def render_table(rows: list[list[str]]) -> str:
    """Renders `rows` as a Markdown table, omitting empty columns."""
    if len(rows) < 2:
        return "Not measured.\n"
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    header, *body = (f"| {' | '.join(row)} |\n" for row in zip(*columns, strict=True))
    return header + "|---" * len(columns) + "|\n" + "".join(body)


def format_target(table: str, measurement: Measurement, ratio: float | None = None) -> str:
    if (min_speedup := MIN_SPEEDUPS.get((table, measurement.row))) and ratio is not None:
        text, is_met = f"{min_speedup}×", ratio >= min_speedup
    elif max_value := MAX_VALUES.get((table, measurement.row)):
        text, is_met = f"{max_value} {measurement.unit}", measurement.value <= max_value
    else:
        return ""
    return text if is_met else f"{text}, **missed**"


def format_cells(row: dict[str, Measurement], columns: list[str]) -> list[str]:
    return [format_measurement(row[column]) if column in row else "–" for column in columns]


def render_comparison(results: Results, table: str) -> str:
    source_table, weir_column, peers = COMPARISONS[table]
    rows = [["", weir_column, *peers, "Lead", "Target"]]
    for name, row in group_by_cell(results, source_table).items():
        if measurement := row.get(weir_column):
            ratio = min(
                (compute_speedup(measurement, row[peer]) for peer in peers if peer in row and measurement.unit),
                default=None,
            )
            rows.append(
                [
                    name,
                    *format_cells(row, [weir_column, *peers]),
                    format_ratio(ratio) if ratio else "",
                    format_target(table, measurement, ratio),
                ]
            )
    return render_table(rows)


def render_measurements(results: Results, table: str) -> str:
    rows = group_by_cell(results, table)
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    body = [
        [name, *format_cells(row, columns), format_target(table, next(iter(row.values())))]
        for name, row in rows.items()
    ]
    return render_table([["", *columns, "Target"], *body])


def render_conditions(results: Results) -> str:
    def join_distinct(field: str) -> str:
        return " and ".join(dict.fromkeys(getattr(part_result, field) for part_result in results.values()))

    text = f"Measured on {join_distinct('date')}, at commit {join_distinct('commit')}, on {join_distinct('machine')}.\n"
    if busy_parts := [part for part, part_result in results.items() if part_result.busy_cores > MAX_BUSY_CORES]:
        text += f"Other programs were busy at the start of these parts: {', '.join(busy_parts)}.\n"
    if failed_parts := [part for part, part_result in results.items() if part_result.failure]:
        text += f"These parts failed, so some of their figures are missing: {', '.join(failed_parts)}.\n"
    return text


def update_tables(page: str, results: Results) -> str:
    def render_block(name: str) -> str:
        if name == "conditions":
            return render_conditions(results)
        return render_comparison(results, name) if name in COMPARISONS else render_measurements(results, name)

    return BLOCK_PATTERN.sub(lambda match: f"{match[1]}\n{render_block(match[2])}\n{match[3]}", page)
