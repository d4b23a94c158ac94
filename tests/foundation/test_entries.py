"""A kernel's entry gives it exactly what Python passed, whatever earlier calls passed."""

import sys
from typing import NamedTuple

import numpy as np
import pytest

from glassboost.foundation.compiler.levels import highest_x86_level
from glassboost.foundation.compiler.signatures import signature_of
from glassboost.foundation.kernel import kernel

POINT = np.dtype([("x", "i4"), ("y", "f8")])


class Line(NamedTuple):
    slope: float
    values: np.ndarray


@kernel
def weighted_sum(values):
    total = 0.0
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            total += values[row, column] * (10 * row + column)
    return total


@kernel
def echo(value):
    return value


@kernel
def on_line(line, point, *more):
    return line.slope * line.values[point.x] + point.y + len(more), more[-1]


@kernel
def count_steps(step):
    return len(range(0, 10, step))


def test_each_dtype_and_layout_reaches_its_own_code():
    table = np.arange(24).reshape(4, 6)
    arrays = [table, table.astype("f4"), table.T, table[::-1, ::2], table[:1], table[:0]]
    arrays += [np.broadcast_to(table[0], (3, 6)), table.view(np.recarray)]
    for values in arrays * 2:
        rows, columns = np.indices(values.shape)
        assert weighted_sum(values) == (values * (10 * rows + columns)).sum()


def test_a_read_only_array_and_a_narrow_integer_need_no_code_of_their_own():
    frozen = np.frombuffer(bytes(16))
    assert signature_of([frozen, np.int32(1), (frozen,)]) == signature_of(
        [np.zeros(2), 1, (np.zeros(2),)]
    )


def test_scalars_keep_their_values():
    values = [
        -(2**63),
        np.int8(-3),
        np.uint64(2**64 - 1),
        0.1,
        np.float32(0.1),
        True,
        None,
        (1, 2.5),
    ]
    assert [echo(value) for value in values * 2] == values * 2
    with pytest.raises(OverflowError):
        echo(2**70)


def test_named_tuples_records_and_further_arguments_arrive():
    line, point = Line(2.0, np.array([1.0, 5.0])), np.array([(1, 0.5)], POINT)[0]
    assert [on_line(line, point, 7), on_line(line, point, 7, 8)] == [(11.5, 7), (12.5, 8)]


def test_a_call_keeps_no_reference():
    line, point = Line(2.0, np.ones(2)), np.zeros(1, POINT)[0]
    on_line(line, point, 7)
    held = (line, line.values, point, POINT)
    before = list(map(sys.getrefcount, held))
    for _ in range(100):
        on_line(line, point, 7)
    assert list(map(sys.getrefcount, held)) == before


@kernel
def move_cells(table, row):
    table[row, -1] = table[-2, np.uint8(1)] + table[0][1:][0] + 0.75


def test_indices_and_stores_follow_numpy():
    for order in "CF":
        table = np.arange(12, dtype=np.int32).reshape(3, 4).copy(order)
        expected = table.copy()
        move_cells(table, -1)
        move_cells.__wrapped__(expected, -1)
        assert table.tolist() == expected.tolist()


def test_a_failure_in_a_kernel_is_an_exception():
    assert count_steps(3) == 4
    with pytest.raises(RuntimeError, match="count_steps failed"):
        count_steps(0)


def test_a_cpu_that_lacks_one_feature_of_a_level_gets_the_level_below():
    # The lists of the x86-64 psABI, with LLVM's names.
    levels = {
        "x86-64": "cx16 sahf popcnt sse3 sse4.1 sse4.2 crc32 ssse3",
        "x86-64-v2": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
        "x86-64-v3": "avx512f avx512bw avx512cd avx512dq avx512vl",
    }
    features = {f"+{name}" for names in levels.values() for name in names.split()}
    assert highest_x86_level(features) == "x86-64-v4"
    for level, next_needs in levels.items():
        assert highest_x86_level(features, ceiling=level) == level
        for name in next_needs.split():
            assert highest_x86_level(features - {f"+{name}"} | {f"-{name}"}) == level
