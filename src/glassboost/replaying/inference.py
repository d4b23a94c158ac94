"""Choose the parameters of a replay: the given ones, unless the model contradicts them.

Each candidate plan is tested by replaying the first rounds and comparing the results with the node
statistics that the model stores: covers (hessian sums), gains and leaf values.
"""

import warnings
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.errors import GlassboostError, GlassboostWarning, warn
from glassboost.foundation.params import Params, Settings
from glassboost.foundation.threads import thread_count
from glassboost.model.ensemble import Model
from glassboost.objectives.block import ALIASES as OBJECTIVE_ALIASES
from glassboost.replaying import fits, subsampling
from glassboost.replaying.checks import NodeStats, gradients_agree
from glassboost.replaying.columns import with_numbers_as_codes
from glassboost.replaying.draw_search import with_draws, with_recipe
from glassboost.replaying.drops import Drop, own_histories
from glassboost.replaying.plan import ReplayPlan
from glassboost.replaying.session import Session
from glassboost.replaying.sources.protocol import Adapter, GivenParams
from glassboost.replaying.sources.vocabulary import Wording, vocabulary_of
from glassboost.replaying.thresholds import stand_in_cuts
from glassboost.replaying.trees import max_depth_of, trees_of

# A trial replay ends once it has this many nodes or rounds.
_TRIAL_NODES, _TRIAL_ROUNDS = 60, 6
_TRIAL_ROUNDS_OF_DART = 10


