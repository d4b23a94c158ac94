"""The values to try for each part of a rule, the likeliest first."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from glassboost.foundation.params import Params
from glassboost.foundation.xgboost_releases import BASELINE, release_of
from glassboost.model.ensemble import Model
from glassboost.model.training_facts import ATTRIBUTE
from glassboost.replaying.draw_evidence import DrawEvidence
from glassboost.replaying.sources.xgboost.sampling.rule import (
    COLUMN_SHARES,
    MAX_SKIP,
    METHODS,
    OWN,
    RELEASES,
    Rule,
    Shares,
    Start,
)

COMMON_SEEDS = (0, 42, 1, 123, 1234, 7, 2, 3, 10, 12345, 27, 100, 1337, *range(2020, 2027))
N_LIKELIEST_SEEDS = 2
_TREES_LOOKED_AT = 50
# Which of the tree, the level and the node draw columns.
_STAGES = ((0, 0, 0), (1, 0, 0), (0, 0, 1), (0, 1, 0), (1, 1, 0), (1, 0, 1), (1, 1, 1), (0, 1, 1))


def seeds(evidence: DrawEvidence) -> list[int]:
    return list(dict.fromkeys([evidence.params.seed, *COMMON_SEEDS]))


def trainers(evidence: DrawEvidence) -> list[Rule]:
    """Return a rule for each method and release, with the parameters that are known so far.

    A file names the release that saved it, which need not be the one that trained it.
    """
    model, params, others = evidence.model, evidence.params, evidence.library_params
    saved_by = model.writer_version or BASELINE
    named = max((name for name in RELEASES if release_of(name) <= saved_by), default=RELEASES[0])
    methods = [others["tree_method"]] if "tree_method" in evidence.given else list(METHODS)
    methods.sort(key=lambda method: method != others.get("tree_method"))
    known = Rule(
        OWN,
        named,
        (Start(0, params.seed),),
        params.subsample,
        tuple(float(getattr(params, name)) for name in COLUMN_SHARES),
        others.get("seed_per_iteration", False),
        False,
        params.max_depth,
        params.max_leaves,
        float(params.min_child_weight),
        params.grow_policy == "lossguide",
    )
    releases = dict.fromkeys([named, *reversed(RELEASES)])
    rules = [
        replace(known, method=method, release=release, divides=saved_by < (3,) or release < "2.1")
        for release, method in product(releases, methods)
    ]
    return [known, *rules] if ATTRIBUTE in model.attributes else [*rules, known]


def for_rows(evidence: DrawEvidence) -> Iterator[Rule]:
    """Each guess costs a pass over the rows, so rarer seeds are tried only in the usual ways."""
    rules, every_seed = trainers(evidence), seeds(evidence)
    is_exact = evidence.library_params.get("tree_method") == "exact"
    usual = [
        rule
        for rule in rules
        if is_exact or not rule.flips_coins or rule.release == rules[0].release == "1.7"
    ]
    for at, seed in enumerate(every_seed):
        yield from (seeded(rule, seed) for rule in (rules if at < N_LIKELIEST_SEEDS else usual))
    for seed, rule in product(every_seed[:N_LIKELIEST_SEEDS], usual):
        if rule.method != OWN and not rule.seed_per_iteration:
            yield replace(seeded(rule, seed), seed_per_iteration=True)


def seeded(rule: Rule, seed: int) -> Rule:
    return replace(rule, starts=(Start(0, seed), *rule.starts[1:]))


def restarts(rule: Rule, iteration: int, evidence: DrawEvidence) -> list[Start]:
    """Return the ways in which a new training may have gone on from the model so far."""
    seed, skips = rule.starts[-1].seed, range(1 if rule.method == OWN else MAX_SKIP + 1)
    starts = [Start(iteration, seed, is_seeded, n) for n in skips for is_seeded in (True, False)]
    starts += [Start(iteration, other) for other in seeds(evidence) if other != seed]
    if len(rule.starts) > 1:  # A loop goes on in the same way each time.
        starts.insert(0, rule.starts[-1]._replace(iteration=iteration))
    return starts


def columns_shift_rows(rule: Rule, evidence: DrawEvidence) -> bool:
    """Whether samples of columns take words from the generator that samples the rows."""
    has_weights = evidence.data.meta.feature_weights is not None
    return rule.has_one_stream or (has_weights and rule.method != OWN)


def changes_draws(old: Params, new: Params) -> bool:
    """Whether a training that changes to the `new` parameters leaves its first rule."""
    names = ["seed", "subsample", "sampling_method", *COLUMN_SHARES]
    if min(old.colsample_bylevel, old.colsample_bynode) < 1:
        names += ["max_depth", "max_leaves", "grow_policy", "min_child_weight"]
    return any(getattr(old, name) != getattr(new, name) for name in names)


def stages(rule: Rule, evidence: DrawEvidence) -> Iterator[Shares]:
    """Yield the rule's shares of the columns, then each other choice of the stages that sample.

    A share that is yet to be fitted is 0.
    """
    is_given = [name in evidence.given for name in COLUMN_SHARES]
    choices = (
        tuple(
            share if given else 1.0 - draws
            for share, given, draws in zip(rule.shares, is_given, choice, strict=True)
        )
        for choice in _STAGES
    )
    yield from dict.fromkeys(choices)


def limits(rule: Rule, evidence: DrawEvidence) -> Iterator[Rule]:
    """Yield the rule with each set of limits that the trees allow. They say which nodes drew."""
    if rule.method == OWN or min(rule.shares[1:]) == 1:
        yield rule
        return
    depths, leaves = [rule.max_depth], [(rule.max_leaves, rule.is_lossguide)]
    weights = [rule.min_child_weight]
    if "max_depth" not in evidence.given and rule.method != "exact":
        depths.append(0)
    if "max_leaves" not in evidence.given and (most := _usual_leaf_count(evidence.model)):
        leaves += [(most, True), (most, False)]
    if "min_child_weight" not in evidence.given and rule.release >= "3.5":
        weights += [float(np.floor(_least_child_cover(evidence.model) * 1.00001)), 0.0]
    for depth, (most, is_lossguide), weight in dict.fromkeys(product(depths, leaves, weights)):
        yield replace(
            rule,
            max_depth=depth,
            max_leaves=most,
            is_lossguide=is_lossguide,
            min_child_weight=weight,
        )


def _usual_leaf_count(model: Model) -> int:
    """Return the most leaves of a tree if several trees have that many, and otherwise 0."""
    sizes = [tree.n_nodes for tree in model.trees[:_TREES_LOOKED_AT]]
    return (max(sizes) + 1) // 2 if sizes.count(max(sizes)) > 1 else 0


def _least_child_cover(model: Model) -> float:
    covers = np.concatenate([tree.cover[1:] for tree in model.trees[:_TREES_LOOKED_AT]])
    return float(covers.min()) / model.trees[0].n_outputs if len(covers) else 0.0


def count_of(share: float, pool: int) -> int:
    return max(1, int(np.float32(share) * np.float32(pool)))


@cache
def share_of(count: int, pool: int) -> float:
    """Return the roundest share below 1 that keeps `count` of `pool` columns."""
    usual = (0.8, 0.5, 0.7, 0.6, 0.9, 0.3, 0.4, 0.75, 0.25, 0.2, 0.1)
    others = (round((count + 0.5) / pool, digits) for digits in range(2, 10))
    shares = (*usual, *(step / 20 for step in range(1, 20)), *others)
    return next(share for share in shares if share < 1 and count_of(share, pool) == count)
