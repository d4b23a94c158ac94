"""Training in the places where programs really put it."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from numba.core.compiler_lock import global_compiler_lock

import glassboost as gb
from tests.datasets import ROOT
from tests.watching import mixed_table

PARAMS = {"nthread": 2, "subsample": 0.8}


def model_bytes(seed, data=None):
    data = data or gb.DMatrix(*mixed_table(100_000))
    return bytes(gb.train({**PARAMS, "seed": seed}, data, 3).save_raw())


@pytest.fixture(scope="module")
def expected():
    return [model_bytes(seed) for seed in range(4)]


def test_python_threads_may_train_at_once_on_one_matrix(expected):
    data = gb.DMatrix(*mixed_table(100_000))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model_bytes, range(4), [data] * 4)) == expected


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_trains_after_its_parent_has(expected):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(model_bytes, range(4)).get(120) == expected


def test_no_helper_loads_a_kernel_that_training_does_not_wait_for():
    """A child that was forked meanwhile would inherit the compiler's lock, and hang."""
    program = """
import threading, time, numpy as np, glassboost as gb
from numba.core import event

class Watch(event.Listener):
    def on_start(self, _):
        if threading.current_thread() is not threading.main_thread():
            late.append(1)
    def on_end(self, _):
        pass

X, late = np.random.default_rng(0).standard_normal((20_000, 4)), []
data = gb.DMatrix(X, X[:, 0])
gb.train({"nthread": 1}, data, 1)
event.register("numba:compiler_lock", Watch())
gb.train({"nthread": 2}, data, 1)
time.sleep(0.5)
assert not late
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_absurd_thread_count_is_cut_down():
    data = gb.DMatrix(*mixed_table(2000))
    models = [gb.train({"nthread": n}, data, 2).save_raw() for n in (1, 10**9)]
    assert models[0] == models[1]


def test_joblib_workers_train(expected):
    jobs = [joblib.delayed(model_bytes)(seed) for seed in range(4)]
    assert joblib.Parallel(n_jobs=2)(jobs) == expected


def take_the_compilers_lock():
    with global_compiler_lock:
        return True


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_a_thread_compiles_can_compile_too():
    has_begun = threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            has_begun.set()
            time.sleep(0.5)

    threading.Thread(target=compile_slowly).start()
    has_begun.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(take_the_compilers_lock).get(30)


@pytest.fixture
def ctrl_c_raises():
    """A job that a shell starts in the background ignores SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_stops_within_a_round_and_leaves_a_whole_model(ctrl_c_raises):
    data = gb.DMatrix(*mixed_table(100_000))
    booster, rounds_at_signal = gb.train(PARAMS, data, 1), []

    def interrupt():
        os.kill(os.getpid(), signal.SIGINT)
        rounds_at_signal.append(booster.num_boosted_rounds())

    timer = threading.Timer(0.1, interrupt)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        for iteration in range(1, 10_000):
            booster.update(data, iteration)
    timer.join()
    done = booster.num_boosted_rounds()
    assert done <= rounds_at_signal[0] + 1
    booster.update(data, done)
    assert booster.save_raw() == gb.train(PARAMS, data, done + 1).save_raw()


def run_python(code):
    return subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True, timeout=300)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat_over_a_thousand_trainings():
    code = """
import resource, numpy as np, glassboost as gb
X = np.random.default_rng(0).random((2000, 5))
for run in range(1, 1001):
    data = gb.DMatrix(X, X[:, 0])
    gb.train({"max_depth": 3}, data, 2).predict(data)
    if run in (200, 1000):
        print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
"""
    early, late = map(int, run_python(code).split())
    assert late - early < 8e6  # A leak of one matrix a run would be 30 MB.


@pytest.mark.skipif(sys.platform != "linux", reason="sets the CPU affinity")
def test_the_default_thread_count_is_the_cpus_that_the_process_may_use():
    code = """
import os, threading, numpy as np, glassboost as gb
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
X = np.random.default_rng(0).random((200_000, 5))
for params in ({}, {"nthread": 3}):
    gb.train(params, gb.DMatrix(X, X[:, 0]), 1)
    print(threading.active_count())
"""
    assert run_python(code).split() == ["1", "3"]
