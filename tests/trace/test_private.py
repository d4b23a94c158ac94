"""A private trace, its report and its exports give no row away, and can still be compared."""

import itertools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xgboost

import glassboost as gb
from glassboost.foundation.hashing import hash_of
from glassboost.testing.baselines import TrainingBaseline
from glassboost.trace import writer
from glassboost.trace.private_view import as_private
from tests.trace import runs
from tests.trace.payroll import PARAMS, cells, leaks, matrix, payroll, record

FIXTURES = Path(__file__).parent / "fixtures"
OLD, NEW = FIXTURES / "private-version-1", FIXTURES / "private-version-2"
X, y = payroll()
# The outlier makes a private trace withhold every total, which would leave little to test.
ORDINARY = np.minimum(y, 391_234.5)
WEIGHTS = np.where(np.arange(200) == 3, 3.7625, 1 + np.arange(200) % 9 / 7.3)
SUMS = ("grad", "hess", "weight", "leaf_value")

pytestmark = pytest.mark.filterwarnings("ignore:.*(offset-mismatch|no-signal|splits-blocked)")

RUNS = {
    "plain": ({}, {}),
    "weights and offsets": ({}, {"weight": WEIGHTS, "base_margin": ORDINARY[::-1] / 3}),
    "sampled rows": ({"subsample": 0.5, "num_parallel_tree": 2}, {}),
    "sampled by gradient": ({"subsample": 0.5, "sampling_method": "gradient_based"}, {}),
    "idle rows": ({"min_child_weight": 0}, {"weight": np.arange(200) % 4 == 1}),
    "median": ({"objective": "reg:quantileerror", "quantile_alpha": 100 / 201}, {}),
    "refused splits": ({"gamma": 1e10, "grow_policy": "lossguide"}, {}),
}


def small_sums(summary):
    """Every number that a summary trace has about a node of under 20 rows, or a split into one."""
    found = []
    for nodes in trees_of(summary):
        for node in nodes:
            if node["n_rows"] < 20:
                found += [node[name] for name in ("grad", "weight", "leaf_value", "gain")]
                found.append(nodes[node["parent"]]["gain"])
    return [value for value in found if value % 1]


def trees_of(trace):
    rows = trace.nodes.to_pylist()
    return [[*tree] for _, tree in itertools.groupby(rows, lambda n: (n["iteration"], n["tree"]))]


def all_that_is_shared(trace, out):
    out.mkdir()
    gb.report(trace, out / "report.html")
    for kind in ("csv", "text", "tensorboard"):
        gb.export(trace, out / kind, kind)
    answers = [gb.doctor(trace)]
    if trace.is_redacted:
        answers += [
            gb.why(trace, iteration=0, node=node)
            for node in (None, *range(len(trees_of(trace)[0])))
        ]
        answers += [gb.why(trace, feature=name) for name in range(trace.schema.n_columns)]
    (out / "answers.txt").write_text("\n".join(map(str, answers)))
    return out


@pytest.mark.parametrize(
    ("name", "labels"), [("plain", y), *((name, ORDINARY) for name in RUNS)], ids=["outlier", *RUNS]
)
def test_no_file_holds_a_cell_a_name_a_threshold_or_a_small_sum(tmp_path, name, labels):
    params, info = RUNS[name]
    summary = record(tmp_path / "summary", "summary", matrix(X, labels, **info), **params)
    trace = record(tmp_path / "private", "private", matrix(X, labels, **info), **params)
    secrets = [
        *cells(X, labels),
        *small_sums(summary),
        *summary.cuts.values[summary.cuts.values > 300],
    ]
    secrets += [value for values in info.values() for value in values if value % 1]

    assert len(leaks(summary.path, secrets)) > 200
    assert leaks(trace.path, secrets) == []
    shared = all_that_is_shared(trace, tmp_path / "shared")
    assert leaks(shared, secrets) == []
    assert not re.search(r"\bnan\b", (shared / "answers.txt").read_text())


def test_what_is_made_from_an_old_private_trace_holds_none_either(tmp_path):
    secrets = [*cells(X, y), *small_sums(gb.open_trace(OLD))]
    with_data = gb.open_trace(OLD, matrix(X, y))
    shared = all_that_is_shared(with_data, tmp_path / "shared")
    summary = record(tmp_path / "summary", "summary", eta=0.1)
    gb.report(summary, shared / "against.html", against=OLD)
    TrainingBaseline(shared, "test", tmp_path, True).check(OLD)

    assert len(leaks(OLD, secrets)) > 200
    assert leaks(shared, secrets) == []
    assert gb.diff(shared / "test", OLD).first is None


