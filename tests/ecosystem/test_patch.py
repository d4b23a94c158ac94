"""What `import xgboost` gives under the patch."""

import pytest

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
