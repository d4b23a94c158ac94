"""A converted CatBoost model predicts as CatBoost does, and a damaged file is refused."""

import contextlib
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor, sum_models
from numpy.testing import assert_allclose
from scipy.sparse import csr_matrix

import glassboost as gb
from tests.replaying.mixed_tables import hard_rows, mixed_table, predictions

QUIET = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
SMALL = QUIET | {"iterations": 8, "depth": 4, "learning_rate": 0.4}
ONE_HOT = SMALL | {"cat_features": ["town", "grade"], "one_hot_max_size": 10}


def fitted(kind="real", **params):
    estimator = CatBoostClassifier if kind in ("binary", "classes") else CatBoostRegressor
    return estimator(**ONE_HOT | params).fit(*mixed_table(kind))


def saved(model, folder, file_format):
    model.save_model(str(folder / file_format), file_format)
    return folder / file_format


def assert_all_forms_predict_alike(model, X, folder):
    is_classifier = isinstance(model, CatBoostClassifier)
    expected = model.predict_proba(X) if is_classifier else model.predict(X)
    if is_classifier and len(model.classes_) == 2:
        expected = expected[:, 1]
    for source in (model, saved(model, folder, "cbm"), saved(model, folder, "json")):
        assert_allclose(predictions(gb.convert(source), X), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("real", {}),
        ("real", {"nan_mode": "Max"}),
        ("real", {"grow_policy": "Depthwise", "nan_mode": "Max"}),
        ("real", {"loss_function": "Quantile:alpha=0.8"}),
        ("real", {"loss_function": "Huber:delta=1"}),
        ("count", {"loss_function": "Poisson"}),
        ("amount", {"loss_function": "Tweedie:variance_power=1.3"}),
        ("binary", {"boost_from_average": True}),
        ("classes", {}),
        ("classes", {"grow_policy": "Lossguide", "max_leaves": 7}),
        ("classes", {"loss_function": "MultiClassOneVsAll"}),
    ],
    ids=str,
)
def test_missing_values_zeros_unseen_categories_and_borders(kind, params, tmp_path):
    model = fitted(kind, **params)
    borders = {model.feature_names_[at]: found for at, found in model.get_borders().items()}
    inner = {name: [b for b in borders[name] if abs(b) < 1e38] for name in ("size", "age", "count")}

    assert_all_forms_predict_alike(model, hard_rows(inner), tmp_path)


def test_scale_bias_and_sums_of_models(tmp_path):
    X, model = mixed_table()[0], fitted()
    model.set_scale_and_bias(0.5, [3.0])

    assert_all_forms_predict_alike(model, X, tmp_path)
    assert_all_forms_predict_alike(sum_models([fitted(), fitted(depth=2)], [2, -1]), X, tmp_path)


def test_names_of_every_length_have_catboosts_hashes(tmp_path):
    names = ["".join(chr(97 + (at * size) % 26) for at in range(size)) for size in range(200)]
    names = [names[size] for size in (0, 1, 3, 4, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 199)]
    X, y = pd.DataFrame({"name": names * 20}), np.tile(np.arange(15.0) ** 2, 20)
    params = SMALL | {"iterations": 30, "one_hot_max_size": 20, "cat_features": [0]}
    model = CatBoostRegressor(**params).fit(X, y)

    assert len(set(model.predict(X))) == len(names)
    assert_all_forms_predict_alike(model, X, tmp_path)


def test_an_entry_that_is_absent_from_a_sparse_matrix_is_zero(tmp_path):
    X = np.random.default_rng(0).integers(-1, 2, (300, 3)).astype(np.float32)
    model = CatBoostRegressor(**SMALL).fit(X, X @ [1, 2, 3])

    assert_all_forms_predict_alike(model, csr_matrix(X), tmp_path)


