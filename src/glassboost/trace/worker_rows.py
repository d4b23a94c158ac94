"""Joins each worker's rows of an event, so that a full trace of a cluster has all rows."""

from dataclasses import replace

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.events import Event
from glassboost.foundation.arrays import Array
from glassboost.foundation.collective import Collective

_PER_ROW_KEYWORDS = frozenset(
    {"input", "label", "weight", "offset", "label_bounds", "row_key", "prediction", "loss"}
    | {"gradient", "hessian", "gradient_pair", "split_gradient", "sample", "position", "output"}
)


def gather_rows(event: Event, collective: Collective) -> Event:
    """Return the event with the rows of all workers. Every worker must call this."""

    def gather(array: Array) -> Array:
        return np.concatenate(collective.allgather(array))

    array = event.array
    if collective.size == 1 or event.keyword not in {*_PER_ROW_KEYWORDS, "group"}:
        return event
    if event.keyword == "group":
        return replace(event, array=offsets_of(gather(np.diff(array))))
    if isinstance(array, np.ndarray):
        return replace(event, array=gather(array))
    indptr = offsets_of(gather(np.diff(array.indptr).astype(np.int64)))
    parts = gather(array.data), gather(array.indices.astype(np.int32)), indptr
    return replace(event, array=type(array)(parts, shape=(len(indptr) - 1, array.shape[1])))
