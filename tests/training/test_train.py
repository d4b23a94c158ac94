import gc
import pickle
import weakref

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy.special import softmax

import glassboost as gb
from glassboost.events import Listener
from glassboost.foundation.collective import ALONE
from glassboost.training.callbacks import CallbackList
from glassboost.training.loop import run_rounds
from tests.training.twins import assert_same_history, coarse_data, in_both, params_of
from tests.workers import on_workers


def run(library, task="regression", rounds=30, params=(), **options):
    data = library.DMatrix(*coarse_data(task))
    valid = library.DMatrix(*coarse_data(task, 100, seed=1))
    history = {}
    booster = library.train(
        params_of(task, **dict(params)),
        data,
        rounds,
        evals=[(data, "train"), (valid, "valid")],
        evals_result=history,
        **{"verbose_eval": False, **options},
    )
    return booster, history


def assert_same_run(ours, theirs):
    assert_same_history(ours[1], theirs[1])
    assert ours[0].num_boosted_rounds() == theirs[0].num_boosted_rounds()
    assert ours[0].attr("best_iteration") == theirs[0].attr("best_iteration")


def squared_error(margin, data):
    return margin - data.get_label(), np.ones_like(margin)


def mean_error(name):
    return lambda predictions, data: (name, np.abs(predictions - data.get_label()).mean())


@pytest.mark.parametrize(
    ("task", "params", "options"),
    [
        ("regression", {}, {}),
        ("regression", {}, {"maximize": True}),
        ("binary", {"eval_metric": ["logloss", "auc"]}, {}),
        ("softmax-forest", {}, {}),
        ("binary", {}, {"custom_metric": mean_error("mine")}),
        ("regression", {}, {"obj": squared_error}),
        ("binary", {}, {"obj": squared_error, "custom_metric": mean_error("on_margin")}),
        ("regression", {"disable_default_eval_metric": 1}, {"custom_metric": mean_error("only")}),
    ],
)
def test_scores_and_early_stopping_follow_xgboost(task, params, options):
    ours, theirs = in_both(
        lambda library: run(library, task, 25, params, early_stopping_rounds=2, **options)
    )
    assert_same_run(ours, theirs)
    assert ours[0].best_score == pytest.approx(theirs[0].best_score, abs=1e-6)


@pytest.mark.parametrize("home", [gb, xgb])
@pytest.mark.parametrize(
    "make",
    [
        lambda c: c.EarlyStopping(rounds=2, save_best=True),
        lambda c: c.EarlyStopping(rounds=2, min_delta=0.05, data_name="train", metric_name="mae"),
        lambda c: c.LearningRateScheduler([0.9 / (1 + epoch) for epoch in range(40)]),
        lambda c: c.LearningRateScheduler(lambda epoch: 0.1 * (epoch % 3)),
    ],
)
def test_callbacks_of_either_library_act_as_in_xgboost(make, home):
    options = {"rounds": 40, "params": {"eval_metric": ["mae", "rmse"], "eta": 0.6}}
    assert_same_run(
        run(gb, callbacks=[make(home.callback)], **options),
        run(xgb, callbacks=[make(xgb.callback)], **options),
    )


@pytest.mark.parametrize("verbose_eval", [True, 3, 4, False])
def test_the_printed_log_is_xgboosts(verbose_eval, capsys):
    def program(library):
        run(library, rounds=5, verbose_eval=verbose_eval)
        return capsys.readouterr().out

    ours, theirs = in_both(program)
    assert ours == theirs and bool(ours) == bool(verbose_eval)


@pytest.mark.parametrize("as_pickle", [False, True])
def test_checkpoints_have_xgboosts_names_and_hold_the_model_so_far(as_pickle, tmp_path):
    def program(library):
        folder = tmp_path / library.__name__
        folder.mkdir()
        saver = library.callback.TrainingCheckPoint(folder, as_pickle=as_pickle, interval=2)
        booster, _ = run(library, rounds=6, xgb_model=run(library, rounds=1)[0], callbacks=[saver])
        return booster, sorted(folder.iterdir())

    (booster, ours), (_, theirs) = in_both(program)
    assert [path.name for path in ours] == [path.name for path in theirs]
    last = pickle.loads(ours[-1].read_bytes()) if as_pickle else gb.Booster(model_file=ours[-1])
    assert last.save_raw() == booster[:6].save_raw()


