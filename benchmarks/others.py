"""Seconds beside CatBoost and scikit-learn, whose trees are not grown by quite the same rules."""

from functools import partial

from benchmarks.libraries import TRAINERS
from benchmarks.measure import in_turns, print_header, print_row
from benchmarks.workloads import WORKS

LIBRARIES = ("glassboost", "scikit-learn", "CatBoost")


def main(*names):
    print_header("Work", *LIBRARIES)
    for name in names or WORKS:
        work = WORKS[name]()
        able = [k for k in LIBRARIES if (name, k) != ("sparse", "scikit-learn")]
        seconds, _ = in_turns({library: partial(TRAINERS[library], work) for library in able})
        print_row(name, *[seconds.get(library, "takes no sparse data") for library in LIBRARIES])
