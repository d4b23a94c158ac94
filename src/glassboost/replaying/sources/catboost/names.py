"""CatBoost's names for parameters and losses."""

from glassboost.replaying.sources.vocabulary import SPLIT_SCORE, Vocabulary

VOCABULARY = Vocabulary(
    names={
        "eta": "learning_rate",
        "reg_lambda": "l2_leaf_reg",
        "max_depth": "depth",
        "max_bin": "border_count",
        "objective": "loss_function",
        "num_boost_round": "iterations",
        "n_estimators": "iterations",
        "evals": "eval_set",
        "logloss": "Logloss",
        "mlogloss": "MultiClass",
        "quantile_alpha": "alpha",
        "tweedie_variance_power": "variance_power",
        "reg:squarederror": "RMSE",
        "reg:absoluteerror": "MAE",
        "reg:quantileerror": "Quantile",
        "reg:huber": "Huber",
        "huber_slope": "delta",
        "multi:onevsall": "MultiClassOneVsAll",
        "count:poisson": "Poisson",
        "reg:tweedie": "Tweedie",
        "binary:logistic": "Logloss",
        "multi:softprob": "MultiClass",
        # These mean something else than glassboost's parameters of the same names.
        "bootstrap_share": "subsample",
        "tree_shape": "grow_policy",
    },
    lacks=frozenset({"gamma", "min_child_weight", "max_delta_step", "reg_alpha"}),
    covers="leaf weights",
    acts_like={
        "loss_function": "objective",
        "boost_from_average": "base_score",
        **dict.fromkeys(("feature_border_type", "nan_mode"), "max_bin"),
        "random_seed": "seed",
        **dict.fromkeys(("bootstrap_type", "bootstrap_share", "bagging_temperature"), "subsample"),
        **dict.fromkeys(("mvs_reg", "sampling_frequency"), "subsample"),
        "rsm": "colsample_bylevel",
        **dict.fromkeys(("random_strength", "score_function", "boosting_type"), SPLIT_SCORE),
        **dict.fromkeys(("tree_shape", "min_data_in_leaf", "feature_weights"), SPLIT_SCORE),
        **dict.fromkeys(("leaf_estimation_method", "leaf_estimation_iterations"), "eta"),
        **dict.fromkeys(("leaf_estimation_backtracking", "model_shrink_rate", "langevin"), "eta"),
    },
)
