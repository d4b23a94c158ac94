import io
import json
import re

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score

import glassboost as gb
from glassboost.training.callbacks import CallbackList
from glassboost.training.loop import run_rounds
from tests.trace.runs import CASES, case
from tests.watching import as_sparse, mixed_table, watch
from tests.workers import on_workers


def log_of(params, data, rounds=2, callbacks=(), obj=None, **options):
    stream = io.StringIO()
    gb.train(
        params, data, rounds, obj=obj, callbacks=[gb.TextObserver(stream, **options), *callbacks]
    )
    return stream.getvalue()


def section(log, title):
    found = re.search(rf"^{re.escape(title)}.*\n((?:  .*\n)*)", log, re.MULTILINE)
    return [line[2:] for line in found[1].splitlines()]


@pytest.fixture
def data():
    return gb.DMatrix(*mixed_table(60))


@pytest.mark.parametrize("name", CASES)
def test_equal_runs_give_equal_bytes_on_any_number_of_threads(name, tmp_path):
    for nthread in (1, 2):
        params, data = case(name)
        observer = gb.TextObserver(tmp_path / f"{nthread}.txt", limit=20)
        gb.train(params | {"nthread": nthread}, data, 2, callbacks=[observer])
    assert (tmp_path / "1.txt").read_bytes() == (tmp_path / "2.txt").read_bytes()
    assert (tmp_path / "1.txt").read_text("utf-8").endswith("end: complete\n")


def test_other_observers_do_not_change_the_log():
    params, data = case("multiclass")
    options = {"keywords": ["sample", "tree", "position"], "limit": 5}
    node_by_node = gb.Observer(lambda event: None, "histogram")
    assert log_of(params, data, **options) == log_of(params, data, 2, [node_by_node], **options)


def test_values_and_trees_read_back_exactly():
    params, data = case("multiclass")
    log, (_, events) = log_of(params, data), watch(params, data)
    for keyword, title in [("gradient", ""), ("histogram", " tree=4 node=0"), ("loss", "")]:
        expected = events.arrays(keyword, iteration=1, **({"tree": 4, "node": 0} if title else {}))[
            0
        ]
        rows = [line.split()[1:] for line in section(log, f"{keyword} iteration=1{title}:")]
        assert np.array(rows, float).astype(expected.dtype).tobytes() == expected.tobytes()
    nodes = json.loads("".join(section(log, "tree iteration=1 tree=5:")))
    expected = events.array("tree", iteration=1, tree=5)
    assert [tuple(node["categories"]) for node in nodes] == expected["categories"].tolist()
    for field in ("threshold", "gain", "leaf_value", "hess", "left", "stop_reason"):
        found = np.array([node[field] for node in nodes], expected[field].dtype)
        assert np.array_equal(found, expected[field])


def test_limit_cuts_vectors_but_a_change_beyond_it_still_shows():
    X, y = mixed_table(60)
    first = log_of({}, gb.DMatrix(X, y), keywords=["label", "tree"], limit=3)
    y[-1] += 1
    second = log_of({}, gb.DMatrix(X, y), keywords="label", limit=3)
    *values, rest = section(first, "label")
    assert [np.float32(line.split()[1]) for line in values] == list(y[:3].astype("f4"))
    assert rest.startswith("... 57 more")
    assert section(second, "label")[:3] == values
    assert section(second, "label")[3] != rest
    assert len(json.loads("".join(section(first, "tree")))) > 3


def test_sparse_input_lists_the_cells_that_are_present():
    X = np.array([[0, np.nan, 0.1], [np.nan] * 3, [np.nan, 2, 3]], "f4")
    log = log_of({}, gb.DMatrix(as_sparse(X), [0, 1, 9]), keywords="input", limit=3)
    assert section(log, "input: sparse")[:2] == ["0: 0=0.0 2=0.1", "2: 1=2.0"]


def test_a_name_cannot_forge_a_line():
    X, y = mixed_table(60)
    name = 'a\nend: "complete" 東京'
    log = log_of({}, gb.DMatrix(X[:, :1], y, feature_names=[name]), keywords=[])
    assert json.loads(section(log, "features")[0].removeprefix("0: ")) == name


def test_a_changed_parameter_is_shown_in_its_round(data):
    log = log_of({}, data, 3, [gb.callback.LearningRateScheduler([0.5] * 3)], keywords=[])
    assert log.endswith(
        "iteration 0\niteration 1\nparameters\n  eta: 0.5\niteration 2\nend: complete\n"
    )


def test_a_failed_run_keeps_the_round_that_broke(data, tmp_path):
    def objective(margin, data):
        return np.full(60, np.nan), np.ones(60)

    observer = gb.TextObserver(tmp_path / "log", "gradient")
    with pytest.raises(gb.GlassboostError, match="round 0"):
        gb.train({}, data, obj=objective, callbacks=[observer])
    assert (tmp_path / "log").read_text().endswith("  59: nan\nend: failed\n")


def test_a_file_is_replaced_by_the_first_run_and_extended_by_the_next(data, tmp_path):
    (path := tmp_path / "log").write_text("old")
    observer = gb.TextObserver(path, "tree")
    for _ in range(2):
        gb.train({}, data, 2, callbacks=[observer])
    assert path.read_text() == 2 * log_of({}, data, keywords="tree")


def test_the_clones_of_an_estimator_share_its_log(tmp_path):
    observer = gb.TextObserver(tmp_path / "log", "tree")
    cross_val_score(gb.XGBRegressor(n_estimators=1, callbacks=[observer]), *mixed_table(60), cv=3)
    assert (tmp_path / "log").read_text().count("end: complete") == 3


def test_only_the_first_worker_writes():
    X, y = mixed_table(60)

    def job(collective):
        stream, share = io.StringIO(), slice(collective.rank, None, 2)
        watchers = CallbackList([gb.TextObserver(stream, ["profile", "tree"])])
        data = gb.DMatrix(X[share], y[share])
        run_rounds(gb.Booster({"nthread": 1}), data, 2, [], watchers, collective=collective)
        return stream.getvalue()

    assert on_workers(2, job) == [log_of({}, gb.DMatrix(X, y), keywords=["profile", "tree"]), ""]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((None,), "path or a text stream"),
        ((io.BytesIO(),), "text stream"),
        (("log", "gradients"), "Did you mean 'gradient'"),
        (("log", None, -1), "limit"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(gb.GlassboostError, match=cause):
        gb.TextObserver(*arguments)


def test_a_path_that_cannot_be_written_is_named(data, tmp_path):
    with pytest.raises(gb.GlassboostError, match=re.escape(f"text log {tmp_path}")):
        gb.train({}, data, callbacks=[gb.TextObserver(tmp_path)])
