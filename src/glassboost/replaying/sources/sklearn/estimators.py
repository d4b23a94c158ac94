"""Read a fitted `HistGradientBoostingRegressor` or `Classifier` into a `Model`.

With categories, the estimator moves those columns to the front, and its trees number the columns
in that inner order. A `Model` has them in the order of X.
"""

import sys
from dataclasses import dataclass, field
from heapq import heappop, heappush
from numbers import Real
from typing import Any

import numpy as np

from glassboost.data.category_values import EMPTY_CELL, text_of
from glassboost.data.schema import CategoryNames, Schema
from glassboost.foundation.arrays import Bools, Doubles, Ints, Longs, Records
from glassboost.foundation.errors import NotConvertibleError
from glassboost.foundation.params import Settings
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree
from glassboost.replaying.sources.converted import empty_model, release_in
from glassboost.replaying.sources.sklearn.thresholds import as_float32

_OBJECTIVES: dict[str, Settings] = {
    "HalfSquaredError": {"objective": "reg:squarederror"},
    "AbsoluteError": {"objective": "reg:absoluteerror"},
    "PinballLoss": {"objective": "reg:quantileerror"},
    "HalfPoissonLoss": {"objective": "count:poisson", "max_delta_step": 0.0},
    "HalfGammaLoss": {"objective": "reg:gamma"},
    "HalfTweedieLoss": {"objective": "reg:tweedie"},
    "HalfBinomialLoss": {"objective": "binary:logistic"},
    "HalfMultinomialLoss": {"objective": "multi:softprob"},
}
# An objective that predicts as a loss of this link does.
_BY_LINK = {
    "IdentityLink": "reg:squarederror",
    "LogLink": "reg:gamma",
    "LogitLink": "binary:logistic",
}


@dataclass(eq=False)
class EstimatorModel(Model):
    """A model that keeps what only a replay needs of its estimator.

    unswapped : the categorical splits that kept their sides, counted over the nodes of all trees
    """

    estimator: Any = None
    unswapped: list[int] = field(default_factory=list)


def read_model(estimator: Any) -> EstimatorModel:
    """`Tree.cover` holds the row counts, as the estimator keeps no hessian sums."""
    schema, settings = schema_of(estimator), objective_of(estimator)
    lacks = {"cover"} if has_known_loss(estimator) else {"cover", "objective"}
    plain = empty_model(schema, settings, estimator._baseline_prediction.ravel(), lacks)
    model = EstimatorModel(**vars(plain), estimator=estimator)
    model.writer_version = release_in(sys.modules["sklearn"].__version__)
    columns, n_nodes = inner_order(estimator), 0
    for predictors in estimator._predictors:
        trees = []
        for predictor in predictors:
            tree, unswapped = _tree(predictor, columns, schema)
            model.unswapped += [n_nodes + node for node in unswapped]
            n_nodes += tree.n_nodes
            trees.append(tree)
        model.add_round(trees, range(len(trees)))
    return model


def has_known_loss(estimator: Any) -> bool:
    """`loss` may also be an object of the user's."""
    loss = estimator._loss
    is_tweedie = type(loss).__name__ == "HalfTweedieLoss"
    return type(loss).__name__ in _OBJECTIVES and (not is_tweedie or 1 <= loss.closs.power < 2)


def objective_of(estimator: Any) -> Settings:
    loss, link = estimator._loss, type(estimator._loss.link).__name__
    if not has_known_loss(estimator):
        if link not in _BY_LINK:
            raise NotConvertibleError(f"a loss with the link {link}")
        return {"objective": _BY_LINK[link]}
    settings = _OBJECTIVES[type(loss).__name__]
    match settings["objective"]:
        case "reg:quantileerror":
            return settings | {"quantile_alpha": (float(loss.closs.quantile),)}
        case "reg:tweedie":
            return settings | {"tweedie_variance_power": float(loss.closs.power)}
        case "multi:softprob":
            return settings | {"num_class": int(loss.n_classes)}
    return settings


def inner_order(estimator: Any) -> Ints:
    """Return the column of X for each of the estimator's inner columns."""
    return np.argsort(~_is_categorical(estimator), kind="stable").astype(np.int32)


def schema_of(estimator: Any) -> Schema:
    is_categorical, categories = _is_categorical(estimator), {}
    if is_categorical.any():
        known = estimator._preprocessor.named_transformers_["encoder"].categories_
        pairs = zip(np.flatnonzero(is_categorical).tolist(), known, strict=True)
        categories = {column: _names(values.tolist()) for column, values in pairs}
    names = getattr(estimator, "feature_names_in_", None)
    return Schema(
        len(is_categorical),
        None if names is None else tuple(map(str, names)),
        tuple(np.where(is_categorical, "c", "float").tolist()) if categories else None,
        categories,
    )


