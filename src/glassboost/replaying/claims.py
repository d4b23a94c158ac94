"""What the user and a configuration say about a model's training. A replay then tests it."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from glassboost.foundation import params as parameters
from glassboost.foundation.errors import GlassboostError, did_you_mean, warn
from glassboost.foundation.params import ALIASES, Params, RawParams, Settings

Config = str | os.PathLike[str] | Mapping[str, Any]

# XGBoost's parameters that say how a model came about, though glassboost cannot train with them.
_FOREIGN: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("booster", "tree_method", "updater", "sample_type", "normalize_type"), str),
    **dict.fromkeys(("rate_drop", "skip_drop", "sketch_eps"), float),
    "one_drop": lambda value: str(value).lower() in ("1", "true"),
}
_WITHOUT_BEARING = {
    *("device", "gpu_id", "n_gpus", "n_estimators", "num_boost_round", "early_stopping_rounds"),
    *("enable_categorical", "feature_types", "importance_type", "callbacks"),
}
_METHOD_OF_UPDATER = {
    "grow_colmaker": "exact",
    **dict.fromkeys(("grow_histmaker", "grow_local_histmaker", "grow_gpu_approx"), "approx"),
    **dict.fromkeys(("grow_quantile_histmaker", "grow_fast_histmaker", "grow_gpu_hist"), "hist"),
}
_METHODS = {"exact": "exact", "approx": "approx", "hist": "hist", "gpu_hist": "hist"}


@dataclass
class Claims:
    """settings : parameters that glassboost has, parsed
    foreign : those that only XGBoost has. `tree_method` is there only if it names a method.
    """

    settings: Settings = field(default_factory=dict)
    foreign: dict[str, Any] = field(default_factory=dict)

    def __or__(self, other: "Claims") -> "Claims":
        return Claims(self.settings | other.settings, self.foreign | other.foreign)


def gather(booster: Any, params: RawParams | Config | None, config: Config | None) -> Claims:
    """Join what each says, if it is there. The later prevail, and `params` may be a config too."""
    claims = Claims() if booster is None else of_booster(booster)
    if config is not None:
        claims |= of_config(config)
    if isinstance(params, str | os.PathLike) or (
        isinstance(params, Mapping) and "learner" in params
    ):
        return claims | of_config(params)
    return claims if params is None else claims | of_params(params)


def of_params(raw: RawParams) -> Claims:
    """Unknown names get a warning, not an error: the model may be of any release."""
    pairs = [(name, value) for name, value in parameters.pairs(raw) if _is_a_claim(name, value)]
    known = parameters.NAMES | _FOREIGN.keys() | _WITHOUT_BEARING
    for name in dict(pairs).keys() - known:
        hint = did_you_mean(name, sorted(known))
        warn("unused-parameter", f"A replay makes no use of the parameter {name!r}.{hint}")
    return _sorted_out([(name, value) for name, value in pairs if name in known])


def _is_a_claim(name: str, value: Any) -> bool:
    """An estimator also lists what is unset, `missing=nan`, and a custom objective or metric."""
    return not (value is None or callable(value) or (name, str(value)) == ("missing", "nan"))


def of_config(config: Config) -> Claims:
    """Read what `save_config` gave in any release: a path, its text, or that text parsed.

    Sections have moved from release to release but names have not, so names are all that counts.
    """
    try:
        if not isinstance(config, Mapping):
            is_text = isinstance(config, str) and config.lstrip().startswith("{")
            config = json.loads(str(config) if is_text else Path(config).expanduser().read_bytes())
        learner = config["learner"]
        found = dict(_texts(learner["gradient_booster"]))
        found |= {name: learner[part].get(name) for part, name in _OUTSIDE_THE_BOOSTER}
        metrics = [m["name"] if isinstance(m, Mapping) else m for m in learner.get("metrics", ())]
    except OSError as error:
        raise GlassboostError(f"Cannot read the config {config}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise GlassboostError(
            f"The config is not one from `save_config` ({type(error).__name__}: {error})."
        ) from None
    wanted = Params.__annotations__.keys() | _FOREIGN.keys()
    claims = _sorted_out([(name, value) for name, value in found.items() if name in wanted])
    if metrics:
        claims.settings |= parameters.parse({"eval_metric": metrics})
    return claims


def of_booster(booster: Any) -> Claims:
    """A booster that was loaded from a file reports defaults, so all defaults say nothing."""
    claims = of_config(booster.save_config())
    telling = {
        name: value
        for name, value in claims.settings.items()
        if name not in ("eval_metric", "num_parallel_tree") and value != getattr(Params, name)
    }
    return claims if telling or claims.foreign.get("tree_method") != "hist" else Claims()


_OUTSIDE_THE_BOOSTER = (("generic_param", "seed"), ("learner_train_param", "booster"))


def _texts(section: Any) -> Iterator[tuple[str, Any]]:
    for name, value in section.items() if isinstance(section, Mapping) else enumerate(section):
        if isinstance(value, Mapping | list):
            yield from _texts(value)
        elif name in ALIASES or name in Params.__annotations__ or name in _FOREIGN:
            yield ALIASES.get(name) or name, _shortest(value)


def _shortest(text: str) -> str:
    """Return 0.3 where a configuration says 0.300000012."""
    try:
        return str(np.float32(text)) if "." in text else text
    except ValueError:
        return text


def _sorted_out(pairs: list[tuple[str, Any]]) -> Claims:
    foreign = {}
    for name, value in pairs:
        try:
            if name in _FOREIGN and value is not None:
                foreign[name] = _FOREIGN[name](value)
        except (TypeError, ValueError):
            raise GlassboostError(f"`{name}` must be a number, not {value!r}.") from None
    named = _METHODS.get(foreign.pop("tree_method", None))
    if method := _METHOD_OF_UPDATER.get(foreign.pop("updater", "").split(",")[0], named):
        foreign["tree_method"] = method
    skipped = _FOREIGN.keys() | _WITHOUT_BEARING
    return Claims(parameters.parse([pair for pair in pairs if pair[0] not in skipped]), foreign)
