import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal

import glassboost as gb
from glassboost.model.pruning import prune
from tests.datasets import base_data


@pytest.mark.filterwarnings("ignore:.*updater")
@pytest.mark.parametrize(("gamma", "max_depth"), [(0, 0), (0.5, 0), (0, 2), (3, 4), (1e9, 6)])
def test_a_pruned_tree_is_xgboosts_with_the_same_ids(gamma, max_depth):
    X, y = base_data()
    data = xgb.DMatrix(X, y)
    grown = xgb.train({"nthread": 1}, data, 4)
    update = {"process_type": "update", "updater": "prune", "gamma": gamma, "max_depth": max_depth}
    expected = xgb.train(update, data, 4, xgb_model=grown)

    ours = gb.Booster(model_file=grown)
    ours.model.trees = [prune(tree, gamma, max_depth, 0.3) for tree in ours.model.trees]

    assert ours.get_dump(with_stats=True) == expected.get_dump(with_stats=True)
    saved = xgb.Booster(model_file=ours.save_raw())
    assert_array_equal(saved.predict(data), expected.predict(data))
    assert gb.Booster(model_file=ours.save_raw()).save_raw() == ours.save_raw()
    for tree in ours.model.trees:
        assert prune(tree, gamma, max_depth, 0.3) is tree
        assert tree.compacted().n_nodes == 2 * np.count_nonzero(tree.left >= 0) + 1
