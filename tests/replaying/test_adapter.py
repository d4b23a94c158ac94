"""The engine needs nothing of a library but its adapter. This one is for scikit-learn's trees."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor

import glassboost as gb
from glassboost.foundation.params import resolve
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree
from glassboost.replaying.checks import Tolerance
from glassboost.replaying.record import ReplayRecord
from glassboost.replaying.run import replay_into
from glassboost.replaying.sources.protocol import Adapter, GivenParams
from tests.replaying.models import is_verified, table


class ScikitLearn(Adapter):
    """The members that the engine calls once the model is read, for squared error."""

    library, steps_light_roots = "sklearn", False

    def __init__(self, tolerance=1e-5):
        self.tolerance = Tolerance(tolerance, 1e-7)

    def resolve_params(self, model, settings):
        return resolve({"min_child_weight": 1e-3} | settings, model.schema)

    def rules_version(self, model):
        return 1

    def infer_from_splits(self, model, given, data, cuts):
        return {"min_samples_leaf": int(min(tree.cover.min() for tree in model.trees))}

    def other_release(self, params):
        return None

    def other_readings(self, model, given):
        return iter(())

    def draw_candidates(self, evidence):
        return iter(())

    def drops_trees(self, model, library_params):
        return False


def model_of(estimator, schema):
    intercept = np.float32(estimator._baseline_prediction.ravel())
    model = Model(schema, {"name": "reg:squarederror"}, intercept, lacks=frozenset({"base_weight"}))
    for (predictor,) in estimator._predictors:
        nodes = predictor.nodes
        is_split = nodes["is_leaf"] == 0
        # A float32 is `<=` a double exactly if it is below the first float32 above that double.
        nearest = nodes["num_threshold"].astype(np.float32)
        above = np.where(nearest > nodes["num_threshold"], nearest, np.nextafter(nearest, np.inf))
        tree = Tree(
            left=np.where(is_split, nodes["left"].astype(np.int32), -1),
            right=np.where(is_split, nodes["right"].astype(np.int32), -1),
            feature=nodes["feature_idx"].astype(np.int32),
            threshold=above * is_split,
            default_left=nodes["missing_go_to_left"] == 1,
            gain=np.float32(nodes["gain"] * is_split),
            value=np.float32(nodes["value"] * ~is_split)[:, None],
            base_weight=np.zeros((len(nodes), 1), np.float32),
            cover=np.float32(nodes["count"]),
        )
        model.add_round([tree], [0])
    return model


@pytest.fixture
def replay(tmp_path):
    X, y = table()
    estimator = HistGradientBoostingRegressor(
        max_iter=4, learning_rate=0.2, l2_regularization=3.0, min_samples_leaf=30
    ).fit(X, y)

    def run(adapter, label=y):
        data, given = gb.DMatrix(X, label), GivenParams(library_params={"max_leaf_nodes": 31})
        recorder = gb.Recorder(tmp_path / "run", "full", overwrite=True)
        return replay_into(recorder, adapter, model_of(estimator, data.schema), given, data, [])

    return run, estimator.predict(X), y


def test_another_librarys_model_is_verified_and_its_own_parameters_are_recorded(replay):
    run, predictions, _ = replay

    trace = run(ScikitLearn())

    assert is_verified(trace)
    assert (trace.params["eta"], trace.params["reg_lambda"]) == (0.2, 3.0)
    booster = gb.Booster(model_file=trace.path / "model.json")
    assert_allclose(booster.predict(gb.DMatrix(table()[0])), predictions, atol=1e-5)
    record = ReplayRecord.of(trace.manifest)
    assert record.library == "sklearn"
    assert record.library_params == {"max_leaf_nodes": 31, "min_samples_leaf": 30}


def test_the_adapter_sets_the_tolerance(replay):
    run, _, y = replay
    rounded = y.astype(np.float16)

    assert is_verified(run(ScikitLearn(tolerance=0.05), rounded))
    with pytest.warns(gb.GlassboostWarning, match="data-mismatch"):
        assert not is_verified(run(ScikitLearn(), rounded))