def test_hooks_and_listeners_are_called_in_order():
    calls = []

    class Hooks(xgb.callback.TrainingCallback):
        def before_training(self, model):
            calls.append("before_training")
            return model

        def before_iteration(self, model, epoch, evals_log):
            calls.append(("before", epoch, model.num_boosted_rounds()))
            return epoch == 1

        def after_iteration(self, model, epoch, evals_log):
            calls.append(("after", epoch, len(evals_log["valid"]["rmse"])))
            return False

        def after_training(self, model):
            model.set_attr(note="set last")
            return model

    class Watcher(Listener):
        def wants(self, keyword, iteration):
            return keyword == "metric"

        def start(self, run):
            self.model = run.model

        def handle(self, event):
            calls.append(event.dataset)

        def finish(self, error):
            calls.append(self.model.attributes["note"])

    run(gb, callbacks=[Watcher(), Hooks()])
    first_round = [("before", 0, 0), "train", "valid", ("after", 0, 1)]
    assert calls == ["before_training", *first_round, ("before", 1, 1), "set last"]


def test_one_early_stopping_object_serves_several_runs():
    stopper = gb.callback.EarlyStopping(rounds=2)
    run(gb, "binary", params={"eval_metric": "auc"}, callbacks=[stopper])
    assert_same_run(run(gb, callbacks=[stopper]), run(gb, early_stopping_rounds=2))


@pytest.mark.parametrize("name", ["mape_pct", "auc_loss", "prediction_error", "ndcg_regret"])
def test_the_start_of_a_custom_metrics_name_does_not_turn_early_stopping_round(name):
    expected, _ = run(gb, custom_metric=mean_error("plain"), early_stopping_rounds=3)
    with pytest.warns(gb.GlassboostWarning, match="minimises"):
        booster, history = run(gb, custom_metric=mean_error(name), early_stopping_rounds=3)
    assert (
        booster.best_iteration == expected.best_iteration == np.argmin(history["valid"][name]) > 0
    )


def test_a_first_score_of_nan_can_be_beaten():
    scores = iter(np.repeat([np.nan, 2, 1, 3, 3], 2))
    metric = lambda *_: ("noisy", next(scores))  # noqa: E731
    assert run(gb, custom_metric=metric, early_stopping_rounds=2)[0].best_iteration == 2


def test_going_on_counts_the_best_round_from_the_start_and_forgets_a_stale_one():
    def program(library):
        return run(library, xgb_model=run(library, rounds=3)[0], early_stopping_rounds=2)

    ours, theirs = in_both(program)
    assert_same_run(ours, theirs)
    assert run(gb, rounds=1, xgb_model=ours[0])[0].attributes() == {}


@pytest.mark.parametrize("task", ["regression", "softmax-forest", "two-targets"])
@pytest.mark.parametrize("via", ["booster", "pickle", "bytes", "model.json", "model.ubj"])
def test_a_run_that_is_saved_and_resumed_equals_an_unbroken_one(task, via, tmp_path):
    params = params_of(task, subsample=0.5, colsample_bytree=0.8, colsample_bynode=0.5, seed=-7)
    data = gb.DMatrix(*coarse_data(task))
    half = gb.train(params, data, 5)
    if via.startswith("model"):
        half.save_model(start := tmp_path / via)
    else:
        start = {"booster": half, "pickle": pickle.loads(pickle.dumps(half))}.get(
            via, half.save_raw()
        )

    resumed = gb.train(params, gb.DMatrix(*coarse_data(task)), 5, xgb_model=start)

    assert resumed.save_raw("json") == gb.train(params, data, 10).save_raw("json")
    assert half.num_boosted_rounds() == 5


