"""What a model is given, and what it answers."""

import math
import re
from collections.abc import Mapping
from typing import Any, TypedDict

from ._native import Error

Row = str | Mapping[str, Any]

# A Python string may hold one alone, which is no Unicode.
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Scored(TypedDict, total=False):
    score: float


class Span(_Scored):
    """`text[start:end]` is its value. A generator's has no `score`."""

    start: int
    end: int
    label: str


class Value(_Scored, total=False):
    """A value in standard form, or None and the `reason`. A copied one has its `text`."""

    value: str | float | bool | None
    text: str
    reason: str


class Withheld(_Scored, total=False):
    """A span's offsets, or a chosen field's `guess`."""

    label: str
    start: int
    end: int
    guess: str


class Ranked(TypedDict):
    label: str
    score: float


class Prediction(TypedDict, total=False):
    """As `toolkit predict` prints it."""

    id: Any
    label: str | None
    score: float
    guess: str
    abstained: bool
    labels: list[str]
    scores: dict[str, float]
    fields: dict[str, str | list[str]]
    spans: list[Span]
    values: dict[str, Value | list[Value]]
    withheld: list[Withheld]
    novelty: float
    truncated: bool
    top: list[Ranked]
    error: str


def cells_of(row: object, columns: list[str]) -> list[str]:
    """The row's text for each of the model's columns."""
    if not isinstance(row, Mapping):
        if len(columns) > 1:
            raise Error(f"the model reads several texts\nhelp: give a dict with: {', '.join(columns)}")
        return [_text(row)]
    if len(columns) == 1 and columns[0] not in row and "text" in row:
        return [_text(row["text"])]
    texts = row["texts"] if isinstance(row.get("texts"), Mapping) else row
    for column in columns:
        if column not in texts:
            raise Error(f"the row has no `{column}`\nhelp: the model reads: {', '.join(columns)}")
    return [_text(texts[column]) for column in columns]


def _text(cell: object) -> str:
    """pandas has NaN for an empty cell."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if not isinstance(cell, str | int | float):
        raise Error(f"a {type(cell).__name__} is no text\nhelp: give a str")
    return _SURROGATE.sub("\ufffd", str(cell))
