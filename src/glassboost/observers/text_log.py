"""The layout of the text log, which a live run and the export of a trace share."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from glassboost.data.schema import Schema
from glassboost.events import KEYWORDS, ROUND_START_KEYWORDS, Event
from glassboost.foundation.errors import GlassboostError
from glassboost.observers.text_values import array_lines, as_json, record_lines

HEADER = "glassboost text log, version 1"
# These parameters never change the model, so equal runs may differ in them.
_LEFT_OUT = ("nthread", "device", "verbosity")


def checked_limit(limit: int | None) -> int | None:
    if limit is not None and not (isinstance(limit, Integral) and limit >= 0):
        raise GlassboostError(f"`limit` takes a whole number from 0, or None, not {limit!r}.")
    return limit


def _order_in_round(event: Event) -> tuple[int, ...]:
    """Order a round's events by tree, keyword and node, however its trees were batched."""
    rank = KEYWORDS.index(event.keyword) if event.keyword in KEYWORDS else len(KEYWORDS)
    phase = 0 if event.keyword in ROUND_START_KEYWORDS else 2 if event.tree is None else 1
    return phase, event.tree or 0, rank, event.node or 0


class TextLog:
    """Passes one run's log to `write`: a round at a time, and other events at once."""

    def __init__(self, write: Callable[[str], object], limit: int | None) -> None:
        self._write, self._limit = write, limit
        self._params: Mapping[str, Any] = {}
        self._shown_params: Mapping[str, Any] = {}
        self._iteration = 0
        self._round: list[tuple[tuple[int, ...], str]] = []

    def start(self, params: Mapping[str, Any], schema: Schema, custom_objective: bool) -> None:
        self._params = params
        text = f"{HEADER}\n{self._changed_params()}"
        if custom_objective:
            text += "custom objective\n"
        if schema.names or schema.is_categorical.any():
            text += _section("features", _feature_lines(schema))
        self._write(text)

    def reconfigure(self, params: Mapping[str, Any]) -> None:
        self._params = params

    def add(self, event: Event) -> None:
        if event.array.dtype.names and not event.array.size:
            return
        if event.keyword == "tree":
            text = _section(_title(event), ["[", *_with_commas(record_lines(event.array)), "]"])
        else:
            text = _section(_title(event), array_lines(event.array, self._limit))
        if event.iteration is None:
            self._write(text)
        else:
            self._iteration = event.iteration
            self._round.append((_order_in_round(event), text))

    def end_round(self, iteration: int) -> None:
        sections, self._round = sorted(self._round, key=lambda entry: entry[0]), []
        heading = f"iteration {iteration}\n{self._changed_params()}"
        self._write(heading + "".join(text for _, text in sections))

    def finish(self, state: str) -> None:
        """An error's own message is left out: it may hold a path or an address."""
        if self._round:
            self.end_round(self._iteration)
        self._write(f"end: {state}\n")

    def _changed_params(self) -> str:
        before, self._shown_params = self._shown_params, self._params
        lines = [
            f"{name}: {as_json(value)}"
            for name, value in sorted(self._params.items())
            if name not in _LEFT_OUT and (name not in before or before[name] != value)
        ]
        return _section("parameters", lines) if lines else ""


def _section(title: str, lines: Iterable[str]) -> str:
    return "\n  ".join([title, *lines]) + "\n"


def _title(event: Event) -> str:
    words = [event.keyword]
    for name in ("iteration", "tree", "node", "dataset"):
        if (value := getattr(event, name)) is not None:
            words.append(f"{name}={as_json(value)}")
    kind = "records" if event.array.dtype.names else event.array.dtype.name
    sparse = "" if isinstance(event.array, np.ndarray) else "sparse "
    return f"{' '.join(words)}: {sparse}{kind} {list(map(int, event.array.shape))}"


def _feature_lines(schema: Schema) -> Iterable[str]:
    for column, is_categorical in enumerate(schema.is_categorical):
        line = f"{column}: {as_json(schema.name(column))}"
        if is_categorical:
            line += " categorical"
        if names := schema.categories.get(column):
            line += f" {as_json(names)}"
        yield line


def _with_commas(lines: list[str]) -> list[str]:
    return [f"{line}," for line in lines[:-1]] + lines[-1:]
