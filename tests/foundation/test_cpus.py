import os
import subprocess
import sys

import pytest

from glassboost.foundation import cpus
from glassboost.foundation.threads import thread_count
from tests.datasets import ROOT


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine of 16 CPUs, whose cgroup files the test writes."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(cpus, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cpus, "_CGROUP_ROOT", tmp_path)
    return tmp_path


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 16),
        ({"own": "0::/\n", "cpu.max": "max 100000\n"}, 16),
        ({"own": "0::/\n", "cpu.max": "250000 100000\n"}, 3),
        ({"own": "0::/a/b\n", "a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ({"own": "1:cpu:/\n"} | v1("cpu", -1), 16),
        ({"own": "1:cpu:/\n"} | v1("cpu", 10_000), 1),
        ({"own": "1:cpu:/\n"} | v1("cpu", 6_400_000), 16),
        ({"own": "4:cpu,cpuacct:/docker/1f\n0::/\n"} | v1("cpu,cpuacct", 400_000), 4),
        ({"own": "2:cpuset:/b\n1:cpu:/a:x\n"} | v1("cpu/a:x", 500_000) | v1("cpu/b", 1), 5),
    ],
)
def test_the_default_is_the_tightest_quota_above_the_process(machine, files, expected):
    for name, text in files.items():
        (machine / name).parent.mkdir(parents=True, exist_ok=True)
        (machine / name).write_text(text)
    assert thread_count(None) == expected


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("1", 1), (" 3 ", 3), ("4,2", 4), ("64", 16), ("", 16), ("0", 16), ("-2", 16), ("all", 16)],
)
def test_omp_num_threads_lowers_the_default_and_not_a_given_count(
    machine, monkeypatch, setting, expected
):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert [thread_count(n) for n in (None, 0, -1, 8)] == [expected, expected, expected, 8]


def test_a_search_on_all_cpus_starts_no_threads_in_its_workers():
    program = """
import threading, numpy as np, glassboost as gb
from sklearn.model_selection import GridSearchCV

def helper_threads(model, X, y):
    model.predict(X)
    return sum(thread.name == "glassboost" for thread in threading.enumerate())

X = np.random.default_rng(0).random((200_000, 5))
model, grid = gb.XGBRegressor(n_estimators=1), {"n_jobs": [None, -1]}
search = GridSearchCV(model, grid, scoring=helper_threads, n_jobs=-1, cv=2, refit=False)
print(search.fit(X, X[:, 0]).cv_results_["mean_test_score"].tolist())
"""
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment)
    assert output.strip() == b"[0.0, 0.0]"
