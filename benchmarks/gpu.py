"""Check a device against the contract suite and the CPU's bits, and then time a round on it."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import glassboost as gb
from benchmarks.measure import print_header, print_row
from benchmarks.workloads import dense_table
from glassboost.grow.gpu.discovery import open_device

SUITE = (
    "tests/devices/test_contract.py",
    "tests/devices/test_same_bits.py",
    "tests/devices/test_memory.py",
)
WARM_UP = 2


def rounds_on(device, data, n_rounds, n_threads):
    """Return the median milliseconds of a round, and the model."""
    params = {"objective": "binary:logistic", "max_depth": 6, "nthread": n_threads}
    booster, seconds = gb.Booster({**params, "device": device}, [data]), []
    for iteration in range(WARM_UP + n_rounds):
        start = time.perf_counter()
        booster.update(data, iteration)  # What it leaves running, the next round waits for.
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[WARM_UP:]), booster


def print_kernels(device, booster, data, n_rounds):
    """Wait after each launch, and charge the time to its kernel."""
    seconds, launches, run, token = Counter(), Counter(), device.run, device.hold(np.zeros(1))

    def timed(kernel, *arguments):
        start = time.perf_counter()
        run(kernel, *arguments)
        np.asarray(token)
        seconds[kernel] += time.perf_counter() - start
        launches[kernel] += 1

    device.run = timed
    for iteration in range(n_rounds):
        booster.update(data, iteration)
    del device.run
    print_header("Kernel", "Launches a round", "ms a round, waiting for each")
    for kernel, total in seconds.most_common():
        print_row(kernel, round(launches[kernel] / n_rounds), 1000 * total / n_rounds)


def measure(name, n_rows, n_rounds, n_threads):
    device, data = open_device(name), gb.DMatrix(*dense_table(n_rows))
    ours, booster = rounds_on(name, data, n_rounds, n_threads)
    cpus, expected = rounds_on("cpu", data, n_rounds, n_threads)
    if booster.save_raw() != expected.save_raw():
        sys.exit(f"{name} and the CPU grew different models.")
    print(f"\n{n_rows:,} x 28 rows, logistic loss, depth 6. Both grew the same model.")
    print_header("Device", "ms a round", "Times the CPU's speed")
    print_row(device.description.title, ours, cpus / ours)
    print_row(f"CPU, {n_threads} threads", cpus, 1.0)
    print_kernels(device, booster, data, n_rounds)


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
