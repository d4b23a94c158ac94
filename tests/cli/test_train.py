import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import glassboost as gb
from glassboost.data.files import source
from tests.datasets import base_data, real_set, shared_path

QUICK = "--rounds 3 --param nthread=1"


def trees(model):
    is_booster = isinstance(model, gb.Booster)
    text = model.save_raw("json") if is_booster else Path(model, "model.json").read_bytes()
    found = json.loads(text)["learner"]["gradient_booster"]["model"]["trees"]
    assert any(len(tree["left_children"]) > 1 for tree in found)
    return found


def library(params, X, y, **extra):
    matrix = gb.DMatrix(X, y, enable_categorical=True, **extra)
    return gb.train(params | {"nthread": 1}, matrix, 3)


def numeric_frame(n_rows=200):
    X, y = base_data(n_rows)
    return pd.DataFrame(X, columns=list("abc")).assign(y=y)


def test_every_format_gives_one_model_file_and_the_trees_of_the_library(cli, penguins):
    penguins.to_csv("p.tsv.gz", sep="\t", index=False)
    penguins.to_csv("german.txt", sep=";", decimal=",", na_rep="?", encoding="utf-8-sig")
    penguins.astype({"island": "category"}).to_parquet("p.parquet")
    files = ["p.csv", "p.tsv.gz", "german.txt", "p.parquet"]
    for name in files:
        cli(f"train {name} --label Species --out {name}.run {QUICK}")

    assert len({Path(f"{name}.run/model.json").read_bytes() for name in files}) == 1
    label = penguins.pop("species").astype("category").cat.codes
    X = penguins.astype({"island": "category", "sex": "category"})
    assert trees("p.csv.run") == trees(
        library({"objective": "multi:softprob", "num_class": 3}, X, label)
    )


def test_adult_gives_the_trees_of_the_library(cli):
    adult = real_set("adult")
    cli(f"train --label income --out run {QUICK}", shared_path("data", "adult.csv.gz"))
    assert trees("run") == trees(library(adult.params, adult.X, adult.y))


