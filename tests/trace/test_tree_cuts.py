"""With `approx` each tree has its own cuts. A trace and its tools must know which."""

import base64
import gzip
import io
import json

import numpy as np
import pytest
import xgboost as xgb

import glassboost as gb
from glassboost.analysis.report.histograms import packed_histograms
from glassboost.analysis.text import exact
from glassboost.analysis.view import RunView
from tests.trace.runs import assert_same_bits, get, record
from tests.watching import Log, mixed_table

HIST = {"objective": "binary:logistic", "max_bin": 16, "max_depth": 3}
APPROX = HIST | {"tree_method": "approx"}
FOREST = APPROX | {"subsample": 0.7, "num_parallel_tree": 2}


def matrix(kind=gb.DMatrix, **options):
    X, y = mixed_table(900)
    return kind(X, y > 1, **options)


def watched(path, params, level="summary", data=None):
    log = Log()
    return record(
        path, params, data or matrix(), level=level, callbacks=[gb.Observer(log.append)]
    ), log


def events_of_bins(log):
    keywords = ("quantile_sketch", "histogram", "split_candidates")
    return [event for event in log if event.keyword in keywords]


def test_a_full_trace_stores_each_trees_sketch(tmp_path):
    trace, log = watched(tmp_path, FOREST, "full")
    assert len(log.events("quantile_sketch")) == 7
    for event in events_of_bins(log):
        assert_same_bits(get(trace, event), event.array, event.keyword)


def test_a_summary_trace_has_a_digest_a_tree_and_recomputes_the_rest(tmp_path):
    params = {name: value for name, value in FOREST.items() if name != "max_bin"}
    bare, log = watched(tmp_path, params, data=matrix(gb.QuantileDMatrix, max_bin=16))

    assert len(set(bare.table("tree_cuts")["digest"].to_pylist())) == 6
    assert not (tmp_path / "arrays").exists()
    with pytest.raises(gb.GlassboostError, match=r"iteration 1, tree 1.*data=dtrain"):
        bare.get("quantile_sketch", 1, 1)
    trace = gb.open_trace(tmp_path, matrix())
    for event in reversed(events_of_bins(log)):
        assert_same_bits(get(trace, event), event.array, event.keyword)


