"""The versions that pyproject.toml allows are those that CI runs."""

import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.datasets import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Not `cuda`, which cannot be installed beside `cuda12`.
EXTRAS = ("sklearn", "dask", "spark", "opencl", "cuda12", "plot")


def pins(name):
    lines = [line for line in (ROOT / name).read_text().splitlines() if not line.startswith("#")]
    return {package: Version(pin) for package, pin in (line.split("==") for line in lines)}


def limits(operator):
    extras = [text for extra in EXTRAS for text in PROJECT["optional-dependencies"][extra]]
    requirements = map(Requirement, PROJECT["dependencies"] + extras)
    return {
        canonicalize_name(each.name): next(
            (Version(limit.version) for limit in each.specifier if limit.operator == operator), None
        )
        for each in requirements
        if each.name != "glassboost" and each.marker is None
    }


def test_every_dependency_has_a_floor_and_the_oldest_environment_pins_it():
    floors, pinned = limits(">="), pins("constraints-floors.txt")
    assert floors == {name: pinned[name] for name in floors}


def test_numba_is_capped_at_the_newest_minor_release_that_is_tested():
    newest = max(pins(name)["numba"] for name in ("constraints.txt", "constraints-newest.txt"))
    assert limits("<")["numba"] == Version(f"{newest.major}.{newest.minor + 1}")
