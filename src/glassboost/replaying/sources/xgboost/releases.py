"""How training has changed between XGBoost's releases."""

from collections.abc import Callable

from glassboost.foundation.xgboost_releases import BASELINE, Version
from glassboost.replaying.record import ReplayRecord
from glassboost.replaying.sources.changes import KnownChange, ReplayedRun

TITLE = "XGBoost"

_NO_WAY_BACK = "No parameter of XGBoost brings that back: pin the release, or tune again."
_OLD_FORMULAS = f"{_NO_WAY_BACK} By default, glassboost trains with the old formulas."
_OLD_RANKING = (
    "the ranking objectives were rewritten: they pair only the top rows of a query, and normalise "
    "the gradients. To train as before, set lambdarank_pair_method=mean, "
    "lambdarank_normalization=False (from 2.1) and lambdarank_score_normalization=False (from "
    "3.0). The random pairs still differ, so the model is alike but not equal."
)
_OLD_START = "Pass the old model's base_score to start as before."


def is_one_hot_by_default(release: Version | None) -> bool:
    """Whether a split takes one category unless `max_cat_to_onehot` says otherwise."""
    return (release or BASELINE) >= (3, 5)


def bin_count(record: ReplayRecord, max_bin: int) -> float:
    """Before 1.6, approx took its number of bins from `sketch_eps`."""
    if record.tree_method == "approx" and (record.writer_version or BASELINE) < (1, 6):
        return 1 / float(record.library_params.get("sketch_eps", 0.03))
    return max_bin


def _objective(*prefixes: str) -> Callable[[ReplayedRun], bool]:
    return lambda old: old.params["objective"].startswith(prefixes)


def _method(*methods: str | None) -> Callable[[ReplayedRun], bool]:
    return lambda old: old.record.tree_method in methods


def _has_categories(old: ReplayedRun) -> object:
    return old.model.schema.is_categorical.any()


def _has_alpha_and_clipped_steps(old: ReplayedRun) -> object:
    params = old.params
    return params["reg_alpha"] and (params["max_delta_step"] or any(params["monotone_constraints"]))


# fmt: off
KNOWN_CHANGES = (
    KnownChange("intercept", (1, 0), (1, 3), _objective("binary:logitraw"),
        "the base_score of binary:logitraw became a margin. Give the logit of the old value."),
    KnownChange("intercept", (1, 7), (2, 0), lambda old: (old.model.base_score == 0.5).all(),
        "an unset base_score came to be estimated. Set base_score=0.5 to start as before."),
    KnownChange("intercept", (1, 7), (2, 0), _objective("rank:"), _OLD_RANKING),
    KnownChange("intercept", (3, 1), (3, 2), _objective("multi:"),
        "the classes' starting margins became the logarithms of their frequencies. Pass the old "
        "intercept as base_margin to start as before."),
    KnownChange("intercept", (3, 3), (3, 4), _objective("reg:absoluteerror"),
        f"the intercept of absolute error became the mean plus one smoothed step. {_OLD_START}"),
    KnownChange("intercept", (3, 4), (3, 5), lambda old: old.model.boost_from_average,
        f"the estimate of the intercept changed for several objectives. {_OLD_START}"),

    KnownChange("cuts", (1, 7), (2, 0), _method("exact"),
        "the default tree_method became hist. Set tree_method=exact to search as before."),
    KnownChange("cuts", (1, 5), (1, 6), _method("approx"),
        "approx began to take its number of cuts from max_bin, not sketch_eps. A max_bin near "
        "1 / sketch_eps comes closest, but nothing gives the old cuts."),
    KnownChange("cuts", (3, 2), (3, 3), _method("hist", "approx", None),
        "the quantile sketch was reworked. No parameter gives the old cuts, but with "
        "tree_method=exact the releases agree."),

    KnownChange("sampling", (1, 7), (2, 0), lambda old: old.samples_columns,
        f"hist began to sample different columns for the same seed. {_NO_WAY_BACK}"),
    KnownChange("sampling", (3, 2), (3, 3), lambda old: True,
        f"the same seed began to give different random samples. {_NO_WAY_BACK}"),
    KnownChange("sampling", (3, 3), (3, 4),
        lambda old: old.record.drops_trees and len(old.model.tree_range(0, 1)) > 1,
        f"dart's weights stopped dividing eta by the number of trees in a round. {_NO_WAY_BACK}"),

    KnownChange("gradient", (1, 5), (1, 7), _objective("survival:cox"),
        "the sort of rows with tied times became stable. Without ties the releases agree."),
    KnownChange("gradient", (1, 7), (2, 0), _objective("rank:"),
        _OLD_RANKING),
    KnownChange("gradient", (3, 3), (3, 4), _objective("reg:absoluteerror", "reg:quantileerror"),
        f"absolute and quantile error began to train on a smoothed loss. {_OLD_FORMULAS}"),
    KnownChange("gradient", (3, 4), (3, 5), _objective("multi:"),
        f"the classes' hessians went from 2p(1 - p) to |p - y|. {_OLD_FORMULAS}"),
    KnownChange("gradient", (3, 4), (3, 5),
        _objective("count:poisson", "reg:gamma", "reg:tweedie", "reg:pseudohuber"),
        f"this objective got a hessian that bounds each step. {_OLD_FORMULAS}"),

    KnownChange("split", (1, 5), (1, 7),
        lambda old: old.record.tree_method == "hist" and old.params["gamma"],
        "hist began to stop at a weak split, where it had pruned it later. tree_method=exact "
        "still prunes."),
    KnownChange("split", (1, 6), (1, 7), _has_categories,
        "categorical splits got max_cat_threshold (64; a large value searches as before), and a "
        "fix that sends missing values to the side on which they were counted."),
    KnownChange("split", (3, 3), (3, 4), lambda old: old.model.trees[0].n_outputs > 1,
        "min_child_weight began to refuse a vector split, where it had set the light output to "
        "0. With min_child_weight=0 the releases agree."),
    KnownChange("split", (3, 3), (3, 4), _has_alpha_and_clipped_steps,
        "the role of alpha in the gain changed where steps are clipped. With alpha=0, or without "
        "max_delta_step and monotone constraints, the releases agree."),
    KnownChange("split", (3, 4), (3, 5), _has_categories,
        "a split began to take one category at a time by default. Set max_cat_to_onehot=4 to "
        "search as before."),

    KnownChange("leaf", (3, 3), (3, 4), lambda old: any(t.n_nodes == 1 for t in old.model.trees),
        "a root whose hessian sum is below min_child_weight began to take its step, not 0. "
        "max_delta_step limits it."),
    KnownChange("leaf", (3, 4), (3, 5), lambda old: old.has_schedule,
        "LearningRateScheduler began to set each rate one round earlier. Put eta in front of the "
        "rates to train as before."),
    KnownChange("leaf", (1, 7), (2, 0), _objective("reg:absoluteerror"),
        "absolute error's leaves began to be multiplied by eta. eta=1 gives the old model."),
    KnownChange("leaf", (0, 90), (1, 0), lambda old: old.params["eta"] == 0.1,
        "the estimators' default learning_rate went from 0.1 to 0.3. Set learning_rate=0.1."),
)
# fmt: on
