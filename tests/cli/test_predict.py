import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose

import glassboost as gb
from tests.datasets import base_data


@pytest.fixture
def run(cli, penguins):
    cli("train p.csv --label species --out run --rounds 5 --param nthread=1")


def test_a_bare_model_file_predicts_class_names_for_columns_in_any_order(cli, penguins, run):
    shutil.copy("run/model.json", "bare.json")
    shuffled = penguins.drop(columns="species").iloc[::-1, ::-1].assign(note="x")
    shuffled.rename(columns=lambda name: name.replace("_", " ").title()).to_csv("new.csv")

    expected = cli("predict run p.csv").frame

    assert (expected.prediction == penguins.species).mean() > 0.98
    assert cli("predict bare.json new.csv").frame[::-1].reset_index(drop=True).equals(expected)


def test_an_unseen_category_is_scored_as_missing_and_named(cli, penguins, run):
    penguins.assign(island="Atlantis").to_csv("unseen.csv", index=False)
    penguins.assign(island=None).to_csv("missing.csv", index=False)

    result = cli("predict run unseen.csv")

    assert result.out == cli("predict run missing.csv").out != cli("predict run p.csv").out
    assert "344 rows: 'Atlantis'. They are treated as missing" in result.err


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_an_xgboost_model_predicts_as_in_xgboost(cli, penguins, name):
    X = penguins.drop(columns="year").replace({"Dream": "NA", "Biscoe": " Biscoe"})
    X.to_csv("new.csv", index=False)
    X = X.astype({"species": "category", "sex": "category"})
    X["island"] = pd.Categorical(X.island, ["Torgersen", "NA", " Biscoe"])
    matrix = xgb.DMatrix(X, penguins.year + (X.island == "NA"), enable_categorical=True)
    booster = xgb.train({"nthread": 1}, matrix, 4)
    booster.save_model(name)

    assert_allclose(cli(f"predict {name} new.csv").frame.prediction, booster.predict(matrix), 1e-6)


def test_a_model_without_names_takes_columns_by_position(cli):
    X, y = base_data()
    booster = xgb.train({"nthread": 1}, xgb.DMatrix(X, y), 4)
    booster.save_model("model.json")
    np.savetxt("bare.csv", X, delimiter=",")
    pd.DataFrame(X, columns=list("abc")).assign(y=y).to_csv("named.csv", index=False)

    for arguments in ("bare.csv", "named.csv --drop y"):
        predicted = cli(f"predict model.json {arguments}").frame.prediction
        assert_allclose(predicted, booster.predict(xgb.DMatrix(X)), atol=1e-6)
    assert "--drop" in cli("predict model.json named.csv", status=2).err


def test_odd_names_stay_text(cli):
    classes = ["=1+1", "@sum", "-", "-5", 'a,"b"\nc', "日本語"]
    column = "x\"'); DROP TABLE t; -- [*] <b>"
    frame = pd.DataFrame({column: np.arange(120) % 6, "y": classes * 20})
    frame.to_csv("d.csv", index=False)

    assert column in cli("train d.csv --label y --out run --rounds 3").out
    cli("predict run d.csv --out out.parquet")

    assert list(cli("predict run d.csv").frame.prediction[:6]) == ["'=1+1", "'@sum", *classes[2:]]
    assert list(pd.read_parquet("out.parquet").prediction) == list(frame.y)


def test_out_holds_what_standard_output_would(cli, run):
    expected = cli("predict run p.csv")

    assert not cli("predict run p.csv --out out.csv").out
    cli("predict run p.csv --out out.csv.gz")

    assert Path("out.csv").read_text() == expected.out
    assert pd.read_csv("out.csv.gz").equals(expected.frame)


def test_bad_input_is_named_and_costs_no_file(cli, penguins, run):
    penguins.drop(columns="sex").to_csv("narrow.csv", index=False)
    Path("cut.json").write_bytes(Path("run/model.json").read_bytes()[:500])
    Path("out.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    causes = {
        "run narrow.csv --out out.csv": "the model needs: 'sex'",
        "cut.json p.csv --out out.csv": "cut.json",
        "p.csv run": "p.csv",
        "nowhere p.csv": "No such run",
        "run p.csv --out p.csv": "one of the inputs",
        "run p.csv --out absent/out.csv": "no folder absent",
        "run p.csv --rounds 6": "only 5",
    }

    for arguments, cause in causes.items():
        result = cli(f"predict {arguments}", status=2)
        assert cause in result.err
        assert not result.out
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_a_bare_model_file_refuses_another_currency(cli):
    Path("d.csv").write_text("price,y\n" + "".join(f"${n},{n}.5\n" for n in range(20)))
    Path("yen.csv").write_text("price\n¥500\n", encoding="utf-8")
    cli("train d.csv --label y --out run --rounds 1")
    shutil.copy("run/model.json", "bare.json")

    assert "line 2, column 'price': '¥500'" in cli("predict bare.json yen.csv", status=2).err


