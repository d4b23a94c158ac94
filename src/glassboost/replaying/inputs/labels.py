"""Labels as the numbers that a model was trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, on_host
from glassboost.foundation.errors import GlassboostError, listing


def as_labels(y: Any) -> Array:
    """Return (rows,), or (rows, label columns) if there are several."""
    labels = np.asarray(on_host(y.toarray() if hasattr(y, "toarray") else y))
    if labels.ndim not in (1, 2):
        raise GlassboostError(f"y must have 1 or 2 dimensions, but has shape {labels.shape}.")
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def sorted_classes(labels: Array, n_classes: int) -> tuple[Any, ...]:
    """Return the classes in the order of `LabelEncoder`, for a model that does not list its own.

    The result is empty if the labels can be used as they are.
    """
    if labels.ndim > 1:
        return ()
    distinct = set(labels.tolist())
    are_numbers = all(isinstance(value, int | float) for value in distinct)
    if are_numbers and not any(value < 0 or value > n_classes - 1 for value in distinct):
        return ()
    try:
        classes = tuple(sorted(distinct))
    except TypeError:
        raise GlassboostError("y has missing labels, or mixes text and numbers.") from None
    if len(classes) != n_classes:
        raise GlassboostError(
            f"The model has {n_classes} classes and does not name them, but y has "
            f"{len(classes):,}: {listing(classes, 5)}. Give y as the numbers that trained it."
        )
    return classes


def class_codes(labels: Array, classes: Sequence[Any]) -> Array:
    """Return each label's place in `classes`."""
    code_of = {name: code for code, name in enumerate(classes)}
    cells = labels.tolist()
    codes = np.array([code_of.get(cell, -1) for cell in cells], np.float32)
    if (codes < 0).any():
        raise GlassboostError(
            f"The label {cells[int(codes.argmin())]!r} is not among the model's classes: "
            f"{listing(classes)}."
        )
    return codes
