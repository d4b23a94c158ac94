"""Timing in turns, peak memory in a process of its own, and Markdown tables."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

THREADS = 2


def in_turns(jobs, repeats=3):
    """Return each job's median seconds and last result. Taking turns shares out the noise."""
    seconds, results = {name: [] for name in jobs}, {}
    for _ in range(repeats):
        for name, job in jobs.items():
            start = time.perf_counter()
            results[name] = job()
            seconds[name].append(time.perf_counter() - start)
            time.sleep(0.05)  # OpenMP's threads spin for a while, and would slow the next job.
    return {name: statistics.median(times) for name, times in seconds.items()}, results


def in_own_process(job, *arguments):
    """Return the job's result and the peak resident megabytes of a new process that ran it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, job, *arguments).result()


def _with_peak(job, *arguments):
    result = job(*arguments)
    # Not `ru_maxrss`, which a new process inherits from its parent.
    status = Path("/proc/self/status").read_text()
    return result, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def print_header(*columns):
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("| " + " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells) + " |")
