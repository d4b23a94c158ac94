"""`SparkXGBRegressor`, `SparkXGBClassifier` and `SparkXGBRanker`."""

from typing import Any

import numpy as np
from pyspark.ml import Estimator
from pyspark.ml.param.shared import HasProbabilityCol, HasRawPredictionCol
from pyspark.sql import Column, DataFrame

from glassboost import sklearn
from glassboost.cluster.certificate import JobCertificate
from glassboost.cluster.job import config_of, prepare_job
from glassboost.cluster.shares import MatrixOptions
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import parse
from glassboost.sklearn import functions
from glassboost.spark import models
from glassboost.spark.features import Features, column, flags, numbers, require_frame, struct_of
from glassboost.spark.parameters import ESTIMATOR_NAMES, SparkParameters
from glassboost.spark.scheduling import Cluster
from glassboost.spark.task import Task
from glassboost.spark.training import complete, in_order
from glassboost.training.arguments import require_count
from glassboost.training.booster import Booster

# As in Spark's own classifiers. A label beyond it is more likely a mistake than a class.
_MOST_INFERRED_CLASSES = 100


class _SparkEstimator(Estimator, SparkParameters):
    """Takes the arguments of `XGBModel`, and those of `xgboost.spark` that name columns.

    features_col : a column of vectors or arrays, or a list of columns
    validation_indicator_col : true for the rows to score after each round, and not to train on
    num_workers : the number of barrier tasks, each with `spark.task.cpus` threads
    """

    _plain: type[sklearn.XGBModel]
    _model: type[models.SparkModel]

    def __init__(self, **params: Any) -> None:
        SparkParameters.__init__(self, **params)

    def _fit(self, dataset: DataFrame) -> models.SparkModel:
        require_frame(dataset)
        n_workers = require_count(self.value("num_workers"), "num_workers", least=1)
        given = {name: value for name in ESTIMATOR_NAMES if (value := self.value(name)) is not None}
        plain = self._plain(**given | self.value("arbitrary_params_dict"))
        features, cells = Features.select(dataset, self)
        columns = {"data": struct_of(cells), **self._columns(dataset)}
        has_validation = "held_out" in columns
        needs_cards = parse(plain.get_xgb_params()).get("device", "cpu") != "cpu"
        profile = Cluster(dataset.sparkSession).admit(n_workers, needs_cards)
        job, relays = prepare_job(
            self._training_params(plain, dataset),
            plain.get_num_boosting_rounds(),
            [(0, "training"), (1, "validation")][: 1 + has_validation],
            self.value("xgb_model"),
            has_validation and self.value("verbose"),
            plain.callbacks,
            objective=functions.as_objective(f) if callable(f := plain.objective) else None,
            metric=plain._custom_metric(),
            early_stopping_rounds=plain.early_stopping_rounds,
        )
        if plain.early_stopping_rounds and not has_validation:
            raise GlassboostError("`early_stopping_rounds` needs a `validation_indicator_col`.")
        options = MatrixOptions(
            plain.missing,
            self.value("feature_names"),
            plain.feature_types,
            plain.feature_weights,
            plain.enable_categorical,
        )
        config = config_of(self.value("coll_cfg"))
        # Whatever Spark's own settings are: a client of Spark Connect may not be told them.
        certificate = None if config.tls is False else JobCertificate.new()
        task = Task(job, features, options, tuple(columns), config.new_network(), certificate)
        rows = in_order(dataset, columns, n_workers)
        outcomes = complete(task, rows, n_workers, profile, relays)
        model = self._copyValues(self._model(*job.finish(outcomes)))
        model._resetUid(self.uid)
        # Only training needs these, and a model that holds them cannot be saved.
        training_only = ["callbacks", "xgb_model", "coll_cfg"]
        if callable(plain.objective):
            training_only.append("objective")
        if job.metric:
            training_only.append("eval_metric")
        return model.setParams(**dict.fromkeys(training_only))

    def _columns(self, dataset: DataFrame) -> dict[str, Column]:
        """Return what there is besides the features, by the name of `DMatrix`'s argument."""
        roles = {"label": "labelCol", "weight": "weightCol", "base_margin": "base_margin_col"}
        names = {role: self.value(param) for role, param in roles.items()}
        columns = {role: numbers(dataset, name) for role, name in names.items() if name}
        if name := self.value("validationIndicatorCol"):
            columns["held_out"] = flags(dataset, name)
        if name := self.value("qid_col"):
            columns["qid"] = column(dataset, name)
        is_ranker = self._plain is sklearn.XGBRanker
        if is_ranker != ("qid" in columns):
            raise GlassboostError("SparkXGBRanker needs a `qid_col`, and only it takes one.")
        return columns

    def _training_params(self, plain: sklearn.XGBModel, dataset: DataFrame) -> dict[str, Any]:
        return plain.get_xgb_params()


class SparkXGBRegressor(_SparkEstimator):
    """`XGBRegressor` for a Spark DataFrame."""

    _plain, _model = sklearn.XGBRegressor, models.SparkXGBRegressorModel


class SparkXGBRanker(_SparkEstimator):
    """`XGBRanker` for a Spark DataFrame. The rows of a query, by `qid_col`, may lie anywhere."""

    _plain, _model = sklearn.XGBRanker, models.SparkXGBRankerModel


class SparkXGBClassifier(_SparkEstimator, HasProbabilityCol, HasRawPredictionCol):
    """`XGBClassifier` for a Spark DataFrame. As is usual in Spark, labels are 0, 1, 2 and so on."""

    _plain, _model = sklearn.XGBClassifier, models.SparkXGBClassifierModel

    def _training_params(self, plain: sklearn.XGBModel, dataset: DataFrame) -> dict[str, Any]:
        n_classes = parse(plain.get_xgb_params()).get("num_class")
        if not n_classes:
            label = numbers(dataset, self.getLabelCol()).alias("label")
            highest = dataset.select(label).groupBy().max("label").collect()[0][0] or 0
            if not highest < _MOST_INFERRED_CLASSES:
                raise GlassboostError(
                    f"Labels must be 0, 1, 2 and so on, but one is {highest}. If there are so "
                    "many classes, give `num_class`."
                )
            n_classes = max(int(highest) + 1, 2)
        earlier = self.value("xgb_model") and Booster(model_file=self.value("xgb_model"))
        return plain._prepare([{"label": np.arange(n_classes)}], earlier)[0]
