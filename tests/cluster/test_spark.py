"""On real PySpark, the estimators fit the model of one process, and behave as Spark's own."""

import importlib
import os
import socket
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from pyspark import TaskContext
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import TrainValidationSplit, TrainValidationSplitModel

import glassboost as gb
from glassboost.spark import (
    Config,
    SparkXGBClassifier,
    SparkXGBRanker,
    SparkXGBRegressor,
    SparkXGBRegressorModel,
)
from tests.cluster.capture import Tap, free_ports
from tests.cluster.cases import N_ROWS, assert_same_model, frame, table
from tests.cluster.sparks import (
    EITHER,
    connect_client,
    connect_server,
    jvm,
    spark_frame,
    values_of,
)

SETTINGS = {"n_estimators": 3, "max_depth": 3, "subsample": 0.7, "colsample_bynode": 0.7}
NAMES = list("abcdefg")


@pytest.fixture(scope="module")
def classic(tmp_path_factory):
    """One JVM serves the classic session and Spark Connect."""
    settings = connect_server() | {"spark.sql.execution.arrow.maxRecordsPerBatch": "70"}
    # Local mode ignores it, so it must not be refused.
    settings["spark.dynamicAllocation.enabled"] = "true"
    # A failure costs Spark its Python workers. With this, new ones need no seconds to import.
    folder, prelude = tmp_path_factory.mktemp("spark"), "import glassboost.spark"
    with jvm(folder, prelude) as start, start("local[2]", settings) as session:
        yield session


@pytest.fixture(scope="module")
def remote(classic):
    with connect_client(classic) as session:
        yield session


@contextmanager
def failing_soon(cause, kind=gb.GlassboostError):
    began = time.monotonic()
    with pytest.raises(kind, match=cause):
        yield
    assert time.monotonic() - began < 30


@EITHER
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


@pytest.mark.versions
@EITHER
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


@EITHER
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


@pytest.mark.versions
@EITHER
def test_a_saved_model_of_format_1_still_loads(spark):
    model = SparkXGBRegressorModel.load(str(Path(__file__).parent / "fixtures" / "spark-model-1"))
    scored = model.transform(spark_frame(spark, x=np.array([[0.0], [1.0]])))
    assert values_of(scored, "prediction").tolist() == [2, 6]


@EITHER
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


@pytest.mark.versions
@EITHER
@pytest.mark.parametrize("fault", ["error", "death"])
def test_a_fault_on_one_task_ends_the_job_and_a_checkpoint_resumes_it(spark, fault, tmp_path):
    def strike(event):
        if event.rank == 1:
            os._exit(1) if fault == "death" else {}["spanner"]

    X, y = table()
    data = spark_frame(spark, features=X, label=y)
    saving = gb.callback.TrainingCheckPoint(tmp_path, interval=1)
    watchers = [saving, gb.Observer(strike, "gradient", iterations=2)]
    cause = "failed: .*worker exited" if fault == "death" else "^Worker 1: KeyError: 'spanner'$"
    with failing_soon(cause):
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


@pytest.mark.parametrize("spark", ["connect"], indirect=True)
def test_spark_tunes_an_estimator_and_overwrites_what_it_saved(spark, tmp_path):
    X, y = table()
    data, path = spark_frame(spark, features=X, label=y), str(tmp_path / "tuned")
    estimator = SparkXGBRegressor(num_workers=2, **SETTINGS)
    grid = [{estimator.learning_rate: rate} for rate in (0.01, 0.5)]
    tuning = TrainValidationSplit(
        estimator=estimator, estimatorParamMaps=grid, evaluator=RegressionEvaluator(), parallelism=2
    )
    tuning.fit(data).save(path)
    best = TrainValidationSplitModel.load(path).bestModel
    expected = gb.XGBRegressor(learning_rate=0.5, **SETTINGS).fit(X, y)
    assert_same_model(best.get_booster(), expected.get_booster())

    config = Config(timeout=7.0, worker_port=(4000, 4001), tls=True)
    estimator.setParams(coll_cfg=config).write().overwrite().save(path)
    assert [each.name for each in Path(path).iterdir()] == ["metadata"]
    assert SparkXGBRegressor.load(path).getOrDefault("coll_cfg") == config


@EITHER
def test_a_model_of_megabytes_goes_to_the_workers_and_back(spark):
    X, y = table()
    earlier = gb.XGBRegressor(**SETTINGS).fit(X, y, base_margin=y / 2).get_booster()
    earlier.set_attr(ballast=np.random.default_rng(0).bytes(1_200_000).hex())
    data = spark_frame(spark, features=X, label=y, margin=y / 2)
    settings = {"base_margin_col": "margin", "xgb_model": earlier, "num_workers": 2}
    model = SparkXGBRegressor(**settings, **SETTINGS).fit(data)
    expected = gb.XGBRegressor(**SETTINGS).fit(X, y, base_margin=y / 2, xgb_model=earlier)
    assert_same_model(model.get_booster(), expected.get_booster())
    predictions = values_of(model.transform(data), "prediction")
    np.testing.assert_array_equal(predictions, expected.predict(X, base_margin=y / 2))


