"""The doctor's claims and remedies hold for the library that trained the model."""

import catboost
import lightgbm
import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import glassboost as gb
from tests.doctor.test_one_step import codes, rows, with_town

TRAIN, VALID = rows(0, n_rows=400), rows(1, n_rows=400)
QUIET = {"depth": 2, "thread_count": 1, "verbose": 0, "allow_writing_files": False}


def light(n_rounds, **options):
    return lightgbm.LGBMClassifier(
        n_estimators=n_rounds, num_leaves=8, n_jobs=1, verbose=-1, **options
    )


def finding(diagnosis, code):
    return diagnosis[codes(diagnosis).index(code)]


@pytest.mark.filterwarnings("ignore:The argument 'eval_set'")
@pytest.mark.parametrize("library", ["lightgbm", "catboost", "catboost with towns", "sklearn"])
def test_a_model_that_early_stopping_ended_is_not_undertrained(library, tmp_path):
    train, valid, path = TRAIN, VALID, tmp_path / "model"
    if library == "lightgbm":
        stop = lightgbm.early_stopping(3, verbose=False)
        model = light(500).fit(*train, eval_set=[valid], callbacks=[stop])
        model.booster_.save_model(path)
        forms = [model, model.booster_, path]
    elif library == "sklearn":
        options = {"early_stopping": True, "n_iter_no_change": 2, "tol": 0.02, "random_state": 0}
        forms = [HistGradientBoostingClassifier(max_leaf_nodes=4, **options).fit(*train)]
    else:
        towns = ["town"] if "towns" in library else None
        if towns:
            train, valid = with_town(*train), with_town(*valid)
        model = catboost.CatBoostClassifier(500, 0.3, cat_features=towns, **QUIET)
        model.fit(*train, eval_set=valid, early_stopping_rounds=2).save_model(str(path))
        forms = [model, path]

    for form in forms:
        diagnosis = gb.doctor(form, train, valid)
        assert "undertrained" not in codes(diagnosis)
        assert "early stopping" in diagnosis.not_checked["undertrained"]


def test_the_fix_for_too_few_rounds_makes_scikit_learn_stop_early():
    model = HistGradientBoostingClassifier(max_iter=5, max_leaf_nodes=4, random_state=0)

    found = finding(gb.doctor(model.fit(*TRAIN), TRAIN, VALID), "undertrained")

    assert "early_stopping=True" in found.remedy
    assert 5 < model.set_params(**found.fix["train"]).fit(*TRAIN).n_iter_ < model.max_iter


def test_a_model_that_is_checked_from_its_predictions_gets_its_own_names():
    train, valid = with_town(*TRAIN), with_town(*VALID)
    model = catboost.CatBoostClassifier(8, 0.03, cat_features=["town"], **QUIET).fit(*train)

    found = finding(gb.doctor(model, train, valid), "undertrained")

    assert found.remedy.startswith("Set learning_rate=0.1, iterations=500")
    assert "only the predictions" in gb.doctor(model, train).not_checked["undertrained"]


@pytest.mark.parametrize(
    "model", [HistGradientBoostingClassifier(max_iter=3), catboost.CatBoostClassifier(3, **QUIET)]
)
def test_tiny_weights_names_no_parameter_that_the_library_lacks(model):
    weights = np.full(400, 1e-5)
    model.fit(*TRAIN, sample_weight=weights)

    found = finding(gb.doctor(model, (*TRAIN, weights)), "tiny-weights")

    assert "min_child_weight" not in str(found)


def test_valid_may_be_a_list_of_pairs():
    model = light(5).fit(*TRAIN)
    expected = gb.doctor(model, TRAIN, VALID)

    assert gb.doctor(model, TRAIN, [VALID]).to_dict() == expected.to_dict()
    assert codes(gb.doctor(model, TRAIN, [TRAIN, VALID])) == codes(expected)
    with pytest.raises(gb.GlassboostError, match="not a list of pairs"):
        gb.doctor(model, [TRAIN])


def test_a_validation_set_of_one_class_casts_no_doubt_on_the_training_labels():
    (X, y), (X_valid, y_valid) = TRAIN, VALID
    train, is_common = (X, y * (X["noise"] > 0)), y_valid == 0

    diagnosis = gb.doctor(light(5).fit(*train), train, (X_valid[is_common], y_valid[is_common]))

    assert "suspect-labels" not in codes(diagnosis)
