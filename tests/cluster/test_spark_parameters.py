"""The Spark estimators' parameters and cards, as far as they need no Spark session."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import glassboost as gb
from glassboost.grow.gpu.discovery import survey
from glassboost.spark import SparkXGBRegressor
from glassboost.spark.cards import task_device
from glassboost.spark.scheduling import Cluster
from tests.datasets import require


def test_xgboosts_argument_names_set_the_params_that_spark_tunes():
    estimator = SparkXGBRegressor(label_col="price", max_depth=3)
    tuned = estimator.copy({estimator.max_depth: 5})

    assert estimator.getOrDefault("labelCol") == "price"
    assert (estimator.getOrDefault("max_depth"), tuned.getOrDefault("max_depth")) == (3, 5)


def test_a_misspelt_parameter_is_refused_by_the_constructor():
    with pytest.raises(gb.GlassboostError, match="Did you mean 'max_depth'"):
        SparkXGBRegressor(max_dept=3)


@pytest.mark.parametrize(
    ("device", "visible", "address", "expected"),
    [
        ("cuda", None, "3", "cuda:3"),
        ("cuda:0", None, "3", "cuda:3"),
        ("sycl:gpu:0", None, "1", "sycl:gpu:1"),
        ("cuda", "3", "3", "cuda:0"),
        ("cuda", "2, 3", "3", "cuda:1"),
        ("cuda", "2,3", "1", "cuda:1"),
        ("cuda", "GPU-a,GPU-b", "GPU-b", "cuda:1"),
        ("cuda:2", None, None, "cuda:2"),
        ("cpu", None, "3", "cpu"),
    ],
)
def test_a_cards_address_becomes_its_number_among_the_visible_cards(
    device, visible, address, expected, monkeypatch
):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert task_device(device, address, place=1) == expected


def test_a_card_that_has_only_a_name_is_refused(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(gb.GlassboostError, match="'GPU-b'"):
        task_device("cuda", "GPU-b", place=0)


def test_tasks_without_an_assigned_card_take_like_devices_in_turn():
    require(any("ortable" in each.title for each in survey(["opencl"])[0]), "needs PoCL")
    program = (
        "from glassboost.spark.cards import task_device\n"
        "print(*(task_device('sycl:cpu', None, place) for place in range(3)))"
    )
    devices = os.environ | {"POCL_DEVICES": "pthread pthread"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=devices, text=True)
    assert printed.split() == ["sycl:cpu:0", "sycl:cpu:1", "sycl:cpu:0"]


def ordered_cluster(task_cards):
    """No test can start YARN, and for such a cluster only the settings are read."""
    settings = {
        "spark.master": "yarn",
        "spark.executor.instances": "3",
        "spark.executor.cores": "8",
        "spark.task.cpus": "2",
        "spark.executor.resource.gpu.amount": "1",
        "spark.task.resource.gpu.amount": task_cards,
    }
    return Cluster(SimpleNamespace(conf=settings))


@pytest.mark.parametrize(
    ("task_cards", "needs_cards", "slots"),
    [(None, False, 12), (None, True, 3), ("1", False, 3), ("0.5", True, 6)],
)
def test_ordered_executors_limit_the_workers_by_cores_and_by_cards(task_cards, needs_cards, slots):
    cluster = ordered_cluster(task_cards)
    cluster.admit(slots, needs_cards)
    with pytest.raises(gb.GlassboostError, match=f"yarn runs {slots} tasks at once"):
        cluster.admit(slots + 1, needs_cards)


def test_workers_share_cards_only_if_there_are_too_few():
    cluster = ordered_cluster("0.5")
    assert cluster.admit(3, needs_cards=True).taskResources["gpu"].amount == 1
    assert cluster.admit(4, needs_cards=True) is None
