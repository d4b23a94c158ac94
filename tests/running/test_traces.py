"""Each model that a script trains becomes a trace, and a search leaves only its final fit."""

import subprocess
import sys
from pathlib import Path

import pytest

import glassboost as gb
from glassboost.running.journal import FEW, MOST_TRACES, Fit, chosen
from tests.replaying.models import is_verified

EXAMPLE = Path(__file__).parents[2] / "examples/train.py"
DATA = """
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 3)), columns=["age", "debt", "noise"])
y = (X["age"] + rng.normal(size=400) > 0).astype(int)
weight = rng.uniform(1, 2, 400)
"""


def run(tmp_path, script, **options):
    (tmp_path / "train.py").write_text(DATA + script)
    result = gb.run(tmp_path / "train.py", out=tmp_path / "runs", **options)
    assert result.exit_status == 0
    assert [model.trace for model in result.models] == sorted((tmp_path / "runs").iterdir())
    assert all(model.report.is_file() for model in result.models), result
    return result, [gb.open_trace(model.trace) for model in result.models]


def titles(result):
    return [model.title.partition(" at ")[0] for model in result.models]


def test_xgboosts_and_our_models_are_traced_as_they_were_when_they_were_trained(tmp_path):
    script = """
import os, xgboost, glassboost
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

def fit():
    model = xgboost.XGBClassifier(n_estimators=2, max_depth=2, n_jobs=1)
    return make_pipeline(StandardScaler(), model).fit(X, y, xgbclassifier__sample_weight=weight)

params = {"objective": "binary:logistic", "max_depth": 2, "eta": 0.2, "nthread": 1}
data, held = xgboost.DMatrix(X, y), xgboost.DMatrix(X[:99] + 1, y[:99])
xgboost.train(params, data, 3, evals=[(held, "held")], verbose_eval=False)
xgboost.cv(params, data, 2, nfold=2)
fit()
xgboost.XGBRegressor(n_estimators=2, n_jobs=1).fit(X, y, eval_set=[(X[:50], y[:50])], verbose=0)
glassboost.XGBClassifier(n_estimators=2, subsample=0.5, n_jobs=1).fit(X, y)
glassboost.cv(params, glassboost.DMatrix(X, y), 2)
xgboost.train(params, data, 1, obj=lambda margin, _: (margin - y.values, np.ones(400)))
data.set_info(label=1 - y, weight=weight)
X.iloc[:], y.iloc[:], weight[:] = 0.0, 0, 1.0
os.chdir("/")
"""
    result, traces = run(tmp_path, script)

    assert titles(result) == [
        *("xgboost.train", "xgboost.cv (last fold)", "XGBClassifier", "XGBRegressor"),
        *("XGBClassifier", "glassboost.cv (first fold)", "xgboost.train"),
    ]
    assert all(map(is_verified, traces[:4]))
    assert [trace.origin for trace in traces[4:6]] == ["training", "training"]
    assert [trace.eval_names for trace in traces[:4]] == [
        *(("held",), ("train", "test"), (), ("validation_0",))
    ]
    assert (traces[0].params["eta"], traces[0].params["max_depth"]) == (0.2, 2)
    assert "custom objective" in result.models[6].notes[0]
    assert traces[2].schema.names == ("age", "debt", "noise")
    assert "feature-shift" in [finding.code for finding in result.models[0].diagnosis]


@pytest.mark.parametrize("accelerate", [False, True])
def test_searches_leave_their_final_fits_and_say_so(accelerate, tmp_path):
    script = """
import optuna, xgboost
from sklearn.model_selection import GridSearchCV

def fit(depth):
    return xgboost.XGBRegressor(n_estimators=1, max_depth=depth, n_jobs=1).fit(X, y)

optuna.logging.disable_default_handler()
optuna.create_study().optimize(lambda trial: fit(1).score(X, y), n_trials=3)
model = xgboost.XGBClassifier(n_estimators=1, n_jobs=1)
GridSearchCV(model, {"max_depth": [1, 2]}, cv=2, n_jobs=%d).fit(X, y)
for depth in range(1, 13):
    fit(depth)
"""
    result, traces = run(tmp_path, script % (1 if accelerate else 2), accelerate=accelerate)

    assert titles(result) == ["XGBClassifier", "XGBRegressor"]
    assert [trace.to_dict()["n_rows"] for trace in traces] == [400, 400]
    assert traces[1].params["max_depth"] == 12
    assert traces[0].origin == ("training" if accelerate else "replay")
    assert [note.split(" made ")[1] for note in result.notes] == [
        "3 fits in a search or cross-validation. Only the final fit after it is kept.",
        "4 fits in a search or cross-validation. Only the final fit after it is kept.",
        "12 fits in a loop. Only the last is kept.",
    ]