@pytest.mark.parametrize("width", ["num_class", "num_target"])
def test_a_custom_objective_may_have_several_outputs(width):
    def cross_entropy(margin, data):
        p = softmax(margin.astype(float), axis=1)
        return p - np.eye(3)[data.get_label().astype(int)], 2 * p * (1 - p)

    def program(library):
        data = library.DMatrix(*coarse_data("softprob"))
        return library.train(params_of(**{width: 3}), data, 3, obj=cross_entropy).predict(data)

    assert_allclose(*in_both(program), atol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("half", [0, 1])
def test_a_non_finite_custom_gradient_is_refused_with_its_round_and_row(bad, half):
    X, y = coarse_data()
    data = gb.DMatrix(X, y)

    def faulty(margin, data):
        pair = np.array(squared_error(margin, data), float)
        pair[half, 17] = bad
        return pair

    booster = gb.train(params_of(), data, 2)
    for call in (
        lambda: gb.train({}, data, 1, obj=faulty, xgb_model=booster),
        lambda: booster.update(data, 2, faulty),
        lambda: booster.boost(data, 2, *faulty(y, data)),
        lambda: gb.XGBRegressor(objective=lambda _, m: faulty(m, data)).fit(
            X, y, xgb_model=booster
        ),
    ):
        with pytest.raises(gb.GlassboostError, match=r"(?is)(?=.*round 2)(?=.*row 17)"):
            call()
    with pytest.raises(gb.GlassboostError, match=r"(?is)(?=.*round 0)(?=.*row 17)"):
        gb.cv({}, data, obj=faulty)
    booster.update(data, 2)  # The refused rounds left nothing behind.
    assert booster.save_raw() == gb.train(params_of(), data, 3).save_raw()


def test_workers_stop_together_with_the_model_of_one_process_and_one_log(capsys):
    X, y = coarse_data()
    X[:5, 1] = np.nan  # Only the first worker sees these.
    valid = coarse_data(seed=1)

    def program(collective, rows):
        data = gb.DMatrix(X[rows], y[rows])
        evals = [(gb.DMatrix(valid[0][rows], valid[1][rows]), "valid")]
        callbacks = CallbackList(None)
        callbacks.add_built_ins(verbose_eval=True, early_stopping_rounds=2, maximize=None)
        booster = gb.Booster(params_of(), [data])
        return run_rounds(booster, data, 40, evals, callbacks, collective=collective).save_raw()

    expected, log = program(ALONE, slice(None)), capsys.readouterr().out
    shares = [slice(0, 120), slice(120, 120), slice(120, None)]
    assert on_workers(3, lambda worker: program(worker, shares[worker.rank])) == [expected] * 3
    assert capsys.readouterr().out == log


def test_names_of_sets_and_metrics_may_hold_any_character():
    data, history = gb.DMatrix(*coarse_data()), {}
    options = {"custom_metric": mean_error("a b:c"), "evals_result": history, "verbose_eval": False}
    gb.train({}, data, 1, [(data, "held-out set")], **options)
    assert list(history["held-out set"]) == ["rmse", "a b:c"]


def test_the_result_keeps_no_data_and_the_arguments_are_left_alone():
    params, callbacks = params_of(eval_metric=["mae"]), []
    data = gb.DMatrix(*coarse_data())
    booster = gb.train(params, data, 2, [(data, "train")], verbose_eval=0, callbacks=callbacks)
    alive = weakref.ref(data)
    del data
    gc.collect()
    assert alive() is None and booster.num_boosted_rounds() == 2
    assert (params, callbacks) == (params_of(eval_metric=["mae"]), [])


def test_a_quantile_matrix_lends_its_max_bin_to_the_configuration():
    data = gb.QuantileDMatrix(*coarse_data(), max_bin=8)
    booster = gb.train({}, data, 1)
    booster.load_config(booster.save_config())
    booster.update(data, 1)
    assert booster.save_raw() == gb.train({"max_bin": 8}, gb.DMatrix(*coarse_data()), 2).save_raw()


def test_no_rounds_give_the_intercept():
    X, y = coarse_data()
    assert_allclose(gb.train({}, gb.DMatrix(X, y), 0).inplace_predict(X), y.mean(), rtol=1e-6)


def test_a_parameter_that_the_objective_does_not_read_is_named(recwarn):
    run(gb, rounds=1, params={"huber_slope": 2, "eval_metric": "mphe"})
    assert not recwarn
    with pytest.warns(gb.GlassboostWarning, match="multi:softprob.*scale_pos_weight"):
        run(gb, "softprob", 1, {"scale_pos_weight": 3})


class Forgetful(gb.callback.TrainingCallback):
    def after_training(self, model):
        pass


class Resetting(gb.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        model.reset()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_boost_round": -1}, "num_boost_round"),
        ({"params": {"eval_metric": "rmes"}}, "Did you mean 'rmse'"),
        ({"params": {"num_feature": 9}}, "num_feature"),
        ({"early_stopping_rounds": 2}, "validation dataset"),
        ({"evals": ["valid"]}, "pairs"),
        ({"obj": "reg:squarederror"}, "must be a function"),
        ({"obj": lambda margin, data: margin}, "pair"),
        ({"obj": lambda margin, data: (margin[1:], margin)}, "shape"),
        ({"callbacks": [print]}, "TrainingCallback"),
        ({"callbacks": gb.Observer(print)}, "must be a list"),
        ({"callbacks": [Forgetful()]}, "Forgetful.after_training must return the model"),
        ({"callbacks": [Resetting(), gb.Observer(id, "tree")]}, "being watched"),
        ({"callbacks": [gb.callback.LearningRateScheduler([0.1])]}, "1 learning rates"),
    ],
)
def test_bad_arguments_get_a_clear_error(options, message):
    with pytest.raises(gb.GlassboostError, match=message):
        gb.train(**{"params": {}, "dtrain": gb.DMatrix(*coarse_data()), **options})