@pytest.mark.parametrize("name", RUNS)
def test_no_combination_of_a_trees_sums_isolates_fewer_than_20_rows(tmp_path, name):
    params, info = RUNS[name]
    # Without the outlier and the addresses, trees have large nodes as well as small ones.
    data = matrix(X.drop(columns="email"), np.minimum(y, 4e5), **info)
    record(tmp_path / "summary", "summary", data, evaluated=(), **params)
    summary = gb.open_trace(tmp_path / "summary", data)
    trace = record(tmp_path / "private", "private", data, evaluated=(), **params)

    for nodes in trees_of(trace):
        place = nodes[0]["iteration"], nodes[0]["tree"]
        counted = summary.get("sample", *place) & (info.get("weight", 1) > 0)
        position, members = summary.get("position", *place), {}
        for node in reversed(nodes):
            below = [members[node[side]] for side in ("left", "right") if node[side] >= 0]
            members[node["node"]] = sum(below) + (position == node["node"]) * counted
        known = [members[n["node"]] for n in nodes if any(n[s] == n[s] for s in SUMS)]
        known += [members[n["left"]] for n in nodes if n["left"] >= 0 and n["left_hess"] >= 0]
        # Rows that are in the same known sums cannot be told apart by any subtraction.
        _, sizes = np.unique(np.array(known or [counted])[:, counted], axis=1, return_counts=True)
        assert sizes.min() >= 20
        for node in nodes:
            if node["left"] >= 0 and node["gain"] == node["gain"]:
                assert min(members[node[side]].sum() for side in ("left", "right")) >= 20
    if name == "plain":
        assert np.isfinite(trace.nodes["grad"]).sum() > 10


def test_a_small_change_of_one_label_changes_next_to_no_number(tmp_path):
    """If a formula gave the label from the trace's numbers, each label would need its own."""
    features, seen = X.drop(columns="email"), set()
    for step in range(8):
        labels = np.where(np.arange(200) == 17, 380_000 + 20 * step, y)
        trace = record(tmp_path / str(step), data=matrix(features, labels), evaluated=["train"])
        tables = [trace.table(name) for name in trace.manifest["parts"]]
        shown = [t.select([c for c in t.column_names if "digest" not in c]) for t in tables]
        seen.add(str([table.to_pydict() for table in shown]))
    assert len(seen) <= 4


def digests(trace):
    tables = map(trace.table, trace.manifest["parts"])
    kept = [t[c] for t in tables for c in t.column_names if re.search("(?<!columns_)digest", c)]
    return {digest for column in kept for digest in column.to_pylist()} - {0}


def test_no_digest_confirms_a_guess_at_a_value(tmp_path):
    summary, trace = (record(tmp_path / level, level) for level in ("summary", "private"))
    other = record(tmp_path / "other", data=matrix(X.assign(bonus=X["bonus"] * 2), y))

    # In a summary trace, the one bonus is its column's digest less those of the zeros.
    bits = [3 << 32 | int(np.float32(value).view("u4")) for value in (0, 7_654.321)]
    bonus, (zero, paid) = summary.get("profile")[3], map(int, hash_of(np.array(bits, "u8")))
    assert (int(bonus["n_zero"]) * zero + paid) % 2**64 == bonus["digest"]
    assert trace.get("profile")[3]["digest"] == 0
    assert not digests(trace) & digests(summary)
    # Whoever is wrong about any one cell computes none of the digests of leaves or few cuts.
    of_few_cuts = trace.select("profiles", dataset=None)["cuts_digest"].to_pylist()[3:]
    assert not {*trace.nodes["leaf_digest"].to_pylist(), *of_few_cuts} & digests(other)


@pytest.mark.parametrize("is_class", [False, True])
@pytest.mark.parametrize("kind", ["ages", "ids", "salaries"])
def test_a_right_guess_at_a_column_and_the_labels_matches_no_digest(tmp_path, kind, is_class):
    rng = np.random.default_rng(0)
    column = {"ages": rng.integers(43, 81, 200), "ids": np.arange(200), "salaries": X["salary"]}
    column = np.asarray(column[kind])
    labels = column > np.median(column) if is_class else ORDINARY
    tables = [np.c_[column, rng.random((200, 2))] for _ in range(2)] + [column[:, None]]
    # Beside one other column, a digest of "the others" is of this column and the labels alone.
    if is_class and kind != "salaries":
        tables += [np.c_[column, rng.random(200)] for _ in range(2)]
    found = [
        digests(record(tmp_path / str(at), data=matrix(table, labels), evaluated=()))
        for at, table in enumerate(tables)
    ]
    assert all(found)
    assert not any(one & other for one, other in itertools.combinations(found, 2))


