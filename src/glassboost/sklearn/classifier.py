"""`XGBClassifier`, and the coding of its classes."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d

from glassboost.foundation.arrays import Array, Floats, on_host
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import parse
from glassboost.model.ensemble import CLASSES_ATTRIBUTE
from glassboost.sklearn.base import Rows, XGBModel
from glassboost.sklearn.parameters import lists_all_parameters
from glassboost.training.booster import Booster

_MOST_COUNTED = 2**16


@lists_all_parameters
class XGBClassifier(ClassifierMixin, XGBModel):
    """Boosted trees for two classes, several, or several 0/1 labels per row.

    Classes may be any sortable values. Custom objectives and metrics see each label as its place
    in `classes_`. `XGBModel` has the parameters.
    """

    def __init__(
        self, objective: str | Callable[..., Any] | None = "binary:logistic", **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def classes_(self) -> Array:
        return _classes_of(self.get_booster())

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters that go to `train`. After `fit`, they suit the classes."""
        return _for_classes(super().get_xgb_params(), getattr(self, "n_classes_", 2))

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Array:
        """Return each row's likeliest class, or a 0 or 1 for each of several labels."""
        is_multiclass = self.get_booster().model.num_class > 1
        scores = super().predict(
            X, output_margin or is_multiclass, validate_features, base_margin, iteration_range
        )
        if output_margin:
            return scores
        return self.classes_[scores.argmax(axis=1) if is_multiclass else (scores > 0.5).astype(int)]

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Floats:
        """Return probabilities, as (rows, classes) or (rows, labels)."""
        picks_class = self.get_booster().model.objective["name"] == "multi:softmax"
        scores = super().predict(X, picks_class, validate_features, base_margin, iteration_range)
        if picks_class:
            return softmax(scores, axis=1)
        return np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows that are predicted correctly."""
        return float(super().score(X, on_host(y), on_host(sample_weight)))

    def _prepare(
        self, sets: list[Rows], earlier: Booster | None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        labels = self._distinct_labels(sets[0]["label"])
        params = self._own_params()
        if earlier is not None:
            classes = _classes_of(earlier)
        elif labels.ndim == 2:
            classes = np.arange(2)
        else:
            classes = _find_classes(labels, parse(params).get("num_class", 0))
        for rows in sets:
            rows["label"] = self._coded(rows["label"], classes)
        params = _for_classes(params, len(classes))
        if params["objective"].startswith("multi:"):
            params["num_class"] = len(classes)
        listed = None if _are_codes(classes) else json.dumps(classes.tolist(), default=str)
        return params, {CLASSES_ATTRIBUTE: listed}

    def _distinct_labels(self, y: Any) -> Array:
        return distinct_labels(y)

    def _coded(self, y: Any, classes: Array) -> Any:
        return class_codes(y, classes)

    def _own_params(self) -> dict[str, Any]:
        """`get_xgb_params`, as it would be before any fit."""
        objective = self.objective if isinstance(self.objective, str) else None
        return self.get_xgb_params() | {"objective": objective}

    def _adopt_booster(self) -> None:
        self.n_classes_ = len(self.classes_)


def _for_classes(params: dict[str, Any], n_classes: int) -> dict[str, Any]:
    objective = params.get("objective") or "binary:logistic"
    if n_classes > 2 and objective != "multi:softmax":
        objective = "multi:softprob"
    return params | {"objective": objective}


def _labels(y: Any) -> Array:
    labels = np.asarray(on_host(y.toarray() if hasattr(y, "toarray") else y))
    if labels.ndim not in (1, 2):
        raise GlassboostError(f"y must have 1 or 2 dimensions, but has shape {labels.shape}.")
    return labels


def distinct_labels(y: Any) -> Array:
    """Return the sorted values of one label column, or no rows of several."""
    labels = _labels(y)
    if labels.shape[1:] not in ((), (1,)):
        return labels[:0]
    if _are_integers_below(_MOST_COUNTED, labels):  # Several times as fast as hashing them.
        return np.flatnonzero(np.bincount(labels.ravel().astype(np.intp, copy=False))).astype(
            labels.dtype
        )
    try:
        if labels.dtype == object:  # Hashing Python's objects is far quicker than sorting them.
            labels = np.fromiter(dict.fromkeys(labels.ravel().tolist()), object)
        return np.unique(labels)
    except TypeError:
        raise GlassboostError("y has missing labels, or mixes text and numbers.") from None


def _are_integers_below(stop: int, labels: Array) -> bool:
    is_integer = labels.dtype.kind in "biu"
    return is_integer and 0 <= int(labels.min(initial=0)) <= int(labels.max(initial=0)) < stop


def _find_classes(classes: Array, num_class: int) -> Array:
    if classes.dtype == object:
        classes = np.array(classes.tolist())
    if classes.dtype.kind == "f":
        if not np.isfinite(classes).all():
            raise GlassboostError("y contains NaN or infinity.")
        if (classes % 1).any():
            raise GlassboostError("Unknown label type: continuous. Use XGBRegressor for such a y.")
    # Labels that are all 0, or all 1, still belong to a task with two classes.
    codes = np.arange(max(num_class, 2))
    if classes.dtype.kind in "biuf" and np.isin(classes, codes).all():
        return codes
    if len(classes) == 1:
        raise GlassboostError(f"y holds only one class, {classes[0].item()!r}.")
    if num_class > 1 and num_class != len(classes):
        raise GlassboostError(f"`num_class` is {num_class}, but y holds {len(classes)} classes.")
    return classes


def class_codes(y: Any, classes: Array) -> Array:
    labels = _labels(y)
    if labels.shape[1:] == (1,):
        labels = column_or_1d(labels, warn=True)
    if labels.dtype != object:
        return _places_among(classes, labels)
    cells = labels.ravel().tolist()
    distinct = list(dict.fromkeys(cells))
    code_of = dict(zip(distinct, _places_among(classes, np.array(distinct)).tolist(), strict=True))
    return np.fromiter(map(code_of.get, cells), np.int64, len(cells)).reshape(labels.shape)


def _places_among(classes: Array, labels: Array) -> Array:
    are_own_codes = _are_codes(classes) and labels.dtype.kind in "biuf"
    if are_own_codes and _are_integers_below(len(classes), labels):
        return labels
    is_known = np.isin(labels, classes)
    if not is_known.all():
        raise GlassboostError(
            f"The label {labels[~is_known].tolist()[0]!r} is not among the classes "
            f"{classes.tolist()}."
        )
    return labels if are_own_codes else np.searchsorted(classes, labels)


def _are_codes(classes: Array) -> bool:
    return classes.tolist() == list(range(len(classes)))


def _classes_of(booster: Booster) -> Array:
    listed = booster.attr(CLASSES_ATTRIBUTE)
    return np.array(json.loads(listed)) if listed else np.arange(max(booster.model.num_class, 2))
