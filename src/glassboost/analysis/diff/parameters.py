"""Which parameters changed. They explain a divergence, but never decide whether there is one."""

from collections.abc import Iterable
from typing import Any

from glassboost.analysis.text import apart
from glassboost.analysis.view import Certainty, RunView
from glassboost.foundation.params import LINEAR_PARAMETERS, ONLY_FOR_GROWING, TREE_PARAMETERS

# The parameters that only some objectives read, with the prefixes of those objectives' names.
_OBJECTIVE_PARAMETERS = {
    "scale_pos_weight": ("binary:logi", "reg:logistic", "reg:squared", "reg:gamma", "reg:linear"),
    "huber_slope": ("reg:pseudohuber",),
    "tweedie_variance_power": ("reg:tweedie",),
    "quantile_alpha": ("reg:quantile",),
    "expectile_alpha": ("reg:expectile",),
    "aft_loss_distribution": ("survival:aft",),
    "aft_loss_distribution_scale": ("survival:aft",),
    "lambdarank_pair_method": ("rank:",),
    "lambdarank_num_pair_per_sample": ("rank:",),
    "lambdarank_normalization": ("rank:",),
    "lambdarank_score_normalization": ("rank:",),
    "lambdarank_unbiased": ("rank:",),
    "lambdarank_bias_norm": ("rank:",),
    "ndcg_exp_gain": ("rank:ndcg",),
}
LOSS = ("objective", "num_class", *_OBJECTIVE_PARAMETERS)
GRADIENTS = (*LOSS, "formulas")
COLUMN_SHARES = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
DROPOUT = ("rate_drop", "one_drop", "skip_drop", "sample_type")
UPDATING = ("process_type", "updater", "refresh_leaf")
# These affect every node weight, and so every gain.
REGULARISERS = ("reg_lambda", "reg_alpha", "max_delta_step", "monotone_constraints")

NO_PARAMETER = "No known parameter accounts for it."

# These do not change the trees.
_NOT_COMPARED = (
    "nthread",
    "device",
    "verbosity",
    "eval_metric",
    "disable_default_eval_metric",
)
_NOT_READ_BY_EXACT = ("max_bin", "max_leaves", "grow_policy", "negative_hessian")
_OF_EVERY_BOOSTER = ("booster", "base_score", *GRADIENTS)
_TITLES = {"eta": "eta (learning_rate)"}


