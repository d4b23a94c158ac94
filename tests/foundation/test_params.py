import dataclasses
import json

import numpy as np
import pytest
import xgboost as xgb

import glassboost as gb
from glassboost.data.schema import Schema
from glassboost.foundation.params import ALIASES, NAMES, Params, parse, resolve
from tests.datasets import base_data

SCHEMA = Schema(3, ("a", "b", "c"))


def xgboost_config(params):
    X, y = base_data(40)
    booster = xgb.train({"nthread": 1, **params}, xgb.DMatrix(X, y > 0), 1)
    return json.loads(booster.save_config())["learner"]


def parameters_in(section):
    """Yield (name, value) from every `*_param` block of XGBoost's configuration."""
    for key, value in section.items() if isinstance(section, dict) else enumerate(section):
        if str(key).endswith("_param"):
            yield from value.items()
        elif isinstance(value, dict | list):
            yield from parameters_in(value)


@pytest.mark.parametrize(
    "objective",
    ["binary:logistic", "count:poisson", "reg:tweedie", "reg:pseudohubererror", "rank:ndcg"],
)
def test_defaults_are_xgboosts_and_every_parameter_of_its_config_is_taken(objective):
    theirs = dict(parameters_in(xgboost_config({"objective": objective})))
    for results in ("num_trees", "updater_seq", "base_score", "lambdarank_num_pair_per_sample"):
        theirs.pop(results, None)

    stated = dataclasses.asdict(resolve(theirs))

    defaults = dataclasses.asdict(resolve({"objective": objective, "nthread": 1}))
    for name, default in defaults.items():  # XGBoost's are rounded to float32.
        assert stated[name] == (pytest.approx(default) if isinstance(default, float) else default)


def test_every_field_can_be_set():
    assert {field.name for field in dataclasses.fields(Params)} <= NAMES


@pytest.mark.parametrize(("alias", "name"), ALIASES.items())
def test_an_alias_sets_its_parameter(alias, name):
    assert getattr(resolve({alias: 2}), name) == getattr(resolve({alias: 2, name: "2"}), name) == 2


def test_aliases_that_disagree_are_refused_unless_they_count_threads():
    with pytest.raises(gb.GlassboostError, match=r"`eta`=0\.1 and `learning_rate`=0\.2"):
        resolve({"eta": 0.1, "learning_rate": 0.2})
    assert resolve({"nthread": 1, "n_jobs": 2}).nthread == 2


@pytest.mark.parametrize(
    ("name", "forms", "expected"),
    [
        ("max_depth", [3, "3", 3.0, "3.0", np.int8(3), np.float64(3), np.array(3)], 3),
        ("seed", [2**63 - 1, str(2**63 - 1), np.int64(2**63 - 1)], 2**63 - 1),
        ("eta", [0.5, "0.5", "5E-1", np.float32(0.5)], 0.5),
        ("ndcg_exp_gain", [False, 0, "0", "false", "False", np.False_], False),
        ("quantile_alpha", [[0.25, 0.5], "[2.5E-1,5E-1]", np.array([0.25, 0.5])], (0.25, 0.5)),
        ("base_score", [0.25, "0.25", "[2.5E-1]", [0.25]], (0.25,)),
        ("eval_metric", ["auc", ["auc"], ("auc", "auc"), np.str_("auc")], ("auc",)),
        (
            "monotone_constraints",
            ["(0,-1)", (0, -1, 0), [0, -1], np.array([0, -1]), {"b": -1}, {1: -1}],
            (0, -1, 0),
        ),
        (
            "interaction_constraints",
            ["[[0, 1], [2]]", [[0, 1], [2]], [["a", "b"], ["c"]], [np.arange(2), ("c",)]],
            ((0, 1), (2,)),
        ),
    ],
)
def test_every_spelling_of_a_value_means_the_same(name, forms, expected):
    for form in forms:
        assert getattr(resolve({name: form}, SCHEMA), name) == expected
        assert parse(parse({name: form})) == parse({name: form})


def test_none_leaves_a_parameter_unset():
    assert resolve(dict.fromkeys(NAMES)) == Params()


def test_pairs_may_repeat_the_metric():
    raw = [("eval_metric", "auc"), ("eta", 1), ("eval_metric", ["error"]), ("eta", 0.5)]
    assert resolve(raw) == Params(eval_metric=("auc", "error"), eta=0.5)


def test_poisson_caps_its_steps_unless_told_otherwise():
    assert resolve({"objective": "count:poisson"}).max_delta_step == 0.7
    assert resolve({"objective": "count:poisson", "max_delta_step": 0}).max_delta_step == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("eta", value) for value in (-1, np.nan, "nan", np.inf, 1e39, "fast", [0.1])],
        *[("max_depth", value) for value in (-1, 2.5, np.nan, np.inf, 2**31, "")],
        *[("subsample", value) for value in (0, 1.1)],
        *[("monotone_constraints", value) for value in ((2,), "(1,", (0, 0, 0, 1), {7: 1})],
        *[("interaction_constraints", value) for value in ([0, 1], ["ab"], [[3]], [[-1]], "[[")],
        *[("quantile_alpha", value) for value in ([], [0.5, 1.5], "a")],
        ("max_bin", 1),
        ("seed", 2**63),
        ("tweedie_variance_power", 2),
        ("ndcg_exp_gain", "perhaps"),
        ("objective", len),
        ("eval_metric", [len]),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(gb.GlassboostError, match=name):
        resolve({name: value}, SCHEMA)


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ({"max_dept": 3}, "Did you mean 'max_depth'"),
        ({"learningrate": 3}, "Did you mean 'learning_rate'"),
        ({"grow_policy": "lossguided"}, "Did you mean 'lossguide'"),
        ({"monotone_constraints": {"bb": 1}}, "'bb'.*Did you mean 'b'"),
        ({"tree_method": "aprox"}, "Did you mean 'approx'"),
        ({"rate_drop": 1.1}, "rate_drop.*from 0 to 1"),
        ({"updater": "sync"}, "grow_quantile_histmaker.*'sync'"),
        ({"device": "cuda:one"}, "'opencl.*not 'cuda:one'"),
        ({"gpu_id": 0}, "device='cuda:N'"),
        ({"n_estimators": 5}, "num_boost_round"),
        ("eta=1", "dict or as a list"),
    ],
)
def test_a_refusal_names_the_nearest_thing(raw, message):
    with pytest.raises(gb.GlassboostError, match=message):
        resolve(raw, SCHEMA)


def test_global_settings_are_xgboosts_and_come_back_after_an_error():
    before = gb.get_config()
    assert before.keys() == xgb.get_config().keys()
    with pytest.raises(KeyError), gb.config_context(verbosity=0, nthread=3):
        config = json.loads(gb.Booster().save_config())
        assert config["learner"]["generic_param"]["nthread"] == "3"
        raise KeyError
    assert gb.get_config() == before
    with pytest.raises(gb.GlassboostError, match="Did you mean 'verbosity'"):
        gb.set_config(verbose=1)
