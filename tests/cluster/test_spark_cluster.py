"""On a Spark cluster with an executor of its own: cards, `--py-files` and dynamic allocation."""

import json
import zipfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

import glassboost as gb
from glassboost.grow.gpu.discovery import survey
from glassboost.spark import SparkXGBRegressor, scheduling
from tests.cluster.cases import assert_same_model, table
from tests.cluster.sparks import (
    EITHER,
    IS_SPARK_3,
    connect_client,
    connect_server,
    jvm,
    spark_frame,
    values_of,
    without_jvm,
)
from tests.datasets import require

pytestmark = pytest.mark.versions
SETTINGS = {"n_estimators": 2, "max_depth": 2}
# Notes, for each task, the card that Spark assigned and the device that PyOpenCL copies to.
SPY = """
import json, pathlib, pyopencl, pyspark
def spy(queue, *args, copy=pyopencl.enqueue_copy, **options):
    task, device = pyspark.TaskContext.get(), queue.device
    cards = task.resources()["gpu"].addresses if task.resources() else []
    used = device.platform.get_devices().index(device)
    path = pathlib.Path(__file__).with_name(f"task-{task.taskAttemptId()}-{used}.json")
    path.write_text(json.dumps([cards, used]))
    return copy(queue, *args, **options)
pyopencl.enqueue_copy = spy
import pyspark.ml, sklearn.base
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("spark")


@pytest.fixture(scope="module")
def start(folder):
    require(any("ortable" in each.title for each in survey(["opencl"])[0]), "needs PoCL")
    with jvm(folder, SPY) as start:
        yield start


class TestOneExecutorWithTwoCards:
    @pytest.fixture(scope="class")
    @classmethod
    def classic(cls, start, folder):
        script, package = folder / "cards.sh", Path(gb.__file__).parent
        script.write_text("""#!/bin/sh\necho '{"name": "gpu", "addresses": ["5", "7"]}'""")
        script.chmod(0o755)
        with zipfile.ZipFile(folder / "code.zip", "w") as archive:
            for path in package.rglob("*.*"):
                if "__pycache__" not in path.parts:
                    archive.write(path, path.relative_to(package.parent))
        settings = connect_server() | {
            "spark.worker.resource.gpu.discoveryScript": str(script),
            "spark.worker.resource.gpu.amount": "2",
            "spark.executor.resource.gpu.amount": "2",
            "spark.executor.cores": "2",
            "spark.executorEnv.POCL_DEVICES": "pthread pthread pthread",
            "spark.executorEnv.CUDA_VISIBLE_DEVICES": "3,5,7",
            "spark.submit.pyFiles": str(folder / "code.zip"),
            "spark.files": str(folder / "code.zip"),
            "spark.authenticate": "true",
            "spark.authenticate.secret": "only for this test",
            "spark.network.crypto.enabled": "true",
        }
        # Either way `fit` must ask for a card each. Spark 3.5 cannot do so beside a fraction.
        if not IS_SPARK_3:
            settings["spark.task.resource.gpu.amount"] = "0.5"
        with start("local-cluster[1,2,1024]", settings) as session:
            yield session

    @pytest.fixture(scope="class")
    @classmethod
    def remote(cls, classic, folder):
        with connect_client(classic) as session:
            session.addArtifact(str(folder / "code.zip"), pyfile=True)
            yield session

    @EITHER
    def test_workers_import_glassboost_from_py_files(self, spark, tmp_path):
        def tell(event):
            (tmp_path / str(event.rank)).write_text(gb.__file__)

        X, y = table()
        watchers = [gb.Observer(tell, "gradient", iterations=0), gb.Recorder(tmp_path / "run")]
        estimator = SparkXGBRegressor(num_workers=2, callbacks=watchers, **SETTINGS)
        model = estimator.fit(spark_frame(spark, features=X, label=y))
        assert_same_model(model.get_booster(), gb.XGBRegressor(**SETTINGS).fit(X, y).get_booster())
        assert all("code.zip/glassboost" in (tmp_path / rank).read_text() for rank in "01")

    @EITHER
    def test_each_task_uses_the_card_that_it_was_assigned(self, spark, folder):
        X, y = table()
        data = spark_frame(spark, features=X, label=y)
        expected = gb.XGBRegressor(**SETTINGS).fit(X, y)
        with cards_used(folder) as used:
            model = SparkXGBRegressor(num_workers=2, device="opencl:0", **SETTINGS).fit(data)
        assert sorted(used) == [[["5"], 1], [["7"], 2]]
        assert_same_model(model.get_booster(), expected.get_booster())

        with cards_used(folder) as used:
            predictions = values_of(model.transform(data), "prediction")
        assert bool(used) != IS_SPARK_3  # There the tasks of `transform` have no card.
        assert all(each in ([["5"], 1], [["7"], 2]) for each in used)
        np.testing.assert_array_equal(predictions, expected.predict(X))

        with cards_used(folder) as used:
            model.set_device("cpu").transform(data).collect()
        assert not used

    @EITHER
    def test_more_workers_than_slots_are_refused(self, spark, monkeypatch):
        monkeypatch.setattr(scheduling, "_SECONDS_FOR_NEXT_EXECUTOR", 0)
        data = spark_frame(spark, features=np.eye(3), label=[0, 1, 2])
        data.count()  # The executor has started.
        with pytest.raises(gb.GlassboostError, match=r"`num_workers` is 3, but .* runs 2 tasks"):
            SparkXGBRegressor(num_workers=3).fit(data)


@contextmanager
def cards_used(folder):
    used = []
    yield used
    for path in folder.glob("task-*.json"):
        used.append(json.loads(path.read_text()))
        path.unlink()


@pytest.mark.parametrize("is_remote", [False, True])
def test_dynamic_allocation_is_refused_before_any_work(start, is_remote):
    settings = connect_server() | {
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.shuffleTracking.enabled": "true",
    }
    with ExitStack() as held:
        spark = classic = held.enter_context(start("local-cluster[1,2,1024]", settings))
        tracker = classic.sparkContext.statusTracker()
        if is_remote:
            spark = held.enter_context(connect_client(classic))
            held.enter_context(without_jvm())
        data = spark.range(3).selectExpr("array(id) as features", "id % 2 as label")
        for kind in (gb.spark.SparkXGBRegressor, gb.spark.SparkXGBClassifier):
            with pytest.raises(gb.GlassboostError, match=r"dynamicAllocation\.enabled=false"):
                kind(num_workers=2).fit(data)
        assert not tracker.getJobIdsForGroup()
