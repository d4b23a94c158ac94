"""Training parameters: XGBoost's names, aliases, defaults and ranges."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from glassboost.foundation.errors import GlassboostError, did_you_mean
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
    aft_loss_distribution: str = "normal"
    aft_loss_distribution_scale: float = 1.0
    lambdarank_pair_method: str = "topk"
    lambdarank_num_pair_per_sample: int | None = None
    lambdarank_normalization: bool = True
    lambdarank_score_normalization: bool = True
    lambdarank_unbiased: bool = False
    lambdarank_bias_norm: float = 1.0
    ndcg_exp_gain: bool = True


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
    if given.get("num_class", 0) > 1:
        values.setdefault("objective", "multi:softmax")
    objective, release = values.get("objective", ""), given.get("formulas", Params.formulas)
    values["formulas"] = formulas_in(release_of(release), objective)
    if (objective, values["formulas"]) == ("count:poisson", Params.formulas):
        values.setdefault("max_delta_step", POISSON_STEP)
    if not given.get("boost_from_average", True):
        values.setdefault("base_score", (0.5,))
    return Params(**values)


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
    if name in _REFUSED_NAMES:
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
        raise GlassboostError(f"`{spelling}` must be {kind.wanted}, not {value!r}.{hint}") from None


@dataclass(frozen=True)
class _Kind:
    """`read` returns the parsed value, or raises whatever is natural; `wanted` tells the user."""

    wanted: str
    read: Callable[[Any], Any]
    words: Sequence[str] = ()


def _provided(value: Any, holds: bool) -> Any:
    if not holds:
        raise ValueError(value)
    return value


def _real(wanted: str, allows: Callable[[float], bool]) -> _Kind:
    def read(value: Any) -> float:
        number = float(value)
        return _provided(number, abs(number) <= _LARGEST_FLOAT32 and allows(number))

    return _Kind(wanted, read)


def _to_int(value: Any) -> int:
    """Search libraries hand out whole numbers as floats, such as a depth of 6.0."""
    if isinstance(value, Integral) or (isinstance(value, str) and value.lstrip("-").isdigit()):
        return int(value)
    return _provided(int(float(value)), float(value).is_integer())


def _whole(low: int, high: int = 2**31 - 1) -> _Kind:
    def read(value: Any) -> int:
        return _provided(_to_int(value), low <= _to_int(value) <= high)

    return _Kind(f"a whole number from {low} to {high}", read)


def _choice(*words: str) -> _Kind:
    wanted = " or ".join(map(repr, words))
    return _Kind(wanted, lambda value: _provided(value, value in words), words)


def _read_flag(value: Any) -> bool:
    return bool(("0", "1", "false", "true").index(str(value).lower()) % 2)


def _literal(value: Any) -> Any:
    """XGBoost's lists also come as text: "(1,-1)" or "[[0, 1], [2]]"."""
    return ast.literal_eval(value.strip() or "()") if isinstance(value, str) else value


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _one_or_more(kind: _Kind) -> _Kind:
    def read(value: Any) -> tuple[Any, ...]:
        numbers = tuple(map(kind.read, _items(_literal(value))))
        return _provided(numbers, len(numbers) > 0)

    return _Kind(f"{kind.wanted}, or a list of such", read)


def _read_name(value: Any) -> str:
    return _provided(value, isinstance(value, str))


def _read_release(value: Any) -> str:
    return _provided(str(value), bool(re.fullmatch(r"3\.[2-5]", str(value))))


def _read_device(value: Any) -> str:
    pattern = r"cpu|(cuda|opencl|gpu|sycl(:cpu|:gpu)?)(:[0-9]{1,9})?"
    return _provided(value, bool(re.fullmatch(pattern, value)))


def _read_column(column: Any) -> str | int:
    return column if isinstance(column, str) else _to_int(column)


def _read_monotone(value: Any) -> tuple[int, ...] | dict[str | int, int]:
    value, read_direction = _literal(value), _whole(-1, 1).read
    if hasattr(value, "items"):
        return {_read_column(column): read_direction(way) for column, way in value.items()}
    return tuple(map(read_direction, _items(value)))


def _read_interactions(value: Any) -> tuple[tuple[str | int, ...], ...]:
    groups = [_provided(group, not isinstance(group, str)) for group in _literal(value)]
    return tuple(tuple(map(_read_column, group)) for group in groups)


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

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_FLAG = _Kind("true or false", _read_flag)
_FINITE = _real("a finite number", lambda x: True)
_AT_LEAST_ZERO = _real("a finite number, 0 or more", lambda x: x >= 0)
_POSITIVE = _real("a finite number above 0", lambda x: x > 0)
_SHARE = _real("above 0 and at most 1", lambda x: 0 < x <= 1)
_ZERO_TO_ONE = _real("from 0 to 1", lambda x: 0 <= x <= 1)

