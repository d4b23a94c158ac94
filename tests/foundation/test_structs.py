import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glassboost.foundation.arrays import Array
from glassboost.foundation.structs import Hook, Struct, array, call, step

POINT = np.dtype([("x", "i4"), ("y", "f8")])


class Line(NamedTuple):
    slope: float
    offset: int
    is_on: bool


class Narrow(Struct):
    cells: Array = array(np.uint8, 2)


class Wide(Struct):
    cells: Array = array(np.uint32, 2)


class Outer(Struct):
    count: int
    total: float
    is_done: bool
    line: Line
    points: Array = array(POINT)
    narrow: Narrow
    hook: Hook


@step
def read_cell(table: Narrow | Wide, outer: Outer, row: int) -> int:
    return table.cells[row, outer.count]


@step
def use_every_field(outer: Outer, row: int) -> int:
    outer.count += 1
    outer.is_done = outer.line.is_on
    for point in outer.points:
        point.y = outer.line.slope * point.x + outer.line.offset
        outer.total += point.y
    outer.narrow.cells[1, 2] = 99
    return call(outer.hook, outer, row) if outer.hook.function else -1


def make_outer():
    points = np.array([(1, 0), (2, 0)], POINT)
    narrow = Narrow(cells=np.zeros((2, 3), np.uint8))
    return Outer(total=0.25, line=Line(1.5, -4, True), points=points, narrow=narrow)


def test_python_and_compiled_code_see_each_others_writes():
    outer = make_outer()
    assert use_every_field(outer, 0) == -1
    assert (outer.count, outer.total, outer.is_done) == (1, -3.25, True)
    assert_array_equal(outer.points["y"], [-2.5, -1])
    assert_array_equal(outer.narrow.cells, [[0, 0, 0], [0, 0, 99]])


@pytest.mark.parametrize(("kind", "dtype"), [(Narrow, np.uint8), (Wide, np.uint32)])
def test_a_hook_runs_the_code_for_its_own_struct_and_keeps_that_alive(kind, dtype):
    outer = make_outer()
    outer.hook = read_cell.on(kind(cells=np.arange(12, dtype=dtype).reshape(3, 4)))
    gc.collect()
    assert use_every_field(outer, 2) == 9
    outer.hook = None
    assert use_every_field(outer, 2) == -1


@pytest.mark.parametrize(
    "cells", [np.zeros((2, 2), np.int8), np.zeros(2, np.uint8), np.zeros((2, 4), np.uint8)[:, ::2]]
)
def test_an_array_of_another_type_or_layout_is_refused(cells):
    with pytest.raises(TypeError, match="`cells` takes"):
        Narrow(cells=cells)


def test_a_struct_with_a_hook_on_itself_is_freed_at_once():
    outer = make_outer()
    outer.hook = use_every_field.on(outer)
    points = weakref.ref(outer.points)
    del outer
    assert points() is None
