import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import glassboost as gb
from glassboost.model import files
from glassboost.training.callbacks import CallbackList
from glassboost.training.environment import unrecorded
from glassboost.training.loop import run_rounds
from tests.watching import mixed_table
from tests.workers import on_workers

X, Y = mixed_table(80)
PARAMS = {"max_depth": 2, "nthread": 1}


class Outputs:
    def __init__(self, root):
        self.root, self.folder, self.log = root, root / "runs", root / "log.txt"

    def traces(self):
        return [gb.open_trace(path) for path in sorted(self.folder.iterdir())]

    def outline(self):
        return [(trace.iterations, trace.manifest["state"]) for trace in self.traces()]

    def logs(self):
        """Return the text of each run, from all files."""
        text = "".join(path.read_text() for path in sorted(self.root.glob("log*.txt")))
        return text.split("glassboost text log")[1:]


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    outputs = Outputs(tmp_path)
    monkeypatch.setenv("GLASSBOOST_TRACE", str(outputs.folder))
    monkeypatch.setenv("GLASSBOOST_OBSERVE", str(outputs.log))
    return outputs


@pytest.fixture
def data():
    return gb.DMatrix(X, Y)


def run_script(text, path, **variables):
    path.write_text(text)
    options = {"env": os.environ | variables, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, path], timeout=180, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_training_is_added_and_nothing_is_replaced(outputs, data):
    outputs.log.write_text("mine\n")
    booster = gb.train(PARAMS, data, 2)
    assert gb.open_trace(outputs.folder).path == outputs.folder / "run-0001"
    gb.XGBRegressor(n_estimators=3, max_depth=2).fit(X, Y)
    gb.train(PARAMS, data, 2)

    assert outputs.outline() == [(range(n), "complete") for n in (2, 3, 2)]
    with unrecorded():
        plain = gb.train(PARAMS, data, 2).save_raw("json")
    assert files.dumps(outputs.traces()[0].model, "json") == booster.save_raw("json") == plain
    first, second, third = outputs.logs()
    assert first == third != second
    assert outputs.log.read_text().startswith("mine\n")
    with pytest.raises(gb.GlassboostError, match="holds 3 runs"):
        gb.open_trace(outputs.folder)


def test_every_fold_is_recorded(outputs, data):
    table = gb.cv(PARAMS, data, 2, nfold=3)
    scores = [t.select("metrics", dataset="test")["value"].to_numpy() for t in outputs.traces()]
    assert np.array_equal(np.mean(scores, axis=0), table["test-rmse-mean"])
    assert len(set(outputs.logs())) == 3


def test_runs_on_threads_at_once_stay_whole(outputs):
    barrier = threading.Barrier(3, timeout=120)

    def train(_):
        in_step = gb.Observer(lambda event: barrier.wait(), "gradient")
        gb.train(PARAMS, gb.DMatrix(X, Y), 2, callbacks=[in_step])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(train, range(3)))
    assert outputs.outline() == [(range(2), "complete")] * 3
    assert outputs.logs() == [outputs.logs()[0]] * 3


def test_workers_make_one_trace(outputs):
    def job(collective):
        data = gb.DMatrix(X[collective.rank :: 2], Y[collective.rank :: 2])
        run_rounds(gb.Booster(PARAMS), data, 2, [], CallbackList([]), collective=collective)

    on_workers(2, job)
    assert [trace.to_dict()["n_rows"] for trace in outputs.traces()] == [80]
    assert len(outputs.logs()) == 1


def test_a_loop_of_updates_is_one_run_that_ends_with_its_booster(outputs, data):
    gb.train(PARAMS, data, 3)
    booster = gb.Booster(PARAMS, [data])
    for iteration in range(3):
        booster.update(data, iteration)
    booster.reset()
    booster.boost(data, 3, Y, np.ones(80))
    with pytest.raises(gb.GlassboostError):
        booster.boost(data, 4, Y * np.nan, np.ones(80))
    booster.update(data, 4)
    del booster
    gc.collect()

    ends = [(range(3, 4), "failed"), (range(4, 5), "complete")]
    assert outputs.outline() == [(range(3), "complete")] * 2 + ends
    trained, by_hand = outputs.traces()[:2]
    assert by_hand.nodes.equals(trained.nodes)
    assert len(outputs.logs()) == 4


def test_a_callback_may_still_reset_the_model(outputs, data):
    class Reset(gb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            return epoch == 1 and not model.reset()

    gb.train(PARAMS, data, 3, callbacks=[Reset()])
    assert outputs.outline() == [(range(2), "complete"), (range(2, 3), "complete")]


def test_recomputing_is_not_recorded(outputs, data):
    gb.train(PARAMS, data, 2)
    assert gb.open_trace(outputs.folder, data).get("histogram", 1).any()
    assert len(outputs.traces()) == len(outputs.logs()) == 1


def test_child_processes_and_loops_that_last_until_exit_are_recorded(outputs, tmp_path):
    script = """if True:
        import multiprocessing
        import glassboost as gb
        kept = []

        def loop(n_rounds):
            data = gb.DMatrix([[0], [1], [2]], [0, 1, 5])
            kept.append(gb.Booster({"nthread": 1}, [data]))
            for iteration in range(n_rounds):
                kept[-1].update(data, iteration)

        if __name__ == "__main__":
            loop(1)
            methods = multiprocessing.get_all_start_methods()
            for method in ("spawn", "fork" if "fork" in methods else "spawn"):
                child = multiprocessing.get_context(method).Process(target=loop, args=(2,))
                child.start()
                child.join()
    """
    run_script(script, tmp_path / "script.py")
    assert outputs.outline() == [(range(n), "complete") for n in (1, 2, 2)]
    assert [log.count("\nend: complete\n") for log in outputs.logs()] == [1, 1, 1]


def test_without_the_variables_nothing_is_loaded(tmp_path):
    script = """if True:
        import sys
        import glassboost as gb
        data = gb.DMatrix([[0], [1], [2]], [0, 1, 5])
        gb.train({}, data, 1).update(data, 1)
        print(sorted({"glassboost.trace", "glassboost.observers"} & set(sys.modules)))
    """
    output = run_script(script, tmp_path / "script.py", GLASSBOOST_TRACE="", GLASSBOOST_OBSERVE="")
    assert output == "[]\n"


@pytest.mark.parametrize("variable", ["GLASSBOOST_TRACE", "GLASSBOOST_OBSERVE"])
def test_a_useless_setting_is_named(variable, data, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv(variable, str(tmp_path / "file" / "below"))
    with pytest.raises(gb.GlassboostError, match=variable):
        gb.train(PARAMS, data, 1)
