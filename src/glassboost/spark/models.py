"""The fitted models: Spark ML transformers that add columns of predictions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import Broadcast, TaskContext
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param.shared import HasProbabilityCol, HasRawPredictionCol
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.special import softmax

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError
from glassboost.spark.features import Features, numbers, numbers_of, require_frame
from glassboost.spark.parameters import SparkParameters, booster_of_text, booster_text
from glassboost.training.booster import Booster
from glassboost.training.callbacks import EvalsLog
from glassboost.training.prediction import best_rounds, matrix_to_score

_SCORES = "__glassboost_scores"


@dataclass(frozen=True)
class TrainingSummary:
    """Each round's score, by metric."""

    train_objective_history: dict[str, list[float]]
    validation_objective_history: dict[str, list[float]]


class SparkModel(Model, SparkParameters):
    # The parameters that name output columns.
    _outputs: tuple[str, ...] = ("predictionCol", "pred_contrib_col")

    def __init__(self, booster: Booster | None = None, history: EvalsLog | None = None) -> None:
        SparkParameters.__init__(self)
        self._booster, self._history = booster or Booster(), history or {}

    def get_booster(self) -> Booster:
        return self._booster

    def get_feature_importances(self, importance_type: str = "weight") -> dict[str, float]:
        return self._booster.get_score(importance_type=importance_type)

    @property
    def training_summary(self) -> TrainingSummary:
        return TrainingSummary(*(self._history.get(key, {}) for key in ("training", "validation")))

    def _state(self) -> dict[str, Any]:
        return {"model": booster_text(self._booster), "history": self._history}

    def _restore(self, state: dict[str, Any]) -> None:
        self._booster, self._history = booster_of_text(state["model"]), state["history"]

    def _transform(self, dataset: DataFrame) -> DataFrame:
        require_frame(dataset)
        features, cells = Features.select(dataset, self)
        inputs = [cells.alias("data")]
        if self.value("base_margin_col"):
            inputs.append(numbers(dataset, self.value("base_margin_col")).alias("base_margin"))
        names = {output: name for output in self._outputs if (name := self.value(output))}
        if not names:
            return dataset
        if taken := [name for name in names.values() if name in dataset.columns]:
            raise GlassboostError(f"The output column {taken[0]!r} already exists.")
        start, stop = self.value("iteration_range") or (0, 0)
        scorer = _Scorer(
            dataset.sparkSession.sparkContext.broadcast(bytes(self._booster.save_raw())),
            features,
            self.value("missing"),
            (start, stop or best_rounds(self._booster.model)),
            isinstance(self, SparkXGBClassifierModel),
            tuple(names),
        )
        is_one = scorer.classifies or self._booster.model.n_outputs == 1
        scalars = {"predictionCol"} if is_one else set()
        kinds = [f"{each} {'double' if each in scalars else 'array<double>'}" for each in names]

        def score(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
            return scorer.score(batches)

        function = F.arrow_udf(score, ", ".join(kinds))  # type: ignore[call-overload]
        scored = dataset.withColumn(_SCORES, function(F.struct(*inputs)))
        for output, name in names.items():
            values = F.col(_SCORES)[output]
            scored = scored.withColumn(
                name, values if output in scalars else array_to_vector(values)
            )
        return scored.drop(_SCORES)


@dataclass(frozen=True)
class _Scorer:
    """Runs on the executors. `model` holds the bytes of a model file."""

    model: Broadcast
    features: Features
    missing: float
    iteration_range: tuple[int, int]
    classifies: bool
    outputs: tuple[str, ...]

    def score(self, batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        context = TaskContext.get()
        n_threads = context.cpus() if context else 1
        booster = Booster({"nthread": n_threads}, model_file=self.model.value)
        for batch in batches:
            data, *margin = batch.flatten()
            offsets = numbers_of(margin[0], "base margins") if margin else None
            rows = self.features.read(data)
            matrix = matrix_to_score(booster.model, rows, self.missing, offsets, n_threads)
            columns = self._columns(booster, matrix)
            arrays = [_to_arrow(columns[output]) for output in self.outputs]
            yield pa.StructArray.from_arrays(arrays, self.outputs)

    def _columns(self, booster: Booster, matrix: DMatrix) -> dict[str, Array]:
        def predict(**kind: bool) -> Array:
            is_named = matrix.schema.names is not None
            return booster.predict(
                matrix, validate_features=is_named, iteration_range=self.iteration_range, **kind
            )

        columns = {"predictionCol": predict()}
        if self.classifies:
            margin, chances = predict(output_margin=True), columns["predictionCol"]
            if margin.ndim == 1:
                margin, chances = np.c_[-margin, margin], np.c_[1 - chances, chances]
            elif chances.ndim == 1:  # multi:softmax gives only the class.
                chances = softmax(margin, axis=1)
            columns = {"rawPredictionCol": margin, "probabilityCol": chances}
            columns["predictionCol"] = chances.argmax(axis=1)
        if "pred_contrib_col" in self.outputs:
            columns["pred_contrib_col"] = predict(pred_contribs=True)
        return columns


def _to_arrow(values: Array) -> pa.Array:
    flat = pa.array(values.astype(np.float64).ravel())
    if values.ndim == 1:
        return flat
    width = int(np.prod(values.shape[1:]))
    return pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype=np.int32) * width, flat)


class SparkXGBRegressorModel(SparkModel):
    """Adds `prediction_col`: a number, or a vector if the model has several outputs."""


class SparkXGBRankerModel(SparkModel):
    """Adds `prediction_col`: each row's score."""


class SparkXGBClassifierModel(SparkModel, HasProbabilityCol, HasRawPredictionCol):
    """Adds the class in `prediction_col`, and vectors with a value for each class."""

    _outputs = ("rawPredictionCol", "predictionCol", "probabilityCol", "pred_contrib_col")
