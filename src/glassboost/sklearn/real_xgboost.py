"""A fitted estimator, as real XGBoost's estimator of the same name."""

import copy
import importlib
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from glassboost.data.schema import MissingRules
from glassboost.foundation.arrays import Array
from glassboost.training.callbacks import listed_callbacks
from glassboost.training.real_xgboost import import_xgboost, is_patched, is_xgboost_callback

# Parameters that XGBoost does not have. They matter only to training.
_OURS_ONLY = ("formulas", "negative_hessian", "coll_cfg")


def to_xgboost(estimator: Any) -> Any:
    booster = estimator.get_booster()
    import_xgboost("to_xgboost")
    if is_patched():
        twin = copy.copy(estimator)
        twin._Booster = booster.copy()
        return twin
    kind = _class_of_the_same_name(type(estimator))
    if is_classifier(estimator) and not _predicts_alike(estimator):
        kind = _labelling(kind)
    real = kind(**_parameters(estimator))
    real._Booster = booster.to_xgboost()
    if is_classifier(estimator):
        real.n_classes_ = estimator.n_classes_
    if isinstance(real, _Labelling):
        real._classes = estimator.classes_
    if hasattr(estimator, "evals_result_"):
        real.evals_result_ = copy.deepcopy(estimator.evals_result_)
    if getattr(estimator, "_client", None) is not None:
        real.client = estimator.client
    return real


def _class_of_the_same_name(kind: type) -> type:
    """A user's subclass becomes the estimator that it derives from."""
    name = next(
        base.__name__
        for base in kind.__mro__
        if base.__module__.startswith("glassboost.") and "XGB" in base.__name__
    )
    module = "xgboost.dask" if name.startswith("Dask") else "xgboost"
    return getattr(importlib.import_module(module), name)


def _parameters(estimator: Any) -> dict[str, Any]:
    model = estimator.get_booster().model
    given = estimator.get_params(deep=False)
    params = {name: value for name, value in given.items() if name not in _OURS_ONLY}
    if not callable(params["objective"]):  # Its `predict_proba` goes by this name.
        params["objective"] = model.objective["name"]
    if str(params["device"]).startswith("opencl"):
        params["device"] = "cpu"
    if params["missing"] is None or np.isnan(params["missing"]):
        params["missing"] = _marker(model.schema.missing)
    # Its training refuses any callbacks but its own.
    callbacks = [
        each for each in listed_callbacks(params["callbacks"]) if is_xgboost_callback(each)
    ]
    return params | {
        "callbacks": callbacks or None,
        "enable_categorical": bool(
            params["enable_categorical"] or model.schema.is_categorical.any()
        ),
    }


def _marker(rules: MissingRules) -> float:
    """Our models remember what was missing in training. XGBoost must be told."""
    return next(iter(rules.markers), 0.0 if rules.zero_is_absent else np.nan)


def _predicts_alike(classifier: Any) -> bool:
    """XGBoost knows only the classes 0, 1, ..., and takes two probabilities for two labels."""
    model, classes = classifier.get_booster().model, classifier.classes_.tolist()
    has_two_probabilities = model.num_class == 2 and model.objective["name"] == "multi:softprob"
    return classes == list(range(len(classes))) and not has_two_probabilities


class _Labelling:
    """Makes a subclass of XGBoost's classifier predict the classes that ours was fitted on."""

    plain: Any
    _classes: Array

    @property
    def classes_(self) -> Array:
        return self._classes

    def predict(self, X: Any, *, output_margin: bool = False, **options: Any) -> Any:
        if output_margin:
            return self.plain.predict(self, X, output_margin=True, **options)
        scores = self.plain.predict_proba(self, X, **options)
        if not hasattr(scores, "dask"):
            return self._classes[scores.argmax(axis=1)]
        codes = getattr(scores, "values", scores).argmax(axis=1)
        return codes.map_blocks(self._classes.take, meta=np.empty(0, self._classes.dtype))

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """Fitting again is XGBoost's own work, with its classes."""
        self.__class__ = self.plain
        vars(self).pop("_classes", None)
        return self.fit(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (self.plain,), self.__getstate__()


@cache
def _labelling(plain: type) -> Any:
    return type(plain.__name__, (_Labelling, plain), {"plain": plain})


def _blank(plain: type) -> Any:
    """Pickles name this function."""
    return object.__new__(_labelling(plain))
