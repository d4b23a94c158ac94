"""XGBoost's JSON configuration: the parameters that a model file does not hold."""

import json
from functools import partial
from typing import Any

import numpy as np

from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.params import ALIASES, UPDATERS, Params, Settings, parse
from glassboost.foundation.xgboost_releases import BASELINE, POISSON_STEP, formulas_in
from glassboost.model.ensemble import Model
from glassboost.objectives.block import block_of, params_of_block
from glassboost.training import linear_params

_GENERIC = ("device", "nthread", "seed")
_LEARNER = ("disable_default_eval_metric", "multi_strategy", "objective")
_TREE = (
    "colsample_bylevel",
    "colsample_bynode",
    "colsample_bytree",
    "eta",
    "gamma",
    "grow_policy",
    "interaction_constraints",
    "max_bin",
    "max_cat_threshold",
    "max_cat_to_onehot",
    "max_delta_step",
    "max_depth",
    "max_leaves",
    "min_child_weight",
    "monotone_constraints",
    "refresh_leaf",
    "reg_alpha",
    "reg_lambda",
    "sampling_method",
    "subsample",
)
_DART = ("normalize_type", "one_drop", "rate_drop", "sample_type", "skip_drop")
_EXACT = ("default_direction", "opt_dense_col")
_METRIC_SECTIONS = {
    "mphe": "pseudo_huber_param",
    "quantile": "quantile_loss_param",
    "expectile": "expectile_loss_param",
    "aft-nloglik": "aft_loss_param",
}
# The parameters that only some objectives read, each with the metric that reads it too.
_SPECIALISED = {
    "scale_pos_weight": None,
    "huber_slope": "mphe",
    "tweedie_variance_power": "tweedie-nloglik",
    "quantile_alpha": "quantile",
    "expectile_alpha": "expectile",
    "aft_loss_distribution": "aft-nloglik",
    "aft_loss_distribution_scale": "aft-nloglik",
    "ndcg_exp_gain": "ndcg",
    **{name: None for name in Params.__annotations__ if name.startswith("lambdarank_")},
}


def warn_of_unused(params: Params, block: dict[str, Any] | None, metrics: tuple[str, ...]) -> None:
    """Name the parameters that will have no effect. A custom objective has no `block`."""
    used = params_of_block(block) if block else {}
    unused = [
        name
        for name, reader in _SPECIALISED.items()
        if getattr(params, name) != getattr(Params, name)
        and name not in used
        and not (reader and any(metric.startswith(reader) for metric in metrics))
    ]
    if unused:
        objective = f"the objective {params.objective!r}" if block else "a custom objective"
        warn("unused-parameter", f"Parameters not used by {objective}: {', '.join(unused)}.")
    unused = [name for name in _DART if getattr(params, name) != getattr(Params, name)]
    if unused and params.booster == "gbtree" and not (params.rate_drop or params.one_drop):
        warn("unused-parameter", f"Without `rate_drop` or `one_drop`, nothing uses {unused[0]}.")
    unused = [name for name in _EXACT if getattr(params, name) != getattr(Params, name)]
    if unused and params.tree_method != "exact":
        warn("unused-parameter", f"Only tree_method='exact' uses {' and '.join(unused)}.")


def settings_of_model(model: Model) -> Settings:
    """Return the parameters that a model file implies."""
    implied = params_of_block(model.objective) | {
        "num_class": model.num_class,
        "num_parallel_tree": model.num_parallel_tree,
    }
    if model.linear:
        implied["booster"] = "gblinear"
    if model.formulas != Params.formulas:
        implied["formulas"] = model.formulas
    if model.trees:
        has_vectors = model.trees[-1].value.shape[1] > 1
        implied["multi_strategy"] = "multi_output_tree" if has_vectors else "one_output_per_tree"
    return parse(implied)


def has_default_max_delta_step(model: Model) -> bool:
    """Whether the model's `max_delta_step` is Poisson's default, which other `formulas` lack."""
    step = params_of_block(model.objective).get("max_delta_step")
    return model.formulas == Params.formulas and step == POISSON_STEP


