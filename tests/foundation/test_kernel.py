"""The cache of compiled kernels is never stale, never corrupt, and never required."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from glassboost.foundation.compiler.levels import LEVELS, host_level
from tests.datasets import require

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

    def start(*dtypes, cache=tmp_path / "cache", before="", **environment):
        run = f"{before}\nimport program"
        return subprocess.Popen(
            [sys.executable, "-B", "-c", run, *dtypes],
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": str(cache)} | environment,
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


def test_a_damaged_file_is_compiled_again(start, tmp_path):
    dtypes = ("i8", "f4", "f8", "u1")
    outcome(start(*dtypes))
    emptied, cut, flipped, swapped = files = sorted(tmp_path.glob("cache/*/*.bin"))
    contents = [path.read_bytes() for path in files]
    emptied.write_bytes(b"")
    cut.write_bytes(contents[1][:200])
    flipped.write_bytes(contents[2][:200] + bytes([contents[2][200] ^ 1]) + contents[2][201:])
    swapped.write_bytes(contents[0])
    assert [outcome(start(*dtypes)) for _ in range(2)] == [("4 4 4 4", True), ("4 4 4 4", False)]


def test_another_numba_compiles_for_itself(start):
    other = "import numba; numba.__version__ += '.1'"
    assert [outcome(start("i8")), outcome(start("i8", before=other))] == [("4", True)] * 2


@pytest.mark.skipif(host_level() == LEVELS[0], reason="needs a CPU above the lowest level")
def test_a_cpu_never_loads_the_code_of_a_higher_level(start, tmp_path):
    outcome(start("i8"))
    (tmp_path / "cache" / host_level()).rename(tmp_path / "cache" / LEVELS[0])
    assert outcome(start("i8", NUMBA_CPU_NAME="generic")) == ("4", True)


def test_the_users_own_numba_code_is_compiled_as_usual(start, tmp_path):
    with (tmp_path / "program.py").open("a") as program:
        program.write(
            "import numba, llvmlite.binding as llvm\n"
            "own = numba.njit(lambda n: np.arange(n)[::2].sum())\n"
            "print(own(5), own.targetctx.codegen().magic_tuple()[1] == llvm.get_host_cpu_name())\n"
        )
    assert outcome(start("i8")) == ("4\n6 True", True)


VECTOR_PROGRAM = """
import numpy as np
from glassboost.foundation.compiler.levels import LEVELS
from glassboost.foundation.compiler.machine_code import KernelCode
from glassboost.foundation.compiler.signatures import signature_of
def halve(sums, out):
    for index in range(len(sums)):
        out[index] = sums[index] * 0.5
for level in LEVELS:
    KernelCode(halve, halve).add_to_cache(signature_of([np.ones(1, int), np.ones(1)]), level)
"""


@pytest.mark.skipif("x86-64" not in LEVELS, reason="only x86 has several levels")
def test_each_level_uses_its_widest_registers_and_no_wider(start, tmp_path):
    require(shutil.which("objdump"), "needs objdump, from binutils")
    (tmp_path / "program.py").write_text(VECTOR_PROGRAM)
    outcome(start())
    widest = []
    for level in LEVELS:
        (stored,) = (tmp_path / "cache" / level).iterdir()
        (tmp_path / "code.o").write_bytes(stored.read_bytes()[32:])  # After the checksum.
        listing = subprocess.check_output(["objdump", "-d", tmp_path / "code.o"], text=True)
        widest.append(max(re.findall(r"[xyz]mm", listing)))
    assert widest == ["xmm", "xmm", "ymm", "zmm"]
    assert "vcvtqq2pd" in listing  # From int64 to double, which only AVX-512 has for vectors.
