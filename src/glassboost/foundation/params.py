"""Training parameters: XGBoost's names, aliases, defaults and ranges."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from glassboost.foundation.errors import GlassboostError, WrongTypeError, did_you_mean
from glassboost.foundation.param_kinds import (
    AT_LEAST_ZERO,
    FINITE,
    FLAG,
    POSITIVE,
    SHARE,
    ZERO_TO_ONE,
    Kind,
    choice,
    items,
    one_or_more,
    read_device,
    read_interactions,
    read_monotone,
    read_name,
    read_release,
    real,
    sequence_of,
    whole,
)
from glassboost.foundation.xgboost_releases import (
    BASELINE_FORMULAS,
    POISSON_STEP,
    formulas_in,
    release_of,
)

RawParams = Mapping[str, Any] | Iterable[tuple[str, Any]]
# Parsed values under canonical names: only those that the user gave.
Settings = dict[str, Any]


@dataclass(frozen=True)
class Params:
    """Every parameter that glassboost implements, under its canonical name."""

    objective: str = "reg:squarederror"
    formulas: str = BASELINE_FORMULAS
    eval_metric: tuple[str, ...] = ()
    disable_default_eval_metric: bool = False
    base_score: tuple[float, ...] | None = None
    num_class: int = 0
    seed: int = 0
    nthread: int = 0
    device: str = "cpu"
    verbosity: int = 1

    booster: str = "gbtree"
    tree_method: str = "hist"
    updater: tuple[str, ...] = ()
    process_type: str = "default"
    refresh_leaf: bool = True
    default_direction: str = "learn"
    opt_dense_col: float = 1.0
    sample_type: str = "uniform"
    normalize_type: str = "tree"
    rate_drop: float = 0.0
    one_drop: bool = False
    skip_drop: float = 0.0
    feature_selector: str = "cyclic"
    top_k: int = 0
    tolerance: float = 0.0

    eta: float = 0.3
    gamma: float = 0.0
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    min_child_weight: float = 1.0
    max_delta_step: float = 0.0
    max_depth: int = 6
    max_leaves: int = 0
    max_bin: int = 256
    grow_policy: str = "depthwise"
    max_cat_to_onehot: int = 4
    max_cat_threshold: int = 64
    monotone_constraints: tuple[int, ...] = ()
    interaction_constraints: tuple[tuple[int, ...], ...] = ()
    num_parallel_tree: int = 1
    multi_strategy: str = "one_output_per_tree"

    subsample: float = 1.0
    sampling_method: str = "uniform"
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0
    negative_hessian: str = "keep"

    scale_pos_weight: float = 1.0
    huber_slope: float = 1.0
    tweedie_variance_power: float = 1.5
    quantile_alpha: tuple[float, ...] = ()
    expectile_alpha: tuple[float, ...] = ()
    aft_loss_distribution: str = "normal"
    aft_loss_distribution_scale: float = 1.0
    lambdarank_pair_method: str = "topk"
    lambdarank_num_pair_per_sample: int | None = None
    lambdarank_normalization: bool = True
    lambdarank_score_normalization: bool = True
    lambdarank_unbiased: bool = False
    lambdarank_bias_norm: float = 1.0
    ndcg_exp_gain: bool = True


# The parameters that choose the learner, or that only one learner reads.
LEARNER_PARAMETERS = (
    *("booster", "tree_method", "updater", "process_type", "refresh_leaf"),
    *("default_direction", "opt_dense_col"),
    *("sample_type", "normalize_type", "rate_drop", "one_drop", "skip_drop"),
    *("feature_selector", "top_k", "tolerance"),
)
# Only `gblinear` reads these, and only `gblinear` has these updaters. The first is its default.
LINEAR_PARAMETERS = ("feature_selector", "top_k", "tolerance")
LINEAR_UPDATERS = ("shotgun", "coord_descent")
LINEAR_DEFAULTS = {"eta": 0.5, "reg_lambda": 0.0}
# `gblinear` reads none of these.
TREE_PARAMETERS = (
    *sorted({*LEARNER_PARAMETERS} - {"booster", "updater", *LINEAR_PARAMETERS}),
    *("gamma", "min_child_weight", "max_delta_step", "max_depth", "max_leaves", "max_bin"),
    *("grow_policy", "max_cat_to_onehot", "max_cat_threshold", "num_parallel_tree"),
    *("monotone_constraints", "interaction_constraints", "multi_strategy", "negative_hessian"),
    *("subsample", "sampling_method", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
)
# process_type="update" does not read these.
ONLY_FOR_GROWING = (
    *("subsample", "sampling_method", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
    *("max_leaves", "grow_policy", "interaction_constraints", "negative_hessian"),
    *("rate_drop", "one_drop"),
)
# The `updater` that each `tree_method` stands for.
UPDATERS = {
    "hist": ("grow_quantile_histmaker",),
    "approx": ("grow_histmaker",),
    "exact": ("grow_colmaker", "prune"),
}
# The largest `max_cat_to_onehot`.
ALWAYS_ONE_HOT = 2**32 - 1


class Columns(Protocol):
    """What constraints need of a `data.schema.Schema`, which lies in a layer above."""

    @property
    def n_columns(self) -> int: ...

    def name(self, column: int) -> str: ...


def resolve(raw: RawParams, schema: Columns | None = None) -> Params:
    """Fill in defaults, and turn constraints into column numbers of `schema`."""
    given = parse(raw)
    values = {name: value for name, value in given.items() if name in Params.__annotations__}
    if "monotone_constraints" in values:
        values["monotone_constraints"] = _monotone_by_column(given["monotone_constraints"], schema)
    if "interaction_constraints" in values:
        find = _column_finder("interaction_constraints", schema)
        groups = given["interaction_constraints"]
        values["interaction_constraints"] = tuple(tuple(map(find, group)) for group in groups)
    values |= _method_and_updater(given)
    if given.get("booster") == "gblinear":
        values = LINEAR_DEFAULTS | values | {"updater": _linear_updater(given)}
    elif linear := [name for name in given.get("updater", ()) if name in LINEAR_UPDATERS]:
        raise GlassboostError(f"updater={linear[0]!r} needs booster='gblinear'.")
    if given.get("num_class", 0) > 1:
        values.setdefault("objective", "multi:softmax")
    objective, release = values.get("objective", ""), given.get("formulas", Params.formulas)
    values["formulas"] = formulas_in(release_of(release), objective)
    if (objective, values["formulas"]) == ("count:poisson", Params.formulas):
        values.setdefault("max_delta_step", POISSON_STEP)
    if not given.get("boost_from_average", True):
        values.setdefault("base_score", (0.5,))
    return Params(**values)


def _method_and_updater(given: Settings) -> Settings:
    """An updater that grows trees overrides `tree_method`. It is kept only if it says more."""
    updater, asked = given.get("updater", ()), given.get("tree_method", "auto")
    if given.get("process_type") == "update":  # No tree is grown.
        return {"tree_method": "hist", "updater": updater}
    named = (method for method, (grower, *_) in UPDATERS.items() if grower in updater)
    method = next(named, "hist" if asked == "auto" else asked)
    return {"tree_method": method, "updater": () if updater == UPDATERS[method] else updater}


def _linear_updater(given: Settings) -> tuple[str, ...]:
    updater, selector = given.get("updater") or LINEAR_UPDATERS[:1], given.get("feature_selector")
    if len(updater) > 1 or updater[0] not in LINEAR_UPDATERS:
        raise GlassboostError(
            f"The `updater` of gblinear is 'shotgun' or 'coord_descent', not {','.join(updater)!r}."
        )
    if updater[0] == "shotgun" and selector not in (None, "cyclic", "shuffle"):
        raise GlassboostError(
            f"feature_selector={selector!r} needs updater='coord_descent'. The default updater, "
            "'shotgun', takes only 'cyclic' and 'shuffle'."
        )
    return tuple(updater)


def parse(raw: RawParams) -> Settings:
    """Check each name and value. None means unset, and `eval_metric` may be repeated.

    The result can be parsed again, to the same effect.
    """
    settings: Settings = {}
    spellings: dict[str, str] = {}
    for spelling, value in pairs(raw):
        if value is None:
            continue
        name = ALIASES.get(spelling, spelling)
        value = _parse_value(name, spelling, value)
        if name == "eval_metric":
            value = tuple(dict.fromkeys(settings.get(name, ()) + value))
        earlier = spellings.get(name, spelling)
        # Thread counts cannot change a model, so they may disagree.
        if earlier != spelling and name != "nthread" and settings[name] != value:
            raise GlassboostError(
                f"`{earlier}`={settings[name]!r} and `{spelling}`={value!r} are two names for one "
                "parameter. Give only one of them."
            )
        settings[name], spellings[name] = value, spelling
    return settings


def pairs(raw: RawParams) -> list[tuple[str, Any]]:
    try:
        items = raw.items() if isinstance(raw, Mapping) else raw
        return [(str(name), value) for name, value in items]
    except (TypeError, ValueError):
        raise GlassboostError(
            f"Parameters come as a dict or as a list of (name, value) pairs, not as {raw!r}."
        ) from None


def _parse_value(name: str, spelling: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if name in _REFUSED_NAMES and value != getattr(Params, name, None):
        raise GlassboostError(f"Parameter `{name}` is not supported. {_REFUSED_NAMES[name]}")
    if name not in _KINDS:
        hint = did_you_mean(name, sorted(NAMES))
        raise GlassboostError(f"Unknown parameter {name!r}.{hint}")
    kind = _KINDS[name]
    if isinstance(value, str) and (instead := _REFUSED_VALUES.get((name, value.split(":")[0]))):
        raise GlassboostError(f"`{name}`={value!r} is not supported. {instead}")
    try:
        return kind.read(value)
    except (TypeError, ValueError, SyntaxError, OverflowError):
        hint = did_you_mean(value, kind.words)
        needs_text = name in ("device", "eval_metric") and not isinstance(value, str)
        error = WrongTypeError if needs_text else GlassboostError
        raise error(f"`{spelling}` must be {kind.wanted}, not {value!r}.{hint}") from None


def _column_finder(parameter: str, schema: Columns | None) -> Callable[[str | int], int]:
    known = {} if schema is None else {schema.name(i): i for i in range(schema.n_columns)}

    def find(column: str | int) -> int:
        if isinstance(column, str):
            if column not in known:
                raise GlassboostError(
                    f"`{parameter}` names {column!r}, which is not among the training data's "
                    f"feature names.{did_you_mean(column, known)}"
                )
            return known[column]
        if column < 0 or (schema is not None and column >= schema.n_columns):
            raise GlassboostError(f"`{parameter}` names column {column}, which the data lacks.")
        return column

    return find


def _monotone_by_column(
    given: tuple[int, ...] | dict[str | int, int], schema: Columns | None
) -> tuple[int, ...]:
    if isinstance(given, dict):
        find = _column_finder("monotone_constraints", schema)
        by_column = {find(column): direction for column, direction in given.items()}
        given = tuple(by_column.get(i, 0) for i in range(max(by_column, default=0) + 1))
    if schema is None or not given:
        return given
    if len(given) > schema.n_columns:
        raise GlassboostError(
            f"`monotone_constraints` has {len(given)} entries, but the data has "
            f"{schema.n_columns} columns."
        )
    return given + (0,) * (schema.n_columns - len(given))


ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "random_state": "seed",
    "n_jobs": "nthread",
}

_KINDS = {
    "objective": Kind("an objective's name (pass a function as `obj=`)", read_name),
    "formulas": Kind("an XGBoost release from '3.2' to '3.5'", read_release),
    "eval_metric": Kind(
        "a metric's name or a list of names (pass a function as `custom_metric=`)",
        lambda value: tuple(map(read_name, items(value))),
    ),
    "disable_default_eval_metric": FLAG,
    "base_score": one_or_more(FINITE),
    "boost_from_average": FLAG,
    "num_class": whole(0),
    "num_target": whole(1),
    "num_feature": whole(0),
    "seed": whole(-(2**63), 2**63 - 1),
    "nthread": whole(-(2**31)),
    "device": Kind("'cpu', 'cuda[:n]', 'opencl[:n]', 'sycl' or 'gpu'", read_device),
    "verbosity": whole(0, 3),
    "eta": AT_LEAST_ZERO,
    "gamma": AT_LEAST_ZERO,
    "reg_lambda": AT_LEAST_ZERO,
    "reg_alpha": AT_LEAST_ZERO,
    "min_child_weight": AT_LEAST_ZERO,
    "max_delta_step": AT_LEAST_ZERO,
    "max_depth": whole(0),
    "max_leaves": whole(0),
    "max_bin": whole(2),
    "grow_policy": choice("depthwise", "lossguide"),
    "max_cat_to_onehot": whole(1, ALWAYS_ONE_HOT),
    "max_cat_threshold": whole(1),
    "monotone_constraints": Kind("a list, or a dict by feature, of -1, 0 and 1", read_monotone),
    "interaction_constraints": Kind("a list of lists of features", read_interactions),
    "num_parallel_tree": whole(1),
    "multi_strategy": choice("one_output_per_tree", "multi_output_tree"),
    "subsample": SHARE,
    "sampling_method": choice("uniform", "gradient_based"),
    "colsample_bytree": SHARE,
    "colsample_bylevel": SHARE,
    "colsample_bynode": SHARE,
    "negative_hessian": choice("keep", "drop"),
    "scale_pos_weight": AT_LEAST_ZERO,
    "huber_slope": POSITIVE,
    "tweedie_variance_power": real("at least 1 and below 2", lambda x: 1 <= x < 2),
    "quantile_alpha": one_or_more(ZERO_TO_ONE),
    "aft_loss_distribution": choice("normal", "logistic", "extreme"),
    "aft_loss_distribution_scale": POSITIVE,
    "lambdarank_pair_method": choice("topk", "mean"),
    "lambdarank_num_pair_per_sample": whole(1, 2**32 - 1),
    "lambdarank_normalization": FLAG,
    "lambdarank_score_normalization": FLAG,
    "lambdarank_unbiased": FLAG,
    "lambdarank_bias_norm": AT_LEAST_ZERO,
    "ndcg_exp_gain": FLAG,
    "expectile_alpha": one_or_more(ZERO_TO_ONE),
    "booster": choice("gbtree", "dart", "gblinear"),
    "tree_method": choice("hist", "auto", "approx", "exact"),
    "updater": sequence_of(
        *LINEAR_UPDATERS,
        *("grow_quantile_histmaker", "grow_histmaker", "grow_colmaker", "prune", "refresh"),
    ),
    "process_type": choice("default", "update"),
    "refresh_leaf": FLAG,
    "default_direction": choice("learn", "left", "right"),
    "opt_dense_col": ZERO_TO_ONE,
    "sample_type": choice("uniform", "weighted"),
    "normalize_type": choice("tree", "forest"),
    "rate_drop": ZERO_TO_ONE,
    "one_drop": FLAG,
    "skip_drop": ZERO_TO_ONE,
    "feature_selector": choice("cyclic", "shuffle", "random", "greedy", "thrifty"),
    "top_k": whole(0),
    "tolerance": AT_LEAST_ZERO,
    # These tune XGBoost's own machinery, or once did, and change no `hist` model.
    "validate_parameters": FLAG,
    "seed_per_iteration": FLAG,
    "fail_on_invalid_gpu_id": FLAG,
    "use_rmm": FLAG,
    "use_cuda_async_pool": FLAG,
    "debug_synchronize": FLAG,
    "extmem_single_page": FLAG,
    "sparse_threshold": ZERO_TO_ONE,
    "max_cached_hist_node": whole(1, 2**64 - 1),
    "max_row_perbatch": whole(0, 2**64 - 1),
    "silent": FLAG,
    "use_label_encoder": FLAG,
    "predictor": choice("auto", "cpu_predictor", "gpu_predictor"),
}
NAMES = frozenset({*_KINDS, *ALIASES})

_USE_HIST = "Use tree_method='hist'"

_REFUSED_VALUES = {
    ("tree_method", "gpu_hist"): f"{_USE_HIST} with device='cuda'.",
}
_REFUSED_NAMES = {
    **dict.fromkeys(
        ("missing", "enable_categorical", "feature_types", "feature_weights"),
        "Pass it to `DMatrix` instead.",
    ),
    **dict.fromkeys(
        ("n_estimators", "num_boost_round", "num_round"),
        "Pass `num_boost_round=` to `train`, or `n_estimators=` to an estimator.",
    ),
    **dict.fromkeys(
        ("early_stopping_rounds", "callbacks", "maximize", "verbose_eval"),
        "It is an argument of `train` and `cv`.",
    ),
    "importance_type": "It is an argument of `Booster.get_score`.",
    **dict.fromkeys(
        ("class_weight", "is_unbalance"),
        "Weight the rows, with `sample_weight=` in `fit` or `weight=` in `DMatrix`. For two "
        "classes there is also `scale_pos_weight`.",
    ),
    "multi_projection_ratio": "Vector trees always search on all of their outputs.",
    "lambda_bias": "XGBoost ignores it too, as the bias has no penalty. Leave it out.",
    "sketch_eps": "Use `max_bin`.",
    "gpu_id": "Use device='cuda:N'.",
}