def test_the_example_ends_with_its_finding_and_its_report_on_standard_error(tmp_path):
    command = [sys.executable, "-m", "glassboost", "run", EXAMPLE]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    assert done.stdout.startswith("Accuracy")
    assert len(done.stdout.splitlines()) == 1
    assert "error: tiny-weights" in done.stderr
    assert done.stderr.endswith(f"Report: {Path('runs/run-0001/report.html')}\n")


def fits(*groups):
    """Each group is (library, count, is_search), from a site of its own."""
    kinds = [(at, *group) for at, group in enumerate(groups) for _ in range(group[1])]
    return [
        Fit(f"{at:04}", library, "", str(site), "", is_search)
        for at, (site, library, _, is_search) in enumerate(kinds)
    ]


@pytest.mark.parametrize(
    ("groups", "kept"),
    [
        ([("a", FEW, False)], range(FEW)),
        ([("a", 500, False)], [499]),
        ([("a", 5, True)], [4]),
        ([("a", 500, True), ("a", 1, False)], [500]),
        ([("a", 1, False), ("a", 5, True), ("b", 1, False)], [0, 5, 6]),
        ([("a", 1, False)] * 50, range(50 - MOST_TRACES, 50)),
    ],
)
def test_a_few_models_are_all_kept_and_of_many_only_the_last(groups, kept):
    made = fits(*groups)

    assert chosen(made, {fit.name for fit in made}) == [made[at] for at in kept]


def test_the_other_libraries_models_are_traced_with_their_sets_and_weights(tmp_path):
    script = """
import catboost, lightgbm
from sklearn.ensemble import HistGradientBoostingClassifier

X["town"] = pd.Categorical(rng.choice(list("zyxwv"), 400), list("zyxwv"))
names = y.map({0: "stays", 1: "leaves"})
params = {"objective": "binary", "num_leaves": 4, "num_threads": 1, "verbose": -1}
data = lightgbm.Dataset(X, y, weight=weight)
held = data.create_valid(X[:99], y[:99])
lightgbm.train(params, data, 2, valid_sets=[data, held])
lightgbm.cv(params | {"bagging_fraction": 0.5, "bagging_freq": 1}, data, 2, nfold=2)
lightgbm.LGBMClassifier(n_estimators=2, class_weight={"stays": 3}, **params).fit(X, names)
HistGradientBoostingClassifier(max_iter=2, class_weight={0: 2, 1: 1}).fit(X, y, weight)
quiet = {"iterations": 3, "depth": 2, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
catboost.CatBoostRegressor(**quiet).fit(X[["age"]], y, eval_set=(X[["age"]][:99], y[:99]))
pool = catboost.Pool(X, names, cat_features=["town"], weight=weight)
unseen = X.assign(town="new"), names
model = catboost.CatBoostClassifier(**quiet | {"iterations": 30, "use_best_model": False})
model.fit(pool, eval_set=unseen)
X.iloc[:, :3], y.iloc[:], weight[:] = 0.0, 0, 1.0
"""
    result, traces = run(tmp_path, script)

    assert titles(result) == [
        *("lightgbm.train", "lightgbm.cv (last fold)", "LGBMClassifier"),
        *("HistGradientBoostingClassifier", "CatBoostRegressor", "CatBoostClassifier"),
    ]
    assert [trace.provenance("gradient") for trace in traces[:4]] == ["verified"] * 4
    assert [trace.eval_names for trace in traces] == [
        *(("training", "valid_1"), ("valid",), (), (), ("validation",), ("validation",))
    ]
    assert "target statistics" in traces[5].why_only_predictions
    with pytest.raises(gb.GlassboostError, match="only predictions"):
        gb.diff(traces[5], traces[4])
    with pytest.raises(gb.GlassboostError, match="only predictions"):
        gb.convert(traces[5])
