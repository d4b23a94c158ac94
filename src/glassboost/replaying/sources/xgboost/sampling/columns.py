"""XGBoost's column sampler. A level draws from its tree's sample, and a node from its level's."""

from typing import NamedTuple

import numpy as np

from glassboost.foundation.arrays import Bools, Floats, Ints, Longs
from glassboost.foundation.intrinsics import bits_of_double
from glassboost.foundation.kernel import inline, kernel, subroutine
from glassboost.foundation.portable_math import scalar_log32
from glassboost.grow.columns import keep_highest, n_kept
from glassboost.replaying.sources.xgboost.twister import next_word, reseed, shuffle

# XGBoost splits the nodes of a level in batches of this many.
_BATCH = 256
_LARGEST_BELOW_ONE = 1 - 2.0**-24


class Source(NamedTuple):
    """Where the samples' random words come from.

    main, own : the states of the learner's generator and of the sampler's
    reseeds : each sample seeds `own` with a word of `main`
    weights : by feature, or empty
    scratch : (2, features)
    """

    main: Longs
    own: Longs
    reseeds: bool
    divides: bool
    weights: Floats
    scratch: Longs


class Limits(NamedTuple):
    """What keeps a node from being searched, and so from drawing. 0 is no limit.

    min_cover : two siblings that are both lighter than this are not searched
    by_level : all nodes of a level share one sample, as with `exact`
    """

    max_depth: int
    max_leaves: int
    min_cover: float
    is_lossguide: bool
    by_level: bool


@subroutine
def _thin(source: Source, share: float, chosen: Bools) -> None:
    if share >= 1:
        return
    if source.reseeds:
        reseed(source.own, next_word(source.main))
    if len(source.weights):
        state = source.own if source.reseeds else source.main
        for feature in range(len(chosen)):
            if chosen[feature]:
                uniform = min(np.float32(next_word(state)) * 2.0**-32, _LARGEST_BELOW_ONE)
                ticket = scalar_log32(uniform) / source.weights[feature]
                source.scratch[0, feature] = bits_of_double(np.float64(ticket))
        keep_highest(chosen, share, source.scratch)
        return
    features, count = source.scratch[0], 0
    for feature in range(len(chosen)):
        features[count] = feature
        count += chosen[feature]
    shuffle(source.own, features[:count], source.divides)
    for at in range(n_kept(share, count), count):
        chosen[features[at]] = False


@kernel
def draw_for_tree(source: Source, share: float, out: Bools) -> None:
    for feature in range(len(out)):
        out[feature] = True
    _thin(source, share, out)


@inline
def _n_searched(left: Ints, limits: Limits, depths: Longs) -> int:
    """In a full tree, the children of the last batch of splits were never searched."""
    if (len(left) + 1) // 2 != limits.max_leaves or limits.by_level or len(left) == 1:
        return len(left)
    n_splits = 0
    for node in range(len(left)):
        n_splits += depths[node] == depths[len(left) - 1] and node % 2 == 1
    return len(left) - 2 * (1 if limits.is_lossguide else (n_splits - 1) % _BATCH + 1)


@kernel
def draw_for_nodes(
    source: Source,
    shares: tuple[float, float],
    limits: Limits,
    tree: tuple[Ints, Ints, Floats],
    of_tree: Bools,
    of_levels: Bools,
    depths: Longs,
    out: Bools,
) -> int:
    """Draw in the order of the ids, which is that of the search. Count the splits that are missed.

    tree : its `left`, `feature` and `cover`
    of_levels : (levels, 1 + features), whether a level has drawn, and its sample. It is updated.
    depths : (nodes,), scratch
    out : (nodes, features). A node that was not searched gets its tree's sample.
    """
    left, features, covers = tree
    depths[0] = 0
    for node in range(len(left)):
        if left[node] >= 0:
            depths[left[node]] = depths[left[node] + 1] = depths[node] + 1
    n_searched, n_missed = _n_searched(left, limits, depths), 0
    for node in range(len(left)):
        depth, sibling = depths[node], node + 1 if node % 2 else node - 1
        is_searched = node < n_searched and not 0 < limits.max_depth <= depth
        if node and limits.min_cover > 0 and max(covers[node], covers[sibling]) < limits.min_cover:
            is_searched = False
        level = of_levels[depth, 1:]
        if is_searched and not of_levels[depth, 0]:
            of_levels[depth, 0] = True
            for feature in range(len(of_tree)):
                level[feature] = of_tree[feature]
            _thin(source, shares[0], level)
            if limits.by_level:
                _thin(source, shares[1], level)
        for feature in range(len(of_tree)):
            out[node, feature] = level[feature] if is_searched else of_tree[feature]
        if is_searched and not limits.by_level:
            _thin(source, shares[1], out[node])
        n_missed += left[node] >= 0 and not (is_searched and out[node, features[node]])
    return n_missed
