"""XGBoost's `Booster`: a model with the parameters that it is trained and evaluated with."""

import copy
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import IO, Any, Self

import numpy as np

from glassboost.data.categories import Categories
from glassboost.data.dmatrix import DMatrix
from glassboost.data.schema import check_features
from glassboost.events import Listener
from glassboost.foundation.arrays import Floats, is_cupy
from glassboost.foundation.collective import Collective
from glassboost.foundation.errors import GlassboostError, WrongTypeError, warn
from glassboost.foundation.params import RawParams, parse
from glassboost.model import dump, files, training_facts
from glassboost.model.ensemble import Model
from glassboost.model.importance import importance
from glassboost.training import data_facts, real_xgboost
from glassboost.training.arguments import (
    Evals,
    checked_evals,
    require_function,
    require_matrix,
    sliced_rounds,
)
from glassboost.training.configuration import read_config, write_config
from glassboost.training.evaluation import CustomMetric, format_scores, metric_names
from glassboost.training.learner import Learner
from glassboost.training.overflow import require_finite
from glassboost.training.prediction import matrix_to_score, squeezed
from glassboost.training.session import TrainingSession
from glassboost.training.thresholds import threshold_histogram
from glassboost.training.trainer import CustomObjective

PathLike = str | os.PathLike[str]
_LEVELS = ("quantile_alpha", "expectile_alpha")
_SHAPE_OF_A_DUMP = ("objective", "num_class", "num_target", "num_parallel_tree", *_LEVELS)


