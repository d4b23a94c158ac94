"""On real PySpark, the estimators fit the model of one process, and behave as Spark's own."""

import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession

import glassboost as gb
from glassboost.spark import (
    SparkXGBClassifier,
    SparkXGBRanker,
    SparkXGBRegressor,
    SparkXGBRegressorModel,
)
from tests.cluster.cases import N_ROWS, assert_same_model, frame, table

SETTINGS = {"n_estimators": 3, "max_depth": 3, "subsample": 0.7, "colsample_bynode": 0.7}
NAMES = list("abcdefg")


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        settings = {
            "spark.ui.enabled": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.execution.arrow.maxRecordsPerBatch": "70",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        }
        session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
        session.sparkContext.setLogLevel("OFF")
        yield session
        jvm = session.sparkContext._gateway.proc
        session.stop()
        jvm.stdin.close()
        jvm.wait()


def spark_frame(spark, **columns):
    arrays = {name: list(v) if np.ndim(v) == 2 else v for name, v in columns.items()}
    return spark.createDataFrame(pa.table(arrays))


def values_of(scored, name):
    return np.array([np.array(row[0]) for row in scored.select(name).collect()])


def test_a_regressor_fits_the_model_and_the_trace_of_one_process(spark, tmp_path):
    X, y = frame()
    X["floor"] = X["floor"].astype(float)
    X = X.rename(columns={"a": "a.`b"})
    weight, held_out = np.linspace(0.5, 2, N_ROWS), np.arange(N_ROWS) >= 500
    settings = SETTINGS | {"objective": "reg:quantileerror", "quantile_alpha": 0.3}
    settings["enable_categorical"] = True
    data = spark_frame(spark, **{name: X[name] for name in X}, y=y, w=weight, held=held_out)
    model = SparkXGBRegressor(
        features_col=list(X),
        label_col="y",
        weight_col="w",
        validation_indicator_col="held",
        pred_contrib_col="shap",
        num_workers=2,
        callbacks=[gb.Recorder(tmp_path / "many")],
        **settings,
    ).fit(data)

    sets = [(X[:500], y[:500]), (X[500:], y[500:])]
    expected = gb.XGBRegressor(**settings, callbacks=[gb.Recorder(tmp_path / "one")])
    weights = [weight[:500], weight[500:]]
    expected.fit(*sets[0], weights[0], eval_set=sets, sample_weight_eval_set=weights)
    assert_same_model(model.get_booster(), expected.get_booster())
    assert gb.open_trace(tmp_path / "many").manifest["n_workers"] == 2
    assert gb.diff(tmp_path / "one", tmp_path / "many").first is None
    history = model.training_summary.validation_objective_history
    assert history == expected.evals_result()["validation_1"]
    scored = model.transform(data).cache()
    np.testing.assert_array_equal(values_of(scored, "prediction"), expected.predict(X))
    np.testing.assert_allclose(values_of(scored, "shap").sum(1), expected.predict(X), atol=1e-5)


def test_dart_and_a_refresh_give_the_models_of_one_process(spark):
    X, y = table()
    data, model = spark_frame(spark, features=X, label=y), None
    for settings in ({"rate_drop": 0.7}, {"process_type": "update", "updater": "refresh"}):
        settings = {"n_estimators": 3, "booster": "dart", **settings}
        expected = gb.XGBRegressor(**settings).fit(X, y, xgb_model=model).get_booster()
        fitted = SparkXGBRegressor(num_workers=2, xgb_model=model, **settings).fit(data)
        assert_same_model(fitted.get_booster(), expected)
        model = gb.Booster(model_file=expected.save_raw())


def test_a_classifier_saves_and_loads_inside_a_pipeline(spark, tmp_path):
    X, y = table()
    labels = np.digitize(y, [-1, 1])
    data = spark_frame(spark, **dict(zip(NAMES, X.T, strict=True)), label=labels)
    assembler = VectorAssembler(inputCols=NAMES, outputCol="features", handleInvalid="keep")
    Pipeline(stages=[assembler, SparkXGBClassifier(num_workers=2, eta=0.5, **SETTINGS)]).save(
        str(tmp_path / "unfitted")
    )
    pipeline = Pipeline.load(str(tmp_path / "unfitted"))
    pipeline.fit(data, {pipeline.getStages()[1].max_depth: 2}).save(str(tmp_path / "fitted"))
    fitted = PipelineModel.load(str(tmp_path / "fitted"))

    expected = gb.XGBClassifier(eta=0.5, **SETTINGS | {"max_depth": 2}).fit(X, labels)
    assert_same_model(fitted.stages[1].get_booster(), expected.get_booster())
    scored = fitted.transform(data).cache()
    np.testing.assert_array_equal(values_of(scored, "prediction"), expected.predict(X))
    np.testing.assert_array_equal(values_of(scored, "probability"), expected.predict_proba(X))


def test_approx_fits_the_model_of_one_process(spark):
    X, y = table()
    X, label = np.nan_to_num(X), (y > 0).astype(float)
    settings = SETTINGS | {"tree_method": "approx", "max_bin": 16}
    data = spark_frame(spark, features=X, label=label)
    model = SparkXGBClassifier(num_workers=2, **settings).fit(data)
    assert_same_model(model.get_booster(), gb.XGBClassifier(**settings).fit(X, label).get_booster())


def test_a_ranker_brings_the_rows_of_each_query_together(spark):
    X, y = table()
    grades, place = np.digitize(y, [-1, 0.5, 2]), np.arange(N_ROWS) % 25
    qid = np.array([f"q{24 - each}" for each in place])
    data = spark_frame(spark, features=X, label=grades, qid=qid)
    model = SparkXGBRanker(qid_col="qid", num_workers=2, **SETTINGS).fit(data)
    order = np.argsort(place, kind="stable")
    expected = gb.XGBRanker(**SETTINGS).fit(X[order], grades[order], qid=qid[order])
    assert_same_model(model.get_booster(), expected.get_booster())


def test_sparse_and_dense_vectors_may_share_a_column(spark):
    X, y = table()
    X = np.where(np.abs(X) > 0.7, X, 0)
    rows = [
        (Vectors.dense(x) if at % 3 else Vectors.sparse(7, x.nonzero()[0], x[x != 0]), int(label))
        for at, (x, label) in enumerate(zip(X, y > 0, strict=True))
    ]
    data = spark.createDataFrame(rows, ["features", "label"])
    settings = SETTINGS | {"missing": 0.0}
    model = SparkXGBClassifier(enable_sparse_data_optim=True, num_workers=2, **settings).fit(data)
    expected = gb.XGBClassifier(**settings).fit(X, y > 0)
    assert_same_model(model.get_booster(), expected.get_booster())
    margins = values_of(model.transform(data), "rawPrediction")
    np.testing.assert_array_equal(margins[:, 1], expected.predict(X, output_margin=True))


def test_a_model_keeps_its_marker_of_missing_values(spark):
    X, y = table()
    marked = np.nan_to_num(X, nan=-999)
    data = spark_frame(spark, features=marked, label=y)
    booster = SparkXGBRegressor(missing=-999.0, num_workers=2, **SETTINGS).fit(data).get_booster()
    expected = gb.XGBRegressor(**SETTINGS).fit(X, y).predict(X)
    scored = SparkXGBRegressorModel(booster).transform(data)
    assert (marked == -999).any()
    np.testing.assert_array_equal(values_of(scored, "prediction"), expected)


def test_a_saved_model_of_format_1_still_loads(spark):
    model = SparkXGBRegressorModel.load(str(Path(__file__).parent / "fixtures" / "spark-model-1"))
    scored = model.transform(spark_frame(spark, x=np.array([[0.0], [1.0]])))
    assert values_of(scored, "prediction").tolist() == [2, 6]


def test_bad_requests_are_refused_by_name(spark, tmp_path):
    X, y = table()
    data = spark_frame(spark, features=X, label=y)
    for arguments, cause in [
        ({"num_workers": 3}, "runs 2 tasks"),
        ({"label_col": "labl"}, "Did you mean 'label'"),
        ({"features_col": "label"}, "vectors or arrays"),
        ({"max_dept": 3}, "max_depth"),
        ({"early_stopping_rounds": 2}, "validation_indicator_col"),
        ({"objective": "survival:cox", "num_workers": 2}, "survival:cox cannot be shared"),
    ]:
        with pytest.raises(gb.GlassboostError, match=cause):
            SparkXGBRegressor(**arguments).fit(data)
    with pytest.raises(gb.GlassboostError, match="`callbacks`"):
        SparkXGBRegressor(callbacks=[gb.Observer(print)]).save(str(tmp_path / "saved"))


def test_data_of_the_wrong_type_is_refused_by_name(spark):
    data = spark_frame(spark, features=np.eye(2), label=[0, 1], word=["a", "b"], words=[["a"]] * 2)
    for role in ("label_col", "weight_col", "base_margin_col", "validation_indicator_col"):
        with pytest.raises(gb.GlassboostError, match="'word' must hold numbers"):
            SparkXGBClassifier(**{role: "word"}).fit(data)
    with pytest.raises(gb.GlassboostError, match="'words' must hold numbers"):
        SparkXGBClassifier(features_col="words").fit(data)
    for call in (SparkXGBRegressor().fit, SparkXGBRegressorModel().transform):
        with pytest.raises(gb.GlassboostError, match=r"sql\.DataFrame, not a pandas"):
            call(frame()[0])


@pytest.mark.parametrize("fault", ["error", "death"])
def test_a_fault_on_one_task_ends_the_job_and_a_checkpoint_resumes_it(spark, fault, tmp_path):
    def strike(event):
        if event.rank == 1:
            os._exit(1) if fault == "death" else {}["spanner"]

    X, y = table()
    data = spark_frame(spark, features=X, label=y)
    saving = gb.callback.TrainingCheckPoint(tmp_path, interval=1)
    watchers = [saving, gb.Observer(strike, "gradient", iterations=2)]
    cause = "Training on Spark failed" if fault == "death" else "Worker 1: KeyError: 'spanner'"
    with pytest.raises(gb.GlassboostError, match=cause):
        SparkXGBRegressor(num_workers=2, callbacks=watchers, **SETTINGS).fit(data)
    rest = SETTINGS | {"n_estimators": 1, "xgb_model": tmp_path / "model_1.ubj"}
    resumed = SparkXGBRegressor(**rest).fit(data)
    assert_same_model(resumed.get_booster(), gb.XGBRegressor(**SETTINGS).fit(X, y).get_booster())


def test_a_task_knows_its_place_among_the_workers(spark, tmp_path):
    def tell(event):
        place = gb.collective.get_world_size(), gb.collective.is_distributed()
        (tmp_path / str(gb.collective.get_rank())).write_text(str((event.rank, *place)))

    X, y = table()
    watchers = [gb.Observer(tell, "gradient", iterations=0)]
    SparkXGBRegressor(num_workers=2, callbacks=watchers, **SETTINGS).fit(
        spark_frame(spark, features=X, label=y)
    )
    told = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert told == {"0": "(0, 2, True)", "1": "(1, 2, True)"}


def test_gblinear_gives_the_model_of_one_process(spark):
    params = {"booster": "gblinear", "feature_selector": "shuffle", "alpha": 0.01}
    X, y = table()
    data = spark_frame(spark, features=X, label=y)
    fitted = SparkXGBRegressor(num_workers=2, n_estimators=3, **params).fit(data)
    expected = gb.XGBRegressor(n_estimators=3, **params).fit(X, y)
    assert_same_model(fitted.get_booster(), expected.get_booster())
    predictions = values_of(fitted.transform(data), "prediction")
    np.testing.assert_array_equal(predictions, expected.predict(X))
