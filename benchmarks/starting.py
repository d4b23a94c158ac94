"""A new process that imports, trains on 1,000 rows and predicts: the first time, and later."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.measure import in_turns, print_header, print_row

PROGRAM = """
import numpy as np, {} as library
X = np.random.default_rng(0).standard_normal((1000, 10))
data = library.DMatrix(X, X[:, 0] > X[:, 1])
library.train(dict(objective="binary:logistic"), data, 10).predict(library.DMatrix(X))
"""


def main():
    with tempfile.TemporaryDirectory() as cache:

        def run(library):
            command = [sys.executable, "-c", PROGRAM.format(library)]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run(command, env=environment, check=True, capture_output=True)

        first, _ = in_turns({"glassboost": partial(run, "glassboost")}, repeats=1)
        later, _ = in_turns({name: partial(run, name) for name in ("glassboost", "xgboost")}, 5)
    print_header("Seconds", "glassboost", "XGBoost", "Ratio")
    print_row("first run, with compiling", first["glassboost"], "", "")
    print_row("later runs", *later.values(), later["glassboost"] / later["xgboost"])