@pytest.mark.parametrize("option", ["", "--stream"])
def test_libsvm_gives_the_trees_of_the_same_cells_in_csv(cli, option):
    frame = numeric_frame().assign(y=lambda f: (f.y > 0) + 1 * (f.y > 2), q=np.arange(200) // 10)
    frame.to_csv("d.csv", index=False)
    rows = [f"{r.y} qid:{r.q} 0:{r.a} 1:{r.b} 2:{r.c}\n" for r in frame.itertuples()]
    Path("d.gz").write_bytes(gzip.compress("".join(rows).encode()))

    cli(f"train d.csv --label y --qid q --out dense {QUICK}")
    result = cli(f"train d.gz --valid d.gz --out sparse {QUICK} {option}")

    assert "rank:ndcg" in result.err
    assert trees("sparse") == trees("dense")
    assert cli("predict sparse d.gz").out == cli("predict dense d.csv").out


def test_streaming_gives_the_same_model_and_leaves_no_pages(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_CELLS_A_BATCH", 1)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    query = np.arange(4_500) // 7
    frame = numeric_frame(4_500).assign(q=query, w=query % 3 + 1, y=lambda f: 1 * (f.y > 0))
    frame.assign(kind=[f"k{9 - q // 100}" for q in query]).to_csv("d.csv", index=False)
    line = f"train d.csv --label y --qid q --weight w --valid d.csv {QUICK}"

    cli(f"{line} --out held")
    cli(f"{line} --out streamed --stream")

    assert Path("streamed/model.json").read_bytes() == Path("held/model.json").read_bytes()
    assert not any((tmp_path / "scratch").iterdir())


def test_interleaved_and_descending_queries_are_grouped_and_scored_in_file_order(cli):
    frame = numeric_frame().assign(y=lambda f: 1 * (f.y > 0), q=19 - np.arange(200) % 20)
    frame.assign(q=[f"query {q}" for q in frame.q]).to_csv("d.csv", index=False)
    ordered = frame.sort_values("q", kind="stable")
    expected = library({"objective": "rank:ndcg"}, ordered[[*"abc"]], ordered.y, qid=ordered.q)

    cli(f"train d.csv --label y --qid q --out run {QUICK}")

    assert trees("run") == trees(expected)
    predicted = cli("predict run d.csv").frame.prediction.astype("f4")
    assert_array_equal(predicted, expected.predict(gb.DMatrix(frame[[*"abc"]])))


def test_each_column_option_reaches_the_matrix(cli):
    frame = numeric_frame().assign(
        w=np.arange(200) % 4, code=np.arange(200) % 12, leak=lambda f: f.y
    )
    frame = frame.assign(y=frame.y + frame.code % 3, offset=frame.c / 2)
    frame.to_csv("d.csv", index=False)
    X = frame[[*"abc", "code"]].astype({"code": "category"})
    expected = library({"max_depth": 3}, X, frame.y, weight=frame.w, base_margin=frame.offset)

    cli(
        "train d.csv --label y --weight w --base-margin offset --drop leak --categorical code "
        f"--param max_depth=3 --level full --out run {QUICK}"
    )

    assert trees("run") == trees(expected)
    assert gb.open_trace("run").level == "full"
    scored = gb.DMatrix(X, base_margin=frame.offset, enable_categorical=True)
    assert_array_equal(
        cli("predict run d.csv").frame.prediction.astype("f4"), expected.predict(scored)
    )


@pytest.mark.parametrize(
    ("labels", "objective", "columns"),
    [
        ([0.5, 1.5, 7], "reg:squarederror", []),
        ([1, 2, 3], "reg:squarederror", []),
        ([0, 1], "binary:logistic", []),
        ([-1, 1], "binary:logistic", ["-1", "1"]),
        ([True, False], "binary:logistic", ["False", "True"]),
        (["yes", "no"], "binary:logistic", ["no", "yes"]),
        ([0, 1, 2], "multi:softprob", ["0", "1", "2"]),
    ],
)
def test_the_objective_is_inferred_and_said(cli, labels, objective, columns):
    numeric_frame(60).assign(y=np.resize(labels, 60)).to_csv("d.csv", index=False)

    assert objective in cli(f"train d.csv --label y --valid d.csv --out run {QUICK}").err
    assert gb.open_trace("run").params["objective"] == objective
    header = list(cli("predict run d.csv").frame)
    assert header == ["prediction", *(f"probability_{name}" for name in columns)]


def test_several_labels_are_several_outputs_or_the_bounds_of_a_survival_time(cli):
    frame = numeric_frame().assign(y=lambda f: np.exp(f.y), z=lambda f: f.y * 2)
    X, upper = frame[[*"abc"]], frame.z.where(frame.c < 1, np.inf)
    frame.to_csv("d.csv", index=False)
    frame.assign(z=upper).to_csv("censored.csv", index=False)

    cli(f"train d.csv --label y --label z --out run {QUICK}")
    cli(f"train censored.csv --label y --label z --objective survival:aft --out aft {QUICK}")

    assert trees("run") == trees(library({}, X, frame[["y", "z"]]))
    assert list(cli("predict run d.csv").frame) == ["prediction_y", "prediction_z"]
    bounds = {"label_lower_bound": frame.y, "label_upper_bound": upper}
    assert trees("aft") == trees(library({"objective": "survival:aft"}, X, None, **bounds))


def test_predict_stops_at_the_round_that_early_stopping_found_best(cli):
    frame = numeric_frame(300).assign(y=lambda f: f.y + np.sin(np.arange(300) ** 2) * 3)
    frame[:200].to_csv("d.csv", index=False)
    frame[200:].iloc[:, ::-1].to_csv("v.csv", index=False)

    cli("train d.csv --label y --valid v.csv --early-stopping 3 --out run --param nthread=1")

    scores = gb.open_trace("run").metrics.to_pandas().query("dataset == 'valid'").value
    assert len(scores) == scores.argmin() + 4 < 100
    errors = cli("predict run v.csv").frame.prediction.to_numpy() - frame.y[200:].to_numpy()
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(scores.min(), rel=1e-6)  # float32


@pytest.mark.parametrize(
    ("level", "model_file"), [("summary", "run/best_model.json"), ("private", "run.model.json")]
)
def test_dart_predicts_with_the_weights_of_its_best_round(cli, level, model_file):
    frame = numeric_frame(300).assign(y=lambda f: f.y + np.sin(np.arange(300) ** 2) * 3)
    frame[:200].to_csv("d.csv", index=False)
    frame[200:].to_csv("v.csv", index=False)

    options = f"--early-stopping 5 --level {level} --param rate_drop=0.4"
    cli(f"train d.csv --label y --valid v.csv --out run {options}")

    scores = gb.open_trace("run").metrics.to_pandas().query("dataset == 'valid'").value
    shutil.copy(model_file, "alone.json")
    for model in ("run", "alone.json"):
        predictions = cli(f"predict {model} v.csv").frame.prediction.to_numpy()
        rmse = np.sqrt(np.mean((predictions - frame.y[200:].to_numpy()) ** 2))
        assert rmse == pytest.approx(scores.min(), rel=1e-6)  # float32


def test_the_summary_names_a_split_that_a_constraint_refused(cli):
    frame = pd.DataFrame({"a": np.arange(50) % 10, "y": -1.5 * (np.arange(50) % 10)})
    frame.to_csv("d.csv", index=False)
    summary = cli(
        "train d.csv --label y --out run --rounds 2 --param monotone_constraints=(1,)"
    ).out
    assert "A constraint forbids it." in " ".join(summary.split())


def test_the_summary_agrees_with_the_trace(cli, penguins):
    summary = cli(f"train p.csv --label species --out run {QUICK}").out

    nodes = gb.open_trace("run").nodes.to_pandas()
    counts = {line.split()[0]: line.split()[1] for line in summary.splitlines() if line[:2] == "  "}
    for reason, count in nodes.stop_reason.value_counts().drop("").items():
        assert counts[reason] == str(count)
    assert counts["island"] == str(((nodes.feature == 0) & (nodes.stop_reason == "")).sum())


def test_a_warning_is_a_plain_line(cli):
    Path("d.csv").write_text("day,y\n" + "20240131,0\n20240132,1\n" * 20)
    notes = cli(f"train d.csv --label y --out run {QUICK}").err.splitlines()
    assert any(line.startswith("warning: ") and "float32-collapse" in line for line in notes)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv --label species", "No such file: absent.csv"),
        (". --label species", "is a folder"),
        ("p.csv", "--label"),
        ("p.csv --label specis", "Did you mean 'species'"),
        ("p.csv --label sex", "line 5, column 'sex'"),
        ("p.csv --label species --drop species", "two roles"),
        ("p.csv --label species --weight island", "'Torgersen' is not a number"),
        ("p.csv --label species --param max_dept=3", "Did you mean 'max_depth'"),
        ("p.csv --label species --param eta", "K=V"),
        ("p.csv --label species --param eta=-1", "eta"),
        ("p.csv --label species --param eval_metric=mloglos", "Did you mean 'mlogloss'"),
        ("p.csv --label species --objective multi:sofprob", "Did you mean 'multi:softprob'"),
        ("p.csv --label species --objective mutli:softprob", "Did you mean 'multi:softprob'"),
        ("p.csv --label species --objective binary:logistic", "takes two classes"),
        ("p.csv --label species --objective reg:squarederror", "needs a label of numbers"),
        ("p.csv --label year --objective binary:logistic", "2007"),
        ("p.csv --label species --early-stopping 2", "--valid"),
        ("p.csv --label year --param eval_metric=mlogloss", "mlogloss"),
        ("p.csv --label species --valid odd.csv", "'Emperor' is not among the classes"),
        ("p.csv --label species --encoding klingon", "klingon"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(cli, penguins, arguments, cause):
    penguins.assign(species="Emperor").to_csv("odd.csv", index=False)

    result = cli(f"train {arguments} --out run", status=2)

    (error,) = [line for line in result.err.splitlines() if line.startswith("error: ")]
    assert cause in error
    assert not result.out
    assert not Path("run").exists()


def test_a_run_is_replaced_only_on_request_and_only_by_a_whole_one(cli, penguins):
    def files():
        return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    cli(f"train p.csv --label species --out run {QUICK}")
    Path("run/notes.txt").write_text("mine")
    before = files()

    assert "--overwrite" in cli("train p.csv --label island --out run", status=2).err
    cli("train p.csv --label year --param eta=1e30 --out run --overwrite", status=2)
    assert files() == before
    cli("train p.csv --label island --out run --overwrite --rounds 2")
    assert set(gb.open_trace("run").nodes["iteration"].to_pylist()) == {0, 1}
    assert Path("run/notes.txt").read_text() == "mine"
    assert not list(Path("run").glob(".*"))


def test_a_header_that_starts_with_a_hash_still_names_its_first_column(cli, penguins):
    table = penguins[["body_mass_g", "bill_length_mm"]].dropna()
    np.savetxt("saved.csv", table, delimiter=",", header=",".join(table))
    table.to_csv("plain.csv", index=False)

    for name in ("saved", "plain"):
        cli(f"train {name}.csv --label body_mass_g --rounds 2 --out {name}")

    assert cli("predict saved plain.csv").out == cli("predict plain saved.csv").out


def test_row_names_without_a_header_cell_get_advice_that_works(cli, penguins):
    text = penguins.to_csv(index_label=False)
    Path("named.csv").write_text(text)
    Path("mended.csv").write_text("," + text)

    refusal = cli("train named.csv --label species --out run", status=2)

    assert "put a ',' before the header" in refusal.err
    assert "left out column 1" in cli("train mended.csv --label species --rounds 1 --out run").err


@pytest.mark.parametrize(
    "sizes", [(93, 6, 1), (37, 37, 18, 6, 2), (5, 15, 22, 22, 17, 10, 5, 2), (70, 3, 8, 7, 4, 6)]
)
def test_whole_numbers_that_thin_out_need_an_objective(cli, sizes):
    label = np.repeat(np.arange(len(sizes)), sizes)
    numeric_frame(len(label)).assign(y=label).to_csv("d.csv", index=False)

    assert "--objective count:poisson" in cli("train d.csv --label y --out run", status=2).err
    cli(f"train d.csv --label y --out run --objective count:poisson {QUICK}")


@pytest.mark.parametrize("sizes", [(50, 40, 25), (10, 30, 90), (50, 4, 60, 45), (20,) * 10])
def test_whole_numbers_that_do_not_thin_out_are_classes(cli, sizes):
    label = np.repeat(np.arange(len(sizes)), sizes)
    numeric_frame(len(label)).assign(y=label).to_csv("d.csv", index=False)
    assert "Objective: multi:softprob" in cli(f"train d.csv --label y --out run {QUICK}").err


def test_the_index_that_pandas_saved_is_a_feature_only_on_request(cli):
    frame = numeric_frame().set_axis(pd.Index(np.arange(200) ** 2 % 7, name="id"))
    frame.to_parquet("d.parquet")

    assert "left out 'id'" in cli(f"train d.parquet --label y --out run {QUICK}").err
    cli(f"train d.parquet --label y --categorical id --out asked {QUICK}")

    assert gb.open_trace("run").schema.names == ("a", "b", "c")
    assert gb.open_trace("asked").schema.names == ("a", "b", "c", "id")
    assert len(cli("predict asked d.parquet").frame) == 200
