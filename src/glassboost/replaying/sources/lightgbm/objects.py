"""LightGBM's Python objects. They are known by their classes' names, so it is never imported."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Floats
from glassboost.foundation.errors import GlassboostError


def is_a(thing: Any, *names: str) -> bool:
    kinds = type(thing).__mro__
    return any(kind.__name__ in names and kind.__module__.startswith("lightgbm") for kind in kinds)


def booster_of(source: Any) -> Any:
    return source.booster_ if is_a(source, "LGBMModel") else source


def classes_of(source: Any) -> tuple[Any, ...]:
    return tuple(np.asarray(source.classes_).tolist()) if is_a(source, "LGBMClassifier") else ()


def with_class_weights(source: Any, label: Floats, weight: Floats | None) -> Array | None:
    """The label of a classifier is the place of its class."""
    given = source.class_weight if is_a(source, "LGBMModel") else None
    if given is None:
        return weight
    codes, of_rows, counts = np.unique(label[:, 0], return_inverse=True, return_counts=True)
    if isinstance(given, Mapping):
        names = dict(enumerate(classes_of(source)))
        factors = np.array([given.get(names.get(code, code), 1.0) for code in codes.tolist()])
    else:  # "balanced"
        factors = len(label) / (len(codes) * counts)
    return factors[of_rows] if weight is None else factors[of_rows] * weight


def read_dataset(dataset: Any) -> DMatrix:
    """A `Dataset` that has been constructed also knows what it read from files or a parent."""
    is_built = getattr(dataset, "_handle", getattr(dataset, "handle", None)) is not None
    if dataset.data is None and (dataset.free_raw_data or not is_built):
        raise GlassboostError(
            "This LightGBM Dataset no longer has its data. Make it with free_raw_data=False, or "
            "pass (X, y)."
        )
    features, label, weight, offset, group = (
        getattr(dataset, f"get_{name}")() if is_built else getattr(dataset, name)
        for name in ("data", "label", "weight", "init_score", "group")
    )
    if not hasattr(features, "shape"):
        raise GlassboostError(
            f"This LightGBM Dataset holds a {type(features).__name__}, not a table. Pass (X, y)."
        )
    if offset is not None and np.ndim(offset) == 1:  # One class after another.
        offset = np.reshape(offset, (-1, features.shape[0])).T
    if weight is not None and group is not None:  # A `DMatrix` has one weight for each query.
        of_queries = np.asarray(weight)[np.cumsum(group) - group]
        is_by_query = np.array_equal(np.repeat(of_queries, group), weight)
        weight, group = (of_queries, group) if is_by_query else (weight, None)
    names = dataset.feature_name
    return DMatrix(
        features,
        label,
        weight=weight,
        base_margin=offset,
        group=group,
        feature_names=None if isinstance(names, str) or hasattr(features, "columns") else names,
        enable_categorical=True,
    )
