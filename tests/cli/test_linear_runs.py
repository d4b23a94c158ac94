import numpy as np
import pytest

import glassboost as gb

TRAIN = "train n.csv --label body_mass_g --rounds 20 --param booster=gblinear --out run"


@pytest.mark.parametrize("level", ["summary", "private"])
def test_a_linear_model_trains_and_predicts(cli, penguins, level):
    numbers = penguins.select_dtypes("number").dropna()
    numbers.to_csv("n.csv", index=False)
    summary = cli(TRAIN, "--level", level).out
    assert "a linear model of" in summary
    assert "tree" not in summary
    booster = gb.Booster(model_file="run/model.json" if level == "summary" else "run.model.json")
    expected = booster.inplace_predict(numbers.drop(columns="body_mass_g"))
    np.testing.assert_allclose(cli("predict run n.csv").frame.iloc[:, -1], expected, 1e-6)
    assert "needs trees" in cli("predict run n.csv --rounds 2", status=2).err
    if level == "summary":
        assert "contribution" in cli("why run --row 0 --data n.csv").out
        assert "has the weight" in cli("why run --feature bill_length_mm").out
