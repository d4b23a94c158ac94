"""Trees that are forced on the grow loop, with their samples, give the events of growing them."""

import numpy as np
import pytest

import glassboost as gb
from glassboost.foundation.params import resolve
from glassboost.grow.builder import ForcedTrees, KnownDraws
from glassboost.training.trainer import Trainer
from tests.watching import CATEGORICAL, Log, mixed_table, watch

CLASSES = {"objective": "multi:softprob", "num_class": 3}


@pytest.mark.parametrize("keywords", [None, ["sample", "columns", "tree", "best_candidates"]])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"subsample": 0.6, "colsample_bytree": 0.7},
        {"subsample": 0.8, "colsample_bytree": 0.9, "colsample_bynode": 0.5},
    ],
    ids=str,
)
def test_forcing_a_runs_trees_and_samples_repeats_its_events(params, keywords):
    X, y = mixed_table()
    data, params = gb.DMatrix(X, np.digitize(y, [0.5, 2]), **CATEGORICAL), params | CLASSES
    booster, grown = watch(params, data, 1)
    trees, features = booster.model.trees, np.arange(X.shape[1])
    of_nodes = [np.ones((tree.n_nodes, len(features)), bool) for tree in trees]
    for event in grown.events("split_candidates"):
        of_nodes[event.tree][event.node] = event.array["rejected_by"] != "column_sample"
    draws = KnownDraws(
        np.array(grown.arrays("sample")),
        np.array([np.isin(features, drawn) for drawn in grown.arrays("columns")]),
        of_nodes if "colsample_bynode" in params else None,
    )

    trainer, forced = Trainer(resolve(params | {"seed": 99}), data), Log()
    with trainer.watched_by([gb.Observer(forced.append, keywords)]):
        trainer.boost(forced=ForcedTrees(trees, draws=draws))

    for keyword in keywords or ["histogram", "split_candidates", "position", "tree"]:
        pairs = zip(forced.arrays(keyword), grown.arrays(keyword), strict=True)
        assert all(found.tolist() == expected.tolist() for found, expected in pairs), keyword
