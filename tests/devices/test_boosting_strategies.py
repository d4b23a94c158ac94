"""Dart and the updaters give the CPU's model on a device."""

import pytest

import glassboost as gb
from tests.watching import CATEGORICAL, mixed_table


@pytest.mark.parametrize(
    "params",
    [
        {"rate_drop": 0.4, "skip_drop": 0.3},
        {"rate_drop": 0.4, "objective": "reg:absoluteerror"},
        {"process_type": "update", "updater": "refresh,prune", "gamma": 1},
        {"updater": "grow_quantile_histmaker,refresh", "subsample": 0.5},
    ],
    ids=str,
)
def test_the_model_and_the_scores_are_the_cpus(gpu, params):
    X, y = mixed_table(2000)
    old, new = (gb.DMatrix(X[at::2], y[at::2], **CATEGORICAL) for at in range(2))
    grown, results = gb.train({"objective": params.get("objective")}, old, 6), []
    for device in (gpu, "cpu"):
        log = {}
        booster = gb.train(
            params | {"device": device}, new, 6, [(new, "new"), (old, "old")],
            evals_result=log, verbose_eval=False, xgb_model=grown,
        )  # fmt: skip
        results.append((booster.save_raw(), log))
    assert results[0] == results[1]
