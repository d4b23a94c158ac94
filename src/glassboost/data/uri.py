"""XGBoost's text URIs: "path?format=libsvm" and "path?format=csv", with their options."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from glassboost.data.libsvm import read_libsvm
from glassboost.data.text import read_lines
from glassboost.foundation.arrays import Doubles
from glassboost.foundation.errors import GlassboostError, did_you_mean

_OPTIONS = {"libsvm": ("indexing_mode",), "csv": ("label_column", "weight_column", "delimiter")}


def read_text_uri(uri: str) -> tuple[Any, dict[str, Any]]:
    """Return the features, and the arguments of `set_info` that the file holds."""
    path, _, query = uri.rpartition("?")
    if "#" in query:
        raise GlassboostError(
            f"{uri!r} names a cache file. For data larger than memory, use ExtMemQuantileDMatrix."
        )
    options = dict(option.partition("=")[::2] for option in query.split("&"))
    kind = options.pop("format", "")
    if kind not in _OPTIONS:
        raise GlassboostError(f"{uri!r} must say format=libsvm or format=csv.")
    for name in options.keys() - _OPTIONS[kind]:
        advice = did_you_mean(name, _OPTIONS[kind])
        raise GlassboostError(f"format={kind} has no option {name!r}.{advice}")
    if kind == "libsvm":
        rows = read_libsvm(path, _integer(options, "indexing_mode", 0))
        return rows.features, {"label": rows.label, "weight": rows.weight, "qid": rows.qid}

    cells = _read_csv(path, options.get("delimiter", ","))
    places = {field: _integer(options, f"{field}_column", -1) for field in ("label", "weight")}
    places = {field: column for field, column in places.items() if column >= 0}
    for field, column in places.items():
        if column >= cells.shape[1]:
            raise GlassboostError(
                f"{field}_column is {column}, but {path} has only {cells.shape[1]} columns."
            )
    if len(set(places.values())) < len(places):
        raise GlassboostError("label_column and weight_column must differ.")
    info = {field: cells[:, column] for field, column in places.items()}
    return np.delete(cells, list(places.values()), axis=1), info


def _integer(options: dict[str, str], name: str, default: int) -> int:
    try:
        return int(options.get(name, default))
    except ValueError:
        raise GlassboostError(f"{name} must be an integer, not {options[name]!r}.") from None


def _read_csv(path: str, delimiter: str) -> Doubles:
    if len(delimiter) != 1:
        raise GlassboostError(f"delimiter must be one character, not {delimiter!r}.")
    chunks: list[Doubles] = []
    for lines in read_lines(path):
        lines = lines.holding(pc.ascii_rtrim(lines.text, "\n"))
        lines = lines.where(np.asarray(pc.binary_length(lines.text)) > 0)
        if len(lines.text) == 0:
            continue
        fields, n_fields = lines.flattened(pc.split_pattern(lines.text, delimiter))
        width = chunks[0].shape[1] if chunks else n_fields[0]
        if (ragged := n_fields != width).any():
            count = n_fields[ragged.argmax()]
            lines.refuse(ragged, f"has {count} fields, but the first row has {width}")
        text = pc.ascii_trim_whitespace(fields.text)
        fields = fields.holding(pc.if_else(pc.equal(text, ""), None, text))
        fault = "is not a number (format=csv takes only numbers, and no header)"
        chunks.append(fields.numbers(np.float64, fault).reshape(-1, width))
    if not chunks:
        raise GlassboostError(f"{path} holds no rows.")
    return np.concatenate(chunks)
