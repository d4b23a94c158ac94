import xgboost as xgb

import glassboost as gb
from tests.datasets import base_data


def test_a_diff_says_which_changed_parameters_were_only_inferred(tmp_path):
    X, y = base_data()
    models = [xgb.train({"max_depth": d, "nthread": 1}, xgb.DMatrix(X, y), 3) for d in (1, 2)]

    def explanation(name, told):
        replays = (
            gb.replay(model.save_raw(), gb.DMatrix(X, y), tmp_path / f"{name}{at}", params)
            for at, (model, params) in enumerate(zip(models, told, strict=True))
        )
        return str(gb.diff(*replays))

    assert "(inferred)" in explanation("untold", [None, None])
    assert "inferred" not in explanation("told", [{"max_depth": 1}, {"max_depth": 2}])
