"""Partitions that CuPy or cuDF hold train the model of NumPy's and pandas', on real workers."""

from itertools import pairwise

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from dask.sizeof import sizeof
from distributed.protocol import dask_serialize

import glassboost as gb
from tests.cluster.cases import EDGES, N_ROWS, assert_same_model, case, in_process, workers_of
from tests.on_card import CupyArray, as_cudf


def pickle_stand_ins():
    """Dask would import the real packages, for their own serializers."""
    for package in ("cupy", "cudf"):
        for dispatch in (dask_serialize, sizeof):
            dispatch.register_lazy(package, lambda: None)


def in_cudf(part):
    return as_cudf(pd.Series(part) if part.ndim == 1 else pd.DataFrame(part))


def placed_as(container, client, values, edges):
    """Dask passes the partitions on unread, so an array of them serves for frames too."""
    pickle_stand_ins()
    client.run(pickle_stand_ins)
    workers, blocks = workers_of(client, 3), []
    for index, (start, stop) in enumerate(pairwise(edges)):
        part = container(getattr(values, "iloc", values)[start:stop])
        (future,) = client.scatter([part], workers=[workers[index % 3]], hash=False)
        blocks.append(da.from_delayed(future, part.shape, np.float32))
    return da.concatenate(blocks)


@pytest.mark.parametrize(
    ("container", "name"),
    [
        (CupyArray, "sampling"),
        (CupyArray, "ranking"),
        (in_cudf, "ranking"),
        (in_cudf, "categories"),
    ],
)
def test_data_labels_weights_margins_and_queries_may_be_on_a_card(client, container, name):
    params, rows = case(name)
    if container is in_cudf:
        rows["data"] = pd.DataFrame(rows["data"])
    # The other fields are partitioned unlike the data, so that workers have to slice them.
    collections = {
        field: placed_as(container, client, values, EDGES if field == "data" else (0, 77, N_ROWS))
        for field, values in rows.items()
    }
    dtrain = gb.dask.DaskDMatrix(client, **collections, enable_categorical=True)
    booster = gb.dask.train(client, params, dtrain, 3)["booster"]
    assert_same_model(booster, gb.train(params, in_process(rows), 3))
