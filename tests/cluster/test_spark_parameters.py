"""The Spark estimators' parameters, which need no Spark session."""

import pytest

import glassboost as gb
from glassboost.spark import SparkXGBRegressor


def test_xgboosts_argument_names_set_the_params_that_spark_tunes():
    estimator = SparkXGBRegressor(label_col="price", max_depth=3)
    tuned = estimator.copy({estimator.max_depth: 5})

    assert estimator.getOrDefault("labelCol") == "price"
    assert (estimator.getOrDefault("max_depth"), tuned.getOrDefault("max_depth")) == (3, 5)


def test_a_misspelt_parameter_is_refused_by_the_constructor():
    with pytest.raises(gb.GlassboostError, match="Did you mean 'max_depth'"):
        SparkXGBRegressor(max_dept=3)
