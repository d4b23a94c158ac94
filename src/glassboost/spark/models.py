"""The fitted models: Spark ML transformers that add columns of predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import TaskContext
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param.shared import HasProbabilityCol, HasRawPredictionCol
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type
from scipy.special import softmax

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import parse
from glassboost.spark.cards import assigned_card, task_device
from glassboost.spark.features import Features, numbers, numbers_of, require_frame, struct_of
from glassboost.spark.parameters import SparkParameters, booster_of_text, booster_text
from glassboost.spark.scheduling import Cluster
from glassboost.spark.sessions import RELEASE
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
        if margin_name := self.value("base_margin_col"):
            cells.append(numbers(dataset, margin_name))
        names = {output: name for output in self._outputs if (name := self.value(output))}
        if not names:
            return dataset
        if taken := [name for name in names.values() if name in dataset.columns]:
            raise GlassboostError(f"The output column {taken[0]!r} already exists.")
        start, stop = self.value("iteration_range") or (0, 0)
        device = parse({"device": self.value("device") or "cpu"})["device"]
        scorer = _Scorer(
            bytes(self._booster.save_raw()),
            device,
            device != "cpu" and Cluster(dataset.sparkSession).assigns_cards,
            features,
            bool(margin_name),
            self.value("missing"),
            (start, stop or best_rounds(self._booster.model)),
            isinstance(self, SparkXGBClassifierModel),
            tuple(names),
        )
        is_one = scorer.classifies or self._booster.model.n_outputs == 1
        scalars = {"predictionCol"} if is_one else set()
        kinds = [f"{each} {'double' if each in scalars else 'array<double>'}" for each in names]
        scores = _mapped(dataset, struct_of(cells), scorer.score, ", ".join(kinds))
        scored = dataset.withColumn(_SCORES, scores)
        for output, name in names.items():
            values = F.col(_SCORES)[output]
            scored = scored.withColumn(
                name, values if output in scalars else array_to_vector(values)
            )
        return scored.drop(_SCORES)


def _mapped(
    frame: DataFrame,
    struct: Column,
    function: Callable[[Iterator[pa.Array]], Iterator[pa.Array]],
    returned_fields: str,
) -> Column:
    """Apply `function`, from structs to structs. Before 4.1, Spark passes them only as pandas."""

    def on_arrow(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return function(batches)

    if RELEASE >= (4, 1):
        return F.arrow_udf(on_arrow, returned_fields)(struct)  # type: ignore[call-overload]
    schema = pa.schema(to_arrow_type(frame.select(struct).schema[0].dataType))

    def on_pandas(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        tables = (pa.RecordBatch.from_pandas(each, schema, False, 1) for each in batches)
        for result in function(table.to_struct_array() for table in tables):
            yield pa.RecordBatch.from_struct_array(result).to_pandas()

    return F.pandas_udf(on_pandas, returned_fields)(struct)  # type: ignore[call-overload]


@dataclass(frozen=True)
class _Scorer:
    """Runs on the executors.

    model : the bytes of a model file. Spark itself broadcasts a function that is large.
    needs_assigned_card : the cards are Spark's to assign, so a task without one takes the CPU
    has_margin : the last field of a batch is the base margin
    """

    model: bytes
    device: str
    needs_assigned_card: bool
    features: Features
    has_margin: bool
    missing: float
    iteration_range: tuple[int, int]
    classifies: bool
    outputs: tuple[str, ...]

    def score(self, batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        context = TaskContext.get()
        assert context is not None
        n_threads, card = context.cpus(), assigned_card(context)
        device = "cpu" if self.needs_assigned_card and card is None else self.device
        device = task_device(device, card, context.partitionId())
        booster = Booster({"nthread": n_threads, "device": device}, model_file=self.model)
        for batch in batches:
            cells = batch.flatten()
            offsets = numbers_of(cells.pop(), "base margins") if self.has_margin else None
            rows = self.features.read(cells)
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
