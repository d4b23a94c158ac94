"""scikit-learn's names for parameters and losses."""

from glassboost.replaying.sources.vocabulary import HELD_OUT_ROWS, Vocabulary

VOCABULARY = Vocabulary(
    names={
        "eta": "learning_rate",
        "reg_lambda": "l2_regularization",
        "max_leaves": "max_leaf_nodes",
        "max_depth": "max_depth",  # For its value None.
        "max_bin": "max_bins",
        "min_data_in_leaf": "min_samples_leaf",
        "colsample_bynode": "max_features",
        "monotone_constraints": "monotonic_cst",
        "interaction_constraints": "interaction_cst",
        "quantile_alpha": "quantile",
        "objective": "loss",
        "num_boost_round": "max_iter",
        "n_estimators": "max_iter",
        "early_stopping_rounds": "n_iter_no_change",
        "reg:squarederror": "squared_error",
        "reg:absoluteerror": "absolute_error",
        "reg:quantileerror": "quantile",
        "count:poisson": "poisson",
        "reg:gamma": "gamma",
        "binary:logistic": "log_loss",
        "multi:softprob": "log_loss",
    },
    values={("max_depth", 0): None, ("max_leaves", 0): None},
    lacks=frozenset(
        {"gamma", "min_child_weight", "max_delta_step", "reg_alpha", "scale_pos_weight"}
        | {"eval_metric", "evals"}
    ),
    needs={"early_stopping_rounds": {"early_stopping": True}},
    covers="row counts",
    acts_like={
        "min_samples_leaf": "min_data_in_leaf",
        "random_state": "seed",
        "validation_fraction": HELD_OUT_ROWS,
        "early_stopping": HELD_OUT_ROWS,
    },
)