def test_the_categories_of_a_data_file_match_their_hashes(tmp_path):
    X, model = mixed_table()[0], fitted()
    X.to_csv(tmp_path / "rows.csv", index=False)
    gb.convert(model).save_model(tmp_path / "model.json")

    command = ["predict", "model.json", "rows.csv", "--out", "out.csv"]
    subprocess.run(
        [sys.executable, "-m", "glassboost", *command],
        cwd=tmp_path,
        check=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )

    assert_allclose(pd.read_csv(tmp_path / "out.csv").iloc[:, -1], model.predict(X), atol=1e-5)


def test_files_are_read_without_catboost(tmp_path):
    paths = [str(saved(fitted(), tmp_path, file_format)) for file_format in ("cbm", "json")]
    script = "import sys, glassboost as gb; sys.modules['catboost'] = None\n"
    script += f"print([gb.convert(path).num_boosted_rounds() for path in {paths}])"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[8, 8]\n"


@pytest.mark.parametrize("file_format", ["cbm", "json"])
def test_target_statistics_are_refused_by_name(file_format, tmp_path):
    path = saved(fitted(one_hot_max_size=2), tmp_path, file_format)

    with pytest.raises(gb.NotConvertibleError, match=r"target statistics \(CTRs\)"):
        gb.convert(path)


def test_text_and_embedding_features_are_refused_by_name():
    X, y = mixed_table("binary", n_rows=200)
    words = pd.DataFrame({"size": X["size"], "text": [f"{label} it is" for label in y]})
    vectors = pd.DataFrame({"size": X["size"], "vector": list(X[["size", "count"]].to_numpy())})
    for table, name in ((words, "text_features"), (vectors, "embedding_features")):
        model = CatBoostClassifier(**SMALL, **{name: [1]}).fit(table, y)
        with pytest.raises(gb.NotConvertibleError, match=name):
            gb.convert(model)


def damaged_bytes(content, rng):
    place, changed = int(rng.integers(len(content))), bytearray(content)
    if rng.random() < 0.1:
        return content[:place]
    changed[place : place + 4] = rng.choice([0, 1, 127, 255, rng.integers(256)], 4).tolist()
    return bytes(changed)


def damaged_json(content, rng):
    """Replace or delete one value, at any depth."""
    document = parent = json.loads(content)
    while True:
        key = list(parent if isinstance(parent, dict) else range(len(parent)))
        key = key[rng.integers(len(key))]
        if not (parent[key] and isinstance(parent[key], dict | list)) or rng.random() < 0.15:
            break
        parent = parent[key]
    values = [None, -1, 0, 2**40, 1e300, float("nan"), "x", [], [[]], {}, True]
    parent[key] = values[rng.integers(len(values))]
    if rng.random() < 0.2:
        del parent[key]
    return json.dumps(document).encode()


@pytest.mark.parametrize("policy", ["SymmetricTree", "Lossguide"])
@pytest.mark.parametrize(
    ("file_format", "damage"), [("cbm", damaged_bytes), ("json", damaged_json)]
)
def test_a_damaged_file_is_refused_or_still_predicts(policy, file_format, damage, tmp_path):
    model = fitted("classes", iterations=3, depth=3, grow_policy=policy)
    if file_format == "cbm":  # Otherwise most of the file is the text of its parameters.
        for key in ("params", "training", "output_options"):
            del model.get_metadata()[key]
    content, rng = saved(model, tmp_path, file_format).read_bytes(), np.random.default_rng(0)
    rows, n_refused = gb.DMatrix(mixed_table(n_rows=20)[0], enable_categorical=True), 0
    for _ in range(250):
        try:
            booster = gb.convert(damage(content, rng))
        except gb.GlassboostError:
            n_refused += 1
            continue
        with contextlib.suppress(gb.GlassboostError):  # A column's name may have changed.
            assert len(booster.predict(rows)) == 20

    assert n_refused > 50


def test_a_file_that_is_cut_off_says_so(tmp_path):
    for file_format in ("cbm", "json"):
        path = saved(fitted(), tmp_path, file_format)
        path.write_bytes(path.read_bytes()[:-100])
        with pytest.raises(gb.GlassboostError, match=r"CatBoost model in .* cut off or damaged"):
            gb.convert(path)
