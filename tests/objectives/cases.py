"""Small seeded problems for every objective, shared by the tests of objectives and metrics."""

from dataclasses import replace

import numpy as np
import xgboost as xgb

from glassboost.data.meta import Meta
from glassboost.foundation.params import Params
from glassboost.foundation.xgboost_releases import REVISED_FORMULAS
from glassboost.objectives import Task, make_objective

SETTINGS = [
    {"objective": "reg:squarederror"},
    {"objective": "reg:squarederror", "targets": 3},
    {"objective": "reg:squarederror", "scale_pos_weight": 2.5},
    {"objective": "reg:squaredlogerror"},
    {"objective": "reg:pseudohubererror", "huber_slope": 0.7, "targets": 2},
    {"objective": "reg:absoluteerror", "targets": 2},
    {"objective": "reg:quantileerror", "quantile_alpha": (0.1, 0.5, 0.75)},
    {"objective": "binary:logistic"},
    {"objective": "binary:logistic", "scale_pos_weight": 3.3, "targets": 2},
    {"objective": "reg:logistic"},
    {"objective": "binary:logitraw"},
    {"objective": "binary:logitraw", "scale_pos_weight": 0.4},
    {"objective": "binary:hinge"},
    {"objective": "multi:softprob", "num_class": 4},
    {"objective": "multi:softmax", "num_class": 3},
    {"objective": "count:poisson", "max_delta_step": 0.7},
    {"objective": "reg:gamma"},
    {"objective": "reg:gamma", "scale_pos_weight": 2.0},
    {"objective": "reg:tweedie", "tweedie_variance_power": 1.3},
    {"objective": "survival:cox"},
    {"objective": "survival:aft"},
    {"objective": "survival:aft", "aft_loss_distribution": "logistic"},
    {
        "objective": "survival:aft",
        "aft_loss_distribution": "extreme",
        "aft_loss_distribution_scale": 1.7,
    },
    {"objective": "rank:pairwise"},
    {"objective": "rank:pairwise", "lambdarank_score_normalization": False},
    {"objective": "rank:ndcg"},
    {"objective": "rank:ndcg", "lambdarank_num_pair_per_sample": 3, "ndcg_exp_gain": False},
    {"objective": "rank:map", "lambdarank_normalization": False},
]
SAMPLED_PAIRS = {
    "objective": "rank:ndcg",
    "lambdarank_pair_method": "mean",
    "lambdarank_num_pair_per_sample": 2,
}
# Not in SETTINGS, since the wheel that the tests install has no such formulas.
REVISED = [
    s | {"formulas": REVISED_FORMULAS[s["objective"]]}
    for s in SETTINGS
    if s["objective"] in REVISED_FORMULAS
]
SEVERAL_OF_ONE_LABEL = [
    {"objective": "reg:expectileerror", "expectile_alpha": (0.1, 0.5, 0.75)},
    {"objective": "reg:normal"},
]
NEWER = {"objective": "reg:squaredlog1perror", "targets": 2}


def name_of(setting):
    return "-".join(map(str, setting.values()))


def objective_of(setting):
    return make_objective(Params(**{k: v for k, v in setting.items() if k != "targets"}))


def wheel_params(setting):
    params = {k: list(v) if isinstance(v, tuple) else v for k, v in setting.items()}
    params.pop("targets", None)
    return {"nthread": 1} | params


def labels_for(setting, n_rows, rng):
    name, shape = setting["objective"], (n_rows, setting.get("targets", 1))
    if name.startswith("multi:"):
        return rng.integers(0, setting["num_class"], shape)
    if name.startswith("binary:") or name == "rank:map":
        return rng.random(shape) < 0.35
    if name == "reg:logistic":
        return rng.random(shape)
    if name.startswith(("rank:", "count:")):
        return rng.poisson(1.0, shape)
    if name == "survival:cox":
        return (1 + rng.permutation(n_rows)[:, None]) * rng.choice([1, 1, -1], shape)
    return np.where(rng.random(shape) < 0.1, 1, rng.gamma(2.0, 1.0, shape) + 0.01)


def meta_of(setting, weighted, n_rows=150, seed=0):
    rng = np.random.default_rng(seed)
    label = labels_for(setting, n_rows, rng).astype(np.float32)
    meta, n_weights = Meta(n_rows, label), n_rows
    if setting["objective"].startswith("rank:"):
        # Sizes 1 and 2 and one past the default depth, then about ten.
        inner = rng.choice(np.arange(44, n_rows), n_rows // 15, replace=False)
        meta = replace(meta, group_ptr=np.r_[0, 1, 3, 43, np.sort(inner), n_rows])
        n_weights = len(meta.group_ptr) - 1
    if setting["objective"] == "survival:aft":
        time, kind = label[:, 0], rng.integers(0, 4, n_rows)
        lower = np.where(kind == 1, 0, time)
        upper = np.choose(kind, [time, time, time * 2, np.full_like(time, np.inf)])
        meta = replace(meta, label_lower_bound=lower, label_upper_bound=upper)
    if weighted:
        meta = replace(meta, weight=rng.uniform(1, 3, n_weights).astype(np.float32))
    return meta


def problem(setting, weighted, n_rows=150):
    """Return an objective, labels for it and random margins."""
    objective, meta = objective_of(setting), meta_of(setting, weighted, n_rows)
    shape = (n_rows, objective.n_outputs(meta))
    return objective, meta, np.random.default_rng(1).uniform(-0.8, 2, shape).astype(np.float32)


def column(values):
    return np.asarray(values, np.float32).reshape(len(values), -1)


def pairs_at(objective, margin, task, iteration=0):
    out = np.full((margin.shape[1], len(margin), 2), np.nan, np.float32)
    objective.gradient(margin, task if isinstance(task, Task) else Task(task), iteration, out)
    return out


def wheel_matrix(meta, margin=None, features=None):
    matrix = xgb.DMatrix(
        np.zeros((meta.n_rows, 1)) if features is None else features,
        label=meta.label,
        base_margin=margin,
        label_lower_bound=meta.label_lower_bound,
        label_upper_bound=meta.label_upper_bound,
        group=None if meta.group_ptr is None else np.diff(meta.group_ptr),
        nthread=1,
    )
    if meta.weight is not None:
        matrix.set_weight(meta.weight)
    return matrix


def n_units(meta):
    """Count the things that may be reordered or shared out: queries if there are any, else rows."""
    return meta.n_rows if meta.group_ptr is None else len(meta.group_ptr) - 1


def take(meta, units):
    """Return the given rows or queries as a new `Meta`, and the rows that it holds."""
    rows, group_ptr = units, None
    if meta.group_ptr is not None:
        spans = [np.arange(*meta.group_ptr[unit : unit + 2]) for unit in units]
        rows = np.concatenate([np.empty(0, int), *spans])
        group_ptr = np.cumsum([0, *map(len, spans)])
    per_row = {
        field: getattr(meta, field)[rows]
        for field in ("label", "label_lower_bound", "label_upper_bound")
        if getattr(meta, field) is not None
    }
    weight = None if meta.weight is None or not len(units) else meta.weight[units]
    return Meta(len(rows), weight=weight, group_ptr=group_ptr, **per_row), rows


def shuffled_shards(meta):
    """Share the units out among three workers in a new order. The second gets none."""
    units = np.random.default_rng(2).permutation(n_units(meta))
    return [take(meta, part) for part in np.split(units, [len(units) // 3] * 2)]
