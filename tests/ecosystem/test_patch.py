"""What `import xgboost` gives under the patch."""

import pickle

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose

import glassboost as gb


def test_every_way_to_import_xgboost_gives_glassboost(run, either_python):
    run(
        """
        import importlib.metadata, importlib.util, sys
        import glassboost as gb

        gb.patch_xgboost()
        finders = list(sys.meta_path)
        gb.patch_xgboost()
        assert sys.meta_path == finders

        assert importlib.util.find_spec("xgboost") and importlib.util.find_spec("xgboost.dask")
        assert importlib.util.find_spec("xgboost.no_such_module") is None
        import xgboost, xgboost.dask, xgboost.sklearn
        from xgboost.callback import EarlyStopping
        from xgboost.core import Booster, XGBoostError
        from xgboost.training import cv

        assert xgboost.Booster is Booster is gb.Booster and XGBoostError is gb.GlassboostError
        assert EarlyStopping is gb.callback.EarlyStopping and cv is gb.cv
        assert xgboost.sklearn.XGBRanker is xgboost.XGBRanker is gb.XGBRanker
        assert xgboost.dask.DaskXGBRegressor is gb.dask.DaskXGBRegressor
        assert xgboost.__version__ == importlib.metadata.version("xgboost") == "3.2.0"
        assert gb.__version__ != xgboost.__version__
        listed = [each.metadata.get("Summary") for each in importlib.metadata.distributions()]
        assert importlib.metadata.metadata("xgboost")["Summary"] not in listed
        for name, module in list(sys.modules.items()):
            if name.startswith("xgboost."):
                assert module is sys.modules[name.replace("xgboost", "glassboost", 1)]
                assert module.__spec__.name == module.__name__

        report = "mine"
        from xgboost import *
        assert XGBClassifier is gb.XGBClassifier and train is gb.train and report == "mine"
        """,
        either_python,
    )


def test_the_patch_is_refused_once_real_xgboost_is_imported():
    with pytest.raises(gb.GlassboostError, match="Real XGBoost was imported first"):
        gb.patch_xgboost()
    assert __import__("xgboost").Booster is not gb.Booster


def test_the_patch_imports_no_tool_and_reaches_no_unrelated_program(run):
    run("""
        import subprocess, sys
        import glassboost as gb

        gb.patch_xgboost()
        assert not {"distributed", "mlflow", "shap"} & sys.modules.keys()
        other = "import sys, xgboost; assert 'glassboost' not in sys.modules"
        subprocess.run([sys.executable, "-c", other], check=True)
        """)


def test_pickles_cross_the_patch_in_both_directions(run, tmp_path, python_without_xgboost):
    X = np.random.default_rng(0).normal(size=(200, 4))
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    metrics = ["merror", "mlogloss"]
    real = xgboost.XGBClassifier(n_estimators=4, max_depth=2, eval_metric=metrics).fit(X, y)
    real.get_booster().set_attr(note="kept")
    (tmp_path / "real.pkl").write_bytes(pickle.dumps((real, X, y)))

    run(
        """
        import pickle, cloudpickle
        import glassboost as gb

        gb.patch_xgboost()
        import xgboost as xgb

        loaded, X, y = pickle.load(open("real.pkl", "rb"))
        made = xgb.XGBClassifier(n_estimators=4, max_depth=2).fit(X, y)
        cloudpickle.dump((loaded, made, lambda: xgb.Booster), open("ours.pkl", "wb"))
        """,
        python_without_xgboost,
    )

    loaded, made, function = pickle.loads((tmp_path / "ours.pkl").read_bytes())
    assert type(loaded) is type(made) is gb.XGBClassifier
    assert function() is gb.Booster
    assert_allclose(loaded.predict_proba(X), real.predict_proba(X), rtol=1e-5)
    assert loaded.get_booster().attributes() == {"note": "kept"}
    assert loaded.get_booster().given_params["max_depth"] == 2
    assert (made.predict(X) == y).all()


def test_watch_and_to_xgboost_work_on_our_own_training(run, python_without_xgboost):
    run(
        """
        import pickle
        import numpy as np
        import glassboost as gb

        gb.patch_xgboost()
        import xgboost as xgb
        from glassboost.xgboost import watch

        X = np.random.default_rng(0).normal(size=(200, 4))
        rows, watched, direct = xgb.DMatrix(X, X[:, 0]), gb.Recorder("a"), gb.Recorder("b")
        booster = xgb.train({"subsample": 0.5}, rows, 3, callbacks=[watch(rows, watched), direct])
        assert gb.open_trace("a").origin == "training" and gb.diff("a", "b").first is None

        twin = booster.to_xgboost()
        assert isinstance(twin, xgb.Booster) and twin is not booster
        assert twin.save_raw() == booster.save_raw()
        model = xgb.XGBRegressor(n_estimators=2, callbacks=[watch(rows)]).fit(X, X[:, 0])
        twin = pickle.loads(pickle.dumps(model)).to_xgboost()
        assert type(twin) is xgb.XGBRegressor and (twin.predict(X) == model.predict(X)).all()
        """,
        python_without_xgboost,
    )
