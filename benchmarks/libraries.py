"""Each library with equal settings. A trainer bins, trains, and returns what predicts."""

import importlib

import numpy as np
from scipy import sparse

from benchmarks.measure import THREADS

ETA = 0.1


def xgboost_params(work, threads=THREADS):
    params = {"objective": work.objective, "eta": ETA, "max_depth": work.max_depth}
    if work.max_leaves:
        params |= {"grow_policy": "lossguide", "max_leaves": work.max_leaves}
    return params | {"num_class": work.num_class, "tree_method": "hist", "nthread": threads}


def with_xgboosts_api(module, matrix):
    def train(work, threads=THREADS):
        library = importlib.import_module(module)
        data = getattr(library, matrix)(work.X, work.y, nthread=threads, enable_categorical=True)
        return library.train(xgboost_params(work, threads), data, work.rounds).inplace_predict

    return train


def lightgbm(work, threads=THREADS):
    import lightgbm

    names = {"binary:logistic": "binary", "multi:softprob": "multiclass"}
    params = {
        "objective": names.get(work.objective, "regression"),
        "num_class": work.num_class or 1,
        "learning_rate": ETA,
        "max_depth": work.max_depth or -1,
        "num_leaves": work.max_leaves or 2**work.max_depth,
        "lambda_l2": 1,
        "min_data_in_leaf": 1,
        "min_sum_hessian_in_leaf": 1,
        "max_bin": 255,
        "num_threads": threads,
        "verbosity": -1,
    }
    return lightgbm.train(params, lightgbm.Dataset(work.X, work.y), work.rounds).predict


def scikit_learn(work, threads=THREADS):
    from sklearn import ensemble
    from threadpoolctl import threadpool_limits

    is_regression = work.objective == "reg:squarederror"
    kind = "Regressor" if is_regression else "Classifier"
    model = getattr(ensemble, f"HistGradientBoosting{kind}")(
        learning_rate=ETA,
        max_iter=work.rounds,
        max_depth=work.max_depth or None,
        max_leaf_nodes=work.max_leaves or None,
        l2_regularization=1,
        min_samples_leaf=1,
        early_stopping=False,
    )
    with threadpool_limits(threads):
        model.fit(work.X, work.y)


def catboost(work, threads=THREADS):
    """With its own symmetric trees, unless the work is leaf-wise."""
    import catboost

    names = {"binary:logistic": "Logloss", "multi:softprob": "MultiClass"}
    shape = {"grow_policy": "Lossguide", "max_leaves": work.max_leaves, "depth": 16}
    params = {
        "loss_function": names.get(work.objective, "RMSE"),
        "iterations": work.rounds,
        "learning_rate": ETA,
        "l2_leaf_reg": 1,
        "bootstrap_type": "No",
        "one_hot_max_size": 255,
        "thread_count": threads,
        "allow_writing_files": False,
        "verbose": False,
        **(shape if work.max_leaves else {"depth": work.max_depth}),
    }
    is_frame = not isinstance(work.X, np.ndarray) and not sparse.issparse(work.X)
    text = list(work.X.select_dtypes("category")) if is_frame else None
    catboost.CatBoost(params).fit(work.X, work.y, cat_features=text)


TRAINERS = {
    "glassboost": with_xgboosts_api("glassboost", "DMatrix"),
    "XGBoost": with_xgboosts_api("xgboost", "DMatrix"),
    "XGBoost, quantile matrix": with_xgboosts_api("xgboost", "QuantileDMatrix"),
    "LightGBM": lightgbm,
    "scikit-learn": scikit_learn,
    "CatBoost": catboost,
}
