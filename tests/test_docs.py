"""The examples in the README and the docs run and print what the page shows, and links work.

A `text` block shows the output of the `python` block before it, and a `console` block shows
commands with their output. A page may wrap long lines, and marks what it leaves out with ⋮ or ….
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from typing import NamedTuple

import pytest

from tests.datasets import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
END_OF_BLOCK = "<end of block>"


class Block(NamedTuple):
    language: str
    text: str


def blocks_of(page):
    found = re.findall(r"^```([^\n]*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [Block(*parts) for parts in found]


def pages_with(language):
    pages = [page for page in PAGES if language in dict(blocks_of(page))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def is_shown_by(printed, shown):
    parts = [re.escape(" ".join(part.split())) for part in re.split("[⋮…]", shown)]
    return re.fullmatch(".*".join(parts), " ".join(printed.split())) is not None


def assert_shown(printed, shown):
    assert is_shown_by(printed, shown), f"The page shows:\n{shown}\nThe output is:\n{printed}"


@pytest.fixture
def python(tmp_path):
    """Run Python in a folder that holds the examples. Return its standard output."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | {"COLUMNS": "80", "PYTHONUTF8": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
        )
        is_diff = arguments[:3] == ("-m", "glassboost", "diff")  # Exits with 1 if the runs differ.
        assert done.returncode in ((0, 1) if is_diff else (0,)), done.stderr
        is_run = arguments[:3] == ("-m", "glassboost", "run")  # Its own words go to standard error.
        return done.stdout + done.stderr if is_run else done.stdout

    return run


@pages_with("python")
def test_a_pages_python_runs_in_order_and_prints_what_it_shows(page, python, tmp_path):
    blocks = pairwise([*blocks_of(page), Block("", "")])
    examples = [(block.text, after) for block, after in blocks if block.language == "python"]
    # Dask's worker processes import the script too.
    print_end = f"if __name__ == '__main__': print({END_OF_BLOCK!r})"
    script = "".join(f"{code}\n{print_end}\n" for code, _ in examples)
    (tmp_path / "page.py").write_text(script)

    *outputs, _ = python("page.py").split(END_OF_BLOCK)

    for (_, after), printed in zip(examples, outputs, strict=True):
        if after.language == "text":
            assert_shown(printed, after.text)


@pages_with("console")
def test_a_pages_commands_print_what_it_shows(page, python):
    session = "".join(block.text for block in blocks_of(page) if block.language == "console")
    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, _, shown = step.partition("\n")
        printed = python("-m", *shlex.split(command))
        if shown:
            assert_shown(printed, shown)


def test_the_demo_prints_what_the_readme_shows(python):
    printed = python("examples/demo.py")
    excerpts = next(block.text for block in blocks_of(README) if block.language == "text")
    assert_shown(printed, "⋮".join(["", *excerpts.split("\n\n"), ""]))


@pages_with("text")
def test_every_output_on_a_page_follows_the_example_that_prints_it(page):
    blocks = pairwise([Block("", ""), *blocks_of(page)])
    sources = [before for before, block in blocks if block.language == "text"]
    assert all(source.language == "python" or "make demo" in source.text for source in sources)


@pytest.mark.parametrize(
    ("shown", "matches"),
    [
        ("gain 1.5 at\n  node 3", True),
        ("gain … node 3", True),
        ("⋮\nnode 3", True),
        ("gain 1.5", False),
        ("gain 1.6 at node 3", False),
        ("node 3 … gain", False),
    ],
)
def test_a_page_may_wrap_and_mark_omissions_but_change_nothing(shown, matches):
    assert is_shown_by("gain 1.5 at node 3\n", shown) == matches


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
