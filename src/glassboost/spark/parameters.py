"""The estimators' parameters as Spark `Param`s, and how they are saved."""

import base64
import json
from dataclasses import asdict, fields
from typing import Any, Self

import numpy as np
from pyspark.ml.param import Param, Params
from pyspark.ml.param.shared import (
    HasFeaturesCol,
    HasLabelCol,
    HasPredictionCol,
    HasValidationIndicatorCol,
    HasWeightCol,
)
from pyspark.ml.util import (
    BaseReadWrite,
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)

from glassboost.cluster.job import Config, config_of
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import parse
from glassboost.sklearn.parameters import Declared
from glassboost.spark.sessions import RELEASE, is_connect
from glassboost.training.booster import Booster

_FORMAT_VERSION = 1

# Spark's tools look for these under Spark's names.
_SPARK_NAMES = {
    "features_col": "featuresCol",
    "label_col": "labelCol",
    "weight_col": "weightCol",
    "prediction_col": "predictionCol",
    "probability_col": "probabilityCol",
    "raw_prediction_col": "rawPredictionCol",
    "validation_indicator_col": "validationIndicatorCol",
}
_OWN: dict[str, tuple[Any, str]] = {
    "features_cols": ([], "Feature columns, in place of one column of vectors or arrays."),
    "feature_names": (None, "A name for each feature."),
    "base_margin_col": (None, "The column of margins that rows start from."),
    "qid_col": (None, "The column of query ids."),
    "pred_contrib_col": (None, "A column to add, of each feature's SHAP value and the bias."),
    "num_workers": (1, "The number of barrier tasks. It does not change the model."),
    "enable_sparse_data_optim": (False, "Keep vectors sparse. It needs missing=0."),
    "force_repartition": (False, "No effect: rows are always partitioned in order."),
    "repartition_random_shuffle": (False, "No effect: rows are always partitioned in order."),
    "launch_tracker_on_driver": (True, "No effect: there is no tracker."),
    "coll_cfg": (None, "A Config, for the timeout, the workers' ports and TLS."),
    "xgb_model": (None, "A booster to continue training from."),
    "verbose": (True, "Print the validation scores every round, or every so many rounds."),
    "iteration_range": (None, "The rounds to predict with; by default up to the best one."),
    "arbitrary_params_dict": ({}, "The training parameters that have no Param of their own."),
}
ESTIMATOR_NAMES = tuple(field.name for field in fields(Declared))


class SparkParameters(
    HasFeaturesCol,
    HasLabelCol,
    HasWeightCol,
    HasPredictionCol,
    HasValidationIndicatorCol,
    MLReadable,
    MLWritable,
):
    """Has a `Param` for each of `XGBModel`'s named arguments, so that Spark can tune them."""

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(**{field.name: field.default for field in fields(Declared)})
        self._setDefault(**{name: default for name, (default, _) in _OWN.items()}, n_estimators=100)
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        """Set parameters by XGBoost's names, such as `label_col` and `max_depth`."""
        for name, value in params.items():
            if name == "features_col":
                is_list = isinstance(value, list | tuple)
                self._set(features_cols=list(value) if is_list else [])
                self._set(**{} if is_list else {"featuresCol": value})
            elif self.hasParam(spark_name := _SPARK_NAMES.get(name, name)):
                self._set(**{spark_name: value})
                if value is None:
                    self.clear(self.getParam(spark_name))
            else:
                parse({name: value})
                self._set(arbitrary_params_dict=self.value("arbitrary_params_dict") | {name: value})
        return self

    def set_device(self, value: str) -> Self:
        """Set where to train or, on a model, where to predict."""
        return self.setParams(device=value)

    def value(self, name: str) -> Any:
        """Return a parameter, or None if it is not defined."""
        return self.getOrDefault(name) if self.hasParam(name) and self.isDefined(name) else None

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        return _Reader(cls)

    def _state(self) -> dict[str, Any]:
        """Return JSON values to save beside the parameters."""
        return {}

    def _restore(self, state: dict[str, Any]) -> None:
        pass


for _name, _doc in {
    **dict.fromkeys(ESTIMATOR_NAMES, "As for glassboost.XGBModel."),
    **{name: doc for name, (_, doc) in _OWN.items()},
}.items():
    setattr(SparkParameters, _name, Param(Params._dummy(), _name, _doc))


def booster_text(booster: Booster) -> str:
    return base64.b64encode(booster.save_raw()).decode()


def booster_of_text(text: str) -> Booster:
    return Booster(model_file=base64.b64decode(text))


class _Writer(MLWriter):
    """Everything goes into Spark's one metadata file, as JSON. Nothing is pickled."""

    def __init__(self, instance: SparkParameters) -> None:
        super().__init__()
        self._instance = instance
        params = {param.name: value for param, value in instance._paramMap.items()}
        if booster := params.get("xgb_model"):
            params["xgb_model"] = booster_text(Booster(model_file=booster))
        if config := params.get("coll_cfg"):
            params["coll_cfg"] = asdict(config_of(config))
        # Here, since `save` deletes what it overwrites before it writes.
        self._params = {name: _as_json(name, value) for name, value in params.items()}

    def saveImpl(self, path: str) -> None:
        extra = {"glassboost": {"version": _FORMAT_VERSION, **self._instance._state()}}
        DefaultParamsWriter.saveMetadata(self._instance, path, _engine(self), extra, self._params)

    def _handleOverwrite(self, path: str) -> None:
        """Spark's own method needs a JVM in this process."""
        if not is_connect(self.sparkSession):
            return super()._handleOverwrite(path)
        from pyspark.ml.connect.readwrite import RemoteMLWriter

        return RemoteMLWriter.handleOverwrite(path, True)


def _engine(owner: BaseReadWrite) -> Any:
    """Spark 3.5 reads and writes metadata through the context, and later ones the session."""
    return owner.sparkSession if RELEASE >= (4,) else owner.sc


def _as_json(name: str, value: Any) -> Any:
    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        raise GlassboostError(
            f"`{name}` holds {item!r}, which cannot be saved without pickling it. "
            f"Clear it first, with setParams({name}=None)."
        )

    return json.loads(json.dumps(value, default=plain))


class _Reader(MLReader):
    def __init__(self, kind: type[SparkParameters]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> SparkParameters:
        metadata = DefaultParamsReader.loadMetadata(path, _engine(self))
        saved_kind, state = metadata["class"], metadata.get("glassboost")
        if state is None or saved_kind.rpartition(".")[2] != self._kind.__name__:
            raise GlassboostError(
                f"{path} holds a {saved_kind}, not glassboost's {self._kind.__name__}."
            )
        if state["version"] > _FORMAT_VERSION:
            raise GlassboostError(f"{path} was saved by a newer glassboost. Upgrade.")
        params = metadata["paramMap"]
        if params.get("xgb_model"):
            params["xgb_model"] = booster_of_text(params["xgb_model"])
        if config := params.get("coll_cfg"):  # Earlier releases saved only the timeout.
            config = Config(**config) if isinstance(config, dict) else Config(config)
            params["coll_cfg"] = config_of(config)
        instance = self._kind()
        instance._resetUid(metadata["uid"])
        instance._set(**params)
        instance._restore(state)
        return instance
