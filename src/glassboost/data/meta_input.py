"""Turns the labels, weights, margins and groups that users give into a validated `Meta`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glassboost.data.adapters.dense import as_numbers
from glassboost.data.blocks import offsets_of
from glassboost.data.meta import ROW_FIELDS, Meta, runs_of
from glassboost.foundation.arrays import Array, Bools, Floats, Longs, on_host
from glassboost.foundation.errors import GlassboostError

FLOAT_FIELDS = (*ROW_FIELDS, "weight", "feature_weights")
INFO_FIELDS = (*FLOAT_FIELDS, "group", "qid")


def updated(meta: Meta, n_columns: int, info: Mapping[str, Any]) -> Meta:
    """Return `meta` with the fields of `info` that are not None. An empty array clears a field."""
    given = {name: value for name, value in info.items() if value is not None}
    changes: dict[str, Any] = {
        name: row_field(name, given[name], meta.n_rows) for name in ROW_FIELDS if name in given
    }
    if "feature_weights" in given:
        changes["feature_weights"] = _feature_weights(given["feature_weights"], n_columns)
    if "group" in given and "qid" in given:
        raise GlassboostError("Give either group or qid, not both.")
    if "group" in given:
        changes["group_ptr"] = _groups_of_sizes(given["group"], meta.n_rows)
    if "qid" in given:
        changes["group_ptr"] = _groups_of_ids(given["qid"], meta.n_rows)
    if "weight" in given or "group_ptr" in changes:
        weight = weights("weight", given["weight"]) if "weight" in given else meta.row_weight()
        group_ptr = changes.get("group_ptr", meta.group_ptr)
        changes["weight"] = _fit_weight(weight, meta.n_rows, group_ptr)
    return replace(meta, **changes) if changes else meta


def fields_that_wait(meta: Meta, info: Mapping[str, Any]) -> dict[str, Floats]:
    """Return the fields of `info` that do not fit the rows, but that XGBoost lets a matrix hold.

    These are weights for groups that are yet to be set, and margins of shape (outputs, rows).
    """
    waiting = {}
    has_groups = meta.group_ptr is not None or "group" in info or "qid" in info
    if not has_groups and 0 < _shape(info.get("weight"))[0] < meta.n_rows:
        waiting["weight"] = weights("weight", info["weight"])
    shape = _shape(info.get("base_margin"))
    if len(shape) == 2 and shape[1] == meta.n_rows and shape[0] not in (0, 1, meta.n_rows):
        waiting["base_margin"] = _floats("base_margin", info["base_margin"])
    return waiting


def _shape(data: Any) -> tuple[int, ...]:
    """Look at the shape without converting the values. What is no array or list has length 0."""
    return getattr(data, "shape", None) or (len(data) if isinstance(data, list | tuple) else 0,)


def row_field(name: str, data: Any, n_rows: int) -> Floats | None:
    values = _floats(name, data, allow_infinite=name.endswith("bound"))
    if values.size == 0 and n_rows and name != "label":
        return None
    if name == "base_margin" and len(values) == 1 and n_rows > 1:
        values = values.reshape(-1)
    if name.endswith("bound"):
        values = _vector(name, values)
    elif values.ndim == 1:
        # XGBoost also takes the margins of several outputs flattened, row after row.
        is_flattened = name == "base_margin" and n_rows > 0 and len(values) % n_rows == 0
        values = values.reshape(n_rows, -1) if is_flattened else values.reshape(-1, 1)
    if len(values) != n_rows:
        advice = " Transpose it." if values.shape[1:] == (n_rows,) and n_rows > 1 else ""
        raise length_error(name, len(values), n_rows, advice)
    if n_rows and values.size == 0:
        raise GlassboostError(f"{name} has no columns.")
    return values


def weights(name: str, data: Any) -> Floats:
    values = _vector(name, _floats(name, data))
    _refuse_any(name, values, values < 0, "must not be negative")
    return values


def query_ids(data: Any, n_rows: int) -> Array:
    ids = _vector("qid", np.array(on_host(data)))
    if len(ids) != n_rows:
        raise length_error("qid", len(ids), n_rows)
    if ids.dtype == object and all(isinstance(cell, str) for cell in ids):
        return ids.astype(str)
    if ids.dtype.kind not in "US":
        ids = as_numbers(ids, "qid")
        _refuse_any("qid", ids, np.isnan(ids), "must not be missing")
    return ids


def group_sizes(data: Any, n_rows: int) -> Longs:
    sizes = _vector("group", as_numbers(data, "group"))
    is_size = (sizes >= 0) & (sizes < 2**31) & (sizes == np.floor(sizes))
    _refuse_any("group", sizes, ~is_size, "must hold each query's number of rows")
    sizes = sizes.astype(np.int64)
    if len(sizes) and sizes.sum() != n_rows:
        raise GlassboostError(
            f"The sizes in group add up to {sizes.sum()}, but the data has {n_rows} rows."
        )
    return sizes


def _floats(name: str, data: Any, allow_infinite: bool = False) -> Floats:
    source = as_numbers(data.toarray() if hasattr(data, "toarray") else data, name)
    if source.ndim not in (1, 2):
        raise GlassboostError(f"{name} must have 1 or 2 dimensions, but has shape {source.shape}.")
    with np.errstate(over="ignore"):
        values = source.astype(np.float32, order="C")
    values += np.float32(0)
    if allow_infinite:
        _refuse_any(name, source, np.isnan(values), "must not be NaN")
    else:
        headline = f"{name.capitalize()} contains NaN, infinity or a value too large: "
        _refuse_any(name, source, ~np.isfinite(values), "must be finite in float32", headline)
    return values


def _vector(name: str, values: Array) -> Array:
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise GlassboostError(f"{name} must be one column, but has shape {values.shape}.")
    return values.reshape(-1)


def _refuse_any(name: str, values: Array, bad: Bools, rule: str, headline: str = "") -> None:
    if bad.any():
        cell = np.unravel_index(bad.argmax(), bad.shape)
        place = "entry" if name in ("group", "feature_weights") else "row"
        value = "NaN" if np.isnan(values[cell]) else str(values[cell])
        raise GlassboostError(f"{headline}{name} {rule}, but {place} {cell[0]} holds {value}.")


def length_error(name: str, length: int, n_rows: int, advice: str = "") -> GlassboostError:
    return GlassboostError(f"{name} has length {length}, but the data has {n_rows} rows.{advice}")


def _feature_weights(data: Any, n_columns: int) -> Floats | None:
    values = weights("feature_weights", data)
    if len(values) == 0:
        return None
    if len(values) != n_columns:
        raise GlassboostError(
            f"feature_weights has length {len(values)}, but the data has {n_columns} columns."
        )
    return values


def _groups_of_sizes(data: Any, n_rows: int) -> Longs | None:
    sizes = group_sizes(data, n_rows)
    return None if len(sizes) == 0 and n_rows else offsets_of(sizes)


def _groups_of_ids(data: Any, n_rows: int) -> Longs:
    ids = query_ids(data, n_rows)
    group_ptr = runs_of(ids)
    _, first_runs = np.unique(ids[group_ptr[:-1]], return_index=True)
    if len(returns := np.delete(group_ptr[:-1], first_runs)):
        raise GlassboostError(
            f"The rows of a query must be together, but qid {ids[returns[0]].item()!r} comes back "
            f"at row {returns[0]}. Sort the rows by qid."
        )
    return group_ptr


def _fit_weight(weight: Floats | None, n_rows: int, group_ptr: Longs | None) -> Floats | None:
    """Return one weight a row, or one a group where there are groups."""
    if weight is None or (len(weight) == 0 and n_rows):
        return None
    if group_ptr is None:
        if len(weight) != n_rows:
            advice = " Give one sample weight a row, or for one a query, set group or qid too."
            raise length_error("weight", len(weight), n_rows, advice)
        return weight
    sizes = np.diff(group_ptr)
    if len(weight) == len(sizes):
        return weight
    if len(weight) == n_rows:
        by_group = np.append(weight, np.float32(0))[group_ptr[:-1]]
        if (np.repeat(by_group, sizes) == weight).all():
            return by_group
    raise GlassboostError(
        "The length of weight must be equal to the number of query groups, unless it holds the "
        "same value for all rows of a group. "
        f"There are {len(sizes)} groups and {n_rows} rows, and {len(weight)} weights do not fit."
    )
