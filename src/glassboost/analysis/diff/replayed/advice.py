"""What XGBoost's releases are known to have changed. It adds advice, and never decides a stage."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.replayed.candidates import draws_columns
from glassboost.analysis.diff.replayed.witness import Witness

_NO_WAY_BACK = "No parameter brings the old behaviour back: pin the release, or tune again."
_OLD_START = "Pass the old model's base_score to start as before."


class _Change(NamedTuple):
    """It came after `last_without`, and by `first_with`. `applies` is given the older run."""

    stage: str
    last_without: tuple[int, int]
    first_with: tuple[int, int]
    applies: Callable[[Witness], object]
    text: str


def _objective(*starts: str) -> Callable[[Witness], bool]:
    return lambda old: old.params()["objective"].startswith(starts)


def _method(*methods: str | None) -> Callable[[Witness], bool]:
    return lambda old: old.method in methods


def _clips_under_alpha(old: Witness) -> object:
    params = old.params()
    return params["reg_alpha"] and (params["max_delta_step"] or any(params["monotone_constraints"]))


# fmt: off
_CHANGES = (
    _Change("intercept", (1, 0), (1, 3), _objective("binary:logitraw"),
            "the base_score of binary:logitraw became a margin. Give the logit of the old value."),
    _Change("intercept", (1, 7), (2, 0), lambda old: (old.trace.model.base_score == 0.5).all(),
            "an unset base_score came to be estimated. Set base_score=0.5 to start as before."),
    _Change("intercept", (3, 1), (3, 2), _objective("multi:"),
            "the classes' starting margins became the logarithms of their frequencies. Pass the "
            "old intercept as base_margin to start as before."),
    _Change("intercept", (3, 3), (3, 4), _objective("reg:absoluteerror"),
            f"absolute error came to start from one smoothed step from the mean. {_OLD_START}"),
    _Change("intercept", (3, 4), (3, 5), lambda old: old.trace.model.boost_from_average,
            f"the intercept came to be estimated otherwise for several objectives. {_OLD_START}"),
    _Change("cuts", (1, 7), (2, 0), _method("exact"),
            "the default tree_method became hist. Set tree_method=exact to search as before."),
    _Change("cuts", (1, 5), (1, 6), _method("approx"),
            "approx came to size its candidates by max_bin, not sketch_eps. A max_bin near "
            "1 / sketch_eps comes closest, but nothing gives the old cuts."),
    _Change("cuts", (3, 2), (3, 3), _method("hist", "approx", None),
            f"the quantile sketch was reworked. {_NO_WAY_BACK}"),
    _Change("sampling", (1, 7), (2, 0), draws_columns,
            f"hist came to draw other columns from one seed. {_NO_WAY_BACK}"),
    _Change("sampling", (3, 2), (3, 3), lambda old: True,
            f"the stream of random numbers came to be spent otherwise. {_NO_WAY_BACK}"),
    _Change("gradient", (1, 5), (1, 7), _objective("survival:cox"),
            "rows with tied times came to be sorted stably. Without ties the releases agree."),
    _Change("gradient", (1, 7), (2, 0), _objective("rank:"),
            f"the ranking objectives were rewritten. {_NO_WAY_BACK}"),
    _Change("gradient", (3, 3), (3, 4), _objective("reg:absoluteerror", "reg:quantileerror"),
            f"absolute and quantile error came to be trained on a smoothed loss. {_NO_WAY_BACK}"),
    _Change("gradient", (3, 4), (3, 5), _objective("multi:"),
            f"the classes' hessians went from 2p(1 - p) to |p - y|. {_NO_WAY_BACK}"),
    _Change("gradient", (3, 4), (3, 5),
            _objective("count:poisson", "reg:gamma", "reg:tweedie", "reg:pseudohuber"),
            f"this objective got a hessian that bounds each step. {_NO_WAY_BACK}"),
    _Change("sampling", (3, 3), (3, 4), lambda old: old.drops_trees and len(old.model_trees(0)) > 1,
            f"dart's weights ceased to divide eta by a round's trees. {_NO_WAY_BACK}"),
    _Change("split", (1, 5), (1, 7), lambda old: old.method == "hist" and old.params()["gamma"],
            "hist came to stop at a weak split, not to prune it later. tree_method=exact still "
            "prunes."),
    _Change("split", (1, 6), (1, 7), lambda old: old.schema.is_categorical.any(),
            "categorical splits got max_cat_threshold (64; a large value searches as before), and "
            "a fix that sends missing values to the side on which they were counted."),
    _Change("split", (3, 3), (3, 4), lambda old: old.trace.model.trees[0].n_outputs > 1,
            "min_child_weight came to refuse a vector split, not to zero a light output. With "
            "min_child_weight=0 the releases agree."),
    _Change("split", (3, 3), (3, 4), _clips_under_alpha,
            f"gains came to treat alpha otherwise where steps are clipped. {_NO_WAY_BACK}"),
    _Change("split", (3, 4), (3, 5), lambda old: old.schema.is_categorical.any(),
            "a split came to take one category at a time by default. Set max_cat_to_onehot=4 to "
            "search as before."),
    _Change("leaf", (3, 3), (3, 4), lambda old: any(t.n_nodes == 1 for t in old.trace.model.trees),
            "a root whose hessian sum is below min_child_weight came to take its step, not 0. "
            "max_delta_step limits it."),
    _Change("leaf", (3, 4), (3, 5), lambda old: len(set(old.schedule.values())) > 1,
            "LearningRateScheduler came to set each rate one round earlier. Put eta in front of "
            "the rates to train as before."),
    _Change("leaf", (1, 7), (2, 0), _objective("reg:absoluteerror"),
            "absolute error's leaves came to be multiplied by eta. eta=1 gives the old model."),
    _Change("leaf", (0, 90), (1, 0), lambda old: old.params()["eta"] == 0.1,
            "the estimators' default learning_rate went from 0.1 to 0.3. Set learning_rate=0.1."),
)
# fmt: on


def with_advice(found: Divergence, a: Witness, b: Witness) -> Divergence:
    if not (a.notes and b.notes):
        return found
    old, new = sorted((a, b), key=lambda side: side.version)
    lines = [found.cause]
    for change in _CHANGES:
        is_between = old.version[:2] <= change.last_without and change.first_with <= new.version[:2]
        if change.stage == found.stage and is_between and change.applies(old):
            releases = (".".join(map(str, v)) for v in (change.last_without, change.first_with))
            lines.append(
                "Known change: between XGBoost {} and {}, {}".format(*releases, change.text)
            )
    return replace(found, cause="\n".join(lines))