def used_thresholds(estimator: Any) -> dict[int, Doubles]:
    """Return, by column of X, the ascending thresholds of the numeric splits."""
    nodes = np.concatenate([each.nodes for row in estimator._predictors for each in row])
    nodes = nodes[(nodes["is_leaf"] == 0) & (nodes["is_categorical"] == 0)]
    columns, thresholds = inner_order(estimator)[nodes["feature_idx"]], nodes["num_threshold"]
    return {at: np.unique(thresholds[columns == at]) for at in np.unique(columns).tolist()}


def _is_categorical(estimator: Any) -> Bools:
    mask = estimator.is_categorical_
    return np.zeros(estimator.n_features_in_, bool) if mask is None else np.asarray(mask, bool)


def _names(values: list[Any]) -> CategoryNames:
    """The encoder lists NaN last and gives it no code. None is a category like any other."""
    has_nan = bool(values) and isinstance(values[-1], Real) and values[-1] != values[-1]
    values = values[:-1] if has_nan else values
    if all(isinstance(value, Real) and float(value).is_integer() for value in values):
        return tuple(map(int, values)) or ("<unused>",)
    empty = "None" if has_nan else EMPTY_CELL  # A `DMatrix` cannot tell None from NaN.
    return tuple(empty if value is None else text_of(value) for value in values)


def _tree(predictor: Any, columns: Ints, schema: Schema) -> tuple[Tree, list[int]]:
    """Return the tree with its nodes in the order in which they were made.

    A `Tree` lists the categories that go right, and the estimator those that go left. So such a
    split swaps its sides, unless only missing values go left. The list has those exceptions.
    """
    stored = predictor.nodes
    splits = _splits_in_order(stored)
    sides = np.column_stack([stored["left"][splits], stored["right"][splits]]).astype(np.int64)
    default_left, codes, unswapped = stored["missing_go_to_left"] != 0, {}, []
    for turn in np.flatnonzero(stored["is_categorical"][splits]).tolist():
        node = splits[turn]
        n_codes = len(schema.categories[columns[stored["feature_idx"][node]]])
        bitset = predictor.raw_left_cat_bitsets[stored["bitset_idx"][node]].astype("<u4")
        listed = np.flatnonzero(np.unpackbits(bitset.view("u1"), count=n_codes, bitorder="little"))
        codes[node] = (listed if len(listed) else np.arange(n_codes)).astype(np.int32)
        if len(listed):
            sides[turn], default_left[node] = sides[turn, ::-1].copy(), not default_left[node]
        else:
            unswapped.append(node)
    order = np.append(0, sides)
    new_id = np.argsort(order)
    nodes, left = stored[order], np.full(len(order), -1, np.int32)
    left[new_id[splits]] = np.arange(1, len(order), 2)
    is_split, value = left >= 0, nodes["value"].astype(np.float32)
    is_numeric = is_split & (nodes["is_categorical"] == 0)
    tree = Tree(
        left=left,
        right=left + is_split,
        feature=columns[nodes["feature_idx"]] * is_split,
        threshold=np.where(is_numeric, as_float32(nodes["num_threshold"]), np.float32(0)),
        default_left=default_left[order] & is_split,
        gain=np.where(is_split, nodes["gain"], 0).astype(np.float32),
        value=np.where(is_split, np.float32(0), value)[:, None],
        base_weight=value[:, None],
        cover=nodes["count"].astype(np.float32),
        categories={int(new_id[node]): listed for node, listed in codes.items()},
    )
    return tree, new_id[unswapped].tolist()


class _Waiting(float):
    """A node's gain, negated. Unlike a tuple, it leaves a tie to the heap, as scikit-learn does."""

    __slots__ = ("node",)
    node: int


def _splits_in_order(nodes: Records) -> Longs:
    """Return the splits in the order in which they were made: the greatest gain first.

    A leaf with a positive gain was still waiting when the tree reached `max_leaf_nodes`.
    """
    gains, lefts, rights = (nodes[name].tolist() for name in ("gain", "left", "right"))
    heap: list[_Waiting] = []
    node, order = 0, []
    for _ in range(len(nodes) // 2):
        order.append(node)
        for child in (lefts[node], rights[node]):
            if gains[child] > 0 or lefts[child]:
                entry = _Waiting(-gains[child])
                entry.node = child
                heappush(heap, entry)
        while heap and not lefts[node := heappop(heap).node]:
            pass
    return np.array(order, np.int64)
