"""The names and types that dumps and importances show: the model's, or a feature map file's."""

import os
import re
from dataclasses import replace
from pathlib import Path

from glassboost.data.schema import Schema
from glassboost.foundation.errors import GlassboostError
from glassboost.model.ensemble import Model

FeatureMap = str | os.PathLike[str] | None

_LINE = re.compile(r"\s*([0-9]+)\s+(.+?)\s+(i|q|int|float|c)\s*")


def shown_schema(model: Model, fmap: FeatureMap) -> Schema:
    """A feature map has a line for each feature: its number, its name and its type."""
    if not fmap:
        return model.schema
    source = f"the feature map {os.fspath(fmap)!r}"
    try:
        lines = Path(fmap).expanduser().read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise GlassboostError(f"Cannot read {source}: {error}") from error
    names: list[str] = []
    types: list[str] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        match = _LINE.fullmatch(line)
        if not match or match[1] != str(len(names)):
            raise GlassboostError(
                f"Line {number} of {source} should hold the number {len(names)}, a name, and one "
                f"of the types i, q, int, float and c, but is {line!r}."
            )
        names.append(match[2])
        types.append(match[3])
    if len(names) < model.schema.n_columns:
        raise GlassboostError(
            f"The model has {model.schema.n_columns} features, but {source} names {len(names)}."
        )
    return replace(model.schema, n_columns=len(names), names=tuple(names), types=tuple(types))