def infer_plan(adapter: Adapter, model: Model, given: GivenParams, data: DMatrix) -> ReplayPlan:
    """Return the first plan that reproduces the stored statistics, or else the most likely one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GlassboostWarning)  # The real replay will give them.
        plan, stats = _fit_leaf_params(
            with_draws(_first_plan(adapter, model, given, data), data), data
        )
        if gradients_agree(stats.checks):
            plan = plan if plan.draws_rows else _reset_unused_subsample(plan, stats)
        else:
            plan = (
                _try_other_release(plan, data)
                or _try_other_interpretations(plan, stats, data)
                or _infer_without_gradients(plan, stats)
            )
        if plan.drops_trees:
            plan = _recover_drops(plan, data)
    _warn_of_contradictions(plan)
    return plan


def _first_plan(adapter: Adapter, model: Model, given: GivenParams, data: DMatrix) -> ReplayPlan:
    """Start from the given parameters, and add what the trees show, such as their depth."""
    params, trees = adapter.resolve_params(model, given.settings), model.trees
    model = adapter.with_true_intercept(model, params, given.library_params, data)
    max_bin = data.max_bin or given.settings.get("max_bin")
    rebuilt = adapter.rebuilt_cuts(model, params, given.library_params, data)
    known_cuts = rebuilt.cuts if rebuilt else given.cuts
    own_cuts = known_cuts or data.cuts(max_bin, thread_count(params.nthread), model.schema)
    inferred: dict[str, Any] = {}
    depth = max(max_depth_of(trees), 1)
    if "max_depth" not in given.settings or 0 < params.max_depth < depth:
        is_unlimited = params.grow_policy == "lossguide" and depth > Params.max_depth
        inferred["max_depth"] = 0 if is_unlimited else depth
    if "cover" not in model.lacks and "min_child_weight" not in given.settings:
        child_covers = np.concatenate([tree.cover[1:] for tree in trees])
        # The factor allows for rounding in the stored covers.
        if child_covers.min(initial=np.inf) < 0.999 * params.min_child_weight:
            inferred["min_child_weight"] = 0.0
    inferred |= adapter.infer_from_splits(model, given, data, own_cuts)
    cuts = known_cuts or stand_in_cuts(own_cuts, trees, data)
    return ReplayPlan(
        adapter, model, cuts, given, inferred, has_rebuilt_cuts=bool(rebuilt and rebuilt.is_exact)
    )


def _trial(plan: ReplayPlan, data: DMatrix, max_rounds: int) -> NodeStats:
    """Replay the first rounds. For dart replay only one, as the second may drop a tree."""
    session, rounds = Session(plan, data), list[NodeStats]()
    n_rounds = 1 if plan.drops_trees else min(plan.model.n_rounds, max_rounds)
    while len(rounds) < n_rounds and sum(len(stats.left) for stats in rounds) < _TRIAL_NODES:
        rounds.append(session.replay_round(trees_of(plan.model, len(rounds))))
    return NodeStats.join(rounds)


def _fit_leaf_params(
    plan: ReplayPlan, data: DMatrix, max_rounds: int = _TRIAL_ROUNDS
) -> tuple[ReplayPlan, NodeStats]:
    """If covers agree but leaves or gains do not, fit `eta` and the regularisers again."""
    stats = _trial(plan, data, max_rounds)
    if stats.agrees("leaf", "gain") or not stats.agrees("cover"):
        return plan, stats
    for fit in (fits.from_leaves, fits.from_inner_weights):
        if changes := fits.differing(fit(stats, plan.params), plan.params):
            other = plan.with_inferred(changes)
            retried = _trial(other, data, max_rounds)
            if retried.agrees("leaf") or (retried.agrees("gain") and not stats.agrees("gain")):
                return other, retried
    return plan, stats


def _reset_unused_subsample(plan: ReplayPlan, stats: NodeStats) -> ReplayPlan:
    """Set `subsample` to 1 if the covers include all rows, and chance cannot explain that.

    The caller has checked that the covers agree. `share**n_rows` is the probability that sampling
    keeps every row.
    """
    share, n_rows = plan.params.subsample, int(stats.n_rows[stats.is_leaf].sum())
    is_unused = share < 1 and share**n_rows < 1e-9 and "cover" not in plan.model.lacks
    return plan.with_inferred({"subsample": 1.0}) if is_unused else plan


def _try_other_release(plan: ReplayPlan, data: DMatrix) -> ReplayPlan | None:
    """Try the formulas of another release of the library.

    The release that saved a model may differ from the release that trained some or all rounds.
    """
    params = plan.params
    release = plan.adapter.other_release(params)
    if release is None:
        return None
    other = plan.with_inferred(release.settings)
    other = other if other.draws_rows else with_draws(other, data)
    if other.lacks_rows:
        return None
    other, stats = _fit_leaf_params(other, data, max_rounds=1)
    if not gradients_agree(stats.checks):
        return None
    other = _fit_leaf_params(other, data)[0]
    if release.is_earlier and not other.drops_trees:
        of_later_release = {name: getattr(params, name) for name in release.settings}
        return replace(other, changes=_find_round_of_change(other, of_later_release, data))
    return other


def _find_round_of_change(plan: ReplayPlan, change: Settings, data: DMatrix) -> dict[int, Settings]:
    """Find the round in which training switched to the settings `change`.

    Return {round: change} for the first round that `plan` does not reproduce, if `change`
    reproduces it. Otherwise return {}.
    """
    session = Session(plan, data)
    for iteration in range(plan.model.n_rounds):
        trees = trees_of(plan.model, iteration)
        if not gradients_agree(session.replay_round(trees).checks):
            changed = Session(plan, data, iteration)
            changed.change_params(change)
            return (
                {iteration: change} if gradients_agree(changed.replay_round(trees).checks) else {}
            )
    return {}


def _try_other_interpretations(
    plan: ReplayPlan, stats: NodeStats, data: DMatrix
) -> ReplayPlan | None:
    """Try other category codes, objectives and intercepts, where the model file is ambiguous."""
    adapter, read = plan.adapter, plan.model
    looks_sampled = not stats.agrees("cover") and subsampling.sampled_share(stats) is not None
    # Covers that look sampled count only if the objective is known: logistic hessians start near
    # 0.25, so they look like a 25% sample of squared error's hessians, which are 1.
    if (plan.lacks_rows or looks_sampled) and "objective" not in read.lacks:
        return None
    for model in chain(with_numbers_as_codes(read), adapter.other_readings(read, plan.given)):
        try:
            other = _first_plan(adapter, model, plan.given, data)
            if plan.draws and (plan.draws_rows or stats.agrees("cover")):
                other = with_recipe(other, plan.draws)
            elif not stats.agrees("cover"):
                other = with_draws(other, data)
            other, retried = _fit_leaf_params(other, data)
        except GlassboostError:  # Such as a logistic objective for labels that are not 0 and 1.
            continue
        if not retried.agrees("cover", "gain", "leaf"):
            continue
        if model.objective != read.objective:
            return other.with_inferred({"objective": model.objective["name"]})
        if not np.array_equal(model.base_score, read.base_score):
            return other.with_inferred({"base_score": tuple(model.base_score.tolist())})
        return other
    return None


def _infer_without_gradients(plan: ReplayPlan, stats: NodeStats) -> ReplayPlan:
    """Estimate `subsample`, `eta` and `lambda` when the replay's gradient sums do not agree."""
    given = plan.given.settings
    share = None if stats.agrees("cover") else subsampling.sampled_share(stats)
    if share and "subsample" not in given and not plan.draws_rows:
        plan = plan.with_inferred({"subsample": subsampling.roundest_subsample(share, stats)})
    if {"base_weight", "cover"} & plan.model.lacks:
        return plan
    fitted = fits.from_stored_numbers(stats, plan.params)
    new = fits.differing(fitted, plan.params).keys() | (fitted.keys() - given.keys())
    return plan.with_inferred({name: fitted[name] for name in sorted(new)})


