"""A saved LightGBM model as a `Model`."""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Doubles, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Settings, resolve
from glassboost.model import training_facts
from glassboost.model.ensemble import Model
from glassboost.objectives import Objective, make_objective
from glassboost.replaying.sources.lightgbm import columns, draws, parameters, trees
from glassboost.replaying.sources.lightgbm.facts import Facts
from glassboost.replaying.sources.lightgbm.gradients import REFITTED
from glassboost.replaying.sources.lightgbm.names import OBJECTIVES
from glassboost.replaying.sources.lightgbm.saved import SavedModel, SavedTrees
from glassboost.replaying.sources.protocol import GivenParams

_N_BAG_SIZES = 8


def objective_settings(saved: SavedModel) -> Settings:
    """A custom objective predicts its margins, as squared error does."""
    name, options = parameters.objective_of(saved)
    is_multiclass = name.startswith("multiclass")
    if name != "custom" and is_multiclass != (saved.n_outputs > 1):
        raise GlassboostError(f"its objective {name} does not go with num_class={saved.n_outputs}")
    ours = "reg:signedsquare" if "sqrt" in options else OBJECTIVES.get(name, "reg:squarederror")
    settings = {"objective": ours, "num_class": saved.n_outputs * is_multiclass}
    return settings | parameters.default_settings(name)


def as_model(saved: SavedModel, given: GivenParams, data: Schema) -> Model:
    splits, n_outputs = saved.read_trees(), saved.n_outputs
    n_trees = len(splits.n_leaves)
    if not 0 < n_outputs <= max(n_trees, 1) or n_trees % n_outputs:
        raise GlassboostError(f"its {n_trees} trees are not rounds of {n_outputs} each")
    layout = trees.lay_out(splits, len(saved.features))
    schema = columns.schema_of(saved, splits, data)
    settings = objective_settings(saved)
    settings |= {
        name: given.settings[name]
        for name in settings.keys() & given.settings.keys() - {"objective", "num_class"}
    }
    objective, sigmoid = make_objective(resolve(settings)), parameters.sigmoid_of(saved)

    # The first trees hold the intercept if their shrinkage was reset to 1.
    has_intercept = np.resize(np.append(splits.shrinkage[:n_outputs] == 1, False), n_outputs)
    roots = layout.by_node(splits.internal_value, splits.leaf_value, np.float64)[layout.starts[:-1]]
    with np.errstate(all="ignore"):
        guess = np.where(has_intercept, np.resize(roots, n_outputs) * sigmoid, 0)
        base_score = _base_score(objective, guess.astype(np.float32))
        values = _leaf_values(saved, splits, objective.link(base_score), sigmoid)
    rules = columns.reading_rules(schema, splits, data)
    rules = rules._replace(base_margin=False if guess.any() else None)
    facts = _facts(saved, splits, layout, given)
    return Model(
        replace(schema, missing=rules.rules),
        objective.block(),
        base_score,
        settings["num_class"],
        boost_from_average=bool(has_intercept.any())
        and given.library_params.get("boost_from_average", True),
        trees=trees.as_trees(splits, layout, values, sigmoid),
        tree_outputs=[tree % n_outputs for tree in range(n_trees)],
        iteration_indptr=list(range(0, n_trees + 1, n_outputs)),
        attributes={training_facts.ATTRIBUTE: rules.to_attribute(), **facts.to_attributes()},
        lacks=frozenset({"base_weight", "stump_cover"}),
    )


def _base_score(objective: Objective, margin: Floats) -> Floats:
    """Return about this margin as a base score, or that of 0 if no base score stands for it."""
    score = objective.link_function.from_margin(margin)
    is_valid = np.isfinite(score) & objective.link_function.allows(score)
    return np.where(is_valid, score, objective.link_function.from_margin(np.zeros_like(margin)))


def _leaf_values(
    saved: SavedModel, splits: SavedTrees, intercept: Floats, sigmoid: float
) -> Doubles:
    """A random forest predicts the mean of its rounds, each of which holds the intercept."""
    n_trees, n_outputs = len(splits.n_leaves), saved.n_outputs
    tree = np.repeat(np.arange(n_trees), splits.n_leaves)
    held = intercept[tree % n_outputs] * (saved.is_averaged | (tree < n_outputs))
    values: Doubles = splits.leaf_value * sigmoid - held
    return values / max(n_trees // n_outputs, 1) if saved.is_averaged else values


def _facts(
    saved: SavedModel, splits: SavedTrees, layout: trees.Layout, given: GivenParams
) -> Facts:
    name, options = parameters.objective_of(saved)
    rows = layout.by_node(splits.internal_count, splits.leaf_count, np.int64)
    has_splits = splits.n_leaves > 1
    # A tree with no split counts all rows, whatever its bag.
    by_round = (rows[layout.starts[:-1]] * has_splits).reshape(-1, saved.n_outputs).max(axis=1)
    leaf_rows = splits.leaf_count[np.repeat(has_splits, splits.n_leaves)]
    rates = splits.shrinkage[has_splits & (splits.shrinkage != 1) & np.isfinite(splits.shrinkage)]
    facts = Facts(
        objective=name,
        is_sqrt="sqrt" in options,
        is_averaged=saved.is_averaged,
        sigmoid=parameters.sigmoid_of(saved),
        rate=float(rates[0]) if len(rates) else None,
        unused=[column for column, info in enumerate(saved.features) if info is None],
        binned_codes={
            str(column): sorted(info.codes)
            for column, info in enumerate(saved.features)
            if info and info.codes is not None
        },
        root_rows=list(takewhile(bool, by_round[:_N_BAG_SIZES].tolist())),
        fewest_rows=int(leaf_rows.min())
        if len(leaf_rows)
        else parameters.DEFAULTS["min_data_in_leaf"],
    )
    if given.settings.get("colsample_bynode", 1) < 1:
        children = rows[layout.children]
        is_searched = children.max(axis=1) >= 2 * given.library_params.get("min_data_in_leaf", 0)
        order = draws.order_of_draws(children, trees.is_categorical(splits), is_searched)
        facts = facts._replace(draw_order=order)
    if name in REFITTED:
        facts = facts.with_leaves(layout.by_node(0, splits.leaf_value, np.float64))
    return facts
