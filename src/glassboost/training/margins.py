"""Margins: where they start, and a cache that follows a growing model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from glassboost.data.blocks import Block
from glassboost.data.dmatrix import DMatrix
from glassboost.data.meta import Meta
from glassboost.data.schema import Schema
from glassboost.data.spread import SpreadMatrix
from glassboost.foundation.arrays import Floats, Ints, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.grow.backend import Held, Processor
from glassboost.grow.cpu.processor import CpuProcessor
from glassboost.model import linear
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree
from glassboost.model.weights import Weights
from glassboost.objectives import Objective
from glassboost.training.leaf_cache import LeafCache

Read = Callable[[DMatrix, Schema], Iterable[Block]]
# The leaves of so many rows and trees are found at once.
_LEAVES_AT_ONCE = 2**23
_NO_TREES = np.empty(0, np.int64)


def intercept_of(model: Model, objective: Objective) -> Floats:
    """Return (outputs,), as margins. XGBoost starts all of a linear model's from the first."""
    intercept = objective.link(model.base_score)
    return np.full_like(intercept, intercept[0]) if model.linear else intercept


def starting_margin(model: Model, objective: Objective, meta: Meta) -> Floats:
    """Return a new array (rows, outputs): the base margin, or else the intercept."""
    margin = np.empty((meta.n_rows, model.n_outputs), np.float32)
    if meta.base_margin is None:
        margin[:] = intercept_of(model, objective)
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
    margin: Held,
    trees: range,
    n_threads: int,
    processor: Processor | None = None,
    read: Read = DMatrix.blocks_to_score,
) -> None:
    """Add the leaves of `trees` to `margin` (rows, outputs) in place, by default on the CPU.

    The margin is NumPy's or the processor's. A linear model has no trees, and adds all its terms.
    """
    if isinstance(data, SpreadMatrix):  # Margins are cheaper to send than features.
        add_trees(model, data.own, margin[data.own_rows], trees, n_threads, processor, read)
        margin[:] = data.gather(margin[data.own_rows])
        return
    processor, start = processor or CpuProcessor(n_threads), 0
    for block in read(data, model.schema):
        if model.linear:
            linear.add_margin(model.linear, block, margin[start : start + block.n_rows], n_threads)
        else:
            processor.add_margin(model, block, margin, trees, start)
        start += block.n_rows


def find_leaves(
    model: Model,
    data: DMatrix,
    trees: range,
    processor: Processor,
    read: Read = DMatrix.blocks_to_score,
) -> Ints:
    """Return the id of each row's leaf in each of `trees`, (rows, trees)."""
    if isinstance(data, SpreadMatrix):
        return data.gather(find_leaves(model, data.own, trees, processor, read))
    parts = [processor.leaf_indices(model, block, trees) for block in read(data, model.schema)]
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([np.empty((0, len(trees)), np.int32), *parts])


def thinned(model: Model, dropped: Longs, trees: range) -> Model:
    """Return a model of one round, which has those of `trees` that are not `dropped`."""
    kept = np.setdiff1d(trees, dropped).astype(np.int64).tolist()
    return replace(
        model,
        trees=[model.trees[index] for index in kept],
        tree_outputs=[model.tree_outputs[index] for index in kept],
        iteration_indptr=[0, len(kept)],
    )