def totals(trace, dataset=None):
    """Every finite number that sums over the gradients, losses or predictions of a set."""
    columns = {"metrics": ["value"], "calibration": ["mean_label", "mean_output", "weight"]}
    if dataset is not None:
        found = [trace.select(t, dataset=dataset)[c] for t in columns for c in columns[t]]
    else:
        columns |= {
            "rounds": ["loss", "dispersion", "attainable_gain"],
            "summaries": ["mean", "mean_abs", "percentiles", "label_correlation"],
            "nodes": [*SUMS, "gain", "left_hess", "right_hess"],
            "candidates": ["gain", "left_hess"],
        }
        found = [trace.table(t)[c] for t in columns for c in columns[t]]
    numbers = np.concatenate([np.ravel(column.to_pylist()) for column in found])
    return numbers[np.isfinite(numbers) & (numbers != 0)]


@pytest.mark.parametrize("n_extreme", [1, 7])
@pytest.mark.parametrize("role", ["label", "weight", "base_margin"])
@pytest.mark.parametrize("dataset", [None, "valid"])
def test_totals_that_a_few_rows_dominate_are_withheld(tmp_path, dataset, role, n_extreme):
    rng, sets = np.random.default_rng(0), {}
    for name in (None, "valid"):
        info = {each: rng.normal(4000, 800, 400) for each in ("label", role)}
        if name == dataset:
            info[role][:n_extreme] = 8_765_432
        sets[name] = gb.DMatrix(rng.random((400, 2)), **info)
    evals, recorder = [(sets["valid"], "valid")], gb.Recorder(tmp_path / "run", "private")
    gb.train({"max_depth": 2}, sets[None], 2, evals, verbose_eval=False, callbacks=[recorder])
    trace = gb.open_trace(recorder.path)

    assert len(totals(trace, dataset)) == 0
    assert (len(totals(trace)) > 0) == (dataset == "valid")
    profile = trace.select(
        "meta_profiles", dataset=dataset, role=role.replace("base_margin", "offset")
    )
    assert np.isnan([profile["mean"][0].as_py(), profile["std"][0].as_py()]).all()
    assert any("extreme" in reason for reason in gb.doctor(trace).not_checked.values())


@pytest.mark.parametrize(("n_claims", "is_shown"), [(12, False), (100, True)])
def test_labels_that_are_mostly_zero_keep_their_totals_unless_few_are_not(
    tmp_path, n_claims, is_shown
):
    rng = np.random.default_rng(0)
    labels = np.append(rng.exponential(900, n_claims), np.zeros(1000 - n_claims))
    trace = record(tmp_path, data=gb.DMatrix(rng.random((1000, 2)), labels), evaluated=())
    assert np.isfinite(trace.table("rounds")["loss"]).all() == is_shown


def test_a_node_whose_sum_one_row_would_dominate_has_none(tmp_path):
    """The label is too small to dominate the whole set's totals."""
    rng = np.random.default_rng(0)
    features, labels = rng.random((40_000, 1)), rng.normal(0, 1, 40_000)
    labels[features.argmax()] = 40
    data = gb.DMatrix(features, labels)
    trace = record(tmp_path, data=data, evaluated=(), max_bin=1024, min_child_weight=20)
    sizes, is_shown = trace.nodes["n_rows"].to_numpy(), np.isfinite(trace.nodes["grad"])

    assert is_shown.any() and ((sizes >= 20) & (sizes < 100)).any()
    assert sizes[is_shown].min() >= 1000


@pytest.mark.parametrize(("smallest", "kept"), [(2e5, {"mape", "mae"}), (0.0123, {"mae"})])
def test_a_relative_error_that_a_tiny_label_dominates_is_withheld(tmp_path, smallest, kept):
    data = matrix(X, np.where(np.arange(200) == 17, smallest, y))
    trace = record(tmp_path, data=data, eval_metric=["mape", "mae"])
    assert set(trace.metrics["name"].to_pylist()) == kept


def test_whole_number_labels_and_small_sets_are_not_counted_out(tmp_path):
    ages = 18 + np.arange(200) * 7 % 60
    data, recorder = matrix(X, ages), gb.Recorder(tmp_path, "private")
    evals = [(matrix(X[:19], ages[:19]), "few"), (matrix(X[1:], ages[1:]), "all but one")]
    gb.train({}, data, 3, evals, verbose_eval=False, early_stopping_rounds=9, callbacks=[recorder])
    trace = gb.open_trace(tmp_path)

    assert trace.table("datasets")["class_counts"].to_pylist() == [[], [], []]
    assert trace.attributes.keys() == {"best_iteration"}
    for name in ("metrics", "profiles", "meta_profiles", "bin_counts", "calibration"):
        assert not trace.table(name)["dataset"].drop_null()
    assert min(trace.table("calibration")["n_rows"].to_pylist()) >= 20
    assert sum(trace.table("calibration")["n_rows"].to_pylist()) == 200


