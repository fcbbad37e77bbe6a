"""The benchmark parts, in execution and report order. Each part can run independently."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness.measurement import Measurement

from . import baselines, check, engines, features, history, inspection, relay, shapes

Part = Callable[[Path], Iterator[Measurement]]

_ENGINE_PARTS: dict[str, Part] = {
    name: partial(engines.measure_engine, engine) for name, engine in engines.ENGINES.items()
}
_SYNC_DELAY_PARTS: dict[str, Part] = {
    f"{name}-slow": partial(engines.measure_with_sync_delay, engine)
    for name, engine in engines.ENGINES.items()
    if name != "weir-temporal"
}
_FEATURE_PARTS: dict[str, Part] = {
    "shapes": shapes.measure_shapes,
    "inspection": inspection.measure_commands,
    "history": history.measure_growth,
    "steps": features.measure_steps,
    "serving": features.measure_serving,
    "recovery": history.measure_recovery,
    "packages": features.measure_packages,
    "pages": features.measure_pages,
    "editing": features.measure_language_server,
}
PARTS: dict[str, Part] = {
    "floors": baselines.measure_baselines,
    **_ENGINE_PARTS,
    "check": check.measure_checkers,
    "relay": relay.measure_commands,
    **_SYNC_DELAY_PARTS,
    **_FEATURE_PARTS,
}

_WEIR_PART_NAMES = ["embedded", "embedded-slow", "check", "relay", *_FEATURE_PARTS]
GROUPS = {
    "weir": _WEIR_PART_NAMES,
    "peers": [
        name for name in (*_ENGINE_PARTS, *_SYNC_DELAY_PARTS) if name not in (*_WEIR_PART_NAMES, "weir-temporal")
    ],
    "cluster": ["temporal", "weir-temporal"],
    "wide": list(_FEATURE_PARTS),
}
