"""Training on two Dask workers against `xgboost.dask`, and what workers send each other."""

import logging
from functools import partial

import dask.array as da
import numpy as np
import xgboost.dask
from distributed import Client, LocalCluster
from xgboost.collective import Config

import glassboost as gb
from benchmarks import traffic
from benchmarks.measure import in_turns, print_header, print_row
from benchmarks.workloads import LOGISTIC, Work, dense_table

HOST = "127.0.0.1"


def halves(client, array):
    """Put half of the rows on each worker, so that neither library is dealt a better hand."""
    parts = zip(np.array_split(array, 2), sorted(client.nthreads()), strict=True)
    return da.concatenate(
        da.from_delayed(client.scatter(part, worker, hash=False), part.shape, part.dtype)
        for part, worker in parts
    )


def train(library, client, X, y, rounds, **options):
    """From partitions on the workers to a model on the client: the cuts are part of it."""
    dtrain = library.DaskQuantileDMatrix(client, X, y)
    return library.train(client, traffic.PARAMS, dtrain, rounds, **options)["booster"]


def speed(work):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host=HOST,
        dashboard_address=None,
        worker_dashboard_address=f"{HOST}:0",
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{HOST}:0"},
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster) as client:
        data = client, halves(client, work.X), halves(client, work.y)
        jobs = {
            "glassboost": partial(train, gb.dask, *data),
            "XGBoost": partial(train, xgboost.dask, *data, coll_cfg=Config(tracker_host_ip=HOST)),
        }
        for job in jobs.values():  # Imports and compiled kernels load once in a worker's life.
            job(1)
        seconds, models = in_turns({name: partial(job, work.rounds) for name, job in jobs.items()})
    print_header(f"{len(work.y):,} x 28, {work.rounds} rounds", "Seconds", "Log loss", "Speed")
    for name, model in models.items():
        loss = f"{work.loss(model.inplace_predict(work.X)):.4f}"
        print_row(name, seconds[name], loss, seconds["XGBoost"] / seconds[name])


def main(n_rows=2_000_000, rounds=100):
    speed(Work(*dense_table(int(n_rows)), LOGISTIC, int(rounds)))
    traffic.main(int(n_rows) // 10)
