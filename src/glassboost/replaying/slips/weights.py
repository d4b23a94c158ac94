"""Slips about weights: some that training did not have, class weights, or a column of weights."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Doubles, Floats, Longs
from glassboost.foundation.errors import listing
from glassboost.replaying.slip import Slip
from glassboost.replaying.slips.screen import Candidate, Screen, TreeRows

_MOST_CLASSES, _MOST_COLUMNS = 30, 50


def candidates(screen: Screen, data: DMatrix, columns: dict[str, Floats]) -> Iterator[Candidate]:
    """`columns` are the table's by name, with those that the model does not read."""
    given = data.meta.weight
    trees = screen.read(_with_weight(data, None))

    def candidate(trained: str, remedy: str, weight: Array | None) -> Candidate:
        misfit = screen.misfit(trees if weight is None else [t.weighted(weight) for t in trees])
        slip = Slip("weights", trained, remedy)
        return Candidate(slip, misfit, partial(_with_weight, data, weight))

    if given is not None:
        yield candidate("without these weights", "Replay it without weights.", None)
    if data.meta.group_ptr is not None:
        return
    if (classes := _classes(screen, data)) is not None:
        counts, base = np.bincount(classes), np.ones(len(classes)) if given is None else given
        balanced = len(classes) / (np.count_nonzero(counts) * counts[classes])
        remedy = "Replay it with each row's weight set to rows / (classes * rows of its class)."
        yield candidate("with balanced class weights", remedy, base * balanced)
        for weights in _fitted_class_weights(screen, [t.weighted(base) for t in trees], classes):
            texts = [f"{weight:.6g} for class {at}" for at, weight in enumerate(weights)]
            trained = f"with class weights of {listing(texts, quote=str, last=' and ')}"
            yield candidate(trained, "Replay it with those row weights.", base * weights[classes])
    usable = [name for name, values in columns.items() if values.min() >= 0 < np.ptp(values)]
    for name in usable[:_MOST_COLUMNS]:
        remedy = "Replay it with that column as the weights."
        yield candidate(f"with the column {name!r} as its weights", remedy, columns[name])


def _with_weight(data: DMatrix, weight: Array | None) -> DMatrix:
    weight = None if weight is None else np.ascontiguousarray(weight, np.float32)
    return DMatrix.from_block(next(data.blocks()), data.schema, replace(data.meta, weight=weight))


def _classes(screen: Screen, data: DMatrix) -> Longs | None:
    label = data.meta.label
    is_classifier = screen.plan.params.objective.startswith(("binary:", "multi:", "reg:logistic"))
    if label is None or label.shape[1] > 1 or not is_classifier or (label % 1).any():
        return None
    return label[:, 0].astype(np.int64)


def _fitted_class_weights(
    screen: Screen, trees: list[TreeRows], classes: Longs
) -> Iterator[Doubles]:
    """A cover is linear in the class weights. Yield them as fitted, and rounded for a sample."""
    n_classes = int(classes.max()) + 1
    if not screen.has_covers or n_classes > _MOST_CLASSES:
        return
    sums = [[t.leaf_sums(t.hess * (classes == at)) for at in range(n_classes)] for t in trees]
    matrix, covers = np.hstack(sums).T, np.concatenate([t.covers for t in trees])
    if not (np.isfinite(matrix).all() and np.isfinite(covers).all()):
        return
    spread = np.sqrt(np.abs(covers) + 1e-3 * np.abs(covers).mean() + 1e-30)
    fitted = np.linalg.lstsq(matrix / spread[:, None], covers / spread, rcond=None)[0]
    if not 0 < 1.1 * fitted.min() < fitted.max():
        return
    rounded = np.array([float(f"{weight:.1g}") for weight in fitted / fitted.min()])
    yield np.array([float(f"{weight:.6g}") for weight in fitted])
    if np.ptp(rounded) and not np.allclose(rounded, fitted, 1e-4):
        yield rounded