def test_a_run_that_switches_methods_is_recomputed_and_parts_where_it_switches(tmp_path):
    class Switch(gb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            model.set_param("tree_method", "approx" if epoch == 2 else "hist")

    log = Log()
    record(tmp_path / "b", HIST, matrix(), 4, callbacks=[Switch(), gb.Observer(log.append)])
    trace = gb.open_trace(tmp_path / "b", matrix())

    for event in events_of_bins(log):
        assert_same_bits(get(trace, event), event.array, event.keyword)
    assert_same_bits(trace.get("quantile_sketch", 3), trace.get("quantile_sketch"))
    first = gb.diff(record(tmp_path / "a", HIST, matrix(), 4), trace).first
    assert (first.stage, first.iteration, first.parameters) == ("cuts", 2, ("tree_method",))


@pytest.mark.parametrize("level", ["summary", "full", "private"])
def test_hist_and_approx_part_at_the_first_tree_with_other_cuts(tmp_path, level):
    a = record(tmp_path / "a", HIST, matrix(), level=level)
    b, log = watched(tmp_path / "b", APPROX, level)

    first = gb.diff(a, b).first

    # In round 0 all hessians are equal, and so are the cuts.
    assert (first.stage, first.iteration, first.tree) == ("cuts", 1, 0)
    assert first.parameters == ("tree_method",)
    assert "B takes this tree's cuts under its hessians" in first.cause
    if level == "full":
        own, moved = (log.array("quantile_sketch", iteration=i)[:, 1] for i in (None, 1))
        at = (own != moved).argmax()
        assert first.feature == "f0"
        assert (
            f"{exact(np.float32(own[at]))} in A and {exact(np.float32(moved[at]))}" in first.cause
        )


@pytest.mark.parametrize("level", ["summary", "private"])
@pytest.mark.parametrize(
    ("change", "stage"),
    [
        ({"nthread": 2}, None),
        ({"seed": 1}, "sampling"),
        ({"max_bin": 20}, "cuts"),
        ({"scale_pos_weight": 3, "base_score": 0.5}, "gradient"),
        ({"gamma": 9}, "split"),
        ({"eta": 0.1}, "leaf"),
    ],
    ids=str,
)
def test_two_approx_runs_part_at_the_cause_and_not_at_its_cuts(tmp_path, change, stage, level):
    params = FOREST | {"base_score": 0.5}
    a = record(tmp_path / "a", params, matrix(), level=level)
    b = record(tmp_path / "b", params | change, matrix(), level=level)
    first = gb.diff(a, b).first
    assert (first and first.stage) == stage


def test_hist_and_approx_do_not_part_on_a_constant_hessian(tmp_path):
    a, b = (record(tmp_path / m, {"tree_method": m}, matrix()) for m in ("hist", "approx"))
    assert gb.diff(a, b).first is None


def test_a_hist_model_of_xgboost_parts_from_approx_at_the_cuts(tmp_path):
    theirs = xgb.train(HIST | {"tree_method": "hist"}, matrix(xgb.DMatrix), 6)
    replayed = gb.replay(theirs, matrix(), tmp_path / "a")
    ours = record(tmp_path / "b", APPROX, matrix(), 6)
    assert gb.diff(replayed, ours).first.stage == "cuts"


def test_a_private_trace_holds_neither_a_trees_cuts_nor_their_plain_digest(tmp_path):
    plain = record(tmp_path / "a", FOREST, matrix())
    private = record(tmp_path / "b", FOREST, matrix(), level="private")

    digests = [set(run.table("tree_cuts")["digest"].to_pylist()) for run in (plain, private)]
    assert len(digests[1]) == 6
    assert not digests[0] & digests[1]
    thresholds = private.nodes["threshold"].to_numpy()
    assert (thresholds % 1 == 0).all()
    with pytest.raises(gb.GlassboostError, match="private trace stores no arrays"):
        private.get("quantile_sketch", 1)
    assert gb.diff(plain, private).first is None


@pytest.mark.parametrize("is_stored", [False, True])
def test_the_report_labels_a_histogram_with_its_own_trees_cuts(tmp_path, is_stored):
    log = Log()
    recorder = gb.Recorder(tmp_path, "full", "histogram") if is_stored else gb.Recorder(tmp_path)
    gb.train(FOREST, matrix(), 3, callbacks=[recorder, gb.Observer(log.append)])
    trace = gb.open_trace(tmp_path, None if is_stored else matrix())

    packed = packed_histograms(RunView(trace), [2], 1, 10**7, [])

    for tree in range(2):
        labels = json.loads(gzip.decompress(base64.b64decode(packed[f"2/{tree}"])))["labels"]["0"]
        cuts = log.array("quantile_sketch", iteration=2, tree=tree)[:15, 1].astype(np.float32)
        assert labels[:-1] == [f"< {exact(cut)}" for cut in cuts]
    gb.report(trace, tmp_path / "report.html")
    assert "each tree takes its own cuts" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_why_finds_the_split_that_a_deeper_tree_makes_on_that_trees_cuts(tmp_path):
    booster = gb.train(APPROX | {"max_depth": 1}, matrix(), 2, callbacks=[gb.Recorder(tmp_path)])
    log = Log()
    watchers = [gb.Observer(log.append, "tree")]
    gb.train(APPROX | {"max_depth": 2}, matrix(), 1, xgb_model=booster[:1], callbacks=watchers)

    answer = gb.why(gb.open_trace(tmp_path, matrix()), iteration=1, tree=0, node=1)

    assert exact(log.array("tree")["threshold"][1]) in str(answer)


def test_the_doctor_blames_the_bins_of_approx_only_when_they_are_few(tmp_path):
    def codes(method, max_bin):
        X, y = mixed_table(3000)
        params = HIST | {"tree_method": method, "max_bin": max_bin}
        data, valid = gb.DMatrix(X[:2000], y[:2000] > 1), gb.DMatrix(X[2000:], y[2000:] > 1)
        trace = record(tmp_path / f"{method}{max_bin}", params, data, 15, [(valid, "valid")])
        return {finding.code for finding in gb.doctor(trace).findings}

    assert codes("approx", 256) <= codes("hist", 256)
    assert "coarse-bins" in codes("approx", 4)


def test_the_text_export_of_a_full_trace_is_the_live_log(tmp_path):
    live = io.StringIO()
    trace = record(
        tmp_path / "run", FOREST, matrix(), level="full", callbacks=[gb.TextObserver(live)]
    )
    gb.export(trace, tmp_path / "run.txt", "text")

    def sketches(text):
        return [line for line in text.splitlines() if line.startswith("quantile_sketch")]

    assert len(sketches(live.getvalue())) == 7
    assert sketches((tmp_path / "run.txt").read_text()) == sketches(live.getvalue())
