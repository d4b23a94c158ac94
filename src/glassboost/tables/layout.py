"""What a model remembers of its training file, so that later files are read the same way."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glassboost.data.schema import CategoryNames, Schema
from glassboost.foundation.errors import GlassboostError
from glassboost.tables.survey import CONVENTIONS, Reading, Spelling
from glassboost.trace.folder import SPELLING

ATTRIBUTE = "glassboost_columns"
_VERSION = 1


@dataclass(frozen=True)
class Layout:
    """The meaning of a table's columns. It is the same however the table was saved.

    schema : the features' names and categories, which the model holds anyway
    readings : by name, for each column that is neither plain numbers nor categories
    classes : the label's names in code order; empty for a label that is used as it is
    missing : the user's own markers of a missing value
    """

    schema: Schema
    readings: dict[str, Reading] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    classes: CategoryNames = ()
    weight: str | None = None
    qid: str | None = None
    base_margin: str | None = None
    missing: tuple[str, ...] = ()

    def reading(self, name: str) -> Reading:
        return self.readings.get(name, Reading())

    def to_attribute(self) -> str:
        stored = {
            "version": _VERSION,
            "readings": {name: [read.kind, read.unit] for name, read in self.readings.items()},
            **{name: getattr(self, name) for name in (*_LISTS, *_COLUMNS)},
        }
        return json.dumps(stored, ensure_ascii=False)

    @classmethod
    def of_model(cls, schema: Schema, attributes: dict[str, str]) -> "Layout":
        """A model from elsewhere has only its schema."""
        if ATTRIBUTE not in attributes:
            return cls(schema)
        try:
            stored = _current(json.loads(attributes[ATTRIBUTE]))
            readings = {name: Reading(*parts) for name, parts in stored["readings"].items()}
            lists: dict[str, Any] = {name: tuple(stored[name]) for name in _LISTS}
            layout = cls(schema, readings, **lists, **{name: stored[name] for name in _COLUMNS})
            layout._check()
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise GlassboostError(
                f"The model's attribute {ATTRIBUTE!r} cannot be read: {error}"
            ) from None
        return layout

    def _check(self) -> None:
        columns = [getattr(self, name) or "" for name in _COLUMNS]
        units = [reading.unit for reading in self.readings.values()]
        if not all(
            isinstance(text, str) for text in (*self.labels, *self.missing, *columns, *units)
        ):
            raise ValueError("a name is not text.")
        if any(reading.kind not in _KINDS for reading in self.readings.values()):
            raise ValueError("a column is of an unknown kind.")


_LISTS = ("labels", "classes", "missing")
_COLUMNS = ("weight", "qid", "base_margin")
_KINDS = ("number", "date", "time", "missing")


def spelling_bytes(spelling: Spelling) -> bytes:
    """Keep it beside the model, not inside: one table gives one model file, however it is spelt."""
    stored = {"version": _VERSION, "separator": spelling.separator, **spelling.conventions}
    return json.dumps(stored | ({"units": spelling.units} if spelling.units else {})).encode()


def load_spelling(run: Path) -> Spelling:
    path = run / SPELLING
    if not path.is_file():
        return Spelling()
    try:
        stored = _current(json.loads(path.read_bytes()))
        known = {
            kind: stored[kind] for kind in CONVENTIONS if stored.get(kind) in CONVENTIONS[kind]
        }
        units = {name: str(unit) for name, unit in stored.get("units", {}).items()}
        return Spelling(known, stored["separator"], units)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise GlassboostError(f"{path} cannot be read: {error}") from None


def _current(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["version"] != _VERSION:
        raise ValueError(f"it has version {stored['version']}, which needs a newer glassboost.")
    return stored
