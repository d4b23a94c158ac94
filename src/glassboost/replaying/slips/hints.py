"""What the covers say of a slip that cannot be undone, such as weights that the data lacks."""

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.replaying import subsampling
from glassboost.replaying.checks import NodeStats
from glassboost.replaying.plan import ReplayPlan
from glassboost.replaying.slip import Slip
from glassboost.replaying.slips.screen import evidence_of, pairs_of_tree

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 10
# The share of the rows is steady if it moves by less than this part of a sample's noise, for
# each round that is compared. Few rounds are often steady by chance.
_STEADY = 0.0125
_ROWS_REMEDY = "Replay it with just the rows that trained it."


def likely_slip(plan: ReplayPlan, data: DMatrix, stats: NodeStats) -> Slip | None:
    """`stats` are those of round 0, on all rows."""
    is_plain = plan.params.sampling_method == "uniform" and data.meta.group_ptr is None
    if {"cover", "objective"} & plan.model.lacks or not is_plain:
        return None
    leaves = stats.is_leaf & (stats.n_rows > 0) & (stats.checks["tree"] == 0)
    n_rows, hess, cover = stats.n_rows[leaves], stats.hess[leaves].sum(axis=1), stats.cover[leaves]
    ratios, share = cover / hess, float(stats.cover[0] / stats.hess[0].sum())
    if not (hess > 0).all() or np.allclose(ratios, share, 1e-4, 0):
        return None  # One factor for all leaves points to the objective.
    is_part = subsampling.sampled_share(stats) is not None
    if np.allclose(hess / n_rows, hess[0] / n_rows[0], 1e-5, 0):
        counts = ratios * n_rows
        is_whole = np.allclose(counts, counts.round(), 2e-5, 0.01)
        if data.meta.weight is None and not is_whole:
            return _WEIGHTS
        if share > 1.0001:
            return _more_rows(share)
        is_part = is_whole and share < 0.9999 and bool((ratios < 1.0001).all())
    return _fewer_rows(plan, data, share) if is_part else None


_WEIGHTS = Slip(
    "weights",
    "with row weights, which this data lacks",
    "Replay it with its weights.",
    "Its hessian sums are not those of whole numbers of rows. A custom objective, or sampling by "
    "gradient, would look the same.",
)


def _more_rows(share: float) -> Slip:
    remedy = "Replay it with all of its rows and their weights."
    doubt = f"Its hessian sums are {share:.3g} times those of these rows."
    return Slip("weights", "with larger weights, or on more rows than these", remedy, doubt)


def _fewer_rows(plan: ReplayPlan, data: DMatrix, share: float) -> Slip | None:
    subsample = plan.given.settings.get("subsample")
    noise = np.sqrt(share * (1 - share) / data.num_row())
    if _is_steady(plan, data, noise):
        doubt = "Every tree covers the same share of them, which `subsample` would not give."
    elif subsample and share < subsample - 6 * noise:
        doubt = f"Its first tree covers {share:.0%} of them, though subsample is {subsample:g}."
        share /= subsample
    else:
        return None
    trained = f"on only about {share:.0%} of these rows, as if the validation rows were left in"
    return Slip("rows", trained, _ROWS_REMEDY, doubt)


def _is_steady(plan: ReplayPlan, data: DMatrix, noise: float) -> bool:
    """Whether the roots cover the same rows in every round, where samples would each differ."""
    model, evidence, shares = plan.model, evidence_of(plan, data), []
    if model.n_rounds < _FEWEST_ROUNDS or plan.given.settings.get("subsample", 1) < 1:
        return False
    for iteration in range(min(model.n_rounds, _MOST_ROUNDS)):
        index = model.tree_range(iteration, iteration + 1).start
        hess = pairs_of_tree(plan, evidence.pairs(iteration), index)[1]
        shares.append(model.trees[index].cover[0] / hess.sum())
    # Hessians shrink faster on the training rows. Second differences leave that drift out.
    moves = np.diff(shares, 2)
    return bool(np.sqrt(np.mean(moves**2) / 6) < _STEADY * len(moves) * noise)
