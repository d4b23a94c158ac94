"""A bundle's fields cross together, and kernels see each as an array of its own."""

import numpy as np
from numpy.testing import assert_array_equal

from glassboost.grow.gpu.bundle import Bundle
from glassboost.grow.gpu.discovery import open_device


def test_one_copy_moves_the_fields_that_are_named_and_no_others(gpu):
    device = open_device(gpu)
    bundle = Bundle(device, a=((3,), "u1"), none=((0, 2), "f4"), b=((2, 5), "i8"), c=((7,), "f4"))
    for number, array in enumerate(bundle.host.values()):
        array[:] = number
    before = device.counts.copy()
    bundle.send()
    for array in bundle.host.values():
        array[:] = 9
    bundle.send("c")
    bundle.host["c"][:] = 5
    bundle.fetch("none", "b")
    spent = device.counts - before
    assert (spent["copies"], spent["allocations"]) == (3, 0)
    assert [np.unique(array).tolist() for array in bundle.host.values()] == [[9], [], [2], [5]]
    assert_array_equal(np.asarray(bundle.on_device["a"]), [0, 0, 0])
    assert_array_equal(np.asarray(bundle.on_device["c"]), np.full(7, 9))