_KINDS = {
    "objective": _Kind("an objective's name (pass a function as `obj=`)", _read_name),
    "formulas": _Kind("an XGBoost release from '3.2' to '3.5'", _read_release),
    "eval_metric": _Kind(
        "a metric's name or a list of names (pass a function as `custom_metric=`)",
        lambda value: tuple(map(_read_name, _items(value))),
    ),
    "disable_default_eval_metric": _FLAG,
    "base_score": _one_or_more(_FINITE),
    "boost_from_average": _FLAG,
    "num_class": _whole(0),
    "num_target": _whole(1),
    "num_feature": _whole(0),
    "seed": _whole(-(2**63), 2**63 - 1),
    "nthread": _whole(-(2**31)),
    "device": _Kind("'cpu', 'cuda[:n]', 'opencl[:n]', 'sycl' or 'gpu'", _read_device),
    "verbosity": _whole(0, 3),
    "eta": _AT_LEAST_ZERO,
    "gamma": _AT_LEAST_ZERO,
    "reg_lambda": _AT_LEAST_ZERO,
    "reg_alpha": _AT_LEAST_ZERO,
    "min_child_weight": _AT_LEAST_ZERO,
    "max_delta_step": _AT_LEAST_ZERO,
    "max_depth": _whole(0),
    "max_leaves": _whole(0),
    "max_bin": _whole(2),
    "grow_policy": _choice("depthwise", "lossguide"),
    "max_cat_to_onehot": _whole(1, ALWAYS_ONE_HOT),
    "max_cat_threshold": _whole(1),
    "monotone_constraints": _Kind("a list, or a dict by feature, of -1, 0 and 1", _read_monotone),
    "interaction_constraints": _Kind("a list of lists of features", _read_interactions),
    "num_parallel_tree": _whole(1),
    "multi_strategy": _choice("one_output_per_tree", "multi_output_tree"),
    "subsample": _SHARE,
    "sampling_method": _choice("uniform", "gradient_based"),
    "colsample_bytree": _SHARE,
    "colsample_bylevel": _SHARE,
    "colsample_bynode": _SHARE,
    "negative_hessian": _choice("keep", "drop"),
    "scale_pos_weight": _AT_LEAST_ZERO,
    "huber_slope": _POSITIVE,
    "tweedie_variance_power": _real("at least 1 and below 2", lambda x: 1 <= x < 2),
    "quantile_alpha": _one_or_more(_ZERO_TO_ONE),
    "aft_loss_distribution": _choice("normal", "logistic", "extreme"),
    "aft_loss_distribution_scale": _POSITIVE,
    "lambdarank_pair_method": _choice("topk", "mean"),
    "lambdarank_num_pair_per_sample": _whole(1, 2**32 - 1),
    "lambdarank_normalization": _FLAG,
    "lambdarank_score_normalization": _FLAG,
    "lambdarank_unbiased": _FLAG,
    "lambdarank_bias_norm": _AT_LEAST_ZERO,
    "ndcg_exp_gain": _FLAG,
    # These may only name what glassboost does anyway.
    "booster": _choice("gbtree"),
    "tree_method": _choice("hist", "auto"),
    "updater": _choice("grow_quantile_histmaker"),
    "process_type": _choice("default"),
    # These tune XGBoost's own machinery, or once did, and change no `hist` model.
    "validate_parameters": _FLAG,
    "seed_per_iteration": _FLAG,
    "fail_on_invalid_gpu_id": _FLAG,
    "use_rmm": _FLAG,
    "use_cuda_async_pool": _FLAG,
    "debug_synchronize": _FLAG,
    "extmem_single_page": _FLAG,
    "refresh_leaf": _FLAG,
    "sparse_threshold": _ZERO_TO_ONE,
    "max_cached_hist_node": _whole(1, 2**64 - 1),
    "silent": _FLAG,
    "use_label_encoder": _FLAG,
    "predictor": _choice("auto", "cpu_predictor", "gpu_predictor"),
}
NAMES = frozenset({*_KINDS, *ALIASES})

_USE_HIST = "Use tree_method='hist'"
_FOR_DART = (
    "The nearest is booster='gbtree' with a lower `eta`, `subsample` and `colsample_bytree`."
)
_FOR_LINEAR = "The nearest is booster='gbtree' with max_depth=1, which is an additive model."

_REFUSED_VALUES = {
    ("tree_method", "exact"): f"{_USE_HIST}: with `max_bin` at least the number of distinct "
    "values in a column, it tries the same splits.",
    ("tree_method", "approx"): f"{_USE_HIST}, which makes its cuts once rather than every round.",
    ("tree_method", "gpu_hist"): f"{_USE_HIST} with device='cuda'.",
    ("booster", "dart"): _FOR_DART,
    ("booster", "gblinear"): _FOR_LINEAR,
    ("process_type", "update"): "To adapt a model to new data, add rounds with `xgb_model=`.",
}
_REFUSED_NAMES = {
    **dict.fromkeys(
        ("sample_type", "normalize_type", "rate_drop", "one_drop", "skip_drop"),
        f"It belongs to the dart booster. {_FOR_DART}",
    ),
    **dict.fromkeys(
        ("feature_selector", "top_k"), f"It belongs to the gblinear booster. {_FOR_LINEAR}"
    ),
    **dict.fromkeys(
        ("default_direction", "opt_dense_col"), f"It belongs to the exact method. {_USE_HIST}."
    ),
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
    "expectile_alpha": "The nearest is `quantile_alpha`, with objective='reg:quantileerror'.",
    "multi_projection_ratio": "Vector trees always search on all of their outputs.",
    "sketch_eps": "Use `max_bin`.",
    "gpu_id": "Use device='cuda:N'.",
}
