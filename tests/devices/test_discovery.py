"""A device that is absent, unfit or too small is an error that says so."""

import multiprocessing
import os
import pickle
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import glassboost as gb
from glassboost.grow.gpu import discovery, source
from glassboost.grow.gpu.device import Description
from glassboost.grow.gpu.discovery import choose, open_device
from tests.datasets import ROOT, base_data

CARD = Description("cuda:0", "A card", "gpu", 2**30, 2**15, 8)
OLD = replace(CARD, name="opencl:0", title="An old chip", lacks=("64-bit atomics", "doubles"))
NEW = replace(CARD, name="opencl:1")
HOST = replace(CARD, name="opencl:2", kind="cpu")
TRAIN = "import glassboost as gb; gb.train({'device': %r}, gb.DMatrix([[1], [2]], [1, 2]))"


def python(code, *arguments, without=(), **variables):
    """Run `code` in a process that cannot import the packages `without`."""
    hide = f"import sys; sys.modules.update(dict.fromkeys({list(without)}))"
    return subprocess.run(
        [sys.executable, "-c", f"{hide}\n{code}", *map(str, arguments)],
        env=os.environ | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=180,
    )


@pytest.fixture
def no_driver(tmp_path):
    return {"OCL_ICD_VENDORS": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize(
    ("wanted", "found", "expected"),
    [
        ("gpu", [CARD, OLD, NEW], CARD),
        ("gpu", [OLD, NEW, HOST], NEW),
        ("opencl:2", [OLD, NEW, HOST], HOST),
        ("sycl:cpu", [OLD, NEW, HOST], HOST),
        ("sycl:gpu:1", [OLD, NEW, HOST], NEW),
    ],
)
def test_a_name_picks_its_device(wanted, found, expected):
    assert choose(wanted, found, {}) is expected


def test_an_unfit_device_is_refused_for_what_it_lacks():
    with pytest.raises(
        gb.GlassboostError, match=r"opencl:0 \(An old chip\) lacks 64-bit atomics and doubles"
    ):
        choose("opencl:0", [OLD, NEW], {})


def test_a_driver_that_rounds_otherwise_is_refused(gpu, monkeypatch):
    if not open_device(gpu).description.name.startswith("opencl"):
        pytest.skip("changes how OpenCL compiles")
    text = source.program(open_device(gpu).local_sizes)
    fused = text.replace(
        "doubles[a] * doubles[b] - doubles[c]", "fma(doubles[a], doubles[b], -doubles[c])"
    )
    monkeypatch.setattr(source, "program", lambda _: fused)
    monkeypatch.setattr(discovery, "_opened", {})
    with pytest.raises(gb.GlassboostError, match=r"model: a multiply-add in float64\. Use"):
        open_device(gpu)
    assert discovery._opened == {}


def test_a_gpu_that_is_only_the_cpu_is_pointed_out():
    with pytest.warns(gb.GlassboostWarning, match="no-gpu"):
        assert choose("gpu", [HOST], {}) is HOST


@pytest.mark.parametrize("front_door", [gb.train, gb.cv])
def test_a_number_past_the_last_device_lists_them(gpu, front_door):
    name = gpu.partition(":")[0]
    with pytest.raises(gb.GlassboostError, match=f"'{name}:99' was not found.*are: {name}:0"):
        front_door({"device": f"{name}:99"}, gb.DMatrix(*base_data()))


def test_missing_extras_are_named():
    error = python(TRAIN % "gpu", without=["cupy", "pyopencl"]).stderr.splitlines()[-1]
    assert "GlassboostError: device='gpu' was not found" in error
    assert "pip install cupy-cuda13x" in error and "pip install cupy-cuda12x" in error
    assert "pip install pyopencl" in error


def test_a_missing_driver_is_named(gpu, no_driver):
    assert " driver offers a device" in python(TRAIN % gpu, **no_driver).stderr.splitlines()[-1]


def test_too_little_memory_is_refused_and_the_booster_can_go_on(gpu, monkeypatch):
    device, data = open_device(gpu), gb.DMatrix(*base_data())
    with pytest.raises(gb.GlassboostError, match="has too little memory"):
        device.empty((2**50,), np.uint8)

    monkeypatch.setattr(device, "description", replace(device.description, memory_bytes=2**20))
    booster = gb.Booster({}, [data])
    booster.update(data, 0)
    booster.set_param("device", gpu)
    with pytest.raises(gb.GlassboostError, match=r"too little memory: .* needs [\d.]+ GiB"):
        booster.update(data, 1)
    booster.set_param("device", "cpu")
    booster.update(data, 1)
    assert booster.save_raw() == gb.train({}, data, 2).save_raw()


def test_a_model_from_a_device_predicts_on_a_machine_without_one(gpu, tmp_path):
    X, y = base_data()
    booster = gb.train({"device": gpu}, gb.DMatrix(X, y), 3)
    booster.save_model(tmp_path / "model.json")
    (tmp_path / "booster.pickle").write_bytes(pickle.dumps(booster))
    code = """
import os, pickle, warnings, numpy as np, glassboost as gb
X = np.random.default_rng(0).standard_normal((200, 3))
os.chdir(sys.argv[1])
for booster in gb.Booster(model_file="model.json"), pickle.load(open("booster.pickle", "rb")):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        first, second = (booster.inplace_predict(X).tobytes().hex() for _ in range(2))
    print(first, *(warning.message.code for warning in caught))
"""
    expected = booster.inplace_predict(X).tobytes().hex()
    result = python(code, tmp_path, without=["cupy", "pyopencl"])
    assert result.stdout.splitlines() == [expected, f"{expected} device-absent"], result.stderr


def train_in_child(device, results):
    with pytest.raises(gb.GlassboostError) as refusal:
        gb.train({"device": device}, gb.DMatrix(*base_data()))
    results.send(str(refusal.value))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_rather_than_left_waiting(gpu):
    ours, childs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=train_in_child, args=(gpu, childs))
    child.start()
    try:
        assert ours.poll(60)
        assert "'spawn'" in ours.recv()
    finally:
        child.kill()
        child.join()


def test_the_command_lists_devices_and_the_reasons_for_none(gpu, no_driver):
    code, about = "from glassboost.cli import main; main(['devices'])", open_device(gpu).description
    assert f"\n{about.name:<10}{about.title} ({about.kind}, " in python(code).stdout
    result = python(code, **no_driver)
    assert result.returncode == 0
    starts = [line.split()[:2] for line in result.stdout.splitlines()]
    assert [starts[0][0], *starts[1:]] == ["cpu", ["cuda", "none."], ["opencl", "none."]]


def test_the_benchmark_and_its_suite_need_few_packages(gpu):
    code = f"""
import pytest
from benchmarks import gpu
gpu.measure({gpu!r}, 3000, 1, 1)
sys.exit(pytest.main(["-q", *gpu.SUITE, "-k", "root_holds or (every_event and squared)"]))
"""
    result = python(code, without=["xgboost", "duckdb", "pyarrow", "pandas", "sklearn"])
    assert result.returncode == 0, result.stdout + result.stderr
    assert "| sum_narrow | " in result.stdout
    assert re.search(r"Depth 6 \| \d+ \| 4 \| 0 \|", result.stdout)
