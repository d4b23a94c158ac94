"""glassboost is not on PyPI, so advice to install it by name finds nothing, or other code."""

import re
import shlex
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from glassboost.cluster.certificate import JobCertificate
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.extras import EXTRAS, install_command
from tests.datasets import ROOT

DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
FOR_DEVELOPERS = {"versions", "test", "lint", "wheel", "benchmark"}


def requirements(extra):
    for requirement in map(Requirement, DECLARED[extra]):
        if requirement.name == "glassboost":
            for other in requirement.extras:
                yield from requirements(other)
        else:
            yield requirement


@pytest.mark.parametrize("extra", sorted(DECLARED.keys() - FOR_DEVELOPERS | EXTRAS.keys()))
def test_the_advice_installs_the_packages_of_the_extra(extra):
    advised = [Requirement(word) for word in shlex.split(install_command(extra))[2:]]
    needed = {each.name: each.extras for each in requirements(extra)}
    assert {each.name: each.extras for each in advised} == needed


def test_nothing_advises_installing_glassboost_by_name():
    by_name = re.compile(r"""glassboost\[|pip install ['"`]?glassboost\b""")
    texts = [*ROOT.glob("*.md")] + [
        path
        for folder in ("src", "docs", "examples", "benchmarks")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in {".py", ".md", ".html", ".js", ".yaml", ".ipynb"}
    ]
    assert len(texts) > 100
    assert [path for path in texts if by_name.search(path.read_text(encoding="utf-8"))] == []


def test_a_module_whose_packages_are_missing_names_them():
    program = """
import importlib, sys
sys.modules.update(dict.fromkeys(["distributed", "pyspark", "sklearn"]))
for name in ("dask", "spark", "sklearn"):
    try:
        importlib.import_module(f"glassboost.{name}")
    except ImportError as error:
        print(str(error).partition(": ")[2])
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.splitlines() == [install_command(name) for name in ("dask", "spark", "sklearn")]


def test_a_certificate_without_its_package_names_it_and_the_way_around(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography", None)
    with pytest.raises(GlassboostError, match=r"pip install cryptography.*tls=False"):
        JobCertificate.new()