class Booster:
    """A trained model, or one about to be trained.

    params : XGBoost's parameters, as a dict or a list of pairs; they override the model file's
    cache : matrices that will be used with it; a new booster takes its columns from the first
    model_file : a path, the bytes of a model, or either library's `Booster`, which is copied
    """

    def __init__(
        self,
        params: RawParams | None = None,
        cache: Sequence[DMatrix] | None = None,
        model_file: Any = None,
    ) -> None:
        changes = parse({} if params is None else params)
        self._learner = Learner()
        if isinstance(model_file, Booster):
            self._learner = model_file._learner.with_model(model_file.model.copy())
        elif hasattr(model_file, "save_raw"):
            self._load_foreign(model_file)
        elif model_file is not None:
            self._learner.configure(changes)  # A dump takes what it lacks from them.
            self.load_model(model_file)
        self.check_columns(cache or ())
        self._learner.configure(changes)

    def _load_foreign(self, booster: Any) -> None:
        self.load_model(booster.save_raw())
        try:
            self.load_config(booster.save_config())
        except GlassboostError as error:  # Its trees are still good, as they are from a file.
            warn("unused-parameter", f"The booster's parameters are not taken over. {error}")

    @property
    def model(self) -> Model:
        """The trees, schema and attributes: all that a model file holds."""
        return self._learner.model

    # Parameters

    @property
    def given_params(self) -> Mapping[str, Any]:
        """The parameters that were set or loaded, by canonical name, without the defaults."""
        return MappingProxyType(self._learner.settings)

    def set_param(self, params: RawParams | str, value: Any = None) -> None:
        """Set one parameter by name, or several from a dict or a list of pairs."""
        self._learner.configure(parse({params: value} if isinstance(params, str) else params))

    def save_config(self) -> str:
        """Return every parameter as JSON, in XGBoost's layout."""
        state = self._learner.state()
        metrics = metric_names(state.params, state.objective)
        return write_config(state.params, self.model, metrics, self.given_params.get("tree_method"))

    def load_config(self, config: str) -> None:
        """Take the parameters from either library's `save_config`."""
        settings = read_config(config)
        self._learner.configure(settings)
        self._learner.settings["eval_metric"] = settings["eval_metric"]
        self._learner.load_biases(json.loads(config)["learner"]["objective"])

    # Training and evaluation

    @property
    def collective(self) -> Collective:
        """The workers that train this booster together, each on its share of the rows."""
        return self._learner.collective

    @collective.setter
    def collective(self, collective: Collective) -> None:
        self._learner.collective = collective

    def check_columns(self, matrices: Iterable[DMatrix]) -> None:
        """Refuse other columns than the model's. A new booster takes those of the first matrix."""
        for data in matrices:
            require_matrix(data, "cache")
            self._learner.expect(data)

    def session(
        self,
        dtrain: DMatrix,
        evals: Evals,
        objective: CustomObjective | None,
        metric: CustomMetric | None,
        listeners: Sequence[Listener],
    ) -> TrainingSession:
        """Return the context in which `train` and `cv` add their rounds."""
        return TrainingSession(self._learner, dtrain, evals, objective, metric, listeners)

    def update(self, dtrain: DMatrix, iteration: int, fobj: CustomObjective | None = None) -> None:
        """Add one round. Rounds number themselves, so `iteration` does not affect the model."""
        require_matrix(dtrain, "dtrain")
        require_function(fobj, "fobj")
        with self._learner.manual_round(dtrain, custom_objective=fobj is not None) as trainer:
            trainer.add_round(fobj)

    def boost(
        self,
        dtrain: DMatrix,
        iteration: int,
        grad: Any = None,
        hess: Any = None,
        fobj: CustomObjective | None = None,
    ) -> None:
        """Add one round from `grad` and `hess`, each (rows,) or (rows, outputs), or from `fobj`."""
        require_matrix(dtrain, "dtrain")
        if fobj is not None and grad is None and hess is None:
            self.update(dtrain, iteration, fobj)
        elif fobj is None and grad is not None and hess is not None:
            self._learner.boost(dtrain, (grad, hess))
        else:
            raise GlassboostError("`boost` takes either both `grad` and `hess`, or `fobj`.")

    def eval_set(
        self,
        evals: Iterable[tuple[DMatrix, str]],
        iteration: int = 0,
        feval: CustomMetric | None = None,
        output_margin: bool = True,
    ) -> str:
        """Return "[iteration]" and a tab-separated "name-metric:value" for each set and metric."""
        require_function(feval, "feval")
        scores = self._learner.evaluate(checked_evals(evals), feval, output_margin)
        return format_scores(scores, iteration)

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        """`eval_set` for one matrix."""
        return self.eval_set([(data, name)], iteration)

    def reset(self) -> Self:
        """Let go of the training data and of every cache. The model and parameters stay."""
        self._learner.release()
        return self

    # Prediction

    def predict(
        self,
        data: DMatrix,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> Floats:
        """Predict with the rounds in `iteration_range`; (0, 0) means all of them.

        The result is (rows, outputs) for values and margins, (rows, trees) for `pred_leaf`,
        (rows, outputs, features + 1) for `pred_contribs`, and has the last axis twice for
        `pred_interactions`. A second axis of length 1 is dropped unless `strict_shape`, which
        also makes leaves (rows, rounds, outputs, parallel trees). With `training`, values and
        margins leave out the trees that dart drops in the next round.
        """
        require_matrix(data, "data")
        if sum(map(bool, (output_margin, pred_leaf, pred_contribs, pred_interactions))) > 1:
            raise GlassboostError(
                "Ask for one type of prediction at a time: `output_margin`, `pred_leaf`, "
                "`pred_contribs` or `pred_interactions`."
            )
        predictor = self._learner.predictor(iteration_range, bool(training))
        check_features(self.model.schema, data.schema, names=bool(validate_features))
        data_facts.warn_if_unlike(self.model, data, "the data to score", uses_margin=not pred_leaf)
        if pred_leaf:
            result = predictor.leaves(data)
            result = predictor.by_round(result) if strict_shape else result
        elif pred_contribs:
            result = predictor.contributions(data, bool(approx_contribs))
        elif pred_interactions:
            result = predictor.interactions(data, bool(approx_contribs))
        else:
            result = predictor.margin(data) if output_margin else predictor.value(data)
            require_finite(result, predictor, data)
        return result if strict_shape else squeezed(result)

    def inplace_predict(
        self,
        data: Any,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Floats:
        """Predict a "value" or "margin" from an array, a sparse matrix or a data frame."""
        if predict_type not in ("value", "margin"):
            raise GlassboostError(f"`predict_type` is 'value' or 'margin', not {predict_type!r}.")
        if (isinstance(data, np.ndarray) or is_cupy(data)) and data.ndim == 1:
            data = data[:, None]
        nthread = self._learner.state().params.nthread
        matrix = matrix_to_score(self.model, data, missing, base_margin, nthread)
        return self.predict(
            matrix,
            output_margin=predict_type == "margin",
            validate_features=validate_features and matrix.schema.names is not None,
            iteration_range=iteration_range,
            strict_shape=strict_shape,
        )

    # Files, copies and slices

    def save_model(self, fname: PathLike) -> None:
        """Write XGBoost's JSON if the name ends in ".json", else its UBJSON."""
        self._learner.state()
        files.save(self.model, _path(fname))

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """Return the model as "json" or "ubj". Equal models give equal bytes."""
        self._learner.state()
        return bytearray(files.dumps(self.model, raw_format))

    def load_model(self, fname: PathLike | bytes | bytearray) -> None:
        """Replace the model with one from a file or from `save_raw`, of either library."""
        supplied = self._learner.settings if self._learner.blank else {}
        shape = {name: supplied.get(name) for name in _SHAPE_OF_A_DUMP}
        if isinstance(fname, bytes | bytearray):
            self._learner.load(files.loads(fname, shape))
        else:
            self._learner.load(files.load(_path(fname), shape))
        if "base_score" in self.model.unknown and "base_score" in supplied:
            self._learner.configure({"base_score": supplied["base_score"]})

    def to_xgboost(self) -> Any:
        """Return a real `xgboost.Booster` with the same model, parameters and attributes."""
        return real_xgboost.to_xgboost(self)

    def copy(self) -> Self:
        return copy.copy(self)

    def __copy__(self) -> Self:
        return self._with_model(self.model.copy())

    def __deepcopy__(self, memo: Any) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_learner": self._learner.to_state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "handle" in state:
            Booster.__init__(self, model_file=real_xgboost.PickledByXGBoost(state["handle"]))
        else:
            vars(self).update(state, _learner=Learner.from_state(state["_learner"]))

    def __getitem__(self, rounds: Any) -> Self:
        """Return a booster of the chosen rounds. It keeps the intercept."""
        chosen = sliced_rounds(rounds, self.num_boosted_rounds())
        return self._with_model(self.model.select_rounds(chosen))

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(self.num_boosted_rounds()))

    def _with_model(self, model: Model) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _learner=self._learner.with_model(model))
        return twin

    # Attributes and features

    def attr(self, key: str) -> str | None:
        return self.attributes().get(key)

    def attributes(self) -> dict[str, str]:
        """Return the text attributes that are saved with the model."""
        stored = sorted(self.model.attributes.items())
        return {key: value for key, value in stored if key != training_facts.ATTRIBUTE}

    def set_attr(self, **kwargs: Any) -> None:
        """Store each value as text. None removes the attribute."""
        if training_facts.ATTRIBUTE in kwargs:
            raise GlassboostError(f"The attribute name {training_facts.ATTRIBUTE!r} is reserved.")
        for key, value in kwargs.items():
            if value is None:
                self.model.attributes.pop(key, None)
            else:
                self.model.attributes[key] = str(value)

    @property
    def best_iteration(self) -> int:
        """The round, from 0, with the best score under early stopping."""
        return int(self._early_stopping_result("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return float(self._early_stopping_result("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    def _early_stopping_result(self, key: str) -> str:
        if key not in self.model.attributes:
            raise AttributeError(f"`{key}` is only defined when early stopping is used.")
        return self.model.attributes[key]

    @property
    def feature_names(self) -> list[str] | None:
        return list(self.model.schema.names or ()) or None

    @feature_names.setter
    def feature_names(self, names: Iterable[str] | None) -> None:
        self.model.schema = self.model.schema.with_names(names)

    @property
    def feature_types(self) -> list[str] | None:
        return list(self.model.schema.types or ()) or None

    @feature_types.setter
    def feature_types(self, types: Iterable[str] | None) -> None:
        self.model.schema = self.model.schema.with_types(types)

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """Return the names of the training data's categories, in the order of their codes."""
        return Categories(self.model.schema)

    def num_boosted_rounds(self) -> int:
        return self.model.n_rounds

    def num_features(self) -> int:
        return self.model.schema.n_columns

    # Looking inside

    def get_dump(
        self, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """Return each tree as "text", "json" or "dot"."""
        return dump.dump_trees(self.model, fmap, with_stats, dump_format)

    def dump_model(
        self,
        fout: PathLike | IO[str],
        fmap: PathLike = "",
        with_stats: bool = False,
        dump_format: str = "text",
    ) -> None:
        """Write `get_dump` to a path or an open file. It holds the trees and nothing else."""
        trees = self.get_dump(fmap, with_stats, dump_format)
        if dump_format == "json":
            text = "[\n" + ",\n".join(trees) + "\n]"
        else:
            text = "".join(f"booster[{index}]:\n{tree}" for index, tree in enumerate(trees))
        if isinstance(fout, str | os.PathLike):
            files.write(text.encode(), fout, "the dump")
        else:
            fout.write(text)

    def get_score(self, fmap: PathLike = "", importance_type: str = "weight") -> dict[str, Any]:
        """Rank the used features by "weight", "gain", "cover", "total_gain" or "total_cover".

        A linear model gives its weights: a list for each feature if it has several outputs.
        """
        return importance(self.model, importance_type, fmap)

    def get_fscore(self, fmap: PathLike = "") -> dict[str, float]:
        """Count each used feature's splits."""
        return self.get_score(fmap)

    def trees_to_dataframe(self, fmap: PathLike = "") -> Any:
        """Return a pandas frame with a row for each node."""
        return dump.to_dataframe(self.model, fmap)

    def get_split_value_histogram(
        self, feature: str, fmap: PathLike = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """Return the non-empty bins of one feature's thresholds, as (upper edge, count)."""
        self.model.require_trees("`get_split_value_histogram`")
        trees = self.get_dump(fmap, dump_format="json")
        return threshold_histogram(trees, feature, bins, as_pandas)


def _path(name: Any) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise WrongTypeError(f"Expected a path, not a {type(name).__name__}.")
    return Path(name).expanduser()