def test_of_two_sets_that_differ_by_a_row_only_one_is_described(tmp_path):
    parts = {"other": slice(150, 200), "more": slice(100, 151), "less": slice(100, 150)}
    evals = [(matrix(X[rows], y[rows]), name) for name, rows in parts.items()]
    recorder = gb.Recorder(tmp_path, "private")
    data = matrix(X[:100], ORDINARY[:100])
    gb.train(PARAMS, data, 1, evals, verbose_eval=False, callbacks=[recorder])

    assert gb.open_trace(tmp_path).metrics["dataset"].to_pylist() == ["other", "less"]


@pytest.mark.parametrize("n_rows", [1, 19])
def test_a_tiny_run_shows_no_number_and_is_still_compared(tmp_path, n_rows):
    a, b = (
        record(tmp_path / str(eta), data=matrix(X[:n_rows], y[:n_rows]), base_score=0, eta=eta)
        for eta in (0.3, 0.2)
    )
    for name in ("nodes", "summaries", "meta_profiles", "rounds"):
        for column in {*a.table(name).column_names} & {*SUMS, "mean", "std", "mean_abs", "loss"}:
            assert np.isnan(a.table(name)[column]).all()
    assert gb.diff(a, b).first.stage == "leaf"
    assert leaks(all_that_is_shared(a, tmp_path / "shared"), cells(X, y)) == []


def test_a_failed_run_keeps_no_message_and_a_resumed_one_no_model(tmp_path):
    start = gb.train(PARAMS, matrix(X, y), 2)
    start.set_attr(owner="secret-owner")

    def objective(margin, data):
        raise ValueError(f"secret-row: {y[17]}")

    with pytest.raises(ValueError, match="secret"):
        recorder = gb.Recorder(tmp_path / "failed", "private")
        gb.train(PARAMS, matrix(X, y), obj=objective, xgb_model=start, callbacks=[recorder])
    recorder = gb.Recorder(tmp_path / "resumed", "private")
    gb.train(PARAMS, matrix(X, y), 1, xgb_model=start, callbacks=[recorder])

    assert gb.open_trace(tmp_path / "failed").manifest["error"] == "ValueError"
    assert leaks(tmp_path, cells(X, y)) == []
    assert gb.diff(tmp_path / "resumed", record(tmp_path / "whole")).first is None


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
def test_a_private_replay_holds_nothing_of_the_model_and_is_compared_by_trees(tmp_path, objective):
    rows, labels = X[:199], ORDINARY[:199]
    data = xgboost.DMatrix(rows, labels, enable_categorical=True)

    def replayed(name, level="private", **params):
        model = xgboost.train(PARAMS | {"objective": objective} | params, data, 3)
        return gb.replay(model, matrix(rows, labels), tmp_path / name, level=level)

    trace, summary = replayed("private"), replayed("summary", "summary")
    secrets = [*cells(X, y), *small_sums(summary)]
    assert leaks(trace.path, secrets) == []
    assert leaks(all_that_is_shared(trace, tmp_path / "shared"), secrets) == []
    assert gb.diff(trace, summary).first is None
    assert gb.diff(trace, replayed("eta", eta=0.1)).first.stage == "leaf"
    assert gb.diff(trace, replayed("stumps", gamma=1e15)).first.stage == "split"


@pytest.mark.parametrize("name", RUNS)
def test_recording_gives_what_the_view_of_a_summary_trace_gives(tmp_path, name):
    params, info = RUNS[name]
    data = matrix(X, ORDINARY, **info)
    summary = record(tmp_path / "summary", "summary", data, **params)
    trace, view = record(tmp_path / "a", data=data, **params), as_private(summary)

    assert view.manifest["parts"].keys() == trace.manifest["parts"].keys()
    for table in trace.manifest["parts"]:
        assert str(view.table(table).to_pydict()) == str(trace.table(table).to_pydict())


