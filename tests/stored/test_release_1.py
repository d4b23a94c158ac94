"""What the first release stored opens whole, predicts the same, and recomputes."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import glassboost as gb
from glassboost.cli import main
from glassboost.trace import tables
from tests.data.naive import cells
from tests.stored.release_1 import (
    FIXTURES,
    RUNS,
    STORED_ARRAYS,
    huge_label_matrix,
    matrix,
    spreadsheet,
    table,
)
from tests.trace.runs import assert_same_bits

EXPECTED = json.loads((FIXTURES / "predictions.json").read_text())
TRACES = [*RUNS, "replay"]


def opened(name):
    data = "frame" if name == "replay" else name
    evals = [] if name == "replay" else [(matrix(data, 1000), "valid")]
    return gb.open_trace(FIXTURES / f"trace-{name}", matrix(data), evals)


def unpickled(name):
    return pickle.loads((FIXTURES / f"{name}.pkl").read_bytes())


@pytest.mark.versions
@pytest.mark.parametrize("name", TRACES)
def test_a_trace_recomputes_every_round(name):
    trace = opened(name)
    assert trace.complete and trace.model.n_rounds == 3
    splits = [node for node in trace.nodes.to_pylist() if node["left"] >= 0]
    assert {node["iteration"] for node in splits} == {0, 1, 2}
    for node in splits:
        place = node["iteration"], node["tree"], node["node"]
        best = trace.get("split_candidates", *place)[node["feature"]]
        assert (best["gain"], best["default_left"]) == (node["gain"], node["default_left"])
        assert_array_equal(best["threshold"], np.float32(node["threshold"]))


def test_a_trace_sampled_by_gradient_beside_a_huge_label_recomputes_its_sums():
    trace = gb.open_trace(FIXTURES / "trace-huge-label", huge_label_matrix())
    for node in trace.nodes.to_pylist():
        if node["left"] >= 0:
            candidates = trace.get("split_candidates", node["iteration"], 0, node["node"])
            assert candidates["gain"][node["feature"]] == node["gain"]


def test_recomputed_arrays_are_those_that_were_stored():
    trace = opened("frame")
    for keyword in STORED_ARRAYS:
        spans = trace.select("array_index", keyword=keyword).to_pylist()
        assert spans
        for span in spans:
            place = {k: span[k] for k in ("iteration", "tree", "node") if span[k] is not None}
            stored = trace.get(keyword, **place)
            assert_same_bits(trace._recomputer.get(keyword, place), stored, keyword)


@pytest.mark.parametrize("name", TRACES)
def test_every_tool_reads_a_trace(tmp_path, name):
    trace = opened(name)
    assert all(len(trace.table(table)) for table in ("datasets", "cuts", "nodes", "candidates"))
    assert set(tables.LAYOUTS) - {"array_index"} <= {
        path.stem for path in gb.export(trace, tmp_path / "csv")
    }
    assert gb.diff(trace, trace.path).first is None
    assert "leaf" in str(gb.why(trace, row=0)).lower()
    assert not [finding for finding in gb.doctor(trace).findings if finding.severity == "error"]
    gb.report(trace, tmp_path / "report.html")
    assert "no histograms" not in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", RUNS)
def test_a_traces_model_predicts_the_same(name):
    booster = gb.Booster(model_file=FIXTURES / f"trace-{name}" / "model.json")
    assert booster.predict(matrix(name, 1000)).tolist() == EXPECTED[name]


@pytest.mark.parametrize("name", RUNS)
def test_a_binary_matrix_is_the_matrix_that_was_saved(name):
    loaded, made = gb.DMatrix(FIXTURES / f"{name}.matrix"), matrix(name)
    assert_array_equal(cells(loaded), cells(made))
    np.testing.assert_equal(vars(loaded.meta), vars(made.meta))
    assert loaded.schema.categories == made.schema.categories
    assert (loaded.feature_names, loaded.feature_types) == (made.feature_names, made.feature_types)
    assert gb.open_trace(FIXTURES / f"trace-{name}", loaded).get("gradient", 0).any()


@pytest.mark.parametrize("name", RUNS)
def test_a_pickled_matrix_trains_and_slices_as_a_new_one(name):
    loaded, made, params = unpickled("matrices")[name], matrix(name), RUNS[name][0]
    dumps = [gb.train(params, data, 2).get_dump(with_stats=True) for data in (loaded, made)]
    assert dumps[0] == dumps[1]
    rows = np.arange(101)
    assert_array_equal(cells(loaded.slice(rows, allow_groups=True)), cells(made)[rows])


@pytest.mark.parametrize("form", ["pickle", "file"])
def test_a_booster_keeps_its_predictions_and_attributes_and_trains_on(form):
    is_pickle = form == "pickle"
    booster = unpickled("booster") if is_pickle else gb.Booster(model_file=FIXTURES / "booster.ubj")
    for each in (booster, gb.Booster(model_file=booster.save_raw())):
        assert each.predict(matrix("frame", 1000)).tolist() == EXPECTED["frame"]
        assert each.attr("note") == "mine"
        with pytest.warns(gb.GlassboostWarning, match="base_margin"):
            each.predict(gb.DMatrix(table()[0], enable_categorical=True))

    longer = gb.train(RUNS["frame"][0], matrix("frame"), 1, xgb_model=booster)
    assert longer.num_boosted_rounds() == 4
    assert longer[:3].predict(matrix("frame", 1000)).tolist() == EXPECTED["frame"]


@pytest.mark.parametrize("name", ["regressor", "classifier", "ranker", "forest"])
def test_a_pickled_estimator_predicts_the_same(name):
    estimator = unpickled(name)
    assert estimator.predict(table(1000)[0], output_margin=True).tolist() == EXPECTED[name]
    assert estimator.get_params()["max_bin"] == 8
    assert list(estimator.feature_names_in_) == list(table()[0])


def test_a_pickled_estimator_keeps_its_history_and_fits_again():
    estimator = unpickled("regressor")
    assert estimator.best_iteration == 2
    assert estimator.best_score == pytest.approx(
        estimator.evals_result()["validation_0"]["rmse"][2]
    )
    assert estimator.fit(*table(), eval_set=[table(1000)], verbose=False).score(*table()) > 0.5


def test_a_pickled_estimator_keeps_its_callbacks_and_they_still_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "checkpoints").mkdir()
    unpickled("watched").fit(*table())
    assert gb.open_trace("watched").n_iterations == 2
    assert (tmp_path / "watched.log").stat().st_size


@pytest.mark.versions
def test_a_diff_with_a_new_run_names_the_release_that_cut_otherwise(tmp_path):
    gb.train(RUNS["frame"][0], matrix("frame"), 3, callbacks=[gb.Recorder(tmp_path)])
    first = gb.diff(FIXTURES / "trace-frame", tmp_path).first
    assert first.stage == "cuts"
    assert "A was trained by glassboost 0.1" in first.cause


def test_a_classifier_keeps_its_classes():
    loaded = gb.XGBClassifier(enable_categorical=True)
    loaded.load_model(FIXTURES / "classifier.json")
    for classifier in (loaded, unpickled("classifier")):
        assert classifier.predict(table(1000)[0]).tolist() == EXPECTED["classes"]


@pytest.mark.versions
def test_a_run_of_the_command_line_reads_a_file_as_it_did(tmp_path):
    new, out = tmp_path / "new.csv", tmp_path / "out.csv"
    new.write_text(spreadsheet(1000), encoding="utf-8")
    with pytest.raises(SystemExit, match="0"):
        main(["predict", str(FIXTURES / "trace-command"), str(new), "--out", str(out)])
    assert pd.read_csv(out).equals(pd.read_csv(FIXTURES / "predictions.csv"))