def write_config(
    params: Params, model: Model, metric_names: tuple[str, ...], given_method: str | None
) -> str:
    """Return the document in XGBoost's layout, where every parameter is text.

    given_method : `tree_method` as the user gave it. `updater` shows what it stands for.
    """
    tree_param = _section(params, _TREE) | {"sparse_threshold": "0.2"}
    groups = params.interaction_constraints
    tree_param["interaction_constraints"] = json.dumps(groups) if groups else ""
    if params.negative_hessian != Params.negative_hessian:
        tree_param["negative_hessian"] = params.negative_hessian
    gradient_booster: dict[str, Any] = {
        "name": "gbtree",
        "gbtree_model_param": {
            "num_parallel_tree": str(params.num_parallel_tree),
            "num_trees": str(len(model.trees)),
        },
        "tree_train_param": tree_param,
        **_updater_sections(params, given_method),
    }
    dropout = {"dart_train_param": _section(params, _DART)}
    # A model file with weighted trees names dart, and other tools take the config's word for it.
    booster = "dart" if model.has_weighted_trees else params.booster
    if booster == "dart":
        gradient_booster = {"name": "dart", "gbtree": gradient_booster} | dropout
    elif any(getattr(params, name) != getattr(Params, name) for name in _DART):
        gradient_booster |= dropout  # As from XGBoost 3.3.
    if params.booster == "gblinear":
        gradient_booster = linear_params.config_of(params, partial(_section, params))
    machinery = {"fail_on_invalid_gpu_id": "0", "seed_per_iteration": "0"}
    learner_param = _section(params, _LEARNER) | {"booster": booster}
    if params.formulas != Params.formulas:
        learner_param["formulas"] = params.formulas
    learner = {
        "generic_param": _section(params, _GENERIC) | machinery | {"validate_parameters": "1"},
        "gradient_booster": gradient_booster,
        "learner_model_param": {
            "base_score": f"[{','.join(map(_text, model.base_score))}]",
            "boost_from_average": _text(model.boost_from_average),
            "num_class": str(model.num_class),
            "num_feature": str(model.schema.n_columns),
            "num_target": str(1 if model.num_class else model.n_outputs),
        },
        "learner_train_param": learner_param,
        "metrics": [block_of(name, _METRIC_SECTIONS.get(name), params) for name in metric_names],
        "objective": model.objective,
    }
    return json.dumps({"learner": learner, "version": BASELINE}, sort_keys=True)


def read_config(config: str) -> Settings:
    """Return the parameters in a configuration that either library wrote."""
    try:
        document = json.loads(config)
        learner, release = document["learner"], document.get("version", BASELINE)
        formulas = formulas_in(release, learner["objective"]["name"])
        trees, model_param = learner["gradient_booster"], learner["learner_model_param"]
        # Comes first, to refuse by name the boosters whose sections differ.
        booster = parse({"booster": trees["name"]})
        dropout, trees = trees.get("dart_train_param", {}), trees.get("gbtree", trees)
        is_linear = trees["name"] == "gblinear"
        given = {
            **booster,
            **{name: dropout.get(name, getattr(Params, name)) for name in _DART},
            **{
                name: value
                for metric in learner["metrics"]
                if metric["name"] in _METRIC_SECTIONS
                for name, value in params_of_block(metric).items()
            },
            **{name: learner["generic_param"].get(name) for name in _GENERIC},
            **{name: learner["learner_train_param"].get(name) for name in _LEARNER},
            "formulas": learner["learner_train_param"].get("formulas", formulas),
            **(linear_params.settings_in_config if is_linear else _tree_settings)(trees),
            "num_class": model_param["num_class"],
            "eval_metric": [metric["name"] for metric in learner["metrics"]],
            **params_of_block(learner["objective"]),
        }
        if model_param.get("boost_from_average") == "0":
            given["base_score"] = model_param["base_score"]
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise GlassboostError(
            f"This is not a configuration from `save_config` ({type(error).__name__}: {error})."
        ) from None
    return parse(given)


def _updater_sections(params: Params, given_method: str | None) -> dict[str, Any]:
    names = params.updater or UPDATERS[params.tree_method]
    of_bins = {"hist_train_param": {"debug_synchronize": "0"}}
    own = {
        "grow_colmaker": {"colmaker_train_param": _section(params, _EXACT)},
        "grow_quantile_histmaker": of_bins,
        "grow_histmaker": of_bins,
    }
    sequence = dict.fromkeys(("updater", "updater_seq"), ",".join(names))
    method = given_method or "auto"
    is_implied = names == UPDATERS["hist" if method == "auto" else method]
    return {
        "gbtree_train_param": {
            "process_type": "default",  # As in XGBoost, so that loading it starts no update.
            "tree_method": method,
            **sequence,
        },
        "specified_updater": not is_implied,
        "updater": [{"name": name} | own.get(name, {}) for name in names],
    }


def _updater_settings(trees: dict[str, Any]) -> dict[str, Any]:
    method, updaters = trees["gbtree_train_param"], trees.get("updater", ())
    settings = {name: getattr(Params, name) for name in _EXACT}
    # Before 2.0, XGBoost wrote a dict by name.
    for updater in updaters.values() if isinstance(updaters, dict) else updaters:
        settings |= updater.get("colmaker_train_param", {})
    is_given = trees.get("specified_updater") and method["updater"].startswith("grow_")
    return settings | {
        "tree_method": method["tree_method"],
        "updater": method["updater"] if is_given else (),
    }


def _tree_settings(trees: dict[str, Any]) -> dict[str, Any]:
    return {
        **{name: trees["tree_train_param"].get(name) for name in _TREE},
        "negative_hessian": trees["tree_train_param"].get("negative_hessian", "keep"),
        "num_parallel_tree": trees["gbtree_model_param"]["num_parallel_tree"],
        **_updater_settings(trees),
    }


def _section(params: Params, names: tuple[str, ...]) -> dict[str, str]:
    section = {name: _text(getattr(params, name)) for name in names}
    return section | {alias: section[name] for alias, name in ALIASES.items() if name in section}


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, float | np.floating):
        return f"{np.float32(value):.9g}"
    if isinstance(value, tuple):
        return f"({','.join(map(str, value))})"
    return str(value)
