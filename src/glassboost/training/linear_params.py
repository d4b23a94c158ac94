"""Which parameters `gblinear` reads, and their place in XGBoost's configuration."""

from collections.abc import Callable
from typing import Any

from glassboost.foundation.errors import warn
from glassboost.foundation.params import (
    LINEAR_PARAMETERS,
    LINEAR_UPDATERS,
    TREE_PARAMETERS,
    Params,
    Settings,
)
from glassboost.model.ensemble import Model

_OF_AN_UPDATER = ("eta", "feature_selector", "reg_alpha", "reg_lambda")


def warn_of_other_booster(params: Params) -> None:
    """Name the parameters that only trees read, or only a linear model."""
    if params.booster != "gblinear":
        unread = list(LINEAR_PARAMETERS)
    else:
        unread = [*TREE_PARAMETERS, "device"]
        if params.objective == "count:poisson":  # Its hessian depends on this one.
            unread.remove("max_delta_step")
        if params.feature_selector not in ("greedy", "thrifty"):
            unread.append("top_k")
    if unused := [name for name in unread if getattr(params, name) != getattr(Params, name)]:
        learner = params.booster
        if learner == "gblinear" and "top_k" in unused:
            learner += f" with feature_selector={params.feature_selector!r}"
        warn("unused-parameter", f"Parameters not used by {learner}: {', '.join(unused)}.")


def settings_for_model(settings: Settings, model: Model) -> Settings:
    """Drop a `booster` and an `updater` that cannot serve a model that is being loaded."""
    was_linear = {
        "booster": settings.get("booster") == "gblinear",
        "updater": any(name in LINEAR_UPDATERS for name in settings.get("updater", ())),
    }
    stale = [name for name, is_linear in was_linear.items() if is_linear != bool(model.linear)]
    return {name: value for name, value in settings.items() if name not in stale}


def config_of(params: Params, section: Callable[[tuple[str, ...]], dict[str, str]]) -> Any:
    """Return the object `gradient_booster`. `section` writes the named parameters as text."""
    updater = {"linear_train_param": section(_OF_AN_UPDATER)}
    if params.updater == ("coord_descent",):
        updater["coordinate_param"] = section(("top_k",))
    own = {"max_row_perbatch": str(2**64 - 1), "updater": params.updater[0]}
    own |= section(("tolerance",))
    return {"name": "gblinear", "gblinear_train_param": own, "updater": updater}


def settings_in_config(booster: dict[str, Any]) -> dict[str, Any]:
    """Undo `config_of`. The values are still text."""
    own, updater = booster["gblinear_train_param"], booster["updater"]
    return {
        **{name: own[name] for name in ("updater", "tolerance")},
        **{name: updater["linear_train_param"].get(name) for name in _OF_AN_UPDATER},
        "top_k": updater.get("coordinate_param", {}).get("top_k"),
    }
