"""Joins the workers' rows of an event, for a full trace of a cluster."""

from dataclasses import replace

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.events import Event
from glassboost.foundation.arrays import Array
from glassboost.foundation.collective import Collective

_BY_ROW = frozenset(
    {"input", "label", "weight", "offset", "label_bounds", "row_key", "prediction", "loss"}
    | {"gradient", "hessian", "gradient_pair", "sample", "position", "output"}
)


def of_all_rows(event: Event, collective: Collective) -> Event:
    """Return the event that one process would have had. Every worker must call this."""

    def gather(array: Array) -> Array:
        return np.concatenate(collective.allgather(array))

    array = event.array
    if collective.size == 1 or event.keyword not in {*_BY_ROW, "group"}:
        return event
    if event.keyword == "group":
        return replace(event, array=offsets_of(gather(np.diff(array))))
    if isinstance(array, np.ndarray):
        return replace(event, array=gather(array))
    indptr = offsets_of(gather(np.diff(array.indptr).astype(np.int64)))
    parts = gather(array.data), gather(array.indices.astype(np.int32)), indptr
    return replace(event, array=type(array)(parts, shape=(len(indptr) - 1, array.shape[1])))
