"""XGBoost's parameters, from a dict, a saved configuration of any release, or a Booster."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from glassboost.foundation import params as parameters
from glassboost.foundation.errors import GlassboostError, did_you_mean, warn
from glassboost.foundation.params import ALIASES, LEARNER_PARAMETERS, Params, RawParams
from glassboost.replaying.sources.protocol import Config, GivenParams
from glassboost.replaying.sources.xgboost.dart import asks_for_drops

# The parameters that shape a model but that a replay does not train by, each with its parser.
_XGBOOST_ONLY: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("booster", "tree_method", "updater", "sample_type", "normalize_type"), str),
    **dict.fromkeys(("rate_drop", "skip_drop", "sketch_eps"), float),
    **dict.fromkeys(("one_drop", "seed_per_iteration"), lambda v: str(v).lower() in ("1", "true")),
}
# These do not change what a replay does.
_IGNORED = {
    *("device", "gpu_id", "n_gpus", "n_estimators", "num_boost_round", "early_stopping_rounds"),
    *("enable_categorical", "feature_types", "importance_type", "callbacks"),
}
_METHOD_OF_UPDATER = {
    "grow_colmaker": "exact",
    **dict.fromkeys(("grow_histmaker", "grow_local_histmaker", "grow_gpu_approx"), "approx"),
    **dict.fromkeys(("grow_quantile_histmaker", "grow_fast_histmaker", "grow_gpu_hist"), "hist"),
}
_METHODS = {"exact": "exact", "approx": "approx", "hist": "hist", "gpu_hist": "hist"}
# The section and name of each parameter that a configuration keeps outside `gradient_booster`.
_OUTSIDE_THE_BOOSTER = (
    ("generic_param", "seed"),
    ("generic_param", "seed_per_iteration"),
    ("learner_train_param", "booster"),
)


def read_params(
    booster: Any, params: RawParams | Config | None, config: Config | None
) -> GivenParams:
    """`params`, which may itself be a config, overrides `config`, which overrides `booster`."""
    given = _from_booster(booster) if hasattr(booster, "save_config") else GivenParams()
    if config is not None:
        given |= from_config(config)
    if isinstance(params, str | os.PathLike) or (
        isinstance(params, Mapping) and "learner" in params
    ):
        return given | from_config(params)
    return given if params is None else given | _from_pairs(params)


def from_config(config: Config) -> GivenParams:
    """Read what `save_config` gave.

    Parameters have moved between sections from release to release, but have kept their names. So
    they are found by name, wherever they are.
    """
    try:
        if not isinstance(config, Mapping):
            is_text = isinstance(config, str) and config.lstrip().startswith("{")
            config = json.loads(str(config) if is_text else Path(config).expanduser().read_bytes())
        learner = config["learner"]
        found = dict(_nested_parameters(learner["gradient_booster"]))
        found |= {name: learner[section].get(name) for section, name in _OUTSIDE_THE_BOOSTER}
        metrics = [m["name"] if isinstance(m, Mapping) else m for m in learner.get("metrics", ())]
    except OSError as error:
        raise GlassboostError(f"Cannot read the config {config}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise GlassboostError(
            f"The config is not one from `save_config` ({type(error).__name__}: {error})."
        ) from None
    if found["booster"] == "gblinear":
        return GivenParams()  # It cannot be replayed, but it can be converted.
    wanted = Params.__annotations__.keys() | _XGBOOST_ONLY.keys()
    pairs = [(name, value) for name, value in found.items() if name in wanted]
    return _parse([*pairs, ("eval_metric", metrics or None)])


def has_fixed_trees_and_cuts(given: GivenParams) -> bool:
    """Whether trees and cuts stay the same once they are made.

    Dart reweights its earlier trees, and `exact` and `approx` keep no cuts between rounds.
    """
    is_hist = given.library_params.get("tree_method") == "hist"
    return is_hist and not asks_for_drops(given.library_params)


def _from_booster(booster: Any) -> GivenParams:
    """Read a Booster's parameters. Ignore them if all are defaults, as after loading a file."""
    given = from_config(booster.save_config())
    has_only_defaults = has_fixed_trees_and_cuts(given) and all(
        value == getattr(Params, name)
        for name, value in given.settings.items()
        if name not in ("eval_metric", "num_parallel_tree")
    )
    return GivenParams() if has_only_defaults else given


def _from_pairs(raw: RawParams) -> GivenParams:
    """An unknown name gets a warning, not an error, because the model may be of any release."""
    pairs = [(name, value) for name, value in parameters.pairs(raw) if _is_set(name, value)]
    known = parameters.NAMES | _XGBOOST_ONLY.keys() | _IGNORED
    for name in dict(pairs).keys() - known:
        hint = did_you_mean(name, sorted(known))
        warn("unused-parameter", f"The replay does not use the parameter {name!r}.{hint}")
    return _parse([(name, value) for name, value in pairs if name in known])


def _is_set(name: str, value: Any) -> bool:
    """`get_params` also lists unset parameters, `missing=nan`, and a custom objective or metric."""
    return not (value is None or callable(value) or (name, str(value)) == ("missing", "nan"))


def _nested_parameters(section: Any) -> Iterator[tuple[str, Any]]:
    for name, value in section.items() if isinstance(section, Mapping) else enumerate(section):
        if isinstance(value, Mapping | list):
            yield from _nested_parameters(value)
        elif name in ALIASES or name in Params.__annotations__ or name in _XGBOOST_ONLY:
            yield ALIASES.get(name) or name, _shortest_decimal(value)


def _shortest_decimal(text: str) -> str:
    """Return 0.3 where a configuration says 0.300000012."""
    try:
        return str(np.float32(text)) if "." in text else text
    except ValueError:
        return text


def _parse(pairs: list[tuple[str, Any]]) -> GivenParams:
    """`tree_method` is kept only if it, or `updater`, names a method: "auto" does not."""
    own = {}
    for name, value in pairs:
        try:
            if name in _XGBOOST_ONLY and value is not None:
                own[name] = _XGBOOST_ONLY[name](value)
        except (TypeError, ValueError):
            raise GlassboostError(f"`{name}` must be a number, not {value!r}.") from None
    if not own.get("seed_per_iteration"):
        own.pop("seed_per_iteration", None)
    named = _METHODS.get(own.pop("tree_method", None))
    if method := _METHOD_OF_UPDATER.get(own.pop("updater", "").split(",")[0], named):
        own["tree_method"] = method
    skipped = {*_XGBOOST_ONLY, *_IGNORED, *LEARNER_PARAMETERS}
    return GivenParams(parameters.parse([pair for pair in pairs if pair[0] not in skipped]), own)
