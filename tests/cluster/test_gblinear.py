"""gblinear on Dask gives the model of one process."""

import numpy as np
import pytest

import glassboost as gb
from tests.cluster.cases import assert_same_model, case, in_process, on_cluster, workers_of

PARAMS = {"booster": "gblinear", "feature_selector": "shuffle", "alpha": 0.01}


@pytest.mark.parametrize("mode", [0, 1], ids=["rows", "columns"])
@pytest.mark.parametrize("name", ["survival", "sparse"])
def test_dask_gives_the_run_of_one_process(client, name, mode, tmp_path):
    rows, params, history = case(name)[1], PARAMS | {"debug_synchronize": True}, {}
    if name == "survival":
        params |= {"objective": "survival:aft"}
    else:
        rows["label"] = np.column_stack([rows["label"], rows["label"] ** 2])
    data, one, many = in_process(rows), tmp_path / "one", tmp_path / "many"
    options = {"verbose_eval": False, "evals_result": history, "callbacks": [gb.Recorder(one)]}
    expected = gb.train(params, data, 3, [(data, "train")], **options)

    spread = on_cluster(client, rows, workers_of(client, 3), data_split_mode=mode)
    options = {"verbose_eval": False, "callbacks": [gb.Recorder(many)]}
    result = gb.dask.train(client, params, spread, 3, evals=[(spread, "train")], **options)

    assert_same_model(result["booster"], expected)
    assert result["history"] == history
    assert gb.diff(one, many).first is None
    predictions = client.compute(gb.dask.predict(client, result, spread)).result()
    np.testing.assert_array_equal(predictions, expected.predict(data))
