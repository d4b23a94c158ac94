"""Which parameters changed, and at which stage each one acts. They explain, and never decide."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from glassboost.analysis.diff.sides import Side
from glassboost.analysis.diff.wording import apart

# Each is read by the objectives whose names start so.
_OF_OBJECTIVES = {
    "scale_pos_weight": ("binary:logi", "reg:logistic", "reg:squared", "reg:gamma", "reg:linear"),
    "huber_slope": ("reg:pseudohuber",),
    "tweedie_variance_power": ("reg:tweedie",),
    "quantile_alpha": ("reg:quantile",),
    "aft_loss_distribution": ("survival:aft",),
    "aft_loss_distribution_scale": ("survival:aft",),
    "lambdarank_pair_method": ("rank:",),
    "lambdarank_num_pair_per_sample": ("rank:",),
    "lambdarank_normalization": ("rank:",),
    "lambdarank_score_normalization": ("rank:",),
    "ndcg_exp_gain": ("rank:ndcg",),
}
LOSS = ("objective", "num_class", *_OF_OBJECTIVES)
GRADIENTS = (*LOSS, "formulas")
COLUMN_SHARES = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
# These enter every weight, and so every gain.
REGULARISERS = ("reg_lambda", "reg_alpha", "max_delta_step", "monotone_constraints")

_NO_PART_OF_TRAINING = (
    "nthread",
    "device",
    "verbosity",
    "eval_metric",
    "disable_default_eval_metric",
)
_TITLES = {"eta": "eta (learning_rate)", "formulas": "formulas (XGBoost's, by release)"}


class Changes:
    """The parameters that differ in one round, or at the start.

    names : those that can act on these runs
    idle : the others, such as the seed of runs that draw nothing
    """

    def __init__(self, a: Side, b: Side, iteration: int | None = None) -> None:
        self._a, self._b = a, b
        self._values = {a: a.params(iteration), b: b.params(iteration)}
        changed = [name for name in self._values[a] if self._differs(name)]
        self.names = [name for name in changed if self._can_act(name, a) or self._can_act(name, b)]
        self.idle = [name for name in changed if name not in self.names]

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def among(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in self.names)

    def value(self, name: str, side: Side) -> Any:
        return self._values[side].get(name)

    def phrase(self, names: Iterable[str], side: Side | None = None) -> str:
        """Return "gamma is 2, not 0", as seen from `side`, which is B unless given."""
        sides = (self._a, self._b) if side is self._a else (self._b, self._a)
        return "; ".join(
            "{} is {}, not {}".format(_TITLES.get(name, name), *self._shown(name, *sides))
            + " (inferred)" * any(_is_guessed(name, side) for side in sides)
            for name in names
        )

    def in_b(self, names: Iterable[str]) -> str:
        """Return a sentence about the changes, or "" if there are none."""
        phrase = self.phrase(names)
        return phrase and f"In B, {phrase}."

    def _differs(self, name: str) -> bool:
        if name in _NO_PART_OF_TRAINING or name not in self._values[self._b]:
            return False
        if any(side.trace.provenance(name) == "unknown" for side in self._values):
            return False  # A replay had only a default to go by.
        if self.value(name, self._a) == self.value(name, self._b):
            return False
        # Constraints that follow their columns to other places are the same constraints.
        return len(set(self._shown(name, self._a, self._b))) > 1

    def _shown(self, name: str, one: Side, other: Side) -> tuple[str, str]:
        x, y = self.value(name, one), self.value(name, other)
        if all(np.size(value) and np.asarray(value).dtype.kind == "f" for value in _flat(x, y)):
            return apart(x, y)
        return _text(name, x, one), _text(name, y, other)

    def _can_act(self, name: str, side: Side) -> bool:
        params = self._values[side]
        if name in _OF_OBJECTIVES:
            return params["objective"].startswith(_OF_OBJECTIVES[name])
        match name:
            case "seed":
                return draws_at_random(params)
            case "formulas":  # At this power, both of Tweedie's hessians are one.
                is_tweedie = params["objective"] == "reg:tweedie"
                return not is_tweedie or params["tweedie_variance_power"] != 1.5
            case "sampling_method":
                return params["subsample"] < 1
            case "max_cat_to_onehot" | "max_cat_threshold":
                return bool(side.schema.is_categorical.any())
            case "multi_strategy":
                return len(side.trace.manifest["intercept"] or ()) > 1
            case "grow_policy":
                return params["max_leaves"] > 0
        return True


def draws_at_random(params: dict[str, Any]) -> bool:
    shares = [params.get(name, 1) for name in ("subsample", *COLUMN_SHARES)]
    return min(shares) < 1 or draws_pairs(params)


def draws_pairs(params: dict[str, Any]) -> bool:
    return params["objective"].startswith("rank:") and params["lambdarank_pair_method"] == "mean"


def _is_guessed(name: str, side: Side) -> bool:
    given = side.trace.manifest["details"].get("replay", {}).get("given", ())
    return side.trace.provenance(name) == "inferred" and name not in given


def _flat(*values: Any) -> list[Any]:
    """Stand None in for nested lists, which may be ragged."""
    return [None if isinstance(v, list) and v and isinstance(v[0], list) else v for v in values]


def _text(name: str, value: Any, side: Side) -> str:
    column = side.schema.name
    if name == "monotone_constraints":
        ways = sorted(f"{column(at)}: {way:+d}" for at, way in enumerate(value) if way)
        return f"{{{', '.join(ways)}}}" if ways else "unset"
    if value is None or value == []:
        return "unset"
    if name == "interaction_constraints":
        groups = sorted(f"[{', '.join(sorted(map(column, group)))}]" for group in value)
        return f"[{', '.join(groups)}]"
    return str(value[0] if isinstance(value, list) and len(value) == 1 else value)