@pytest.mark.parametrize("name", runs.CASES)
def test_every_kind_of_run_is_recorded_as_it_trains_and_can_be_shown(tmp_path, name):
    params, data = runs.case(name)
    recorder, evals = gb.Recorder(tmp_path / "run", "private"), [(runs.case(name, 1)[1], "valid")]
    booster = gb.train(params, data, 3, evals, verbose_eval=False, callbacks=[recorder])
    summary = runs.record(tmp_path / "summary", params, data, evals=evals)

    assert booster.save_raw("json") == (summary.path / "model.json").read_bytes()
    assert gb.diff(recorder.path, summary).first is None
    secrets = [value for value in data.get_data().data if value % 0.125]
    assert leaks(all_that_is_shared(gb.open_trace(recorder.path), tmp_path / "out"), secrets) == []


def test_codes_that_are_the_cells_own_values_are_numbered_anew(tmp_path):
    offices = np.array([4711, 815, 60_123], np.float32)[np.arange(200) % 3]
    data = matrix(offices[:, None], y, feature_types=["c"])
    trace = record(tmp_path, data=data, evaluated=())

    assert trace.table("cuts")["cut"].to_pylist() == [0, 1, 2]
    assert trace.table("bin_counts")["n_rows"].to_pylist() == [67, 67, 66]
    assert trace.get("node", 0)["categories"].item() in [(0,), (1, 2)]  # 815 from the others.
    assert trace.get("profile")["digest"] == 0


def test_a_trace_that_is_written_in_many_parts_holds_the_same(tmp_path, monkeypatch):
    whole = record(tmp_path / "whole", data=matrix(X, ORDINARY))
    monkeypatch.setattr(writer, "_MAX_WAITING_BYTES", -1)
    parted = record(tmp_path / "parted", data=matrix(X, ORDINARY))

    assert parted.manifest["parts"]["nodes"] == 3
    assert parted.manifest["private"] == whole.manifest["private"]
    for table in whole.manifest["parts"]:
        assert str(parted.table(table).to_pydict()) == str(whole.table(table).to_pydict())


def test_categories_in_any_order_are_the_runs_data():
    shuffled = X.assign(team=X["team"].cat.reorder_categories(["secret-c", "secret-a", "secret-b"]))
    assert gb.open_trace(NEW, matrix(shuffled, y)).complete


def test_both_versions_open_and_equal_a_new_run_at_every_level(tmp_path):
    old, new = gb.open_trace(OLD, matrix(X, y)), gb.open_trace(NEW, matrix(X, y))
    assert old.model.n_rounds == new.n_iterations == 3
    assert old.get("gradient", 1).shape == (200, 1)
    assert new.get("tree", 0)["n_rows"].tolist() == old.get("tree", 0)["n_rows"].tolist()

    traces = [
        old,
        new,
        *(record(tmp_path / level, level) for level in ("private", "summary", "full")),
    ]
    for a, b in itertools.permutations(traces, 2):
        result = gb.diff(a, b)
        assert (result.first, result.notes) == (None, ())
    assert gb.diff(old, record(tmp_path / "other", reg_lambda=1.001)).first.stage == "leaf"


def test_what_needs_the_model_says_why_there_is_none():
    trace = gb.open_trace(NEW, matrix(X, y))

    for ask in (
        lambda: trace.model,
        lambda: trace.get("gradient", 0),
        lambda: gb.why(trace, row=0),
    ):
        with pytest.raises(gb.GlassboostError, match="level 'summary'"):
            ask()
    with pytest.raises(gb.GlassboostError, match="not the run's training data"):
        gb.open_trace(NEW, matrix(X, y + 1))


def test_private_runs_are_retrained_on_other_seeds_as_summary_ones_are(tmp_path):
    studies = []
    for level in ("summary", "private"):
        a, b = (record(tmp_path / f"{level}{s}", level, subsample=s) for s in (0.5, 0.8))
        studies.append(gb.diff(a, b).retrain(matrix(X, y), n_seeds=2))
    assert studies[0] == studies[1]


@pytest.mark.parametrize("entry", [None, {}, {"attributes": [], "withheld_sets": 1}])
def test_a_damaged_private_entry_is_refused(tmp_path, entry):
    path = shutil.copytree(NEW, tmp_path / "run") / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"private": entry}))

    with pytest.raises(gb.GlassboostError, match="damaged: 'private'"):
        gb.open_trace(path.parent)


def test_a_private_trace_of_xgboosts_training_holds_no_secret(tmp_path):
    data, recorder = (
        xgboost.DMatrix(X, y, enable_categorical=True),
        gb.Recorder(tmp_path, "private"),
    )
    watch = gb.xgboost.watch(data, recorder)
    xgboost.train(PARAMS, data, 3, evals=[(data, "train")], verbose_eval=False, callbacks=[watch])

    assert gb.open_trace(tmp_path).n_iterations == 3
    assert leaks(tmp_path, cells(X, y)) == []
