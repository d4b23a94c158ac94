"""The cache of compiled kernels is never stale, never corrupt, and never required."""

import os
import subprocess
import sys

import pytest

HELPER = """
from glassboost.foundation.kernel import inline
FACTOR = {factor}
@inline
def shifted(x):
    return x + {shift}
"""
PROGRAM = """
import sys, numpy as np
from glassboost.foundation.kernel import kernel
from helper import FACTOR, shifted
@kernel
def first(values):
    return shifted(values[0]) * FACTOR
print(*[int(first(np.ones(1, dtype))) for dtype in sys.argv[1:]])
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "helper.py").write_text(HELPER.format(factor=2, shift=1))

    def start(*dtypes, cache=tmp_path / "cache"):
        return subprocess.Popen(
            [sys.executable, "-B", tmp_path / "program.py", *dtypes],
            env=os.environ | {"NUMBA_CACHE_DIR": str(cache)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def outcome(process):
    printed, said = process.communicate(timeout=120)
    assert process.returncode == 0, said
    return printed.strip(), "compiling" in said


def test_a_kernel_compiles_once_and_again_when_another_file_changes(start, tmp_path):
    assert [outcome(start("i8")), outcome(start("i8"))] == [("4", True), ("4", False)]
    for factor, shift, expected in ((2, 2, "6"), (5, 2, "15")):
        (tmp_path / "helper.py").write_text(HELPER.format(factor=factor, shift=shift))
        assert outcome(start("i8")) == (expected, True)


def test_four_processes_that_compile_at_once_leave_a_whole_cache(start):
    dtypes = ("i8", "f4", "f8", "u1")
    processes = [start(dtype) for dtype in dtypes]
    assert [outcome(process)[0] for process in processes] == ["4"] * 4
    assert outcome(start(*dtypes)) == ("4 4 4 4", False)


def test_kernels_run_where_no_cache_can_be_written(start, tmp_path):
    # Below a file, so that not even root can write there.
    assert outcome(start("i8", cache=tmp_path / "helper.py" / "cache")) == ("4", True)
