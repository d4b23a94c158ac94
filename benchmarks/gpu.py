"""Check a device against the contract suite and the CPU's bits. Then count and time its rounds."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import glassboost as gb
from benchmarks.measure import in_turns, print_header, print_row
from benchmarks.workloads import dense_table
from glassboost.grow.gpu.device import Device
from glassboost.grow.gpu.discovery import open_device

SUITE = (
    "tests/devices/test_contract.py",
    "tests/devices/test_same_bits.py",
    "tests/devices/test_memory.py",
    "tests/devices/test_traffic.py",
)
WARM_UP = 3
BASE = {"objective": "binary:logistic", "max_depth": 6}
# Each case's parameters. One that names metrics scores a fifth as many held-out rows.
CASES = {
    "Depth 6": {},
    "Depth 10": {"max_depth": 10},
    "80% of rows and columns": {"subsample": 0.8, "colsample_bytree": 0.8},
    "Log loss and AUC on held-out rows": {"eval_metric": ["logloss", "auc"]},
    "255 leaves, leaf-wise": {"grow_policy": "lossguide", "max_leaves": 255, "max_depth": 0},
}


table = cache(dense_table)


def readings(library, params, matrices, n_rounds, read):
    """Train, and return the model and how much `read()` has grown in each round after the first."""
    values = []

    class Reader(library.callback.TrainingCallback):
        def after_iteration(self, *_):
            values.append(read())  # What a round leaves running, the next one waits for.

    evals = [(matrices[1], "valid")] if "eval_metric" in params else []
    booster = library.train(
        BASE | params, matrices[0], WARM_UP + n_rounds, evals=evals, verbose_eval=False,
        callbacks=[Reader()],
    )  # fmt: skip
    return booster, [b - a for a, b in zip(values[WARM_UP - 1 :], values[WARM_UP:], strict=False)]


def round_time(library, params, matrices, n_rounds):
    booster, seconds = readings(library, params, matrices, n_rounds, time.perf_counter)
    return booster, 1000 * statistics.median(seconds)


def matrices_of(library, n_rows):
    return library.DMatrix(*table(n_rows)), library.DMatrix(*table(n_rows // 5, seed=1))


def peer_on(name):
    """Return XGBoost, if it can train on this device."""
    if not name.startswith("cuda") or not find_spec("xgboost"):
        return None
    import xgboost

    return xgboost if xgboost.build_info()["USE_CUDA"] else None


def print_counts(name, n_rows):
    device, matrices = open_device(name), matrices_of(gb, n_rows)
    print(f"\nThe median round on {n_rows:,} x 28 rows.")
    print_header("Case", "Launches", "Copies", "Allocations", "kB copied")
    for case, params in CASES.items():
        _, rounds = readings(gb, params | {"device": name}, matrices, 3, device.counts.copy)
        *counts, n_bytes = (
            statistics.median(each[kind] for each in rounds)
            for kind in ("launches", "copies", "allocations", "bytes")
        )
        print_row(case, *counts, round(n_bytes / 1000))


def print_rounds(name, n_rows, n_rounds, n_threads):
    peer, matrices = peer_on(name), matrices_of(gb, n_rows)
    theirs = peer and matrices_of(peer, n_rows)
    print(f"\nms a round on {n_rows:,} x 28 rows. The device and the CPU grew the same models.")
    compared = [f"XGBoost {peer.__version__}", "Times its speed"] if peer else []
    print_header("Case", open_device(name).description.title, *compared, f"{n_threads} CPU threads")
    for case, params in CASES.items():
        params = params | {"device": name, "nthread": n_threads}
        booster, ours = round_time(gb, params, matrices, n_rounds)
        expected, cpus = round_time(gb, params | {"device": "cpu"}, matrices, n_rounds)
        if booster.save_raw() != expected.save_raw():
            sys.exit(f"{name} and the CPU grew different models: {case}.")
        peers = peer and round_time(peer, params, theirs, n_rounds)[1]
        print_row(case, ours, *([peers, peers / ours] if peer else []), cpus)


def print_trainings(name, n_rows, n_threads, peer):
    import cupy

    def train(library, kind, arrays):
        data = getattr(library, kind)(*arrays, nthread=n_threads)
        library.train(BASE | {"device": name, "nthread": n_threads}, data, 100)

    on_host = table(n_rows)
    print(f"\nSeconds from arrays of {n_rows:,} x 28 rows to a model of 100 rounds.")
    print_header("Input", "glassboost", "XGBoost", "Times its speed")
    for source, arrays in {"NumPy": on_host, "CuPy": [*map(cupy.asarray, on_host)]}.items():
        for kind in ("DMatrix", "QuantileDMatrix"):
            seconds, _ = in_turns({each: partial(train, each, kind, arrays) for each in (gb, peer)})
            print_row(f"{source}, {kind}", seconds[gb], seconds[peer], seconds[peer] / seconds[gb])


def print_kernels(name, n_rows, n_rounds):
    """Wait after each launch, and charge the time to its kernel."""
    device, seconds = open_device(name), Counter()
    run, token = device.run, device.hold(np.zeros(1))

    def timed(launch):
        start = time.perf_counter()
        run(launch)
        np.asarray(token)
        seconds[launch.kernel] += time.perf_counter() - start

    device.run, device.repeater = timed, partial(Device.repeater, device)
    matrices = [gb.DMatrix(*table(n_rows))]
    _, rounds = readings(gb, {"device": name}, matrices, n_rounds, seconds.copy)
    del device.run, device.repeater
    print_header("Kernel", "ms a round, waiting for each launch")
    for kernel, total in sum(rounds, Counter()).most_common():
        print_row(kernel, 1000 * total / n_rounds)


def measure(name, n_rows, n_rounds, n_threads):
    print_counts(name, min(n_rows, 20_000))
    for count in sorted({min(n_rows, 100_000), n_rows}):
        print_rounds(name, count, n_rounds, n_threads)
    if peer := peer_on(name):
        print_trainings(name, n_rows, n_threads, peer)
    print_kernels(name, n_rows, n_rounds)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("device", nargs="?", default="cuda")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--threads", type=int, default=min(16, os.cpu_count()))
    parser.add_argument("--no-tests", action="store_true", help="only measure")
    arguments = parser.parse_args()
    try:
        open_device(arguments.device)
    except gb.GlassboostError as error:
        sys.exit(str(error))
    if not arguments.no_tests:
        status = subprocess.call(
            [sys.executable, "-m", "pytest", "-q", *SUITE],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"GLASSBOOST_TEST_DEVICE": arguments.device},
        )
        if status:
            sys.exit(status)
    measure(arguments.device, arguments.rows, arguments.rounds, arguments.threads)


if __name__ == "__main__":
    main()
