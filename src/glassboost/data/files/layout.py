"""What a model remembers of its training file, so that later files are read the same way."""

import json
from dataclasses import dataclass, field
from typing import Any

from glassboost.data.files.column_types import ColumnType
from glassboost.data.schema import CategoryNames, Schema
from glassboost.foundation.errors import GlassboostError

ATTRIBUTE = "glassboost_columns"
_VERSION = 1


@dataclass(frozen=True)
class Layout:
    """The role and type of each of a table's columns. It is the same however the table was saved.

    schema : the features' names and categories, which the model holds anyway
    readings : by name, for each column that is neither plain numbers nor categories
    classes : the label's names in code order; empty for a label that is used as it is
    missing : the user's own markers of a missing value
    """

    schema: Schema
    readings: dict[str, ColumnType] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    classes: CategoryNames = ()
    weight: str | None = None
    qid: str | None = None
    base_margin: str | None = None
    missing: tuple[str, ...] = ()

    def reading(self, name: str) -> ColumnType:
        return self.readings.get(name, ColumnType())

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
            stored = load_versioned(attributes[ATTRIBUTE], _VERSION)
            readings = {name: ColumnType(*parts) for name, parts in stored["readings"].items()}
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


def load_versioned(text: str | bytes, version: int) -> dict[str, Any]:
    """Parse a JSON object, and raise `ValueError` unless it has this format version."""
    stored = json.loads(text)
    if stored["version"] != version:
        raise ValueError(f"it has version {stored['version']}, which needs a newer glassboost.")
    return stored