@pytest.mark.versions
@EITHER
@pytest.mark.parametrize("tls", [None, False])
def test_links_are_encrypted_unless_the_user_says_otherwise(spark, tls, tmp_path):
    X, y = table()
    names = [f"secret_{name}" for name in NAMES]
    with Tap() as tap:
        SparkXGBRegressor(
            num_workers=2,
            feature_names=names,
            callbacks=[gb.Recorder(tmp_path / "run")],
            coll_cfg=Config(worker_port=tap.worker_port, tls=tls),
            **SETTINGS,
        ).fit(spark_frame(spark, features=X, label=y))
    assert len(tap.streams) == 4  # Both ways between the workers, and to the client.
    assert tap.is_all_tls() == (tls is None)
    assert tap.shows(b"secret_a") == (tls is False)


@pytest.mark.versions
@EITHER
def test_workers_listen_only_on_the_given_ports(spark):
    X, y = table()
    data, ports = spark_frame(spark, features=X, label=y), free_ports(2)
    estimator = SparkXGBRegressor(num_workers=2, coll_cfg=Config(worker_port=ports), **SETTINGS)
    # One worker gets the port that is left, and waits in `allGather` for the other.
    with socket.create_server(("127.0.0.1", ports[0])), failing_soon(r"Worker \d: No port is free"):
        estimator.fit(data)
    expected = gb.XGBRegressor(**SETTINGS).fit(X, y)
    assert_same_model(estimator.fit(data).get_booster(), expected.get_booster())


@EITHER
def test_rows_that_cannot_be_read_end_the_job(spark):
    rows = [([float(at)], 1.0) for at in range(500)] + [(None, 1.0)]
    data = spark.createDataFrame(rows, "features array<double>, label double")
    with failing_soon("^Worker 1: A row's features are null"):
        SparkXGBRegressor(num_workers=2, **SETTINGS).fit(data)


@EITHER
def test_a_callback_that_fails_on_the_client_ends_the_job(spark):
    X, y = table()
    data = spark_frame(spark, features=X, label=y, held=y > 1)
    # It has one message only, in the first of too many rounds.
    monitor = gb.callback.EvaluationMonitor(period=10**6, logger=lambda line: 1 / 0)
    settings = SETTINGS | {"n_estimators": 10**6, "validation_indicator_col": "held"}
    with failing_soon("division by zero", ZeroDivisionError):
        SparkXGBRegressor(num_workers=2, callbacks=[monitor], verbose=False, **settings).fit(data)


@pytest.mark.versions
@pytest.mark.parametrize(
    ("spark", "step"), [("classic", "joining"), ("connect", "training")], indirect=["spark"]
)
def test_a_fault_ends_the_job_while_another_task_is_stuck(spark, step):
    def strike(*_):
        time.sleep(600) if TaskContext.get().partitionId() else {}["spanner"]

    X, y = table()
    hook = {"coll_cfg": Config(worker_port=strike)}
    if step == "training":
        hook = {"callbacks": [gb.Observer(strike, "gradient")]}
    with failing_soon("^Worker 0: KeyError: 'spanner'$"):
        SparkXGBRegressor(num_workers=2, **hook).fit(spark_frame(spark, features=X, label=y))


@EITHER
def test_a_module_that_executors_lack_is_named(spark, tmp_path, monkeypatch):
    (tmp_path / "only_on_the_client.py").write_text("def watch(event): pass")
    monkeypatch.syspath_prepend(tmp_path)
    watcher = gb.Observer(importlib.import_module("only_on_the_client").watch, "gradient")
    X, y = table()
    data = spark_frame(spark, features=X, label=y)
    with failing_soon("failed: ModuleNotFoundError: No module named 'only_on_the_client'. Every"):
        SparkXGBRegressor(num_workers=2, callbacks=[watcher]).fit(data)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
@EITHER
def test_a_client_that_workers_cannot_reach_gets_its_files_with_the_result(spark, tmp_path):
    def strike(event):
        if event.rank == 1:
            raise KeyError("spanner")

    def fit(kind, name, *more, **options):
        saving = gb.callback.TrainingCheckPoint(tmp_path / f"{name}-saved", interval=1)
        watchers = [gb.Recorder(tmp_path / name), saving, *more]
        return lambda *data: kind(callbacks=watchers, **options, **SETTINGS).fit(*data)

    X, y = table()
    data, ports = spark_frame(spark, features=X, label=y), free_ports(3)
    options = {"num_workers": 2, "coll_cfg": Config(worker_port=ports)}
    fit(gb.XGBRegressor, "one")(X, y)
    spark.conf.set("spark.sql.legacy.setCommandRejectsSparkCoreConfs", "false")
    spark.conf.set("spark.driver.bindAddress", "127.0.0.2")
    # A classic driver now listens where nobody calls, and a Connect client cannot listen.
    with socket.socket() as deaf, pytest.warns(gb.GlassboostWarning, match="late-checkpoints"):
        deaf.bind(("127.0.0.1", ports[2]))
        try:
            fit(SparkXGBRegressor, "many", **options)(data)
            striking = gb.Observer(strike, "gradient", iterations=2)
            with failing_soon("^Worker 1: KeyError: 'spanner'"):
                fit(SparkXGBRegressor, "failed", striking, **options)(data)
        finally:
            spark.conf.set("spark.driver.bindAddress", "127.0.0.1")
    assert gb.diff(tmp_path / "one", tmp_path / "many").first is None
    assert "spanner" in gb.open_trace(tmp_path / "failed").manifest["error"]
    saved = [(tmp_path / f"{name}-saved/model_1.ubj").read_bytes() for name in ("one", "failed")]
    assert saved[0] == saved[1]
