"""After `glassboost compile`, nothing compiles: not here, not elsewhere, not from a wheel."""

import ast
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import glassboost as gb
from glassboost.compiling.catalog import all_code, catalog
from glassboost.foundation.compiler.declarations import read_declaration, write_declaration
from glassboost.foundation.compiler.levels import host_level
from glassboost.foundation.compiler.machine_code import KernelCode
from tests.datasets import ROOT

TRAIN = ("train", ROOT / "examples/penguins.csv", "--label", "species", "--out", "run")


def command(*arguments, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, "-m", "glassboost", *arguments],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        cwd=cwd,
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A copy of the cache that all tests share, so that only what they lack is compiled."""
    return Path(gb.compile_kernels(out=tmp_path_factory.mktemp("kernels")).folder)


def test_the_catalog_has_every_decorated_function():
    source, decorated = Path(gb.__file__).parent, set()
    for path in source.rglob("*.py"):
        module = ".".join(path.relative_to(source).with_suffix("").parts)
        for node in ast.parse(path.read_bytes()).body:
            decorators = set(map(ast.unparse, getattr(node, "decorator_list", ())))
            if decorators & {"kernel", "team_kernel", "step"}:
                decorated.add(f"{module.removesuffix('.__init__')}.{node.name}")
    assert decorated and decorated <= {code.name for code in all_code()}


def test_each_kernel_has_a_name_of_its_own_and_a_signature():
    names = Counter(code.name for code in all_code() if isinstance(code, KernelCode))
    assert [name for name, count in names.items() if count > 1] == []
    assert [code.name for code, signatures in catalog() if not signatures] == []


def test_a_signature_reads_back_as_it_was_written():
    for code, signatures in catalog():
        for signature in signatures if isinstance(code, KernelCode) else ():
            line = write_declaration(code.name, signature)
            assert read_declaration(line) == (code.name, signature)


def test_the_command_compiles_only_what_is_missing_or_damaged(folder, tmp_path):
    assert command("compile", "--out", tmp_path, NUMBA_CACHE_DIR=folder).returncode == 0
    files = sorted(tmp_path.glob("*/*.bin"), key=lambda path: path.stat().st_size)
    files[0].unlink()
    files[1].write_bytes(files[1].read_bytes()[:-1])

    results = [command("compile", "--json", NUMBA_CACHE_DIR=tmp_path).stdout for _ in range(2)]

    first, second = map(json.loads, results)
    assert (first["n_compiled"], second["n_compiled"]) == (2, 0)
    assert (first["n_kernels"], first["levels"]) == (len(files), [host_level()])
    assert first["folder"] == str(tmp_path)


def test_every_kernel_loads_in_a_process_that_has_compiled_nothing(folder):
    program = """
from glassboost.compiling.catalog import catalog
assert all(code.address(each) for code, signatures in catalog() for each in signatures)
"""
    # These are no calls, so they must not keep a signature listed.
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder), "GLASSBOOST_SIGNATURE_LOG": ""}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    done = command("compile", NUMBA_CACHE_DIR=tmp_path / "file" / "cache")
    assert done.returncode == 2
    assert f"Cannot write to {tmp_path}" in done.stderr and "NUMBA_CACHE_DIR" in done.stderr
    with pytest.raises(gb.GlassboostError, match="Cannot write to"):
        gb.compile_kernels(out=tmp_path / "file")
    with pytest.raises(gb.GlassboostError, match="1 or more, not 0"):
        gb.compile_kernels(n_jobs=0)


def test_a_read_only_copy_with_other_times_serves_another_cpu_of_the_level(folder, tmp_path):
    copy = Path(gb.compile_kernels(out=tmp_path / "kernels").folder)
    before = [copy, *sorted(copy.rglob("*"))]
    for path in before:
        os.utime(path, (0, 0))
        path.chmod(path.stat().st_mode & ~0o222)

    done = command(*TRAIN, cwd=tmp_path, NUMBA_CACHE_DIR=copy, NUMBA_CPU_NAME="another")

    assert done.returncode == 0 and "compiling" not in done.stderr, done.stderr
    assert [copy, *sorted(copy.rglob("*"))] == before


def test_a_platform_wheel_trains_without_compiling_installed_or_as_a_zip(folder, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT],
        env=os.environ | {"GLASSBOOST_MACHINE_CODE": str(folder)},
        check=True,
    )
    (wheel,) = tmp_path.glob("*.whl")
    assert not wheel.name.endswith("-any.whl")
    site, cache = tmp_path / "site", tmp_path / "cache"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, wheel]
    subprocess.run(install, check=True)

    for place in (site, wheel):
        done = command(*TRAIN, cwd=tmp_path, PYTHONPATH=place, NUMBA_CACHE_DIR=cache)

        assert done.returncode == 0 and "compiling" not in done.stderr, done.stderr
        assert not cache.exists()
        shutil.rmtree(tmp_path / "run")
