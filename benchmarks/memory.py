"""Peak resident memory: beside the peers, from an iterator, out of core, and on wide data."""

import importlib
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.libraries import TRAINERS, xgboost_params
from benchmarks.measure import THREADS, in_own_process, print_header, print_row
from benchmarks.workloads import LOGISTIC, WORKS, Work, dense_table, sparse_table

BATCH_ROWS = 250_000
ROUNDS = 50
LIBRARIES = ("glassboost", "XGBoost", "XGBoost, quantile matrix", "LightGBM")


def train_work(name, library):
    TRAINERS[library](WORKS[name]())


def train_million_columns():
    work = Work(*sparse_table(100_000, 1_000_000, skewed=False), LOGISTIC, 10)
    return timed(TRAINERS["glassboost"], work)


def timed(job, *arguments):
    start = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - start


def load_batch(folder, index):
    return np.load(Path(folder, f"X{index}.npy")), np.load(Path(folder, f"y{index}.npy"))


def train_in_memory(folder, n_batches):
    batches = [load_batch(folder, index) for index in range(n_batches)]
    work = Work(*map(np.concatenate, zip(*batches, strict=True)), LOGISTIC, ROUNDS)
    del batches
    return timed(TRAINERS["glassboost"], work)


def iterator_of(library, n_batches, load, **options):
    class Batches(library.DataIter):
        index = 0

        def next(self, input_data):
            if self.index == n_batches:
                return False
            X, y = load(self.index)
            input_data(data=X, label=y)
            self.index += 1
            return True

        def reset(self):
            self.index = 0

    return Batches(**options)


def train_from_iterator(module, missing_share, n_batches=20):
    def load(index):
        rng = np.random.default_rng(index)
        X = rng.random((100_000, 100), np.float32)
        y = X[:, :5].sum(axis=1)
        X[rng.random(X.shape, np.float32) < missing_share] = np.nan
        return X, y

    library = importlib.import_module(module)
    data = library.QuantileDMatrix(iterator_of(library, n_batches, load), nthread=THREADS)
    library.train({"nthread": THREADS}, data, 10)


def train_out_of_core(folder, n_batches):
    import glassboost as gb

    def train():
        load = partial(load_batch, folder)
        batches = iterator_of(gb, n_batches, load, cache_prefix=f"{folder}/pages")
        data = gb.ExtMemQuantileDMatrix(batches, nthread=THREADS)
        gb.train(xgboost_params(Work(None, None, LOGISTIC, ROUNDS)), data, ROUNDS)

    return timed(train)


def beside_peers():
    print_header("Peak MB", *LIBRARIES)
    for name in WORKS:
        train_work(name, "glassboost")  # So that no later process compiles.
        print_row(name, *[round(in_own_process(train_work, name, k)[1]) for k in LIBRARIES])


def from_iterator():
    print_header("Peak MB, `QuantileDMatrix` from an iterator of 2M x 100", "glassboost", "XGBoost")
    for share in (0, 0.1, 0.9):
        train_from_iterator("glassboost", share, n_batches=2)  # So that no later process compiles.
        peaks = [
            in_own_process(train_from_iterator, k, share)[1] for k in ("glassboost", "xgboost")
        ]
        print_row(f"{share:.0%} missing", *map(round, peaks))


def at_scale():
    print_header("Work", "Seconds", "Peak MB")
    with tempfile.TemporaryDirectory() as folder:
        for index in range(10_000_000 // BATCH_ROWS):
            for name, array in zip("Xy", dense_table(BATCH_ROWS, seed=index), strict=True):
                np.save(Path(folder, f"{name}{index}.npy"), array)
        in_own_process(train_out_of_core, folder, 2)
        for title, job, n_rows in [
            ("1M x 28 out of core", train_out_of_core, 1_000_000),
            ("10M x 28 out of core", train_out_of_core, 10_000_000),
            ("10M x 28 in memory", train_in_memory, 10_000_000),
        ]:
            seconds, peak = in_own_process(job, folder, n_rows // BATCH_ROWS)
            print_row(f"{title}, {ROUNDS} rounds", seconds, round(peak))

    seconds, peak = in_own_process(train_million_columns)
    print_row("sparse 100,000 x 1,000,000, 10 rounds", seconds, round(peak))


def main():
    beside_peers()
    from_iterator()
    at_scale()