@dataclass(slots=True)
class _Entry:
    """`margin` holds the first `n_trees` of `trees`, the list that the model had at the time."""

    base_margin: Floats | None
    margin: Held
    trees: list[Tree]
    n_trees: int
    linear: Weights | None = None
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
    """For a model that only gains trees or reweights them. It does not keep a matrix alive."""

    def __init__(self, model: Model, objective: Objective) -> None:
        self._model, self._objective = model, objective
        self._entries: WeakKeyDictionary[DMatrix, _Entry] = WeakKeyDictionary()
        self._leaves: WeakKeyDictionary[DMatrix, LeafCache] = WeakKeyDictionary()
        self._taken_trees = model.trees

    def margin(self, data: DMatrix, n_threads: int, processor: Processor | None = None) -> Floats:
        """Return (rows, outputs). It may be the cache's own array, which a round will change."""
        entry = self._entries[data] = self._taken(data, n_threads, processor)
        return np.asarray(entry.margin)

    def held(self, data: DMatrix, n_threads: int, processor: Processor) -> Held:
        """Like `margin`, but in the processor's memory, where it stays and follows the model."""
        entry = self._entries[data] = self._taken(data, n_threads, processor, moves=True)
        entry.margin = processor.hold(entry.margin)
        return entry.margin

    def take(self, data: DMatrix, n_threads: int, processor: Processor | None = None) -> Held:
        """Remove a margin from the cache, so that an error cannot leave it there half updated."""
        self._taken_trees = self._model.trees
        return self._taken(data, n_threads, processor).margin

    def put(self, data: DMatrix, margin: Held) -> None:
        """Store the margin that was taken, to which the model's new trees have been added."""
        held = self._taken_trees, len(self._model.trees), self._model.linear
        self._entries[data] = _Entry(data.meta.base_margin, margin, *held)

    def without(
        self,
        dropped: Longs,
        data: DMatrix,
        n_threads: int,
        processor: Processor | None = None,
        read: Read = DMatrix.blocks_to_score,
    ) -> Floats:
        """Return a new margin (rows, outputs) of all trees but the `dropped`."""
        model, weights = self._model, self._model.tree_weights
        weights[dropped] = 0
        if data.meta.base_margin is None:
            margin = np.tile(self._intercept, (data.meta.n_rows, 1))
        else:
            margin = starting_margin(model, self._objective, data.meta)
        leaves = self._leaves_of(data, processor or CpuProcessor(n_threads), read)
        leaves.add_to(margin, weights, n_threads)
        if beyond := range(leaves.n_trees, len(model.trees)):
            rest = thinned(model, dropped, beyond)
            add_trees(rest, data, margin, range(len(rest.trees)), n_threads, processor, read)
        return margin

    @cached_property
    def _intercept(self) -> Floats:
        return np.asarray(intercept_of(self._model, self._objective), np.float32)

    def _leaves_of(self, data: DMatrix, processor: Processor, read: Read) -> LeafCache:
        model, n_rows = self._model, data.meta.n_rows
        leaves = self._leaves.pop(data, None) or LeafCache(n_rows)
        while leaves.n_trees < len(model.trees) and not leaves.is_full:
            own = slice(leaves.n_trees, leaves.n_trees + _LEAVES_AT_ONCE // (n_rows + 1) + 1)
            found = find_leaves(model, data, range(len(model.trees))[own], processor, read)
            leaves.extend(model.trees[own], model.tree_outputs[own], found)
        self._leaves[data] = leaves
        return leaves

    def _taken(
        self, data: DMatrix, n_threads: int, processor: Processor | None, moves: bool = False
    ) -> _Entry:
        """moves : a margin on the host goes to the processor before it gets new trees"""
        model, entry = self._model, self._entries.pop(data, None)
        if entry is None or entry.base_margin is not data.meta.base_margin:
            margin = starting_margin(model, self._objective, data.meta)
            entry = _Entry(data.meta.base_margin, margin, model.trees, 0)
        if entry.linear is not model.linear:
            entry.linear = model.linear
            entry.margin = starting_margin(model, self._objective, data.meta)
            add_trees(model, data, entry.margin, range(0), n_threads)
        if entry.trees is not model.trees:
            entry.margin = self.without(_NO_TREES, data, n_threads, processor, entry.blocks)
        elif new_trees := range(entry.n_trees, len(model.trees)):
            if processor is None or isinstance(data, SpreadMatrix):
                entry.margin = np.asarray(entry.margin)
            elif moves or not isinstance(entry.margin, np.ndarray):
                entry.margin = processor.hold(entry.margin)
            add_trees(model, data, entry.margin, new_trees, n_threads, processor, entry.blocks)
        entry.trees, entry.n_trees = model.trees, len(model.trees)
        return entry