def _recover_drops(plan: ReplayPlan, data: DMatrix) -> ReplayPlan:
    """Find which trees dart dropped in each round.

    Two different histories of drops can give the same final tree weights, and a dump has no
    weights. So each history is tested by comparing the gradients.
    """
    model, has_weights = plan.model, "weight" not in plan.model.lacks
    known = model, plan.params, plan.library_params
    with_samples = [plan.draws.drop_history] if plan.draws and plan.draws.drop_history else []
    histories = chain(with_samples, own_histories(*known), plan.adapter.drop_histories(*known))
    for drops, weights in histories:
        if has_weights and not _drops_fit(plan, data, drops[:1]):
            # Round 0 already disagrees (rows may be sampled), so no history can be tested.
            return replace(plan, drops=drops)
        if _drops_fit(plan, data, drops[:_TRIAL_ROUNDS_OF_DART]):
            if not has_weights:
                pairs = zip(model.trees, weights.tolist(), strict=True)
                trees = [replace(tree, weight=weight) for tree, weight in pairs]
                model = replace(model, trees=trees, lacks=model.lacks - {"weight"})
            return replace(plan, model=model, drops=drops)
    return plan


def _drops_fit(plan: ReplayPlan, data: DMatrix, drops: list[Drop]) -> bool:
    session = Session(plan, data)
    return all(
        gradients_agree(session.replay_round(trees_of(plan.model, iteration), drop).checks)
        for iteration, drop in enumerate(drops)
    )


def _warn_of_contradictions(plan: ReplayPlan) -> None:
    given, from_model = plan.given.settings, plan.inferred
    if "objective" not in plan.model.lacks:
        from_model = {"objective": plan.params.objective} | from_model
    for name, value in from_model.items():
        if name in given and not _is_same_value(given[name], value):
            message = (
                f"`{name}` is given as {given[name]}, but the model itself says {value}, so the "
                "replay uses that."
            )
            warn("parameter-contradicted", Wording(vocabulary_of(plan.adapter.library))(message))


def _is_same_value(given: Any, value: Any) -> bool:
    if isinstance(value, str):
        return bool(value == OBJECTIVE_ALIASES.get(given, given))
    return bool(np.allclose(given, value, 1e-3, 0))
