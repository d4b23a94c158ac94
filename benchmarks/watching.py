"""What a summary trace costs, and how long its diff takes."""

import itertools
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import glassboost as gb
from benchmarks.libraries import xgboost_params
from benchmarks.measure import in_turns, print_header, print_row
from benchmarks.workloads import WORKS


def train(work, trace=None, **changes):
    data = gb.DMatrix(work.X, work.y, enable_categorical=True)
    callbacks = [gb.Recorder(trace)] if trace else []
    gb.train(xgboost_params(work) | changes, data, work.rounds, callbacks=callbacks)
    return trace


def cost_of_tracing(paths):
    work = WORKS["dense"]()
    train(work, other := next(paths), min_child_weight=2000)
    seconds, results = in_turns(
        {"plain": partial(train, work), "traced": lambda: train(work, next(paths))}, 5
    )
    trace = results["traced"]
    command = [sys.executable, "-m", "glassboost", "diff", trace, other]
    diffs = {
        "diff, different runs": partial(gb.diff, trace, other),
        "diff, equal runs": partial(gb.diff, trace, trace),
        "diff, as a command": partial(subprocess.run, command, capture_output=True),
    }
    print_header("1M x 28, 100 rounds", "Measured")
    print_row("time with a summary trace / without", seconds["traced"] / seconds["plain"])
    size = sum(path.stat().st_size for path in trace.rglob("*") if path.is_file())
    print_row("summary trace, MB", size / 1e6)
    for name, value in in_turns(diffs)[0].items():
        print_row(f"{name}, seconds", value)


def main():
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, str(number)) for number in itertools.count())
        cost_of_tracing(paths)
