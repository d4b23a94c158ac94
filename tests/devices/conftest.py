"""Tests that take `device` run on every back end, and those that take `gpu` on all but the CPU's.

GLASSBOOST_TEST_DEVICE names the one to test beside the CPU's, which must then be there.
"""

import os

import pytest

from glassboost.foundation.errors import GlassboostError
from glassboost.grow.gpu.discovery import open_device

NAMED = os.environ.get("GLASSBOOST_TEST_DEVICE")


@pytest.fixture
def gpu():
    name = NAMED or "opencl"
    try:
        open_device(name)
    except GlassboostError as error:
        (pytest.fail if NAMED or os.environ.get("CI") else pytest.skip)(str(error))
    return name


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")
