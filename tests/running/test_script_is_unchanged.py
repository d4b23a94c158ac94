"""Under `glassboost run`, a script does what it does under `python`."""

import signal
import subprocess
import sys

import pytest

RUN = [sys.executable, "-m", "glassboost", "run"]

SURROUNDINGS = """
import atexit, multiprocessing, os, pickle, sys, warnings
import helper

class Point:
    pass

def square(x):
    return x * x

if __name__ == "__main__":
    atexit.register(lambda: print("at exit", len(pickle.dumps(Point())), file=sys.stderr))
    print(sys.argv, sys.path, __file__, __spec__ and __spec__.name, sorted(globals()))
    print(sys.stdin.read(), dict(os.environ), warnings.filters, sys.flags)
    print({"numpy", "numba", "typer", "xgboost", "sklearn"} & {*sys.modules})
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(square, [2, 3]))
"""


def outcome(command, folder):
    """Return the status, the output, and the errors up to glassboost's last words."""
    done = subprocess.run(command, cwd=folder, input="typed", capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr.partition("glassboost: The script trained")[0]


@pytest.mark.versions
@pytest.mark.parametrize("start", [["./job/train.py"], ["-m", "job.train"]], ids=["file", "module"])
def test_a_script_has_its_own_arguments_path_input_classes_and_workers(start, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/train.py").write_text(SURROUNDINGS)
    (tmp_path / ("helper.py" if "-m" in start else "job/helper.py")).touch()
    arguments = [*start, "--out", "mine", "-h", "--", "-m"]

    expected = outcome([sys.executable, *arguments], tmp_path)

    assert expected[0] == 0
    assert outcome([*RUN, *arguments], tmp_path) == expected
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "ending",
    [
        "raise SystemExit(7)",
        "raise SystemExit('bad data')",
        "1 / 0",
        "def (",
        "raise KeyboardInterrupt",
    ],
)
def test_a_script_ends_with_its_own_status_and_traceback(ending, tmp_path):
    (tmp_path / "train.py").write_text(f"print('started')\n{ending}\n")

    assert outcome([*RUN, "train.py"], tmp_path) == outcome([sys.executable, "train.py"], tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process")
def test_ctrl_c_reaches_the_script_once(tmp_path):
    script = """
import time
try:
    print(flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    exit(9)
"""
    (tmp_path / "train.py").write_text(script)

    with subprocess.Popen(
        [*RUN, "train.py"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)

    assert process.returncode == 9


FAILING_FIT = """
import pickle, warnings, zlib
import numpy as np, xgboost

np.random.seed(0)
X = np.random.rand(200, 3)
data = xgboost.DMatrix(X, X[:, 0])
booster = xgboost.train({"subsample": 0.5, "nthread": 1}, data, 2)
booster.update(data, 2)
print(zlib.crc32(booster.save_raw()), np.random.rand(), len(warnings.filters))
print(pickle.loads(pickle.dumps(xgboost.train)) is xgboost.train)
warnings.simplefilter("error")
np.seterr(all="raise")
xgboost.train({"nthread": 1}, data, 2, evals=[(X, "wrong")])
"""


def test_models_and_errors_stay_the_same_even_if_the_traces_cannot_be_written(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "train.py").write_text(FAILING_FIT)
    status, output, errors = outcome([sys.executable, "train.py"], tmp_path)

    found = outcome([*RUN, "--out", "train.py/runs", "train.py"], tmp_path)

    assert (status, errors.splitlines()[-1][:9]) == (1, "TypeError")
    assert found[:2] == (status, output)
    assert found[2].startswith(f"{errors}glassboost: Cannot write to")
    assert [path.parent.name for path in tmp_path.glob("glassboost-*/*/*.html")] == ["run-0001"]
