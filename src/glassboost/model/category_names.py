"""The `cats` block of a model file, which holds each categorical column's names in code order."""

from itertools import pairwise
from typing import Any

import numpy as np

from glassboost.data.schema import CategoryNames, Schema
from glassboost.model import versions
from glassboost.model.fields import Fields

_INT64, _UINT64 = 15, 16
_UNSIGNED_BITS = {10: 8, 12: 16, 14: 32, _UINT64: 64}
# XGBoost compares names as signed bytes.
_SIGNED_ORDER = bytes(byte ^ 0x80 for byte in range(256))


def write_category_names(schema: Schema) -> dict[str, Any]:
    columns = range(schema.n_columns if schema.categories else 0)
    entries, segments, order = [], [0] if columns else [], []
    for column in columns:
        names = schema.categories.get(column, ())
        entry, keys = _entry(names)
        entries.append(entry)
        segments.append(segments[-1] + len(names))
        order += sorted(range(len(keys)), key=keys.__getitem__)
    return {
        "enc": entries,
        "feature_segments": np.array(segments, np.int32),
        "sorted_idx": np.array(order, np.int32),
    }


def _entry(names: Any) -> tuple[dict[str, Any], list[Any]]:
    """Return one column's entry, and the keys that its names sort by."""
    if names and not isinstance(names[0], str):
        kind, dtype = (_UINT64, "u8") if max(names) >= 2**63 else (_INT64, "i8")
        return {"type": kind, "values": np.array(names, dtype).view(np.int64)}, list(names)
    encoded = [name.encode() for name in names]
    entry = {
        "offsets": np.cumsum([0, *map(len, encoded)] if names else [], dtype=np.int32),
        "values": np.frombuffer(b"".join(encoded), np.int8),
    }
    return entry, [name.translate(_SIGNED_ORDER) for name in encoded]


def read_category_names(
    cats: Fields, n_columns: int, version: versions.Version | None
) -> tuple[dict[int, CategoryNames], list[int]]:
    """Return the names by column, and the columns whose names their writer cut short."""
    entries = cats.children("enc", [])
    if entries and len(entries) != n_columns:
        raise cats.error("enc", f"has {len(entries)} entries, but should have {n_columns}")
    categories, lost = {}, []
    for column, entry in enumerate(entries):
        names = _text_names(entry) if "offsets" in entry else _integer_names(entry)
        if names is None or len(set(names)) < len(names):
            can_be_cut = versions.applies("non_ascii_category_names_are_cut_short", version)
            if not (can_be_cut and "offsets" in entry and (entry.integers("values") & 128).any()):
                raise entry.error("values", "must hold distinct integers or UTF-8 names")
            lost.append(column)
        elif names:
            categories[column] = names
    return categories, lost


def _integer_names(entry: Fields) -> CategoryNames:
    bits = _UNSIGNED_BITS.get(entry.count("type", _UINT64))
    return tuple(value % 2**bits if bits else value for value in entry.integers("values").tolist())


def _text_names(entry: Fields) -> CategoryNames | None:
    offsets, key = entry.integers("offsets"), "utf8_bytes" if "utf8_bytes" in entry else "values"
    data = entry.integers(key).astype(np.uint8).tobytes()
    if (offsets < 0).any() or (offsets > len(data)).any() or (np.diff(offsets) < 0).any():
        raise entry.error("offsets", f"must ascend from 0 to {len(data)}")
    try:
        return tuple(data[start:stop].decode() for start, stop in pairwise(offsets.tolist()))
    except UnicodeDecodeError:
        return None