def test_a_run_remembers_its_row_of_units(cli):
    Path("d.csv").write_text("mass,y\nkg,\n" + "".join(f"{n},{n}.5\n" for n in range(20)))
    Path("pounds.csv").write_text("mass\n5 lb\n")
    cli("train d.csv --label y --out run --rounds 1")

    assert "the unit 'kg'" in cli("predict run pounds.csv", status=2).err


def test_a_killed_run_says_which_rounds_its_model_lacks(cli, run):
    assert "warning" not in cli("predict run p.csv").err
    expected = cli("predict run p.csv --rounds 2").out
    manifest = Path("run/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"state": "running"}))
    gb.Booster(model_file="run/model.json")[:2].save_model("run/model.json")

    for model in ("run", "run/model.json"):
        result = cli(f"predict {model} p.csv")
        assert result.out == expected
        assert "was killed" in result.err
        assert "has 2 rounds, and lacks the last 3 of the 5" in result.err


def test_a_model_without_category_names_is_never_scored_on_sorted_codes(cli):
    codes = np.arange(90) % 3
    X = pd.DataFrame({"g": pd.Categorical.from_codes(codes, ["low", "medium", "high"])})
    y = codes**2 + 0.5
    booster = xgb.train({"nthread": 1}, xgb.DMatrix(X, y, enable_categorical=True), 2)
    stored = json.loads(booster.save_raw("json"))
    del stored["learner"]["gradient_booster"]["model"]["cats"]
    Path("old.json").write_text(json.dumps(stored))
    X.assign(y=y).to_parquet("d.parquet")
    X[2::3].to_parquet("high.parquet")
    X.assign(y=y)[:-1].to_csv("d.csv", index=False)
    X.assign(g=X.g.cat.rename_categories([1, 2, 3])).to_parquet("numbered.parquet")
    expected = booster.inplace_predict(X)

    cli("replay old.json d.parquet --label y --out declared")
    cli("replay old.json d.csv --label y --out guessed")

    assert_allclose(cli("predict old.json high.parquet").frame.prediction, expected[2::3], 1e-6)
    assert_allclose(cli("predict declared d.csv").frame.prediction, expected[:-1], 1e-6)
    assert "stores only the codes" in cli("predict old.json d.csv", status=2).err
    assert "cat.codes" in cli("predict old.json numbered.parquet", status=2).err
    assert "original model" in cli("predict guessed d.csv", status=2).err


@pytest.mark.parametrize("source", ["d.csv --label y", "d.csv --label y --stream", "d.libsvm"])
def test_python_reads_the_markers_of_the_command_line_as_missing(cli, source):
    a = np.resize([-999, -2, -1, 1, 2, 77], 120).astype(float)
    y = np.where((a == -999) | (a == 1) | (a == 2), 5.5, 0.5) + (a == 77) * 5
    pd.DataFrame({"f0": a, "y": y}).to_csv("d.csv", index=False)
    Path("d.libsvm").write_text("".join(f"{b} 0:{x}\n" for x, b in zip(a, y, strict=True)))
    cli(f"train {source} --missing -999 --missing 77 --missing none --rounds 3 --out run")
    booster = gb.Booster(model_file="run/model.json")

    expected = booster.inplace_predict(np.where(np.isin(a, (-999, 77)), np.nan, a)[:, None])
    assert expected[0] > expected[1]
    assert_allclose(booster.inplace_predict(a[:, None]), expected)
    assert_allclose(cli(f"predict run {source.split()[0]}").frame.prediction, expected, 1e-6)


def test_numbers_that_may_be_categories_or_codes_are_refused_without_names(cli):
    X = pd.DataFrame({"month": pd.Categorical(1 + np.arange(120) % 12)})
    data = xgb.DMatrix(X, X.month.cat.codes % 2, enable_categorical=True)
    booster = xgb.train({"nthread": 1}, data, 2)
    stored = json.loads(booster.save_raw("json"))
    del stored["learner"]["gradient_booster"]["model"]["cats"]
    Path("old.json").write_text(json.dumps(stored))
    codes, expected = X.assign(month=X.month.cat.codes), booster.inplace_predict(X)
    for name, frame in {"months": X, "codes": codes, "some": codes[3:6]}.items():
        frame.to_csv(f"{name}.csv", index=False)

    assert "--codes" in cli("predict old.json months.csv", status=2).err
    assert_allclose(cli("predict old.json codes.csv").frame.prediction, expected, 1e-6)
    assert_allclose(cli("predict old.json some.csv --codes").frame.prediction, expected[3:6], 1e-6)
