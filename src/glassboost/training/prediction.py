"""Every kind of prediction, in XGBoost's shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from glassboost.data.adapters import read_table
from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Floats, Longs
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.threads import thread_count
from glassboost.grow.backend import Processor
from glassboost.grow.cpu.processor import CpuProcessor
from glassboost.model import linear, shap
from glassboost.model.ensemble import Model
from glassboost.objectives import Objective
from glassboost.training.margins import MarginCache, add_trees, starting_margin, thinned


@dataclass(frozen=True)
class Predictor:
    """Predicts with some rounds of a model. Results are new float32 arrays with all their axes.

    cache : serves the margins of all rounds while the model is being trained
    processor : finds margins and leaves in place of the CPU
    dropped : the trees that margins and values leave out
    """

    model: Model
    objective: Objective
    rounds: range
    n_threads: int
    cache: MarginCache | None = None
    processor: Processor | None = None
    dropped: Longs | None = None

    def margin(self, data: DMatrix) -> Floats:
        """(rows, outputs)"""
        self.model.require_complete("predict")
        model, trees = self.model, self._trees
        if self.cache is not None and len(self.rounds) == model.n_rounds:
            if self.dropped is not None:
                return self.cache.without(self.dropped, data, self.n_threads, self.processor)
            return self.cache.margin(data, self.n_threads, self.processor).copy()
        if self.dropped is not None:
            model = thinned(model, self.dropped, trees)
            trees = range(len(model.trees))
        margin = starting_margin(model, self.objective, data.meta)
        add_trees(model, data, margin, trees, self.n_threads, self.processor)
        return margin

    def value(self, data: DMatrix) -> Floats:
        """(rows, outputs), or (rows, 1) where the objective picks a class"""
        return self.objective.transform(self.margin(data), self.n_threads)

    def leaves(self, data: DMatrix) -> Floats:
        """(rows, trees)"""
        self.model.require_trees("`pred_leaf`")
        processor = self.processor or CpuProcessor(self.n_threads)
        return self._by_block(processor.leaf_indices, data)

    def contributions(self, data: DMatrix, approximate: bool) -> Floats:
        """(rows, outputs, features + 1). The last is the bias, which holds the intercept."""
        self.model.require_complete("predict")
        explain = linear.contributions if self.model.linear else shap.contributions
        values = self._by_block(explain, data, self.n_threads, approximate)
        values[:, :, -1] += starting_margin(self.model, self.objective, data.meta)
        return values

    def interactions(self, data: DMatrix, approximate: bool) -> Floats:
        """(rows, outputs, features + 1, features + 1)"""
        self.model.require_complete("predict")
        explain = linear.interactions if self.model.linear else shap.interactions
        values = self._by_block(explain, data, self.n_threads, approximate)
        values[:, :, -1, -1] += starting_margin(self.model, self.objective, data.meta)
        return values

    def by_round(self, leaves: Floats) -> Floats:
        """Reshape (rows, trees) to (rows, rounds, trees' outputs, parallel trees)."""
        sizes = np.diff(self.model.iteration_indptr[self.rounds.start : self.rounds.stop + 1])
        if len(set(sizes)) > 1:
            raise GlassboostError("`strict_shape` needs the same number of trees in every round.")
        n_outputs = len({self.model.tree_outputs[tree] for tree in self._trees}) or 1
        n_parallel = sizes[0] // n_outputs if len(sizes) else 1
        return leaves.reshape(len(leaves), len(self.rounds), n_outputs, n_parallel)

    @property
    def _trees(self) -> range:
        return self.model.tree_range(self.rounds.start, self.rounds.stop)

    def _by_block(self, compute: Callable[..., Array], data: DMatrix, *options: int) -> Floats:
        parts = [
            compute(self.model, block, self._trees, *options)
            for block in data.blocks_to_score(self.model.schema)
        ]
        whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return whole.astype(np.float32, copy=False)


def marker_to_read(missing: Any, model: Model) -> Any:
    """Return `missing`, or in place of NaN a marker of the model's that no matrix could hold."""
    if not model.schema.missing.markers or (missing is not None and missing == missing):
        return missing
    largest = float(np.finfo(np.float32).max)
    return next((each for each in model.schema.missing.markers if abs(each) > largest), missing)


def matrix_to_score(
    model: Model, data: Any, missing: float, base_margin: Any, nthread: int | None
) -> DMatrix:
    """Read a table without the work that only training needs."""
    n_threads, missing = thread_count(nthread), marker_to_read(missing, model)
    block, schema, _ = read_table(
        data, missing, enable_categorical=True, n_threads=n_threads, may_stay_on_card=True
    )
    matrix = DMatrix.from_block(block, schema)
    matrix.set_base_margin(base_margin)
    return matrix


def chosen_rounds(iteration_range: Any, n_rounds: int) -> range:
    """Read XGBoost's half-open `iteration_range`, in which a stop of 0 means the end."""
    bounds = tuple(iteration_range) if np.iterable(iteration_range) else ()
    if len(bounds) != 2 or not all(isinstance(bound, Integral) for bound in bounds):
        raise GlassboostError(
            f"`iteration_range` must be a pair of whole numbers, not {iteration_range!r}."
        )
    start, stop = int(bounds[0]), int(bounds[1]) or n_rounds
    if not 0 <= start <= stop <= n_rounds:
        raise GlassboostError(
            f"`iteration_range` {iteration_range!r} is out of range: the model has "
            f"{n_rounds} rounds."
        )
    return range(start, stop)


def check_linear_rounds(rounds: range, n_rounds: int) -> None:
    """As in XGBoost, a linear model refuses a later start, and predicts with all its rounds."""
    reason = "A linear model (gblinear) holds only the weights of its last round"
    if rounds.start:
        raise GlassboostError(f"{reason}, so `iteration_range` must start at 0.")
    if rounds.stop < n_rounds:
        warn(
            "last-weights-only",
            f"{reason}, so it predicts with all {n_rounds} rounds, not with the first "
            f"{rounds.stop}. To get those predictions, train again up to that round.",
        )


def best_rounds(model: Model) -> int:
    """Return the stop of an `iteration_range` that ends at the best round, or 0 for all rounds."""
    return 0 if model.linear else int(model.attributes.get("best_iteration", -1)) + 1


def squeezed(prediction: Floats) -> Floats:
    """Drop the axis of outputs where there is only one."""
    return prediction[:, 0] if prediction.shape[1] == 1 else prediction
