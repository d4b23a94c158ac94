"""The `cats` block of a model file, which holds each categorical column's names in code order."""

from itertools import pairwise
from typing import Any

import numpy as np

from glassboost.data.categories import INTEGER_TYPES, integer_type
from glassboost.data.schema import CategoryNames, Schema
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.xgboost_releases import Version, truncates_category_names
from glassboost.model.fields import Fields

# XGBoost's number for each type of integer names.
_TYPE_CODES = dict(zip(INTEGER_TYPES, range(9, 17), strict=True))
_TYPE_NAMES = {code: kind for kind, code in _TYPE_CODES.items()}
# XGBoost compares names as signed bytes.
_SIGNED_ORDER = bytes(byte ^ 0x80 for byte in range(256))


def write_category_names(schema: Schema) -> dict[str, Any]:
    columns = range(schema.n_columns if schema.categories else 0)
    entries, segments, order = [], [0] if columns else [], []
    for column in columns:
        names = schema.categories.get(column, ())
        entry, keys = _entry(names, integer_type(schema, column))
        entries.append(entry)
        segments.append(segments[-1] + len(names))
        order += sorted(range(len(keys)), key=keys.__getitem__)
    return {
        "enc": entries,
        "feature_segments": np.array(segments, np.int32),
        "sorted_idx": np.array(order, np.int32),
    }


def _entry(names: Any, kind: str | None) -> tuple[dict[str, Any], list[Any]]:
    """Return one column's entry, and the keys that its names sort by."""
    if kind is not None:
        values: Any = np.array(names, kind)
        if kind in ("uint16", "uint32", "uint64"):  # UBJSON has no typed array of these.
            values = values.astype(np.int64).tolist()
        return {"type": _TYPE_CODES[kind], "values": values}, list(names)
    encoded = [name.encode() for name in names]
    entry = {
        "offsets": np.cumsum([0, *map(len, encoded)] if names else [], dtype=np.int32),
        "values": np.frombuffer(b"".join(encoded), np.int8),
    }
    return entry, [name.translate(_SIGNED_ORDER) for name in encoded]


def cut_names_short(cats: dict[str, Any], schema: Schema) -> None:
    """Change a `cats` block to the names that XGBoost 3.1 to 3.3 read from a pandas frame.

    They cut the names' joined bytes at offsets that count characters.
    """
    for column, names in schema.categories.items():
        if integer_type(schema, column) is not None:
            continue
        texts: Any = names
        offsets = np.cumsum([0, *map(len, texts)]).tolist()
        data = "".join(texts).encode()[: offsets[-1]]
        keys = [data[start:stop].translate(_SIGNED_ORDER) for start, stop in pairwise(offsets)]
        if len(set(keys)) < len(keys):
            raise GlassboostError(
                f"This XGBoost cannot tell apart the categories of {schema.name(column)!r}, "
                "because it cuts non-ASCII names short. Use XGBoost 3.4 or later, or ASCII names."
            )
        values = np.frombuffer(data, np.int8).tolist()
        cats["enc"][column] = {"offsets": offsets, "values": values}
        start, order = cats["feature_segments"][column], range(len(keys))
        cats["sorted_idx"][start : start + len(keys)] = sorted(order, key=keys.__getitem__)


def read_category_names(
    cats: Fields, n_columns: int, version: Version | None
) -> tuple[Schema, list[int]]:
    """Return a schema of the names, and the columns whose names their writer cut short."""
    entries = cats.children("enc", [])
    if entries and len(entries) != n_columns:
        raise cats.error("enc", f"has {len(entries)} entries, but should have {n_columns}")
    categories, integer_types, lost = {}, {}, []
    for column, entry in enumerate(entries):
        names = _text_names(entry) if "offsets" in entry else _integer_names(entry)
        if names is None or len(set(names)) < len(names):
            can_be_cut = truncates_category_names(version)
            if not (can_be_cut and "offsets" in entry and (entry.integers("values") & 128).any()):
                raise entry.error("values", "must hold distinct integers or UTF-8 names")
            lost.append(column)
        elif names:
            categories[column] = names
            if "offsets" not in entry:
                integer_types[column] = _integer_type(entry)
    return Schema(n_columns, categories=categories, integer_types=integer_types), lost


def _integer_names(entry: Fields) -> CategoryNames:
    kind, values = _integer_type(entry), entry.integers("values")
    # Unsigned names may be stored as the signed numbers that have the same bits.
    return tuple((values.astype(kind) if kind.startswith("u") else values).tolist())


def _integer_type(entry: Fields) -> str:
    return _TYPE_NAMES.get(entry.count("type", max(_TYPE_NAMES)), "int64")


def _text_names(entry: Fields) -> CategoryNames | None:
    offsets, key = entry.integers("offsets"), "utf8_bytes" if "utf8_bytes" in entry else "values"
    data = entry.integers(key).astype(np.uint8).tobytes()
    if (offsets < 0).any() or (offsets > len(data)).any() or (np.diff(offsets) < 0).any():
        raise entry.error("offsets", f"must ascend from 0 to {len(data)}")
    try:
        return tuple(data[start:stop].decode() for start, stop in pairwise(offsets.tolist()))
    except UnicodeDecodeError:
        return None
