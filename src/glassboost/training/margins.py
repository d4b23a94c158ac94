"""Margins: where they start, and a cache that follows a growing model."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.data.meta import Meta
from glassboost.data.spread import SpreadMatrix
from glassboost.foundation.arrays import Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.grow.backend import Held, Processor
from glassboost.grow.cpu.processor import CpuProcessor
from glassboost.model.ensemble import Model
from glassboost.objectives import Objective


def starting_margin(model: Model, objective: Objective, meta: Meta) -> Floats:
    """Return a new array (rows, outputs): the base margin, or else the intercept."""
    margin = np.empty((meta.n_rows, model.n_outputs), np.float32)
    if meta.base_margin is None:
        margin[:] = objective.link(model.base_score)
    elif meta.base_margin.size == margin.size:
        margin[:] = meta.base_margin.reshape(margin.shape)
    else:
        raise GlassboostError(
            f"`base_margin` has shape {meta.base_margin.shape}, but this model needs "
            f"{margin.shape}: one value for each row and output."
        )
    return margin


def add_trees(
    model: Model,
    data: DMatrix,
    margin: Floats,
    trees: range,
    n_threads: int,
    processor: Processor | None = None,
) -> None:
    """Add the leaves of `trees` to `margin` (rows, outputs) in place, by default on the CPU."""
    if isinstance(data, SpreadMatrix):  # Margins are cheaper to send than features.
        add_trees(model, data.own, margin[data.own_rows], trees, n_threads, processor)
        margin[:] = data.gather(margin[data.own_rows])
        return
    processor, start = processor or CpuProcessor(n_threads), 0
    for block in data.blocks_to_score(model.schema):
        processor.add_margin(model, block, margin[start : start + block.n_rows], trees)
        start += block.n_rows


@dataclass
class _Entry:
    base_margin: Floats | None
    margin: Held
    n_trees: int


class MarginCache:
    """For a model that only gains trees. It does not keep a matrix alive."""

    def __init__(self, model: Model, objective: Objective) -> None:
        self._model, self._objective = model, objective
        self._entries: WeakKeyDictionary[DMatrix, _Entry] = WeakKeyDictionary()

    def margin(self, data: DMatrix, n_threads: int, processor: Processor | None = None) -> Floats:
        """Return (rows, outputs). It may be the cache's own array, which a round will change."""
        margin = self.take(data, n_threads, processor)
        self.put(data, margin)
        return np.asarray(margin)

    def take(self, data: DMatrix, n_threads: int, processor: Processor | None = None) -> Held:
        """Remove a margin from the cache, so that an error cannot leave it there half updated."""
        entry = self._entries.pop(data, None)
        if entry is None or entry.base_margin is not data.meta.base_margin:
            entry = _Entry(None, starting_margin(self._model, self._objective, data.meta), 0)
        if new_trees := range(entry.n_trees, len(self._model.trees)):
            entry.margin = np.asarray(entry.margin)
            add_trees(self._model, data, entry.margin, new_trees, n_threads, processor)
        return entry.margin

    def put(self, data: DMatrix, margin: Held) -> None:
        """Store a margin that holds all of the model's trees."""
        self._entries[data] = _Entry(data.meta.base_margin, margin, len(self._model.trees))
