"""Margins: where they start, and a cache that follows a growing model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from glassboost.data.blocks import Block
from glassboost.data.dmatrix import DMatrix
from glassboost.data.meta import Meta
from glassboost.data.schema import Schema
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
    read: Callable[[DMatrix, Schema], Iterable[Block]] = DMatrix.blocks_to_score,
) -> None:
    """Add the leaves of `trees` to `margin` (rows, outputs) in place, by default on the CPU."""
    if isinstance(data, SpreadMatrix):  # Margins are cheaper to send than features.
        add_trees(model, data.own, margin[data.own_rows], trees, n_threads, processor, read)
        margin[:] = data.gather(margin[data.own_rows])
        return
    processor, start = processor or CpuProcessor(n_threads), 0
    for block in read(data, model.schema):
        processor.add_margin(model, block, margin[start : start + block.n_rows], trees)
        start += block.n_rows


@dataclass(slots=True)
class _Entry:
    base_margin: Floats | None
    margin: Held
    n_trees: int
    # The matrix's schema and the model's, and the rows as the one reads the other's.
    reading: tuple[Schema, Schema, list[Block]] | None = None

    def blocks(self, data: DMatrix, schema: Schema) -> Iterable[Block]:
        """Recode an evaluation set once, and not in every round. Pages are never kept."""
        if self.n_trees == 0 or data.out_of_core:
            return data.blocks_to_score(schema)
        if not (self.reading and self.reading[0] is data.schema and self.reading[1] is schema):
            self.reading = data.schema, schema, list(data.blocks_to_score(schema))
        return self.reading[2]


class MarginCache:
    """For a model that only gains trees. It does not keep a matrix alive."""

    def __init__(self, model: Model, objective: Objective) -> None:
        self._model, self._objective = model, objective
        self._entries: WeakKeyDictionary[DMatrix, _Entry] = WeakKeyDictionary()

    def margin(self, data: DMatrix, n_threads: int, processor: Processor | None = None) -> Floats:
        """Return (rows, outputs). It may be the cache's own array, which a round will change."""
        entry = self._entries[data] = self._taken(data, n_threads, processor)
        return np.asarray(entry.margin)

    def take(self, data: DMatrix, n_threads: int, processor: Processor | None = None) -> Held:
        """Remove a margin from the cache, so that an error cannot leave it there half updated."""
        return self._taken(data, n_threads, processor).margin

    def put(self, data: DMatrix, margin: Held) -> None:
        """Store a margin that holds all of the model's trees."""
        self._entries[data] = _Entry(data.meta.base_margin, margin, len(self._model.trees))

    def _taken(self, data: DMatrix, n_threads: int, processor: Processor | None) -> _Entry:
        model, entry = self._model, self._entries.pop(data, None)
        if entry is None or entry.base_margin is not data.meta.base_margin:
            margin = starting_margin(model, self._objective, data.meta)
            entry = _Entry(data.meta.base_margin, margin, 0)
        if new_trees := range(entry.n_trees, len(model.trees)):
            entry.margin = np.asarray(entry.margin)
            add_trees(model, data, entry.margin, new_trees, n_threads, processor, entry.blocks)
        entry.n_trees = len(model.trees)
        return entry
