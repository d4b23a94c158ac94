"""The estimators' random draws: the rows held out for early stopping, and `max_features`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Bools, Longs
from glassboost.grow.builder import KnownDraws
from glassboost.model.tree import Tree
from glassboost.replaying.draws import Recipe
from glassboost.replaying.sources.sklearn import parameters
from glassboost.replaying.sources.sklearn.estimators import EstimatorModel, inner_order

_END_OF_GROUP = -1


def recipes(model: EstimatorModel, n_rows: int) -> Iterator[Recipe]:
    """The estimator keeps its seeds, so there is only one candidate, whatever the data."""
    estimator, rows, columns = model.estimator, dict[str, Any](), dict[str, Any]()
    fraction = parameters.held_out_fraction(estimator)
    n_held_out = math.ceil(fraction * n_rows) if isinstance(fraction, float) else fraction or 0
    # If `fit` was given `X_val`, the root has all rows.
    if 0 < n_held_out < n_rows != estimator._predictors[0][0].nodes["count"][0]:
        rows = {
            "row_seed": int(estimator._random_seed),
            "n_held_out": n_held_out,
            "stratified": hasattr(estimator._loss, "predict_proba"),
        }
    if estimator.max_features < 1:
        groups = parameters.listed_groups(estimator)
        columns = {
            "column_seed": int(estimator._feature_subsample_rng.bit_generator.seed_seq.entropy),
            "max_features": float(estimator.max_features),
            "max_leaf_nodes": int(estimator.max_leaf_nodes or 0),
            "max_depth": int(estimator.max_depth or 0),
            "min_samples_leaf": int(estimator.min_samples_leaf),
            "order": inner_order(estimator).tolist(),
            "groups": [column for group in groups for column in (*group, _END_OF_GROUP)],
            "unswapped": model.unswapped,
        }
    if rows or columns:
        yield Recipe(rows | columns, bool(rows), bool(columns), is_tested=True)


class Stream:
    """A `DrawStream`."""

    def __init__(self, recipe: Recipe, data: DMatrix) -> None:
        self._fitted = fitted_rows(recipe.rule, data) if recipe.has_rows else None
        self._columns = _Columns(recipe.rule, data.num_col()) if recipe.has_columns else None

    def __call__(self, trees: Sequence[Tree]) -> KnownDraws:
        fitted, columns = self._fitted, self._columns
        rows = None if fitted is None else np.broadcast_to(fitted, (len(trees), len(fitted)))
        if columns is None:
            return KnownDraws(rows)
        of_nodes = [columns.of_nodes(tree) for tree in trees]
        return KnownDraws(rows, np.ones((len(trees), of_nodes[0].shape[1]), bool), of_nodes)


def fitted_rows(rule: Mapping[str, Any], data: DMatrix) -> Bools:
    """Return the rows that `train_test_split` keeps for training."""
    n_rows, n_held_out = data.num_row(), int(rule["n_held_out"])
    if not 0 < n_held_out < n_rows:
        raise ValueError(f"{n_held_out} of {n_rows} rows cannot be held out.")
    random, fitted = np.random.RandomState(rule["row_seed"]), np.zeros(n_rows, bool)
    if not rule["stratified"]:
        fitted[random.permutation(n_rows)[n_held_out:]] = True
        return fitted
    _, classes, counts = np.unique(data.get_label(), return_inverse=True, return_counts=True)
    kept = _shared_out(n_rows - n_held_out, counts, random)
    _shared_out(n_held_out, counts - kept, random)  # It may use up random numbers.
    for code, n_kept in enumerate(kept.tolist()):
        members = np.flatnonzero(classes == code)
        fitted[members[random.permutation(len(members))[:n_kept]]] = True
    return fitted


def _shared_out(total: int, counts: Longs, random: np.random.RandomState) -> Longs:
    """Divide `total` in proportion to `counts`, by the largest remainders. Lots decide ties."""
    exact = counts / counts.sum() * total
    shares, remainders = exact.astype(np.int64), exact % 1
    for remainder in np.unique(remainders)[::-1]:
        if (n_lacking := total - shares.sum()) <= 0:
            break
        tied = np.flatnonzero(remainders == remainder)
        shares[random.choice(tied, min(len(tied), n_lacking), replace=False)] += 1
    return shares


class _Columns:
    """One generator draws for each node that is searched, in the order in which nodes are made."""

    def __init__(self, rule: Mapping[str, Any], n_columns: int) -> None:
        self._rule, self._random = rule, np.random.default_rng(rule["column_seed"])
        self._order = np.array(rule["order"], np.int64)
        if sorted(rule["order"]) != list(range(n_columns)):
            raise ValueError("The recipe has other columns than the data.")
        self._inner_of = np.argsort(self._order)
        parts = groupby(rule["groups"], lambda column: column == _END_OF_GROUP)
        listed = [list(group) for is_end, group in parts if not is_end]
        self._groups = parameters.with_unlisted(listed, n_columns)
        self._unswapped, self._n_nodes = set(rule["unswapped"]), 0

    def of_nodes(self, tree: Tree) -> Bools:
        """A column that `interaction_cst` forbids counts as drawn, so that it gets that reason."""
        rule, drawn = self._rule, np.ones((tree.n_nodes, len(self._order)), bool)
        is_large = (tree.cover >= 2 * rule["min_samples_leaf"]).tolist()
        if is_large[0]:
            self._draw(set().union(*self._groups), drawn[0])
        depths, groups = {0: 0}, {0: self._groups}
        for turn, node in enumerate(tree.parent[1::2].tolist()):
            feature, allowed = int(self._inner_of[tree.feature[node]]), set()
            own_groups = [group for group in groups[node] if feature in group]
            for group in own_groups:
                allowed.update(group)
            is_swapped = node in tree.categories and self._n_nodes + node not in self._unswapped
            for child in (2 * turn + 1 + is_swapped, 2 * turn + 2 - is_swapped):
                depths[child], groups[child] = depths[node] + 1, own_groups
                is_last = turn + 2 == rule["max_leaf_nodes"] or depths[child] == rule["max_depth"]
                if is_large[child] and not is_last:
                    self._draw(allowed, drawn[child])
        self._n_nodes += tree.n_nodes
        return drawn

    def _draw(self, allowed: set[int], out: Bools) -> None:
        """scikit-learn takes the allowed columns in the order in which Python's set gives them."""
        columns: Array = self._order[list(allowed)] if self._groups else self._order
        mask = np.arange(len(columns)) < math.ceil(self._rule["max_features"] * len(columns))
        self._random.shuffle(mask)
        out[columns] = mask
