"""A measured value, with its table, row and column. Serialized as a JSON array in results.jsonl."""

from typing import NamedTuple


class Measurement(NamedTuple):
    table: str
    row: str
    column: str
    value: float
    unit: str
