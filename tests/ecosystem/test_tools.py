"""The real tools, under the patch. `programs/` holds code that knows nothing of glassboost."""

import re
import subprocess
from pathlib import Path

import glassboost as gb

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("with_*.py"))
PATCHED_PYTEST = """
import sys, glassboost
glassboost.patch_xgboost()
import pytest
sys.exit(pytest.main(sys.argv[1:]))
"""


def test_unchanged_code_works(python_without_xgboost, environment, tmp_path):
    options = [
        "-q",
        "--tb=short",
        "--noconftest",
        "-p",
        "no:cacheprovider",
        "--basetemp",
        tmp_path / "inner",
    ]
    done = subprocess.run(
        [python_without_xgboost, "-c", PATCHED_PYTEST, *options, *PROGRAMS],
        cwd=tmp_path,
        env=environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_mlflows_models_need_only_what_they_list(run, tmp_path, python_without_xgboost):
    shared = """
        import mlflow, numpy as np
        from tests.ecosystem.programs.tables import LABELS, WITH_CATEGORIES as rows
        """
    run(f"""{shared}
        import glassboost as gb

        gb.patch_xgboost()
        mlflow.set_tracking_uri("mlruns")
        mlflow.xgboost.autolog(log_models=False)
        matrix = gb.DMatrix(rows, LABELS["regression"], enable_categorical=True)
        booster = gb.train({{"max_depth": 2}}, matrix, 3)
        assert mlflow.last_active_run().data.params["max_depth"] == "2"
        names = np.array(["no", "yes"])[LABELS["binary"]]
        model = gb.XGBClassifier(n_estimators=3, enable_categorical=True).fit(rows, names)
        mlflow.xgboost.save_model(booster, "booster")
        mlflow.xgboost.save_model(model, "model", extra_pip_requirements=["shap"])
        np.savez("expected", booster=booster.predict(matrix), model=model.predict(rows))
        """)

    unpatched = f"""{shared}
        for name, expected in np.load("expected.npz").items():
            assert (mlflow.pyfunc.load_model(name).predict(rows) == expected).all()
        """
    run(unpatched, python_without_xgboost)
    listed = (tmp_path / "model" / "requirements.txt").read_text()
    assert f"glassboost=={gb.__version__}" in listed.split()
    names = set(re.findall(r"^[\w-]+", listed, re.MULTILINE))
    assert names == {"mlflow", "glassboost", "pandas", "scikit-learn", "shap"}


def test_autologging_without_the_patch_is_not_silent(run):
    printed = run("""
        import warnings
        import mlflow, numpy as np
        import glassboost as gb

        for disable in (False, True):
            mlflow.xgboost.autolog(disable=disable)
            with warnings.catch_warnings(record=True) as caught:
                gb.XGBRegressor(n_estimators=1).fit(np.eye(9), np.arange(9))
            print([getattr(each.message, "code", "") for each in caught].count("not-autologged"))
        """)
    assert printed.split() == ["1", "0"]
