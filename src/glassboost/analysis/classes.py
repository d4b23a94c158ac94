"""The names of a run's classes, which its model has if a file or an estimator gave them."""

import json
from typing import Any

import numpy as np

from glassboost.data.files.layout import Layout
from glassboost.data.meta import Meta
from glassboost.foundation.errors import GlassboostError
from glassboost.model.ensemble import CLASSES_ATTRIBUTE
from glassboost.trace.reader import Trace


def class_names(trace: Trace) -> list[str]:
    """Return them in code order, or nothing where labels are used as they are."""
    attributes = dict(trace.attributes)
    from_file = Layout.of_model(trace.schema, attributes).classes
    try:
        return [*map(str, from_file or json.loads(attributes.get(CLASSES_ATTRIBUTE, "[]")))]
    except (ValueError, TypeError) as error:
        raise GlassboostError(
            f"The model's attribute {CLASSES_ATTRIBUTE!r} cannot be read: {error}"
        ) from None


def class_of(label: Any, names: list[str]) -> str | None:
    code = np.ravel(label)[0]
    return names[int(code)] if code in range(len(names)) else None


def label_of(meta: Meta, row: int) -> Any:
    """Return a row's label: a number, or a list for several labels or for survival bounds."""
    if meta.label_lower_bound is not None and meta.label_upper_bound is not None:
        return [float(meta.label_lower_bound[row]), float(meta.label_upper_bound[row])]
    return None if meta.label is None else meta.label[row].squeeze().tolist()


def tree_classes(trace: Trace) -> list[str]:
    """Return the class that each tree of a round adds to, if each adds to one."""
    params = trace.params
    if params["num_class"] < 2 or params["multi_strategy"] != "one_output_per_tree":
        return []
    names = class_names(trace) or [str(code) for code in range(params["num_class"])]
    return [name for name in names for _ in range(params["num_parallel_tree"])]


def class_of_tree(trace: Trace, tree: int) -> str | None:
    names = tree_classes(trace)
    return names[tree] if tree < len(names) else None