class Changes:
    """The parameters that differ in one round, or at the start.

    names : those that can affect these runs
    inactive : the others, such as the seed of runs that sample nothing
    """

    def __init__(self, a: RunView, b: RunView, iteration: int | None = None) -> None:
        self._a, self._b = a, b
        self._values = {
            # Leaves that were rescaled or fitted to unknown rows only look like a schedule.
            run: run.params(None if run.ways_of_boosting else iteration)
            for run in (a, b)
        }
        changed = [name for name in self._values[a] if self._differs(name)]
        # A library's own parameter may repeat one of ours, as its loss repeats `objective`.
        changed = [name for name in changed if a.vocabulary.name(name) not in {*changed} - {name}]
        self.names = [
            name for name in changed if self._has_effect(name, a) or self._has_effect(name, b)
        ]
        self.inactive = [name for name in changed if name not in self.names]

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def among(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return those that changed, each followed by the library's own that act like it."""
        found = (own for name in names for own in self.names if name in (own, self.kind(own)))
        return tuple(dict.fromkeys(found))

    def kind(self, name: str) -> str:
        """Return `name`, or for a library's own parameter the one of ours that it acts like."""
        return self._a.vocabulary.acts_like.get(name, name)

    def value(self, name: str, run: RunView) -> Any:
        return self._values[run].get(name)

    def phrase(self, names: Iterable[str], run: RunView | None = None) -> str:
        """Return "gamma is 2, not 0", as seen from `run`, which is B unless given."""
        runs = (self._a, self._b) if run is self._a else (self._b, self._a)
        phrases = []
        for name in names:
            own, other = self._shown(name, *runs)
            is_inferred = any(each.certainty(name) is Certainty.INFERRED for each in runs)
            mark = " (inferred)" if is_inferred else ""
            title = name if self._a.vocabulary.names else _TITLES.get(name, name)
            if self._a.library != self._b.library:
                title, rival = (each.vocabulary.name(name) for each in runs)
                other = f"{other} as {runs[1].name}'s {rival}" if rival != title else other
            phrases.append(f"{title} is {own}, not {other}{mark}")
        return "; ".join(phrases)

    def in_b(self, names: Iterable[str]) -> str:
        """Return a sentence about the changes, or "" if there are none."""
        phrase = self.phrase(names)
        return phrase and f"In B, {phrase}."

    def explain(self, names: Iterable[str]) -> str:
        """Like `in_b`, but if there are no changes to blame, say what else is known."""
        if sentence := self.in_b(names):
            return sentence
        for run, params in self._values.items():
            if params["process_type"] == "update":
                return (
                    f"{run.name} updates the trees of a model that it was given, so the cause is "
                    "likely in that model's training, which is not in the trace."
                )
        if self._a.library != self._b.library:
            return "The two libraries have different rules for this."
        x, y = (run.trace.library_version for run in self._values)
        if x != y and not any(run.replay for run in self._values):
            return f"A was trained by glassboost {x}, and B by {y}."
        return NO_PARAMETER

    def _differs(self, name: str) -> bool:
        if name in _NOT_COMPARED or name not in self._values[self._b]:
            return False
        if self._a.is_linear != self._b.is_linear and name not in (
            "booster",
            "base_score",
            *GRADIENTS,
        ):
            return False  # The others, such as eta, have another meaning for each booster.
        if any(run.is_unknown(name) for run in self._values):
            return False  # A replay has only a default for it.
        if any(run.ways_of_boosting and run.was_inferred(name) for run in self._values):
            return False
        if self.value(name, self._a) == self.value(name, self._b):
            return False
        # Compare by column name: constraints that moved with their columns have not changed.
        return len(set(self._shown(name, self._a, self._b))) > 1

    def _shown(self, name: str, one: RunView, other: RunView) -> tuple[str, str]:
        x, y = self.value(name, one), self.value(name, other)
        if name == "max_depth":  # Libraries differ in their number for "no limit".
            x, y = one.vocabulary.value(name, x), other.vocabulary.value(name, y)
        if _holds_floats(x) and _holds_floats(y):
            return apart(x, y)
        return _text(name, x, one), _text(name, y, other)

    def _has_effect(self, name: str, run: RunView) -> bool:
        params = self._values[run]
        if name in (("updater", *TREE_PARAMETERS) if run.is_linear else LINEAR_PARAMETERS):
            return (name, params["objective"]) == ("max_delta_step", "count:poisson")
        if name in _OBJECTIVE_PARAMETERS:
            return params["objective"].startswith(_OBJECTIVE_PARAMETERS[name])
        if params["tree_method"] == "exact" and name in _NOT_READ_BY_EXACT:
            return False
        if name in ONLY_FOR_GROWING and params["process_type"] == "update":
            return False
        if name in (*DROPOUT, "normalize_type"):
            return drops_trees(params)
        match name:
            case "default_direction" | "opt_dense_col":
                return params["tree_method"] == "exact"
            case "booster":  # Without drops, dart is gbtree.
                return params["booster"] == "gblinear"
            case "refresh_leaf":
                return "refresh" in params["updater"]
            case "seed":
                return draws_at_random(params)
            case "formulas":  # At this power, Tweedie's old and new hessians are equal.
                is_tweedie = params["objective"] == "reg:tweedie"
                return not is_tweedie or params["tweedie_variance_power"] != 1.5
            case "sampling_method":
                return params["subsample"] < 1
            case "max_cat_to_onehot" | "max_cat_threshold":
                return bool(run.schema.is_categorical.any())
            case "multi_strategy":
                return len(run.intercept or ()) > 1
            case "top_k":
                return params["feature_selector"] in ("greedy", "thrifty")
            case "grow_policy":
                return params["max_leaves"] > 0
        return True


def draws_at_random(params: dict[str, Any]) -> bool:
    if params.get("booster") == "gblinear":
        return params["feature_selector"] in ("shuffle", "random") or draws_pairs(params)
    if params["process_type"] == "update":
        return draws_pairs(params)
    shares = [params.get(name, 1) for name in ("subsample", *COLUMN_SHARES)]
    return min(shares) < 1 or draws_pairs(params) or drops_trees(params)


def drops_trees(params: dict[str, Any]) -> bool:
    return bool(params["rate_drop"] or params["one_drop"])


def draws_pairs(params: dict[str, Any]) -> bool:
    return params["objective"].startswith("rank:") and params["lambdarank_pair_method"] == "mean"


def _holds_floats(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, float) for item in items)


def _text(name: str, value: Any, run: RunView) -> str:
    column = run.schema.name
    if name == "monotone_constraints":
        ways = sorted(f"{column(at)}: {way:+d}" for at, way in enumerate(value) if way)
        return f"{{{', '.join(ways)}}}" if ways else "unset"
    if name == "objective" and run.is_custom:
        return "a custom objective"
    if value is None or value == []:
        return "unset"
    if name == "updater":
        return ",".join(value)
    if name == "interaction_constraints":
        groups = sorted(f"[{', '.join(sorted(map(column, group)))}]" for group in value)
        return f"[{', '.join(groups)}]"
    return str(value[0] if isinstance(value, list) and len(value) == 1 else value)
