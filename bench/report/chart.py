"""The README's chart. It has an opaque background, so it is readable if the page's and the browser's themes differ."""

from html import escape

from harness.measurement import Measurement

from .results import Results, format_measurement, group_by_cell

PANELS = {
    "chain10-http, 64 clients": ("Ten HTTP calls", "64 clients, more is better"),
    "chain10-exec, 64 clients": ("Ten scripts", "64 clients, more is better"),
    "chain10, 64 clients": ("Ten pure steps*", "64 clients, more is better"),
    "chain10-http, 1 client": ("Ten HTTP calls", "one client's median, less is better"),
    "Launch to first reply": ("Launch to first reply", "less is better"),
    "Memory, under chain10": ("Memory under load", "less is better"),
}
ENGINES = ["Weir", "Restate", "DBOS", "LangGraph", "Temporal"]
NOTES = [
    "Every engine syncs to disk, on the same machine. Restate is the better of its default and one partition.",
    "* Weir commits pure steps together. The others commit each one, as all five do for HTTP calls and scripts.",
]
MARGIN, PANEL_WIDTH, PANEL_HEIGHT, NAME_WIDTH, BAR_WIDTH, ROW_HEIGHT = 24, 410, 160, 84, 215, 22
STYLE = """
svg { --paper: #fff; --ink: #1f2328; --faint: #59636e; --ours: #0969da; --theirs: #afb8c1 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #f0f6fc; --faint: #9198a1; --ours: #4493f8; --theirs: #59636e }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink) }
rect { fill: var(--theirs) }
rect.paper { fill: var(--paper) }
.title { font-size: 15px; font-weight: 600 }
.faint { font-size: 12px; font-weight: 400; fill: var(--faint) }
.ours text { font-weight: 600 }
.ours rect { fill: var(--ours) }
"""


def select_best(row: dict[str, Measurement], engine: str) -> Measurement | None:
    """Returns the best measurement in `row` among the configurations of `engine`."""
    measurements = [measurement for column, measurement in row.items() if column.split(",")[0] == engine]
    return min(
        measurements,
        key=lambda candidate: -candidate.value if candidate.unit == "runs/s" else candidate.value,
        default=None,
    )


def render_panel(title: str, subtitle: str, row: dict[str, Measurement]) -> str:
    best_by_engine = {engine: measurement for engine in ENGINES if (measurement := select_best(row, engine))}
    elements = [
        f'<text class="title" y="12">{escape(title)}<tspan class="faint" dx="8">{escape(subtitle)}</tspan></text>'
    ]
    for index, (engine, measurement) in enumerate(best_by_engine.items()):
        width = max(1, BAR_WIDTH * measurement.value / max(other.value for other in best_by_engine.values()))
        elements.append(
            f'<g class="{"ours" if engine == "Weir" else "theirs"}" transform="translate(0 {26 + index * ROW_HEIGHT})">'
            f'<text y="12">{engine}</text><rect x="{NAME_WIDTH}" width="{width:.1f}" height="15" rx="2"/>'
            f'<text x="{NAME_WIDTH + width + 6:.1f}" y="12">{format_measurement(measurement)}</text></g>'
        )
    return "\n".join(elements)


def render_chart(results: Results) -> str:
    rows, footer_y = group_by_cell(results, "engines"), MARGIN + PANEL_HEIGHT * len(PANELS) // 2
    width, height = 2 * (MARGIN + PANEL_WIDTH), footer_y + 18 * len(NOTES) + MARGIN // 2
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        f"<title>Throughput, latency, start-up and memory of {', '.join(ENGINES)}</title>",
        f'<style>{STYLE}</style><rect class="paper" width="{width}" height="{height}" rx="8"/>',
    ]
    for index, (name, (title, subtitle)) in enumerate(PANELS.items()):
        x, y = MARGIN + index // 3 * (PANEL_WIDTH + MARGIN // 2), MARGIN + index % 3 * PANEL_HEIGHT
        elements.append(f'<g transform="translate({x} {y})">{render_panel(title, subtitle, rows.get(name, {}))}</g>')
    for index, note in enumerate(NOTES):
        elements.append(f'<text class="faint" x="{MARGIN}" y="{footer_y + 6 + 18 * index}">{escape(note)}</text>')
    return "\n".join([*elements, "</svg>\n"])
