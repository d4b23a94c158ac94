"""`XGBModel`: what the five estimators share."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Floats
from glassboost.foundation.errors import GlassboostError, WrongTypeError, warn
from glassboost.foundation.params import NAMES
from glassboost.sklearn import functions, real_xgboost
from glassboost.sklearn.parameters import Parameterized, lists_all_parameters
from glassboost.training.arguments import require_count
from glassboost.training.booster import Booster
from glassboost.training.callbacks import EvalsLog, TrainingCallback, listed_callbacks
from glassboost.training.evaluation import CustomMetric
from glassboost.training.prediction import best_rounds, matrix_to_score

# The arguments of one `DMatrix`.
Rows = dict[str, Any]

_DEFAULT_ROUNDS = 100
# Changing one of these on a fitted model would make its predictions wrong.
_FIXED_BY_FIT = (
    "booster",
    "objective",
    "formulas",
    "base_score",
    "num_class",
    "quantile_alpha",
    "expectile_alpha",
)


class _Annotator(TrainingCallback):
    """Sets attributes before the first round, so that traces and checkpoints hold them too."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self._attributes = attributes

    def before_training(self, model: Any) -> Any:
        model.set_attr(**self._attributes)
        return model


@lists_all_parameters
class XGBModel(Parameterized):
    """The base of the estimators. It takes every parameter of `train` by keyword, and these:

    n_estimators : the number of rounds, 100 by default
    objective : a name, or `f(y_true, margin[, sample_weight]) -> (gradient, hessian)`
    eval_metric : names and functions `f(y_true, y_pred[, sample_weight])`; one, or a list
    early_stopping_rounds : stop on the last metric of the last `eval_set`. Predictions then use
        the rounds up to the best one.
    callbacks : `TrainingCallback`s and observers
    missing, enable_categorical, feature_types, feature_weights : as for `DMatrix`
    importance_type : what `feature_importances_` measures, "gain" by default
    """

    # How a metric function is applied to an evaluation set.
    _apply_metric = staticmethod(functions.on_rows)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.no_validation = True  # The input is checked by `DMatrix`, not by scikit-learn.
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.categorical = bool(self.enable_categorical)
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def get_booster(self) -> Booster:
        if not hasattr(self, "_Booster"):
            raise NotFittedError(f"This {type(self).__name__} needs `fit` or `load_model` first.")
        return self._Booster

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A fitted booster gets them too, so `n_jobs` applies to `predict`."""
        super().set_params(**params)
        if self.__sklearn_is_fitted__():
            changed = params.keys() - _FIXED_BY_FIT
            current = self.get_xgb_params()
            self._Booster.set_param({name: current[name] for name in changed & current.keys()})
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters that go to `train`."""
        params = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if (name in NAMES or name in self.kwargs)
            and not (name in ("objective", "eval_metric") and callable(value))
        }
        if isinstance(self.eval_metric, list | tuple):
            params["eval_metric"] = functions.split_metrics(self.eval_metric)[0]
        if isinstance(self.random_state, np.random.RandomState):
            params["random_state"] = int(self.random_state.randint(2**31 - 1))
        elif isinstance(self.random_state, np.random.Generator):
            params["random_state"] = int(self.random_state.integers(2**31 - 1))
        return params

    def get_num_boosting_rounds(self) -> int:
        if self.n_estimators is None:
            return _DEFAULT_ROUNDS
        return require_count(self.n_estimators, "n_estimators")

    # Fitting

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on `X` and `y`.

        eval_set : (X, y) pairs to score each round, named "validation_0", "validation_1" and so on
        verbose : print those scores every round, or every so many rounds
        xgb_model : an estimator, a booster or a path to continue training from
        """
        rows = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        sets = evaluation_rows(
            eval_set,
            weight=("sample_weight_eval_set", sample_weight_eval_set),
            base_margin=("base_margin_eval_set", base_margin_eval_set),
        )
        return self._fit(rows, sets, verbose, xgb_model, feature_weights)

    def _fit(
        self, rows: Rows, sets: list[Rows], verbose: Any, earlier: Any, feature_weights: Any
    ) -> Self:
        if rows["label"] is None:
            raise GlassboostError(
                f"Invalid {'classes' if self._get_type() == 'classifier' else 'labels'}: "
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if feature_weights is not None and self.feature_weights is not None:
            raise GlassboostError(
                "`feature_weights` is given twice. Use the one in the constructor or in `fit`, "
                "not both."
            )
        if hasattr(earlier, "get_booster"):
            earlier = earlier.get_booster()
        earlier = None if earlier is None else Booster(model_file=earlier)
        is_training_set = [all(each[key] is rows[key] for key in rows) for each in sets]
        params, attributes = self._prepare([rows, *sets], earlier)
        is_own = self.feature_weights is not None
        rows["feature_weights"] = self.feature_weights if is_own else feature_weights
        dtrain = self._matrix(rows)
        evals = [
            (dtrain if is_training_set[index] else self._matrix(each), f"validation_{index}")
            for index, each in enumerate(sets)
        ]
        history: EvalsLog = {}
        self._Booster = self._train(
            params,
            dtrain,
            self.get_num_boosting_rounds(),
            evals=evals,
            obj=functions.as_objective(self.objective) if callable(self.objective) else None,
            custom_metric=self._custom_metric(),
            early_stopping_rounds=self.early_stopping_rounds,
            evals_result=history,
            verbose_eval=verbose,
            xgb_model=earlier,
            callbacks=[_Annotator(attributes), *listed_callbacks(self.callbacks)],
        )
        if history:
            self.evals_result_ = history
        elif hasattr(self, "evals_result_"):
            del self.evals_result_
        self._adopt_booster()
        return self

    def _train(self, *arguments: Any, **options: Any) -> Booster:
        """MLflow logs a fit by replacing this package's `train`, so it is looked up each time."""
        return sys.modules["glassboost.sklearn"].train(*arguments, **options)

    def _prepare(
        self, sets: list[Rows], earlier: Booster | None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the parameters, and attributes for the model. It may change `sets` in place."""
        return self.get_xgb_params(), {}

    def _adopt_booster(self) -> None:
        """Set the fitted attributes that follow from a booster, trained or loaded."""

    def _matrix(self, rows: Rows) -> DMatrix:
        _check_array(rows["data"])
        return DMatrix(
            **rows,
            missing=self.missing,
            feature_types=self.feature_types,
            enable_categorical=self.enable_categorical,
            nthread=self.n_jobs,
        )

    def _custom_metric(self) -> CustomMetric | None:
        _, custom = functions.split_metrics(self.eval_metric)
        apply = self._apply_metric  # So that the function goes to a worker without the estimator.

        def metric(predictions: Floats, data: DMatrix) -> list[tuple[str, float]]:
            return [(functions.name_of(f), apply(f, predictions, data)) for f in custom]

        return metric if custom else None

    # Predicting

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Array:
        """Predict with `iteration_range`: by default up to the best round, or else with all."""
        options = {"output_margin": output_margin}
        return self._predict(X, iteration_range, base_margin, validate_features, **options)

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Floats:
        """Return the leaf that each row reaches in each tree, as (rows, trees)."""
        return self._predict(X, iteration_range, pred_leaf=True)

    def _predict(
        self,
        X: Any,
        iteration_range: Any,
        base_margin: Any = None,
        validate_features: bool = True,
        **options: bool,
    ) -> Floats:
        booster = self.get_booster()
        start, stop = (0, 0) if iteration_range is None else iteration_range
        _check_array(X)
        data = matrix_to_score(
            booster.model, self._features(X), self.missing, base_margin, self.n_jobs
        )
        if validate_features and not data.schema.names:
            self._check_unnamed(data.num_col())
        return booster.predict(
            data,
            validate_features=validate_features and data.schema.names is not None,
            iteration_range=(start, stop or best_rounds(booster.model)),
            **options,
        )

    def _check_unnamed(self, n_columns: int) -> None:
        """Columns without names are taken by position, so only their number can be checked."""
        if n_columns != self.n_features_in_:
            raise GlassboostError(
                f"Feature shape mismatch: X has {n_columns} features, but "
                f"{type(self).__name__} is expecting {self.n_features_in_} features as input."
            )
        names = self.get_booster().model.schema.names or ()
        if any(name != str(column) for column, name in enumerate(names)):  # Not pandas' default.
            warn(
                "names-missing",
                f"X does not have valid feature names, but {type(self).__name__} was fitted with "
                "feature names. Its columns are taken to be in the order of `feature_names_in_`.",
            )

    def _features(self, X: Any) -> Any:
        return X

    # Results

    def evals_result(self) -> EvalsLog:
        """Return each round's scores, by evaluation set and by metric."""
        if not hasattr(self, "evals_result_"):
            raise GlassboostError("There is no evaluation result: `fit` was given no `eval_set`.")
        return self.evals_result_

    @property
    def n_features_in_(self) -> int:
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> Array:
        names = self.get_booster().feature_names
        if names is None:
            raise AttributeError("`feature_names_in_` needs training data with feature names.")
        return np.array(names, object)

    @property
    def best_iteration(self) -> int:
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the `importance_type`, as (features,).

        A linear model has each weight over the sum of all: (features, outputs) if it has several.
        """
        booster = self.get_booster()
        default = "weight" if booster.model.linear else "gain"
        scores = booster.get_score(importance_type=self.importance_type or default)
        names = map(booster.model.schema.name, range(booster.num_features()))
        values = np.array([scores.get(name, 0) for name in names], np.float32)
        return values / (values.sum() or np.float32(1))

    @property
    def coef_(self) -> Array:
        """A linear model's weights: (features,), or (outputs, features) for several outputs."""
        linear = self.get_booster().model.linear
        if linear is None:
            raise AttributeError("Coefficients are not defined for trees, only for gblinear.")
        weights = linear.of_features.T.astype(np.float64)
        return weights if len(weights) > 1 else weights[0]

    @property
    def intercept_(self) -> Floats:
        """The `base_score` of each output. For a linear model, the bias that is added to that."""
        model = self.get_booster().model
        return (model.linear.biases if model.linear else model.base_score).copy()

    # Files

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write the model, with a note of the estimator's kind. Parameters are not saved."""
        booster = self.get_booster().copy()
        booster.set_attr(scikit_learn=json.dumps({"_estimator_type": self._get_type()}))
        booster.save_model(fname)

    def load_model(self, fname: str | os.PathLike[str] | bytes | bytearray) -> None:
        """Read a model that either library saved, from a booster or from an estimator."""
        booster = Booster({"n_jobs": self.n_jobs}, model_file=fname)
        kind = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
        if kind not in (None, self._get_type()):
            raise WrongTypeError(f"The model is a {kind}, which {type(self).__name__} cannot load.")
        booster.set_attr(scikit_learn=None)
        self._Booster = booster
        self.objective = booster.model.objective["name"]
        self.booster = booster.given_params.get("booster", "gbtree")
        self.base_score = booster.model.base_score.tolist()
        self.feature_types = booster.feature_types
        if "c" in (booster.feature_types or ()):
            self.enable_categorical = True
        self._adopt_booster()

    def to_xgboost(self) -> Any:
        """Return real XGBoost's estimator of this name, fitted, with a copy of the model."""
        return real_xgboost.to_xgboost(self)

    def _get_type(self) -> str | None:
        return self.__sklearn_tags__().estimator_type


def _check_array(data: Any) -> None:
    """For an array that is not a table of real numbers, raise the error that scikit-learn does."""
    is_array = isinstance(data, np.ndarray)
    if is_array and (data.ndim != 2 or data.dtype.kind == "c" or not data.shape[1]):
        try:
            check_array(data, ensure_all_finite=False)
        except ValueError as error:
            raise GlassboostError(str(error)) from None


def evaluation_rows(eval_set: Any, **fields: tuple[str, Sequence[Any] | None]) -> list[Rows]:
    """Return each evaluation set's fields. A field is (argument name, one value for each set)."""
    pairs = [] if eval_set is None else list(eval_set)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise WrongTypeError("`eval_set` must be a list of (X, y) pairs.")
    sets = [{"data": X, "label": y} for X, y in pairs]
    for field, (argument, values) in fields.items():
        if values is not None and len(values) != len(sets):
            raise GlassboostError(
                f"`{argument}` has {len(values)} entries, but `eval_set` has {len(sets)}."
            )
        for index, rows in enumerate(sets):
            rows[field] = None if values is None else values[index]
    return sets
