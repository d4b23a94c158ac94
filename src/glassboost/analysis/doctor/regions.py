"""The first tree of a binary classifier, read as regions of rows with a share of each class."""

import math
from typing import NamedTuple

import numpy as np

from glassboost.analysis.doctor.case import Case
from glassboost.foundation.arrays import Bools, Doubles


class Regions(NamedTuple):
    """Each is (regions,), the purest first. In an even one, nothing more is worth a split."""

    n_rows: Doubles
    n_errors: Doubles
    is_even: Bools

    def by_quarter(self, counts: Doubles) -> Doubles:
        """Return (4,): `counts` as a share of the rows, in each quarter from the purest on."""
        edges, sums = (np.append(0, np.cumsum(values)) for values in (self.n_rows, counts))
        return np.diff(np.interp(np.linspace(0, edges[-1], 5), edges, sums)) * 4 / edges[-1]


def first_regions(case: Case) -> Regions | None:
    """Prune the first tree to the splits that beat chance; None if its sums count no labels.

    All rows start from one margin, so a node's hessian counts its rows and its gradient its
    positives. No later round can be read so, and by then wrong labels are being memorised.
    """
    params, counts = case.params, case.dataset()["class_counts"]
    is_plain = not (case.role("weight") or case.role("offset") or case.is_resumed)
    sees_all = all(params[f"colsample_by{what}"] == 1 for what in ("tree", "level", "node"))
    if not (is_plain and sees_all and params["scale_pos_weight"] == 1 and len(counts) == 2):
        return None
    if case.trace.provenance("node") == "unknown" or params["sampling_method"] != "uniform":
        return None
    tree = case.columns("nodes", iteration=0, tree=0)
    if not np.isfinite(tree["hess"][:1]).any():
        return None
    sizes = tree["hess"].ravel() / case.summary("hessian")["mean"][0]
    start = counts[1] / case.n_rows + case.summary("gradient")["mean"][0]
    positives = np.clip(start * sizes - tree["grad"].ravel(), 0, sizes)
    classes = np.stack([positives, sizes - positives])
    deviances = -2 * np.nan_to_num(classes * np.log(classes / sizes)).sum(axis=0)
    # Bonferroni's bound at a risk of a half: a real split that is pruned would feign evenness.
    chance = 2 * math.log(2 * np.minimum(case.profile()["n_occupied_bins"], 32).sum() + 1)
    places = {node: place for place, node in enumerate(tree["node"])}
    # Where a private trace withholds the children's sums, the tree ends for this purpose.
    is_split = (tree["left"] >= 0) & np.isfinite(sizes[tree["left"]])
    is_even = is_split | (tree["stop_reason"] == "no_gain")
    pruned: dict[int, list[int]] = {}
    for place in np.argsort(-tree["depth"]):
        pruned[place] = [place]
        if is_split[place]:
            left, right = places[tree["left"][place]], places[tree["right"][place]]
            # A leaf that was not searched is even if the split above it had all but run dry.
            is_even[[left, right]] |= deviances[[left, right]].sum() > 0.98 * deviances[place]
            below = pruned[left] + pruned[right]
            if deviances[place] - deviances[below].sum() > chance * (len(below) - 1):
                pruned[place] = below
    kept = pruned[places[0]]
    kept.sort(key=lambda place: classes[:, place].min() / sizes[place])
    return Regions(sizes[kept], classes.min(axis=0)[kept], is_even[kept])
