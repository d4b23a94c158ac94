"""With `approx`, real workers find each tree's cuts as one process does."""

import pytest
import scipy.sparse

import glassboost as gb
from tests.cluster.cases import (
    SAMPLING,
    assert_same_model,
    case,
    frame,
    in_process,
    on_cluster,
    table,
    workers_of,
)
from tests.trace.runs import assert_same_bits

APPROX = {"tree_method": "approx", "max_bin": 16}


def approx_case(name):
    params = APPROX | SAMPLING | {"objective": "binary:logistic", "nthread": 1}
    if name == "categories":
        X, y = frame()
        return params, {"data": X, "label": y > 0}
    if name == "sparse":
        X, y = table()
        return params, {"data": scipy.sparse.csr_matrix(X * (X > 0)), "label": y > 0}
    params, rows = case(name)
    return params | APPROX, rows


@pytest.mark.parametrize("split_mode", [0, 1], ids=["by row", "by column"])
@pytest.mark.parametrize("name", ["sampling", "categories", "sparse", "ranking", "classes"])
def test_dask_gives_the_model_and_the_cuts_of_one_process(client, name, split_mode, tmp_path):
    params, rows = approx_case(name)
    recorders = [gb.Recorder(tmp_path / run, "full", "quantile_sketch") for run in ("one", "many")]
    expected = gb.train(params, in_process(rows), 3, callbacks=recorders[:1])

    dtrain = on_cluster(client, rows, workers_of(client, 3), data_split_mode=split_mode)
    booster = gb.dask.train(client, params, dtrain, 3, callbacks=recorders[1:])["booster"]

    assert_same_model(booster, expected)
    one, many = (gb.open_trace(recorder.path) for recorder in recorders)
    assert any(many.table("tree_cuts")["digest"].to_pylist())
    assert gb.diff(one, many).first is None
    assert_same_bits(many.get("quantile_sketch", 2), one.get("quantile_sketch", 2))
