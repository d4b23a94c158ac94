"""Partitions that CuPy or cuDF hold train the model of NumPy's and pandas', on real workers."""

from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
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


@pytest.mark.parametrize("container", [CupyArray, in_cudf])
def test_an_estimator_fits_predicts_and_scores_and_the_client_gets_only_numpy(client, container):
    _, rows = case("sampling")
    X, y, weight, margin = (
        placed_as(container, client, values, (0, 90 + 50 * index, 600))
        for index, values in enumerate(rows.values())
    )
    settings = {"n_estimators": 2, "max_depth": 3}
    shares = np.arange(1.0, 8)
    estimator = gb.dask.DaskXGBClassifier(**settings, feature_weights=CupyArray(shares))
    estimator.client = client
    estimator.fit(X, y, base_margin=margin)
    X_here = pd.DataFrame(rows["data"]) if container is in_cudf else rows["data"]
    expected = gb.XGBClassifier(**settings, feature_weights=shares)
    expected.fit(X_here, rows["label"], base_margin=rows["base_margin"])

    result = client.compute(estimator.predict_proba(X, base_margin=margin), sync=True)
    np.testing.assert_array_equal(
        result, expected.predict_proba(X_here, base_margin=rows["base_margin"]), strict=True
    )
    with pytest.warns(gb.GlassboostWarning, match="offset-mismatch"):
        accuracy = expected.score(X_here, rows["label"], rows["weight"])
    assert estimator.score(X, y, weight) == accuracy


def test_predictions_of_cudf_frames_keep_their_index(client):
    pickle_stand_ins()
    client.run(pickle_stand_ins)
    params, rows = case("categories")
    booster, X = gb.train(params, in_process(rows), 2), rows["data"].rename(index=lambda i: 2 * i)
    futures = client.scatter([as_cudf(X[:250]), as_cudf(X[250:])], hash=False)
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_delayed(futures, X[:0], verify_meta=False)
    result = client.compute(gb.dask.predict(client, booster, frame), sync=True)
    pd.testing.assert_series_equal(result, pd.Series(booster.inplace_predict(X), X.index))
